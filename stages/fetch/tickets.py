"""The life of a ticket: when its task is asked for, and which reply ends it. Pure."""

from collections.abc import Iterable

import msgspec

from querymill.stages.fetch.events import Polled
from querymill.stages.fetch.jobs import CANARY, Polling
from querymill.stages.fetch.providers.base import Found
from querymill.stages.fetch.providers.queues import QueueTerms, Receipt
from querymill.stages.records import Ticket

STUCK_S = 86400  # a task that is still not ready after so long never will be
MOST_MISSES = 10  # failed polls in a row, over about five minutes
LONGEST_REST_S = 60
KEPT = "A resumed run collects what is paid for."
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
