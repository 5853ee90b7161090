"""How a search gets its answer. `step` takes a job and an event, and returns the job in its next state.

It is pure: it is given the time and a `View` of the providers, and `fetcher.py` does the sending and waiting.

    Queued ⇄ InFlight → Done
      ↑         ├→ BackingOff ─┐    (before a retry)
      │         ├→ Polling ────┼→ Done    (its task is in the provider's queue)
      │         └→ Waiting ────┼→ Done    (for evidence of whose fault it was)
      └────────────────────────┘

A job goes to the first provider that is available, and buys one page at a time until it has enough hits. A
failure that may pass is retried after a backoff. When the tries are used up, or the provider rejects the
query or finds nothing, the job leaves that provider for the next (`_route`). With none left, it ends
(`_conclude`): with a failure, as empty, or pending if a budget, a key or an outage kept any provider from
being asked. A job that has only some of its pages never ends with an answer.

One reply cannot show whose fault it is. A 500 may be a query that breaks the server, or a server that is
failing, and an empty page may be the end of the hits, or an outage that answers 200. So before a job fails or
accepts an empty page, it waits to see how the provider treats requests that are sent after its own
(`_observed`). If there are none, the provider is sent a canary: a query that is known to have hits. If others
fare well, the query is to blame, or its empty page is true. If not, the job gets its tries back.

A provider may also fail a share of all requests, at random. The job keeps the chance that a sound query would
have failed as often as it has, and fails only when that is below one in a million (`_could_be_bad_luck`).
"""

import math

from msgspec.structs import replace

from querymill.stages.fetch.jobs import (
    BackingOff,
    Done,
    Doubt,
    Dropped,
    Event,
    InFlight,
    Job,
    Observed,
    Polled,
    Polling,
    PollStage,
    Progress,
    Promoted,
    ProviderState,
    Queued,
    Refused,
    Replied,
    Restored,
    Traced,
    View,
    Waiting,
)
from querymill.stages.fetch.providers.base import Found, RawHit
from querymill.stages.fetch.providers.queues import QueuedProvider, QueueTerms, Receipt
from querymill.stages.fetch.retry import TRANSIENT, WRONG_PLACE, simplified
from querymill.stages.fetch.tickets import KEPT, LONGEST_REST_S, MOST_MISSES, concludes, next_poll_s
from querymill.stages.records import Answer, Deferral, Failure, Hit, SearchPage, Ticket
from querymill.stages.urls import covered
from querymill.stages.validate import hidden_hits, joined, validate, validate_features

PATIENCE_S = {"interactive": 2, "normal": 120, "bulk": 120}  # for evidence from ordinary traffic
ANSWERS_TO_COMPARE = 20  # that others must have had, after a job's last try
BEYOND_DOUBT = 1e-6  # the chance that a sound query fails as often, below which the query is at fault
FAILURES_AMONG_MANY = 4  # where many fail, only retries show whether it is always the same queries
# The share of requests that fail at random is measured late, and from the luckier queries, so it is doubled.
LEAST_FLAKINESS = 0.3  # for tries that are given back
MOST_FLAKINESS = 0.9  # or else no number of failures would ever be the query's fault
MOST_ROUNDS = 40  # of tries given back. Then there is no telling, and the job stays pending
MOST_LOST_TICKETS = 2  # tickets that are bought again in one run


