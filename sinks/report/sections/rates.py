"""Each account's rate over time, and how its limit seems to be enforced."""

import math
from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from querymill.sinks.report.charts import COLOURS, canvas, inline, time_axis
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import Record, duration, legend, note, text

_CHARTED = 6
_LISTED = 24


def render(data: ReportData) -> str:
    accounts, resumed_at, html = data.rows("report/accounts"), data.totals["resumed_at"] or [], ""
    for account in accounts[:_CHARTED]:
        html += _heading(account)
        if account["seconds"]:
            where = {name: account[name] for name in ("account", "provider", "first", "step_s", "steps")}
            html += _legend(account) + _chart(account, data.rows("report/rate_steps", **where), resumed_at)
        html += _bounds(data.rows("report/bounds", account=account["account"], provider=account["provider"]))
        html += f'<p class="diagnosis"><b>Diagnosis:</b> {text(data.diagnose(account["account"]), 1000)}</p>'
    if len(accounts) > _CHARTED:
        html += "".join(map(_heading, accounts[_CHARTED:_LISTED]))
        html += note(f"Of {len(accounts):,} accounts, the {_CHARTED} busiest have a chart.")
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


def _chart(account: Record, steps: Sequence[Record], resumed_at: Sequence[float]) -> str:
    """Sent and accepted rate with the limiter's pace, above a strip that counts the 429s."""
    edges = [account["first"] + n * account["step_s"] for n in range(len(steps) + 1)]
    sent, accepted, throttled = ([step[name] for step in steps] for name in ("sent", "accepted", "throttled"))
    pace = [math.nan if step["pace"] is None else step["pace"] for step in steps]
    with canvas(3.3 if any(throttled) else 2.5) as figure:
        if any(throttled):
            rates, bottom = figure.subplots(2, sharex=True, height_ratios=[3.6, 1])
            bottom.stairs(throttled, edges, fill=True, color=COLOURS["bad"])
            bottom.set_ylabel("429s")
            bottom.yaxis.set_major_locator(MaxNLocator(2, integer=True))
            figure.align_ylabels()
        else:
            rates = bottom = figure.subplots()
        rates.stairs(accepted, edges, fill=True, color=COLOURS["series0"], alpha=0.22)
        rates.stairs(sent, edges, baseline=None, color=COLOURS["series0"], linewidth=1.4)
        rates.stairs(
            pace, edges, baseline=None, color=COLOURS["pace"], linewidth=1.4, linestyle=(0, (3, 1.5))
        )
        # A pace far above what was sent was not what held the run back, and would flatten the rest.
        top = max([*sent, *(value for value in pace if value <= 3 * max(sent))])
        rates.set(ylabel=f"{account['unit']} a second", ylim=(0, top * 1.12 or 1))
        rates.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        for moment in resumed_at[:50]:
            rates.axvline(moment, color=COLOURS["faint"], linewidth=0.8, linestyle=":")
        time_axis(bottom, edges[0], edges[-1])
        return inline(figure, "Sent and accepted rate over time")
