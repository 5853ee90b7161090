"""SerpApi: Google's results. The key travels in the URL."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, Reply, Request, Search
from querymill.stages.fetch.providers.failures import describe, words
from querymill.stages.records import Failure, Options
from querymill.stages.text import load_json

_OPAQUE_LINK = re.compile(r"https?://(www\.)?google\.[a-z.]+/goto\?")


class SerpApi(Provider):
    kind = "serpapi"
    honours = wire.DOMAINS | wire.DATES | {"country", "language"}
    max_results = 100
    page_size = 10  # whatever `num` says
    profile = Profile(
        base_url="https://serpapi.com",
        key_envs=("SERPAPI_KEY", "SERPAPI_API_KEY"),
        note='The limit is per hour and cannot be learned gently: state it, as in rate = "1000/h".',
    )

    def price(self, search: Search) -> float:
        return 0.015

    def warnings(self, options: Options) -> list[str]:
        return super().warnings(options) + wire.unconfirmed_dates(self.kind, options)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        options = searches[0].options
        params = {"engine": "google", **self.settings.params} | wire.given(
            q=wire.with_sites(searches[0].text, options),
            start=searches[0].page * 10,
            gl=options.country.lower(),
            hl=options.language,
            tbs=wire.google_dates(options),
            api_key=key,
        )
        return wire.get(f"{self.base_url}/search.json", {}, params)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        data = load_json(reply.body)
        if wire.dig(data, "organic_results") is None:
            status, said = wire.dig(data, "search_metadata", "status"), words(data)
            if status == "Success" or "hasn't returned any results" in said:
                return [Found([])]
            if status == "Error":
                return Failure("server", describe(reply.status, reply.body))
            if "run out of searches" in said:
                return self.classify(reply)
        hits = wire.hits(wire.objects(data, "organic_results"), "link", "snippet", "date")
        for hit in hits:
            if isinstance(hit.url, str) and _OPAQUE_LINK.match(hit.url):
                hit.url = None
        return [Found(hits, more=bool(wire.dig(data, "serpapi_pagination", "next")))]

    def classify(self, reply: Reply) -> Failure:
        failure = super().classify(reply)
        return replace(failure, kind="quota") if "run out of searches" in failure.message else failure
