"""One HTML page about a run folder. It has no script and loads nothing."""

from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files

from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import note, text
from querymill.sinks.report.sections import bench, latency, outcomes, rates, spend, tiles

# A section is a file of sections/, or just the table of a file of queries/. An empty one is left out.
_SECTIONS: dict[str, Callable[[ReportData], str]] = {
    "Outcomes": outcomes.render,
    "Rate and limits": rates.render,
    "Latency": latency.render,
    "Errors": lambda data: data.table("errors_by_kind") or note("No request or row failed."),
    "Retries and fallbacks": lambda data: data.table("retries"),
    "Spend": spend.render,
    "Dedup and cache": lambda data: data.table("savings"),
    "Top domains": lambda data: data.table("report/top_domains"),
    "Pages": lambda data: data.table("report/pages"),
    "Runs": lambda data: data.table("report/runs"),
}


def render(name: str, data: ReportData) -> str:
    assets, totals = files("querymill.sinks.report"), data.totals
    about = [totals["providers"], totals["last_started"] and f"last started {totals['last_started']} UTC"]
    frame = (assets / "frame.html").read_text("utf-8")
    return frame.format(
        name=text(name),
        style=(assets / "style.css").read_text("utf-8"),
        badge='<span class="badge">includes a simulated provider</span>' if totals["simulated"] else "",
        about=" · ".join(text(part) for part in about if part),
        lead=bench.render(data),
        tiles=tiles.render(data),
        sections="\n".join(
            f'<section id="{title.split()[0].lower()}"><h2>{title}</h2>{html}</section>'
            for title, section in _SECTIONS.items()
            if (html := section(data))
        ),
        now=datetime.now(UTC),
    )