def step(job: Job, event: Event, now: float, view: View) -> Job:
    """The job after this event. An event that means nothing in its state leaves it as it is."""
    match job.state, event:
        case Queued() as queued, "taken":
            return replace(job, state=InFlight(queued))
        case Queued(), Restored(page, found):
            return _restored(job, page, found, view)
        case Queued(), "submitted":
            return _submitted(job, now, view)
        case Queued(lane), "changed":
            return _route(job, now, view, lane, front=False)

        case InFlight(), Replied() as reply:
            job = replace(job, attempts=job.attempts + 1, cost_usd=job.cost_usd + reply.cost_usd)
            return _replied(job, reply, now, view)
        case InFlight(queued), "given back":
            if view.halted or not _candidates(job, view) or (queued.lane and view.lanes[queued.lane].away):
                return _route(job, now, view, queued.lane)
            return replace(job, state=replace(queued, front=True))

        case BackingOff(lane), "due":
            return _backoff_ended(job, view.lanes[lane], now, view)
        case BackingOff(), "changed" if view.halted:
            return _route(job, now, view)

        case Waiting() as waiting, Observed() as observed:
            return _observed(job, waiting, observed, now, view)
        case Waiting() as waiting, "due":
            return _observed(job, replace(waiting, until=math.inf), Observed("nothing", now), now, view)
        case Waiting(lane, doubt), "changed" if view.halted or view.lanes[lane].closed:
            if doubt == "empty" and not view.lanes[lane].empties_suspect:
                return _no_more_pages(job, lane, now, view, tested=False)
            return _blame_provider(job, lane, now, view)
        case Waiting() as waiting, Promoted(priority):
            until = min(waiting.until, now + PATIENCE_S[priority])
            return replace(job, priority=priority, state=replace(waiting, until=until))

        case Polling(stage="waiting") as polling, "due" if polling.ticket.id:
            return replace(job, state=replace(polling, stage="due"))
        case Polling(stage="waiting" | "due", misses=0) as polling, "listed":
            return replace(job, state=replace(polling, stage="ready"))
        case Polling(stage="due" | "ready") as polling, "taken":
            return replace(job, state=replace(polling, stage="out"))
        case Polling(stage="out") as polling, Polled() as polled:
            return _polled(job, polling, polled, now, view)
        case Polling() as polling, Traced(ticket):
            if ticket.void:
                return _ticket_lost(job, polling.lane, _LOST, now, view)
            return replace(job, state=replace(polling, ticket=ticket))
        case Polling(stage="waiting" | "due" | "ready"), "changed" if view.halted:
            return _defer(job, view.halted)

        case _, Promoted(priority):
            return replace(job, priority=priority)
        case Queued() | InFlight() | Waiting(), Refused(lane, why):
            return _refused(job, lane, why, now, view)
        case Queued() | InFlight() | Polling(), Dropped(why):
            return _defer(job, why)
    return job


def _replied(job: Job, reply: Replied, now: float, view: View) -> Job:
    lane = view.lanes[reply.lane]
    match reply.item:
        case Found() as found:
            return _found(job, lane, found, now - reply.latency_s, now, view)
        case item if reply.ticket or isinstance(item, Receipt):
            assert reply.ticket
            return _hold(job, reply.ticket, now, view)
        case _ if reply.cut:
            return _route(job, now, view, lane.name)
        case Failure("rate_limited"):
            return _throttled(job, lane.name, now, view)
        case Failure(kind) as failure if kind in TRANSIENT:
            return _retry(job, lane, failure, reply, now, view)
        case Failure(kind) if kind in ("auth", "quota") or lane.closed:  # the query is not to blame
            return _route(job, now, view, lane.name)
        case _ if reply.batch > 1:
            return _route(_halved(job, reply), now, view, lane.name)
        case Failure() as failure:
            return _rejected(job, lane, failure, reply, now, view)
    return job


def _observed(job: Job, waiting: Waiting, observed: Observed, now: float, view: View) -> Job:
    lane, evidence = view.lanes[waiting.lane], observed.evidence
    match waiting.doubt, evidence:
        case _, "answer" | "hits" | "canary" if observed.sent_at < waiting.since:
            pass  # it may have been served before the trouble began
        case "empty", _ if evidence == "recovered" or (evidence == "down" and lane.empties_suspect):
            return _blame_provider(job, lane.name, now, view)
        case "empty", _ if evidence != "answer" and not lane.empties_suspect:
            return _no_more_pages(job, lane.name, now, view, tested=evidence != "nothing")
        case "empty", _:
            pass
        case _, "down" | "recovered":
            return _blame_provider(job, lane.name, now, view)
        case "rejected", _:
            return _blame_query(job, lane.name, now, view)
        case "last try", "answer" | "hits" | "canary":
            return _route(job, now, view, lane.name)
        case "failed", "answer" | "hits" if waiting.answers + 1 < ANSWERS_TO_COMPARE:
            waiting = replace(waiting, answers=waiting.answers + 1)
        case "failed", "canary" if job.priority != "interactive" and not waiting.canaries:
            waiting = replace(waiting, canaries=1, until=now + PATIENCE_S[job.priority])  # one may be luck
        case "failed", "answer" | "hits" | "canary":
            if _could_be_bad_luck(job, lane):
                return _blame_provider(job, lane.name, now, view)
            return _blame_query(job, lane.name, now, view)
    return replace(job, state=waiting)


