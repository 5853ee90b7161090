"""Plans, progress and summaries as lines of text."""

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from querymill.runs.job import resume_command, unfinished_asks
from querymill.runs.progress import Tally
from querymill.runs.status import Status
from querymill.runs.summary import Summary, ThisRun
from querymill.stages.text import counted, duration, money

if TYPE_CHECKING:  # it brings the whole pipeline in, which `status` has no time for
    from querymill.runs.plan import Plan

_NEXT_STEP = {
    "bad_input": "correct these rows in the file",
    "rejected": "change these queries, or add a fallback provider with another -p",
    "invalid": "change these queries, or add a fallback provider with another -p",
    "timeout": "raise [retry] timeout",
    "unreadable": "add a page reader under [pages] readers",
}


def _listed(*counts: tuple[float, str]) -> str:
    return ", ".join(f"{count:,} {what}" for count, what in counts if count)


def with_counts(first: str, *counts: tuple[float, str]) -> str:
    return f"{first} ({rest})" if (rest := _listed(*counts)) else first


def aligned(rows: list[tuple[str, str]]) -> list[str]:
    return [f"  {name:<10}{text}" for name, text in rows]


def plan_lines(plan: "Plan") -> list[str]:
    rows = [("providers", ", ".join(plan.providers) or "none")]
    if plan.streaming:
        rows += [("rows", "read as they arrive, so the cost cannot be told beforehand")]
    else:
        searches = with_counts(
            f"{plan.rows:,}",
            (plan.rows_done, "done already"),
            (plan.beyond_limit, "beyond --limit"),
            (plan.bad_rows, "that cannot be searched"),
            (plan.urls, "URLs"),
        )
        to_do = with_counts(
            f"{plan.distinct:,} distinct",
            (plan.cached, "in the cache"),
            (plan.paid_for, "paid for and queued"),
            (plan.begun, "begun"),
        )
        rows += [("rows", f"{plan.input_rows:,}"), ("searches", searches), ("to do", to_do)]
        rows += [("" if at else "first", _sample(**each)) for at, each in enumerate(plan.first_queries)]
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
        elif plan.searches > plan.paid_for:
            rows += [("duration", "unknown: no rate is stated, so it depends on the limit that is found")]
    if plan.budget_left_usd is not None:
        short = ": the run will stop there" if (plan.cost_usd or 0) > plan.budget_left_usd + 1e-9 else ""
        rows += [("budget", f"{money(plan.budget_left_usd)} left{short}")]
    return ["Plan", *aligned(rows)]


def _sample(query: str, label: str | None, options: dict[str, Any]) -> str:
    own = [
        f"{name}={','.join(value) if isinstance(value, tuple) else value}" for name, value in options.items()
    ]
    text = query if len(query) <= 200 else f"{query[:200]}…"
    return (f"{label}: " if label else "") + text + (f"  [{'; '.join(own)}]" if own else "")


def progress_line(tally: Tally, rate: float) -> str:
    total = "" if tally.rows_to_do is None else f"/{tally.rows_to_do:,}"
    parts = [f"{rate:,.1f}/s", f"{tally.rate_limited:,} 429s"]
    stages = [f"{s.done:,}/{max(s.to_do, s.done):,} {s.name}" for s in tally.stages if s.to_do]
    if tally.rows_to_do == 0:  # only the later stages have work
        parts, stages = stages + parts, []
    else:
        parts = [f"{tally.rows_done:,}{total} done", *parts, f"{tally.duplicates:,} duplicates"]
    parts += filter(
        None, [_listed((tally.retries, "retries"), (tally.cached, "cached"), (tally.failed, "failed"))]
    )
    parts += [*stages, money(tally.cost_usd)]
    done, to_do = tally.leading
    if rate and to_do and to_do > done:
        parts += [f"{duration((to_do - done) / rate)} left"]
    if tally.waiting_for:
        parts += [f"waiting for {tally.waiting_for}"]
    return ", ".join(parts)


