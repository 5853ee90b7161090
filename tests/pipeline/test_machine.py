"""Every job ends exactly once, in bounded time, whatever happens and in whatever order."""

import math
import queue
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import httpx
import pytest
import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support.queues import DataForSeoQueue, Line
from support.virtual import Providers, empty, error, hits, numbered
from trio.testing import MockClock

from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.fetch.jobs import CANARY, InFlight
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.providers.base import ProviderSettings
from querymill.stages.fetch.providers.dataforseo import DataForSEO
from querymill.stages.fetch.providers.exa import Exa
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.fetch.sending import Context, Sender
from querymill.stages.http.connections import Connections
from querymill.stages.limit.account import Account, Batching, Key
from querymill.stages.limit.budget import Budget
from querymill.stages.limit.quota import Rules
from querymill.stages.limit.rates import Policy, Rate
from querymill.stages.limit.store import MemoryStore
from querymill.stages.records import PRIORITIES, Answer, Deferral, Failure, Options, Query

LONGEST_S = 6 * 3600  # for two providers, each of which may throttle for an hour and max_pause


def refuse(query):
    raise httpx.ConnectError("refused")


REPLIES = {
    "hits": hits,
    "empty": lambda query: empty(),
    "hang": lambda query: trio.sleep_forever(),
    "unreachable": refuse,
    "pause": lambda query: error(429, retry_after=500),
    **{str(status): lambda query, status=status: error(status) for status in (302, 400, 401, 404, 500, 503)},
}
# The same, for the host "q", which has a queue.
FAULTS = {"hits": None, "empty": None, "hang": "lost reply", "unreachable": "lost request", "pause": 429}
replies = st.sampled_from(list(REPLIES))


class Chain:
    """A real fetcher over scripted providers, in virtual time."""

    def __init__(self, hosts, budget, spread, retries):
        self.usual = dict.fromkeys(hosts, "hits")
        self.next = {host: [] for host in hosts}
        self.providers = Providers(**{host: self.answerer(host) for host in hosts})
        self.tasks = DataForSeoQueue(3, self.task_code)
        self.queries, self.outcomes, self.budget = [], [], Budget(budget)
        self.room = math.inf  # for requests, in the journal
        retry = RetrySettings(max_retries=retries, ceiling=60, timeout=10, max_pause=600)
        context = Context(
            MemoryStore(), Rules(), self.budget, retry, self.write, self.ignore, 0.02, False, ""
        )
        lanes = [self.lane(host, context) for host in hosts]
        self.fetcher = Fetcher(lanes, context, self.outcomes.extend, self.demand, spread=spread)

    def ignore(self, *_):
        pass

    def write(self, table, rows):
        self.room -= table == "sent"
        return self.room >= 0

    def answerer(self, host):
        def answer(query):
            if query.startswith("bad"):
                return error(500)
            return REPLIES[self.next[host].pop() if self.next[host] else self.usual[host]](query)

        return answer

    def task_code(self, keyword):
        return 40101 if keyword.startswith("bad") else 40102 if self.usual["q"] == "empty" else 20000

    def fault(self, call):
        name = self.next["q"].pop() if self.next["q"] else self.usual["q"]
        return FAULTS[name] if name in FAULTS else int(name)

    def lane(self, host, context):
        provider, transport = Exa(ProviderSettings(base_url=f"http://{host}", cost=0.01)), self.providers
        if host == "q":
            provider = DataForSEO(DataForSEO.Settings(base_url="http://q", cost=0.01, mode="queue"))
            transport = Line(self.tasks, self.fault)
        account = Account(
            host,
            [Key("KEY", host, "secret-key")],
            policy=Policy(Rate(1000, 1), concurrency=4),
            quota=None,
            batching=Batching(3 if host == "q" else 1, False, True),
            rules=context.rules,
            store=context.store,
            notify=self.ignore,
        )
        connections = Connections(provider.base_url, transport)
        return Lane(Sender(host, provider, connections, context), [account], context)

    def demand(self, query):
        return None if query.abandoned else query.priority


