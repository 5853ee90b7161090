"""The tasks that earlier runs into a folder paid for, and whose rows are not finished."""

from pathlib import Path

import msgspec

from querymill.sinks.folder.database import connect
from querymill.sinks.folder.parts import scan
from querymill.stages.records import Ticket

# Of a page's tickets the last bought counts, and of what is said of that ticket, the most conclusive.
_OPEN = """
SELECT ticket FROM (
    SELECT ticket, ticket->>'search_key' AS search_key, (ticket->>'bought_at')::DOUBLE AS bought_at
    FROM (SELECT unnest(tickets::JSON[]) AS ticket FROM attempts WHERE tickets IS NOT NULL)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY search_key, ticket->>'provider', ticket->>'page'
        ORDER BY bought_at DESC, (ticket->>'void') IS NULL, (ticket->>'id') IS NULL,
                 (ticket->>'arrived') IS NULL
    )
) AS last
ANTI JOIN queries ON queries.search_key = last.search_key AND epoch(finished_at) >= bought_at
WHERE (ticket->>'void') IS NULL
"""


def open_tickets(folder: Path) -> dict[str, list[Ticket]]:
    """By search key."""
    found: dict[str, list[Ticket]] = {}
    if any(rows["tickets"].null_count < len(rows) for rows in scan(folder, "attempts", ["tickets"])):
        with connect(folder, small=True) as db:
            for (text,) in db.execute(_OPEN).fetchall():
                ticket = msgspec.json.decode(text, type=Ticket)
                found.setdefault(ticket.search_key, []).append(ticket)
    return found
