"""Semantic dedup, joined to the pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import trio

from querymill.config.settings import Settings
from querymill.stages.dedup import FindSimilar
from querymill.stages.identity import options_key, search_key
from querymill.stages.records import Query, UrlQuery
from querymill.stages.urls import as_url


@contextmanager
def open_similar(settings: Settings, scratch: Path, folder: Path | None) -> Iterator[FindSimilar | None]:
    if not settings.config.similar.enabled:
        yield None
        return
    from querymill.sinks.folder.parts import scan
    from querymill.stages.similar.index import SimilarIndex

    async def find(queries: Sequence[Query]) -> list[str | None]:
        items = [(q.text, options_key(q.options), q.key) for q in queries if not isinstance(q, UrlQuery)]
        matches = dict(zip(items, await trio.to_thread.run_sync(index.match, items), strict=True))
        return [matches.get((q.text, options_key(q.options), q.key)) for q in queries]

    with closing(SimilarIndex(settings.config.similar, scratch)) as index:
        columns = ["query", "search_key", "status", "source"]
        for rows in scan(folder, "queries", columns) if folder else ():
            # A row's own options are not stored; its key tells whether it had the run's.
            index.remember(
                [
                    (text, options_key(settings.options), key)
                    for text, key, status, source in zip(*rows.to_pydict().values(), strict=True)
                    if status != "failed" and source in ("provider", "cache") and not as_url(text)
                    if key == search_key(text, settings.options)
                ]
            )
        yield find
