"""What the services that pass on Google's results share: its parameters, and the layout of its page."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import Found, Provider, Reply, Search
from querymill.stages.fetch.providers.failures import says_nothing_found, words
from querymill.stages.fetch.providers.replies import checked_empty
from querymill.stages.fetch.providers.wire import FeatureBlock, RawFeature
from querymill.stages.records import Failure, Options
from querymill.stages.text import load_json


class GoogleService(Provider):
    """Its adapters check empty answers themselves, so `beside_hits` stays None."""

    honours = wire.DOMAINS | wire.DATES | {"country", "language", "location"}
    closed_lists = (("language", fitting.GOOGLE_LANGUAGES),)
    conflicts: Sequence[fitting.Conflict] = (fitting.UNDOCUMENTED_DATES,)
    site_lists = fitting.SiteLists("both")
    max_results = 100
    page_size = billed_page = 10  # a larger `num` may be ignored, and Serper refuses free accounts for it

    def parameters(self, search: Search, **more: object) -> dict[str, Any]:
        options = self.fitted(search.options)
        text = fitting.with_sites(search.text, options)
        return {**self.settings.params, "q": text, **_google_parameters(options), **wire.given(**more)}

    def sites_left_out(self, search: Search) -> list[str]:
        text, options = search.text, search.options
        if not (options.include_domains or options.exclude_domains):
            return []
        return fitting.sites_left_out(self.kind, text, options, fitting.with_sites(text, options))


class GooglePage(GoogleService):
    """SerpApi and SearchApi.io, whose replies are laid out alike but for the names that are set below."""

    honours = GoogleService.honours | {"device"}
    hit_lists: Sequence[str]  # the first that has results gives the hits
    blocks: Sequence[FeatureBlock]
    next_path: str
    other_places: Sequence[str]  # parameters that cannot be sent with `location`

    def parameters(self, search: Search, **more: object) -> dict[str, Any]:
        params = {"engine": "google"} | super().parameters(search, device=search.options.device, **more)
        for name in self.other_places if search.options.location else ():
            params.pop(name, None)
        return params

    def decode(self, searches: Sequence[Search], reply: Reply) -> Sequence[Found | Failure] | Failure:
        page = self.read_page(searches[0], load_json(reply.body))
        return page if isinstance(page, Failure) else [page]

    def read_page(self, search: Search, data: Any) -> Found | Failure:
        """Read the body of a search that has ended."""
        path, results = wire.first_list(data, *self.hit_lists)
        if path == "news_results":
            results = list(_stories(results))
        hits = wire.hits(results, "link", "snippet", "date")
        for hit, result in zip(hits, results, strict=True):
            hit.site = result.get("domain") or result.get("displayed_link")
        more = bool(hits and wire.pick(data, self.next_path))
        features = [*_overview(data), *wire.features(data, self.blocks, path), *_correction(data)]
        echo = wire.pick(data, "search_parameters.q")
        found = Found(hits, None, more, self.sites_left_out(search), features, offered=more, echo=echo)
        said, status = words(data), wire.pick(data, "search_metadata.status")
        if hits or says_nothing_found(said):  # such a page may hold anything else
            return found
        failure = self.explained(Failure("server", f"HTTP 200: {said or 'the search failed'}"))
        if status == "Error" or failure.kind != "server":
            return failure
        beside_hits = wire.paths_of(self.blocks, "filters", "menu_links", "inline_images", "inline_videos")
        checked = checked_empty(self, search, data, beside_hits, found)
        if isinstance(checked, Failure) or self._declared_empty(data):
            return checked
        cost = self.cost(search) if status == "Success" else None
        return Failure("bad_response", wire.no_results(data, "organic_results"), cost_usd=cost or 0.0)

    def _declared_empty(self, data: object) -> bool:
        states = wire.table(data, "search_information").values()
        return "Fully empty" in states or any(wire.pick(data, name) == [] for name in self.hit_lists)


@lru_cache(maxsize=256)
def _google_parameters(options: Options) -> dict[str, Any]:
    dates = fitting.google_dates(options)
    return wire.given(gl=options.country.lower(), hl=options.language, location=options.location, tbs=dates)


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
    """One that comes only as a token is kept without its text, which would take a second paid search."""
    found = wire.features(data, [FeatureBlock("ai_overview", "ai_overview", (), "text_blocks", ())])
    return [each for each in found if each.text or wire.pick(data, "ai_overview.page_token")]


def _correction(data: object) -> list[RawFeature]:
    """The query that Google searched for instead. One that it only suggests is left out."""
    about = wire.table(data, "search_information")
    applied = "showing fixed spelling" in str(about.get("organic_results_state")).lower()
    text = about.get("showing_results_for") or (applied and about.get("spelling_fix"))
    return [RawFeature("corrected_query", text)] if text else []
