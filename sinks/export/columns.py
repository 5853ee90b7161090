"""The user's cells as values again, and the one type that fits each column."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any, Literal, TypeAlias

import msgspec

# A `url` is text that a sheet makes a link of. An `instant` has a time zone.
ColumnType: TypeAlias = Literal[
    "text", "url", "integer", "real", "boolean", "date", "datetime", "instant", "time"
]

_PARSERS = {"date": date.fromisoformat, "datetime": datetime.fromisoformat, "time": time.fromisoformat}
_KINDS = {float: "real", bool: "boolean", date: "date"}
# The first type that can hold every kind of value in a column is the column's.
_HOLDS: dict[ColumnType, set[str]] = {
    "integer": {"integer", "long"},
    "real": {"integer", "real"},
    "boolean": {"boolean"},
    "date": {"date"},
    "datetime": {"date", "datetime"},
    "instant": {"instant"},
    "time": {"time"},
}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def read_cells(cells: str | None, types: str | None = None) -> dict[str, Any]:
    """From the `cells` and `cell_types` of `inputs`."""
    values = _decode(cells or "{}")
    for name, kind in _decode(types).items() if types else ():
        with suppress(KeyError, TypeError, ValueError):  # it then stays as it was stored
            values[name] = _PARSERS[kind](values[name])
    return values


class ColumnTypes:
    """Is shown every row, and keeps the columns in the order in which they first came."""

    def __init__(self) -> None:
        self._kinds = defaultdict[str, set[str]](set)

    def see(self, cells: Mapping[str, object]) -> None:
        for name, value in cells.items():
            kinds = self._kinds[name]
            if "text" not in kinds and value is not None and value != "":
                kinds.add(_kind(value))

    def result(self) -> dict[str, ColumnType]:
        return {
            name: next((each for each, held in _HOLDS.items() if kinds and kinds <= held), "text")
            for name, kinds in self._kinds.items()
        }


def _kind(value: object) -> str:
    if type(value) is int:  # a float holds no `long` exactly
        return "integer" if abs(value) <= 2**53 else "long" if abs(value) < 2**63 else "text"
    if type(value) is datetime:
        return "instant" if value.tzinfo else "datetime"
    if type(value) is time:
        return "text" if value.tzinfo else "time"
    return _KINDS.get(type(value), "text")
