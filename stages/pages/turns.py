"""How a read tells the backlog that started it what it is doing.

The caller's own code lies between the two, so the link is a context variable. A read that no backlog
started finds a turn that nobody listens to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Turn:
    """One read's claim on its host's share and on the overall concurrency."""

    def leave_host(self) -> None:
        """The read does not depend on its host's pace from here on."""

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The read does nothing but wait for its host."""
        yield


current_turn: ContextVar[Turn] = ContextVar("current_turn", default=Turn())  # noqa: B039 (it has no state)
