"""Elasticsearch and OpenSearch: your own documents, many queries a request."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec import field
from msgspec.structs import replace

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import declared, wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, RawHit, Reply, Request, Search
from querymill.stages.fetch.providers.failures import ErrorRule, by_status, words
from querymill.stages.records import Failure
from querymill.stages.text import load_json

# Unlike query_string, multi_match reads no operators in the user's words.
_MATCH = {"multi_match": {"query": "{query}", "lenient": True}}


class ElasticsearchSettings(declared.IndexSettings, kw_only=True):
    query: dict[str, Any] = field(default_factory=dict)  # Query DSL, with "{query}" for the user's words


class Elasticsearch(Provider):
    kind = "elasticsearch"
    Settings = ElasticsearchSettings
    max_results = 10_000
    profile = Profile(
        base_url=None,
        needs_key=False,
        free=True,
        own_engine=True,
        rate="unlimited",
        concurrency=4,
        max_batch=1000,
        batch_size=50,
    )

    def __init__(self, settings: ElasticsearchSettings) -> None:
        super().__init__(settings)
        if not settings.index:
            raise ConfigError(f'{self.kind} needs the index to search. Add index = "NAME".')
        if "query" in settings.params:
            raise ConfigError(
                'params.query would hide the search words. Use the setting `query`, with "{query}".'
            )
        self._query = settings.query or _MATCH
        if not declared.names_in(self._query, ["query"], "query"):
            raise ConfigError('The setting `query` must have "{query}" where the search words go.')
        self._index = settings.index
        no_index, bad_query = declared.no_index(settings.index), "Correct the settings `query` and `params`."
        self.error_rules = (
            ErrorRule("misconfigured", code="index_not_found_exception", advice=no_index),
            ErrorRule("misconfigured", code="index_closed_exception", advice=no_index),
            ErrorRule("misconfigured", says="no handler found for uri", advice="Check base_url."),
            # The search words are only ever a string in the request, so they cannot break its structure.
            ErrorRule("misconfigured", code="parsing_exception", advice=bad_query),
            ErrorRule("misconfigured", code="x_content_parse_exception", advice=bad_query),
        )
        self._read = declared.HitReader(settings.fields, settings.extra_fields)
        published = settings.fields.published
        self._date_field = published if isinstance(published, str) and "{" not in published else None
        if self._date_field:
            self.honours = wire.DATES

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        headers = {"content-type": "application/x-ndjson", "accept": "application/json"}
        headers |= wire.login(key, "ApiKey")
        body = b"".join(b"{}\n%b\n" % wire.encode_json(self._search(search)) for search in searches)
        return Request("POST", f"{self.base_url}/{quote(self._index, safe=',*')}/_msearch", headers, body)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure]:
        return [self._item(response) for response in wire.objects(load_json(reply.body), "responses")]

    def _search(self, search: Search) -> dict[str, Any]:
        options = search.options
        query = declared.fill(self._query, {"query": search.text})
        if self._date_field and (days := wire.given(gte=options.start_date, lte=options.end_date)):
            # "||/d" rounds each end outward, so that both days are inside whole.
            bounds = {end: f"{day}||/d" for end, day in days.items()} | {"format": "strict_date"}
            query = {"bool": {"must": query, "filter": {"range": {self._date_field: bounds}}}}
        return self.settings.params | wire.given(query=query, size=self.count(options))

    def _item(self, response: dict[str, Any]) -> Found | Failure:
        if error := response.get("error"):
            status = response["status"] if type(response.get("status")) is int else 500
            said = words(wire.pick(error, "root_cause")) or words(error)
            if "too_many_" in said and "clauses" in said:
                return Failure("rejected", f"HTTP {status}: {said}", specific=True)
            return self.explained(by_status(status, f"HTTP {status}: {said}"), status, response)
        if wire.pick(response, "_shards.total") == 0:  # a pattern that matches no index is no error to it
            return Failure("misconfigured", declared.no_index(self._index))
        if not isinstance(wire.pick(response, "hits.hits"), list):
            return Failure("bad_response", wire.no_results(response, "hits.hits"))
        hits = [self._hit(document) for document in wire.objects(response, "hits.hits")]
        if response.get("timed_out") or wire.pick(response, "_shards.failed"):
            if not hits:
                return Failure("server", "HTTP 200: no results, and some shards failed or timed out")
            return Found(
                hits, warnings=[f"{self.kind} had shards that failed or timed out, so hits may be missing"]
            )
        return Found(hits)

    def _hit(self, document: dict[str, Any]) -> RawHit:
        hit = self._read(document.get("_source"), document.get("highlight"), document.get("_score"))
        if (own_id := document.get("_id")) is not None:
            hit.id = own_id if hit.id is None else hit.id
            if hit.url is None:
                index, name = (
                    quote(str(part), safe="") for part in (document.get("_index") or self._index, own_id)
                )
                hit.url = f"{self.base_url}/{index}/_doc/{name}"
        return hit


class OpenSearch(Elasticsearch):
    kind = "opensearch"
    profile = replace(Elasticsearch.profile, verified=True)
