"""SerpApi: Google's results. The key travels in the URL."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule, error_body
from querymill.stages.fetch.providers.google import GooglePage
from querymill.stages.fetch.providers.queues import Items, QueuedProvider, QueueSettings, QueueTerms, Receipt
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_ANSWER = ("answer", "result", "snippet", "definitions", "list")
_READABLE_ENGINES = [
    f"google{vertical}{light}" for vertical in ("", "_news", "_videos", "_images") for light in ("", "_light")
]


class SerpApi(QueuedProvider, GooglePage):
    kind = "serpapi"
    hit_lists = ("organic_results", "news_results", "video_results", "images_results")
    blocks = (
        FeatureBlock("answer_box", "answer_box", text=_ANSWER),
        FeatureBlock("answer_box", "answer_box_list", text=_ANSWER),
        FeatureBlock("people_also_ask", "related_questions", "question", ("snippet", "list", "text_blocks")),
        FeatureBlock("related_search", "related_searches", "query", url=()),
        FeatureBlock("ai_overview_source", "ai_overview.references"),
        FeatureBlock("knowledge_panel", "knowledge_graph", url=("website", "source.link")),
        FeatureBlock("ad", "ads"),
        FeatureBlock("local", "local_results.places", text="address", url=("links.website", "website")),
        FeatureBlock("news", "top_stories", text=("snippet", "source")),
        FeatureBlock("news", "news_results", text=("snippet", "source")),
    )
    next_path = "serpapi_pagination.next"
    other_places = ("uule", "lat", "lon")
    result_params = (("engine", _READABLE_ENGINES), ("tbm", ("nws", "vid", "isch")), ("udm", (14, "14")))
    list_price = 0.015
    error_rules = (ErrorRule("quota", says="run out of searches"),)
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
        return item if isinstance(item, Failure) and not wire.pick(data, "search_metadata") else [item]

    def declares_expired(self, reply: Reply) -> bool:
        """A 404 that is not in its own words is some other server's."""
        return reply.status == 410 or (
            reply.status == 404 and bool(wire.pick(error_body(reply.body), "error"))
        )

    def _task(self, search: Search, data: Any) -> Found | Failure | Receipt:
        metadata = wire.table(data, "search_metadata")
        if metadata.get("status") in ("Queued", "Processing"):
            return Receipt(str(metadata["id"]))
        return self.read_page(search, data)

    def _search(self, search: Search, key: str | None, more: dict[str, object]) -> Request:
        params = self.parameters(search, start=search.page * 10, api_key=key)
        params.pop("async", None)
        return wire.get(f"{self.base_url}/search.json", {}, params | more)


def _is_on(flag: object) -> bool:
    return str(flag).lower() in ("true", "1")
