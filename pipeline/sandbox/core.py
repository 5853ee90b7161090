"""The simulated provider itself. It does no I/O and has no clock: a request and `now` give a reply."""

import random
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from querymill.sandbox.corpus import (
    Canned,
    ContentsBody,
    Corpus,
    SearchBody,
    doc_strings,
    page_results,
    search_results,
)
from querymill.sandbox.limits import LIMIT_SETTINGS, Gate
from querymill.sandbox.settings import SandboxSettings

_CHAT_PATHS = ("/v1/chat/completions", "/chat/completions")
MAX_BODY = 1 << 20
MAX_COUNTED_QUERIES = 100_000

_ERRORS = {
    400: "INVALID_REQUEST_BODY",
    401: "INVALID_API_KEY",
    402: "NO_MORE_CREDITS",
    404: "NOT_FOUND",
    413: "PAYLOAD_TOO_LARGE",
    429: "RATE_LIMIT_EXCEEDED",
    500: "INTERNAL_ERROR",
    503: "SERVICE_OVERLOADED",
}
_HOME = "querymill's sandbox, a simulated search provider. POST /search, POST /contents, GET /stats.\n"
_encode = msgspec.json.encode


class SandboxRequest(Struct):
    method: str
    path: str
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    origin: str  # what the URLs of hits start with


class SandboxReply(Struct):
    """What to send, and when. The verdict is in; a body that takes work is left as a function to call."""

    status: int
    body: bytes | Callable[[], bytes]
    headers: dict[str, str] = {}
    delay: float = 0.0
    fault: Literal["drop", "hang"] | None = None  # close the connection, or keep silent, instead
    query: str | None = None

    def __post_init__(self) -> None:
        self.headers = {"content-type": "application/json", "x-simulated": "true"} | self.headers


class Stats(Struct):
    """Counts of searches and prompts since the start. `cost_usd` covers pages too."""

    requests: int = 0
    accepted: int = 0  # let through by the key, the quota and the limits
    throttled: int = 0
    strays: int = 0  # those of the throttled that no limit refused
    faults: int = 0
    billed: int = 0
    pages: int = 0
    cost_usd: float = 0.0
    max_in_flight: int = 0
    queries: dict[str, int] = {}  # times billed, for the first MAX_COUNTED_QUERIES distinct queries


