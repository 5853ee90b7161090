"""The biggest gains and losses of the tracked domains, in the latest snapshot."""

from collections.abc import Sequence

from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import Record, note, pair, small, text

_SHOWN = 8


def render(data: ReportData) -> str:
    if not data.tracks or not any(each["compared"] for each in data.rows("report/positions")):
        return ""
    gains, losses = (data.rows("report/movers", _SHOWN, sign=sign) for sign in (1, -1))
    if not gains and not losses:
        return note("No position moved.")
    now = (gains + losses)[0]["snapshot"]
    earlier = ", ".join(dict.fromkeys(each["compared_with"] for each in gains + losses))
    both = _moves("Biggest gains", gains, "gain") + _moves("Biggest losses", losses, "loss")
    return note(f"In {now}, against each search's last fresh answer ({earlier}).") + pair(both)


def _moves(title: str, moves: Sequence[Record], kind: str) -> str:
    rows = "".join(
        f"<tr><td>{text(move['query'], 150)}{small(move['domain'], move['setting'])}</td>"
        f'<td class="number">{move["previous_position"] or "–"} → {move["position"] or "–"}</td>'
        f'<td class="number {kind}">{_size(move)}</td></tr>'
        for move in moves
    )
    listing = f'<table class="moves">{rows}</table>' if rows else note("None.")
    return f"<div><h3>{title}</h3>{listing}</div>"


def _size(move: Record) -> str:
    if change := move["change"]:
        return f"{'▲' if change > 0 else '▼'} {abs(change)}"
    return "new" if move["position"] else "lost"