class Jobs(RuleBasedStateMachine):
    """Trio runs on a thread of its own, and stands still between the rules."""

    def __init__(self):
        super().__init__()
        self.clock = MockClock(autojump_threshold=0)
        self.orders = queue.SimpleQueue()
        self.thread = ThreadPoolExecutor(1)
        self.running = self.thread.submit(trio.run, self.obey, clock=self.clock)
        self.chain = None

    async def obey(self):
        async with trio.open_nursery() as self.nursery:
            while order := self.orders.get():
                action, seconds, done = order
                try:
                    action()
                    await trio.sleep(seconds)
                finally:
                    done.set_result(None)
            self.nursery.cancel_scope.cancel()

    def do(self, action=lambda: None, seconds=0):
        self.orders.put((action, seconds, done := Future()))
        wait([done, self.running], return_when=FIRST_COMPLETED)
        if self.running.done():
            self.running.result()

    @initialize(
        hosts=st.sampled_from(["a", "ab", "q", "qa"]),
        budget=st.sampled_from([None, None, 0.1]),
        spread=st.booleans(),
        retries=st.sampled_from([0, 3]),
    )
    def start(self, **choices):
        def begin():
            self.chain = Chain(**choices)
            self.nursery.start_soon(self.chain.fetcher.run)

        self.do(begin)

    @rule(
        count=st.integers(1, 9), tier=st.sampled_from(PRIORITIES), kind=st.sampled_from(["ok", "ok", "bad"])
    )
    def submit(self, count, tier, kind):
        names = [f"{kind} {len(self.chain.queries) + n}" for n in range(count)]
        self.chain.queries += (
            queries := [Query(name, name, Options(), name, priority=tier) for name in names]
        )
        self.do(lambda: self.chain.fetcher.submit(queries), 0.015)

    @rule(data=st.data(), usual=replies, first=st.lists(replies, max_size=6))
    def change_replies(self, data, usual, first):
        host = data.draw(st.sampled_from(list(self.chain.usual)))
        self.chain.usual[host], self.chain.next[host] = usual, first

    @rule(seconds=st.sampled_from([0.005, 0.3, 3, 40, 4000]))
    def let_time_pass(self, seconds):
        self.do(seconds=seconds)

    @rule(seconds=st.sampled_from([11, 310, 90_000]))
    def suspend(self, seconds):
        self.do(lambda: self.clock.jump(seconds))

    @precondition(lambda self: self.chain.queries)
    @rule(data=st.data(), cancel=st.booleans())
    def cancel_or_promote(self, data, cancel):
        query = self.chain.queries[data.draw(st.integers(0, len(self.chain.queries) - 1))]
        query.abandoned, query.priority = cancel or query.abandoned, "interactive"
        self.do(lambda: self.chain.fetcher.promote(query))

    @rule()
    def let_tickets_expire(self):
        self.do(self.chain.tasks.expire)

    @rule(order=st.sampled_from(["revive", "revive", "halt"]))
    def stop_or_revive(self, order):
        self.do(getattr(self.chain.fetcher, order))

    @invariant()
    def each_job_is_done_once_or_is_where_its_state_says(self):
        fetcher = self.chain.fetcher
        rows = fetcher._jobs.keys() - {CANARY}
        ended = [outcome.query.key for outcome in self.chain.outcomes]
        assert Counter([*ended, *rows]) == Counter(query.key for query in self.chain.queries)
        for job in fetcher._jobs.values():
            assert isinstance(job.state, InFlight) or job in fetcher._place(job).jobs()

    def teardown(self):
        try:
            if chain := self.chain:
                self.do(seconds=LONGEST_S)
                assert Counter(o.query.key for o in chain.outcomes) == Counter(q.key for q in chain.queries)
                assert not chain.budget.open_reservations and chain.budget.covers(1e-12)
                for outcome in chain.outcomes:
                    if isinstance(outcome.result, Failure) and outcome.result.kind != "rejected":
                        assert any(lane.health.canaries for lane in chain.fetcher.lanes)  # someone was up
        finally:
            self.orders.put(None)
            self.thread.shutdown()


async def test_a_request_that_the_journal_refuses_is_not_sent(autojump_clock):
    chain = Chain("a", budget=1, spread=False, retries=3)
    chain.room = 3
    async with trio.open_nursery() as nursery:
        await nursery.start(chain.fetcher.run)
        chain.fetcher.submit([Query(name, name, Options(), name) for name in numbered(10)])
        await trio.sleep(60)
        nursery.cancel_scope.cancel()
    assert Counter(type(outcome.result) for outcome in chain.outcomes) == {Answer: 3, Deferral: 7}
    assert (len(chain.providers.calls), chain.budget.spent_usd) == (3, pytest.approx(0.03))


TestJobs = Jobs.TestCase
TestJobs.settings = settings(max_examples=40, stateful_step_count=20, deadline=None)
