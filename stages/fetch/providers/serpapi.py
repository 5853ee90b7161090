"""SerpApi: Google's results. The key travels in the URL."""

import re
from collections.abc import Sequence

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Reply, Request, Search
from querymill.stages.fetch.providers.builtin import GoogleService, Meaning
from querymill.stages.fetch.providers.failures import describe, words
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_OPAQUE_LINK = re.compile(r"https?://(www\.)?google\.[a-z.]+/goto\?")


class SerpApi(GoogleService):
    kind = "serpapi"
    list_price = 0.015
    meanings = (Meaning("quota", says="run out of searches"),)
    profile = Profile(
        base_url="https://serpapi.com",
        key_envs=("SERPAPI_KEY", "SERPAPI_API_KEY"),
        note='The limit is per hour and cannot be learned gently: state it, as in rate = "1000/h".',
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        params = {"engine": "google"} | self._query(searches[0], start=searches[0].page * 10, api_key=key)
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
