"""Rows on their way out: a run folder's list with its hits, or the result of an SQL statement.

`querymill.runs.export` drives an export. Start at `listing`, which joins the list to its answers; `layout`
makes columns of that, and `text`, `arrow` and `xlsx` write them. `workbook` writes them into the user's own
file instead, which a folder keeps through `origin`.
"""

from querymill.sinks.export.files import check_output, replacing

__all__ = ["check_output", "replacing"]
