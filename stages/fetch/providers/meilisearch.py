"""Meilisearch: your own documents, many queries a request."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import declared, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.batches import by_echo
from querymill.stages.fetch.providers.failures import ErrorRule
from querymill.stages.records import Failure
from querymill.stages.text import load_json

_WORDS_READ = 10


class Meilisearch(Provider):
    kind = "meilisearch"
    Settings = declared.IndexSettings
    max_results = 1000
    profile = Profile(
        base_url=None,
        key_envs=("MEILISEARCH_KEY", "MEILI_API_KEY"),
        needs_key=False,
        free=True,
        own_engine=True,
        rate="unlimited",
        concurrency=8,
        max_batch=1000,
        batch_size=50,
        limit_counts="requests",
        verified=True,
    )

    def __init__(self, settings: declared.IndexSettings) -> None:
        super().__init__(settings)
        index = settings.index or settings.params.get("indexUid")
        if not index or not isinstance(index, str):
            raise ConfigError('meilisearch needs the index to search. Add index = "NAME".')
        self.error_rules = (
            ErrorRule("rate_limited", code="too_many_search_requests"),
            ErrorRule("misconfigured", code="index_not_found", advice=declared.no_index(index)),
            ErrorRule("misconfigured", code="invalid_index_uid", advice=declared.no_index(index)),
        )
        self._read = declared.HitReader(settings.fields, settings.extra_fields)
        self._documents = f"{self.base_url}/indexes/{quote(index, safe='')}/documents/"
        cropped = [path for path in wire.listed(settings.fields.snippet) if "{" not in path]
        self._shared = {"showRankingScore": True, "attributesToCrop": cropped, "cropLength": 40}
        self._shared |= settings.params | {"indexUid": index}

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        return self.post("/multi-search", key, {"queries": [self._query(search) for search in searches]})

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        results = wire.objects(load_json(reply.body), "results")
        echoes = [{"q": result.get("query"), "limit": result.get("limit")} for result in results]
        matched = by_echo(results, echoes, [self._query(search) for search in searches], "q")
        return [self._item(search, result) for search, result in zip(searches, matched, strict=True)]

    def _query(self, search: Search) -> dict[str, Any]:
        return self._shared | wire.given(q=search.text, limit=self.count(search.options))

    def _item(self, search: Search, result: dict[str, Any] | None) -> Found | Failure:
        if result is None:
            return Failure("bad_response", "the reply has no answer that echoes this query")
        hits = [self._hit(document) for document in wire.objects(result, "hits")]
        cut = len(search.text.split()) > _WORDS_READ
        return Found(hits, warnings=[f"meilisearch reads only the first {_WORDS_READ} words"] if cut else ())

    def _hit(self, document: dict[str, Any]) -> RawHit:
        hit = self._read(document, document.get("_formatted"), document.get("_rankingScore"))
        if hit.url is None and hit.id is not None:
            hit.url = self._documents + quote(str(hit.id), safe="")
        return hit
