"""A benchmark's result in the terminal."""

from collections.abc import Mapping, Sequence

from querymill.bench.figures import Comparison, LoadCurve, Score, Scores
from querymill.bench.knee import config_lines
from querymill.cli.output import print_table
from querymill.stages import text
from querymill.stages.text import money, printable


def show_scores(scores: Scores) -> None:
    """Whatever is to be pasted into the config comes last."""
    print(printable(scores.verdict), end="\n\n")
    print_table([_column(each, scores.metrics) for each in scores.providers], turned=True)
    blends = {"rank fusion": scores.fusion, "all hits pooled": scores.pooled}
    _table(
        [
            {"": name} | {label: rounded(blend.get(metric), 3) for metric, label in scores.metrics.items()}
            for name, blend in blends.items()
            if blend
        ]
    )
    _table([_comparison(each, scores.metrics) for each in scores.comparisons], left=2)
    _table(
        [
            {"": f"{two.provider} and {two.other}", "queries": two.queries, "in common": percent(two.jaccard)}
            for two in scores.overlap
        ]
    )
    unmeasured = [
        f"{each.provider} has no rate: {each.queries_per_second_reason}"
        for each in scores.providers
        if each.queries_per_second_reason
    ]
    if notes := scores.warnings + unmeasured:
        print("", *map(printable, notes), sep="\n")
    for curve in scores.load:
        _curve(curve)
    pasted = [(each.finding, each.config) for each in scores.load] + [
        (each.enforcement, each.rate and config_lines(each.provider, rate=each.rate))
        for each in scores.providers
        if each.enforcement
    ]
    for comment, lines in pasted:
        print(f"\n# {printable(comment)}", *filter(None, [lines]), sep="\n")


def _table(rows: Sequence[Mapping[str, object]], left: int = 1) -> None:
    if rows:
        print()
        print_table(rows, left=left)


def _column(score: Score, metrics: Mapping[str, str]) -> dict[str, object]:
    quality = {
        label: "{:.3f} [{:.3f}, {:.3f}]".format(getattr(score, name), *score.intervals[name])
        for name, label in metrics.items()
    }
    correct = None if score.cost_per_correct_usd is None else money(score.cost_per_correct_usd)
    return {
        "": score.provider,
        **quality,
        "answered": score.answered,
        "empty answers": score.empty,
        "failed queries": score.failed,
        "pending queries": score.pending,
        "requests": score.requests,
        "failed requests": score.request_errors,
        "429s": percent(score.rate_limited_share),
        "queries/s": rounded(score.queries_per_second),
        **{f"latency {p} (ms)": rounded(getattr(score, f"{p}_ms")) for p in ("p50", "p95", "p99")},
        "cost per 1,000": money(score.cost_per_1000_usd),
        **({"cost per correct answer": correct} if metrics else {}),
    }


def _comparison(each: Comparison, metrics: Mapping[str, str]) -> dict[str, object]:
    return {
        "": f"{each.a} - {each.b}",
        "metric": metrics[each.metric],
        "difference": f"{each.difference:+.3f} [{each.low:+.3f}, {each.high:+.3f}]",
        "wins": each.wins,
        "losses": each.losses,
        "p": "<0.001" if each.p < 0.001 else f"{each.p:.3f}",
        "winner": each.winner,
    }


def _curve(curve: LoadCurve) -> None:
    _table(
        [
            {
                f"{curve.provider}: offered/s": rounded(step.offered),
                "accepted/s": rounded(step.accepted),
                "seconds": rounded(step.seconds),
                "p50 (ms)": rounded(step.p50_ms),
                "p95 (ms)": rounded(step.p95_ms),
                "429s": percent(step.rate_limited_share),
                "errors": percent(step.error_share),
            }
            for step in curve.steps
        ],
        left=0,
    )


def percent(share: float | None) -> str | None:
    return None if share is None else text.percent(share)


def rounded(value: float | None, digits: int = 1) -> float | None:
    return value and round(value, digits)
