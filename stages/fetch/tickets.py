"""A ticket is the claim to a task in a provider's queue. When to ask for it, and when to give it up. Pure.

A ticket is journaled with our own tag before its task is submitted, and again with the provider's id. A
submit whose reply was lost leaves tickets with a tag and no id. If it arrived, its tasks will appear in the
provider's list of ready ones. If it did not they never will, and the only evidence of that is that other
tasks have long been ready. With no other task to compare, a canary is submitted to time the queue.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from querymill.stages.fetch.jobs import CANARY, Polled, Polling
from querymill.stages.fetch.providers.base import Found
from querymill.stages.fetch.providers.queues import QueueTerms, Receipt
from querymill.stages.records import Ticket

STUCK_S = 86400  # a task that is still not ready after so long never will be
MOST_MISSES = 10  # failed polls in a row, over about five minutes
LONGEST_REST_S = 60
KEPT = "A resumed run collects what is paid for."
PATIENCE = 2  # a lost task is given so many times as long as the slowest known one,
MARGIN_S = 5  # and the time that the list may lag
TIME_QUEUE_AFTER_S = 15
_NOT_THE_TASK = ("rate_limited", "auth", "quota", "misconfigured")


def next_poll_s(terms: QueueTerms, age_s: float) -> float:
    """How long to leave a task that is not ready. Where a list tells of it, asking is only a safeguard."""
    if terms.list_rate:
        return max(3 * terms.usual_s - age_s, terms.usual_s)
    return min(max(terms.usual_s - age_s, age_s / 2), LONGEST_REST_S)


def concludes(polling: Polling, polled: Polled) -> bool:
    """Whether this is the task's last word. Polls are free and tasks are not, so bad news is heard twice."""
    if isinstance(item := polled.item, (Found, Receipt)):
        return isinstance(item, Found)
    if not polled.of_task or item.kind in _NOT_THE_TASK:
        return False
    return polling.misses > 0 or (item.kind == "expired" and polling.inherited)


def journaled(tickets: Iterable[Ticket | None]) -> str | None:
    """The value of `attempts.tickets`."""
    kept = [ticket for ticket in tickets if ticket and ticket.search_key != CANARY]
    return msgspec.json.encode(kept).decode() if kept else None


@dataclass(slots=True)
class ListFindings:
    ready: list[Ticket] = field(default_factory=list)  # each with its id
    news: list[Ticket] = field(default_factory=list)  # lost ones, as they are now known
    needs_timing: bool = False  # a lost one is late, and there is no other task to compare it with


@dataclass(slots=True)
class ReadyList:
    terms: QueueTerms
    slowest_s: float | None = None  # the longest that a task can have taken, of those seen ready

    def seen_ready(self, ticket: Ticket, now: float) -> None:
        self.slowest_s = max(self.slowest_s or 0, now - ticket.bought_at)

    def read(self, listed: Sequence[Receipt], waiting: Sequence[Ticket], now: float) -> ListFindings:
        ids, by_tag = {each.id for each in listed}, {each.tag: each.id for each in listed}
        seen, lost, unready_s = ListFindings(), [], 0.0
        for ticket in waiting:
            if ticket.id in ids:
                seen.ready.append(ticket)
            elif ticket.id:
                unready_s = max(unready_s, now - ticket.bought_at)
            elif ticket.tag in by_tag:
                seen.news.append(replace(ticket, id=by_tag[ticket.tag]))
            else:
                lost.append(ticket)
        seen.ready += seen.news
        for ticket in seen.ready:
            self.seen_ready(ticket, now)

        arrived = {ticket.submit for ticket in seen.news}
        whole = len(listed) < self.terms.list_size
        patience_s = self.terms.longest_s
        if whole and self.slowest_s is not None:
            patience_s = min(patience_s, PATIENCE * max(self.slowest_s, unready_s) + MARGIN_S)
        for ticket in lost:
            age_s = now - ticket.bought_at
            if ticket.submit in arrived and not ticket.arrived:
                seen.news.append(replace(ticket, arrived=True))
            elif age_s <= (self.terms.longest_s if ticket.arrived else patience_s):
                alone = self.slowest_s is None and not unready_s and not ticket.arrived
                seen.needs_timing |= whole and alone and age_s > TIME_QUEUE_AFTER_S
            elif whole or not seen.ready:  # a list that is full of our own may yet come to it
                seen.news.append(replace(ticket, void=True))
        return seen
