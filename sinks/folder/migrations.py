"""All that differs in the folders of earlier releases, oldest first. It reads and writes nothing.

A new table or column needs no entry here: readers fill in nulls, and the next run rewrites the older parts
(`Folder` does so whenever `schema.FINGERPRINT` has changed).

Format 1 has no catalog, and its journal lines have no checksum. A catalog is worked out from its parts.
Format 2 added both. Its journal lines hold one event each, and a search's line has its hits nested in it.
Format 3 has journal lines that hold rows by table.
"""

from typing import Any

_FORMAT_2_TABLES = {"sent": "sent", "attempt": "attempts", "reply": "replies", "page": "pages"}


def has_catalog(manifest: dict[str, Any]) -> bool:
    return bool(manifest["format"] >= 2)


def upgrade_line(line: dict[str, Any]) -> dict[str, Any]:
    """A journal line of format 1 or 2, as one of format 3."""
    new = {"format": 3, "run_id": line["run_id"]}
    new |= {table: [line[event]] for event, table in _FORMAT_2_TABLES.items() if event in line}
    if page := line.get("page"):
        new["finished_at"] = page["finished_at"]
    if row := line.get("row"):
        new |= {name: row[name] for name in ("finished_at", "query_id", "provider")}
        new |= {"results": row.pop("hits", []), "features": row.pop("features", [])}
        new["errors"] = [dict(row)] if "kind" in row else []
        options = {name: row.get(name) for name in ("country", "language", "location", "device")}
        new["queries"] = [row | {"options": options}]
    return new
