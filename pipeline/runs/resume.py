"""What an existing folder means for the next run into it: the settings that it keeps, and the work it holds.

Nothing about progress is saved apart from the tables. Each run works `FolderState` out from them anew, so the
two cannot disagree, however the last run ended.
"""

import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from duckdb import DuckDBPyConnection

from querymill.config.settings import Settings
from querymill.runs.ids import DONE, NOT_DONE, REDO, RowIds, as_number_sql
from querymill.runs.memory import FolderAnswers
from querymill.runs.paid import OpenPages, open_tickets
from querymill.sinks.folder.catalog import read_catalog, read_manifest
from querymill.sinks.folder.database import connect, select_parts
from querymill.sinks.folder.parts import parts, scan
from querymill.sinks.folder.writer import Folder
from querymill.stages.errors import UsageError
from querymill.stages.fetch.providers.queues import QueuedProvider
from querymill.stages.identity import from_id
from querymill.stages.pages.backlog import REMEMBERED, Backlog
from querymill.stages.records import Options, Page, PageRequest, Query, Ticket, UrlQuery
from querymill.stages.sqlite import Scratch
from querymill.stages.urls import as_url

_FINISHED = f"""
SELECT {as_number_sql("query_id")},
       CASE WHEN epoch(finished_at)
                 < CASE status WHEN 'failed' THEN {{failed}} WHEN 'empty' THEN {{empty}} END
            THEN {REDO} ELSE {DONE} END AS state,
       {as_number_sql("search_key")},
       CASE WHEN source IN ('provider', 'cache') AND status <> 'failed' AND state = {DONE}
            THEN part ELSE 0 END
FROM ({{}})
"""
# An empty answer is not believed if it is from before a --retry-empty, or if a canary failed while it may
# have been waiting for evidence: within minutes, or within the time that a canary takes in a queue.
_EMPTY_AT = """
SELECT query_id, list(provider)
FROM (
    SELECT unnest(empty_query_ids) AS query_id, provider
    FROM (FROM attempts WHERE len(empty_query_ids) > 0) AS empty
    WHERE run_id NOT IN (SELECT run_id FROM runs WHERE epoch(started_at) < $empty) AND NOT EXISTS (
        FROM attempts AS canary
        WHERE canary.purpose = 'probe' AND canary.outcome <> 'ok'
          AND canary.run_id = empty.run_id AND canary.provider = empty.provider
          AND epoch(canary.started_at) - epoch(empty.started_at)
              BETWEEN 0 AND if(empty.purpose = 'poll', 3600, 300)
    )
) GROUP BY ALL
"""
_PAGES_TO_REDO = "SELECT canonical_url FROM pages WHERE status = 'failed' AND epoch(finished_at) < $failed"
_UNREAD = """
SELECT url, canonical_url, results.provider, provider_id, priority, tenant, query_id
FROM results JOIN queries USING (query_id)
ANTI JOIN (FROM pages WHERE status = 'ok' OR epoch(finished_at) >= $failed) USING (canonical_url)
WHERE rank <= $top AND ($trial::VARCHAR[] IS NULL OR query_id IN (SELECT unnest($trial::VARCHAR[])))
"""
_KNOWN_GOOD = """
SELECT provider, unnest(arg_max(sent_query, finished_at, 3)) FROM ({})
WHERE status = 'ok' AND source IN ('provider', 'cache') AND sent_query NOT LIKE '%://%' GROUP BY provider
"""
_LATEST_BUDGET = "SELECT (settings ->> '$.budget')::DOUBLE FROM runs ORDER BY started_at DESC LIMIT 1"
_LATEST_PARTS = 16


