"""Money: reserved before a request is sent, and settled when it ends."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

_ROUNDING = 1e-9


@dataclass(slots=True)
class Budget:
    """A request in flight counts as spent at its worst case, until `settle` gives the real cost.

    A search of several pages also holds the price of its later pages, so that no new search can take the
    money that it needs to finish.
    """

    limit_usd: float | None = None
    spent_usd: float = 0.0  # requests in flight included
    open_reservations: int = 0  # requests in flight
    requests_left: float = math.inf
    held_usd: float = 0.0
    _holds: dict[Hashable, float] = field(default_factory=dict)

    @property
    def committed_usd(self) -> float:
        return self.spent_usd + self.held_usd

    def covers(self, cost_usd: float, *, use_held: bool = False) -> bool:
        if self.limit_usd is None or not cost_usd:
            return True
        return (self.spent_usd if use_held else self.committed_usd) + cost_usd <= self.limit_usd + _ROUNDING

    def reserve(self, cost_usd: float) -> None:
        self.spent_usd += cost_usd
        self.open_reservations += 1

    def settle(self, reserved_usd: float, cost_usd: float) -> None:
        self.spent_usd += cost_usd - reserved_usd
        self.open_reservations -= 1

    def hold(self, search: Hashable, cost_usd: float) -> None:
        """Set what is held for this search. Zero releases it."""
        self.held_usd += cost_usd - self._holds.pop(search, 0)
        if cost_usd:
            self._holds[search] = cost_usd
        elif not self._holds:
            self.held_usd = 0  # and no rounding error is left
