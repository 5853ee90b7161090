"""The tables of a run folder. Each is declared once, as the msgspec struct of its row.

The Parquet schema, the journal's JSON and the DuckDB table all derive from that struct. To add a column, add
a field. To add a table, add a struct and a line in `TABLES`. Older folders show either as null or empty, and
the next run into one brings its parts up to date. A release that changes a table raises `FORMAT_VERSION`, so
that earlier ones refuse its folders.
"""

import zlib
from collections.abc import Iterator
from typing import Any, Literal

import pyarrow as pa
from msgspec import Struct, inspect

from querymill.stages.records import (
    Answer,
    Attempt,
    Failure,
    FailureKind,
    Feature,
    Finding,
    Hit,
    ModelReply,
    Options,
    Outcome,
    Page,
    Priority,
    RawReply,
    SearchPage,
    Source,
    Time,
)

FORMAT_VERSION = 3
TIME = pa.timestamp("us", "UTC")


class InputRow(Struct, gc=False):
    """One search of the latest list, pending or not."""

    row_number: int
    query_id: str
    label: str | None
    query: str
    each: str | None = None
    cells: str | None = None
    cell_types: str | None = None


class QueryRow(Struct, gc=False):
    """How one search of the list ended."""

    query_id: str
    id: str | None
    query: str
    status: Literal["ok", "empty", "failed"]
    source: Source
    duplicate_of: str | None
    sent_query: str | None
    warnings: list[str]
    provider: str | None
    attempts: int
    result_count: int
    dropped_hits: int
    cost_usd: float
    saved_usd: float
    tenant: str | None
    priority: Priority
    search_key: str
    extra: str | None
    label: str | None
    fetched_at: Time | None
    num_results: int | None
    options: Options  # a column for each option, which is null unless the search set it


class ErrorRow(Struct, gc=False):
    """Why a search failed."""

    query_id: str
    query: str
    kind: FailureKind
    message: str
    provider: str | None
    attempts: int


class ScoreRow(Struct, gc=False):
    """One figure of a benchmark."""

    query_id: str
    provider: str
    metric: str
    value: float | None


class AnswerRow(Struct, gc=False):
    """One field of one row of the latest list."""

    row_number: int
    query_id: str  # of the row's first search
    field: str
    finding: Finding
    model: str | None
    cost_usd: float
    type: str
    question: str | None  # None until the row has been asked about
    position: int  # among the fields
    key: str | None  # of its row in `model_replies`
    cells: str | None  # those that the question was made of, as JSON


class RunRow(Struct):
    """One invocation. It has no end and no summary while it lasts, or if it was killed."""

    run_id: str
    started_at: Time
    ended_at: Time | None = None
    version: str | None = None
    settings: str | None = None
    summary: str | None = None
    command: Literal["ask"] | None = None  # None for whatever searches


class LineColumns(Struct):
    """What a journal line says once, for all its rows."""

    run_id: str
    finished_at: Time
    query_id: str | None
    provider: str | None


class Table:
    """A row's fields become columns in their order, and a field that is a struct becomes one for each of its.

    `places` puts some columns at other positions, from 0. It may also name `LineColumns`, to add them.
    """

    def __init__(self, row: type[Struct], **places: int) -> None:
        self.row = row
        own: dict[str, inspect.Type] = {}
        for name, kind in _fields(row):
            inner = _fields(kind.cls) if isinstance(kind, inspect.StructType) else [(name, kind)]
            own |= {name: kind for name, kind in inner if name not in own}
        kinds = dict(_fields(LineColumns)) | own
        names = [name for name in own if name not in places]
        for name in sorted(places, key=places.__getitem__):
            names.insert(places[name], name)
        self.schema = pa.schema(
            [(name, _arrow_type(kinds[name], "stored")) for name in names],
            metadata={"querymill_format": str(FORMAT_VERSION)},
        )


# How times are held: in Parquet; as Arrow reads them from JSON; as Python reads them from JSON.
Form = Literal["stored", "json", "text"]


def json_fields(row: type[Struct], form: Form) -> "list[pa.Field[Any]]":
    """The Arrow types in which a struct's JSON is read."""
    return [pa.field(name, _arrow_type(kind, form)) for name, kind in _fields(row)]