class FolderState:
    """What earlier runs have done, indexed in one scratch file, which goes with `close`.

    A --retry flag redoes what failed, or came back empty, before the retry began. That moment stays in the
    folder until the retry is through, so that after a stop the same command buys only the rest.
    """

    def __init__(self, folder: Folder, settings: Settings) -> None:
        config = settings.config
        self.folder = folder
        cache_mb = 32 if config.pages.top else 4  # only the backlog of pages is read all over
        self.scratch = scratch = Scratch(folder.scratch / "index.sqlite", cache_mb=cache_mb)
        self.ids = RowIds(scratch, settings.options, settings.priority)
        self.answers = FolderAnswers(folder, scratch, keeps_all=config.similar.enabled)
        self.backlog = Backlog(scratch, folder.caught_up)
        self.tickets: dict[str, list[Ticket]] = {}  # tasks that are paid for and not collected, by search key
        self.canaries = known_good(folder, settings.options, [each.name for each in settings.chain])
        self._top = config.pages.top
        self._retrying: dict[str, float] = folder.manifest.get("retrying", {})
        self._redo_before = {  # by status
            status: self._retrying.get(status, time.time()) if asked else 0.0
            for status, asked in (("failed", settings.retry_failed), ("empty", settings.retry_empty))
        }
        with connect(folder.path, small=True) as db:
            self._load_searches(db)
            if any(isinstance(each.provider, QueuedProvider) for each in settings.chain):  # in either mode
                self.tickets = open_tickets(db)
            self.search_pages = OpenPages(db, scratch)
        for pages in scan(folder.path, "pages", ["canonical_url", *REMEMBERED]):
            for page in pages.to_pylist():
                self.backlog.remember(Page("", **page))

    def unread_hits(self, trial: list[str] | None) -> Iterator[PageRequest]:
        """The top hits whose pages are still to be read. A `trial` is the ids of the only rows that count."""
        if self._top:
            with connect(self.folder.path, small=True, tables=("queries", "results", "pages")) as db:
                db.execute(_UNREAD, {"top": self._top, "failed": self._redo_before["failed"], "trial": trial})
                while rows := db.fetchmany(4096):
                    yield from (PageRequest(*row) for row in rows)

    def count_unread(self, trial: list[str] | None) -> int:
        if not self._top:
            return 0
        with connect(self.folder.path, small=True, tables=("queries", "results", "pages")) as db:
            count = f"SELECT count(DISTINCT canonical_url) FROM ({_UNREAD})"
            return int(db.execute(count, {"top": self._top, "failed": 0, "trial": trial}).fetchall()[0][0])

    def forget_redone(self, to_do: Iterable[list[Query]], trial: list[str] | None) -> None:
        """Remove the rows and pages that a --retry flag has planned again, so that they are pending."""
        if not (asked := {status: began for status, began in self._redo_before.items() if began}):
            return
        keys: list[str] = []
        urls = {hit.canonical_url for hit in self.unread_hits(trial)}
        for window in to_do:
            keys += (query.query_id for query in window if query.failed_before)
            urls.update(query.url for query in window if isinstance(query, UrlQuery))
        with connect(self.folder.path, small=True, tables=("queries", "results", "pages")) as db:
            failed = db.execute(_PAGES_TO_REDO, {"failed": self._redo_before["failed"]}).fetchall()
        pages = [url for (url,) in failed if url in urls]
        self.folder.describe({"retrying": self._retrying | asked})
        self.folder.forget(keys + pages)
        self.backlog.forget(pages)

    def end_retry(self) -> None:
        """Nothing is pending, so the next --retry flag starts anew."""
        if self.folder.manifest.get("retrying"):
            self.folder.describe({"retrying": {}})

    def close(self) -> None:
        self.ids.release()
        self.answers.index.release()
        self.scratch.close()

    def _load_searches(self, db: DuckDBPyConnection) -> None:
        path = self.folder.path
        finished = _FINISHED.format(
            select_parts(path, "queries", parts(path, "queries")), **self._redo_before
        )
        for batch in db.sql(finished).to_arrow_reader(50_000):
            ids, states, keys, holders = (np.from_dlpack(column).astype(np.int64) for column in batch.columns)
            self.ids.load(ids, states)
            self.answers.load(keys[holders > 0], holders[holders > 0])
        db.execute(_EMPTY_AT, {"empty": self._redo_before["empty"] or self._retrying.get("empty", 0)})
        while found := db.fetchmany(20_000):
            pending = self.ids.get(np.array([from_id(query_id) for query_id, _ in found])) == NOT_DONE
            self.ids.empty_at |= {query_id: tuple(names) for query_id, names in compress(found, pending)}


