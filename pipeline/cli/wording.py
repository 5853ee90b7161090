"""Plans, progress and summaries as lines of text."""

import shlex
from pathlib import Path

from querymill.cli.output import money
from querymill.runs.plan import Plan
from querymill.runs.summary import Summary, Tally

_NEXT_STEP = {
    "bad_input": "correct these rows in the file",
    "rejected": "change these queries, or add a fallback provider with another -p",
    "invalid": "change these queries, or add a fallback provider with another -p",
    "timeout": "raise [retry] timeout",
    "unreadable": "add a page reader under [pages] readers",
}


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


def _listed(*counts: tuple[float, str]) -> str:
    return ", ".join(f"{count:,} {what}" for count, what in counts if count)


def _with(first: str, *counts: tuple[float, str]) -> str:
    return f"{first} ({rest})" if (rest := _listed(*counts)) else first


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    return [f"  {name:<10}{text}" for name, text in rows]


def plan_lines(plan: Plan) -> list[str]:
    rows = [("providers", ", ".join(plan.providers) or "none")]
    if plan.streaming:
        rows += [("rows", "read as they arrive, so the cost cannot be told beforehand")]
    else:
        rows += [
            (
                "rows",
                _with(
                    f"{plan.rows:,}",
                    (plan.rows_done, "done already"),
                    (plan.bad_rows, "unreadable"),
                    (plan.urls, "URLs"),
                ),
            ),
            ("queries", _with(f"{plan.distinct:,} distinct", (plan.cached, "in the cache"))),
        ]
        cost = (
            "unknown: set `cost` for the provider"
            if plan.cost_usd is None
            else f"{'at most' if plan.estimate_is_high else 'about'} {money(plan.cost_usd)}"
        )
        if plan.pages:
            rows += [("pages", f"up to {plan.pages:,}")]
            cost += "" if plan.pages_cost_usd == 0 else f", and up to {money(plan.pages_cost_usd)} for pages"
        rows += [("cost", cost)]
        if plan.duration_s is not None:
            rows += [("duration", f"about {duration(plan.duration_s)} of searching at the stated rate")]
        elif plan.searches:
            rows += [("duration", "unknown: no rate is stated, so it depends on the limit that is found")]
    if plan.budget_left_usd is not None:
        short = ": the run will stop there" if (plan.cost_usd or 0) > plan.budget_left_usd + 1e-9 else ""
        rows += [("budget", f"{money(plan.budget_left_usd)} left{short}")]
    return ["Plan", *_aligned(rows)]


def progress_line(tally: Tally, rate: float) -> str:
    total = "" if tally.rows_to_do is None else f"/{tally.rows_to_do:,}"
    parts = [f"{tally.rows_done:,}{total} done", f"{rate:,.1f}/s", f"{tally.rate_limited:,} 429s"]
    parts += [f"{tally.duplicates:,} duplicates"]
    if tally.rows_to_do == 0:  # only pages are left
        parts = []
    parts += filter(None, [_listed((tally.cached, "cached"), (tally.failed, "failed"))])
    if tally.pages_to_do:
        parts += [f"{tally.pages_done:,}/{max(tally.pages_to_do, tally.pages_done):,} pages"]
    parts += [money(tally.cost_usd)]
    if rate and tally.rows_to_do and tally.rows_to_do > tally.rows_done:
        parts += [f"{duration((tally.rows_to_do - tally.rows_done) / rate)} left"]
    return ", ".join(parts)


def summary_lines(summary: Summary, out: Path) -> list[str]:
    s, folder = summary, shlex.quote(str(out))
    verb = {130: "Interrupted", 4: "Stopped"}.get(s.exit_code, "Finished")
    simulated = " (simulated provider)" if s.simulated else ""
    saved = f", {money(s.saved_usd)} saved by dedup and cache" if s.saved_usd else ""
    answered = f"{s.queries_succeeded:,} of {s.queries_total:,} answered"
    rows = [
        (
            "rows",
            _with(
                answered,
                (s.queries_empty, "empty"),
                (s.queries_failed, "failed"),
                (s.queries_pending, "pending"),
            ),
        ),
        (
            "reused",
            _with(f"{s.duplicates:,} duplicates", (s.similar, "similar"))
            + f", {s.cache_hits:,} from the cache ({s.cache_hit_rate:.0%} hit rate)",
        ),
        ("results", f"{s.total_results:,}"),
        ("requests", f"{s.requests:,}, of which {s.rate_limited:,} rate limited"),
        ("cost", money(s.cost_usd) + saved),
    ]
    if len(s.answered_by) > 1:
        rows += [("providers", _listed(*((count, f"by {name}") for name, count in s.answered_by.items())))]
    if pages := _listed((s.pages_ok, "read"), (s.pages_failed, "failed"), (s.pages_pending, "pending")):
        rows += [("pages", pages)]
    for kind, count in s.errors_by_kind.items():
        example = next((each["error"] for each in s.errors if each["error"].startswith(f"{kind}:")), kind)
        step = f" To mend: {_NEXT_STEP[kind]}." if kind in _NEXT_STEP else ""
        rows += [("errors", f"{count:,} {example[:200].rstrip('.')}.{step}")]
    rows += [("stopped", reason) for reason in s.pending_reasons]
    steps = []
    if s.exit_code >= 4:
        steps += ["Run the same command again to finish. Nothing that is recorded is bought again."]
    if s.queries_failed:
        steps += [
            f'See the failures: querymill sql {folder} "FROM errors". Add --retry-failed to try them again.'
        ]
    if s.queries_succeeded:
        steps += [
            f'See the results: querymill sql {folder} "FROM results LIMIT 10", or querymill report {folder}'
        ]
    return [f"{verb} in {duration(s.duration_s)}{simulated}", *_aligned(rows), *steps]
