"""The tables of a run folder."""

import pyarrow as pa

FORMAT_VERSION = 2

_TEXT, _INT, _REAL = pa.string(), pa.int64(), pa.float64()
TIME = pa.timestamp("us", "UTC")


def _table(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={"querymill_format": str(FORMAT_VERSION)})


SCHEMAS = {
    "inputs": _table(
        row_number=_INT, query_id=_TEXT, label=_TEXT, query=_TEXT, each=_TEXT, cells=_TEXT, cell_types=_TEXT
    ),
    "queries": _table(
        query_id=_TEXT,
        id=_TEXT,
        query=_TEXT,
        status=_TEXT,
        source=_TEXT,
        duplicate_of=_TEXT,
        sent_query=_TEXT,
        warnings=pa.list_(_TEXT),
        provider=_TEXT,
        attempts=_INT,
        result_count=_INT,
        dropped_hits=_INT,
        cost_usd=_REAL,
        saved_usd=_REAL,
        tenant=_TEXT,
        priority=_TEXT,
        search_key=_TEXT,
        run_id=_TEXT,
        finished_at=TIME,
        extra=_TEXT,
        label=_TEXT,
        country=_TEXT,
        language=_TEXT,
        location=_TEXT,
        device=_TEXT,
        fetched_at=TIME,
    ),
    "results": _table(
        query_id=_TEXT,
        rank=_INT,
        url=_TEXT,
        canonical_url=_TEXT,
        domain=_TEXT,
        title=_TEXT,
        snippet=_TEXT,
        text=_TEXT,
        published_at=TIME,
        score=_REAL,
        provider=_TEXT,
        provider_id=_TEXT,
        position=_INT,
    ),
    "features": _table(
        query_id=_TEXT,
        kind=_TEXT,
        position=_INT,
        title=_TEXT,
        text=_TEXT,
        url=_TEXT,
        domain=_TEXT,
        provider=_TEXT,
    ),
    "attempts": _table(
        attempt_id=_TEXT,
        query_ids=pa.list_(_TEXT),
        empty_query_ids=pa.list_(_TEXT),
        provider=_TEXT,
        purpose=_TEXT,
        key_label=_TEXT,
        account=_TEXT,
        started_at=TIME,
        waited_ms=_REAL,
        latency_ms=_REAL,
        http_status=_INT,
        outcome=_TEXT,
        message=_TEXT,
        weight=_INT,
        cost_usd=_REAL,
        possibly_billed=pa.bool_(),
        remaining=_INT,
        reset_at=TIME,
        retry_after=_REAL,
        pace=_REAL,
        in_flight=_INT,
        run_id=_TEXT,
        bound=_TEXT,
        tickets=_TEXT,
    ),
    "errors": _table(
        query_id=_TEXT, query=_TEXT, kind=_TEXT, message=_TEXT, provider=_TEXT, attempts=_INT, run_id=_TEXT
    ),
    "pages": _table(
        url=_TEXT,
        canonical_url=_TEXT,
        status=_TEXT,
        service=_TEXT,
        content_type=_TEXT,
        title=_TEXT,
        text=_TEXT,
        length_tokens=_INT,
        published_at=TIME,
        error=_TEXT,
        tried=pa.list_(pa.struct([("service", _TEXT), ("reason", _TEXT)])),
        source=_TEXT,
        cost_usd=_REAL,
        run_id=_TEXT,
        finished_at=TIME,
    ),
    "replies": _table(attempt_id=_TEXT, body=_TEXT),
    "scores": _table(query_id=_TEXT, provider=_TEXT, metric=_TEXT, value=_REAL),
    "runs": _table(
        run_id=_TEXT, started_at=TIME, ended_at=TIME, version=_TEXT, settings=_TEXT, summary=_TEXT
    ),
}


def columns_of(rows: pa.Table, table: str, names: list[str]) -> pa.Table:
    """These columns of some of a table's rows. One that the rows lack, being older than it, is null."""
    for name in set(names).difference(rows.column_names):
        rows = rows.append_column(name, pa.nulls(len(rows), SCHEMAS[table].field(name).type))
    return rows.select(names)
