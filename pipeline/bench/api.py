"""`querymill bench` as a function."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from querymill.api.arguments import ListOptions, split
from querymill.bench.contest import Contest
from querymill.bench.figures import Scores
from querymill.bench.trial import Terms, Trial, bench_setup
from querymill.config.file import ConfigSource
from querymill.runs.watcher import Watcher


def benchmark(
    source: object = None,
    out: str | os.PathLike[str] | None = None,
    *,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    budget: float | None = None,
    queries: int | None = None,
    max_requests: int | None = None,
    gold_answer: str | None = None,
    gold_urls: str | None = None,
    qrels: str | os.PathLike[str] | None = None,
    text_chars: int = 500,
    sample: bool = False,
    seed: int | None = None,
    find_limit: bool = False,
    load: bool = False,
    step_seconds: float = 2,
    dry_run: bool = False,
    **options: Unpack[ListOptions],
) -> Scores:
    """Send the same queries to each provider and compare them. The keywords are the command's flags.

    Blocks. After a dry run there are no figures, and `verdict` gives the caps.
    """
    terms = Terms(
        queries=queries,
        max_requests=max_requests,
        gold_answer=gold_answer,
        gold_urls=gold_urls,
        qrels=None if qrels is None else Path(qrels),
        text_chars=text_chars,
        sample=sample,
        seed=seed,
        find_limit=find_limit,
        load=load,
        step_seconds=step_seconds,
    )
    reading, search = split(options)
    overrides = {"chain": [providers] if isinstance(providers, str) else providers, "budget": budget}
    overrides |= {f"search.{name}": value for name, value in search.items()}
    trial = Trial(bench_setup(config, overrides, terms), terms, source, reading)
    if dry_run:
        return Scores([], [], verdict=trial.caps(), warnings=trial.warnings)
    return Contest(trial, None if out is None else Path(out), Watcher()).execute()
