"""Which reader tries a page first, and which next."""

from collections.abc import Mapping
from typing import NamedTuple

from querymill.stages.pages.settings import DIRECT, DomainClass, PageSettings, Prefer
from querymill.stages.urls import bare_domain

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
