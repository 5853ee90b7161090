"""SearchApi.io: Google's results."""

from collections.abc import Sequence

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Profile, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule
from querymill.stages.fetch.providers.fitting import Conflict
from querymill.stages.fetch.providers.google import GooglePage
from querymill.stages.fetch.providers.wire import FeatureBlock


class SearchApi(GooglePage):
    kind = "searchapi"
    list_price = 0.004
    hit_lists = ("organic_results", "videos")
    blocks = (
        # The box's own `link` is another search; its source is the result within it.
        FeatureBlock(
            "answer_box",
            "answer_box",
            ("organic_result.title", "title"),
            ("answer", "snippet", "list"),
            ("organic_result.link", "link"),
        ),
        FeatureBlock(
            "people_also_ask", "related_questions", "question", ("answer", "text_blocks"), "source.link"
        ),
        FeatureBlock("related_search", "related_searches", "query", url=()),
        FeatureBlock("ai_overview_source", "ai_overview.reference_links"),
        FeatureBlock("knowledge_panel", "knowledge_graph", url=("website", "source.link")),
        FeatureBlock("ad", "ads"),
        FeatureBlock("local", "local_results", text="address", url="website"),
        FeatureBlock("news", "top_stories", text=("snippet", "source")),
    )
    next_path = "pagination.next"
    other_places = ("uule", "latitude", "longitude")
    result_params = (("engine", ("google", "google_light", "google_news", "google_videos")),)
    conflicts = (
        Conflict(
            lambda options, params: (options.start_date or options.end_date) and params.get("verbatim"),
            "ignores start_date and end_date with verbatim; take it out of params",
        ),
    )
    error_rules = (ErrorRule("quota", says="used all of the searches"),)
    profile = Profile(
        base_url="https://www.searchapi.io",
        key_envs=("SEARCHAPI_API_KEY",),
        note='An hour allows a fifth of the monthly plan: state it, as in rate = "2000/h".',
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        search, options = searches[0], searches[0].options
        days = wire.given(time_period_min=options.start_date, time_period_max=options.end_date)
        params = self.parameters(search, page=search.page and search.page + 1)
        if days:
            del params["tbs"]
            params |= {name: f"{day:%m/%d/%Y}" for name, day in days.items()}
        # Unresolved, the links after the third may be opaque /goto ones.
        return self.get("/api/v1/search", key, {"link": "resolved"} | params)
