"""One HTML page about a run folder. It has no script and loads nothing."""

from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from typing import TypeAlias

from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import note, text
from querymill.sinks.report.sections import (
    bench,
    latency,
    movers,
    outcomes,
    positions,
    rates,
    results,
    spend,
    tiles,
)

# A section is a file of sections/, or just the table of a file of queries/. An empty one is left out.
_Sections: TypeAlias = dict[str, Callable[[ReportData], str]]
_TRACKING: _Sections = {  # these come before the run's own figures
    "Positions": positions.render,
    "Gains and losses": movers.render,
    "Places and devices": positions.by_place,
    "Snapshots": positions.snapshots,
}
_SECTIONS: _Sections = {
    "Outcomes": outcomes.render,
    "Warnings": outcomes.warnings,
    "Results": results.render,
    "Top domains": lambda data: data.table("report/top_domains"),
    "Cited in answer boxes and AI overviews": results.citations,
    "Questions not yet in the list": lambda data: data.table("questions") if data.tracks else "",
    "Rate and limits": rates.render,
    "Latency": latency.render,
    "Errors": lambda data: data.table("errors_by_kind") or note("No request or row failed."),
    "Retries and fallbacks": lambda data: data.table("retries"),
    "Spend": spend.render,
    "Dedup and cache": lambda data: data.table("savings"),
    "Pages": lambda data: data.table("report/pages"),
    "Runs": lambda data: data.table("report/runs"),
}


def render(name: str, data: ReportData) -> str:
    assets, totals = files("querymill.sinks.report"), data.totals
    about = [totals["providers"], totals["last_started"] and f"last started {totals['last_started']} UTC"]
    if len(names := [each["snapshot"] for each in data.snapshots]) > 1:
        about.insert(0, f"{len(names):,} snapshots, {names[0]} to {names[-1]}")
    frame = (assets / "frame.html").read_text("utf-8")
    return frame.format(
        name=text(name),
        style=(assets / "style.css").read_text("utf-8"),
        badge='<span class="badge">includes a simulated provider</span>' if totals["simulated"] else "",
        about=" · ".join(text(part) for part in about if part),
        lead=outcomes.progress(data) + bench.render(data) + _html(_TRACKING, data),
        tiles=tiles.render(data),
        sections=_html(_SECTIONS, data),
        now=datetime.now(UTC),
    )


def _html(sections: _Sections, data: ReportData) -> str:
    return "\n".join(
        f'<section id="{title.split()[0].lower()}"><h2>{title}</h2>{html}</section>'
        for title, section in sections.items()
        if (html := section(data))
    )
