"""Where the table in a CSV file or a sheet starts, and whether it has a header. Start at `find_layout`.

A row is the header if it has a name that the user gave or that is known for queries, or else if it has
words above columns of numbers, dates or codes. What stands above it is a title.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from querymill.sources.columns import Kind, column_kind, fold, kind, names_id, names_query
from querymill.sources.reading import BrokenLine, Reading, Record

MAX_TITLE_ROWS = 40
_OTHER_NAMES = ("id", "qid", "query id", "priority", "tenant")
_TYPED = ("number", "date", "url", "flag", "other")


@dataclass(frozen=True, slots=True)
class Layout:
    start: int  # the position in the sample of the header, or else of the first row
    header: bool
    known: bool = False  # the header has a name that we or the user know


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def is_comment(cells: Sequence[str]) -> bool:
    """ "# Report" and "####" are comments. "#metoo" is a query, and "#" the name of a column."""
    return bool(re.match(r"#[ #=-]|#$", cells[0])) and (filled(cells) == 1 or len(cells[0]) > 20)


def first_block(sample: Sequence[Record], limit: int | None = None) -> list[list[str]]:
    """The rows up to the first gap, after which another table may start. Early gaps do not count."""
    rows: list[list[str]] = []
    for _, cells in sample:
        if not filled(cells):
            if len(rows) > 1:
                break
        elif not isinstance(cells, BrokenLine):
            rows.append(cells)
            if len(rows) == limit:
                break
    return rows


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    return [[cells[n] for cells in rows if n < len(cells)] for n in range(width)]


def column_kinds(rows: Sequence[Sequence[str]], width: int) -> list[Kind]:
    return list(map(column_kind, columns_of(rows, width)))


def find_layout(reading: Reading, sample: Sequence[Record], *, plain: bool = False) -> Layout:
    """Find the header. In a `plain` list of lines, it takes more to believe in one."""
    starts = [n for n, (_, cells) in enumerate(sample) if filled(cells)][:MAX_TITLE_ROWS]
    if not starts:
        return Layout(0, header=False)
    if reading.header is False:
        return Layout(starts[0], header=False)
    wanted = _wanted(reading)
    single = all(filled(cells) <= 1 for _, cells in sample)
    whole = [n for n in starts if has_wanted(reading, sample[n][1])]
    named = whole or [
        n for n in starts if _has_name(sample[n][1], wanted, surely=single and (plain or n > starts[0]))
    ]
    for n in named:
        if not (single or wanted) and n + 1 in named and _heads_groups(sample, n):
            continue
        if n == starts[0] and single:
            return Layout(n, header=True, known=True)
        if _heads_one_column(sample, n, plain) if single else _heads_table(sample, n, known=True):
            return Layout(n, header=True, known=True)
    if whole:
        return Layout(max(whole, key=lambda n: filled(sample[n][1])), header=True, known=True)
    for n in () if single else starts:
        if _heads_table(sample, n, known=False):
            return Layout(n, header=True)
    if named and named[0] == starts[0] and len(sample[starts[0]][1]) == 1 and not reading.delimiter:
        return Layout(starts[0], header=True, known=True)
    if wanted:  # they are not there, and the message should list the columns that are
        return Layout(max(starts[:5], key=lambda n: filled(sample[n][1])), header=True)
    start = starts[0] if single else _after_titles(sample, starts)
    return Layout(start, header=bool(reading.header))


def has_wanted(reading: Reading, cells: Sequence[str]) -> bool:
    """Whether the user names columns, and this row has all the names."""
    wanted = _wanted(reading)
    return bool(wanted) and wanted.issubset(map(fold, cells))


def _wanted(reading: Reading) -> set[str]:
    return {fold(name) for name in reading.named if not re.fullmatch(r"(column_)?\d+", name)}


def _has_name(cells: Sequence[str], wanted: set[str], *, surely: bool) -> bool:
    if isinstance(cells, BrokenLine):
        return False
    if wanted.intersection(map(fold, cells)):
        return True
    if filled(cells) > 1 and any(fold(cell) in _OTHER_NAMES for cell in cells):
        return True
    return any(names_query(cell, surely=surely) for cell in cells)


def _heads_groups(sample: Sequence[Record], n: int) -> bool:
    """Whether a row only groups the names below it, as "Search, Traffic" does over "Keyword, Clicks"."""
    upper, lower = (any(names_query(cell, surely=True) for cell in cells) for _, cells in sample[n : n + 2])
    return lower and not upper and _heads_table(sample, n + 1, known=True)


def _heads_one_column(sample: Sequence[Record], n: int, plain: bool) -> bool:
    """Titles above a lone column look like queries, so they must be few and set apart."""
    above = [cells for _, cells in sample[:n] if filled(cells) and not is_comment(cells)]
    name = "".join(sample[n][1]).strip()
    capitals = sum("".join(cells).strip()[:1].isupper() for _, cells in sample[n + 1 : n + 11])
    apart = not filled(sample[n - 1][1]) and (n + 1 == len(sample) or filled(sample[n + 1][1]) > 0)
    stands_out = name[0].isupper() and capitals < 3
    if plain:
        return not above or (len(above) <= 3 and apart and (stands_out or name == "query"))
    return not above or (len(above) <= 3 and (apart or stands_out))


def _heads_table(sample: Sequence[Record], n: int, *, known: bool) -> bool:
    cells = sample[n][1]
    below = first_block(sample[n + 1 :], 30)
    if isinstance(cells, BrokenLine) or is_comment(cells):
        return False
    if [cell.strip() for cell in cells] == ["", *map(str, range(len(cells) - 1))] and len(cells) > 1:
        return True  # pandas' names for columns that have none
    own = [kind(cell) for cell in cells]
    if filled(cells) < 2 and (
        not known or (below and filled(below[0]) > 1 and any(c.strip() for c in cells[:1]))
    ):
        return False  # a title, even if it reads "Keywords"
    values = [cell for cell, its in zip(cells, own, strict=True) if its in ("number", "date", "url")]
    periods = all(
        kind(cell) == "date" or re.fullmatch(r"\s*(19|20)\d\d([-/]\d\d)?\s*", cell) for cell in values
    )
    if values and not (known and periods and own[0] not in ("number", "date")):
        return False
    kinds = column_kinds(below, len(cells))
    contrast = any(
        (its in ("text", "code") and column in _TYPED and not re.search(r"\d$", cell))
        or (column == "code" and (names_id(cell) or (its == "text" and _only_codes(below, at))))
        or (column == "empty" and its == "text" and len(below) > 1 and all(len(c.split()) < 2 for c in cells))
        for at, (cell, its, column) in enumerate(zip(cells, own, kinds, strict=True))
    )
    # Names are written alike. "small kettle,Breakout" is a row with a word in place of a figure.
    mixed = cells[0][:1].islower() and any(cell[:1].isupper() for cell in cells) and kinds[0] == "text"
    if not (known or (contrast and not (mixed and len(cells) == 2))):
        return False
    above = [row for _, row in sample[:n] if filled(row) >= max(2, filled(cells)) and not is_comment(row)]
    if not above:
        return True
    # Full rows above it are data, unless they are unlike the rows below, or a gap sets a known name apart.
    if any(column in _TYPED for column in kinds):
        return contrast and column_kinds(above, len(cells)) != kinds
    return known and (not filled(sample[n - 1][1]) or all(row[0].rstrip().endswith(":") for row in above))


def _only_codes(rows: Sequence[Sequence[str]], at: int) -> bool:
    """Whether a column is surely of codes. One "ga", or those of "rome, ga", prove nothing."""
    column = [cells[at] for cells in rows if at < len(cells)]
    if all(re.search(r"\d", cell) for cell in column):
        return True
    return len(column) > 1 and all(kind(cell) != "text" and cell[:1] != " " for cell in column)


def _after_titles(sample: Sequence[Record], starts: list[int]) -> int:
    """Without a header to go by, a few lone cells at the top are titles if a gap sets them apart.

    Over rows with figures, the last of them may stand after the gap, as the name of a section.
    """
    first = next((n for n in starts if filled(sample[n][1]) > 1 and not is_comment(sample[n][1])), starts[0])
    above = [n for n in starts if n < first and not is_comment(sample[n][1])]
    figures = any(kind(cell) == "number" for _, cells in sample[first : first + 30] for cell in cells[1:])
    apart = any(not filled(cells) for _, cells in sample[max(0, first - 1 - figures) : first])
    return first if not above or (len(above) <= 3 + figures and apart) else above[0]
