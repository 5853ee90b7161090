"""What each provider says on the wire, written from its documentation and not from our adapters.

One search with filters was also sent to a loopback server by both an adapter and its vendor's SDK, and the
method, path, key header and body compared. exa-py 2.30.0, perplexityai 0.46.1, parallel-web 1.3.7 and
linkup-sdk 0.24.0 were equal. Against tavily-python 0.8.5 we add `include_published_date`; against youdotcom
3.6.0 and dataforseo-client 2.1.10 we leave out defaults and nulls; against serpapi 1.2.0 we add `.json`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote_plus, urlsplit

import msgspec

from querymill.stages.fetch.providers import provider_class
from querymill.stages.fetch.providers.base import Reply, Search
from querymill.stages.fetch.providers.replies import build_request, read_reply
from querymill.stages.records import Failure, Options


@dataclass
class Wire:
    path: str
    key_in: tuple[str, str]  # the header, or "?parameter", and its value for the key "KEY"
    words: Callable  # the search words, from the parameters or the body
    reply: Callable  # the whole reply, from a list of hits
    fields: tuple[str, str, str]  # the names of the URL, the title and the snippet
    throttle: tuple[int, object]
    inside: tuple[object, str]  # an error that comes as a 200, and its kind
    quota: tuple[int, object] | None = None
    bad_key: tuple[int, object] | None = None
    empty: object = None
    settings: dict = field(default_factory=dict)
    drops: str = ""  # characters that it would misread in a query, and is sent as spaces

    def hit(self, url, title="A title", snippet="Some words"):
        return dict(zip(self.fields, (url, title, snippet), strict=True))


def _brave_error(status, code):
    meta = {"rate_limit": 1, "quota_limit": 2000}
    return status, {"type": "ErrorResponse", "error": {"code": code, "detail": "says no", "meta": meta}}


def _msearch(hits):
    documents = [hit and {"_score": 1.5, "_source": hit} for hit in hits]
    return {"responses": [{"status": 200, "hits": {"hits": documents}}]}


def _changed(hits, **changes):
    """The hits with these fields, where they are text, in the provider's own form."""

    def changed(hit):
        return hit | {
            name: change(hit[name]) for name, change in changes.items() if type(hit.get(name)) is str
        }

    return [changed(hit) if isinstance(hit, dict) else hit for hit in hits]


def _index(text):
    words = text.split()
    return {
        word: [at for at, each in enumerate(words) if each == word] for word in sorted(words, reverse=True)
    }


def dataforseo(*tasks, code=20000):
    return {"status_code": code, "status_message": "says no", "tasks": list(tasks) or None}


def dataforseo_task(code=20000, items=None, **more):
    result = None if items is None else [{"items": items, "items_count": len(items)}]
    return {"id": "t1", "status_code": code, "status_message": "says no", "result": result} | more


def organic(hits):
    return [{"type": "organic"} | hit if isinstance(hit, dict) else hit for hit in hits]