# Answers.


def _restored(job: Job, page: SearchPage, found: Found, view: View) -> Job:
    name = page.provider
    job = replace(job, attempts=max(job.attempts, page.attempts), cost_usd=max(job.cost_usd, page.cost_usd))
    if page.sent_query and not page.page:
        job = _simplified(job, name, page.sent_query)
    job = _with_page(job, name, found, page.fetched_at)
    more = found.more and page.page + 1 < view.lanes[name].provider.pages(job.query.options)
    if more or _answer(job, name, view).hits:
        return _at_next_page(job, view.lanes[name], found).having(name, resumed=True)
    return _found_nothing(job, name, view)  # the filters left none of its hits


def _submitted(job: Job, now: float, view: View) -> Job:
    for name, lane in view.lanes.items() if job.query.empty_at else ():
        if name in job.query.empty_at and name not in job.progress:
            after = _found_nothing(job, name, view)
            if not lane.can_test_empties or not all(map(after.has_left, view.lanes)):
                job = after
            elif not (lane.closed or view.halted):  # had that answer been believed, the row would be done
                return _wait(job.having(name, came_empty=True), name, "empty", now)
    if job.progress or job.tickets or view.single_try or view.halted or not _candidates(job, view):
        return _route(job, now, view)
    return job


def _found(job: Job, lane: ProviderState, found: Found, sent_at: float, now: float, view: View) -> Job:
    name, options = lane.name, job.query.options
    job = _with_page(job, name, found, now)
    if not found.hits:
        return _empty_page(job, lane, sent_at, now, view)
    answer = _answer(job, name, view)
    if not (found.more and _wants_more(job, lane, answer.hits)):
        return _end(job, answer, name) if answer.hits else _no_more_pages(job, name, now, view)
    if _goes_round(job.at(name).hits, found):
        job = _warned(job, name, "gave the same hits again, so its pages go round in a circle")
    elif job.at(name).page + 1 < lane.provider.pages(options):
        return _route(_at_next_page(job, lane, found), now, view, name)
    elif found.offered or job.at(name).page or len(found.hits) >= lane.provider.per_page(options):
        counts = f"{len(answer.hits)} of {lane.provider.count(options)}; ask for more to buy another page"
        job = _warned(job, name, f"gave fewer hits than asked while more were on offer ({counts})")
    return _no_more_pages(job, name, now, view)


def _with_page(job: Job, lane: str, found: Found, fetched_at: float) -> Job:
    progress = job.at(lane)
    progress = replace(
        progress,
        hits=joined(progress.hits, found.hits),
        features=(*progress.features, *found.features),
        fetched_at=progress.fetched_at or fetched_at,
        warnings=(*progress.warnings, *found.warnings),
    )
    return replace(job, progress=job.progress | {lane: progress})


def _goes_round(hits: list[RawHit], last: Found) -> bool:
    """Whether paging brings nothing new. One numbered page may repeat because the ranking has shifted."""
    latest = len(last.hits) * (1 if last.cursor else 2)
    earlier = [hit.url for hit in hits[:-latest]]
    return all(hit.url in earlier for hit in hits[-latest:])


def _wants_more(job: Job, lane: ProviderState, hits: list[Hit]) -> bool:
    options = job.query.options
    if len(hits) >= lane.provider.count(options) or lane.provider.keeps_whole_page(options):
        return False
    return not _all_found(options.stop_at, hits)


