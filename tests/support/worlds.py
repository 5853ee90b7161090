"""Limits as they are met in use, drawn at random, and what a client that knew them could keep."""

import heapq
import math
import os
import random
from functools import partial
from typing import NamedTuple

import msgspec
import trio
import trio.testing

from querymill.sandbox.limits import ENFORCERS, Gate
from querymill.sandbox.settings import SandboxSettings, parse_limit
from querymill.sandbox.transport import SandboxTransport
from querymill.stages.limit.headers import read_signals
from querymill.stages.limit.pacer import Feedback, Pacer
from querymill.stages.limit.rates import Policy
from support.pacing import EPOCH
from support.virtual import Providers, mill, numbered

KINDS = (
    "plain", "hour", "strays", "slow", "lock-out", "whole window", "upgrade", "edges",
    "visitor", "neighbour", "layers", "in flight", "queue",
)  # fmt: skip
SHORT_KINDS = ("short", "short, slow refusals")
WINDOWS_S = (1, 1, 2, 5, 10, 15, 30, 60, 60, 300, 900)
SHORT_WINDOWS_S = (1, 1, 1, 2, 5, 10, 60, 60)
FEWEST_QUERIES, WINDOWS = 10_000, 10
MOST_TO_A_WINDOW = 3000  # which keeps a run of ten windows affordable
SHORTEST_S = 200  # 40 round trips, where replies are slowest
TRANSIT_S = 0.01
TIMEOUT_S = 30
TOLD_NOTHING = Policy(grows_to=2000)


class World(NamedTuple):
    kind: str
    settings: SandboxSettings
    queries: int
    rate: float  # what a client that knew everything could keep at first
    start: float  # on the enforcers' clock

    def ideal_s(self):
        """How long that client would take to send the queries."""
        settings, left = self.settings, self.queries
        if later := parse_limit(settings.later_rate):
            faster = _admitted(settings.enforcer, later.count, later.period_s)
            return settings.later_after + (left - self.rate * settings.later_after) / faster
        if spell_s := settings.neighbour_spell:
            alone = self.rate + parse_limit(settings.neighbour).per_second
            pairs, left = divmod(left, (self.rate + alone) * spell_s)
            beside = min(left, self.rate * spell_s)
            return 2 * pairs * spell_s + beside / self.rate + (left - beside) / alone
        return left / self.rate


class Score(NamedTuple):
    share: float  # of what the all-knowing client keeps, from the first request to the last that is let in
    refused: float  # of the requests, without the strays
    lost: int = 0  # queries left unanswered, and paid requests that timed out


def _between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _draw_short(kind, seed):
    """A sheet's worth of queries. It takes at least 20 s, 15 round trips and 3 windows at the limit."""
    rng = random.Random(f"{kind} {seed}")
    while True:
        queries, window_s = round(_between(rng, 300, 2000)), rng.choice(SHORT_WINDOWS_S)
        count, latency = round(_between(rng, 1, 100) * window_s), _between(rng, 0.2, 2)
        if count >= 3 and queries / count * window_s >= max(20, 15 * latency, 3 * window_s):
            break
    enforcer = rng.choice(list(ENFORCERS))
    settings = SandboxSettings(
        enforcer=enforcer,
        rate=f"{count}/{window_s}s",
        count_rejected=rng.random() < 0.3,
        headers=rng.choice(["none", "none", "retry-after"]),
        latency=latency,
        latency_spread=rng.uniform(0.2, 0.5),
        jitter=0,
        refusal_latency=None if "slow" in kind else _between(rng, 0.02, 0.2),
        canned=True,
        seed=seed,
    )
    return World(kind, settings, queries, _admitted(enforcer, count, window_s), rng.uniform(0, 3600))


