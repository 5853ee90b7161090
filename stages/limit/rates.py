"""Rates as users write them, and the rules that an account is paced by."""

import re

from msgspec import Struct

HEADER_SHARE = 0.96  # of a limit that headers give
TRANSIT_S = 0.1  # by which one request may overtake another on its way

_RATE = re.compile(r"(\d+(?:\.\d+)?) */ *(\d+(?:\.\d+)?)? *(s|sec|second|m|min|minute|h|hour)s?")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


class Rate(Struct, frozen=True):
    """So many permits in so many seconds."""

    count: float
    period_s: float

    @property
    def per_second(self) -> float:
        return self.count / self.period_s

    @classmethod
    def parse(cls, text: str) -> "Rate":
        if match := _RATE.fullmatch(text.strip().lower()):
            count, period = float(match[1]), float(match[2] or 1) * _SECONDS[match[3][0]]
            if count and period:
                return cls(count, period)
        raise ValueError(f'"{text}" is not a rate. Write N/s, N/3s, N/min, N/h, "auto" or "unlimited"')


class Policy(Struct, frozen=True):
    """What the settings say about one account's pace."""

    ceiling: Rate | None = None  # the stated limit; None means that it must be learned
    unlimited: bool = False  # no pacing until the provider objects
    headroom: float = 0.9
    concurrency: int = 64
    explore: bool = False  # seek refusals, in bursts and rests, to give the diagnosis evidence
    grows_to: int = 0  # the most requests in flight where `concurrency` is only a default; else 0
    timeout_s: float = 30.0
    max_pause_s: float = 3600.0  # the pacer chooses no longer pause of its own
    token_ceiling: Rate | None = None  # a language model's stated limit on tokens
    lowest_plan: Rate | None = None  # the least that the provider documents, where learning starts