def _at_next_page(job: Job, lane: ProviderState, found: Found) -> Job:
    """Each page has its own tries, and is judged on its own failures."""
    done = job.at(lane.name)
    progress = Progress(
        done.text,
        done.page + 1,
        found.cursor,
        expected=found.offered or len(found.hits) >= lane.provider.per_page(job.query.options),
        hits=done.hits,
        features=done.features,
        fetched_at=done.fetched_at,
        warnings=done.warnings,
    )
    return replace(job, progress=job.progress | {lane.name: progress}, trying_s=0)


def _empty_page(job: Job, lane: ProviderState, sent_at: float, now: float, view: View) -> Job:
    """Either there is nothing (more) to find, or the provider is down and does not say so."""
    if not lane.can_test_empties:
        return _no_more_pages(job, lane.name, now, view)
    job = job.having(lane.name, came_empty=True)
    cannot_wait = lane.closed or view.halted
    if sent_at < lane.recovered_at or (lane.empties_suspect and (lane.open or cannot_wait)):
        return _route(job, now, view, lane.name)
    if not lane.empties_suspect and (job.priority == "interactive" or cannot_wait):
        return _no_more_pages(job, lane.name, now, view, tested=False)
    return _wait(job, lane.name, "empty", now)


def _no_more_pages(job: Job, lane: str, now: float, view: View, *, tested: bool = True) -> Job:
    """An empty page that should have had hits, and was not `tested`, ends the search but is not cached."""
    if (answer := _answer(job, lane, view)).hits:
        return _end(job, replace(answer, whole=tested or not job.at(lane).expected), lane)
    return _route(_found_nothing(job, lane, view), now, view)


def _all_found(sites: tuple[str, ...], hits: list[Hit]) -> bool:
    return bool(sites) and all(
        any(covered(hit.canonical_url, hit.domain, [site]) for hit in hits) for site in sites
    )


def _found_nothing(job: Job, lane: str, view: View) -> Job:
    job = replace(job, empty_answer=job.empty_answer or _answer(job, lane, view))
    for name in () if view.fallback_on_empty else view.lanes:
        if not job.at(name).page:
            job = job.having(name, left=True)
    return job.having(lane, left=True, empty=True).noting(lane, f"{lane}: no results")


def _answer(job: Job, lane: str, view: View) -> Answer:
    progress, options = job.at(lane), job.query.options
    provider = view.lanes[lane].provider
    kept = replace(options, num_results=0) if provider.keeps_whole_page(options) else options
    hits, dropped = validate(progress.hits, kept)
    warnings = [*provider.warnings(options), *dict.fromkeys(progress.warnings)]
    if lane != next(iter(view.lanes)) and (job.notes or not view.spread):
        warnings.append(f"fell back to {lane} ({_all_notes(job) or 'the providers before it were away'})")
    features = validate_features(progress.features) if progress.features else []
    if dropped:
        features += hidden_hits(progress.hits, hits, kept)
    return Answer(
        lane, progress.text, hits, warnings, dropped, features=features, fetched_at=progress.fetched_at
    )


# Failures.


def _throttled(job: Job, lane: str, now: float, view: View) -> Job:
    throttles = job.at(lane).throttles + 1
    if throttles >= (1 if job.priority == "interactive" else 2) and not job.at(lane).page:
        for other in _candidates(job, view):
            if other.name != lane and not other.away:
                job = job.having(lane, throttles=0).noting(lane, f"{lane}: rate limited")
                return _route(job, now, view, other.name)
    return _route(job.having(lane, throttles=throttles), now, view, lane)


