"""`querymill bench` as a function."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from querymill.bench.contest import Contest
from querymill.bench.figures import Scores
from querymill.bench.trial import Terms, Trial, bench_settings
from querymill.config.file import ConfigSource
from querymill.config.settings import READING, check_keywords
from querymill.runs.progress import Watcher
from querymill.stages.options import OPTIONS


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
    **options: Any,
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
    check_keywords("benchmark", options, (*OPTIONS, *READING))
    keywords = options | {"providers": providers, "budget": budget}
    trial = Trial(bench_settings(config, keywords, terms), terms, source)
    if dry_run:
        return Scores([], [], verdict=trial.caps(), warnings=trial.warnings)
    return Contest(trial, None if out is None else Path(out), Watcher()).execute()
