"""Crossref: the works that publishers have registered a DOI for. It finds some work for nearly any text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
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
from querymill.stages.fetch.providers.failures import ErrorRule
from querymill.stages.text import load_json

_FIELDS = "DOI,URL,title,subtitle,abstract,issued,author,container-title,score"  # whole records are large
_END_OF_PARAGRAPH = re.compile(r"(?=</(jats:)?(p|title|sec)>)")


class Crossref(Provider):
    kind = "crossref"
    Settings = ContactSettings
    honours = wire.DATES
    max_results = 10_000
    page_size = 1000
    beside_hits = ()
    # Its limits shift, and each reply states them, so the rate is "auto" from the lowest that is published.
    profile = Profile(
        base_url="https://api.crossref.org",
        key_envs=("CROSSREF_API_KEY",),
        needs_key=False,
        free=True,
        lowest_rate="1/s",
        concurrency=1,
        note="Crossref allows 3/s instead of 1/s once `contact` is set to your email address.",
    )

    def __init__(self, settings: ContactSettings) -> None:
        super().__init__(settings)
        self._agent = settings.user_agent()
        self._mailto = "" if "://" in settings.contact else settings.contact
        # The query is free text, so it is never what fails validation.
        self.error_rules = [ErrorRule("misconfigured", code="validation-failure", advice="Check `params`.")]
        if not self.keyless:  # a subscriber
            self.profile = replace(self.profile, lowest_rate="3/s", concurrency=16, note="")
            return
        advice = "Crossref has blocked this client. Set `contact` to your email address, and try later."
        self.error_rules.append(ErrorRule("misconfigured", (403,), advice=advice))
        if self._mailto:
            self.profile = replace(self.profile, lowest_rate="3/s", concurrency=3, note="")

    def limit_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        """Where a proxy has dropped them, the published limit stands in, so that it is not probed past."""
        if self.settings.rate or not self.profile.lowest_rate:
            return headers
        published = self.profile.lowest_rate.removesuffix("/s")
        return {"x-rate-limit-limit": published, "x-rate-limit-interval": "1s", **headers}

    def credentials(self, key: str | None) -> dict[str, str]:
        return {"user-agent": self._agent} | ({"crossref-plus-api-token": f"Bearer {key}"} if key else {})

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        search, options, params = searches[0], searches[0].options, self.settings.params
        days = {"from-pub-date": options.start_date, "until-pub-date": options.end_date}
        asked = {"query.bibliographic": search.text} | wire.given(
            rows=self.per_page(options),
            offset=search.page * self.per_page(options),
            filter=wire.filters(params.get("filter"), days),
            mailto=self._mailto,
        )
        return self.get("/works", key, {"select": _FIELDS} | params | asked)

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        search, data = searches[0], load_json(reply.body)
        hits = [_hit(work) for work in wire.objects(data, "message.items")]
        seen = search.page * self.per_page(search.options) + len(hits)
        more = bool(hits) and seen < (wire.amount(wire.pick(data, "message.total-results")) or 0)
        return [Found(hits, more=more, offered=more)]


def _hit(work: dict[str, Any]) -> RawHit:
    title, subtitle = (_line(wire.pick(work, f"{name}.0")) for name in ("title", "subtitle"))
    if title and subtitle and subtitle.casefold() not in title.casefold():
        title = f"{title}{' ' if title.endswith((':', '?', '!', '.')) else ': '}{subtitle}"
    day = [part for part in wire.items(work, "issued.date-parts.0") if type(part) is int]
    authors = [
        " ".join(part for name in ("given", "family", "name") if type(part := wire.pick(author, name)) is str)
        for author in wire.items(work, "author")
    ]
    return RawHit(
        work.get("URL"),
        title,
        _line(work.get("abstract")),
        published="{:04}-{:02}-{:02}".format(*day) if len(day) == 3 else None,  # a year alone is in `extra`
        score=work.get("score"),
        id=work.get("DOI"),
        extra=wire.paper(
            work.get("DOI"), day[0] if day else None, authors, wire.pick(work, "container-title.0")
        ),
    )


def _line(markup: object) -> str | None:
    """Titles and abstracts come as JATS or HTML."""
    if type(markup) is not str:
        return None
    return " ".join(str(wire.plain_text(_END_OF_PARAGRAPH.sub(" ", markup))).split())
