"""Wikipedia, or any MediaWiki: real results with no key."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from msgspec.structs import replace

from querymill.stages.fetch.providers import fitting, wire
from querymill.stages.fetch.providers.base import (
    ContactSettings,
    Found,
    Profile,
    Provider,
    RawHit,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.failures import ErrorRule, describe, words
from querymill.stages.records import Failure, FailureKind
from querymill.stages.text import load_json

_PUBLIC_HOST = re.compile(r"(^|\.)(wik(i[a-z]+|tionary)|mediawiki)\.org$")
_LANGUAGE = re.compile("[a-z]{2,8}")
_EDITIONS = {"nb": "no"}
_USUAL_SCRIPT, _OTHER_SCRIPT = "/w/api.php", "/api.php"
_KINDS: dict[str, FailureKind] = {
    "maxlag": "rate_limited",
    "ratelimited": "rate_limited",
    "cirrussearch-too-busy-error": "overloaded",
    "cirrussearch-backend-error": "server",
}


class Wikipedia(Provider):
    kind = "wikipedia"
    Settings = ContactSettings
    max_results = 10_000
    page_size = 500
    max_query_length = 300
    beside_hits = ("query.general",)
    error_rules = (ErrorRule("rejected", (403,), advice="Set `contact` to your email address or URL"),)
    profile = Profile(
        base_url="https://en.wikipedia.org",
        needs_key=False,
        free=True,
        rate="10/min",
        max_rate="10/min",
        concurrency=3,
        max_concurrency=3,
        verified=True,
        note="Wikipedia allows 200/min instead of 10/min once `contact` is set to your email address or URL.",
    )

    def __init__(self, settings: ContactSettings) -> None:
        super().__init__(settings)
        self._headers = {"user-agent": settings.user_agent()}
        self._script = "" if self.base_url.endswith("api.php") else _USUAL_SCRIPT
        self._script_found = False
        if not settings.base_url:
            self.honours = frozenset({"language"})
        if not _PUBLIC_HOST.search(urlsplit(self.base_url).hostname or ""):
            self.profile = Profile(
                base_url=self.profile.base_url, needs_key=False, free=True, own_engine=True
            )
        elif settings.contact:
            self.profile = replace(self.profile, rate="200/min", max_rate="200/min", note="")

    def refuse(self, search: Search) -> str | None:
        language = search.options.language
        if language and not _LANGUAGE.fullmatch(fitting.primary(language)):
            return f'there is no Wikipedia in language "{language}"'
        return super().refuse(search)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        search = searches[0]
        size = self.per_page(search.options)
        params = {"maxlag": 5, "srwhat": "text", **self.settings.params} | wire.given(
            action="query",
            list="search",
            format="json",
            formatversion=2,
            srsearch=search.text,
            srlimit=size,
            sroffset=search.page * size,
            meta=self.profile.own_engine and "siteinfo",  # which says where its articles are
        )
        return wire.get(self._site(search) + self._script, self._headers | wire.bearer(key), params)

    def moves_from(self, request: Request) -> bool:
        """Wikimedia has the API under /w/, and a wiki that was installed with the defaults does not."""
        usual = request.url.startswith(self.base_url + _USUAL_SCRIPT)
        if usual and self.profile.own_engine and not self._script_found:
            self._script = _OTHER_SCRIPT
        return usual and self._script == _OTHER_SCRIPT

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found] | Failure:
        data = load_json(reply.body)
        if code := words(wire.pick(data, "error.code")):
            return Failure(
                _KINDS.get(code, "server" if code.startswith("internal_api_error") else "rejected"),
                describe(reply.status, reply.body),
                retry_after=5.0 if code == "maxlag" and "retry-after" not in reply.headers else None,
                specific=code.startswith("cirrussearch-query-too-long"),
            )
        site = self._site(searches[0]).removesuffix(_OTHER_SCRIPT)
        path = wire.pick(data, "query.general.articlepath")
        articles = urljoin(site, path) if type(path) is str and "$1" in path else f"{site}/wiki/$1"
        hits = [_hit(articles, page) for page in wire.objects(data, "query.search")]
        self._script_found = True
        more = wire.pick(data, "continue.sroffset") is not None
        return [Found(hits, more=more, offered=more)]

    def _site(self, search: Search) -> str:
        language = fitting.primary(search.options.language)
        if self.settings.base_url or not _LANGUAGE.fullmatch(language):
            return self.base_url
        return f"https://{_EDITIONS.get(language, language)}.wikipedia.org"


def _hit(articles: str, page: dict[str, Any]) -> RawHit:
    """`articles` is the address of any article, with "$1" for its title."""
    title = page.get("title")
    if not title or not isinstance(title, str):
        return RawHit()
    url = articles.replace("$1", quote(title.replace(" ", "_"), safe=";@$!*(),/:"))
    snippet = wire.plain_text(page.get("snippet"))
    return RawHit(url, title, snippet, published=page.get("timestamp"), id=page.get("pageid"))
