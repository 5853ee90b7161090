"""How the sandbox behaves: the `[sandbox]` table of a config file, and the flags of `querymill sandbox`."""

from functools import lru_cache
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import fields

from querymill.stages.limit.rates import Rate

# The embedded sandbox gets a new port each time, so its hits name this origin, which never changes.
ORIGIN = "http://sandbox.invalid"

EnforcerName: TypeAlias = Literal["token-bucket", "fixed-window", "sliding-counter", "sliding-log"]
Dialect: TypeAlias = Literal[
    "none",
    "retry-after",
    "retry-after-window",
    "ietf-6",
    "ietf-7",
    "ietf-8",
    "ietf-12",
    "x-ratelimit",
    "x-ratelimit-relative",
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
    # The settings from here on are left out of `repr` while they have their defaults.
    latency_spread: Annotated[float, Meta(ge=0, le=3)] = 0.0  # log-normal sigma; `latency` is the median
    refusal_latency: _Amount | None = None  # of a 429; by default `latency`
    stray_rate: _Share = 0.0  # 429, whatever the pace
    lockout: _Amount = 0.0  # passing the limit blocks every search for this long
    edges: Annotated[int, Meta(ge=1, le=1000)] = (
        1  # each search meets one at random, with its share of `rate`
    )
    second_rate: str | None = None  # a further limit, behind the first
    later_rate: str | None = None  # replaces `rate`,
    later_after: Annotated[float, Meta(ge=0)] = 60.0  # this long after the first search
    neighbour: str | None = None  # the rate at which another program uses the same limit
    neighbour_spell: Annotated[float, Meta(ge=0)] = 0.0  # it works and rests this long in turn; 0: no rest
    workers: Annotated[int, Meta(ge=1)] | None = None  # searches served at once; the others queue

    def __post_init__(self) -> None:
        for text in (self.rate, self.second_rate, self.later_rate, self.neighbour):
            parse_limit(text)
        if sum(self.faults().values()) > 1 + 1e-9:
            raise ValueError("the fault rates add up to more than 1")

    def __repr__(self) -> str:
        """The embedded sandbox's cache and ledger are kept under this, so new settings must not alter it."""
        every = fields(self)
        always = [each.name for each in every].index("seed")
        shown = [f.name for at, f in enumerate(every) if at <= always or getattr(self, f.name) != f.default]
        return f"SandboxSettings({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def limit(self) -> Rate | None:
        return parse_limit(self.rate)

    def faults(self) -> dict[str, float]:
        return {
            "error": self.error_rate,
            "overload": self.overload_rate,
            "drop": self.drop_rate,
            "hang": self.hang_rate,
            "garble": self.garble_rate,
        }


@lru_cache(maxsize=16)
def parse_limit(text: str | None) -> Rate | None:
    """The rate to enforce, with at least one request to a window, or None for no limit."""
    if text is None or text.strip().lower() == "unlimited":
        return None
    try:
        rate = Rate.parse(text)
    except ValueError:
        raise ValueError(f'"{text}" is not a rate. Write N/s, N/3s, N/min, N/h or "unlimited"') from None
    return rate if rate.count >= 1 else Rate(1, 1 / rate.per_second)
