"""Between Arrow and NumPy, through their buffers.

Arrow's own `to_numpy`, `array` and `scalar` import pandas wherever it is installed, which takes longer
than a whole run of most commands.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from symplant.logs.table import Column


def from_texts(texts: Iterable[str]) -> Column:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def from_numbers(values: NDArray[Any]) -> Column:
    """An Arrow array in which NaN is null."""
    values = np.ascontiguousarray(values)
    validity = np.packbits(values == values, bitorder="little")
    buffers = [pa.py_buffer(validity), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_column(array: Any) -> Column:
    """Numbers, dates and durations as a NumPy array with NaN or NaT for null; anything else as Arrow text."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks or [from_texts([])])
    kind = array.type
    if pa.types.is_date(kind):
        return to_column(array.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind):
        return _view(array, f"datetime64[{kind.unit}]", "NaT")
    if pa.types.is_duration(kind):
        return _view(array, f"timedelta64[{kind.unit}]", "NaT")
    if pa.types.is_integer(kind) and not array.null_count:
        return _view(array, f"{'u' if pa.types.is_unsigned_integer(kind) else 'i'}{kind.byte_width}", 0)
    if pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return _view(array if kind == pa.float64() else array.cast(pa.float64()), "float64", np.nan)
    return array if kind == pa.large_string() else array.cast(pa.large_string())


def cast(texts: Column, kind: Any) -> Column | None:
    """The texts as a column of that type, or None unless every one of them is spelled in the standard way."""
    try:
        return to_column(texts.cast(kind))
    except pa.ArrowInvalid:
        return None


def to_texts(column: Column) -> list[str]:
    if not isinstance(column, np.ndarray):
        return [text or "" for text in column.to_pylist()]
    if column.dtype.kind == "m":
        column = column / np.timedelta64(1, "s")
    return np.where(column == column, column.astype(str), "").tolist()  # type: ignore[no-any-return]


def take(column: Column, rows: NDArray[np.int64]) -> Column:
    return column[rows] if isinstance(column, np.ndarray) else column.take(from_numbers(rows))


def concatenate(columns: list[Column]) -> Column:
    """One column of all the pieces; of text, if they differ in type."""
    if all(isinstance(column, np.ndarray) and column.dtype == columns[0].dtype for column in columns):
        return np.concatenate(columns)
    return pa.concat_arrays([from_texts(to_texts(part)) if isinstance(part, np.ndarray) else part for part in columns])


def _view(array: Any, dtype: str, null: Any) -> NDArray[Any]:
    validity, data = array.buffers()
    span = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data or b"", dtype=dtype, count=span.stop)[span]
    if array.null_count:
        values = values.copy()
        values[np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[span] == 0] = null
    return values
