"""`querymill bench`, and its result in the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.output import print_json, print_table
from querymill.stages.text import money, percent, printable

if TYPE_CHECKING:
    from querymill.bench.figures import LoadStep, Score, Scores

_QUERIES, _QUALITY, _SPEED = "Which queries", "Quality", "Speed"
_SEARCH_FLAGS = [name for name in flags.OF_THE_SEARCH if name not in ("providers", "num_results")]


def _flag(group: str | None, help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=group, **more)


@flags.shared(flags.OF_THE_LIST, *_SEARCH_FLAGS)
def bench(
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A query list. Default: a small sample.")
    ] = None,
    providers: Annotated[
        list[str] | None,
        _flag(None, "A provider to compare. Repeat for each.", "-p", "--provider", metavar="NAME"),
    ] = None,
    config: flags.Config = None,
    out: Annotated[
        Path | None, _flag(None, "The run folder. Default: bench-DATE-TIME.", "-o", "--out", metavar="DIR")
    ] = None,
    queries: Annotated[
        int | None,
        _flag(
            _QUERIES,
            "For each provider. Default: 100; 2,000 with --find-limit; 5,000 with --load and no gold.",
            min=1,
            max=1_000_000,
            metavar="N",
        ),
    ] = None,
    sample: Annotated[bool, _flag(_QUERIES, "Draw them at random, not from the top.", "--sample")] = False,
    seed: Annotated[
        int | None, _flag(_QUERIES, "Which sample to draw. It implies --sample.", metavar="N")
    ] = None,
    num_results: Annotated[
        int | None,
        _flag(_QUALITY, "Hits to judge. Default: 8, for all alike.", "-n", "--num-results", metavar="N"),
    ] = None,
    gold_answer: Annotated[
        str | None, _flag(_QUALITY, "Answers to look for in the hits' text.", metavar="COLUMN")
    ] = None,
    gold_urls: Annotated[
        str | None, _flag(_QUALITY, "URLs to look for among the hits.", metavar="COLUMN")
    ] = None,
    qrels: Annotated[
        Path | None, _flag(_QUALITY, "TREC relevance judgements, by the list's ids.", metavar="FILE")
    ] = None,
    text_chars: Annotated[
        int,
        _flag(
            _QUALITY, "How much of a hit's title, snippet and text --gold-answer reads.", min=1, metavar="N"
        ),
    ] = 500,
    load: Annotated[
        bool, _flag(_SPEED, "Raise the rate until each provider levels off. Draws 429s.", "--load")
    ] = False,
    step_seconds: Annotated[
        float, _flag(_SPEED, "The least that a step of --load lasts.", min=0.1, max=3600, metavar="SECONDS")
    ] = 2,
    find_limit: Annotated[
        bool, _flag(_SPEED, "Probe for the rate limit and its kind. Draws 429s.", "--find-limit")
    ] = False,
    budget: Annotated[
        float | None,
        _flag(flags.MONEY, "For all providers together. Default: the config's, or 5.", metavar="USD"),
    ] = None,
    max_requests: Annotated[
        int | None,
        _flag(flags.MONEY, "For each provider. Default: twice its queries' pages.", min=1, metavar="N"),
    ] = None,
    dry_run: Annotated[bool, _flag(flags.MONEY, "Show the caps and send nothing.", "--dry-run")] = False,
    yes: flags.Yes = False,
    as_json: flags.Json = False,
    **keywords: Any,
) -> None:
    """Send the same queries to each provider, with no cache or fallback. Given gold, say who leads."""
    from querymill.bench.plan import BenchOptions, BenchPlan, bench_settings
    from querymill.bench.runner import BenchRunner
    from querymill.cli.terminal import Terminal, supervise

    options = BenchOptions(
        queries=queries,
        max_requests=max_requests,
        gold_answer=gold_answer,
        gold_urls=gold_urls,
        qrels=qrels,
        text_chars=text_chars,
        sample=sample,
        seed=seed,
        find_limit=find_limit,
        load=load,
        step_seconds=step_seconds,
    )
    keywords |= flags.as_keywords({"providers": providers}) | {"budget": budget, "num_results": num_results}
    plan = BenchPlan(bench_settings(config, keywords, options, out), options, file)
    terminal = Terminal(ask=not yes, plans=False)
    terminal.inform(plan.description)
    for warning in plan.warnings:
        terminal.warn(warning)
    terminal.inform(plan.caps())
    if dry_run or ((plan.cost_usd or load) and not terminal.agrees()):
        terminal.inform("Nothing was sent.")
        raise typer.Exit(0 if dry_run else 4)

    scores = supervise(BenchRunner(plan, out, terminal), terminal)
    if as_json:
        print_json(scores)
    else:
        show_scores(scores)
    for warning in scores.warnings[len(plan.warnings) :]:
        terminal.warn(warning)
    terminal.inform(f"`querymill report {scores.folder}` has every figure, with charts.")
    raise typer.Exit(scores.exit_code)


def show_scores(scores: "Scores") -> None:
    """The verdict and a few figures. Whatever is to be pasted into the config comes last."""
    from querymill.bench.load import config_lines

    print(printable(scores.verdict))
    columns = [_figures(each, scores.metrics) for each in scores.providers]
    shown = [name for name in columns[0] if any(each[name] is not None for each in columns)]
    _table([{name: each[name] for name in shown} for each in columns], turned=True)
    for two in () if scores.metrics else scores.overlap:
        print(
            printable(f"{two.provider} and {two.other} have {percent(two.jaccard)} of their hits in common.")
        )
    for curve in scores.load:
        _table([_step(curve.provider, step) for step in curve.steps], left=0)
    pasted = [(each.finding, each.config) for each in scores.load] + [
        (each.enforcement, each.rate and config_lines(each.provider, rate=each.rate))
        for each in scores.providers
        if each.enforcement
    ]
    for comment, lines in pasted:
        print(f"\n# {printable(comment)}", *filter(None, [lines]), sep="\n")


def _table(rows: Sequence[Mapping[str, object]], *, left: int = 1, turned: bool = False) -> None:
    if rows:
        print()
        print_table(rows, left=left, turned=turned)


def _figures(score: "Score", metrics: Mapping[str, str]) -> dict[str, object]:
    quality = {
        label: "{:.3f} [{:.3f}, {:.3f}]".format(getattr(score, name), *score.intervals[name])
        for name, label in list(metrics.items())[:2]
    }
    batch = " for a batch" * (score.latency_of == "batch")
    return {
        "": score.provider,
        **quality,
        "answered": f"{score.answered:,} of {score.answered + score.failed + score.pending:,}",
        "with no hits": score.empty or None,
        "429s": percent(score.rate_limited_share) if score.rate_limited_share else None,
        "queries a second": _rounded(score.queries_per_second),
        "median latency": None if score.p50_ms is None else f"{score.p50_ms:,.0f} ms{batch}",
        "cost per 1,000": None if score.cost_per_1000_usd is None else money(score.cost_per_1000_usd),
        "cost per correct answer": money(score.cost_per_correct_usd) if score.cost_per_correct_usd else None,
    }


def _step(provider: str, step: "LoadStep") -> dict[str, object]:
    return {
        f"{provider}: offered/s": _rounded(step.offered),
        "accepted/s": _rounded(step.accepted),
        "seconds": _rounded(step.seconds),
        "p50 (ms)": _rounded(step.p50_ms),
        "p95 (ms)": _rounded(step.p95_ms),
        "429s": percent(step.rate_limited_share),
        "errors": percent(step.error_share),
    }


def _rounded(value: float | None) -> float | None:
    return value and round(value, 1)