def _fields(row: type[Struct]) -> Iterator[tuple[str, inspect.Type]]:
    described = inspect.type_info(row)
    assert isinstance(described, inspect.StructType)
    return ((field.name, field.type) for field in described.fields)


def _arrow_type(kind: inspect.Type, form: Form) -> pa.DataType:
    match kind:
        case inspect.Metadata(extra={"epoch_seconds": True}) if form == "stored":
            return TIME
        case inspect.Metadata(inner) | inspect.UnionType((inner, inspect.NoneType())):
            return _arrow_type(inner, form)
        case inspect.ListType(item) | inspect.VarTupleType(item):
            return pa.list_(_arrow_type(item, form))
        case inspect.StructType(row):
            return pa.struct(json_fields(row, form))
        case inspect.DateTimeType():
            return pa.string() if form == "text" else TIME
        case inspect.DateType():
            return pa.date32() if form == "stored" else pa.string()
        case inspect.StrType() | inspect.LiteralType():
            return pa.string()
        case inspect.IntType():
            return pa.int64()
        case inspect.FloatType():
            return pa.float64()
        case inspect.BoolType():
            return pa.bool_()
    raise TypeError(f"No column can hold {kind}. Store it as JSON in a str.")


# A journal segment's parts are put in place in this order, so that a reader of plain Parquet who sees a row
# of `queries` also sees its hits. The places keep each column where earlier releases had it.
TABLES = {
    "inputs": Table(InputRow),
    "attempts": Table(Attempt, run_id=21),
    "replies": Table(RawReply),
    "search_pages": Table(SearchPage),
    "pages": Table(Page, run_id=13, finished_at=14),
    "results": Table(Hit, query_id=0, provider=10),
    "features": Table(Feature, query_id=0, provider=7),
    "errors": Table(ErrorRow, run_id=6),
    "queries": Table(QueryRow, run_id=17, finished_at=18, country=21, language=22, location=23, device=24),
    "model_replies": Table(ModelReply, run_id=11, finished_at=12),
    "answers": Table(AnswerRow),
    "scores": Table(ScoreRow),
    "runs": Table(RunRow),
}
SCHEMAS = {name: table.schema for name, table in TABLES.items()}
# Changes with any table or column.
FINGERPRINT = zlib.crc32(repr([(name, each.names) for name, each in SCHEMAS.items()]).encode())

_NO_ANSWER = Answer("", "", [])


def rows_of(outcome: Outcome, depth: int) -> dict[str, list[Any]]:
    """A finished search's rows, by table. `depth` is how many hits it asked for, or 0."""
    query, result = outcome.query, outcome.result
    answer = result if isinstance(result, Answer) else _NO_ANSWER
    failed = answer is _NO_ANSWER
    row = QueryRow(
        query_id=query.query_id,
        id=query.id,
        query=query.text,
        status="failed" if failed else "ok" if answer.hits else "empty",
        source=outcome.source,
        duplicate_of=outcome.duplicate_of,
        sent_query=None if failed else answer.sent_query,
        warnings=answer.warnings,
        provider=outcome.provider,
        attempts=outcome.attempts,
        result_count=len(answer.hits),
        dropped_hits=answer.dropped_hits,
        cost_usd=outcome.cost_usd,
        saved_usd=0.0 if outcome.source == "provider" else answer.price_usd,
        tenant=query.tenant,
        priority=query.priority,
        search_key=query.key,
        extra=query.extra,
        label=query.label,
        fetched_at=answer.fetched_at,
        num_results=depth or None,
        options=query.options,
    )
    if isinstance(result, Failure):
        error = ErrorRow(row.query_id, row.query, result.kind, result.message, row.provider, row.attempts)
        return {"queries": [row], "errors": [error]}
    return {"queries": [row], "results": answer.hits, "features": answer.features}


def columns_of(rows: pa.Table, table: str, names: list[str]) -> pa.Table:
    """These columns of some of a table's rows. One that the rows lack, being older than it, is null."""
    for name in set(names).difference(rows.column_names):
        rows = rows.append_column(name, pa.nulls(len(rows), SCHEMAS[table].field(name).type))
    return rows.select(names)
