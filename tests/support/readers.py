"""Stand-ins for the web and for paid readers, for tests in virtual time."""

import trio

from querymill.stages.pages.content import Document, Miss
from querymill.stages.pages.direct import Direct
from querymill.stages.pages.reader import PageReader, Service
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Answer, Hit, Options, Outcome, Query
from support.site import prose

GOOD = Document(prose("tides"), "text/html", "Tides")


class Web:
    """Answers hops from a table. A list gives its replies in turn, and then repeats the last."""

    def __init__(self, replies=(), latency=lambda url: 0):
        self.replies = dict(replies)
        self.latency = latency
        self.hops = []

    def starts(self, prefix=""):
        return [at for at, hop in self.hops if not hop.robots and hop.url.startswith(prefix)]

    async def get(self, hop, sent, landed):
        self.hops.append((trio.current_time(), hop))
        sent()
        await trio.sleep(self.latency(hop.url))
        reply = self.replies.get(hop.url, Miss("HTTP 404", status=404) if hop.robots else GOOD)
        if isinstance(reply, list):
            reply = reply.pop(0) if len(reply) > 1 else reply[0]
        return Document(reply, "text/plain") if isinstance(reply, str) else reply


def service(*results, kind="jina", price=0.001, latency=0, calls=None):
    """A service that gives these results in turn. A string is the page's text, and None is no hit."""
    left = list(results or [prose("rivers")])

    async def call(request):
        if calls is not None:
            calls.append(request)
        await trio.sleep(latency)
        result = left.pop(0) if len(left) > 1 else left[0]
        if result is None or isinstance(result, str):
            hits = [Hit(1, request.url, request.canonical_url, "", "Rivers", text=result)] if result else []
            result = Answer(kind, request.url, hits)
        cost = price if isinstance(result, Answer) else 0.0
        return Outcome(Query("q", request.url, Options()), result, cost_usd=cost)

    return Service(kind, price, call)


def reader_of(web, services=(), trusted=(), **settings):
    settings = PageSettings(**{"allow_private": True, **settings})
    direct = web and Direct(settings, lambda hop: web, {}, trusted)
    return PageReader(settings, dict(services), direct, trusted)
