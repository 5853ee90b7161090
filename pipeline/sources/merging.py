"""Noticing rows that were meant as different searches, and would be bought as one."""

from collections.abc import Iterator

import msgspec

from querymill.config.options import shown
from querymill.sources.columns import fold
from querymill.sources.reading import Reading, Table
from querymill.stages.records import Options, Row

_REMEMBERED = 100_000  # searches, from the start of the list; every later one is compared with them
_ROLES = {fold(role): role for role in Options.__struct_fields__ if role != "type"}
_ROLES |= dict.fromkeys(("city", "region", "geo", "place", "location name", "standort"), "location")
_ROLES |= dict.fromkeys(("market", "country code", "gl", "database", "land"), "country")
_ROLES |= dict.fromkeys(("lang", "language code", "hl", "locale", "sprache"), "language")
_ROLES |= dict.fromkeys(("platform", "device type", "device category", "gerat"), "device")


def watched(reading: Reading, table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """The same rows, with a warning if equal searches differ in a column that is named like an option."""
    roles = {
        name: role
        for name in table.names
        if (role := _ROLES.get(fold(str(name))))
        and role not in table.roles
        and name not in table.roles.values()
    }
    return _compared(reading, roles, rows) if roles else rows


def _compared(reading: Reading, roles: dict[str, str], rows: Iterator[Row]) -> Iterator[Row]:
    seen: dict[int, list[int]] = {}
    for row in rows:
        if row.extra and not row.problem:
            cells = msgspec.json.decode(row.extra)
            search = hash((row.query.casefold(), row.label, str(row.options)))
            values = [hash(str(cells.get(name)).strip().casefold()) for name in roles]
            first = seen.setdefault(search, values) if len(seen) < _REMEMBERED else seen.get(search, values)
            for (name, role), was, now in zip(roles.items(), first, values, strict=True):
                if was != now:
                    flag = f"--column {role}={shown(name) if ' ' in name else name}"
                    message = (
                        f"{shown(row.query)} comes again with another {shown(name)}, but that column is not "
                        f"obeyed, so the rows are one search. To search for each, add {flag}."
                    )
                    reading.warn(f"merged {name}", message, row.line)
        yield row
