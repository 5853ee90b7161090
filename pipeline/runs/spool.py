"""The rows to do, on disk, so that the urgent ones can go first wherever they stood."""

import struct
from collections.abc import Iterator
from pathlib import Path

import msgspec

from querymill.stages.batch import in_windows
from querymill.stages.records import PRIORITIES, Query, UrlQuery

_LENGTH = struct.Struct("<Q")


class Spool:
    def __init__(self, directory: Path) -> None:
        self._paths = {tier: directory / f"{tier}.spool" for tier in PRIORITIES}
        for path in self._paths.values():
            path.write_bytes(b"")

    def add(self, queries: list[Query]) -> None:
        for tier in (tiers := {query.priority for query in queries}):
            chosen = [query for query in queries if query.priority == tier] if len(tiers) > 1 else queries
            with self._paths[tier].open("ab") as file:
                file.write(_LENGTH.pack(len(data := msgspec.msgpack.encode(chosen))) + data)

    def windows(self, size: int) -> Iterator[list[Query]]:
        decode = msgspec.msgpack.Decoder(list[Query | UrlQuery]).decode
        for path in self._paths.values():
            with path.open("rb") as file:
                while header := file.read(_LENGTH.size):
                    queries = decode(file.read(_LENGTH.unpack(header)[0]))
                    yield from in_windows(queries, size)
