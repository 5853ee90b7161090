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


_SLOWEST_TRIAL = 0.25
_MOST_CUTS = 3
_FEWEST_PASSES = 4  # in a trial
_MOST_STRIKES = 9


class Overload(Struct, omit_defaults=True):
    """Tells nginx's 503, which is a rate limit, from the 503 of a provider in trouble.

    A run of 503s well above the usual share starts a trial, at a pace well under what was getting through.
    If that stops them, they are trusted as refusals from then on. If not, they are the new usual share.
    """

    trusted: bool = False
    usual: float = 0.0  # 503s for each accepted request
    score: float = 0.0  # a cumulative sum of 503s beyond the usual; once trusted, of their bursts
    threshold: float = 3.5
    cap: float = 0.0  # the pace of the trial that is on, or 0
    cuts: int = 0
    enough: float = 0.0  # how many must pass in the trial
    # The run, or the trial: its first permit, and what has become of the requests since.
    first: int = 0
    first_at: float = 0.0
    failed: int = 0
    passed: int = 0

    def accepted(self, number: int) -> None:
        self.passed += number >= self.first
        if self.cap:
            if self.passed >= self.enough:
                self.trusted, self.cap, self.score = True, 0.0, 0.0
        elif self.score:
            self.score = max(0.0, self.score - (0.005 if self.trusted else 2 * self.usual + 0.02))
        else:
            self.usual *= 0.999

    def overloaded(self, number: int, weight: int, sent_at: float, sent: int, pace: float) -> None:
        """Count a 503 that is not trusted. `sent` is the number of the newest permit."""
        if not self.score:
            self.first, self.first_at, self.failed, self.passed, self.cuts = number, sent_at, 0, 0, 0
        if self.cap and number < self.first:
            return
        self.score += 1
        self.failed += 1
        if self.cap and self.failed == 1:
            self.first_at = sent_at
        if self.failed < 3 if self.cap else self.score <= self.threshold:
            return
        tried = max(self.failed, (number - self.first) / weight + 1)
        share = self.failed / tried
        # Far over a limit nearly all are refused. Passes and failures mixed, after a cut, are chance.
        if self.cap and (share < 0.5 or self.passed >= self.failed - 1 or self.cuts == _MOST_CUTS):
            self.usual = min(share, 0.7) / (1 - min(share, 0.7))
            self.threshold = min(2 * self.threshold, 30)
            self.dismiss()
            return
        offered = min(pace, weight * tried / max(sent_at - self.first_at, 1e-3))
        self.cap = max(0.7 * offered * (1 - self.failed / (tried + 0.5)), _SLOWEST_TRIAL)
        fewest = _FEWEST_PASSES
        if self.usual > 0.05:  # where many fail, runs of failures and of passes both come by chance
            self.cap, fewest = max(self.cap, offered / 2), 6 * fewest
        self.enough = max(10 / share if share < 0.9 else 0, fewest, min(40, 3 * self.cap))
        self.first, self.failed, self.passed, self.cuts = sent + 1, 0, 0, self.cuts + 1

    def still_trusted(self, slowed: bool) -> bool:
        """Count a burst of trusted 503s. Those of a limit grow rare as it is learned; random ones do not.

        `slowed`: it came at a pace below what was getting through before.
        """
        self.score += 3 if slowed else 1
        if self.score > _MOST_STRIKES:
            self.usual = min(_MOST_STRIKES / (self.passed + 1), 0.5)
            self.threshold = min(2 * self.threshold, 30)
            self.dismiss()
        return self.trusted

    def dismiss(self) -> None:
        self.trusted, self.score, self.cap = False, 0.0, 0.0


class Crowding(Struct, omit_defaults=True):
    """Finds a limit on requests in flight: refusals keep coming at one level, which little else reaches."""

    cap: int = 0  # 0 for none
    level: int = 0  # others in flight at the last refusal
    peak: int = 0  # the most others in flight beside an accepted request
    streak: int = 0  # refusals in a row that point to this level
    needed: int = 2
    passed: int = 0  # accepted since the last refusal or the last rise of the cap
    crowded: int = 0  # those of them that were at the level
    patience: int = 200  # accepted at the cap, before one more is tried

    def accepted(self, in_flight: int) -> None:
        self.peak = max(self.peak, in_flight)
        if not self.level and not self.cap:
            return
        self.passed += 1
        self.crowded += in_flight >= (self.cap - 1 if self.cap else self.level)
        if self.cap and self.crowded >= self.patience:
            self.cap += 1 + self.cap // 16
            self.patience = max(50, self.patience // 2)
            self.passed = self.crowded = self.streak = 0

    def explains(self, in_flight: int, named: bool) -> bool:
        """Whether a new burst of refusals is for crowding. `named`: the provider says that it is."""
        if self.cap:
            # Cut after cut with little accepted between them means that the rate is the limit after all.
            self.streak = self.streak + 1
            blamed = in_flight >= max(1, self.cap - 1 - self.cap // 16) and self.streak <= 2
            self.patience = min(4 * self.patience, 2000)
        else:
            high = min(in_flight, self.level) >= max(1, self.peak - self.peak // 32)
            self.streak = self.streak + 1 if high and 10 * self.crowded < self.passed else 0
            blamed = self.streak >= self.needed
            if blamed:
                in_flight, self.streak = min(in_flight, self.level) or 1, 0
        if blamed or named:
            self.cap = max(1, min(in_flight, self.cap - 1) if self.cap else in_flight)
        elif self.cap:
            self.dismiss()
        self.level, self.passed, self.crowded = in_flight, 0, 0
        return blamed or named

    def dismiss(self) -> None:
        if self.cap:
            self.cap, self.streak, self.needed = 0, 0, 2 * self.needed
