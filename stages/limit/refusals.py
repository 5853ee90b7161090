"""What a refusal means, and how long to wait after it.

A `Stop` is one burst of refusals. Not every refusal calls for one, or for a lower rate:

- `Strays`: some gateways send an occasional 429 however slowly we go.
- `Overload`: a bare 503 is how nginx refuses, and also how a provider reports trouble of its own.
- `Crowding`: the limit may be on requests in flight, and not on their rate.

One refusal cannot tell these apart, so each makes a small change and sees whether the refusals end.
"""

from typing import NamedTuple

from msgspec import Struct, field

SHORTEST_WINDOW_S = 1.0

# Stops.
FIRST_PAUSE_S = 0.3  # with nothing known
PROBES_S = (1, 3, 10, 30, 60)  # from the first refusal: each is a usual window, and they are few
LATER = 1.8  # each probe is at least this many times as late as the last
LONG_PAUSE, LONGEST_PAUSE_S = (
    0.2,
    300.0,
)  # of the stop so far, past the longest backoff: a window may be an hour
LOST_S, LOST_TRIPS = 5.0, 4  # a probe with no reply after both of these is followed by another
SILENCE = 1.5  # times as long as a refusal takes, if answers take as much longer again
TIMER_S = 0.02

# Strays.
APART = 30  # refusals this many requests apart are no run, even where strays are unknown
TRIM = 0.03  # of the pace, for a lone refusal
DEEPEST = 0.16  # a trim that has not ended them shows that slowing down does not help
WEARS_OFF = 700  # requests
HORIZON = 3000  # requests over which the share of lone refusals is judged
RARE, COMMON, MOST = 0.001, 0.003, 0.02  # such shares
TOO_COMMON = 0.035  # for strays, even by chance
FALLS = 4  # stops for one Retry-After each, at ever lower paces, that show the same

# 503s.
ALARM, HIGHEST_ALARM = 3.5, 30  # 503s beyond the usual that start a trial; each false alarm doubles it
ALLOWANCE = 0.02  # of a 503, forgiven for each accepted request beside twice the usual share
USUAL_FADES = 0.999  # with each accepted request
MOST_USUAL = 0.7  # share of 503s that counts as usual
FLAKY = 0.05  # a usual share at which runs of failures, and of passes, come by chance
TRIAL_PACE, SLOWEST_TRIAL = 0.7, 0.25  # a share of what was getting through; requests a second
TRIAL_S, FEWEST_PASSES, MOST_PASSES = 3, 4, 40  # how long a trial must go well
EXPECTED_FAILURES = 10  # and long enough for so many, had nothing changed
TRIAL_FAILURES, MOST_CUTS = 3, 3  # that end one; and how often it is tried again, more slowly
MOST_STRIKES, SURPRISE, STRIKE_FADES = 9, 3, 0.005  # see `still_trusted`

# Requests in flight.
PATIENCE, LEAST_PATIENCE, MOST_PATIENCE = 200, 50, 2000  # requests accepted at the cap before it is raised
RAISE = 16  # by one, and one in so many
SELDOM = 10  # a level that one accepted request in so many reaches is nothing unusual
TOO_FEW = 3  # accepted between two refusals, to show what is usual


