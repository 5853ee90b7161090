"""Tells the refusals that our pace causes from those that come at any pace.

Past a limit, refusals come close together. Only such a run stops the account. A lone one trims the pace a
little, and the trim wears off. If lone refusals go on until the trim is deep, slowing down has not helped:
the trim is undone, and their share is tolerated from then on.
"""

from msgspec import Struct

TRIM = 0.02  # for a lone refusal
DEEPEST = 0.12
WEARS_OFF = 700  # permits
HORIZON = 3000  # permits over which the share of lone refusals is judged
RARE, COMMON, MOST = 0.001, 0.003, 0.02  # such shares
FALLS = 4  # stops for one Retry-After each, at ever lower paces, that show slowing down not to help
APART = 40  # refusals this many permits apart are no run, even where strays are unknown


class Strays(Struct, omit_defaults=True):
    share: float = 0.0  # of refusals that slowing down was seen not to help
    trim: float = 0.0
    trim_lone: int = 0  # lone refusals and permits since the trim began
    trim_sent: int = 0
    run: float = 0.0  # a cumulative sum of refusals beyond what chance explains
    number: int = 0  # the permit of the latest
    lone: float = 0.3  # refusals that were not expected, and the permits among which they came
    sent: float = 50.0
    falls: int = 0  # such stops so far: the pace and the permit of the first, and the lowest pace
    fell_from: float = 0.0
    fell_at: int = 0
    fell_to: float = 0.0

    def passed(self, climbing: bool) -> None:
        """A permit was taken."""
        self.trim_sent += 1
        self.trim = max(0.0, self.trim - self.trim / WEARS_OFF - TRIM * (RARE / 2 + 1.5 * self.share))
        self.sent += not climbing
        if self.sent > HORIZON:
            self.lone, self.sent = self.lone / 2, self.sent / 2
            self.share = min(self.share, 2 * self.lone / self.sent)

    def believes(self, number: int, weight: int, *, expected: bool, probing: bool, told: bool) -> bool:
        """Whether a refusal shows a limit.

        `expected`: at a pace not yet borne out. `probing`: over the estimate. `told`: it has a Retry-After.
        """
        usual = min(max(self.share, self.lone / self.sent), MOST)
        apart, self.number = abs(number - self.number) / weight, number
        self.run = 1 + max(0.0, self.run - apart * (1 / APART + 2 * usual))
        # Those on the way back from a stop count too, or each stray that is believed would hide the next.
        self.lone += (self.run < 2 and not expected) or (apart >= APART / 2 and not probing)
        if (told and not self.share) or (probing and usual < RARE):
            return True
        by_chance = 2 * usual / MOST + (not expected) if usual > COMMON and self.lone >= 2 else 0
        if self.run > 1 + by_chance:
            return True
        if not expected:
            self._trim()
        return False

    def stopped(self) -> None:
        """A run was believed, and the limit has been measured by it."""
        self.lone = max(0.0, self.lone - 1)
        self.trim = self.run = 0.0

    def unmoved(self, pace: float, number: int, alone: bool) -> bool:
        """Count a stop that a Retry-After made. Its pause hides any run, so strays show only over several."""
        permits = number - self.fell_at
        if not alone or pace > self.fell_from or permits > (self.falls + 1) / COMMON:
            self.falls, self.fell_from, self.fell_at, self.fell_to = 0, pace * alone, number, pace
        elif pace < (1 - DEEPEST / 2) * self.fell_to:
            self.falls, self.fell_to = self.falls + 1, pace
        if self.falls < FALLS or permits < FALLS * APART / 2:
            return False
        self.share = min(self.falls / permits, MOST)
        self.lone, self.falls, self.fell_to = max(self.lone, self.share * self.sent, 2), 0, 0.0
        return True

    def _trim(self) -> None:
        if not self.trim:
            self.trim_lone = self.trim_sent = 0
        self.trim_lone += 1
        self.trim += TRIM
        if self.trim > DEEPEST:
            self.share, self.trim = min(self.trim_lone / max(self.trim_sent, 1), MOST), 0.0
