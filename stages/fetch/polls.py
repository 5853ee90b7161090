"""One free request about tasks that are paid for: record it, send it, and tell the limiter what was heard."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from querymill.stages.fetch.events import Polled
from querymill.stages.fetch.exchange import Exchange, send
from querymill.stages.fetch.jobs import CANARY, Job, Polling
from querymill.stages.fetch.providers.base import Found, Reply, Request
from querymill.stages.fetch.providers.queues import QueuedProvider, Receipt
from querymill.stages.fetch.providers.replies import read_collected, read_ready
from querymill.stages.fetch.ready_list import Sightings
from querymill.stages.fetch.sending import Context, Landing, Sender, feedback
from querymill.stages.fetch.tickets import STUCK_S, concludes, journaled
from querymill.stages.limit.account import Account, Key
from querymill.stages.limit.pacer import Permit
from querymill.stages.records import Attempt, Failure

T = TypeVar("T")


class Poller:
    def __init__(self, sender: Sender, provider: QueuedProvider, key: Key, context: Context) -> None:
        self._sender = sender
        self._provider = provider
        self._key = key
        self._context = context

    async def poll(self, job: Job, account: Account, permit: Permit) -> tuple[Polled, Landing | None]:
        """Ask for a task. The landing comes with its last word, for the provider's health to be judged by."""
        polling, provider, search = job.state, self._provider, self._sender.search(job)
        assert isinstance(polling, Polling)
        ticket, canary = polling.ticket, job.key == CANARY
        attempt = self._open(account, permit, [job.query.query_id] if job.query.query_id else [])
        done: Exchange[Found | Receipt] = await self._send(
            lambda: provider.poll(ticket.id or "", self._key.secret),
            lambda reply: read_collected(provider, search, reply),
        )
        item = done.result if isinstance(done.result, Failure) else done.result[0]
        item = self._sender.blame_option(job, item)
        if isinstance(item, Receipt) and attempt.started_at - ticket.bought_at > STUCK_S:
            item = Failure("expired", "it was not ready after a day")
        polled = Polled(item, not isinstance(done.result, Failure), done.stale)

        last, nothing = (
            concludes(polling, polled),
            isinstance(item, Found) and not item.hits and not search.page,
        )
        if isinstance(item, Failure):
            attempt.outcome, attempt.message = item.kind, item.message
        else:
            attempt.outcome = "empty" if canary and nothing and not job.recheck else "ok"
            attempt.message = "not ready" if isinstance(item, Receipt) else None
        if nothing:
            attempt.empty_query_ids = attempt.query_ids
        if last and canary:
            attempt.purpose = "probe"
        if last and (nothing or isinstance(item, Failure)):  # if the row is done again, it needs a new task
            attempt.tickets = journaled([replace(ticket, void=True)])
        self._close(attempt, done, account, permit, last=last)
        if not last or attempt.outcome == "expired":
            return polled, None
        sent_at, latency_s = attempt.started_at, (attempt.latency_ms or 0) / 1000
        landing = Landing(
            self._sender.name, [job], done, [item], [0], sent_at, latency_s, None, 200, False, True
        )
        landing.collected = True
        return polled, landing

    async def look(
        self,
        account: Account,
        permit: Permit,
        read: Callable[[Sequence[Receipt], float], Sightings],
    ) -> Sightings | Failure:
        """Ask for the ready list. Ids found in it are journaled, since collecting takes them off it."""
        attempt = self._open(account, permit, [])
        done: Exchange[Receipt] = await self._send(
            lambda: self._provider.ready_list(self._key.secret),
            lambda reply: read_ready(self._provider, reply),
        )
        seen: Sightings | Failure
        if isinstance(done.result, Failure):
            seen = done.result
            attempt.outcome, attempt.message = seen.kind, seen.message
        else:
            seen = read([each for each in done.result if isinstance(each, Receipt)], attempt.started_at)
            attempt.outcome, attempt.message = "ok", f"{len(seen.ready):,} ready"
            attempt.tickets = journaled(seen.news)
        self._close(attempt, done, account, permit, last=False)
        return seen

    def _open(self, account: Account, permit: Permit, query_ids: list[str]) -> Attempt:
        attempt = Attempt(
            attempt_id=os.urandom(10).hex(),
            query_ids=query_ids,
            provider=self._sender.name,
            purpose="poll",
            key_label=self._key.label,
            account=account.id,
            started_at=self._context.store.now(),
            waited_ms=0,
            weight=permit.weight,
            cost_usd=0,
            outcome="interrupted",
            possibly_billed=False,
            pace=account.state.pacer.rate(account.policy),
            in_flight=account.in_flight,
        )
        self._context.write("sent", [attempt])
        return attempt

    async def _send(
        self, build: Callable[[], Request], read: Callable[[Reply], Sequence[T | Failure] | Failure]
    ) -> Exchange[T]:
        sender, secret, timeout = self._sender, self._key.secret, self._context.retry.timeout
        done = await send(
            sender.provider, sender.connections, build, lambda _, got: read(got), secret, timeout
        )
        return done.tidied(secret)

    def _close(
        self, attempt: Attempt, done: Exchange[T], account: Account, permit: Permit, *, last: bool
    ) -> None:
        now = self._context.store.now()
        signals = self._sender.signals(done, now)
        self._sender.record(attempt, done, signals, self._key, keep=last)
        account.report(feedback(permit, now, "ok" if last else attempt.outcome, signals))
