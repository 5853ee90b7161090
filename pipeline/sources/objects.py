"""Rows that come as values: decoded JSON, Python iterables, Arrow tables and Parquet."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from io import FileIO
from itertools import chain, count, islice, repeat
from typing import Any, BinaryIO, TypeAlias

from querymill.sources.columns import assign, column_kind, listed, locate, names_query
from querymill.sources.reading import SAMPLE_ROWS, SAMPLE_SIZE, Cells, Reading, Table, Unreadable, sampled

Item: TypeAlias = tuple[int, object]  # a line or position, and the value there
_BATCH = 256  # rows; few, since a column's stored size says little of values that repeat


def read_items(reading: Reading, items: Iterator[Item], sample_size: int = SAMPLE_ROWS) -> Table:
    """Return a table of strings and mappings. The keys are chosen from the first `sample_size` items."""
    sample = sampled(items, sample_size)
    if reading.named and sample and all(isinstance(value, str) for _, value in sample):
        advice = "In a template, write {query}." if reading.templated else "Leave out --column."
        raise reading.error(f"holds plain strings, which have no columns. {advice}")
    table = Table(["query"], {} if reading.templated else {"query": "query"})
    table.needed = {name: name for name in reading.needed}
    if mappings := [value for _, value in sample if isinstance(value, Mapping) and value]:
        _choose_keys(reading, table, mappings)
    table.rows = _cells(reading, table, chain(sample, items), chosen=bool(mappings))
    return table


def read_iterable(reading: Reading, values: Iterable[object]) -> Table:
    """An iterator may be slow or endless, so only its first item is looked at ahead."""
    return read_items(reading, enumerate(values, 1), SAMPLE_ROWS if isinstance(values, Sized) else 1)


def _choose_keys(reading: Reading, table: Table, mappings: Sequence[Mapping[Any, object]]) -> None:
    keys = list(dict.fromkeys(key for mapping in mappings for key in mapping))
    # A key that the user names may be optional, and absent from every row seen so far.
    optional = [name for role, name in reading.columns.items() if role != "query" and not name.isdigit()]
    if reading.streaming or len(mappings) in (1, SAMPLE_ROWS):
        for name in optional:
            if name.casefold() not in (str(key).casefold() for key in keys):
                keys.append(name)
                reading.warn("absent", f"the first rows have no key {name}, which --column names.")
    columns = [[mapping.get(key) for mapping in mappings] for key in keys]
    if not (reading.templated or "query" in reading.columns):
        _refuse_nested(reading, dict(zip(map(str, keys), columns, strict=True)))
    roles = assign(reading, list(map(str, keys)), columns)
    table.names = keys
    table.needed.update({name: keys[n] for name, n in locate(reading, list(map(str, keys))).items()})
    table.roles.update({role: keys[n] for role, n in roles.items()})


def _refuse_nested(reading: Reading, columns: Mapping[str, Sequence[object]]) -> None:
    """Objects with no known name of their own for a query, and objects inside them, are groups of rows."""
    flat = [name for name, values in columns.items() if not any(isinstance(v, dict | list) for v in values)]
    if any(names_query(name, surely=True) or name.lower().endswith(("query", "question")) for name in flat):
        return
    weakly_named = any(map(names_query, flat))
    paths = [
        path for name, values in columns.items() for value in values[:20] for path in _paths(value, name)
    ]
    named = [path for path in paths if names_query(path.rpartition(".")[2], surely=True)]
    found = [path for path in named if "[]" in path] or (
        [] if weakly_named else named or [p for p in paths if "[]" in p]
    )
    if found:
        own = f" To search for one of {listed(flat)} instead, use --column query=NAME." if flat else ""
        raise reading.error(
            f"nests its rows: the queries seem to lie deeper, at {found[0][:200]}. "
            f"Flatten it to one object for each query, as with jq or pandas.json_normalize.{own}"
        )


def _paths(value: object, path: str, depth: int = 8) -> Iterator[str]:
    """Where the objects inside a value have words, by the first item of each list."""
    if depth and isinstance(value, list) and value:
        yield from _paths(value[0], f"{path}[]", depth - 1)
    elif depth and isinstance(value, dict):
        for key, item in islice(value.items(), 50):
            yield from _paths(item, f"{path}.{key}", depth - 1)
            if column_kind(item[:5] if isinstance(item, list) else [item]) in ("text", "same"):
                yield f"{path}.{key}"


def _cells(reading: Reading, table: Table, items: Iterator[Item], *, chosen: bool) -> Iterator[Cells]:
    names: tuple[Any, ...] = ()
    for line, value in items:
        cells: Sequence[object] | Unreadable
        if type(value) is not str and (type(value) is dict or isinstance(value, Mapping)):
            if value and not chosen:
                _choose_keys(reading, table, [value])
                chosen = True
            keys, cells = tuple(value), tuple(value.values())
        else:
            keys, cells = (
                (table.roles.get("query", "query"),),
                value if isinstance(value, Unreadable) else (value,),
            )
        if keys != names:
            names = keys
        yield line, names, cells


def read_parquet(reading: Reading, file: BinaryIO) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    reading.unit = "row"
    reading.notes.append("Parquet")
    try:
        # Through a Python file, each page would be held once more, and a page may be 100 MB.
        named = isinstance(file, FileIO) and isinstance(file.name, str)
        native = pa.OSFile(file.name, "rb") if named else file
        parquet = pq.ParquetFile(native, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise reading.error(f"is not a whole Parquet file ({error}). Get a fresh copy.") from None
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    batch = min((_batch_size(group.num_rows, group.total_byte_size) for group in groups), default=_BATCH)
    names = parquet.schema_arrow.names
    kept = [name for name in names if not name.startswith("__index_level_")]  # pandas' index without a name
    batches = parquet.iter_batches(batch, columns=None if kept == names else kept, use_threads=False)
    table = _read_rows(reading, kept, _arrow_rows(reading, batches))
    table.index = _stored_index(parquet.schema_arrow, parquet.read)
    return table


def read_frame(reading: Reading, frame: Any) -> Table:
    """Read a pandas frame or series. A named index is also a column."""
    import pyarrow as pa

    own = getattr(frame, "columns", ())
    named = [name for name in frame.index.names if name not in (None, *own)]
    table = read_arrow(reading, (frame.reset_index(named) if named else frame).reset_index(drop=True))
    # Beside a column of its own name, a level is stored under another, and does not take that one's place.
    namesakes = {name: 0 for name in frame.index.names if name in own}
    try:
        labels = frame.index.to_frame().iloc[:, :0].set_axis([], axis="columns").assign(**namesakes)
        stored = pa.Table.from_pandas(labels, preserve_index=True)
        table.index = _stored_index(stored.schema, stored.select)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        reading.warn("index", "the index mixes types, so an export will not have it. Its rows are in order.")
    return table


def _stored_index(schema: Any, select: Callable[[list[str]], Any]) -> Any:
    """The index that pandas left in a Parquet file or an Arrow table, unless it only counts from 0."""
    import pyarrow as pa

    with suppress(pa.ArrowException, OSError, ValueError, LookupError, TypeError):
        match (described := schema.pandas_metadata)["index_columns"]:
            case [{"start": start, "stop": stop, "step": step}] if (start, step) != (0, 1):
                index = pa.table({"__index_level_0__": pa.array(range(start, stop, step), pa.int64())})
                column = {"name": None, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
                columns = [column | {"field_name": "__index_level_0__"}]
            case [str(), *_] as names:
                index = select(names)
                columns = [each for each in described["columns"] if each["field_name"] in names]
            case _:
                return None
        described |= {"index_columns": index.column_names, "columns": columns}
        return index.replace_schema_metadata({"pandas": json.dumps(described)})
    return None


def read_arrow(reading: Reading, table: Any) -> Table:
    """Read anything that has the Arrow stream protocol."""
    import pyarrow as pa

    try:
        batches = pa.RecordBatchReader.from_stream(table)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        if hasattr(table, "columns") and hasattr(table, "itertuples"):  # pandas, with mixed types in a column
            return _read_rows(reading, map(str, table.columns), table.itertuples(index=False, name=None))
        if isinstance(table, Iterable):  # one column
            return read_iterable(reading, table.to_pylist() if hasattr(table, "to_pylist") else table)
        raise reading.error(f"cannot be read as an Arrow table ({error}).") from None
    rows = _arrow_rows(reading, batches)
    read = _read_rows(reading, batches.schema.names, rows, SAMPLE_ROWS if isinstance(table, Sized) else 1)
    if isinstance(table, pa.Table):
        read.index = _stored_index(table.schema, table.select)
    return read


def _read_rows(
    reading: Reading, given: Iterable[str], rows: Iterator[Sequence[object]], sample_size: int = SAMPLE_ROWS
) -> Table:
    names: dict[str, None] = {}
    for name in given:
        while name in names:  # trailing spaces keep equal names apart, while they still match the same role
            name += " "
        names[name] = None
    table, sample = Table(), sampled(rows, sample_size)
    if sample:
        _choose_keys(reading, table, [dict(zip(names, cells, strict=True)) for cells in sample])
        table.rows = zip(count(1), repeat(list(names)), chain(sample, rows))
    return table


def _batch_size(rows: int, size: int) -> int:
    """How many rows to take at a time, of `rows` that fill `size` bytes."""
    return max(1, min(_BATCH, SAMPLE_SIZE * (rows + 1) // (size + 1)))


def _arrow_rows(reading: Reading, batches: Iterable[Any]) -> Iterator[Sequence[object]]:
    import pyarrow as pa

    done = 0
    try:
        for batch in batches:
            step = _batch_size(len(batch), batch.get_total_buffer_size() if len(batch) > _BATCH else 0)
            for start in range(0, len(batch), step):
                yield from zip(*map(_values, batch.slice(start, step).columns), strict=True)
            done += len(batch)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise reading.error(f"the data is damaged ({error}). Get a fresh copy.", done + 1) from None


def _values(column: Any) -> list[object]:
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        return [raw and raw.decode("utf-8", "surrogateescape") for raw in column.cast("binary").to_pylist()]
    except (ValueError, OverflowError):  # times that Python cannot hold
        return list(column.cast("string").to_pylist())
