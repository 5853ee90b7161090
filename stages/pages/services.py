"""Paid readers. Their calls go through the same limiter and budget as searches."""

from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.sending import Context
from querymill.stages.flights import Caller, Flights
from querymill.stages.records import Options, Outcome, PageRequest, UrlQuery


class _Call(Caller[Outcome]):
    def __init__(self, page: PageRequest) -> None:
        super().__init__(page.priority)
        url, query_id = page.canonical_url, page.query_id or ""
        self.query = UrlQuery(
            query_id, page.url, Options(), url, priority=page.priority, tenant=page.tenant, url=url
        )


class Service:
    def __init__(self, lane: Lane, context: Context, price: float) -> None:
        self.kind = lane.provider.kind
        self.price = price  # US dollars a page
        self._flights = flights = Flights[_Call]()
        self.fetcher = Fetcher(
            [lane], context, self._land, lambda query: flights.demand(query.key), single_try=True
        )

    async def call(self, request: PageRequest) -> Outcome:
        """Make one attempt, or take over the one that an earlier caller has left in flight."""
        key, call = request.canonical_url, _Call(request)
        if self._flights.join(key, call):
            ref = (
                (request.provider, request.provider_id) if request.provider and request.provider_id else None
            )
            self.fetcher.submit([call.query], ref)
        else:
            self.fetcher.promote(self._flights[key][0].query)
        return await call.result()

    def _land(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            for call in self._flights.pop(outcome.query.key):
                call.give(outcome)
