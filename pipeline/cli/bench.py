"""`querymill bench`."""

import json
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.output import money, percent, print_json, print_table, rounded

if TYPE_CHECKING:
    from querymill.bench.scores import Score, Scores

DEFAULT_BUDGET_USD = 5


def bench(
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A query list. Default: a small sample.")
    ] = None,
    provider: flags.Providers = None,
    config: flags.Config = None,
    out: Annotated[Path | None, Option("-o", "--out", metavar="DIR", help="The run folder to write.")] = None,
    queries: Annotated[
        int | None, Option(min=1, max=1_000_000, help="Queries for each: 100, or 2,000 with --find-limit.")
    ] = None,
    max_requests: Annotated[
        int | None, Option(min=1, help="For each provider. Default: twice the queries.")
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="USD", help="For all providers together. Default: 5.")
    ] = None,
    num_results: flags.NumResults = None,
    column: flags.Columns = None,
    qrels: Annotated[Path | None, Option(help="TREC relevance judgements, for nDCG and recall.")] = None,
    find_limit: Annotated[
        bool, Option("--find-limit", help="Probe for the rate limit and its kind.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the caps and send nothing.")] = False,
    yes: flags.Yes = False,
    as_json: flags.Json = False,
) -> None:
    """Send the same queries to each provider, with no cache or fallback, and compare them."""
    given = dict(locals())
    from importlib.resources import files

    from querymill.bench.relevance import read_qrels
    from querymill.bench.scores import score
    from querymill.bench.trial import Trial
    from querymill.cli.terminal import Terminal, supervise
    from querymill.config.file import load_config
    from querymill.config.setup import make_setup
    from querymill.sources import open_source

    stated = load_config(config)[0]
    overrides = flags.overrides(given) | {
        "budget": next(each for each in (budget, stated.budget, DEFAULT_BUDGET_USD) if each is not None),
        "cache.enabled": False,
        "similar.enabled": False,
        "pages.top": 0,
    }
    if find_limit:  # only a rate that the user has stated is a ceiling
        names = provider or stated.chain or stated.providers
        overrides["providers"] = {name: {"rate": "auto"} | stated.providers.get(name, {}) for name in names}
    setup = make_setup(config, overrides)
    terminal = Terminal(ask=not yes, plans=False)
    with open_source(
        file or str(files("querymill.queries") / "sample.txt"), **flags.reading(given)
    ) as source:
        count = queries or (2000 if find_limit else 100)
        trial = Trial(setup, source, queries=count, max_requests=max_requests, find_limit=find_limit)
        terminal.inform(source.description)
    judged = read_qrels(qrels, {row.id for row in trial.rows}) if qrels else None
    chain, cost = [endpoint.name for endpoint in setup.chain], trial.price_usd * len(trial.rows)
    terminal.inform(
        f"{len(trial.rows):,} queries to each of {', '.join(chain)}, for about {money(cost)}. Caps: "
        f"{trial.max_requests:,} requests for each, and {money(setup.config.budget)} in all."
    )
    if dry_run or (cost and not terminal.agrees()):
        terminal.inform("Nothing was sent.")
        raise typer.Exit(0 if dry_run else 4)

    out = out or Path(time.strftime("bench-%Y%m%d-%H%M%S"))
    interrupted = False
    for run in trial.runs(out, terminal):
        supervise(run, terminal)
        if interrupted := run.interrupted:
            break
    scores = score(out, chain, judged, setup.options.num_results or 10, diagnose=find_limit)
    if as_json:
        print_json(scores, folder=str(out))
    else:
        show_scores(scores)
    terminal.inform(f"The run folder is {out}.")
    unfinished = any(each.answered + each.failed < len(trial.rows) for each in scores.providers)
    failed = any(each.failed for each in scores.providers)
    raise typer.Exit(130 if interrupted else 4 if unfinished else 3 if failed else 0)


def _column(score: "Score") -> dict[str, object]:
    relevance = {"nDCG": rounded(score.ndcg, 3), "recall": rounded(score.recall, 3)}
    return {
        "": score.provider,
        "answered": score.answered,
        "empty answers": score.empty,
        "failed queries": score.failed,
        "requests": score.requests,
        "failed requests": score.request_errors,
        "429s": percent(score.rate_limited_share),
        "sustained queries/s": rounded(score.queries_per_second),
        **{f"latency {p} (ms)": rounded(getattr(score, f"{p}_ms")) for p in ("p50", "p95", "p99")},
        "cost per 1,000": money(score.cost_per_1000_usd),
        **({} if score.ndcg is None else relevance),
    }


def show_scores(scores: "Scores") -> None:
    print_table([_column(each) for each in scores.providers], turned=True)
    if pairs := [
        {
            "": f"{two.provider} and {two.other}",
            "queries": two.queries,
            "URLs in common": percent(two.jaccard),
        }
        for two in scores.overlap
    ]:
        print()
        print_table(pairs)
    for each in scores.providers:
        name = (
            each.provider if re.fullmatch(r"[\w-]+", each.provider, re.ASCII) else json.dumps(each.provider)
        )
        if each.enforcement:
            print(f"\n# {each.enforcement}")
        if each.rate:
            print(f'[providers.{name}]\nrate = "{each.rate}"')
