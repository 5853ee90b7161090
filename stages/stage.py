"""What follows an outcome: the interface of a stage such as `pages`, and of the sink that it writes to.

A new stage is a folder beside `pages/`, a line in `sinks/folder/schema.py` for each of its tables, and an
opener that is passed to `open_mill`. The mill then runs it, stops it, and shows its progress.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.limit.budget import Budget
from querymill.stages.records import Outcome, Progress


class Sink(Protocol):
    """Where a pipeline's work ends up. Its methods must not wait."""

    @property
    def budget(self) -> Budget: ...

    @property
    def scope(self) -> str:
        """Sets its idempotency keys apart from those of other folders and clients."""

    def write(self, table: str, rows: Sequence[Any]) -> bool:
        """See `records.Write`."""

    def rows(self, outcomes: list[Outcome]) -> None:
        """Take the outcomes of searches, pending ones too."""

    def notify(self, message: str) -> None: ...


class Stage(Protocol):
    @property
    def fetchers(self) -> Sequence[Fetcher]:
        """Those through which it buys. The mill runs and halts them."""

    @property
    def progress(self) -> Progress: ...

    def follow(self, outcomes: Sequence[Outcome]) -> None:
        """Note the work that these give it. They are journaled already."""

    async def run(self) -> None:
        """Work until `close` has been called and all is done, or until `stop`."""

    def close(self) -> None:
        """No more outcomes will come."""

    def stop(self) -> None:
        """Start nothing more, and let what is in flight land."""
