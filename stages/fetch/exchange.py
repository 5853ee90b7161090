"""One request to a provider, from building it to a verdict on each search in it. It never raises."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, quote_plus

import httpx
import trio
from msgspec.structs import replace

from querymill.stages.fetch.providers.base import Found, Provider, Reply, Search
from querymill.stages.http.body import TooLarge
from querymill.stages.http.causes import root_cause
from querymill.stages.http.connections import Connections
from querymill.stages.records import Failure
from querymill.stages.text import printable

MAX_MESSAGE = 500
_NOT_SENT = (httpx.ConnectError, httpx.ProxyError, httpx.UnsupportedProtocol)


@dataclass(slots=True)
class Exchange:
    result: Sequence[Found | Failure] | Failure
    reply: Reply | None = None
    possibly_billed: bool = False  # the provider may have done the work, though we have no answer
    unreachable: bool = False

    def tidied(self, secret: str | None) -> "Exchange":
        """With messages that are short, safe to print and free of the key."""

        def tidy(failure: Failure) -> Failure:
            return replace(failure, message=printable(redact(failure.message, secret))[:MAX_MESSAGE])

        if isinstance(self.result, Failure):
            self.result = tidy(self.result)
        else:
            self.result = [tidy(item) if isinstance(item, Failure) else item for item in self.result]
        return self


def redact(text: str, secret: str | None, shortest: int = 4) -> str:
    """Hide a key. One shorter than `shortest` is too likely to be an ordinary word to be replaced."""
    if secret and len(secret) >= shortest:
        for form in (secret, quote(secret, safe=""), quote_plus(secret), secret.replace("/", "\\/")):
            text = text.replace(form, "[key]")
    return text


async def exchange(
    provider: Provider,
    connections: Connections,
    searches: Sequence[Search],
    secret: str | None,
    timeout: float,
    identity: str,
) -> Exchange:
    """`identity` is the same whenever the same rows are sent again; the idempotency key is made from it."""
    try:
        request = provider.request(searches, secret)
        if header := provider.settings.idempotency_header:
            request.headers[header] = hashlib.sha256(identity.encode() + (request.body or b"")).hexdigest()
        with trio.fail_after(timeout):
            reply = await connections.exchange(request)
    except trio.TooSlowError:
        return Exchange(Failure("timeout", f"no whole reply within {timeout:g} s"), possibly_billed=True)
    except _NOT_SENT as error:
        why = f"cannot connect to {provider.base_url}: {root_cause(error)}"
        return Exchange(Failure("network", why), unreachable=True)
    except (httpx.InvalidURL, httpx.LocalProtocolError, ValueError) as error:
        return Exchange(Failure("rejected", f"the request cannot be built: {error}"))
    except (TooLarge, httpx.DecodingError) as error:
        return Exchange(Failure("bad_response", str(error)), possibly_billed=True)
    except (httpx.HTTPError, OSError) as error:
        why = f"the connection broke: {root_cause(error)}"
        return Exchange(Failure("network", why), possibly_billed=True)

    succeeded = 200 <= reply.status < 300
    if secret and secret[:8].encode() in reply.body:
        text = reply.body.decode(errors="surrogateescape")
        reply.body = redact(text, secret, 16 if succeeded else 8).encode(errors="surrogateescape")
    try:
        result = provider.decode(searches, reply) if succeeded else provider.classify(reply)
        if not isinstance(result, Failure) and len(result) != len(searches):
            raise ValueError(f"{len(result)} answers to {len(searches)} searches")
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        why = f"HTTP {reply.status}, but not a reply of {provider.kind}'s: {detail}"
        return Exchange(Failure("bad_response", why), reply, possibly_billed=succeeded)
    return Exchange(result, reply)
