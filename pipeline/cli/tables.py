"""Small tables on stdout."""

from collections.abc import Sequence

from querymill.stages.text import printable


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """The first column is aligned left, and the others right. None is shown as a dash."""
    cells = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(
            first.ljust(widths[0]),
            *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)),
            sep="  ",
        )


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int | float) else printable(str(value))


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return f"${usd:,.2f}" if usd >= 1 or round(usd, 2) == round(usd, 4) else f"${usd:.4f}".rstrip("0")


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
