"""Python values as Arrow arrays. `pa.array` would first import pandas, which takes a second and 70 MB."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def array(values: list[Any], kind: pa.DataType) -> "pa.Array[Any]":
    """The values are as JSON has them: a struct is a dict, and a time is text."""
    count, present = len(values), None
    if pa.types.is_timestamp(kind):
        return array(values, pa.string()).cast(kind)
    if not all(values):
        if values.count(None) == count:
            return pa.nulls(count, kind)  # type: ignore[call-overload, no-any-return]
        present = _bits([value is not None for value in values])
    children: list[Any] | None = None
    if kind == pa.string():
        text = "".join(values := [value or "" for value in values] if present else values)
        data = [_ends(values if text.isascii() else map(str.encode, values)), pa.py_buffer(text.encode())]
    elif isinstance(kind, pa.StructType):
        data = []
        children = [array([value.get(f.name) if value else None for value in values], f.type) for f in kind]
    elif isinstance(kind, pa.ListType):
        data = [_ends(values := [value or [] for value in values])]
        children = [array(list(chain.from_iterable(values)), kind.value_type)]
    elif kind == pa.bool_():
        data = [_bits(list(map(bool, values)))]
    else:
        numbers = [value or 0 for value in values] if present else values
        data = [_buffer(np.array(numbers, np.int64 if kind == pa.int64() else np.float64))]
    return pa.Array.from_buffers(kind, count, [present, *data], children=children)


def _ends(values: Iterable[Any]) -> pa.Buffer:
    return _buffer(np.fromiter(chain([0], map(len, values)), np.int32).cumsum(dtype=np.int32))


def _bits(flags: list[bool]) -> pa.Buffer:
    return _buffer(np.packbits(flags, bitorder="little"))


def _buffer(values: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(values.data)
