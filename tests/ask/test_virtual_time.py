"""`ask` in virtual time: under a limit on tokens a minute, and with a model in trouble."""

import json
import random

import httpx
import pytest
import trio
from support.models import FOUNDED, World, asked, completion, sentence, truth
from trio.testing import MockClock

from querymill.config.settings import ask_settings
from querymill.runs.ask import Ask
from querymill.runs.progress import Watcher
from querymill.sandbox.limits import ENFORCERS

LIMIT, ROWS = 30_000, 200


class Quiet(Watcher):
    progress_every_s = 600


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Rows of 250 to 4,000 tokens."""
    directory, chance = tmp_path_factory.mktemp("sizes"), random.Random(5)
    sizes = [chance.choice([0, 0, 20, 100, 400]) for _ in range(ROWS + 1)]
    with World().served() as world, pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUERYMILL_HOME", str(directory))
        patch.setenv("TEST_KEY", "secret-key-0123456789")
        world.text = lambda n: sentence(n) + " Its vans are red and its roof is flat." * sizes[n]
        return world.search(directory, range(1, ROWS + 1))


def ask(folder, serve, limit=None, **table):
    table |= {"base_url": "http://model.invalid", "evidence_tokens": 5000}
    config, keywords = {"state": "memory", "models": {"m": table}}, {"cache": False, "limit": limit}
    transport, clock = httpx.MockTransport(serve), MockClock(autojump_threshold=0)
    settings = ask_settings(config, "m", keywords)
    return Ask(settings, FOUNDED, folder, Quiet(), transport=transport, clock=clock).execute()


@pytest.mark.parametrize(
    ("failing", "status", "exit_code", "failed"),
    [([2], 500, 3, 1), (range(9), 500, 4, 0), (range(9), 400, 4, 0)],
)
def test_only_a_row_that_fails_alone_is_blamed(folder, failing, status, exit_code, failed):
    def serve(request):
        n, fields = asked(json.loads(request.content))
        return httpx.Response(status if n in failing else 200, json=completion(truth(n, fields)))

    summary = ask(folder, serve, limit=4, model=f"{failing} {status}")
    assert (summary.exit_code, summary.answers["founded"].get("failed", 0)) == (exit_code, failed)


@pytest.mark.parametrize(
    ("enforcer", "counts_the_cap", "stated"),
    [("token-bucket", False, False), ("sliding-log", True, True)],
)
def test_most_of_the_limit_is_used_and_next_to_nothing_is_refused(folder, enforcer, counts_the_cap, stated):
    limit, chance, counted, refused = ENFORCERS[enforcer](LIMIT, 60), random.Random(1), [], []

    async def serve(request):
        body, now = json.loads(request.content), trio.current_time()
        read = sum(len(message["content"]) for message in body["messages"]) // 4
        verdict = limit.admit(now, tokens := read + (body["max_tokens"] if counts_the_cap else 60))
        headers = {
            "x-ratelimit-limit-tokens": str(LIMIT),
            "x-ratelimit-remaining-tokens": str(verdict.remaining),
            "x-ratelimit-reset-tokens": f"{verdict.reset_at - now:.2f}s",
        }
        headers = {} if stated else headers
        (counted if verdict.allowed else refused).append((now, tokens))
        await trio.sleep(chance.uniform(1, 4) if verdict.allowed else 0.1)
        if not verdict.allowed:
            return httpx.Response(429, headers=headers, json={"error": {"code": "rate_limit_exceeded"}})
        return httpx.Response(200, headers=headers, json=completion(truth(*asked(body)), usage=(read, 60)))

    summary = ask(folder, serve, model=enforcer, token_rate=f"{LIMIT}/min" if stated else None)
    assert summary.answers == {"founded": {"ok": ROWS}}
    minutes = (counted[-1][0] - counted[0][0]) / 60
    assert sum(tokens for _, tokens in counted[:-1]) >= 0.85 * LIMIT * minutes
    assert len(refused) <= 0.01 * ROWS