def with_folder_settings(folder: Folder, settings: Settings) -> Settings:
    """The settings, with the folder's budget and depth where they give none."""
    if "num_results" not in settings.config.search and (_has_searches(folder) or spent_usd(folder)):
        whole_page = folder.manifest.get("options", {}).get("whole_page", False)
        settings = replace(settings, options=msgspec.structs.replace(settings.options, whole_page=whole_page))
    if settings.budget is not None:
        return settings
    budget = kept_budget(folder.path)
    settings = replace(settings, config=msgspec.structs.replace(settings.config, budget=budget))
    settings.require_prices(settings.options)
    return settings


def kept_budget(folder: Path) -> float | None:
    """A folder of an earlier release has the budget of its latest run."""
    manifest = read_manifest(folder) or {}
    if "budget_usd" in manifest or not any(scan(folder, "runs", ["run_id"])):
        return manifest.get("budget_usd")
    with connect(folder, small=True, tables=["runs"]) as db:
        [(budget,)] = db.execute(_LATEST_BUDGET).fetchall()
    return None if budget is None else float(budget)


def known_good(
    folder: Folder, options: Options, names: Collection[str] | None = None
) -> list[tuple[str, Query]]:
    """The latest few searches that each provider answered with hits, to serve as canaries.

    Older parts are left unread once there are some for each of `names`.
    """
    every = parts(folder.path, "queries")
    if not _has_searches(folder):
        return []
    with connect(folder.path, small=True, tables=()) as db:
        for paths in (every[-_LATEST_PARTS:], every):
            found = db.execute(_KNOWN_GOOD.format(select_parts(folder.path, "queries", paths))).fetchall()
            if paths == every or (names is not None and dict(found).keys() >= set(names)):
                break
    return [(provider, Query("", text, options)) for provider, text in found if not as_url(text)]


def _search_options(settings: Settings) -> dict[str, Any]:
    """What the rows of one folder must have in common. The chain itself may change."""
    options: dict[str, Any] = msgspec.structs.asdict(settings.options)
    tables = {f"providers.{each.name}": each.search_settings for each in settings.chain}
    options |= settings.masked(tables, hashed=True)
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
    folder.describe(
        {
            "options": settings.masked(folder.manifest.get("options", {}), hashed=True)
            | _search_options(settings)
        }
    )


def check_options(folder: Folder, settings: Settings, shown_as: Path | None = None) -> None:
    if before := folder.manifest.get("options", {}):  # an option that is newer than the folder was not set
        before = _as_stored(msgspec.structs.asdict(Options())) | settings.masked(before, hashed=True)
    before, now = _as_shown(before), _as_shown(_search_options(settings))
    changed = [
        f"{name} was {_shown(before[name])} and is now {_shown(value)}"
        for name, value in now.items()
        if before.get(name, value) != value
    ]
    if changed and _has_searches(folder):
        raise UsageError(
            f"{shown_as or folder.path}: holds searches that were made with other options: "
            f"{'; '.join(changed)}. Nothing was sent. "
            "Use the same options to resume, or give -o a new folder."
        )


def spent_usd(folder: Folder) -> float:
    if not (catalog := read_catalog(folder.path)).migrating:
        return math.fsum(spent for stamp in catalog.parts.values() for spent in stamp.spent_usd.values())
    return math.fsum(
        sum(rows.to_pydict()["cost_usd"]) for rows in scan(folder.path, "attempts", ["cost_usd"])
    )


def _has_searches(folder: Folder) -> bool:
    return len(parts(folder.path, "queries")) > 1


def _as_shown(options: dict[str, Any]) -> dict[str, Any]:
    """The user knows `whole_page` as a value of `num_results`."""
    shown = {name: value for name, value in options.items() if name != "whole_page"}
    return shown | {"num_results": "a whole page"} if options.get("whole_page") else shown


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()
