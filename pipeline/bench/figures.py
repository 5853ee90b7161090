"""What a benchmark finds. `--json` prints `Scores`, field for field."""

from dataclasses import dataclass, field

LABELS = {
    "answer_recall": "answer recall",
    "url_recall": "URL recall",
    "ndcg": "nDCG",
    "mrr": "MRR",
    "url_mrr": "URL MRR",
    "recall": "recall",
    "ap": "AP",
    "rr": "RR",
    "precision": "precision",
}  # the first metric that a benchmark has decides its verdict


@dataclass(slots=True)
class Score:
    """One provider. A figure that was not measured is None."""

    provider: str
    answered: int
    empty: int
    failed: int
    requests: int
    request_errors: int
    rate_limited_share: float | None
    queries_per_second: float | None
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    cost_usd: float
    cost_per_1000_usd: float | None
    ndcg: float | None = None
    recall: float | None = None
    enforcement: str | None = None
    rate: str | None = None  # for the config
    pending: int = 0
    queries_per_second_reason: str | None = None  # why there is no rate
    answer_recall: float | None = None
    url_recall: float | None = None
    mrr: float | None = None  # of gold answers, or else of gold URLs, or else of qrels
    url_mrr: float | None = None
    ap: float | None = None
    rr: float | None = None
    precision: float | None = None
    cost_per_correct_usd: float | None = None
    latency_of: str = "query"  # or "batch", where no query was sent alone
    shortfall: str | None = None  # why it cannot be judged
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # 95%, by the figure's name


@dataclass(slots=True)
class Overlap:
    """The mean Jaccard overlap of two providers' hits, over the queries for which both have some."""

    provider: str
    other: str
    queries: int
    jaccard: float


@dataclass(slots=True)
class Comparison:
    """Two providers on one metric, query by query. The difference, wins and losses are a's."""

    a: str
    b: str
    metric: str
    difference: float
    low: float
    high: float
    p: float  # corrected for the number of comparisons
    wins: int
    losses: int
    winner: str | None
    queries: int
    queries_needed: int | None  # to show a difference of this size, where none shows yet


@dataclass(slots=True)
class LoadStep:
    """A period at one offered rate. Rates are queries a second."""

    offered: float
    accepted: float
    seconds: float
    requests: int
    rate_limited_share: float
    error_share: float
    p50_ms: float | None
    p95_ms: float | None


@dataclass(slots=True)
class LoadCurve:
    """One provider under rising load. With no knee, the rest is of the highest rate that it kept up with."""

    provider: str
    steps: list[LoadStep]
    finding: str
    limited_by: str
    knee: float | None = None
    config: str | None = None
    seconds_per_100k: float | None = None
    cost_per_100k_usd: float | None = None


@dataclass(slots=True)
class Scores:
    """The result of a benchmark."""

    providers: list[Score]
    overlap: list[Overlap]
    verdict: str = ""
    comparisons: list[Comparison] = field(default_factory=list)
    metrics: dict[str, str] = field(default_factory=dict)  # those measured, with their names in words
    judged: dict[str, int] = field(default_factory=dict)  # how many queries each metric is a mean of
    pooled: dict[str, float] | None = None
    fusion: dict[str, float] | None = None
    load: list[LoadCurve] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    folder: str = ""
    exit_code: int = 0
