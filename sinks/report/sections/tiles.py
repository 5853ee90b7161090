"""The headline figures."""

from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import duration, share, text, usd


def render(data: ReportData) -> str:
    totals = data.totals
    answered, seconds = totals["ok"] + totals["empty"], totals["running_s"]
    requests, throttled = totals["requests"], totals["rate_limited"]
    tiles = [
        ("Answered", f"{answered:,}", f"of {totals['queries'] + totals['pending']:,} rows"),
        ("Hits", f"{totals['results']:,}", f"{totals['results'] / max(answered, 1):.1f} for each answer"),
        (
            "Time sending",
            duration(seconds),
            f"{requests / seconds:,.1f} requests a second" if seconds else "",
        ),
        ("429s", share(throttled, requests), f"{throttled:,} of {requests:,} requests"),
        ("Spent", usd(totals["cost_usd"]), f"{usd(totals['saved_usd'])} saved by reuse"),
    ]
    cells = (
        f"<div><dt>{name}</dt><dd>{text(value)}</dd><dd>{note}</dd></div>" for name, value, note in tiles
    )
    return f'<dl class="tiles">{"".join(cells)}</dl>'
