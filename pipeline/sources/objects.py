"""Rows that come as values: decoded JSON, Python iterables, Arrow tables and Parquet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, BinaryIO, TypeAlias

from querymill.sources.columns import Kind, assign, common_kind, kind
from querymill.sources.reading import SAMPLE_ROWS, Reading
from querymill.sources.rows import as_json, bad_row, is_missing, make_row, obey
from querymill.stages.records import Row

Item: TypeAlias = tuple[int, object]  # a line or position, and the value there
_BATCH = 4096


@dataclass(frozen=True, slots=True)
class Unreadable:
    """In place of a value: the text that could not be decoded."""

    text: str
    cause: str


def read_items(reading: Reading, items: Iterator[Item], sample_size: int = SAMPLE_ROWS) -> Iterator[Row]:
    """Return the rows of strings and mappings. The keys are chosen from the first `sample_size` items."""
    sample = list(islice(items, sample_size))
    mappings = [value for _, value in sample if isinstance(value, Mapping) and value]
    keys = _choose_keys(reading, mappings) if mappings else None
    if reading.columns and sample and all(isinstance(value, str) for _, value in sample):
        raise reading.error("holds plain strings, which have no columns. Leave out --column.")
    return _rows(reading, chain(sample, items), keys)


def read_iterable(reading: Reading, values: Iterable[object]) -> Iterator[Row]:
    """An iterator may be slow or endless, so only its first item is looked at ahead."""
    return read_items(reading, enumerate(values, 1), SAMPLE_ROWS if isinstance(values, Sized) else 1)


def _choose_keys(reading: Reading, mappings: Sequence[Mapping[Any, object]]) -> dict[str, Any]:
    keys = list(dict.fromkeys(key for mapping in mappings for key in mapping))
    # A key that the user names may be optional, and absent from every row seen so far.
    optional = [name for role, name in reading.columns.items() if role != "query" and not name.isdigit()]
    if reading.streaming or len(mappings) in (1, SAMPLE_ROWS):
        for name in optional:
            if name.casefold() not in (str(key).casefold() for key in keys):
                keys.append(name)
                reading.warn("absent", f"the first rows have no key {name}, which --column names.")
    values: dict[Any, list[Kind]] = {key: [] for key in keys}
    for mapping in mappings:
        for key, value in mapping.items():
            values[key].append(_kind(value))
    roles = assign(reading, [str(key) for key in keys], [common_kind(values[key]) for key in keys])
    return {role: keys[n] for role, n in roles.items()}


def _kind(value: object) -> Kind:
    if isinstance(value, str):
        return kind(value)
    if isinstance(value, bytes):
        return kind(value[:200].decode(errors="replace"))
    if is_missing(value):
        return "empty"
    return "number" if isinstance(value, int | float) and not isinstance(value, bool) else "other"


def _rows(reading: Reading, items: Iterator[Item], keys: dict[str, Any] | None) -> Iterator[Row]:
    for line, value in items:
        if type(value) is dict or isinstance(value, Mapping):
            if value:
                keys = keys or _choose_keys(reading, [value])
                if row := _mapping_row(reading, line, value, keys):
                    yield row
        elif isinstance(value, Unreadable):
            yield bad_row(reading, line, value.text, value.cause)
        elif not is_missing(value):
            yield make_row(reading, line, value)


def _mapping_row(
    reading: Reading, line: int, value: Mapping[Any, object], keys: dict[str, Any]
) -> Row | None:
    others = dict(value)
    for key in keys.values():
        others.pop(key, None)
    row = make_row(reading, line, value.get(keys["query"]), value.get(keys["id"]) if "id" in keys else None)
    if row.problem:
        if all(map(is_missing, value.values())):
            return None
        if keys["query"] not in value:
            row.problem = reading.at(line, f'the row has no "{keys["query"]}"')
    if others:
        try:
            row.extra = as_json(others)
        except ValueError as error:
            row.problem = reading.at(line, str(error))
    if len(keys) > 1 + ("id" in keys):
        obey(
            reading, row, {role: value.get(key) for role, key in keys.items() if role not in ("query", "id")}
        )
    return row


def read_parquet(reading: Reading, file: BinaryIO) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    reading.notes.append("Parquet")
    try:
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise reading.error(f"is not a whole Parquet file ({error}). Get a fresh copy.") from None
    return read_items(reading, _arrow_items(reading, parquet.iter_batches(_BATCH, use_threads=False)))


def read_arrow(reading: Reading, table: Any) -> Iterator[Row]:
    """Read anything that has the Arrow stream protocol."""
    import pyarrow as pa

    try:
        batches = pa.RecordBatchReader.from_stream(table)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        if hasattr(table, "columns") and hasattr(table, "itertuples"):  # pandas, with mixed types in a column
            names = _unique(map(str, table.columns))
            rows = (dict(zip(names, row, strict=True)) for row in table.itertuples(index=False, name=None))
            return read_items(reading, enumerate(rows, 1))
        if hasattr(table, "to_pylist"):  # one column
            return read_iterable(reading, table.to_pylist())
        if isinstance(table, Iterable):
            return read_iterable(reading, table)
        raise reading.error(f"cannot be read as an Arrow table ({error}).") from None
    return read_items(reading, _arrow_items(reading, batches), SAMPLE_ROWS if isinstance(table, Sized) else 1)


def _arrow_items(reading: Reading, batches: Iterable[Any]) -> Iterator[Item]:
    import pyarrow as pa

    count = 0
    try:
        for batch in batches:
            names = _unique(batch.schema.names)
            for start in range(0, len(batch), _BATCH):
                columns = [_values(column) for column in batch.slice(start, _BATCH).columns]
                for values in zip(*columns, strict=True):
                    count += 1
                    yield count, dict(zip(names, values, strict=True))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise reading.error(f"the data is damaged ({error}). Get a fresh copy.", count + 1) from None


def _values(column: Any) -> list[object]:
    import pyarrow as pa

    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        return [
            raw and raw.decode("utf-8", "surrogateescape") for raw in column.cast(pa.binary()).to_pylist()
        ]
    except (ValueError, OverflowError):  # times that Python cannot hold
        return list(column.cast(pa.string()).to_pylist())


def _unique(names: Iterable[str]) -> list[str]:
    """Trailing spaces keep equal names apart, while they still match the same role."""
    unique: dict[str, None] = {}
    for name in names:
        while name in unique:
            name += " "
        unique[name] = None
    return list(unique)
