"""What was found: a sample of queries with their top hits, and the empty and failed ones."""

from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import Record, link, note, pair, small, table, text

_CITED = 12


def render(data: ReportData) -> str:
    html = ""
    if sample := data.rows("report/sample"):
        html += note("A sample of the queries, with their top hits.") + pair("".join(map(_query, sample)))
    for title, query in (("With no hits", "report/no_results"), ("Failed", "report/errors")):
        if rows := data.table(query):
            html += f"<h3>{title}</h3>{rows}"
    if html and data.is_glob:
        html = f"<p>Of {text(data.totals['latest'])}.</p>{html}"
    return html


def citations(data: ReportData) -> str:
    """Of the latest snapshot that has any."""
    if not (rows := data.last_rows("citations", _CITED)):
        return ""
    where = f" in {rows[0]['snapshot']}" if data.is_glob else ""
    shown = ("domain", "searches", "share_pct", "answer_boxes", "ai_overviews", "example_query")
    return note(f"The domains cited most{where}.") + table(
        [{name: row[name] for name in shown} for row in rows]
    )


def _query(query: Record) -> str:
    hits = "".join(
        f'<li value="{hit["position"]}">{link(hit["url"], hit["title"] or hit["url"])}'
        f'<span class="note"><b>{text(hit["domain"])}</b> {text(hit["snippet"] or "", 110)}</span></li>'
        for hit in query["hits"]
    )
    heading = text(query["query"], 150) + small(query["setting"])
    return f'<div><h3>{heading}</h3><ol class="hits">{hits}</ol></div>'
