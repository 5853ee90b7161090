"""One HTML page about a run folder. It has no script and loads nothing."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from html import escape
from itertools import groupby

from querymill.sinks.report import charts
from querymill.sinks.report.data import MAX_CHARTS, MAX_ROWS, Facts, Traffic
from querymill.sinks.report.style import CSS
from querymill.stages.text import printable

_MAX_TEXT = 300
_HEADINGS = {
    "share_pct": "Share",
    "cost_usd": "Cost",
    "p50_ms": "p50",
    "p95_ms": "p95",
    "p99_ms": "p99",
    "mean_wait_ms": "Mean wait for a permit",
    "rate_limited": "429s",
    "started": "Started (UTC)",
}


def render(name: str, facts: Facts, diagnoses: Mapping[str, str]) -> str:
    """The page. `diagnoses` says, for each account's id, how its limit seems to be enforced."""
    runs = facts.tables["runs"]
    providers = list(dict.fromkeys(account.facts["provider"] for account in facts.accounts))
    about = [_text(", ".join(providers)), runs.rows and f"last started {runs.rows[0]['started']} UTC"]
    badge = '<span class="badge">includes a simulated provider</span>' if facts.simulated else ""
    sections = {
        "Outcomes": _outcomes(facts),
        "Rate and limits": _rates(facts, diagnoses),
        "Latency": _latency(facts),
        "Errors": _table(facts, "errors_by_kind") or _note("No request or row failed."),
        "Retries and fallbacks": _table(facts, "retries"),
        "Spend": _spend(facts),
        "Dedup and cache": _table(facts, "savings"),
        "Top domains": _table(facts, "top_domains"),
        "Pages": _table(facts, "pages"),
        "Runs": _table(facts, "runs"),
    }
    body = "\n".join(
        f'<section id="{title.split()[0].lower()}"><h2>{title}</h2>{html}</section>'
        for title, html in sections.items()
        if html
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(name)} · querymill report</title><style>{CSS}</style></head>
<body><header><p>querymill report</p><h1>{_text(name)}{badge}</h1>
<p>{" · ".join(part for part in about if part)}</p></header>
<main>{_tiles(facts)}
{body}</main>
<footer>Written {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. <code>querymill sql DIR</code> lists the analyses
behind these tables.</footer></body></html>
"""


def _tiles(facts: Facts) -> str:
    total = facts.summary
    answered, pending = total["ok"] + total["empty"], _pending(facts)
    rate = f"{total['requests'] / facts.running_s:,.1f} requests a second" if facts.running_s else ""
    tiles = [
        ("Answered", f"{answered:,}", f"of {total['queries'] + pending:,} rows"),
        ("Hits", f"{total['results']:,}", f"{total['results'] / max(answered, 1):.1f} for each answer"),
        ("Time sending", _duration(facts.running_s), rate),
        (
            "429s",
            _share(total["rate_limited"], total["requests"]),
            f"{total['rate_limited']:,} of {total['requests']:,} requests",
        ),
        ("Spent", _usd(total["cost_usd"]), f"{_usd(total['saved_usd'])} saved by reuse"),
    ]
    cells = "".join(
        f"<div><dt>{name}</dt><dd>{value}</dd><dd>{note}</dd></div>" for name, value, note in tiles
    )
    return f'<dl class="tiles">{cells}</dl>'


def _pending(facts: Facts) -> int:
    runs = facts.tables["runs"].rows
    return (runs[0]["left_pending"] or 0) if runs else 0


def _outcomes(facts: Facts) -> str:
    counts = [
        ("with hits", "good", facts.summary["ok"]),
        ("with no hits", "idle", facts.summary["empty"]),
        ("failed", "bad", facts.summary["failed"]),
        ("pending", "pace", _pending(facts)),
    ]
    runs, html = facts.tables["runs"].rows, ""
    if total := sum(count for _, _, count in counts):
        spans = (f'<span style="flex:{n};background:var(--{colour})"></span>' for _, colour, n in counts if n)
        html = f'<div class="bar">{"".join(spans)}</div>' + _legend(
            (f"{n:,} {label} ({_share(n, total)})", colour, "") for label, colour, n in counts if n
        )
    if runs and not runs[0]["ended"]:
        html += _note(
            "The last run is still going, or was killed. Rows that it has not finished are not counted."
        )
    return html or _note("No row has finished.")


def _rates(facts: Facts, diagnoses: Mapping[str, str]) -> str:
    html = "".join(_account(account, facts, diagnoses) for account in facts.accounts[: 4 * MAX_CHARTS])
    if len(facts.accounts) > MAX_CHARTS:
        html += _note(f"Of {len(facts.accounts):,} accounts, the {MAX_CHARTS} busiest have a chart.")
    if facts.resumed_at:
        html += _note("Runs are laid end to end. A dotted line marks each resume.")
    return html or _note("No request was sent.")


def _account(account: Traffic, facts: Facts, diagnoses: Mapping[str, str]) -> str:
    about, length = account.facts, account.facts["last"] - account.facts["first"]
    notes = [
        "pages" if about["reads_pages"] else "",
        _text(", ".join(filter(None, about["keys"] or []))),
        f"{about['requests']:,} requests, {about['throttled']:,} throttled",
        f"{about['accepted'] / length:,.1f}/s accepted" if length else "",
        f"last pace {about['last_pace']:,.1f}/s" if about["last_pace"] else "",
    ]
    html = f'<h3>{_text(about["provider"])} <span class="note">{" · ".join(filter(None, notes))}</span></h3>'
    if account.steps:
        keys = [("sent", "series0", "line"), ("accepted", "series0", "area")]
        if about["last_pace"]:
            keys.append(("the limiter's pace, stated or learned", "pace", "dashes"))
        if about["throttled"]:
            keys.append((f"429s in each {_duration(account.steps[0]['seconds'])}", "bad", ""))
        svg = charts.rate_chart(
            account.steps, facts.resumed_at, "permits" if about["weighted"] else "requests"
        )
        html += _legend(keys) + _figure(svg, "Sent and accepted rate over time")
    if diagnosis := diagnoses.get(about["account"]):
        html += f'<p class="diagnosis"><b>Diagnosis:</b> {_text(diagnosis, 1000)}</p>'
    return html


def _latency(facts: Facts) -> str:
    series = {name: list(bins) for name, bins in groupby(facts.latencies, lambda each: each["provider"])}
    names, html = list(series)[:MAX_CHARTS], ""
    if len(names) > 1:
        html += _legend((_text(name), f"series{n}", "") for n, name in enumerate(names))
    if names:
        html += _figure(
            charts.latency_chart([series[name] for name in names]), "Latency of answered searches"
        )
    return html + _table(facts, "latency")


def _spend(facts: Facts) -> str:
    if not facts.summary["cost_usd"]:
        return _note("Nothing was charged.")
    chart = _figure(charts.spend_chart(facts.spend), "Spend over time") if facts.spend else ""
    return chart + _table(facts, "cost")


def _table(facts: Facts, name: str) -> str:
    rows, cut = facts.tables[name]
    if not rows:
        return ""
    columns = {column: [row[column] for row in rows] for column in rows[0]}
    kinds = {column: _kind(values) for column, values in columns.items() if set(values) != {None}}
    head = "".join(f'<th class="{kind}">{_heading(column)}</th>' for column, kind in kinds.items())
    body = "".join(
        "<tr>" + "".join(f'<td class="{kinds[c]}">{_cell(c, row[c])}</td>' for c in kinds) + "</tr>"
        for row in rows
    )
    html = f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    return html + (
        _note(f"The first {MAX_ROWS}. <code>querymill sql DIR {name}</code> has more.") if cut else ""
    )


def _kind(values: list[object]) -> str:
    if any(isinstance(value, int | float) for value in values):
        return "number"
    return "long" if any(len(str(value)) > 30 for value in values) else ""


def _heading(column: str) -> str:
    words = column.removesuffix("_usd").removesuffix("_ms").replace("_", " ")
    return _HEADINGS.get(column, words.capitalize())


def _cell(column: str, value: object) -> str:
    if not isinstance(value, int | float):
        return "" if value is None else _text(str(value))
    if column.endswith("_usd"):
        return _usd(value)
    if column.endswith("_ms"):
        return f"{value:,.{int(value < 100)}f} ms"
    return f"{value:,}{'%' if column.endswith('_pct') else ''}"


def _legend(keys: Iterable[tuple[str, str, str]]) -> str:
    items = (
        f'<li><i class="{shape}" style="color:var(--{hue})"></i>{html}</li>' for html, hue, shape in keys
    )
    return f'<ul class="legend">{"".join(items)}</ul>'


def _figure(svg: str, label: str) -> str:
    return f'<figure role="img" aria-label="{label}">{svg}</figure>'


def _note(html: str) -> str:
    return f'<p class="note">{html}</p>'


def _text(text: str, most: int = _MAX_TEXT) -> str:
    """Anything that a user or a provider wrote goes through here."""
    return escape(printable(text if len(text) <= most else text[:most] + "…"))


def _share(part: int, whole: int) -> str:
    """Never rounded to nothing or to everything."""
    share = 100 * part / whole if whole else 0
    if part in (0, whole):
        return f"{share:.0f}%"
    return (
        "&lt;0.01%"
        if share < 0.01
        else "&gt;99.9%"
        if share > 99.9
        else f"{share:.{2 if share < 1 else 1}f}%"
    )


def _usd(amount: float) -> str:
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{seconds / 60:.1f} min"