class Stop(Struct, omit_defaults=True):
    """One burst of refusals. Nothing is sent but a probe now and then, until one is accepted."""

    since: float = 0.0  # when the first refused request started
    heard_at: float = 0.0  # and when its refusal came
    refused_at: float = 0.0  # when the last one started
    count: int = 0  # the permits accepted before the first
    pace: float = 0.0  # that was refused; 0 if the stop says nothing about the rate
    told_s: float = 0.0  # its Retry-After
    lag_s: float = 0.0  # the longest that a refusal has taken to arrive
    believed: bool = False  # or else it is one refusal, which may be a stray
    by_503: bool = False
    refused: int = 1  # requests, probes aside
    probes: int = 0  # that were refused
    sent: int = 0  # permits with a higher number are probes
    next_probe_at: float = 0.0  # if the one that is out has no reply by then
    silence_accepts: bool = False  # and whether it then counts as accepted

    def add(self, sent_at: float, now: float) -> None:
        """A request that was already in flight is refused too."""
        self.refused, self.believed = self.refused + 1, True
        self.refused_at, self.lag_s = max(self.refused_at, sent_at), max(self.lag_s, now - sent_at)

    def probing(self, now: float, latency_s: float) -> None:
        """Where refusals are much quicker than answers, there is no need to wait for the answer."""
        silence_s = SILENCE * self.lag_s + TIMER_S
        self.silence_accepts = self.lag_s > 0 and SILENCE * silence_s < latency_s
        self.next_probe_at = now + (
            silence_s if self.silence_accepts else max(LOST_S, LOST_TRIPS * latency_s)
        )

    def probe_answered(self) -> None:
        self.next_probe_at, self.silence_accepts = 0.0, False

    def probe_refused(self, sent_at: float, now: float, *, by_503: bool) -> None:
        self.probes, self.by_503 = self.probes + 1, self.by_503 and by_503
        self.refused_at, self.lag_s = sent_at, max(self.lag_s, now - sent_at)

    def pause_s(self, now: float, least_s: float, longest_s: float) -> float:
        """How long to wait before the next probe, where the provider has not said."""
        if (
            not self.probes
        ):  # what was sent while a slow refusal travelled has filled the shortest window again
            return max(least_s, min(self.lag_s, SHORTEST_WINDOW_S))
        shut_s = self.refused_at - self.heard_at
        until_s = next((usual for usual in PROBES_S if usual >= LATER * shut_s), 2 * shut_s)
        return min(
            self.heard_at + until_s - now, max(longest_s, least_s, min(LONG_PAUSE * shut_s, LONGEST_PAUSE_S))
        )

    def shut_at(self, probed_at: float) -> float:
        """The last moment at which the provider is known to have been shut. Retry-After is rounded up."""
        return max(self.refused_at, min(probed_at, self.since + self.told_s - 1))


class Noise(NamedTuple):
    share: float  # of requests that get a stray refusal
    pace: float  # from before they began to slow us down


class Falls(Struct, omit_defaults=True):
    """Finds strays that carry a Retry-After. Its pause hides any run, so it takes several stops."""

    count: int = 0
    first_pace: float = 0.0
    first_number: int = 0
    lowest_pace: float = 0.0

    def add(self, pace: float, number: int, *, alone: bool) -> Noise | None:
        permits = number - self.first_number
        if not alone or pace > self.first_pace or permits > (self.count + 1) / COMMON:
            self.count, self.first_pace, self.first_number, self.lowest_pace = 0, pace * alone, number, pace
        elif pace < (1 - 2 * TRIM) * self.lowest_pace:
            self.count, self.lowest_pace = self.count + 1, pace
        if self.count < FALLS or permits < FALLS * APART / 2:
            return None
        self.count, self.lowest_pace = 0, 0.0
        return Noise(FALLS / permits, self.first_pace)


class Strays(Struct, omit_defaults=True):
    """Tells the refusals that our pace causes from those that come at any pace.

    Past a limit, refusals come close together, and only such a run stops the account. A lone one trims the
    pace a little, and the trim wears off. If lone refusals go on until the trim is deep, slowing down has not
    helped: the trim is undone, and their share is tolerated from then on. But a share too high for strays is
    a limit. That is how one looks when another program uses the key, and is refused in turn with us.
    """

    share: float = 0.0  # that is tolerated
    trim: float = 0.0
    trim_lone: int = 0  # lone refusals and requests since the trim began
    trim_sent: int = 0
    run: float = 0.0  # a cumulative sum of refusals beyond what chance explains
    number: int = 0  # the newest permit, at the latest refusal
    lone: float = 0.3  # refusals that were not expected, and the requests among which they came
    sent: float = 50.0  # (the defaults are a weak guess that there are some)
    excused: int = 0  # refusals over the estimate that were let pass
    falls: Falls = field(default_factory=Falls, name="told")

    def passed(self, *, climbing: bool) -> None:
        """A permit was taken. The trim wears off faster than the tolerated strays add to it."""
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
        self.lone += (self.run < 1.5 and not expected) or (apart >= APART / 2 and not probing)
        if (told and not self.share) or (probing and usual < RARE):
            return True
        by_chance = (not expected) + (2 * usual / MOST if usual > COMMON and self.lone >= 2 else 0)
        if self.run > 1 + by_chance:
            return True
        self.excused += probing
        return not expected and self._trim()

    def stopped(self) -> int:
        """A run was believed. Returns how many refusals were excused on the way to it."""
        excused, self.excused = self.excused, 0
        self.lone, self.trim, self.run = max(0.0, self.lone - 1), 0.0, 0.0
        return excused

    def tolerate(self, share: float) -> None:
        self.share, self.trim = min(share, MOST), 0.0
        self.lone = max(self.lone, self.share * self.sent, 2)

    def _trim(self) -> bool:
        """Returns whether the refusals show a limit after all."""
        if not self.trim:
            self.trim_lone = self.trim_sent = 0
        self.trim_lone += 1
        self.trim += TRIM
        if self.trim > DEEPEST:
            if (share := self.trim_lone / max(self.trim_sent, 1)) > TOO_COMMON:
                return True
            self.tolerate(share)
        return False


