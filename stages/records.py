"""The values that pass between stages. Times are epoch seconds, and money is US dollars."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from querymill.stages.options import Options as Options  # adapters in other packages import it from here
from querymill.stages.text import shown

Time: TypeAlias = Annotated[float, Meta(extra={"epoch_seconds": True})]  # a time stamp in a table
# Adds rows to a table of the run folder, at once and together, and says whether they were taken.
Write: TypeAlias = Callable[[str, Sequence[Any]], bool]

Priority: TypeAlias = Literal["interactive", "normal", "bulk"]
PRIORITIES: tuple[Priority, ...] = ("interactive", "normal", "bulk")
_PRIORITY_NAMES: dict[str, Priority] = {p: p for p in PRIORITIES} | {"batch": "normal", "background": "bulk"}

Source: TypeAlias = Literal["provider", "duplicate", "cache", "similar"]
FailureKind: TypeAlias = Literal[
    "rate_limited",
    "overloaded",
    "server",
    "network",
    "bad_response",
    "timeout",
    "invalid",
    "rejected",
    "bad_input",
    "auth",
    "quota",
    "refused",
    "unreadable",
    "misconfigured",
    "expired",
]
DeferralKind: TypeAlias = Literal[
    "auth", "quota", "budget", "tenant", "tier", "outage", "misconfigured", "stopped"
]
FeatureKind: TypeAlias = Literal[
    "answer_box",
    "people_also_ask",
    "related_search",
    "ai_overview",
    "ai_overview_source",
    "knowledge_panel",
    "local",
    "ad",
    "news",
    "corrected_query",
    "hidden_hit",
]


def check_priority(value: object) -> Priority:
    """Return the priority that a user's word stands for, or raise ValueError."""
    if found := _PRIORITY_NAMES.get(str(value).strip().lower()):
        return found
    raise ValueError(f"priority must be interactive, normal or bulk, not {shown(value)}")


class Row(Struct, gc=False):
    """One row of a query list, as read."""

    query: str  # trimmed
    line: int = 0
    id: str | None = None
    extra: str | None = None  # the other columns, as a JSON object
    priority: Priority | None = None
    tenant: str | None = None
    options: dict[str, Any] | None = None  # checked values for the fields of `Options` that the row sets
    problem: str | None = None  # why the row cannot be searched; it then fails as `bad_input`
    label: str | None = None  # the name of the template that made the query
    number: int = 0  # of the input row, from 1; the searches that one row makes share it
    each: str | None = None  # the values that `--each` gave this search, as a JSON object
    cells: str | None = None  # all the row's cells, as a JSON object
    cell_types: str | None = None  # those that are a "date", "datetime" or "time", as a JSON object


class Failure(Struct, frozen=True, tag=True):
    """Why an attempt gave no answer."""

    kind: FailureKind
    message: str
    retry_after: float | None = None  # seconds, where the body names a wait
    specific: bool = False  # surely about this query or page, so it says nothing of the provider's health
    cost_usd: float = 0.0  # what the provider charges for it all the same
    option: str = ""  # with "misconfigured": the field of `Options` whose value the provider refused


class Query(Struct, array_like=True, gc=False, tag=True):
    """A row with its identity and its final options."""

    query_id: str
    text: str
    options: Options
    key: str = ""  # equal for queries that are the same search
    id: str | None = None
    extra: str | None = None
    priority: Priority = "normal"
    tenant: str | None = None
    problem: Failure | None = None  # why it fails without being searched
    failed_before: bool = False
    empty_at: tuple[str, ...] = ()  # providers that found nothing for it in an earlier run
    correlation_id: str | None = None
    abandoned: bool = False  # its caller has stopped waiting
    label: str | None = None


class UrlQuery(Query):
    """A row that names a page to read instead of a search."""

    url: str = ""  # canonical


class Hit(Struct, omit_defaults=True, gc=False):
    """One validated search result, and a row of the table `results`."""

    rank: int
    url: str
    canonical_url: str
    domain: str
    title: str | None = None
    snippet: str | None = None
    text: str | None = None
    published_at: datetime | None = None
    score: float | None = None
    provider_id: str | None = None
    position: int | None = None  # the provider's own place for it, across pages and before any hit is dropped
    extra: str | None = None  # further fields, as a JSON object: `extra_fields`, or a paper's DOI and authors


class Feature(Struct, omit_defaults=True, gc=False):
    """An item of a results page that is not a hit, such as an answer box or a related search."""

    kind: FeatureKind
    position: int  # among the items of its kind, from 1; of a hidden hit, among the hits
    title: str | None = None
    text: str | None = None
    url: str | None = None
    domain: str | None = None


class Answer(Struct, omit_defaults=True, gc=False):
    """What a provider found for one search. No hits is an answer too."""

    provider: str
    sent_query: str
    hits: list[Hit]
    warnings: list[str] = []
    dropped_hits: int = 0
    price_usd: float = 0.0  # what it cost when it was bought
    whole: bool = True  # false for an empty answer that is in doubt; then it is not cached
    features: list[Feature] = []
    fetched_at: float | None = None  # when the provider really answered


