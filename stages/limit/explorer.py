"""Traffic shaped for the diagnosis: a rest of random length, a burst until refused, and again.

What a burst gets through tells the enforcers apart. A bucket gives in proportion to the rest, a fixed window
gives all or nothing by the clock, and a sliding window gives back what was spent a window ago.
"""

from msgspec import Struct

from querymill.stages.limit.learner import FASTEST, SLOWEST
from querymill.stages.limit.trail import Mark

_OVERDRIVE = 2.2
_LONGEST_REST_S = 60.0


class Explorer(Struct, omit_defaults=True):
    rate: float = 0.0  # the pace at which a burst starts; it then doubles with each window
    starts_at: float = 0.0
    rest_s: float = 1.0  # about as long as the enforcer takes to forget
    memory: float = 0.0  # the permits that it took before it first refused
    first: Mark = Mark()  # the first refusal
    last: Mark = Mark()  # and the latest

    def pace(self, now: float) -> float:
        doublings = min(max(0.0, now - self.starts_at) / max(self.rest_s, 10 / self.rate), 10)
        return min(self.rate * 2.0**doublings, FASTEST)

    def achieved(self) -> float:
        """The rate accepted since the first refusal, rests included: the limit is no lower."""
        return self.first.rate_to(self.last) if self.last.at > self.first.at + self.rest_s else 0.0

    def rest(self, refusal: Mark, now: float, chance: float) -> None:
        """A burst was refused, and a probe has since been accepted. Plan the next."""
        if refusal.at > self.last.at:
            # With no room for a burst, start below the limit, or every other request would be refused.
            drive = _OVERDRIVE if refusal.count - self.last.count > 4 else 0.9
            self.rate = max(drive * self.last.rate_to(refusal), self.rate / 3, SLOWEST)
            refilled = refusal.count - self.last.count > self.memory / 2
            self.rest_s = min(max(1.0, self.rest_s * (0.9 if refilled else 1.5)), _LONGEST_REST_S)
        self.last, self.starts_at = refusal, now + chance * self.rest_s
