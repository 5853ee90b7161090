"""Outcomes as the API hands them out, and the sink that does so."""

import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from querymill.stages.errors import Notices, log
from querymill.stages.limit.budget import Budget
from querymill.stages.options import Options
from querymill.stages.records import Answer, Failure, Feature, Hit, Outcome, Source


class Result(Struct, frozen=True, kw_only=True):
    """How one query ended. `error_kind` and `error` are set when it failed or is pending."""

    query: str
    status: Literal["ok", "empty", "failed", "pending"]
    hits: list[Hit] = []
    provider: str | None = None
    source: Source = "provider"
    warnings: list[str] = []
    attempts: int = 0
    cost_usd: float = 0.0
    error_kind: str | None = None
    error: str | None = None
    id: str | None = None
    extra: dict[str, Any] = {}
    correlation_id: str | None = None
    features: list[Feature] = []
    label: str | None = None  # the name of the template that made the query
    fetched_at: datetime | None = None  # when the provider really answered
    country: str | None = None
    language: str | None = None
    location: str | None = None
    device: str | None = None
    options: Options = Options()  # all that it was searched with


def result_of(outcome: Outcome) -> Result:
    query, result = outcome.query, outcome.result
    ending: dict[str, Any]
    if isinstance(result, Answer):
        hits = [msgspec.structs.replace(hit) for hit in result.hits]  # duplicates share the originals
        ending = {"status": "ok" if hits else "empty", "hits": hits, "warnings": list(result.warnings)}
        ending["features"] = [msgspec.structs.replace(feature) for feature in result.features]
        if result.fetched_at is not None:
            ending["fetched_at"] = datetime.fromtimestamp(result.fetched_at, UTC)
    else:
        status = "failed" if isinstance(result, Failure) else "pending"
        ending = {"status": status, "error_kind": result.kind, "error": result.message}
    return Result(
        query=query.text,
        provider=outcome.provider,
        source=outcome.source,
        attempts=outcome.attempts,
        cost_usd=outcome.cost_usd,
        id=query.id,
        extra=msgspec.json.decode(query.extra or "{}"),
        correlation_id=query.correlation_id,
        label=query.label,
        options=query.options,
        country=query.options.country or None,
        language=query.options.language or None,
        location=query.options.location or None,
        device=query.options.device or None,
        **ending,
    )


class Handover:
    """A sink that stores nothing: outcomes go to a callback, and the rest to the "querymill" logger."""

    def __init__(self, rows: Callable[[list[Outcome]], None], budget: Budget) -> None:
        self.budget = budget
        self.scope = uuid.uuid4().hex
        self._rows = rows
        self._notices = Notices(log.warning)

    def write(self, table: str, rows: Sequence[Any]) -> bool:
        for attempt in rows if table == "attempts" else ():
            log.debug("%s", attempt)
        return True

    def rows(self, outcomes: list[Outcome]) -> None:
        self._rows(outcomes)

    def notify(self, message: str) -> None:
        self._notices(message)
