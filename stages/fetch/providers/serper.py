"""Serper: Google's results, up to 100 queries a request."""

from collections.abc import Sequence
from typing import Any

from querymill.stages.fetch.providers import replies, wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.batches import by_echo, in_place
from querymill.stages.fetch.providers.builtin import GoogleService, Meaning
from querymill.stages.fetch.providers.failures import by_status, words
from querymill.stages.fetch.providers.features import FeatureBlock, paths_of, read_blocks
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
    beside_hits = None  # checked for each item of a batch
    meanings = (
        Meaning("quota", says="not enough credits"),
        Meaning("rejected", says="query pattern not allowed", specific=True),
    )
    profile = Profile(
        base_url="https://google.serper.dev", key_envs=("SERPER_API_KEY",), max_batch=100, batch_size=10
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        queries = [self._parameters(search) for search in searches]
        return self._post("/search", key, queries if len(queries) > 1 else queries[0])

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure] | Failure:
        data = load_json(reply.body)
        if not isinstance(data, list):
            if isinstance(lone := self._item(searches[0], data), Failure):
                return lone
            if len(searches) == 1:
                return [lone]
        items = wire.objects(data) if isinstance(data, list) else [data]
        echoes = [item.get("searchParameters") for item in items]
        matched: Sequence[Any] = items
        if not in_place(echoes, [search.text for search in searches], "q"):
            asked = [{"page": 1} | self._parameters(search) for search in searches]
            matched = by_echo(items, echoes, asked, "q")
        return [self._item(search, item) for search, item in zip(searches, matched, strict=True)]

    def _parameters(self, search: Search) -> dict[str, Any]:
        return self._query(search, num=self.per_page(search.options), page=search.page and search.page + 1)

    def _item(self, search: Search, item: Any) -> Found | Failure:
        if item is None:
            why = "the reply has no answer that echoes this query"
            return Failure("bad_response", why, cost_usd=self.cost(search) or 0.0)
        cost = wire.credits(self, wire.dig(item, "credits"), _CREDIT_USD)
        if not any(isinstance(wire.dig(item, name), list) for name in _HIT_LISTS):
            unread = replies.empty(self, search, item, (), Found([], cost))
            return unread if isinstance(unread, Failure) else self._failure(item)
        path, results = wire.first_list(item, *_HIT_LISTS)
        hits = wire.hits(results, "link", "snippet", "date")
        found = Found(hits, cost, bool(hits), self._sites_left_out(search), read_blocks(item, _BLOCKS, path))
        return found if hits else replies.empty(self, search, item, paths_of(_BLOCKS), found)

    def _failure(self, item: Any) -> Failure:
        status = wire.dig(item, "statusCode")
        if type(status) is int and status >= 400:
            return self._explained(by_status(status, f"HTTP {status}: {words(item)}"))
        return self._explained(Failure("bad_response", str(wire.no_results(item, "organic"))))
