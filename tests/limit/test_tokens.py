"""A limit on tokens a minute, with requests of very different sizes, through an account in virtual time."""

import math
import random

import pytest
import trio
from support.pacing import EPOCH

from querymill.sandbox.limits import ENFORCERS
from querymill.stages.limit.account import Account, Batching, Claim, Key
from querymill.stages.limit.headers import read_signals
from querymill.stages.limit.pacer import Feedback, Pacer
from querymill.stages.limit.quota import Rules
from querymill.stages.limit.rates import Policy, Rate
from querymill.stages.limit.store import MemoryStore

CAP = 1000  # of a reply's tokens


async def play(name, limit, told, counts, *, requests=300, largest=8000, others=0, seed=0):
    """The share of the limit that was used after the first minute, and the share of requests refused."""
    rng, enforcer, store, key = (
        random.Random(seed),
        ENFORCERS[name](limit, 60),
        MemoryStore(1e9),
        Key("", "f", None),
    )
    account = Account(
        "model",
        [key],
        policy=Policy(token_ceiling=Rate(limit, 60) if told == "stated" else None),
        quota=None,
        batching=Batching(1, stated=False, weighed=False),
        rules=Rules(),
        store=store,
        notify=print,
    )
    waiting = [round(math.exp(rng.uniform(math.log(200), math.log(largest)))) for _ in range(requests)]
    log = []

    async def send(permit, prompt):
        used = prompt + rng.randint(20, CAP // 3)
        counted = used if counts == "use" else prompt + CAP
        decision = enforcer.admit(trio.current_time(), counted)
        log.append((trio.current_time(), counted * decision.allowed))
        await trio.sleep(rng.uniform(0.5, 4) if decision.allowed else 0.1)
        headers = {
            "x-ratelimit-limit-tokens": str(limit),
            "x-ratelimit-remaining-tokens": str(decision.remaining),
        }
        signals = read_signals(headers if told == "headers" else {}, store.now())
        verdict = "accepted" if decision.allowed else "throttled"
        account.report(Feedback(permit, store.now(), verdict, signals, tokens=used))
        waiting.extend([] if decision.allowed else [prompt])
        account.in_flight -= 1

    async with trio.open_nursery() as nursery:
        while waiting or account.in_flight:
            asked = [[Claim("normal", None, 0, tokens=waiting[0] + CAP)]] if waiting else []
            for grant in await account.ask(key, asked if log[4:] or account.in_flight < 4 else []):
                account.in_flight += 1
                nursery.start_soon(send, grant.permit, waiting.pop(0))
            pause_s = max(0.01, account.worth_asking_at("normal") - store.now())
            await trio.sleep(pause_s)
            enforcer.admit(trio.current_time(), round(others * limit * pause_s / 60))
    late = [tokens for at, tokens in log if at > 60]
    share = sum(late) / (log[-1][0] - 60) / (limit * (1 - others) / 60)
    return share, sum(not tokens for _, tokens in log) / len(log)


@pytest.mark.parametrize("name", ["token-bucket", "fixed-window", "sliding-log"])
@pytest.mark.parametrize("told", ["stated", "headers"])
@pytest.mark.parametrize("counts", ["use", "worst case"])
async def test_it_keeps_near_the_limit_however_the_provider_counts(autojump_clock, name, told, counts):
    share, refused = await play(name, 100_000, told, counts)
    assert share >= 0.85 and refused <= 0.01


async def test_headers_show_what_another_program_takes(autojump_clock):
    share, refused = await play("token-bucket", 100_000, "headers", "use", others=0.4)
    assert share >= 0.85 and refused <= 0.01


def test_a_request_over_the_whole_limit_goes_alone():
    pacer, policy = Pacer(), Policy(unlimited=True, token_ceiling=Rate(1000, 60))
    pacer.take(policy, EPOCH, 1, 0, tokens=10)
    assert pacer.ready_at(policy, EPOCH, 1, tokens=5000) == pytest.approx(EPOCH + 60, abs=0.2)
