"""What a provider's list of ready tasks says of our tickets. No I/O.

A submit whose reply was lost leaves tickets with a tag and no id. If it arrived, their tasks will be listed.
If it did not they never will, and the only evidence of that is that others have long been ready.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from querymill.stages.fetch.providers.queues import QueueTerms, Receipt
from querymill.stages.records import Ticket

PATIENCE = 2  # a lost task is given so many times as long as the slowest known one,
MARGIN_S = 5  # and the time that the list may lag
SCOUT_AFTER_S = 15


@dataclass(slots=True)
class Sightings:
    ready: list[Ticket] = field(default_factory=list)  # each with its id
    news: list[Ticket] = field(default_factory=list)  # lost ones, as they are now known
    needs_scout: bool = False  # a lost one is late, and there is no other task to compare it with


@dataclass(slots=True)
class ReadyList:
    terms: QueueTerms
    slowest_s: float | None = None  # the longest that a task can have taken, of those seen ready

    def seen_ready(self, ticket: Ticket, now: float) -> None:
        self.slowest_s = max(self.slowest_s or 0, now - ticket.bought_at)

    def read(self, listed: Sequence[Receipt], waiting: Sequence[Ticket], now: float) -> Sightings:
        ids, by_tag = {each.id for each in listed}, {each.tag: each.id for each in listed}
        seen, lost, unready_s = Sightings(), [], 0.0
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
                seen.needs_scout |= whole and alone and age_s > SCOUT_AFTER_S
            elif whole or not seen.ready:  # a list that is full of our own may yet come to it
                seen.news.append(replace(ticket, void=True))
        return seen
