"""What an existing folder means for the next run into it."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from querymill.config.settings import Settings
from querymill.runs.ids import ANSWERED, EMPTY, FAILED, NOT_DONE
from querymill.runs.workspace import Workspace
from querymill.sinks.folder.catalog import read_catalog
from querymill.sinks.folder.database import connect, select_parts
from querymill.sinks.folder.parts import parts, scan
from querymill.sinks.folder.writer import Folder
from querymill.stages.errors import UsageError
from querymill.stages.identity import from_id
from querymill.stages.records import Options, PageRequest, Query, UrlQuery
from querymill.stages.text import storable
from querymill.stages.urls import as_url

_UNREAD = """
SELECT url, canonical_url, results.provider, provider_id, priority, tenant, query_id
FROM results JOIN queries USING (query_id)
ANTI JOIN (FROM pages WHERE status = 'ok' OR NOT $retry_failed) USING (canonical_url)
WHERE rank <= $top AND ($trial::VARCHAR[] IS NULL OR query_id IN (SELECT unnest($trial::VARCHAR[])))
"""
_NUMBER = "xor(('0x' || {})::UBIGINT, 9223372036854775808::UBIGINT)"  # the bits of `identity.from_id`
_FINISHED = f"""
SELECT {_NUMBER.format("query_id")},
       CASE status WHEN 'failed' THEN {FAILED} WHEN 'empty' THEN {EMPTY} ELSE {ANSWERED} END AS state,
       {_NUMBER.format("coalesce(nullif(search_key[:16], ''), '0')")},
       CASE WHEN source IN ('provider', 'cache') THEN part ELSE 0 END
