"""One request to a provider, from building it to a verdict on each search in it. It never raises."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import httpx
from msgspec.structs import replace

from querymill.stages.fetch.providers.base import Found, Provider, Search
from querymill.stages.fetch.providers.queues import Receipt
from querymill.stages.fetch.providers.replies import build_request, read_reply
from querymill.stages.http.connections import Connections
from querymill.stages.http.messages import Fault, NoReply, Reply, Request
from querymill.stages.http.redaction import redact, redact_body
from querymill.stages.records import Failure, FailureKind
from querymill.stages.text import printable

T = TypeVar("T")

MAX_MESSAGE = 500
_GATEWAY_TIMEOUTS = (504, 524)  # the search may have run behind the gateway; 524 is Cloudflare's
# The kind of each fault, its words, and whether it may have been billed.
_FAULTS: dict[Fault, tuple[FailureKind, str, bool]] = {
    "unsendable": ("rejected", "the request cannot be built: {error}", False),
    "unreachable": ("network", "cannot connect to {url}: {error}", False),
    "stale": ("network", "the server closed a kept connection: {error}", False),
    "broken": ("network", "the connection broke: {error}", True),
    "timeout": ("timeout", "{error}", True),
    "cut_short": ("bad_response", "{error}", True),
    "undecodable": ("bad_response", "{error}", True),
    "too_large": ("bad_response", "{error}", True),
}


@dataclass(slots=True)
class Exchange(Generic[T]):
    result: Sequence[T | Failure] | Failure
    reply: Reply | None = None
    possibly_billed: bool = False  # the provider may have done the work, though we have no answer
    unreachable: bool = False
    stale: bool = False  # nobody's fault: send it again at once, and it gets a fresh connection

    def tidied(self, secret: str | None) -> "Exchange[T]":
        """With messages that are short, safe to print and free of the key."""

        def tidy(failure: Failure) -> Failure:
            return replace(failure, message=printable(redact(failure.message, secret))[:MAX_MESSAGE])

        if isinstance(self.result, Failure):
            self.result = tidy(self.result)
        else:
            self.result = [tidy(item) if isinstance(item, Failure) else item for item in self.result]
        return self


async def exchange(
    provider: Provider,
    connections: Connections,
    searches: Sequence[Search],
    secret: str | None,
    timeout: float,
    identity: str,
    tags: Sequence[str] = (),
) -> Exchange[Found | Receipt]:
    """`identity` is the same whenever the same rows are sent again; the idempotency key is made from it.

    With `tags`, the searches are submitted to the provider's queue.
    """

    def build() -> Request:
        request = build_request(provider, searches, secret, tags)
        if header := provider.settings.idempotency_header:
            request.headers[header] = hashlib.sha256(identity.encode() + (request.body or b"")).hexdigest()
        return request

    def read(request: Request, reply: Reply) -> Sequence[Found | Receipt | Failure] | Failure:
        return read_reply(provider, request, searches, reply, tags)

    return await send(provider, connections, build, read, secret, timeout)


async def send(
    provider: Provider,
    connections: Connections,
    build: Callable[[], Request],
    read: Callable[[Request, Reply], Sequence[T | Failure] | Failure],
    secret: str | None,
    timeout: float,
) -> Exchange[T]:
    try:
        request = build()
        reply = await connections.exchange(request, timeout)
    except (NoReply, httpx.InvalidURL, ValueError) as error:
        fault = error.fault if isinstance(error, NoReply) else "unsendable"
        kind, words, billed = _FAULTS[fault]
        failure = Failure(kind, words.format(error=error, url=provider.base_url))
        return Exchange(failure, None, billed, unreachable=fault == "unreachable", stale=fault == "stale")

    succeeded = 200 <= reply.status < 300
    reply.body = redact_body(reply.body, secret, 16 if succeeded else 8)
    if link := reply.headers.get("link"):  # a next link is kept as a cursor
        reply.headers = {**reply.headers, "link": redact(link, secret, 8)}
    try:
        result = read(request, reply)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        why = f"HTTP {reply.status}, but not a reply of {provider.kind}'s: {detail}"
        return Exchange(Failure("bad_response", why), reply, possibly_billed=succeeded)
    return Exchange(result, reply, possibly_billed=reply.status in _GATEWAY_TIMEOUTS)
