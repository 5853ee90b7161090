"""Exa's request and reply bodies, from the provider's side."""

from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from querymill.sandbox.corpus import Corpus, Preview
from querymill.stages.urls import bare_domain, within


class _Text(Struct, rename="camel"):
    max_characters: Annotated[int, Meta(ge=1)] | None = None


class Contents(Struct, rename="camel"):
    """What to send of each page."""

    text: bool | _Text = False
    highlights: bool | dict[str, Any] = False


class SearchBody(Struct, rename="camel"):
    """POST /search. Other fields, such as `type`, are accepted and change nothing."""

    query: Annotated[str, Meta(pattern=r"\S")]
    num_results: Annotated[int, Meta(ge=1, le=100)] = 10
    include_domains: Annotated[list[str], Meta(max_length=1200)] = []
    exclude_domains: Annotated[list[str], Meta(max_length=1200)] = []
    start_published_date: str | None = None
    end_published_date: str | None = None
    contents: Contents | None = None

    def __post_init__(self) -> None:
        self.start_published_date = _day(self.start_published_date)
        self.end_published_date = _day(self.end_published_date)


class ContentsBody(Contents):
    """POST /contents."""

    urls: Annotated[list[str], Meta(max_length=100)] = []
    ids: Annotated[list[str], Meta(max_length=100)] = []

    def __post_init__(self) -> None:
        if bool(self.urls) == bool(self.ids):
            raise ValueError("give either urls or ids")
        if self.highlights is False and self.text is False:
            self.text = True


def search(corpus: Corpus, origin: str, body: SearchBody) -> list[dict[str, Any]]:
    """The `results` of a search."""
    if body.include_domains and not _listed(origin, body.include_domains):
        return []
    if body.exclude_domains and _listed(origin, body.exclude_domains):
        return []
    found = corpus.search(body.query, body.num_results, body.start_published_date, body.end_published_date)
    return [_result(corpus, origin, preview, body.contents) for preview in found]


def contents(
    corpus: Corpus, origin: str, body: ContentsBody
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The `results` and `statuses` for some pages. The sandbox reads no page but its own."""
    results, statuses = [], list[dict[str, Any]]()
    for url in body.urls or body.ids:
        if url.startswith(origin + "/") and (article := corpus.article(urlsplit(url).path)):
            results.append(_result(corpus, origin, article.preview, body) | {"id": url})
            statuses.append({"id": url, "status": "success", "source": "cached"})
        else:
            error = {"tag": "CRAWL_NOT_FOUND", "httpStatusCode": 404}
            statuses.append({"id": url, "status": "error", "error": error})
    return results, statuses


def _result(corpus: Corpus, origin: str, preview: Preview, wanted: Contents | None) -> dict[str, Any]:
    url = origin + preview.path
    result: dict[str, Any] = {"id": url, "url": url, "title": preview.title}
    if preview.published:
        result["publishedDate"] = f"{preview.published}T00:00:00.000Z"
    if wanted and wanted.highlights is not False:
        result["highlights"] = [preview.highlight]
    if wanted and wanted.text and (article := corpus.article(preview.path)):
        result["text"] = article.text()[: None if wanted.text is True else wanted.text.max_characters]
    return result


def _listed(origin: str, domains: list[str]) -> bool:
    return within(bare_domain(origin) or "", filter(None, map(bare_domain, domains)))


def _day(text: str | None) -> str | None:
    return None if text is None else datetime.fromisoformat(text).date().isoformat()