WIRES = {
    "exa": Wire(
        "/search",
        ("x-api-key", "KEY"),
        lambda sent: sent["query"],
        lambda hits: {"requestId": "r", "results": hits, "costDollars": {"total": 0.007}},
        ("url", "title", "highlights"),
        throttle=(429, {"error": "says no"}),
        quota=(402, {"error": "says no", "tag": "NO_MORE_CREDITS"}),
        bad_key=(401, {"error": "says no", "tag": "INVALID_API_KEY"}),
        inside=({"error": "says no"}, "bad_response"),
    ),
    "tavily": Wire(
        "/search",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["query"],
        lambda hits: {"results": hits, "usage": {"credits": 1}},
        ("url", "title", "content"),
        throttle=(429, {"detail": {"error": "says no"}}),
        quota=(432, {"detail": {"error": "says no"}}),
        bad_key=(401, {"detail": {"error": "says no"}}),
        inside=({"detail": {"error": "says no"}}, "bad_response"),
    ),
    "brave": Wire(
        "/res/v1/web/search",
        ("x-subscription-token", "KEY"),
        lambda sent: sent["q"],
        lambda hits: {"type": "search", "query": {"original": "q"}, "web": {"results": hits}},
        ("url", "title", "description"),
        empty={"type": "search", "query": {"original": "q"}},
        throttle=_brave_error(429, "RATE_LIMITED"),
        quota=_brave_error(429, "QUOTA_LIMITED"),
        bad_key=_brave_error(422, "SUBSCRIPTION_TOKEN_INVALID"),
        inside=(_brave_error(500, "INTERNAL")[1], "bad_response"),
    ),
    "serper": Wire(
        "/search",
        ("x-api-key", "KEY"),
        lambda sent: sent["q"],
        lambda hits: {"organic": hits, "credits": 1},
        ("link", "title", "snippet"),
        throttle=(429, {"message": "says no", "statusCode": 429}),
        quota=(400, {"message": "Not enough credits, says no", "statusCode": 400}),
        bad_key=(403, {"message": "says no", "statusCode": 403}),
        inside=({"message": "says no", "statusCode": 500}, "server"),
    ),
    "serpapi": Wire(
        "/search.json",
        ("?api_key", "KEY"),
        lambda sent: sent["q"],
        lambda hits: {"search_metadata": {"status": "Success"}, "organic_results": hits},
        ("link", "title", "snippet"),
        empty={
            "search_metadata": {"status": "Success"},
            "error": "Google hasn't returned any results for this query.",
        },
        throttle=(429, {"error": "says no"}),
        quota=(429, {"error": "Your account has run out of searches, says no"}),
        bad_key=(401, {"error": "says no"}),
        inside=({"search_metadata": {"status": "Error"}, "error": "says no"}, "server"),
    ),
    "searchapi": Wire(
        "/api/v1/search",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["q"],
        lambda hits: {"search_metadata": {"status": "Success"}, "organic_results": hits},
        ("link", "title", "snippet"),
        empty={"search_metadata": {"status": "Success"}, "error": "Google didn't return any results."},
        throttle=(429, {"error": "says no"}),
        quota=(429, {"error": "You have used all of the searches for the month, says no"}),
        bad_key=(401, {"error": "says no"}),
        inside=({"error": "says no"}, "bad_response"),
    ),
    "dataforseo": Wire(
        "/v3/serp/google/organic/live/advanced",
        ("authorization", "Basic KEY"),
        lambda sent: unquote_plus(sent[0]["keyword"]),
        lambda hits: dataforseo(dataforseo_task(items=organic(hits))),
        ("url", "title", "description"),
        empty=dataforseo(dataforseo_task(40102)),
        throttle=(200, dataforseo(code=40202)),
        quota=(200, dataforseo(dataforseo_task(40210))),
        bad_key=(401, dataforseo(code=40100)),
        inside=(dataforseo(dataforseo_task(40101)), "server"),
    ),
    "perplexity": Wire(
        "/search",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["query"],
        lambda hits: {"id": "p", "results": hits},
        ("url", "title", "snippet"),
        throttle=(429, {"error": {"message": "says no", "type": "request_rate_limit_exceeded", "code": 429}}),
        quota=(401, {"error": {"message": "says no", "type": "insufficient_quota", "code": 401}}),
        bad_key=(401, {"error": {"message": "says no", "type": "invalid_api_key", "code": 401}}),
        inside=({"error": {"message": "says no"}}, "bad_response"),
    ),
    "firecrawl": Wire(
        "/search",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["query"],
        lambda hits: {"success": True, "data": {"web": hits}, "creditsUsed": 2},
        ("url", "title", "description"),
        empty={"success": True, "data": {}, "creditsUsed": 2},
        throttle=(429, {"success": False, "error": "says no"}),
        quota=(402, {"success": False, "error": "says no"}),
        bad_key=(401, {"success": False, "error": "says no"}),
        inside=({"success": False, "error": "says no", "data": {}}, "bad_response"),
    ),
    "parallel": Wire(
        "/v1/search",
        ("x-api-key", "KEY"),
        lambda sent: sent["search_queries"][0],
        lambda hits: {"search_id": "s", "results": hits},
        ("url", "title", "excerpts"),
        throttle=(429, {"error": {"message": "says no", "ref_id": "r"}}),
        quota=(402, {"error": {"message": "says no", "ref_id": "r"}}),
        bad_key=(401, {"error": {"message": "says no", "ref_id": "r"}}),
        inside=({"error": {"message": "says no"}}, "bad_response"),
    ),
    "linkup": Wire(
        "/v1/search",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["q"],
        lambda hits: {"results": hits},
        ("url", "name", "content"),
        throttle=(429, {"error": {"code": "TOO_MANY_REQUESTS", "message": "says no"}}),
        quota=(429, {"error": {"code": "INSUFFICIENT_FUNDS_CREDITS", "message": "says no"}}),
        bad_key=(403, {"error": {"code": "IP_NOT_WHITELISTED", "message": "says no"}}),
        inside=({"error": {"message": "says no"}}, "bad_response"),
    ),
    "you": Wire(
        "/v1/search",
        ("x-api-key", "KEY"),
        lambda sent: sent["query"],
        lambda hits: {"results": {"web": hits}, "metadata": {"search_uuid": "s"}},
        ("url", "title", "description"),
        empty={"results": {}, "metadata": {"search_uuid": "s"}},
        throttle=(429, {"detail": "says no"}),
        quota=(402, {"detail": "says no"}),
        bad_key=(401, {"detail": "says no"}),
        inside=({"detail": "says no"}, "bad_response"),
    ),
    "wikipedia": Wire(
        "/w/api.php",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["srsearch"],
        lambda hits: {"query": {"search": hits}},
        ("title", "unused", "snippet"),  # a hit's URL is built from its title
        throttle=(429, b"<html><title>says no</title><body>Slow down</body></html>"),
        inside=({"error": {"code": "ratelimited", "info": "says no"}}, "rate_limited"),
    ),
    "openalex": Wire(
        "/works",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["search"],
        lambda hits: {
            "meta": {"count": len(hits)},
            "results": _changed(hits, abstract_inverted_index=_index),
        },
        ("doi", "title", "abstract_inverted_index"),
        throttle=(429, {"error": "Rate limit exceeded", "message": "says no", "retryAfter": 1}),
        quota=(429, {"error": "Rate limit exceeded", "message": "Insufficient budget, says no"}),
        bad_key=(401, {"error": "Invalid API key", "message": "says no"}),
        inside=({"error": "says no"}, "bad_response"),
        drops="?\\",
    ),
    "crossref": Wire(
        "/works",
        ("crossref-plus-api-token", "Bearer KEY"),
        lambda sent: sent["query.bibliographic"],
        lambda hits: {"status": "ok", "message": {"items": _changed(hits, title=lambda title: [title])}},
        ("URL", "title", "abstract"),
        throttle=(429, b"<html><title>says no</title></html>"),
        inside=(
            {"status": "failed", "message": [{"type": "exception", "message": "says no"}]},
            "bad_response",
        ),
    ),
    "semanticscholar": Wire(
        "/graph/v1/paper/search",
        ("x-api-key", "KEY"),
        lambda sent: sent["query"],
        lambda hits: {"total": len(hits), "offset": 0, "data": hits},
        ("url", "title", "abstract"),
        empty={"total": 0, "offset": 0},
        throttle=(429, {"message": "says no", "code": "429"}),
        bad_key=(403, {"message": "says no"}),
        inside=({"error": "says no"}, "bad_response"),
        drops="-",
    ),
    "searxng": Wire(
        "/search",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["q"],
        lambda hits: {"query": "q", "results": hits, "unresponsive_engines": []},
        ("url", "title", "content"),
        throttle=(429, b"says no"),
        inside=({"results": [], "unresponsive_engines": [["bing", "says no"]]}, "overloaded"),
    ),
    "meilisearch": Wire(
        "/multi-search",
        ("authorization", "Bearer KEY"),
        lambda sent: sent["queries"][0]["q"],
        lambda hits: {"results": [{"indexUid": "docs", "hits": hits}]},
        ("url", "title", "content"),
        throttle=(503, {"message": "says no", "code": "too_many_search_requests"}),
        bad_key=(403, {"message": "says no", "code": "invalid_api_key"}),
        inside=({"message": "says no"}, "bad_response"),
        settings={"index": "docs"},
    ),
    **dict.fromkeys(
        ("elasticsearch", "opensearch"),
        Wire(
            "/docs/_msearch",
            ("authorization", "ApiKey KEY"),
            lambda sent: sent[1]["query"]["multi_match"]["query"],
            _msearch,
            ("url", "title", "body"),
            throttle=(429, {"error": {"type": "circuit_breaking_exception", "reason": "says no"}}),
            bad_key=(401, {"error": {"type": "security_exception", "reason": "says no"}}),
            inside=(
                {
                    "responses": [
                        {"status": 429, "error": {"type": "rejected_execution", "reason": "says no"}}
                    ]
                },
                "rate_limited",
            ),
            settings={"index": "docs"},
        ),
    ),
    "custom": Wire(
        "/v1/find",
        ("x-token", "KEY"),
        lambda sent: sent["ask"]["words"],
        lambda hits: {"data": {"items": hits}},
        ("href", "heading", "teaser"),
        throttle=(429, {"error": "says no"}),
        quota=(400, {"error": "Out of credit, says no"}),
        bad_key=(401, {"error": "says no"}),
        inside=({"problem": "says no", "data": {"items": []}}, "bad_response"),
        settings={
            "path": "/v1/find",
            "api_key_env": "TEST_KEY",
            "headers": {"X-Token": "{key}"},
            "body": {"ask": {"words": "{query}", "n": "{count}"}},
            "results": "data.items",
            "fields": {"url": "href", "title": "heading", "snippet": "teaser"},
            "error_path": "problem",
            "errors": [{"status": 400, "contains": "out of credit", "kind": "quota"}],
        },
    ),
}
# Those whose hits are links, and not documents of their own.
WEB = sorted(WIRES.keys() - {"wikipedia", "meilisearch", "elasticsearch", "opensearch"})
BASE_URL = "http://127.0.0.1:9/prefix"


