"""Wikipedia, or any MediaWiki: real results with no key."""

import re
from collections.abc import Sequence
from html import unescape
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import (
    Found,
    Profile,
    ProviderSettings,
    RawHit,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.builtin import BuiltIn, Meaning
from querymill.stages.fetch.providers.failures import describe, words
from querymill.stages.records import Failure, FailureKind
from querymill.stages.text import load_json

_PUBLIC_HOST = re.compile(r"(^|\.)(wik(i[a-z]+|tionary)|mediawiki)\.org$")
_LANGUAGE = re.compile("[a-z]{2,8}")
_EDITIONS = {"nb": "no"}
_TAG = re.compile(r"<[^<>]*>")
_KINDS: dict[str, FailureKind] = {
    "maxlag": "rate_limited",
    "ratelimited": "rate_limited",
    "cirrussearch-too-busy-error": "overloaded",
    "cirrussearch-backend-error": "server",
}


class WikipediaSettings(ProviderSettings, kw_only=True):
    contact: str = ""  # an email address or URL, for the User-Agent


class Wikipedia(BuiltIn):
    kind = "wikipedia"
    Settings = WikipediaSettings
    max_results = 10_000
    page_size = 500
    max_query_length = 300
    meanings = (Meaning("rejected", (403,), advice="Set `contact` to your email address or URL"),)
    profile = Profile(
        base_url="https://en.wikipedia.org",
        needs_key=False,
        free=True,
        rate="10/min",
        max_rate="10/min",
        concurrency=3,
        max_concurrency=3,
        note="Wikipedia allows 200/min instead of 10/min once `contact` is set to your email address or URL.",
    )

    def __init__(self, settings: WikipediaSettings) -> None:
        super().__init__(settings)
        contact = settings.contact
        if contact and not re.fullmatch(r"(?=.*(@|://))[ -'*-~]+", contact):
            raise ConfigError(f"contact is {contact!r}. Give an email address or a URL, in ASCII.")
        agent = f"querymill/{version('querymill')} ({contact or 'no contact given'}) httpx/{version('httpx')}"
        self._headers = {"user-agent": agent}
        if not settings.base_url:
            self.honours = frozenset({"language"})
        if not _PUBLIC_HOST.search(urlsplit(self.base_url).hostname or ""):
            self.profile = Profile(
                base_url=self.profile.base_url, needs_key=False, free=True, own_engine=True
            )
        elif contact:
            self.profile = replace(self.profile, rate="200/min", max_rate="200/min", note="")

    def refuse(self, search: Search) -> str | None:
        language = search.options.language
        if language and not _LANGUAGE.fullmatch(wire.primary(language)):
            return f'there is no Wikipedia in language "{language}"'
        return super().refuse(search)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        search = searches[0]
        size = self.per_page(search.options)
        params = {"maxlag": 5, **self.settings.params} | wire.given(
            action="query",
            list="search",
            format="json",
            formatversion=2,
            srsearch=search.text,
            srlimit=size,
            sroffset=search.page * size,
        )
        return wire.get(f"{self._site(search)}/w/api.php", self._headers | wire.bearer(key), params)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        data = load_json(reply.body)
        if code := words(wire.dig(data, "error", "code")):
            return Failure(
                _KINDS.get(code, "server" if code.startswith("internal_api_error") else "rejected"),
                describe(reply.status, reply.body),
                retry_after=5.0 if code == "maxlag" and "retry-after" not in reply.headers else None,
                specific=code.startswith("cirrussearch-query-too-long"),
            )
        site = self._site(searches[0])
        hits = [_hit(site, page) for page in wire.objects(data, "query", "search")]
        more = wire.dig(data, "continue", "sroffset") is not None
        return [Found(hits, more=more, offered=more)]

    def _site(self, search: Search) -> str:
        language = wire.primary(search.options.language)
        if self.settings.base_url or not _LANGUAGE.fullmatch(language):
            return self.base_url
        return f"https://{_EDITIONS.get(language, language)}.wikipedia.org"


def _hit(site: str, page: dict[str, Any]) -> RawHit:
    title, snippet = page.get("title"), page.get("snippet")
    if not title or not isinstance(title, str):
        return RawHit()
    return RawHit(
        url=f"{site}/wiki/{quote(title.replace(' ', '_'), safe=';@$!*(),/:')}",
        title=title,
        snippet=unescape(_TAG.sub("", snippet)) if isinstance(snippet, str) else None,
        published=page.get("timestamp"),
        id=page.get("pageid"),
    )