class Deferral(Struct, frozen=True, tag=True):
    """Why a search stays pending."""

    kind: DeferralKind
    message: str


class Deferrals(Counter[Deferral]):
    """How often each reason left something pending. A stop is no reason, and only the first 20 are kept."""

    def add(self, why: Deferral) -> None:
        if why.kind != "stopped" and (why in self or len(self) < 20):
            self[why] += 1


class Progress(Struct):
    """How far a stage is. The stage keeps it up to date, and the live line and `status` read it."""

    name: str  # of what it counts, in the plural
    done: int = 0
    to_do: int = 0  # in all
    deferrals: Deferrals = field(default_factory=Deferrals)


class Outcome(Struct, gc=False):
    """How one query ended."""

    query: Query
    result: Answer | Failure | Deferral
    source: Source = "provider"
    provider: str | None = None
    attempts: int = 0
    cost_usd: float = 0.0
    duplicate_of: str | None = None


class Attempt(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One HTTP request to a provider. It is recorded before it is sent, and again when it has ended."""

    attempt_id: str
    query_ids: list[str]
    empty_query_ids: list[str] = []  # those for which it found nothing at all
    provider: str
    purpose: Literal["search", "page", "probe", "poll", "ask"]
    key_label: str
    account: str
    started_at: Time
    waited_ms: float
    latency_ms: float | None = None
    http_status: int | None = None
    outcome: str  # "ok", a kind of failure, "interrupted", or "empty" for a probe that found nothing
    message: str | None = None
    weight: int  # permits that it took
    cost_usd: float
    possibly_billed: bool
    remaining: int | None = None
    reset_at: Time | None = None
    retry_after: float | None = None
    pace: float | None = None  # permits a second that the limiter allowed at the time
    in_flight: int | None = None
    bound: str | None = None  # what held the pace back at the time
    tickets: str | None = None  # those that it opened, found or voided, as a JSON list


class RawReply(Struct):
    """A provider's reply as it came, kept with `keep_raw`."""

    attempt_id: str
    body: str


class Ticket(Struct, frozen=True, omit_defaults=True, gc=False):
    """The claim to a task that a provider's queue has been paid for."""

    search_key: str
    provider: str
    submit: str  # the id of the attempt that paid
    number: int  # its place in that request
    holder: str  # the fingerprint of the key that paid
    bought_at: float
    cost_usd: float
    page: int = 0
    id: str | None = None  # the provider's name for it. None until the provider is known to have it
    arrived: bool = False  # it has no id, but another task of its request has been seen
    void: bool = False  # nothing can be collected with it
    text: str | None = None  # as sent, if that is not the query's own
    params: str = ""  # a hash of the provider's `params`, if it has any

    @property
    def tag(self) -> str:
        """Our name for the task, which is known before it is submitted."""
        return f"querymill-{self.submit}-{self.number}"


class SearchPage(Struct, frozen=True, gc=False):
    """A page of hits that was paid for, and did not finish its search."""

    search_key: str
    provider: str
    params: str  # a hash of the provider's `params`, if it has any
    page: int  # from 0
    sent_query: str | None  # if that is not the query's own text
    fetched_at: Time
    attempts: int  # of the whole search so far, as is the cost
    cost_usd: float
    found: str  # the adapter's `Found`, as JSON


class PageRequest(Struct, frozen=True):
    """A page that someone wants read."""

    url: str
    canonical_url: str
    provider: str | None = None  # who found it, and under which id
    provider_id: str | None = None
    priority: Priority = "normal"
    tenant: str | None = None
    query_id: str | None = None


class ReaderTry(Struct, frozen=True):
    """One try at a page that did not give its text."""

    service: str
    reason: str


class Page(Struct):
    """The text of a page, or why there is none."""

    url: str
    canonical_url: str
    status: Literal["ok", "failed"]
    service: str | None = None
    content_type: str | None = None
    title: str | None = None
    text: str | None = None
    length_tokens: int = 0
    published_at: datetime | None = None
    error: str | None = None
    tried: list[ReaderTry] = []
    source: Literal["reader", "cache"] = "reader"
    cost_usd: float = 0.0


class Finding(Struct, gc=False):
    """What one field of one row came to. Only an `ok` one has a value, with its quote and their source."""

    status: Literal["ok", "not_found", "unsupported", "failed", "pending"]
    value: str | None = None
    quote: str | None = None
    url: str | None = None
    reason: str | None = None  # for its status, or else for its confidence
    confidence: str | None = None  # of an answer by quotation
    sources: list[str] = []  # the URLs that such an answer would cite


class ModelReply(Struct, gc=False):
    """A model's word on one field, once checked."""

    key: str  # equal for the same model, question and stored texts
    model: str | None  # None for an answer by quotation
    finding: Finding
    evidence_tokens: int  # the most that it could be shown
    cost_usd: float  # its share of the request
