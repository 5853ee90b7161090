"""How the rows ended, as one bar."""

from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import callout, legend, note, share, table

_WARNINGS = 12
_PARTS = [
    ("ok", "with hits", "good"),
    ("empty", "with no hits", "idle"),
    ("failed", "failed", "bad"),
    ("pending", "pending", "pace"),
]


def render(data: ReportData) -> str:
    parts = [(count, label, colour) for column, label, colour in _PARTS if (count := data.totals[column])]
    html = ""
    if total := sum(count for count, _, _ in parts):
        spans = (f'<span style="flex:{n};background:var(--{colour})"></span>' for n, _, colour in parts)
        html += f'<div class="bar">{"".join(spans)}</div>'
        html += legend((f"{n:,} {label} ({share(n, total)})", colour, "") for n, label, colour in parts)
    if unlisted := data.totals["unlisted"]:
        html += note(f"Of these rows, {unlisted:,} came from an earlier list and are not in the latest.")
    return html or note("No row has finished.")


def warnings(data: ReportData) -> str:
    kinds = data.rows("warnings", _WARNINGS + 1)
    rows = [each | {"example": each["example"].removeprefix(each["kind"]).strip() or None} for each in kinds]
    more = f"The commonest {_WARNINGS}. `querymill sql DIR warnings` has more."
    return table(rows[:_WARNINGS]) + (note(more) if len(rows) > _WARNINGS else "")


def progress(data: ReportData) -> str:
    """Heads the page of a run that is not complete."""
    totals, words = data.totals, []
    if totals["pending"]:
        finished = totals["queries"] - totals["unlisted"]
        words.append(f"{finished:,} of {finished + totals['pending']:,} rows are finished.")
    if totals["unended"]:
        words.append(f"{'A' if data.is_glob else 'The last'} run is still going, or was killed.")
        if not totals["pending"]:
            words.append("Rows that it has not finished are not counted.")
    return callout(" ".join(words)) if words else ""
