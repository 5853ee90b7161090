"""Money: reserved before a request is sent, and settled when it lands."""

import math
from dataclasses import dataclass

_ROUNDING = 1e-9


@dataclass(slots=True)
class Budget:
    limit_usd: float | None = None
    spent_usd: float = 0.0  # reservations included
    open_reservations: int = 0
    requests_left: float = math.inf

    def covers(self, cost_usd: float) -> bool:
        return (
            self.limit_usd is None or not cost_usd or self.spent_usd + cost_usd <= self.limit_usd + _ROUNDING
        )

    def reserve(self, cost_usd: float) -> None:
        self.spent_usd += cost_usd
        self.open_reservations += 1

    def settle(self, reserved_usd: float, cost_usd: float) -> None:
        self.spent_usd += cost_usd - reserved_usd
        self.open_reservations -= 1
