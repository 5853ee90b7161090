"""How much a failed request says about its provider, rather than about its queries."""

from collections.abc import Callable

from querymill.stages.fetch.health import TRIP_AFTER
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.retry import TRANSIENT
from querymill.stages.fetch.sending import Landing
from querymill.stages.records import Deferral, Failure

WRONG_PLACE = {404, 405, *range(300, 400)}
_KNOWN_BAD = 0.1  # what the failure of a query that failed in an earlier run says about the provider


def blame(lane: Lane, landing: Landing, failure: Failure, now: float, notify: Callable[[str], None]) -> None:
    """Weigh a request that gave nothing. A query counts once, however often it fails."""
    health, first = lane.health, landing.jobs[0]
    progress = first.at(lane.name)
    evidence = 0 if progress.suspect else _KNOWN_BAD if first.query.failed_before else 1
    if failure.kind in TRANSIENT:
        was_open, unreachable = health.open, landing.exchange.unreachable
        if len(landing.jobs) > 1:  # several queries have failed, though one of them may be the cause
            evidence = min(len(landing.jobs), TRIP_AFTER / 2)
        health.failed(now, max(evidence, unreachable), probe=landing.probe)
        progress.suspect = True
        if health.open and not was_open:
            notify(f"{lane.name}: failing ({failure.message}). Sending only probes for now.")
        if (unreachable or failure.kind == "bad_response") and health.never_reached(now):
            why = f"{lane.name}: has never answered ({failure.message}). Check base_url and the network."
            lane.retire(Deferral("misconfigured", why))
    elif failure.kind in ("rejected", "invalid"):
        if not health.proven and (reply := landing.exchange.reply) and reply.status in WRONG_PLACE:
            health.rejections += TRIP_AFTER / 3
        elif len(landing.jobs) == 1 and (landing.in_doubt or not (health.proven and health.in_doubt)):
            # Neighbours that were already on their way when the streak began prove nothing more.
            health.rejections += evidence
            progress.suspect = True
    if health.rejects_everything and not any(account.in_flight for account in lane.accounts):
        why = f"{lane.name}: rejects every request ({failure.message}). Check its base_url and settings."
        lane.retire(Deferral("misconfigured", why))
