"""What a provider says about its limits, whatever the dialect."""

from typing import Literal

from msgspec import Struct


class Window(Struct, frozen=True):
    """One counter of requests. None means unknown."""

    limit: int | None = None
    remaining: int | None = None
    reset_at: float | None = None  # epoch seconds on our clock
    window_s: float | None = None
    kind: Literal["rate", "quota"] = "rate"


class Signals(Struct, frozen=True):
    retry_after_s: float | None = None
    windows: tuple[Window, ...] = ()
    too_concurrent: bool = False  # the provider says that requests in flight are the limit, not their rate