def _standing(s: Summary) -> list[tuple[str, str]]:
    saved = f", {money(s.saved_usd)} saved by dedup and cache" if s.saved_usd else ""
    earlier = s.unlisted.get("ok", 0) + s.unlisted.get("empty", 0)
    answered = f"{s.queries_succeeded - earlier:,} of {s.queries_total - earlier:,} answered"
    several = s.rows_total and s.rows_total != s.queries_total - earlier
    rows = [("rows", f"{s.rows_answered:,} of {s.rows_total:,} have all their answers")] if several else []
    rows += [
        (
            "searches",
            with_counts(
                answered,
                (s.queries_empty - s.unlisted.get("empty", 0), "empty"),
                (s.queries_failed, "failed"),
                (s.queries_pending - s.queries_beyond_limit, "pending"),
                (s.queries_beyond_limit, "beyond --limit"),
            ),
        ),
        (
            "reused",
            with_counts(f"{s.duplicates:,} duplicates", (s.similar, "similar"))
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
    rows += [
        ("warning", f"{counted(count, 'search')}: {kind[:200]}") for kind, count in s.warnings_by_kind.items()
    ]
    if s.unlisted:
        rows += [
            (
                "earlier",
                f"the folder also keeps {counted(sum(s.unlisted.values()), 'search')} that this list lacks",
            )
        ]
    return rows + [("note", note) for note in s.notes]


def answer_rows(answers: dict[str, dict[str, int]]) -> list[tuple[str, str]]:
    lines = [
        f"{name}: {_listed(*((n, status) for status, n in counts.items()))}"
        for name, counts in answers.items()
    ]
    return [("" if at else "answers", line) for at, line in enumerate(lines)]


def status_lines(s: Status, folder: Path) -> list[str]:
    rows = _standing(s) + answer_rows(s.answers)
    if s.budget_usd is not None:
        rows += [("budget", f"{money(max(0, s.budget_usd - s.cost_usd))} left of {money(s.budget_usd)}")]
    if s.rate is not None:
        left = f", about {duration(s.time_left_s)} left" if s.time_left_s else ""
        rows += [("rate", f"{s.rate:,.1f} {'rows' if s.asking else 'searches'} a second{left}")]
    if s.waiting_for:
        rows += [("waiting", f"for {s.waiting_for}")]
    rows += [("pending", reason) for reason in s.pending_reasons]
    began = f", begun {s.started_at.astimezone():%F %T}" if s.started_at else ""
    steps = [] if s.state == "running" else _how_to_go_on(s, folder)
    pending = any("pending" in counts for counts in s.answers.values())
    if pending and s.state != "running" and not unfinished_asks(folder):
        steps += ["To fill in the pending answers, give their `querymill ask` command again."]
    return [f"{s.state.title()}{began}{' (simulated provider)' * s.simulated}", *aligned(rows), *steps]


def summary_lines(summary: Summary, out: Path) -> list[str]:
    s, folder = summary, shlex.quote(str(out))
    done = "Trial finished" if s.queries_beyond_limit else "Finished"
    verb = {130: "Interrupted", 4: "Stopped"}.get(s.exit_code, done)
    simulated = " (simulated provider)" if s.simulated else ""
    lines = aligned(_standing(s) + [("stopped", reason) for reason in s.pending_reasons])
    if (s.this_run.requests, s.this_run.searches) != (s.requests, s.queries_attempted):  # it is a resume
        lines = [*aligned([("this run", _done_by(s.this_run))]), "The folder holds", *lines]
    steps = _how_to_go_on(s, out)
    if s.queries_succeeded:
        steps += [
            f"Get the list back with its hits: querymill export {folder} -o results.xlsx",
            f'See the results: querymill sql {folder} "FROM results LIMIT 10", or querymill report {folder}',
        ]
    return [f"{verb} in {duration(s.duration_s)}{simulated}", *lines, *steps]


def _done_by(run: ThisRun) -> str:
    if not (run.searches or run.requests):
        return "searched for nothing, and spent nothing"
    searches = with_counts(counted(run.searches, "search"), (run.cache_hits, "from the cache"))
    return f"{searches}, {counted(run.requests, 'request')}, {money(run.cost_usd)}"


def _again(folder: Path, flags: str = "") -> str:
    if command := resume_command(folder):
        return f"{command} {flags}".strip()
    return "start the same run again" + (f", with {flags}" if flags else "")


def how_to_finish(folder: Path, pending_kinds: Collection[str] = ()) -> str:
    return f"To finish, buying nothing twice: {_again(folder, '--budget USD' * ('budget' in pending_kinds))}"


def _how_to_go_on(s: Summary, folder: Path) -> list[str]:
    """The commands that do what is left. A command ends its line, so that it can be copied."""
    steps = []
    asking = unfinished_asks(folder)
    if "misconfigured" in s.pending_kinds and not asking:  # `resume` would use the wrong setting again
        steps += ["To finish, buying nothing twice: mend that, and give the `querymill run` command again."]
    elif s.exit_code >= 4 or asking:
        steps += [how_to_finish(folder, s.pending_kinds)]
    elif s.queries_beyond_limit:
        rest = resume_command(folder) or "start the same run again, without --limit"
        steps += [f"To do the other {s.queries_beyond_limit:,}, and keep these answers: {rest}"]
    if s.queries_failed:
        steps += [f'See the failures: querymill sql {shlex.quote(str(folder))} "FROM errors"']
        if s.errors_by_kind.keys() - {"bad_input"}:
            steps += [f"Try them again: {_again(folder, '--retry-failed')}"]
    if s.pages_failed > s.pages_ok:
        errors = '"SELECT error, count(*) FROM pages GROUP BY ALL"'
        steps += [f"Most pages failed. See why: querymill sql {shlex.quote(str(folder))} {errors}"]
        steps += [] if s.queries_failed else [f"Try them again: {_again(folder, '--retry-failed')}"]
    return steps
