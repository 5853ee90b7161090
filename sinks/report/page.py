"""The page, and the order of its sections."""

from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from typing import TypeAlias

from querymill.sinks.report import bench, run, tracking
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.markup import note, sections, text

_Sections: TypeAlias = dict[str, Callable[[ReportData], str]]
_TRACKING: _Sections = {
    "Positions": tracking.positions,
    "Gains and losses": tracking.gains_and_losses,
    "Places and devices": tracking.by_place,
    "Snapshots": tracking.snapshots,
}
_FOR_A_CLIENT: _Sections = {  # nothing here may name a provider, a cost or a request
    "Gains and losses": tracking.gains_and_losses,
    "Positions": tracking.positions,
    "Places and devices": tracking.by_place,
    "Cited in answer boxes and AI overviews": run.citations,
    "Every search": tracking.every_search,
    "Snapshots": tracking.snapshots,
}
_OF_THE_RUN: _Sections = {
    "Outcomes": run.outcomes,
    "Warnings": run.warnings,
    "Results": run.results,
    "Answers": lambda data: data.table("report/answers"),
    "Top domains": lambda data: data.table("report/top_domains"),
    "Cited in answer boxes and AI overviews": run.citations,
    "Questions not yet in the list": lambda data: data.table("questions") if data.sites else "",
    "Rate and limits": run.rates,
    "Latency": run.latency,
    "Errors": lambda data: data.table("errors_by_kind") or note("No request or row failed."),
    "Retries and fallbacks": lambda data: data.table("retries"),
    "Spend": run.spend,
    "Dedup and cache": lambda data: data.table("savings"),
    "Pages": lambda data: data.table("report/pages"),
    "Runs": lambda data: data.table("report/runs"),
}


def render(name: str, data: ReportData) -> str:
    """`name` is the folder's. A client's report is named after the first tracked site instead."""
    assets, totals, names = files("querymill.sinks.report"), data.totals, data.snapshots
    about = [len(names) > 1 and f"{len(names):,} snapshots, {names[0]} to {names[-1]}"]
    if data.client:
        kind, name, footer = "Search positions", data.sites[0] if data.sites else name, ""
        about.append(totals["last_started"] and f"last checked {totals['last_started'][:10]}")
        badge = "includes simulated results"
        body = (
            tracking.headline(data) + _html(_FOR_A_CLIENT, data) if data.sites else note("Nothing was found.")
        )
    else:
        kind, footer = (
            "querymill report",
            "<code>querymill sql DIR</code> lists the analyses behind these tables.",
        )
        about += [
            totals["providers"],
            totals["last_started"] and f"last started {totals['last_started']} UTC",
        ]
        badge = "includes a simulated provider"
        body = run.progress(data) + bench.render(data) + _html(_TRACKING if data.sites else {}, data)
        body += run.headline(data) + _html(_OF_THE_RUN, data)
    frame = (assets / "frame.html").read_text("utf-8")
    return frame.format(
        kind=kind,
        name=text(name),
        style=(assets / "style.css").read_text("utf-8"),
        badge=f'<span class="badge">{badge}</span>' if totals["simulated"] else "",
        about=" · ".join(text(part) for part in about if part),
        body=body,
        now=datetime.now(UTC),
        footer=footer,
    )


def _html(chosen: _Sections, data: ReportData) -> str:
    return sections((title, section(data)) for title, section in chosen.items())
