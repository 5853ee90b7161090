"""Semantic Scholar: papers. The type "match" gives only the paper with that title, or nothing."""

import re
from collections.abc import Sequence
from typing import Any

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Found, Profile, Provider, RawHit, Reply, Request, Search
from querymill.stages.text import load_json

_FIELDS = "url,title,abstract,publicationDate,year,externalIds,authors,venue"  # or only the title comes
_HYPHEN = re.compile("[-\u2010\u2011]")  # a hyphenated term matches nothing


class SemanticScholar(Provider):
    kind = "semanticscholar"
    honours = wire.DATES | {"type"}
    types = ("match",)
    max_results = 1000
    page_size = 100
    key_header = "x-api-key"
    beside_hits = ()
    profile = Profile(
        base_url="https://api.semanticscholar.org",
        key_envs=("SEMANTIC_SCHOLAR_API_KEY", "S2_API_KEY"),
        needs_key=False,
        free=True,
        rate="1/s",
        concurrency=4,
        note="Callers with no key share one limit, and are often refused. A key is free.",
    )

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        search, options = searches[0], searches[0].options
        params = {"fields": _FIELDS} | self.settings.params
        params["query"] = " ".join(_HYPHEN.sub(" ", search.text).split())
        if options.start_date or options.end_date:
            params["publicationDateOrYear"] = f"{options.start_date or ''}:{options.end_date or ''}"
        if options.type == "match":
            return self.get("/graph/v1/paper/search/match", key, params)
        size = self.per_page(options)
        return self.get(
            "/graph/v1/paper/search", key, params | wire.given(limit=size, offset=search.page * size)
        )

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found]:
        data = load_json(reply.body)
        none = wire.pick(data, "total") == 0 and wire.pick(data, "data") is None
        hits = [] if none else [_hit(paper) for paper in wire.objects(data, "data")]
        more = bool(hits) and data.get("next") is not None
        return [Found(hits, more=more, offered=more)]

    def declares_empty(self, reply: Reply) -> bool:
        return reply.status == 404 and b"Title match not found" in reply.body


def _hit(paper: dict[str, Any]) -> RawHit:
    paper_id, authors = paper.get("paperId"), wire.items(paper, "authors.*.name")
    return RawHit(
        paper.get("url") or (type(paper_id) is str and f"https://www.semanticscholar.org/paper/{paper_id}"),
        paper.get("title"),
        paper.get("abstract"),
        published=paper.get("publicationDate"),
        score=paper.get("matchScore"),
        id=paper_id,
        extra=wire.paper(wire.pick(paper, "externalIds.DOI"), paper.get("year"), authors, paper.get("venue")),
    )
