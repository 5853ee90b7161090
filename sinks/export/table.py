"""Rows as a table for a terminal."""

from collections.abc import Iterator
from itertools import chain, islice

from rich.cells import cell_len, set_cell_size

from querymill.sinks.export.text import Values, as_string
from querymill.stages.text import printable

_MEASURED = 2048  # rows
_GAP = "  "
_NARROWEST = 12  # a column of text is not cut below this
_WIDEST_PADDING = 80


def table_lines(names: list[str], numeric: list[bool], rows: Values, width: int | None) -> Iterator[str]:
    """With a `width`, text is cut to fit it; numbers never are.

    Columns are sized by the first rows. One row that is too wide is turned on its side.
    """
    names = [printable(name) for name in names]
    shown = ([printable(as_string(cell)) for cell in row] for row in rows)
    first = list(islice(shown, _MEASURED))
    widths = [max(map(cell_len, column)) for column in zip(names, *first, strict=True)]
    if width is None:
        widths = [min(size, _WIDEST_PADDING) for size in widths]
    elif (excess := sum(widths) + len(_GAP) * (len(widths) - 1) - width) > 0:
        if len(first) == 1:
            side = max(map(cell_len, names))
            for name, cell in zip(names, first[0], strict=True):
                yield f"{set_cell_size(name, side)}{_GAP}{cell}".rstrip() + "\n"
            return
        widths = _narrowed(widths, numeric, excess)

    def line(cells: list[str]) -> str:
        fitted = []
        for cell, size, right in zip(cells, widths, numeric, strict=True):
            spare = size - cell_len(cell)
            if spare < 0 and width and not right:
                fitted.append(set_cell_size(cell, size - 1) + "…")
            else:
                fitted.append(" " * spare + cell if right else cell + " " * spare)
        return _GAP.join(fitted).rstrip() + "\n"

    if width and len(first) == _MEASURED:  # later rows may be longer than any seen so far
        widths = [
            size if right else max(size, _NARROWEST) for size, right in zip(widths, numeric, strict=True)
        ]
    yield line(names) + line(["-" * size for size in widths])
    yield from map(line, chain(first, shown))


def _narrowed(widths: list[int], numeric: list[bool], excess: int) -> list[int]:
    """Cut the widest columns of text to one common width that saves `excess`, or as much as it can."""
    texts = [size for size, right in zip(widths, numeric, strict=True) if not right]
    cap = _NARROWEST
    while sum(max(0, size - cap - 1) for size in texts) >= excess:
        cap += 1
    return [size if right else min(size, cap) for size, right in zip(widths, numeric, strict=True)]