def adapter(kind, **settings):
    """The adapter of this kind, with the settings that it cannot do without."""
    found = provider_class(kind)
    table = {"base_url": BASE_URL, **(WIRES[kind].settings if kind in WIRES else {}), **settings}
    return found(msgspec.convert(table, found.Settings))


def reply(body, status=200, **headers):
    return Reply(status, headers, body if isinstance(body, bytes) else json.dumps(body).encode())


def search(text="q", page=0, **options):
    return Search(text, Options(**options), page)


def page(kind, urls):
    return WIRES[kind].reply([WIRES[kind].hit(url) for url in urls])


def read(kind, body, /, status=200, asked=None, **settings):
    """What becomes of this reply to one search."""
    provider, searches = adapter(kind, **settings), [asked or search()]
    result = read_reply(provider, build_request(provider, searches, "KEY"), searches, reply(body, status))
    return result if isinstance(result, Failure) else result[0]


def parameters(url):
    return {name: values[0] for name, values in parse_qs(urlsplit(url).query, keep_blank_values=True).items()}


def sent(request):
    """What a server reads from a request: its JSON, its JSON lines, or its URL's parameters."""
    if not request.body:
        return parameters(request.url)
    if request.headers["content-type"] == "application/x-ndjson":
        return [json.loads(line) for line in request.body.split(b"\n")[:-1]]
    return json.loads(request.body)
