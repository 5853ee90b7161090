"""SerpApi: Google's results. The key travels in the URL."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import replies, wire
from querymill.stages.fetch.providers.base import Found, Profile, RawFeature, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import GoogleService, Meaning
from querymill.stages.fetch.providers.failures import error_body, words
from querymill.stages.fetch.providers.features import FeatureBlock, paths_of, read_blocks
from querymill.stages.fetch.providers.queues import Items, QueuedProvider, QueueSettings, QueueTerms, Receipt
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_HIT_LISTS = ("organic_results", "news_results", "video_results", "images_results")
_BLOCKS = (
    FeatureBlock("answer_box", "answer_box", text=("answer", "result", "snippet", "definitions", "list")),
    FeatureBlock("people_also_ask", "related_questions", "question", ("snippet", "list")),
    FeatureBlock("related_search", "related_searches", "query"),
    FeatureBlock("ai_overview_source", "ai_overview.references"),
    FeatureBlock("knowledge_panel", "knowledge_graph", url=("website", "source.link")),
    FeatureBlock("ad", "ads"),
    FeatureBlock("local", "local_results.places", text="address", url=("links.website", "website")),
    FeatureBlock("news", "top_stories", text=("snippet", "source")),
    FeatureBlock("news", "news_results", text=("snippet", "source")),
    FeatureBlock("corrected_query", "search_information", ("showing_results_for", "spelling_fix"), (), ()),
)
_BESIDE_HITS = paths_of(_BLOCKS, "filters", "menu_links", "inline_images", "inline_videos")
_OTHER_PLACES = ("uule", "lat", "lon")  # which cannot be sent with `location`


class SerpApi(QueuedProvider, GoogleService):
    kind = "serpapi"
    honours = GoogleService.honours | {"device"}
    beside_hits = None  # a page that is declared empty may hold anything, so `page` checks the others
    list_price = 0.015
    meanings = (Meaning("quota", says="run out of searches"),)
    profile = Profile(
        base_url="https://serpapi.com",
        key_envs=("SERPAPI_KEY", "SERPAPI_API_KEY"),
        note='The limit is per hour and cannot be learned gently: state it, as in rate = "1000/h".',
    )
    terms = QueueTerms(usual_s=2, longest_s=600, poll_rate="10/s")

    def __init__(self, settings: QueueSettings) -> None:
        super().__init__(settings)
        self.queued |= settings.mode is None and _is_on(settings.params.get("async"))
        if self.queued and _is_on(settings.params.get("no_cache")):
            raise ConfigError('serpapi does not take no_cache with mode = "queue". Take one of them out')

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        return self._search(searches[0], key, {})

    def submit(self, searches: Sequence[Search], tags: Sequence[str], key: str | None) -> Request:
        return self._search(searches[0], key, {"async": True})

    def receipts(self, searches: Sequence[Search], tags: Sequence[str], reply: Reply) -> Items:
        item = self._task(searches[0], load_json(reply.body))
        return item if isinstance(item, Failure) else [item]

    def poll(self, task_id: str, key: str | None) -> Request:
        return wire.get(
            f"{self.base_url}/searches/{quote(task_id, safe='')}.json", {}, wire.given(api_key=key)
        )

    def collect(self, search: Search, reply: Reply) -> Items:
        item = self._task(search, data := load_json(reply.body))
        return item if isinstance(item, Failure) and not wire.dig(data, "search_metadata") else [item]

    def declares_expired(self, reply: Reply) -> bool:
        """A 404 that is not in its own words is some other server's."""
        return reply.status == 410 or (
            reply.status == 404 and bool(wire.dig(error_body(reply.body), "error"))
        )

    def _task(self, search: Search, data: Any) -> Found | Failure | Receipt:
        metadata = wire.table(data, "search_metadata")
        if metadata.get("status") in ("Queued", "Processing"):
            return Receipt(str(metadata["id"]))
        return self.page(search, data)

    def _search(self, search: Search, key: str | None, more: dict[str, object]) -> Request:
        params: dict[str, object] = {"engine": "google"}
        params |= self._query(search, device=search.options.device, start=search.page * 10, api_key=key)
        if search.options.location:
            params = {name: value for name, value in params.items() if name not in _OTHER_PLACES}
        params.pop("async", None)
        return wire.get(f"{self.base_url}/search.json", {}, params | more)

    def decode(self, searches: Sequence[Search], reply: Reply) -> Sequence[Found | Failure] | Failure:
        page = self.page(searches[0], load_json(reply.body))
        return page if isinstance(page, Failure) else [page]

    def page(self, search: Search, data: Any) -> Found | Failure:
        """Read the body of a search that has ended."""
        path, results = wire.first_list(data, *_HIT_LISTS)
        if path == "news_results":
            results = list(_stories(results))
        hits = wire.hits(results, "link", "snippet", "date")
        more = bool(hits and wire.dig(data, "serpapi_pagination", "next"))
        features = [*_overview(data), *read_blocks(data, _BLOCKS, path)]
        found = Found(hits, None, more, self._sites_left_out(search), features, offered=more)
        said, status = words(data), wire.dig(data, "search_metadata", "status")
        if hits or "hasn't returned any results" in said:
            return found
        if status == "Error" or "run out of searches" in said:
            return self._explained(Failure("server", f"HTTP 200: {said or 'the search failed'}"))
        checked = replies.empty(self, search, data, _BESIDE_HITS, found)
        if isinstance(checked, Failure) or _declared_empty(data):
            return checked
        cost = self.cost(search) if status == "Success" else None
        return Failure("bad_response", str(wire.no_results(data, "organic_results")), cost_usd=cost or 0.0)


def _is_on(flag: object) -> bool:
    return str(flag).lower() in ("true", "1")


def _declared_empty(data: object) -> bool:
    states = wire.table(data, "search_information").values()
    return "Fully empty" in states or any(wire.dig(data, name) == [] for name in _HIT_LISTS)


def _stories(results: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Google News groups the articles on one event, and numbers only the groups."""
    grouped = any("stories" in result or "highlight" in result for result in results)
    for result in results:
        stories = wire.objects(result, "stories") if isinstance(result.get("stories"), list) else []
        articles = [each for each in (result, wire.table(result, "highlight"), *stories) if each.get("link")]
        for article in articles or [result]:
            own = {"date": article.get("iso_date") or article.get("date")}
            yield article | own | ({"position": None} if grouped else {})


def _overview(data: object) -> list[RawFeature]:
    """One that comes only as a token would take a second paid search, and is left out."""
    text = "\n".join(_snippets(wire.dig(data, "ai_overview", "text_blocks")))
    return [RawFeature("ai_overview", text=text)] if text else []


def _snippets(blocks: object, depth: int = 5) -> Iterator[str]:
    for block in blocks if isinstance(blocks, list) and depth else ():
        parts = [part for name in ("title", "snippet") if type(part := wire.dig(block, name)) is str]
        if parts:
            yield " ".join(parts)
        for name in ("list", "text_blocks"):
            yield from _snippets(wire.dig(block, name), depth - 1)