def draw(kind, seed):
    if kind in SHORT_KINDS:
        return _draw_short(kind, seed)
    rng = random.Random(f"{kind} {seed}")
    between = partial(_between, rng)
    fewest = {"edges": 40, "visitor": 10, "neighbour": 10}.get(kind, 3)
    while True:
        window_s = 3600 if kind == "hour" else rng.choice(WINDOWS_S)
        count, latency = round(between(0.2, 200) * window_s), between(0.3, 5)
        rate = count / window_s
        slow = rate * latency > 64
        fits = {"slow": slow, "lock-out": window_s <= 300 and rate <= 30, "layers": window_s >= 30}
        if fewest <= count <= MOST_TO_A_WINDOW and fits.get(kind, True):
            break
    enforcer = rng.choice(list(ENFORCERS))
    given = {
        "enforcer": enforcer,
        "rate": f"{count}/{window_s}s",
        "count_rejected": rng.random() < 0.3,
        "latency": latency,
        "latency_spread": rng.uniform(0.2, 0.5),
        "jitter": 0,
        "refusal_latency": between(0.02, 0.3),
    }
    kept, longest_s = _admitted(enforcer, count, window_s), window_s
    queries = max(FEWEST_QUERIES, WINDOWS * count, round(SHORTEST_S * rate))
    mean_s = latency * math.exp(given["latency_spread"] ** 2 / 2)
    match kind:
        case "strays":
            given["stray_rate"] = between(0.002, 0.02)
        case "lock-out":
            given["lockout"] = longest_s = between(max(30, window_s), 300)
            given["headers"] = rng.choice(["none", "retry-after"])
        case "whole window":
            given["headers"] = "retry-after-window"
        case "upgrade":
            later = round(count * between(1.5, 4))
            queries = max(queries, WINDOWS * later)
            given |= {
                "later_rate": f"{later}/{window_s}s",
                "later_after": rng.uniform(0.2, 0.5) * queries / rate,
            }
        case "edges":
            given["edges"] = edges = rng.randint(2, min(8, count // 20))
            given["rate"] = f"{count // edges * edges}/{window_s}s"
            kept = _steady_pace(SandboxSettings(**given), rate)
        case "visitor" | "neighbour":
            taken = max(1, round(count * rng.uniform(0.2, 0.6)))
            given["neighbour"], kept = f"{taken}/{window_s}s", kept - taken / window_s
            if kind == "visitor":
                given["neighbour_spell"] = max(2 * window_s, queries / rate / rng.uniform(3, 10))
        case "layers":
            given |= {"second_rate": given["rate"], "rate": f"{max(3, math.ceil(rate * between(1.5, 6)))}/s"}
        case "in flight" | "queue":
            places = round(between(2, 100))
            given |= {"rate": "unlimited", "concurrency" if kind == "in flight" else "workers": places}
            # Under a cap, a place stays empty while the next request travels.
            kept, longest_s = places / (mean_s + TRANSIT_S / 2 * (kind == "in flight")), 0
            queries = max(FEWEST_QUERIES, round(SHORTEST_S * kept))
    queries = max(queries, round(WINDOWS * longest_s * kept))
    return World(kind, SandboxSettings(**given, canned=True, seed=seed), queries, kept, rng.uniform(0, 3600))


def _admitted(enforcer, count, window_s):
    """A sliding counter never lets go of the whole of the last window, so it admits one fewer."""
    return (count - (enforcer == "sliding-counter")) / window_s


def _steady_pace(settings, rate):
    """No client can know which edge it will meet. This is the best even pace that has 1% refused."""
    low, high = rate / 4, rate
    count = max(4000, 10 * round(settings.limit().count))
    for _ in range(8):
        pace, gate = (low + high) / 2, Gate(settings)
        refused = sum([not gate.admit(n / pace).allowed for n in range(count + count // 4)][-count:])
        low, high = (pace, high) if refused <= 0.01 * count else (low, pace)
    return low


def reply_s(gate, now, allowed, rng):
    if allowed:
        return gate.serve(now, gate.work_s(rng))
    return gate.settings.refusal_latency or gate.work_s(rng)


def play_pacer(world, policy=TOLD_NOTHING, pacer=None, watch=None):
    """The pacer alone, which is some ten times quicker than the whole pipeline."""
    settings, pacer, rng = world.settings, pacer or Pacer(), random.Random(world.settings.seed)
    gate, events = Gate(settings), []
    now = last_at = began = EPOCH + world.start
    waiting, in_flight, sent, refused, lost, proven = world.queries, 0, 0, 0, 0, False
    while (waiting or events) and lost < 100:
        ready = math.inf
        if waiting and in_flight < (pacer.concurrency(policy) if proven else 4):
            ready = max(now, pacer.ready_at(policy, now, 1))
        if not events or ready < events[0][0]:
            now, sent, waiting = ready, sent + 1, waiting - 1
            heapq.heappush(
                events, (now + rng.random() * TRANSIT_S, sent, pacer.take(policy, now, 1, in_flight), None)
            )
            in_flight += 1
            continue
        now, number, permit, reply = heapq.heappop(events)
        if reply is None:
            allowed, headers, stray = gate.admit(now - EPOCH, EPOCH)
            refused += not (allowed or stray)
            took = reply_s(gate, now - EPOCH, allowed, rng)
            verdict = "throttled" if not allowed else "accepted" if took < TIMEOUT_S else "unknown"
            last_at = now if allowed else last_at
            heapq.heappush(events, (now + min(took, TIMEOUT_S), number, permit, (verdict, headers)))
            continue
        verdict, headers = reply
        pacer.observe(
            policy, Feedback(permit, now, verdict, read_signals(headers, now) if headers else _SILENT)
        )
        in_flight, proven = in_flight - 1, proven or verdict == "accepted"
        waiting += verdict != "accepted"
        lost += verdict == "unknown" and bool(settings.workers)
        if watch:
            watch(now - began, verdict, permit, pacer)
    return Score(world.ideal_s() / (last_at - began), refused / sent, lost)


_SILENT = read_signals({}, 0)


def play_pipeline(world):
    """`querymill.stream`, told nothing, against the sandbox in trio's virtual time."""
    provider = SandboxTransport(world.settings, transit=TRANSIT_S)
    os.environ.setdefault("TEST_KEY", "made-up-key-0123456789")

    async def main():
        await trio.sleep(world.start)
        return await mill(
            numbered(world.queries), Providers(a=provider), each={"rate": "auto"}, search={"num_results": 1}
        )

    results = trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    stats, answered = provider.stats, sum(result.status == "ok" for result in results)
    last_at = max(seen.time for seen in provider.log if seen.status == 200)
    ideal_s = world.ideal_s() * answered / world.queries
    lost = world.queries - answered + (stats.billed - answered) * bool(world.settings.workers)
    return Score(ideal_s / (last_at - world.start), (stats.throttled - stats.strays) / stats.requests, lost)


def describe(world):
    usual = msgspec.structs.asdict(SandboxSettings(canned=True, jitter=0, seed=world.settings.seed))
    changed = {k: v for k, v in msgspec.structs.asdict(world.settings).items() if v != usual[k]}
    return " ".join(f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in changed.items())
