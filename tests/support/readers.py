"""Stand-ins for the web and for paid readers, for tests in virtual time."""

from types import SimpleNamespace

import trio

from querymill.stages.pages.content import Document
from querymill.stages.pages.crawl import Crawl
from querymill.stages.pages.reader import PageReader
from querymill.stages.pages.settings import PageSettings
from querymill.stages.records import Answer, Failure, Hit, Options, Outcome, Query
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
        reply = self.replies.get(hop.url, Failure("unreadable", "HTTP 404") if hop.robots else GOOD)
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

    return SimpleNamespace(kind=kind, price=price, call=call)


def reader_of(web, services=(), trusted=(), **settings):
    settings = PageSettings(**{"allow_private": True, **settings})
    crawl = web and Crawl(settings, web, {}, trusted)
    return PageReader(settings, dict(services), crawl, trusted)
