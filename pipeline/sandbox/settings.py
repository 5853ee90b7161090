"""How the sandbox behaves: the `[sandbox]` table of a config file, and the flags of `querymill sandbox`."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from querymill.stages.limit.rates import Rate

# The embedded sandbox gets a new port each time, so its hits name this origin, which never changes.
ORIGIN = "http://sandbox.invalid"

EnforcerName: TypeAlias = Literal["token-bucket", "fixed-window", "sliding-counter", "sliding-log"]
Dialect: TypeAlias = Literal[
    "none", "retry-after", "ietf-6", "ietf-7", "ietf-8", "ietf-12", "x-ratelimit", "x-ratelimit-relative"
]
_Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
_Amount: TypeAlias = Annotated[float, Meta(ge=0, le=3600)]


class SandboxSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Durations are seconds, prices are simulated US dollars, and each `_rate` is a share of searches."""

    enforcer: EnforcerName = "token-bucket"
    rate: str = "200/s"
    burst: Annotated[int, Meta(ge=1)] | None = None  # a token bucket's size; by default one window's worth
    count_rejected: bool = False
    headers: Dialect = "none"
    concurrency: Annotated[int, Meta(ge=1)] | None = None
    quota: Annotated[int, Meta(ge=0)] | None = None  # searches in the sandbox's lifetime
    latency: _Amount = 0.02
    jitter: _Amount = 0.02  # up to this much more, uniformly
    error_rate: _Share = 0.0  # 500
    overload_rate: _Share = 0.0  # 503
    drop_rate: _Share = 0.0  # the connection is closed
    hang_rate: _Share = 0.0  # billed, and never answered
    garble_rate: _Share = 0.0  # billed, and answered with half of the JSON
    price: _Amount = 0.0  # a search
    page_price: _Amount = 0.0  # a page from /contents
    key: str | None = None  # by default any key, or none, is accepted
    canned: bool = False  # made-up hits, which cost no CPU, instead of a real search
    seed: int = 0

    def __post_init__(self) -> None:
        self.limit()
        if sum(self.faults().values()) > 1 + 1e-9:
            raise ValueError("the fault rates add up to more than 1")

    def limit(self) -> Rate | None:
        """The rate to enforce, with at least one request to a window, or None for no limit."""
        if self.rate.strip().lower() == "unlimited":
            return None
        try:
            rate = Rate.parse(self.rate)
        except ValueError:
            raise ValueError(
                f'"{self.rate}" is not a rate. Write N/s, N/3s, N/min, N/h or "unlimited"'
            ) from None
        return rate if rate.count >= 1 else Rate(1, 1 / rate.per_second)

    def faults(self) -> dict[str, float]:
        return {
            "error": self.error_rate,
            "overload": self.overload_rate,
            "drop": self.drop_rate,
            "hang": self.hang_rate,
            "garble": self.garble_rate,
        }
