"""SearXNG, a self-hosted front for other search engines."""

import re
from collections import deque
from collections.abc import Sequence

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import (
    Found,
    Profile,
    Provider,
    ProviderSettings,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.failures import ErrorRule, shorten
from querymill.stages.fetch.providers.fitting import SiteLists
from querymill.stages.fetch.providers.wire import FeatureBlock
from querymill.stages.records import Failure
from querymill.stages.text import load_json

# SearXNG obeys a word that starts like this: it picks an engine, language or timeout, or redirects.
_COMMAND = re.compile(r"(?<!\S)[!:<]\S*")
_BLOCKS = (
    FeatureBlock("answer_box", "answers", (), ("answer", ".")),
    FeatureBlock("knowledge_panel", "infoboxes", "infobox", "content", ("urls.0.url", "id")),
    FeatureBlock("related_search", "suggestions"),
    FeatureBlock("related_search", "corrections"),  # it only suggests them
)


class SearXNG(Provider):
    kind = "searxng"
    honours = wire.DOMAINS | {"language"}
    max_results = 100
    page_size = 10  # a guess: no count can be asked for
    site_lists = SiteLists("both")
    beside_hits = wire.paths_of(_BLOCKS)
    error_rules = (ErrorRule("rejected", (403,), advice='Add "json" to search.formats in its settings.yml'),)
    # The engines behind it have limits of their own, so it is approached gently.
    profile = Profile(base_url=None, needs_key=False, free=True, concurrency=8)

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        # The engines that were out in each of the latest replies with hits: it can do without those.
        self._spared: deque[set[str]] = deque(maxlen=100)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = searches[0].options
        language, _, region = options.language.partition("-")
        params = self.settings.params | wire.given(
            q=_words(searches[0]),
            format="json",
            pageno=searches[0].page + 1,
            language=f"{language}-{region.upper()}" if len(region) == 2 else language,
        )
        return self.get("/search", key, params)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        data = load_json(reply.body)
        hits = wire.hits(wire.objects(data, "results"), "url", "content", "publishedDate")
        warnings = fitting.sites_left_out(
            self.kind, searches[0].text, searches[0].options, _words(searches[0])
        )
        silent = [pair for pair in data.get("unresponsive_engines") or () if isinstance(pair, list) and pair]
        out = {str(pair[0]) for pair in silent}
        if hits:
            self._spared.append(out)
        if silent:
            said = shorten(", ".join(f"{pair[0]}: {pair[-1]}" for pair in silent))
            if not any(out <= spared for spared in self._spared):
                # Only a fresh complaint is about our pace. An engine may stay suspended for days.
                throttled = any(pair[-1] == "too many requests" for pair in silent)
                message = f"HTTP {reply.status}: no results, and no answer from {said}"
                return Failure("rate_limited" if throttled else "overloaded", message)
            warnings.append(f"searxng had no answer from some engines ({said})")
        if _COMMAND.search(searches[0].text):
            warnings.append('words that start with "!", ":" or "<" were quoted, or searxng would obey them')
        features = wire.features(data, _BLOCKS)
        return [Found(hits, more=bool(hits), warnings=warnings, features=features, echo=data.get("query"))]


def _words(search: Search) -> str:
    return fitting.with_sites(_COMMAND.sub(r'"\g<0>"', search.text), search.options)
