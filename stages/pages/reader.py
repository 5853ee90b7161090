"""Reading one page: the readers in their order, until one gives content.

A reader is the direct crawl or a paid service. The order depends on the class of the page's domain.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import NamedTuple
from urllib.parse import urlsplit

import trio
from msgspec.structs import asdict, replace

from querymill.stages.dedup import Caller, SingleFlight
from querymill.stages.errors import ConfigError
from querymill.stages.fetch.fetcher import Fetcher
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.sending import Context
from querymill.stages.pages import guard, walls
from querymill.stages.pages.backlog import Turn
from querymill.stages.pages.content import Document, count_tokens, unreadable
from querymill.stages.pages.crawl import Crawl
from querymill.stages.pages.download import Downloader
from querymill.stages.pages.settings import DIRECT, DomainClass, PageSettings, Prefer
from querymill.stages.records import (
    Deferral,
    Failure,
    Options,
    Outcome,
    Page,
    PageRequest,
    ReaderTry,
    UrlQuery,
)
from querymill.stages.text import printable
from querymill.stages.urls import bare_domain, canonical, origin_of

JINA, FIRECRAWL, TAVILY, EXA = "jina", "firecrawl-scrape", "tavily-extract", "exa-contents"


def _class(domains: str, *order: str) -> DomainClass:
    return DomainClass(domains.split(), list(order))


CLASSES = {
    "docs": _class(
        "docs.* developer.* github.com github.io githubusercontent.com gitlab.com readthedocs.io docs.rs "
        "pkg.go.dev learn.microsoft.com wikipedia.org arxiv.org",
        *(DIRECT, JINA, EXA, TAVILY, FIRECRAWL),
    ),
    "news": _class(
        "news.* finance.* apnews.com bbc.com bbc.co.uk bloomberg.com cnbc.com cnn.com economist.com "
        "forbes.com ft.com marketwatch.com nytimes.com reuters.com theguardian.com washingtonpost.com "
        "wsj.com",
        *(DIRECT, TAVILY, EXA, FIRECRAWL, JINA),
    ),
    "forums": _class(
        "forum.* forums.* discuss.* community.* news.ycombinator.com lobste.rs reddit.com quora.com "
        "stackoverflow.com stackexchange.com serverfault.com superuser.com askubuntu.com",
        *(JINA, DIRECT, FIRECRAWL, TAVILY, EXA),
    ),
    "difficult": _class(
        "facebook.com instagram.com linkedin.com medium.com tiktok.com twitter.com x.com youtube.com "
        "glassdoor.com indeed.com tripadvisor.com mp.weixin.qq.com zhihu.com",
        *(FIRECRAWL, JINA, EXA, TAVILY, DIRECT),
    ),
}

# Readers that answer from an index or a plain download come before those that drive a browser.
_QUICKEST = (EXA, DIRECT, TAVILY, JINA, FIRECRAWL)


class Candidate(NamedTuple):
    kind: str
    price: float


class Order:
    """Orders the configured readers for a domain."""

    def __init__(self, settings: PageSettings, readers: Mapping[str, Candidate]) -> None:
        self._readers = readers
        self._orders: dict[str, list[str]] = {}
        self._classes: dict[str, str] = {}
        # The user's classes come last, so that they win a domain that both name.
        for name, given in [*CLASSES.items(), *settings.classes.items()]:
            if given.order is not None:
                self._orders[name] = given.order
            if given.domains is not None:
                self._classes = {domain: owner for domain, owner in self._classes.items() if owner != name}
                for domain in given.domains:
                    key = domain.lower() if domain.endswith(".*") else bare_domain(domain)
                    self._classes[key or domain] = name

    def classify(self, domain: str) -> str | None:
        """The class of the longest matching domain, or else of the first label."""
        labels = domain.split(".")
        keys = [*(".".join(labels[start:]) for start in range(len(labels))), f"{labels[0]}.*"]
        return next((self._classes[key] for key in keys if key in self._classes), None)

    def readers(self, domain: str, prefer: Prefer | None) -> list[str]:
        wanted = self._orders.get(self.classify(domain) or "", [])
        names = self._sorted(list(self._readers), wanted)
        if prefer == "cost":
            names.sort(key=lambda name: self._readers[name].price)
        elif prefer == "speed":
            # Where direct fetching is the last resort it mostly fails, which is not quick.
            hopeless = len(wanted) > 1 and wanted[-1] == DIRECT
            names = self._sorted(names, [kind for kind in _QUICKEST if not (hopeless and kind == DIRECT)])
        return names

    def _sorted(self, names: list[str], wanted: list[str]) -> list[str]:
        def place(name: str) -> int:
            known = (name, self._readers[name].kind)
            return next((index for index, entry in enumerate(wanted) if entry in known), len(wanted))

        return sorted(names, key=place)


class _Call(Caller[Outcome]):
    def __init__(self, page: PageRequest) -> None:
        super().__init__(page.priority)
        url, query_id = page.canonical_url, page.query_id or ""
        self.query = UrlQuery(
            query_id, page.url, Options(), url, priority=page.priority, tenant=page.tenant, url=url
        )


class Service:
    """A paid reader. Its calls go through the same limiter and budget as searches."""

    def __init__(self, lane: Lane, context: Context, price: float) -> None:
        self.kind = lane.provider.kind
        self.price = price  # US dollars a page
        self._flights = flights = SingleFlight[_Call]()
        self.fetcher = Fetcher(
            [lane], context, self._land, lambda query: flights.demand(query.key), single_try=True
        )

    async def call(self, request: PageRequest) -> Outcome:
        """Make one attempt, or take over the one that an earlier caller has left in flight."""
        key, call = request.canonical_url, _Call(request)
        if self._flights.join(key, call):
            ref = (
                (request.provider, request.provider_id) if request.provider and request.provider_id else None
            )
            self.fetcher.submit([call.query], ref)
        else:
            self.fetcher.promote(self._flights[key][0].query)
        return await call.result()

    def _land(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            for call in self._flights.pop(outcome.query.key):
                call.give(outcome)


FIRST_ATTEMPTS = 2
FALLBACK_ATTEMPTS = 2  # for all the other readers together

_PASSING = ("network", "rate_limited", "overloaded", "server", "bad_response", "timeout")


class PageReader:
    """Reads pages for any number of concurrent callers. Made by `open_reader`."""

    def __init__(
        self,
        settings: PageSettings,
        services: Mapping[str, Service],
        crawl: Crawl | None,
        trusted: Collection[str] = (),
    ) -> None:
        self.settings = settings
        self.services = services
        # A page that one run was allowed to read is not handed to a run that is not.
        self.cache_scope = f"page {settings.allow_private} {bool(trusted)} {settings.min_length}"
        self._crawl = crawl
        self._trusted = trusted
        self._resolver = guard.Resolver()
        readers = {DIRECT: Candidate(DIRECT, 0.0)} if crawl else {}
        readers |= {name: Candidate(service.kind, service.price) for name, service in services.items()}
        if not readers:
            raise ConfigError('[pages] readers leaves nothing to read pages with. Add "direct" or a service.')
        listed = {name: readers[name] for name in settings.readers or () if name in readers}
        self._order = Order(settings, listed | readers)

    async def read(
        self, request: PageRequest, *, prefer: Prefer | None = None, turn: Turn | None = None
    ) -> Page | Deferral:
        """Return the page, read or failed, or the reason why it should be tried again another time."""
        await trio.lowlevel.checkpoint()
        page = Page(request.url, request.canonical_url, "failed")
        if (found := canonical(request.canonical_url)) is None:
            page.error = "not an http(s) URL"
            return page
        url, domain = found
        first, *fallbacks = self._order.readers(domain, prefer or self.settings.prefer)
        waiting = turn.waiting if turn else nullcontext
        name, deferral = first, None
        tries = spent = 0  # by this reader, and by all the fallbacks
        while True:
            if turn and (name != DIRECT or origin_of(url) in self._trusted):
                turn.leave_host()
            if self._crawl and name == DIRECT:
                result = await self._crawl.read(url, self._order.classify(domain) == "forums", waiting)
            else:
                result = await self._ask(self.services[name], request, url, page)
            if isinstance(result, Document):
                tokens = count_tokens(result.text)
                return replace(page, status="ok", service=name, length_tokens=tokens, **asdict(result))
            if isinstance(result, Deferral):
                if name == DIRECT:  # our own machinery is down, which is no reason to start paying
                    return result
                deferral = deferral or result
                page.tried.append(ReaderTry(name, f"not asked: {result.message}"))
            else:
                page.tried.append(ReaderTry(name, printable(result.message)[:500]))
                if result.kind == "refused":
                    deferral = None
                    break
                tries += 1
                spent += name != first
                if spent == FALLBACK_ATTEMPTS:
                    break
                if _again(result, is_first=name == first, others=bool(fallbacks)) and tries < FIRST_ATTEMPTS:
                    with waiting():
                        await trio.sleep(self.settings.cooldown)
                    continue
            if not fallbacks:
                break
            name, tries = fallbacks.pop(0), 0
        page.error = "; ".join(dict.fromkeys(f"{tried.service}: {tried.reason}" for tried in page.tried))
        return deferral or page

    async def _ask(
        self, service: Service, request: PageRequest, url: str, page: Page
    ) -> Document | Failure | Deferral:
        host = urlsplit(url).hostname or ""
        guarded = not (self.settings.allow_private or origin_of(url) in self._trusted)
        if guarded and await self._resolver.looks_private(host):
            return guard.refusal(host)
        # A service may parse an odd URL differently from the guard, and has no business with a password.
        plain = request.url.startswith(f"{origin_of(url)}/") or request.url == origin_of(url)
        outcome = await service.call(request if plain else replace(request, url=url))
        page.cost_usd += outcome.cost_usd
        result = outcome.result
        if isinstance(result, Failure) and (result.specific or result.kind not in _PASSING):
            return unreadable(result.message)
        if isinstance(result, Failure | Deferral):
            return result
        if not result.hits:
            return unreadable("no text")
        hit = result.hits[0]
        text = (hit.text or "").strip()
        if fault := walls.fault(text, hit.title, self.settings.min_length):
            return unreadable(fault)
        return Document(text, "text/markdown", hit.title, hit.published_at)


def _again(failure: Failure, *, is_first: bool, others: bool) -> bool:
    """Whether the same reader is the best use of the next attempt."""
    return (failure.kind == "network" and is_first) or (failure.kind in _PASSING and not others)


@asynccontextmanager
async def open_reader(
    settings: PageSettings,
    services: Mapping[str, Service],
    *,
    direct: bool = True,
    aliases: Mapping[str, str] = {},
    trusted: Collection[str] = (),
) -> AsyncIterator[PageReader]:
    """Open a reader. Its processes start when the first page needs them, and end with the block.

    `aliases` maps an origin to the one that serves it. Those and the `trusted` origins are exempt from
    the guard and from pacing, and are always fetched from this machine.
    """
    served = {_origin(name): _origin(live) for name, live in aliases.items()}
    exempt = {*map(_origin, trusted), *served, *served.values()}
    async with AsyncExitStack() as stack:
        crawl = None
        if direct:
            local = Downloader(settings, settings.worker_count)
            stack.push_async_callback(local.aclose)
            elsewhere = None
            if settings.cluster:
                from querymill.stages.pages.cluster import open_cluster

                elsewhere = (await stack.enter_async_context(open_cluster(settings))).follow
            crawl = Crawl(settings, local, served, exempt, elsewhere)
        yield PageReader(settings, services, crawl, exempt)


def _origin(url: str) -> str:
    if (found := canonical(url)) is None:
        raise ConfigError(f"{url!r} is not an http(s) origin")
    return origin_of(found[0])
