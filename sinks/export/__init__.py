"""Rows on their way out: a run folder's list with its hits, or the result of a query, in several formats."""

from querymill.sinks.export.files import check_output, replacing

__all__ = ["check_output", "replacing"]
