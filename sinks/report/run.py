"""The sections on the run itself: how its rows ended, what they found, and its speed and cost."""

from collections.abc import Sequence

from querymill.sinks.report.charts import MAX_SERIES, colour, latency_chart, rate_chart, spend_chart
from querymill.sinks.report.data import MAX_ROWS, ReportData
from querymill.sinks.report.markup import Record, callout, legend, link, note, pair, small, table, text, tiles
from querymill.stages.text import duration, money, percent

_ACCOUNTS_CHARTED, _ACCOUNTS_LISTED = 6, 24
_OUTCOMES = [
    ("ok", "with hits", "good"),
    ("empty", "with no hits", "idle"),
    ("failed", "failed", "bad"),
    ("pending", "pending", "pace"),
]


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


def headline(data: ReportData) -> str:
    totals = data.totals
    answered, seconds = totals["ok"] + totals["empty"], totals["running_s"]
    requests, throttled = totals["requests"], totals["rate_limited"]
    figures = [
        ("Answered", f"{answered:,}", f"of {totals['queries'] + totals['pending']:,} rows"),
        ("Hits", f"{totals['results']:,}", f"{totals['results'] / max(answered, 1):.1f} for each answer"),
        (
            "Time sending",
            duration(seconds),
            f"{requests / seconds:,.1f} requests a second" if seconds else "",
        ),
        ("429s", percent(throttled / max(requests, 1)), f"{throttled:,} of {requests:,} requests"),
        ("Spent", money(totals["cost_usd"]), f"{money(totals['saved_usd'])} saved by reuse"),
    ]
    return tiles(figures)


def outcomes(data: ReportData) -> str:
    parts = [(count, label, ink) for column, label, ink in _OUTCOMES if (count := data.totals[column])]
    html = ""
    if total := sum(count for count, _, _ in parts):
        spans = (f'<span style="flex:{n};background:var(--{ink})"></span>' for n, _, ink in parts)
        html += f'<div class="bar">{"".join(spans)}</div>'
        html += legend((f"{n:,} {label} ({percent(n / total)})", ink, "") for n, label, ink in parts)
    if unlisted := data.totals["unlisted"]:
        html += note(f"Of these rows, {unlisted:,} came from an earlier list and are not in the latest.")
    return html or note("No row has finished.")


def warnings(data: ReportData) -> str:
    kinds = data.rows("warnings", MAX_ROWS + 1)
    rows = [each | {"example": each["example"].removeprefix(each["kind"]).strip() or None} for each in kinds]
    more = f"The commonest {MAX_ROWS}. `querymill sql DIR warnings` has more."
    return table(rows[:MAX_ROWS]) + (note(more) if len(rows) > MAX_ROWS else "")


def results(data: ReportData) -> str:
    html = ""
    if sample := data.rows("report/sample"):
        html += note("A sample of the queries, with their top hits.") + pair("".join(map(_query, sample)))
    for title, query in (("With no hits", "report/no_results"), ("Failed", "report/errors")):
        if rows := data.table(query):
            html += f"<h3>{title}</h3>{rows}"
    if html and data.is_glob:
        html = f"<p>Of {text(data.totals['latest'])}.</p>{html}"
    return html


def _query(query: Record) -> str:
    hits = "".join(
        f'<li value="{hit["position"]}">{link(hit["url"], hit["title"] or hit["url"])}'
        f'<span class="note"><b>{text(hit["domain"])}</b> {text(hit["snippet"] or "", 110)}</span></li>'
        for hit in query["hits"]
    )
    heading = text(query["query"], 150) + small(query["setting"])
    return f'<div><h3>{heading}</h3><ol class="hits">{hits}</ol></div>'


def citations(data: ReportData) -> str:
    if not (rows := data.rows("report/citations", MAX_ROWS)):
        return ""
    where = f" in {data.totals['latest']}" if data.is_glob else ""
    return note(f"The domains cited most{where}.") + table(rows)


def rates(data: ReportData) -> str:
    accounts, resumed_at, html = data.rows("report/accounts"), data.totals["resumed_at"] or [], ""
    for account in accounts[:_ACCOUNTS_CHARTED]:
        html += _heading(account)
        if account["seconds"]:
            where = {name: account[name] for name in ("account", "provider", "first", "step_s", "steps")}
            html += _legend(account) + rate_chart(
                account, data.rows("report/rate_steps", **where), resumed_at
            )
        html += _bounds(data.rows("report/bounds", account=account["account"], provider=account["provider"]))
        html += f'<p class="diagnosis"><b>Diagnosis:</b> {text(data.diagnose(account["account"]), 1000)}</p>'
    if len(accounts) > _ACCOUNTS_CHARTED:
        html += "".join(map(_heading, accounts[_ACCOUNTS_CHARTED:_ACCOUNTS_LISTED]))
        html += note(f"Of {len(accounts):,} accounts, the {_ACCOUNTS_CHARTED} busiest have a chart.")
    if resumed_at:
        html += note("Runs are laid end to end. A dotted line marks the start of each.")
    return html or note("No request was sent.")


def _heading(account: Record) -> str:
    facts = [
        account["reads_pages"] and "pages",
        account["polls"] and "polls of its queue",
        account["keys"] and text(account["keys"]),
        f"{account['requests']:,} requests, {account['throttled']:,} throttled",
        account["seconds"] and f"{account['accepted'] / account['seconds']:,.1f}/s accepted",
        account["last_pace"] and f"last pace {account['last_pace']:,.1f}/s",
    ]
    return f'<h3>{text(account["provider"])} <span class="note">{" · ".join(filter(None, facts))}</span></h3>'


def _bounds(bounds: Sequence[Record]) -> str:
    if not bounds:
        return ""
    parts = ", ".join(f"{text(each['bound'])} ({each['share_pct']:.0f}%)" for each in bounds)
    return f'<p class="bounds"><b>Held back by,</b> as a share of the time: {parts}.</p>'


def _legend(account: Record) -> str:
    keys = [("sent", "series0", "line"), ("accepted", "series0", "area")]
    if account["last_pace"]:
        keys.append(("the limiter's pace, stated or learned", "pace", "dashes"))
    if account["throttled"]:
        keys.append((f"429s in each {duration(account['step_s'])}", "bad", ""))
    return legend(keys)


def latency(data: ReportData) -> str:
    series = data.rows("report/latency_bins", MAX_SERIES)
    keys = [(each["provider"], colour(n), "") for n, each in enumerate(series)]
    return (
        (legend(keys) if len(keys) > 1 else "")
        + (latency_chart(series) if series else "")
        + data.table("latency")
    )


def spend(data: ReportData) -> str:
    if not data.totals["cost_usd"]:
        return note("Nothing was charged.")
    seconds = data.totals["running_s"]
    return (spend_chart(data.rows("report/spend", seconds=seconds)) if seconds else "") + data.table("cost")