def _retry(job: Job, lane: ProviderState, failure: Failure, reply: Replied, now: float, view: View) -> Job:
    name, progress = lane.name, job.at(lane.name)
    job = replace(job.having(name, suspect=True), timeouts=job.timeouts + (failure.kind == "timeout"))
    if lane.open and not view.single_try:  # an outage uses up no tries
        return _route(_halved(job, reply) if progress.suspect else job, now, view, name, front=False)
    tries, first_failed_at = progress.tries + 1, progress.first_failed_at if progress.tries else now
    delay = view.retry.backoff(failure.kind, tries + progress.submits, reply.draw)
    if failure.kind != "overloaded":  # that pauses the whole account instead
        delay = max(delay, reply.retry_after or 0)
    job = replace(job, trying_s=job.trying_s + reply.latency_s + delay)
    last_resort = len(_candidates(job, view)) <= 1 and not view.single_try
    if last_resort and reply.submitted:  # only a task's own failure is evidence against its query
        if job.trying_s >= view.retry.ceiling and reply.batch == 1:
            return _defer(job, Deferral("outage", f"{name} does not take tasks ({failure.message})."))
        job = (_halved(job, reply) if progress.suspect else job).having(name, submits=progress.submits + 1)
    elif last_resort and reply.unreachable:  # never the query's fault
        job = job.having(name, tries=tries, first_failed_at=math.inf)
    elif last_resort and reply.batch > 1:  # nor is it known yet whose fault it is
        job = _halved(job, reply) if progress.suspect else job
    else:
        own_failures = progress.own_failures + (reply.batch == 1 and not failure.specific)
        job = job.having(name, tries=tries, own_failures=own_failures, first_failed_at=first_failed_at)
        if tries >= view.max_tries or job.trying_s >= view.retry.ceiling:
            return _leave(job, name, failure, now, view)
    return _route(job, now, view) if view.halted else replace(job, state=BackingOff(name, now + delay))


def _backoff_ended(job: Job, lane: ProviderState, now: float, view: View) -> Job:
    progress = job.at(lane.name)
    last = progress.tries == view.max_tries - 1 and [lane] == _candidates(job, view)
    unfair = progress.own_failures and lane.answered_at < progress.first_failed_at and lane.others_at_hand
    if last and unfair and not lane.open:
        return _wait(job, lane.name, "last try", now)
    return _route(job, now, view, lane.name)


def _rejected(job: Job, lane: ProviderState, failure: Failure, reply: Replied, now: float, view: View) -> Job:
    name, progress = lane.name, job.at(lane.name)
    job = job.having(name, suspect=True)
    if progress.resumed and progress.cursor:  # the provider no longer knows it, so the search starts anew
        return _route(replace(job, progress=job.progress | {name: Progress(progress.text)}), now, view, name)
    plain = simplified(progress.text) if failure.kind == "invalid" and lane.provider.searches else ""
    if plain and not progress.page and plain != progress.text and progress.text == job.query.text:
        return _route(_simplified(job, name, plain), now, view, name)
    if reply.status in WRONG_PLACE and not lane.proven and progress.tries < 2:
        # No row fails for what looks like a wrong URL; the lane is about to retire.
        return _route(job.having(name, tries=progress.tries + 1), now, view, name, front=False)
    return _leave(job, name, failure, now, view)


def _simplified(job: Job, lane: str, text: str) -> Job:
    return _warned(job.having(lane, text=text), lane, "found the query invalid, so a simplified one was sent")


def _warned(job: Job, lane: str, warning: str) -> Job:
    return job.having(lane, warnings=(*job.at(lane).warnings, f"{lane} {warning}"))


def _refused(job: Job, lane: str, why: Deferral | Failure | None, now: float, view: View) -> Job:
    if isinstance(why, Failure):
        return _leave(job, lane, why, now, view)
    if why:
        job = replace(job.having(lane, left=True).noting(lane, why.message), blocked=why)
    return _route(job, now, view, lane)


