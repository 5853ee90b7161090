"""Feeding the pipeline from a source that blocks."""

import threading
from collections.abc import Iterable
from contextlib import suppress

import trio

from querymill.stages.approval import Action, Approve, refusal
from querymill.stages.batch import WINDOW_BYTES, WINDOW_SIZE, weight
from querymill.stages.records import Failure, Query, Row, UrlQuery


class RowPump:
    """Reads rows on a daemon thread, at most a window ahead, and gives whatever has arrived."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._arrived: list[Row] = []
        self._load = 0
        self._ended = False
        self._error: BaseException | None = None
        self._room = threading.Condition()
        self._news = trio.Event()
        self._token = trio.lowlevel.current_trio_token()
        threading.Thread(target=self._pump, args=(rows,), daemon=True).start()

    def __aiter__(self) -> "RowPump":
        return self

    async def __anext__(self) -> list[Row]:
        await trio.lowlevel.checkpoint()
        while True:
            with self._room:
                rows, self._arrived, self._news = self._arrived, [], trio.Event()
                self._load = 0
                self._room.notify()
                if rows:
                    return rows
                if self._ended:
                    raise self._error or StopAsyncIteration
            await self._news.wait()

    def close(self) -> None:
        with self._room:
            self._ended = True
            self._room.notify()

    def _pump(self, rows: Iterable[Row]) -> None:
        try:
            for row in rows:
                with self._room:
                    self._arrived.append(row)
                    self._load += weight(row)
                    if len(self._arrived) == 1:
                        self._announce()
                    self._room.wait_for(self._may_go_on)
                    if self._ended:
                        return
        except BaseException as error:
            self._error = error
        with self._room:
            self._ended = True
            self._announce()

    def _may_go_on(self) -> bool:
        return self._ended or (len(self._arrived) < WINDOW_SIZE and self._load < WINDOW_BYTES)

    def _announce(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._news.set)


async def approved(queries: list[Query], approve: Approve | None) -> list[Query]:
    """Mark the searches that the callback refuses. URLs are asked about when they are fetched."""
    for query in queries if approve else ():
        if not query.problem and not isinstance(query, UrlQuery):
            why = await refusal(approve, Action("search", query.text, query.tenant, query.correlation_id))
            query.problem = Failure("refused", why) if why else None
    return queries
