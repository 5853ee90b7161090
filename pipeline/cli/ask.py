"""`querymill ask`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.output import print_json
from querymill.stages.text import counted, duration, money

if TYPE_CHECKING:
    from querymill.cli.terminal import Terminal
    from querymill.config.settings import Settings
    from querymill.runs.ask import AskPlan, AskSummary

_FIELD_HELP = (
    'A column to fill: "founded:integer=When was {Company} founded?". TYPE is text, integer, number, date, '
    "boolean, url, or choices such as b2b|b2c. Repeat for several. With none, each row's query is answered."
)
_MODEL_HELP = (
    "A [models.NAME] table of the config, openai/MODEL, openrouter/MODEL, ollama/MODEL or sandbox. "
    "With none, the answer is a quotation."
)


@flags.shared("budget", "limit", "dry_run", "retry_failed", "max_age", "no_cache", "keep_raw")
def ask(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    field: Annotated[list[str] | None, Option(metavar="NAME[:TYPE]=QUESTION", help=_FIELD_HELP)] = None,
    model: Annotated[str | None, Option(metavar="NAME", help=_MODEL_HELP)] = None,
    config: flags.Config = None,
    yes: flags.Yes = False,
    as_json: flags.Json = False,
    **keywords: Any,
) -> None:
    """Fill columns from what a folder holds for each row, each value with its quote and source."""
    from querymill.cli.terminal import Terminal
    from querymill.runs.job import run_folder, settings_for_ask

    folder = run_folder(folder)
    settings = settings_for_ask(folder, config, model, keywords)
    result, code = carry_out(settings, field, folder, Terminal(ask=not yes), as_json)
    if as_json:
        print_json(result)
    raise typer.Exit(code)


def carry_out(
    settings: "Settings", fields: list[str] | None, folder: Path, terminal: "Terminal", as_json: bool
) -> tuple["AskPlan | AskSummary", int]:
    """Ask, and tell the user how it went. Returns the result and the exit code."""
    from querymill.cli.terminal import supervise
    from querymill.cli.wording import how_to_finish
    from querymill.runs.ask import Ask, AskPlan

    def confirm(plan: AskPlan) -> bool:
        terminal.show(_plan_lines(plan), stdout=False)
        return not plan.requests or plan.most_usd == 0 or terminal.agrees()

    asking = Ask(settings, fields, folder, terminal, confirm)
    result = supervise(asking, terminal, lambda: f"{how_to_finish(folder)}\n")
    if isinstance(result, AskPlan):
        if settings.dry_run and not as_json:
            terminal.show(_plan_lines(result), stdout=True)
        terminal.inform("Nothing was sent.")
        return result, 0 if settings.dry_run else 4
    terminal.show(_summary_lines(result, folder), stdout=not as_json)
    return result, result.exit_code


def _plan_lines(plan: "AskPlan") -> list[str]:
    from querymill.cli.wording import aligned, with_counts

    done = plan.rows - plan.to_do - plan.beyond_limit - plan.not_searched
    counts = [
        (done, "that need no request"),
        (plan.cached, "in the cache"),
        (plan.not_searched, "whose searches or pages are not done"),
        (plan.beyond_limit, "beyond --limit"),
    ]
    rows = [
        ("model", plan.model or "none: answers are quotations"),
        ("rows", with_counts(f"{plan.rows:,}", *counts)),
    ]
    rows += [("" if at else "first", question[:200]) for at, question in enumerate(plan.first_questions)]
    if plan.model:
        tokens = f"about {plan.input_tokens:,} in and {plan.output_tokens:,} out"
        rows += [("tokens", f"{tokens}, in {counted(plan.requests, 'request')}")]
        known = f"about {money(plan.cost_usd)}, and at most {money(plan.most_usd)}"
        rows += [("cost", "unknown: set `price` for the model" if plan.cost_usd is None else known)]
    if plan.model and plan.budget_left_usd is not None:
        short = ": it will stop there" * ((plan.cost_usd or 0) > plan.budget_left_usd)
        rows += [("budget", f"{money(plan.budget_left_usd)} left{short}")]
    return ["Plan", *aligned(rows)]


def _summary_lines(s: "AskSummary", out: Path) -> list[str]:
    from querymill.cli.wording import aligned, answer_rows, how_to_finish

    folder = shlex.quote(str(out))
    rows = answer_rows(s.answers)
    if s.requests:
        rows += [
            ("requests", f"{s.requests:,}, of which {s.rate_limited:,} rate limited"),
            ("cost", money(s.cost_usd)),
        ]
    rows += [("failed", f"{count:,}: {reason}") for reason, count in s.failures.items()]
    rows += [("stopped", reason) for reason in s.pending_reasons]
    steps = []
    if s.rows_beyond_limit:
        steps += [f"Leave out --limit to do the other {s.rows_beyond_limit:,}. These answers are reused."]
    if s.exit_code >= 4:
        steps += [how_to_finish(out, s.pending_kinds)]
    if s.failures:
        steps += [f"To ask again where it failed: querymill resume {folder} --retry-failed"]
    if any(counts.keys() & {"unsupported", "not_found"} for counts in s.answers.values()):
        why = "SELECT row_number, field, reason FROM answers WHERE value IS NULL"
        steps += [f'See why cells are blank: querymill sql {folder} "{why}"']
    steps += [f"Get the list back with its answers: querymill export {folder} -o results.xlsx"]
    verb = {130: "Interrupted", 4: "Stopped"}.get(
        s.exit_code, "Trial finished" if s.rows_beyond_limit else "Finished"
    )
    return [f"{verb} in {duration(s.duration_s)}{' (simulated model)' * s.simulated}", *aligned(rows), *steps]