def _halved(job: Job, reply: Replied) -> Job:
    """Smaller batches get past a query that breaks its batch."""
    return job.having(reply.lane, max_batch=(reply.batch + 1) // 2) if reply.batch > 1 else job


def _leave(job: Job, lane: str, failure: Failure, now: float, view: View) -> Job:
    if page := job.at(lane).page:
        failure = replace(failure, message=f"page {page + 1}: {failure.message}")
    job = job.having(lane, left=True, undecided=None if failure.specific or view.single_try else failure)
    job = job.noting(lane, f"{lane}: {failure.kind}, {failure.message}")
    return _route(replace(job, failure=(lane, failure)), now, view)


# Tickets.

_LOST = "had no trace of a task whose reply was lost, so it was bought again"


def _terms(lane: ProviderState) -> QueueTerms:
    assert isinstance(lane.provider, QueuedProvider)
    return lane.provider.terms


def _hold(job: Job, ticket: Ticket, now: float, view: View, *, inherited: bool = False) -> Job:
    """An inherited task is asked for at once: if it was collected and then lost, no list shows it."""
    name, terms = ticket.provider, _terms(view.lanes[ticket.provider])
    if view.halted:
        return _defer(replace(job, tickets=(*job.tickets, ticket)), view.halted)
    if not ticket.id and not terms.list_rate:
        return _ticket_lost(job, name, _LOST, now, view)
    until = now + next_poll_s(terms, 0) if ticket.id else math.inf
    stage: PollStage = "ready" if inherited and ticket.id else "waiting"
    return replace(job, state=Polling(name, ticket, now, until, stage, inherited=inherited))


def _inherit(job: Job, ticket: Ticket, now: float, view: View) -> Job:
    others = tuple(each for each in job.tickets if each is not ticket)
    job = replace(job, tickets=others, attempts=job.attempts + 1, cost_usd=job.cost_usd + ticket.cost_usd)
    if ticket.text:
        job = _simplified(job, ticket.provider, ticket.text)
    return _hold(job, ticket, now, view, inherited=True)


def _polled(job: Job, polling: Polling, polled: Polled, now: float, view: View) -> Job:
    name, ticket, item, misses = polling.lane, polling.ticket, polled.item, polling.misses
    if concludes(polling, polled):
        if isinstance(item, Found):
            job = job.having(name, fetched_at=job.at(name).fetched_at or ticket.bought_at)
        elif isinstance(item, Failure) and item.kind == "expired":
            why = f"let a ticket expire, so its task was bought again ({item.message})"
            return _ticket_lost(job, name, why, now, view)
        return _replied(job, Replied(name, item), now, view)
    if view.halted:
        return _defer(job, view.halted)
    if not isinstance(item, Failure):
        terms = _terms(view.lanes[name])
        if now - polling.since > terms.longest_s + view.retry.max_pause:
            return _defer(job, Deferral("outage", f"{name} is far behind with its queue. {KEPT}"))
        misses, rest_s = 0, next_poll_s(terms, now - ticket.bought_at)
    elif polled.stale or item.kind == "rate_limited":
        return replace(job, state=replace(polling, stage="due"))
    elif (misses := misses + 1) >= MOST_MISSES:
        return _defer(job, Deferral("outage", f"{name} does not hand over a task ({item.message}). {KEPT}"))
    else:
        rest_s = min(2.0 ** (misses - 1), LONGEST_REST_S)
    return replace(job, state=replace(polling, until=now + rest_s, stage="waiting", misses=misses))


def _ticket_lost(job: Job, lane: str, warning: str, now: float, view: View) -> Job:
    if (lost_tickets := job.at(lane).lost_tickets + 1) > MOST_LOST_TICKETS:
        return _defer(job, Deferral("outage", f"{lane} keeps losing tasks, so they are not bought again."))
    return _route(_warned(job.having(lane, lost_tickets=lost_tickets), lane, warning), now, view, lane)


# Whose fault it was.


def _wait(job: Job, lane: str, doubt: Doubt, now: float) -> Job:
    return replace(job, state=Waiting(lane, doubt, now, now + PATIENCE_S[job.priority]))


def _find_fault(job: Job, lane: ProviderState, failure: Failure, now: float, view: View) -> Job:
    """Begin to find out whose fault it was that the job left this provider."""
    passing = failure.kind in TRANSIENT
    if view.halted or lane.closed or lane.open or (passing and _could_be_bad_luck(job, lane)):
        return _blame_provider(job, lane.name, now, view)
    if not passing and lane.proven and job.priority == "interactive":
        return _blame_query(job, lane.name, now, view)
    return _wait(job, lane.name, "failed" if passing else "rejected", now)


def _could_be_bad_luck(job: Job, lane: ProviderState) -> bool:
    progress = job.at(lane.name)
    too_soon = lane.many_fail and progress.own_failures < FAILURES_AMONG_MANY
    return too_soon or progress.bad_luck * _flakiness(lane) ** progress.tries > BEYOND_DOUBT


def _flakiness(lane: ProviderState) -> float:
    return min(2 * lane.flakiness, MOST_FLAKINESS)


def _blame_query(job: Job, lane: str, now: float, view: View) -> Job:
    return _route(job.having(lane, undecided=None), now, view)


def _blame_provider(job: Job, name: str, now: float, view: View) -> Job:
    """It may well have been the provider, so the job has its tries back."""
    lane, progress = view.lanes[name], job.at(name)
    overdue = job.priority == "interactive" and job.trying_s >= view.retry.ceiling
    if not (view.halted or lane.closed) and (overdue or progress.rounds >= MOST_ROUNDS):
        why = f"{name} fails too often to tell whether this query is at fault. Try again later."
        return _defer(job, Deferral("outage", why))
    # The tries of an outage say nothing against the query.
    bad_luck = progress.bad_luck * (
        1 if lane.open else max(_flakiness(lane), LEAST_FLAKINESS) ** progress.tries
    )
    job = job.having(name, left=False, undecided=None, tries=0, rounds=progress.rounds + 1, bad_luck=bad_luck)
    job = replace(
        job,
        notes={each: note for each, note in job.notes.items() if each != name},
        trying_s=job.trying_s if job.priority == "interactive" else 0,
    )
    return _route(job, now, view, name, front=job.priority == "interactive")


# Where a job goes next.


def _candidates(job: Job, view: View) -> list[ProviderState]:
    return [lane for lane in view.lanes.values() if not lane.closed and not job.has_left(lane.name)]


def _route(job: Job, now: float, view: View, prefer: str | None = None, *, front: bool = True) -> Job:
    for ticket in job.tickets:  # even at a provider that can be sent nothing more
        if ticket.page == job.at(ticket.provider).page and not job.has_left(ticket.provider):
            return _inherit(job, ticket, now, view)
    if not (lanes := _candidates(job, view)):
        return _conclude(job, now, view)
    if view.halted:
        return _defer(job, view.halted)
    lane = min(lanes, key=lambda lane: (lane.away, -job.at(lane.name).page, lane.name != prefer))
    if view.single_try and lane.away and not lane.probe_wanted:
        return _defer(job, Deferral("outage", f"{lane.name} is paused or not answering."))
    return replace(job, state=Queued(lane.name, now, front and bool(job.attempts)))


def _conclude(job: Job, now: float, view: View) -> Job:
    """No provider is left to try."""
    missed = next((lane.closed for lane in view.lanes.values() if not job.has_left(lane.name)), None)
    if why := job.blocked or missed or (None if view.lanes else view.halted):
        return _defer(job, why)
    for name, progress in job.progress.items():
        if progress.undecided:
            return _find_fault(job, view.lanes[name], progress.undecided, now, view)
    cut_short = any(progress.page and not progress.empty for progress in job.progress.values())
    if (answer := job.empty_answer) and not cut_short:
        # A provider that has never had a hit may be wrongly set up, so its word is not cached.
        whole = all(view.lanes[name].has_hits for name, progress in job.progress.items() if progress.empty)
        if job.failure and len(job.notes) > 1:
            answer, whole = replace(answer, warnings=[*answer.warnings, _all_notes(job)]), False
        return _end(job, replace(answer, whole=whole), answer.provider)
    assert job.failure
    name, failure = job.failure
    if len(job.notes) > 1:
        failure = Failure(failure.kind, _all_notes(job), specific=failure.specific)
    return _end(job, failure, name)


def _defer(job: Job, why: Deferral) -> Job:
    return _end(job, why, None)


def _end(job: Job, result: Answer | Failure | Deferral, provider: str | None) -> Job:
    if isinstance(result, Answer):
        result = replace(result, price_usd=job.cost_usd)
    return replace(job, state=Done(result, provider))


def _all_notes(job: Job) -> str:
    return "; ".join(job.notes.values())