FROM rows
"""
# An empty answer is not believed if a later canary failed too.
_EMPTY_AT = """
SELECT query_id, list(provider)
FROM (
    SELECT unnest(empty_query_ids) AS query_id, provider FROM attempts
    LEFT JOIN (
        SELECT provider, max(started_at) AS doubted_at FROM attempts
        WHERE purpose = 'probe' AND outcome <> 'ok' GROUP BY ALL
    ) USING (provider)
    WHERE doubted_at IS NULL OR started_at > doubted_at
) GROUP BY ALL
"""
_KNOWN_GOOD = """
SELECT provider, unnest(arg_max(sent_query, finished_at, 3)) FROM ({})
WHERE status = 'ok' AND source IN ('provider', 'cache') AND sent_query NOT LIKE '%://%' GROUP BY provider
"""
_LATEST_PARTS = 16


def load(work: Workspace, *, retry_empty: bool) -> None:
    """Fill the scratch files from the parts, so that they cannot disagree with them."""
    folder, empty_at = work.folder.path, work.ids.empty_at
    with connect(folder, small=True) as db:
        db.execute(f"CREATE VIEW rows AS {select_parts(folder, 'queries', parts(folder, 'queries'))}")
        for batch in db.sql(_FINISHED).to_arrow_reader(50_000):
            ids, states, keys, holders = (np.from_dlpack(column).astype(np.int64) for column in batch.columns)
            work.ids.load(ids, states)
            held = (holders > 0) & ((states == ANSWERED) | (states == EMPTY) & (not retry_empty))
            work.answers.load(keys[held], holders[held])
        db.execute(_EMPTY_AT)
        while not retry_empty and (found := db.fetchmany(20_000)):
            done = work.ids.get(np.array([from_id(query_id) for query_id, _ in found]))
            empty_at |= {query_id: tuple(names) for query_id, names in compress(found, done == NOT_DONE)}


def known_good(
    folder: Folder, options: Options, names: Collection[str] | None = None
) -> list[tuple[str, Query]]:
    """The latest few searches that each provider answered with hits, to serve as canaries.

    Older parts are left unread once there are some for each of `names`.
    """
    every = parts(folder.path, "queries")
    with connect(folder.path, small=True) as db:
        for paths in (every[-_LATEST_PARTS:], every):
            found = db.execute(_KNOWN_GOOD.format(select_parts(folder.path, "queries", paths))).fetchall()
            if paths == every or (names is not None and dict(found).keys() >= set(names)):
                break
    return [(provider, Query("", text, options)) for provider, text in found if not as_url(text)]


def _search_options(settings: Settings) -> dict[str, Any]:
    """What the rows of one folder must have in common. The chain itself may change."""
    options: dict[str, Any] = msgspec.structs.asdict(settings.options)
    options |= {f"providers.{each.name}": each.search_settings for each in settings.chain}
    if settings.chain:
        options["simulated provider"] = any(each.simulated for each in settings.chain)
    return _as_stored(options)


def _as_stored(options: dict[str, Any]) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(options), type=dict[str, Any])


def providers_used(folder: Folder) -> set[str]:
    """Those in the chain of any run so far."""
    names = folder.manifest.get("options", {})
    return {name.removeprefix("providers.") for name in names if name.startswith("providers.")}


def keep_options(folder: Folder, settings: Settings) -> None:
    folder.describe({"options": folder.manifest.get("options", {}) | _search_options(settings)})


def keep_place(folder: Folder, listed_at: Path) -> None:
    """Note where the list is, so that no export overwrites it. Either may move, or both together."""
    places = [str(listed_at)]
    with suppress(ValueError):  # another drive
        places.append(os.path.relpath(listed_at, folder.path.resolve()))
    folder.describe({"list": list(map(storable, places))})


def check_options(folder: Folder, settings: Settings, shown_as: Path | None = None) -> None:
    if before := folder.manifest.get("options", {}):  # an option that is newer than the folder was not set
        before = _as_stored(msgspec.structs.asdict(Options())) | before
    changed = [
        f"{name} was {_shown(before[name])} and is now {_shown(value)}"
        for name, value in _search_options(settings).items()
        if before.get(name, value) != value
    ]
    if changed and len(parts(folder.path, "queries")) > 1:
        raise UsageError(
            f"{shown_as or folder.path}: holds rows that were searched with other options: "
            f"{'; '.join(changed)}. Nothing was sent. "
            "Use the same options to resume, or give -o a new folder."
        )


def spent_usd(folder: Folder) -> float:
    if not (catalog := read_catalog(folder.path)).migrating:
        return math.fsum(spent for stamp in catalog.parts.values() for spent in stamp.spent_usd.values())
    return math.fsum(
        sum(rows.to_pydict()["cost_usd"]) for rows in scan(folder.path, "attempts", ["cost_usd"])
    )


def forget_redone(work: Workspace, top: int, *, retry_failed: bool) -> None:
    """Remove the failed or empty rows, and the failed pages, that are about to be tried again."""
    assert work.spool
    keys: list[str] = []
    urls = {hit.canonical_url for hit in unread_hits(work, top, True)} if retry_failed else set()
    for window in work.spool.windows(4096):
        keys += (query.query_id for query in window if query.failed_before)
        urls.update(query.url for query in window if retry_failed and isinstance(query, UrlQuery))
    for rows in scan(work.folder.path, "pages", ["canonical_url", "status"]):
        keys += [
            row["canonical_url"]
            for row in rows.to_pylist()
            if row["status"] == "failed" and row["canonical_url"] in urls
        ]
    work.folder.forget(keys)
    work.pages.forget(keys)


def count_unread(work: Workspace, top: int) -> int:
    with connect(work.folder.path, small=True) as db:
        count = f"SELECT count(DISTINCT canonical_url) FROM ({_UNREAD})"
        db.execute(count, {"top": top, "retry_failed": False, "trial": work.trial})
        return int(db.fetchall()[0][0])


def unread_hits(work: Workspace, top: int, retry_failed: bool) -> Iterator[PageRequest]:
    with connect(work.folder.path, small=True) as db:
        db.execute(_UNREAD, {"top": top, "retry_failed": retry_failed, "trial": work.trial})
        while rows := db.fetchmany(4096):
            yield from (PageRequest(*row) for row in rows)


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()
