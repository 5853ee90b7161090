"""Tables, JSON and figures on stdout."""

import json
from collections.abc import Mapping, Sequence

import msgspec

from querymill.stages.text import printable


def print_json(record: object, **more: object) -> None:
    print(json.dumps(msgspec.to_builtins(record) | more), flush=True)


def print_table(records: Sequence[Mapping[str, object]], *, left: int = 1, turned: bool = False) -> None:
    """A line for each record or, if `turned`, a column. The first `left` columns are aligned left."""
    rows = [list(records[0]), *([_cell(value) for value in each.values()] for each in records)]
    lines = list(map(list, zip(*rows, strict=True))) if turned else rows
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(*(f"{cell:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(line)), sep="  ")


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int | float) else printable(str(value))


def rounded(value: float | None, digits: int = 1) -> float | None:
    return value and round(value, digits)
