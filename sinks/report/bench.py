"""What a benchmark found. These sections come before all others, and only in a benchmark's folder."""

import json
from collections.abc import Sequence

from querymill.sinks.report import markup
from querymill.sinks.report.charts import colour, load_chart, quality_chart
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import Record, legend, note, text
from querymill.stages.text import percent


def render(data: ReportData) -> str:
    if not (latest := data.rows("bench/latest")):
        return ""
    bench = json.loads(latest[0]["bench"])
    sections = {"Verdict": _verdict(bench), "Comparisons": _comparisons(bench), "Load": _load(bench["load"])}
    return markup.sections(sections.items())


def _verdict(bench: Record) -> str:
    html = f'<p class="diagnosis"><b>{text(bench["verdict"], 2000)}</b></p>'
    providers, metrics = bench["providers"], bench["metrics"]
    if metrics:
        first = next(iter(metrics))
        html += legend((each["provider"], colour(n), "") for n, each in enumerate(providers))
        html += quality_chart(providers, first, metrics[first])
    blends = {"all, by rank fusion": bench["fusion"], "all pooled (the ceiling)": bench["pooled"]}
    quality = [
        {"provider": each["provider"]} | {name: _with_interval(each, name) for name in metrics}
        for each in providers
    ] + [
        {"provider": label} | {name: f"{blend[name]:.3f}" if name in blend else None for name in metrics}
        for label, blend in blends.items()
        if blend
    ]
    if metrics:
        html += markup.table(quality) + note(
            "Bars and brackets are 95% intervals. An unanswered query scores 0."
        )
    html += markup.table([_work(each) for each in providers])
    batched = [each["provider"] for each in providers if each.get("latency_of") == "batch"]
    notes = [f"The latency of {name} is that of a whole batch of queries." for name in batched] + [
        f"{two['provider']} and {two['other']} have {percent(two['jaccard'])} of their hits in common."
        for two in bench["overlap"]
    ]
    return html + "".join(map(note, notes + bench["warnings"]))


def _with_interval(provider: Record, metric: str) -> str:
    low, high = provider["intervals"][metric]
    return f"{provider[metric]:.3f} [{low:.2f},\u00a0{high:.2f}]"


def _work(provider: Record) -> Record:
    rate = provider["queries_per_second"]
    return {name: provider[name] for name in ("provider", "answered", "empty", "failed", "pending")} | {
        "queries_a_second": rate and round(rate, 1),
        "p50_ms": provider["p50_ms"],
        "p95_ms": provider["p95_ms"],
        "cost_per_1,000_usd": provider["cost_per_1000_usd"],
        "cost_per_correct_answer_usd": provider["cost_per_correct_usd"],
    }


def _comparisons(bench: Record) -> str:
    rows = [
        {
            "pair": f"{each['a']} – {each['b']}",
            "metric": bench["metrics"][each["metric"]],
            "difference": f"{each['difference']:+.3f} [{each['low']:+.3f}, {each['high']:+.3f}]",
            "wins": each["wins"],
            "losses": each["losses"],
            "p": "<0.001" if each["p"] < 0.001 else f"{each['p']:.3f}",
            "winner": each["winner"] or "none shown",
        }
        for each in bench["comparisons"]
    ]
    method = "Paired by query. p is corrected for the number of rows in this table; the intervals are not."
    return markup.table(rows) + note(method) if rows else ""


def _load(curves: Sequence[Record]) -> str:
    html = ""
    for curve in curves:
        html += f'<h3>{text(curve["provider"])}</h3><p class="diagnosis">{text(curve["finding"], 1000)}</p>'
        if curve["steps"]:
            keys = [("accepted", "series0", "line"), ("offered", "idle", "dashes"), ("429s", "bad", "line")]
            keys += [("latency p50", "series1", "line"), ("p95", "series1", "dashes")]
            html += legend(keys + [("the knee", "pace", "dashes")] * bool(curve["knee"])) + load_chart(curve)
        if curve["config"]:
            lines = "\n".join(map(text, curve["config"].splitlines()))
            html += f"<pre><code>{lines}</code></pre>"
    return html