class Overload(Struct, omit_defaults=True):
    """Tells nginx's 503, which is a rate limit, from the 503 of a provider in trouble.

    A run of 503s well above the usual share starts a trial, at a pace well under what was getting through.
    If that stops them, they are trusted as refusals from then on. If not, they are the new usual share.
    """

    trusted: bool = False
    usual: float = 0.0  # 503s for each accepted request
    score: float = 0.0  # a cumulative sum of 503s beyond the usual; once trusted, of their bursts
    threshold: float = ALARM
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
            self.score = max(0.0, self.score - (STRIKE_FADES if self.trusted else 2 * self.usual + ALLOWANCE))
        else:
            self.usual *= USUAL_FADES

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
        if self.failed < TRIAL_FAILURES if self.cap else self.score <= self.threshold:
            return
        tried = max(self.failed, (number - self.first) / weight + 1)
        share = self.failed / tried
        # Far over a limit most are refused. Passes and failures mixed, after a cut, are chance.
        if self.cap and (share < 1 / 2 or self.passed >= self.failed - 1 or self.cuts == MOST_CUTS):
            self._false_alarm(min(share, MOST_USUAL) / (1 - min(share, MOST_USUAL)))
            return
        offered = min(pace, weight * tried / max(sent_at - self.first_at, 1e-3))
        self.cap = max(TRIAL_PACE * offered * (1 - self.failed / (tried + 1 / 2)), SLOWEST_TRIAL)
        self.enough = max(FEWEST_PASSES, min(MOST_PASSES, TRIAL_S * self.cap))
        if self.failed < tried:
            self.enough = max(self.enough, EXPECTED_FAILURES / share)
        if self.usual > FLAKY:
            self.cap, self.enough = max(self.cap, offered / 2), max(self.enough, MOST_PASSES)
        self.first, self.failed, self.passed, self.cuts = sent + 1, 0, 0, self.cuts + 1

    def still_trusted(self, slowed: bool) -> bool:
        """Count a burst of trusted 503s. Those of a limit grow rare as it is learned; random ones do not.

        `slowed`: it came at a pace below what was getting through before, and so counts for more.
        """
        self.score += SURPRISE if slowed else 1
        if self.score > MOST_STRIKES:
            self._false_alarm(min(MOST_STRIKES / (self.passed + 1), 1 / 2))
        return self.trusted

    def dismiss(self) -> None:
        self.trusted, self.score, self.cap = False, 0.0, 0.0

    def _false_alarm(self, usual: float) -> None:
        self.usual, self.threshold = usual, min(2 * self.threshold, HIGHEST_ALARM)
        self.dismiss()


class Crowding(Struct, omit_defaults=True):
    """Finds a limit on requests in flight: refusals keep coming at one level, which little else reaches."""

    cap: int = 0  # 0 for none
    stated: int = 0  # by a header
    level: int = 0  # others in flight at the last refusal
    peak: int = 0  # the most others in flight beside an accepted request
    streak: int = 0  # refusals in a row that point to this level
    needed: int = 2  # and how many it takes; each cap that proves wrong doubles it
    passed: int = 0  # accepted since the last refusal or the last rise of the cap
    crowded: int = 0  # those of them that were at the level
    patience: int = PATIENCE

    def accepted(self, in_flight: int) -> None:
        self.peak = max(self.peak, in_flight)
        if not self.level and not self.cap:
            return
        self.passed += 1
        self.crowded += in_flight >= (self.cap - 1 if self.cap else self.level)
        if self.cap and self.crowded >= self.patience:
            self.cap += 1 + self.cap // RAISE
            self.patience = max(LEAST_PATIENCE, self.patience // 2)
            self.passed = self.crowded = self.streak = 0

    def explains(self, in_flight: int, named: bool) -> bool:
        """Whether a new burst of refusals is for crowding. `named`: the provider says that it is."""
        if self.cap:
            # Cut after cut with little accepted between them means that the rate is the limit after all.
            self.streak += 1
            blamed = in_flight >= max(1, self.cap - 1 - self.cap // RAISE) and self.streak <= 2
            self.patience = min(4 * self.patience, MOST_PATIENCE)
        else:
            high = min(in_flight, self.level) >= max(1, self.peak - self.peak // (2 * RAISE))
            unusual = self.passed > SELDOM * self.crowded + TOO_FEW
            self.streak = self.streak + 1 if high and unusual else 0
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
