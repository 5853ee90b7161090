"""What an existing folder means for the next run into it."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from querymill.config.setup import Setup
from querymill.runs.plan import Spool
from querymill.sinks.folder.database import connect
from querymill.sinks.folder.parts import parts, scan
from querymill.sinks.folder.writer import Folder
from querymill.stages.errors import UsageError
from querymill.stages.records import PageRequest
from querymill.stages.urls import as_url

_UNREAD = """
SELECT url, canonical_url, results.provider, provider_id, priority, tenant, query_id
FROM results JOIN queries USING (query_id)
ANTI JOIN (FROM pages WHERE status = 'ok' OR NOT $retry_failed) USING (canonical_url)
WHERE rank <= $top
"""


def _search_options(setup: Setup) -> dict[str, Any]:
    """What the rows of one folder must have in common. The chain itself may change."""
    options: dict[str, Any] = msgspec.structs.asdict(setup.options)
    options |= {f"providers.{each.name}": each.search_settings for each in setup.chain}
    if setup.chain:
        options["simulated provider"] = any(each.simulated for each in setup.chain)
    return msgspec.json.decode(msgspec.json.encode(options), type=dict[str, Any])


def keep_options(folder: Folder, setup: Setup) -> None:
    folder.describe({"options": folder.manifest.get("options", {}) | _search_options(setup)})


def check_options(folder: Folder, setup: Setup) -> None:
    before = folder.manifest.get("options", {})
    changed = [
        f"{name} was {_shown(before[name])} and is now {_shown(value)}"
        for name, value in _search_options(setup).items()
        if before.get(name, value) != value
    ]
    if changed and len(parts(folder.path, "queries")) > 1:
        raise UsageError(
            f"{folder.path}: holds rows that were searched with other options: {'; '.join(changed)}. "
            "Nothing was sent. Use the same options to resume, or give -o a new folder."
        )


def spent_usd(folder: Folder) -> float:
    return math.fsum(
        sum(rows.to_pydict()["cost_usd"]) for _, rows in scan(folder.path, "attempts", ["cost_usd"])
    )


def failures_to_replace(folder: Folder, spool: Spool, top: int) -> list[str]:
    """The ids of the failed rows, and the URLs of the failed pages, that are about to be tried again."""
    keys: list[str] = []
    urls = {hit.canonical_url for hit in unread_hits(folder, top, True)}
    for window in spool.windows(4096):
        keys += (query.query_id for query in window if query.failed_before)
        urls.update(filter(None, (as_url(query.text) for query in window)))
    for _, rows in scan(folder.path, "pages", ["canonical_url", "status"]):
        keys += [
            row["canonical_url"]
            for row in rows.to_pylist()
            if row["status"] == "failed" and row["canonical_url"] in urls
        ]
    return keys


def count_unread(folder: Folder, top: int) -> int:
    with connect(folder.path, small=True) as db:
        count = f"SELECT count(DISTINCT canonical_url) FROM ({_UNREAD})"
        return int(db.execute(count, {"top": top, "retry_failed": False}).fetchall()[0][0])


def unread_hits(folder: Folder, top: int, retry_failed: bool) -> Iterator[PageRequest]:
    with connect(folder.path, small=True) as db:
        db.execute(_UNREAD, {"top": top, "retry_failed": retry_failed})
        while rows := db.fetchmany(4096):
            yield from (PageRequest(*row) for row in rows)


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()
