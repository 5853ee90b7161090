"""How the rows ended, as one bar."""

from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import legend, note, share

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
    if data.totals["unended"]:
        html += note(
            "The last run is still going, or was killed. Rows that it has not finished are not counted."
        )
    return html or note("No row has finished.")
