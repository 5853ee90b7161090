"""Serper: Google's results, up to 100 queries a request."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.batches import by_echo, in_place
from querymill.stages.fetch.providers.failures import ErrorRule, by_status, words
from querymill.stages.fetch.providers.google import GoogleService
from querymill.stages.fetch.providers.replies import checked_empty
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_CREDIT_USD = 0.001
_HIT_LISTS = ("organic", "news", "videos", "images")
_BLOCKS = (
    FeatureBlock("answer_box", "answerBox", text=("answer", "snippet")),
    FeatureBlock("people_also_ask", "peopleAlsoAsk", "question"),
    FeatureBlock("related_search", "relatedSearches", "query"),
    FeatureBlock("knowledge_panel", "knowledgeGraph", url=("website", "descriptionLink")),
    FeatureBlock("ad", "ads"),
    FeatureBlock("local", "places", text="address", url=("website", "link")),
    FeatureBlock("news", "topStories", text=("snippet", "source")),
    FeatureBlock("corrected_query", "searchInformation.showingResultsFor"),
)


class Serper(GoogleService):
    kind = "serper"
    list_price = _CREDIT_USD
    key_header = "x-api-key"
    charge_path, credit_usd = "credits", _CREDIT_USD
    result_params = (("type", ("search", "news", "videos", "images")),)
    error_rules = (
        ErrorRule("quota", says="not enough credits"),
        ErrorRule("rejected", says="query pattern not allowed", specific=True),
    )
    profile = Profile(
        base_url="https://google.serper.dev",
        key_envs=("SERPER_API_KEY",),
        lowest_rate="50/s",
        max_batch=100,
        batch_size=10,
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        queries = [self._parameters(search) for search in searches]
        return self.post("/search", key, queries if len(queries) > 1 else queries[0])

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure] | Failure:
        data = load_json(reply.body)
        if not isinstance(data, list) and not _has_hit_list(data):
            return self._failure(searches[0], data)
        items = wire.objects(data) if isinstance(data, list) else [data]
        echoes = [item.get("searchParameters") for item in items]
        matched: Sequence[Any] = items
        if not in_place(echoes, [search.text for search in searches], "q"):
            asked = [{"page": 1} | self._parameters(search) for search in searches]
            matched = by_echo(items, echoes, asked, "q")
        if strays := sum(item is None for item in matched):  # they share what the unmatched items cost
            unmatched = [item for item in items if not any(item is own for own in matched)]
            charge = sum(self.charge(searches[0], item) or 0 for item in unmatched) / strays
            why = "the reply has no answer that echoes this query"
            stray = Failure("bad_response", why, cost_usd=charge or self.cost(searches[0]) or 0.0)
        pairs = zip(searches, matched, strict=True)
        return [stray if item is None else self._item(search, item) for search, item in pairs]

    def _parameters(self, search: Search) -> dict[str, Any]:
        return self.parameters(
            search, num=self.per_page(search.options), page=search.page and search.page + 1
        )

    def _item(self, search: Search, item: dict[str, Any]) -> Found | Failure:
        if not _has_hit_list(item):
            return self._failure(search, item)
        path, results = wire.first_list(item, *_HIT_LISTS)
        hits, features = wire.hits(results, "link", "snippet", "date"), wire.features(item, _BLOCKS, path)
        found = Found(hits, self.charge(search, item), bool(hits), self.sites_left_out(search), features)
        return found if hits else checked_empty(self, search, item, wire.paths_of(_BLOCKS), found)

    def _failure(self, search: Search, item: object) -> Failure:
        status, charge = wire.pick(item, "statusCode"), self.charge(search, item)
        if type(status) is int and status >= 400:
            failure = by_status(status, f"HTTP {status}: {words(item)}")
        elif isinstance(unread := checked_empty(self, search, item, (), Found([], charge)), Failure):
            return unread
        else:
            failure = Failure("bad_response", wire.no_results(item, "organic"))
        return replace(self.explained(failure), cost_usd=charge or 0.0)


def _has_hit_list(item: object) -> bool:
    return any(isinstance(wire.pick(item, name), list) for name in _HIT_LISTS)
