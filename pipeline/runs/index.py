"""A map from 64-bit hashes to small numbers, of any length in a fixed amount of memory."""

import uuid
from collections.abc import Sequence
from typing import TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from querymill.stages.sqlite import Scratch, as_json

Numbers: TypeAlias = NDArray[np.int64]

_SLOTS = 2**21  # of 12 bytes; nearly all of a million hashes find one
_TRIES = 4
_GET = """
SELECT json_group_array(coalesce(held.value, 0)) FROM json_each(?) asked
LEFT JOIN {} held ON hash = asked.value
"""
_PUT = "REPLACE INTO {} SELECT CAST(key AS INTEGER), value FROM json_each(?)"


class HashIndex:
    """A hash takes the first free one of a few slots in memory, or else goes to a table of the scratch file.

    Values are from 1 to 2**32 - 1; 0 stands for none. Many hashes at once cost a tenth of SQLite's time.
    """

    def __init__(self, scratch: Scratch, slots: int = _SLOTS) -> None:
        self._table = f"hashes_{uuid.uuid4().hex}"
        self._db = scratch.add(f"CREATE TABLE {self._table} (hash INTEGER PRIMARY KEY, value INTEGER);")
        self._hashes = np.zeros(slots, np.int64)
        self._values = np.zeros(slots, np.uint32)

    def get(self, hashes: Numbers) -> Numbers:
        found, left = np.zeros(len(hashes), np.int64), np.arange(len(hashes))
        for step in range(_TRIES):
            slots = self._slots(wanted := hashes[left], step)
            values, same = self._values[slots], self._hashes[slots] == wanted
            found[left] = values * same
            if not len(left := left[~same & (values > 0)]):
                return found
        left = left[hashes[left].argsort()]  # SQLite is several times quicker in order
        [(listed,)] = self._db.execute(_GET.format(self._table), as_json(hashes[left].tolist()))
        found[left] = msgspec.json.decode(listed)
        return found

    def put(self, hashes: Numbers, values: Numbers) -> None:
        """Of a hash that is given twice, either value is kept."""
        for step in range(_TRIES):
            slots = self._slots(hashes, step)
            free = self._values[slots] == 0
            self._hashes[slots[free]] = hashes[free]
            placed = self._hashes[slots] == hashes  # of those that want one slot, one has it now
            self._values[slots[placed]] = values[placed]
            if placed.all():
                return
            hashes, values = hashes[~placed], values[~placed]
        order = hashes.argsort()
        others = dict(zip(hashes[order].tolist(), values[order].tolist(), strict=True))
        self._db.execute(_PUT.format(self._table), as_json(others))

    def release(self) -> None:
        """Give the memory back. The index is of no use afterwards."""
        self._hashes, self._values = np.zeros(1, np.int64), np.zeros(1, np.uint32)

    def _slots(self, hashes: Numbers, step: int) -> Numbers:
        return (hashes >> 10 * step) % len(self._values)


def earlier_copies(hashes: Numbers) -> Numbers:
    """For each, how many of those before it are equal to it."""
    copies = np.zeros(len(hashes), np.int64)
    if len(hashes) > 1 and not np.diff(ordered := np.sort(hashes)).all():
        copies[hashes.argsort(kind="stable")] = np.arange(len(hashes)) - ordered.searchsorted(ordered)
    return copies


def as_numbers(ids: Sequence[str], digits: int = 16) -> Numbers:
    """`identity.from_id` of each query id, or of each search key if they have 32 `digits`."""
    unsigned = np.frombuffer(bytes.fromhex("".join(ids)), ">i8")[:: digits // 16]
    return unsigned.astype(np.int64) ^ np.int64(-(2**63))


def as_number_sql(column: str) -> str:
    """The same for a column of DuckDB's, as an unsigned number with the same bits."""
    return f"xor(('0x' || coalesce(nullif({column}[:16], ''), '0'))::UBIGINT, {2**63}::UBIGINT)"