class Sandbox:
    """One account at a provider that speaks Exa's protocol. `epoch + now` is the time in epoch seconds."""

    def __init__(self, settings: SandboxSettings, epoch: float = 0.0) -> None:
        self.stats = Stats()
        self.epoch = epoch
        self._random = random.Random(settings.seed)
        self._gate = Gate(settings)
        self._adopt(settings)

    def change(self, **changes: Any) -> None:
        """Change settings from now on. A changed limit starts with nothing counted against it."""
        self._adopt(msgspec.convert(msgspec.structs.asdict(self.settings) | changes, SandboxSettings))
        if changes.keys() & LIMIT_SETTINGS:
            self._gate.start_afresh()

    def receive(self, now: float, request: SandboxRequest) -> SandboxReply:
        if request.method in ("GET", "HEAD"):
            return self._get(request.path)
        if request.method != "POST" or request.path not in ("/search", "/contents", *_CHAT_PATHS):
            return self._error(404, f"The sandbox takes POST to /search, /contents and {_CHAT_PATHS[0]}")
        self.stats.requests += request.path != "/contents"
        if len(request.body) > MAX_BODY:
            return self._error(413, f"The body is over {MAX_BODY} bytes")
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.settings.key and self.settings.key not in (request.headers.get("x-api-key"), bearer):
            return self._error(401, "Invalid API key")
        try:
            if request.path == "/contents":
                return self._contents(request, msgspec.json.decode(request.body, type=ContentsBody))
            if request.path in _CHAT_PATHS:
                return self._chat(now, request.body)
            body = msgspec.json.decode(request.body, type=SearchBody)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return self._error(400, f"Invalid request body: {error}")
        envelope = self._envelope(price := self.settings.price)
        reply = self._admit(
            now,
            body.query,
            price,
            lambda: envelope | {"results": search_results(self._corpus, request.origin, body)},
        )
        reply.query = body.query
        return reply

    def _adopt(self, settings: SandboxSettings) -> None:
        self.settings = self._gate.settings = settings
        self._faults = {name: share for name, share in settings.faults().items() if share}
        self._corpus: Corpus = Canned() if settings.canned else doc_strings()

    def _chat(self, now: float, data: bytes) -> SandboxReply:
        from querymill.sandbox import model  # a sandbox that only searches starts sooner without it

        body = msgspec.json.decode(data, type=model.ChatBody)
        return self._admit(now, None, 0, lambda: model.complete(body))

    def _admit(
        self, now: float, query: str | None, price: float, answer: Callable[[], object]
    ) -> SandboxReply:
        """Take a search or a prompt through the quota, the limits and the faults."""
        settings, stats = self.settings, self.stats
        if settings.quota is not None and stats.billed >= settings.quota:
            return self._error(402, "The simulated quota is spent")
        allowed, headers, stray = self._gate.admit(now, self.epoch)
        if not allowed:
            stats.throttled += 1
            stats.strays += stray
            reply = self._error(429, "Too many requests", headers)
            reply.delay = reply.delay if settings.refusal_latency is None else settings.refusal_latency
            return reply
        delay = self._gate.serve(now, self._gate.work_s(self._random))
        stats.accepted += 1
        stats.max_in_flight = max(stats.max_in_flight, self._gate.in_flight)

        fault = self._draw_fault()
        stats.faults += fault is not None
        if fault in ("error", "overload"):
            status = 500 if fault == "error" else 503
            return msgspec.structs.replace(self._error(status, "A simulated fault", headers), delay=delay)
        if fault == "drop":
            return SandboxReply(0, b"", {}, delay, "drop")
        stats.billed += 1
        stats.cost_usd += price
        if query and (query in stats.queries or len(stats.queries) < MAX_COUNTED_QUERIES):
            stats.queries[query] = stats.queries.get(query, 0) + 1
        if fault == "hang":
            return SandboxReply(0, b"", {}, delay, "hang")

        def render() -> bytes:
            data = _encode(answer())
            return data[: len(data) // 2] if fault == "garble" else data

        return SandboxReply(200, render() if settings.canned else render, headers, delay)

    def _contents(self, request: SandboxRequest, body: ContentsBody) -> SandboxReply:
        results, statuses = page_results(self._corpus, request.origin, body)
        cost = self.settings.page_price * len(results)
        self.stats.pages += len(results)
        self.stats.cost_usd += cost
        data = _encode(self._envelope(cost) | {"results": results, "statuses": statuses})
        return SandboxReply(200, data, delay=self._gate.work_s(self._random))

    def _envelope(self, cost_usd: float) -> dict[str, object]:
        """With no price it names none, and the client's own `cost` setting applies."""
        return {"requestId": self._request_id()} | ({"costDollars": {"total": cost_usd}} if cost_usd else {})

    def _get(self, path: str) -> SandboxReply:
        if path == "/stats":
            return SandboxReply(200, _encode(self.stats))
        if path in ("/", "/robots.txt"):
            text = _HOME if path == "/" else "User-agent: *\nDisallow: /stats\n"
            return SandboxReply(200, text.encode(), {"content-type": "text/plain; charset=utf-8"})
        if article := self._corpus.article(path):
            self.stats.pages += 1
            return SandboxReply(200, article.html().encode(), {"content-type": "text/html; charset=utf-8"})
        return self._error(404, "No such page")

    def _error(self, status: int, message: str, headers: dict[str, str] | None = None) -> SandboxReply:
        body = {"requestId": self._request_id(), "error": message, "tag": _ERRORS[status]}
        return SandboxReply(status, _encode(body), headers or {}, self.settings.latency)

    def _request_id(self) -> str:
        return f"simulated-{self.stats.requests}-{self.stats.pages}"

    def _draw_fault(self) -> str | None:
        draw = self._random.random()
        for name, share in self._faults.items():
            if (draw := draw - share) < 0:
                return name
        return None
