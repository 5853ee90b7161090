"""A coarse log of the last period's permits, which keeps batches under a stated rate."""

import math

from msgspec import Struct

from querymill.stages.limit.rates import Rate

_STEPS = 24  # marks to a period's worth; a request that weighs a step or more is logged exactly


class Recent(Struct, omit_defaults=True):
    marks: list[tuple[float, int]] = []  # a start, and the running total of weight with it
    batch: int = 0  # the running total at the newest batch

    def note(self, ceiling: Rate, sent: int, weight: int, now: float) -> None:
        if weight > 1:
            self.batch = sent
        if not self.marks or sent - self.marks[-1][1] >= ceiling.count / _STEPS:
            self.marks = [mark for mark in self.marks if mark[1] > sent - ceiling.count] + [(now, sent)]

    def in_the_way(self, ceiling: Rate, sent: int, weight: int, last_at: float) -> float:
        """The start that must be a whole period old before this weight fits, or minus infinity."""
        oldest = sent + weight - math.floor(ceiling.count)
        if oldest <= 0 or (weight == 1 and self.batch < oldest):
            return -math.inf
        return next((at for at, total in self.marks if total >= oldest), last_at)
