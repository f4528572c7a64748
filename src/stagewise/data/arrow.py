"""Reading a column through Arrow. Serving from dicts and arrays never imports this."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.arrow_dates import FIRST_CELLS, read_by_formats
from stagewise.data.cells import (
    EXACT_IN_FLOAT64,
    MISSING_AMONG_VALUES,
    MISSING_TEXTS,
    Kind,
    is_period,
    is_utc,
)
from stagewise.data.column import Column, from_integers, from_objects, from_sum, text_column

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_with_arrow(source: Any, name: str, raw_pandas_types: bool) -> Column:
    if isinstance(source, pa.ChunkedArray):
        source = source.combine_chunks()
    if isinstance(source, pa.Array):
        return _from_arrow(source, name, raw_pandas_types)
    is_plain = isinstance(source.dtype, np.dtype) and not isinstance(source, np.ma.MaskedArray)
    if is_plain and source.dtype in (np.float32, np.float64):  # Arrow would make each NaN a null, and back
        return Column("number", np.asarray(source))
    if isinstance(source, np.ndarray) and source.dtype.kind in "mM":
        source = source.astype(np.promote_types(source.dtype, f"{source.dtype.kind}8[s]"))  # Arrow's coarsest
    try:
        array = pa.array(source, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # mixed or unusual Python objects
        array = None
    # Among objects, Arrow would make every cell a time like the first.
    if array is not None and not (source.dtype == object and pa.types.is_temporal(array.type)):
        return read_with_arrow(array, name, raw_pandas_types)
    objects = source.tolist()
    if raw_pandas_types:
        objects = [str(cell) if is_period(cell) else cell for cell in objects]
        objects = [cell.floor("us") if getattr(cell, "nanosecond", 0) > 0 else cell for cell in objects]
    return from_objects(objects, name)


def _from_arrow(array: Any, name: str, raw_pandas_types: bool = False) -> Column:
    types = pa.types
    arrow_type = array.type
    if types.is_dictionary(arrow_type):
        return _from_dictionary(array, _from_arrow(array.dictionary, name, raw_pandas_types))
    if types.is_floating(arrow_type) or types.is_null(arrow_type):
        floats = array.cast(pa.float64() if types.is_float64(arrow_type) else pa.float32())
        return Column("number", floats.to_numpy(zero_copy_only=False))
    if types.is_boolean(arrow_type):
        return Column("boolean", array.cast(pa.float32()).to_numpy(zero_copy_only=False))
    if types.is_integer(arrow_type):
        return _with_nulls(from_integers(array.fill_null(0).to_numpy()), array)
    if types.is_temporal(arrow_type) and not types.is_interval(arrow_type):
        return _with_nulls(_from_times(array), array)
    if types.is_string(arrow_type) or types.is_large_string(arrow_type) or types.is_string_view(arrow_type):
        coded = pc.dictionary_encode(array.cast(pa.large_string()))
        return text_column(coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy())
    if getattr(arrow_type, "extension_name", None) in ("pandas.period", "pandas.interval"):
        return _from_pandas_extension(array, name, raw_pandas_types)
    return from_objects(array.to_pylist(), name)


def _from_dictionary(array: Any, levels: Column) -> Column:
    order: tuple[str, ...] = ()
    if array.type.ordered:
        texts, codes = levels.levels()
        order = tuple(texts[code] for code in codes if code >= 0)
    positions = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return dataclasses.replace(levels.take(positions), categorical=True, order=order)


def _from_pandas_extension(array: Any, name: str, raw_pandas_types: bool) -> Column:
    """A period is the time at which it starts, and an interval is its text, such as (0, 3]."""
    is_periods = array.type.extension_name == "pandas.period"
    if raw_pandas_types and is_periods:
        return _from_arrow(array.storage, name)
    if raw_pandas_types:
        texts = [ends and "{left} to {right}".format(**ends) for ends in array.to_pylist()]
        return from_objects(texts, name)
    cells = array.type.to_pandas_dtype().__from_arrow__(array)
    if is_periods:
        return _from_arrow(pa.array(cells.to_timestamp().to_numpy(), from_pandas=True), name)
    return from_objects(cells.tolist(), name)


def _with_nulls(column: Column, array: Any) -> Column:
    if array.null_count:
        column.values[array.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return column


def _from_times(array: Any) -> Column:
    """Dates are seconds since 1970 in UTC; durations and times of day are seconds too."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32()).fill_null(0).to_numpy()
    per_second = _PER_SECOND[array.type.unit]
    seconds, rest = np.divmod(ticks, per_second)
    kind: Kind = "date" if pa.types.is_timestamp(array.type) else "duration"
    column = from_sum(kind, seconds.astype(np.float64), rest / per_second)
    if zone_name := getattr(array.type, "tz", None):
        return dataclasses.replace(column, zone="UTC" if is_utc(zone_name) else zone_name)
    return column


def parse_with_arrow(texts: list[str], kind: Kind, date_format: str) -> Column | None:
    """None unless the result is sure to be that of reading each text alone."""
    if not all(map(str.isascii, texts)):
        return None
    values = as_values(pa.array(texts, pa.large_string()))
    array = read_by_formats(values, [date_format]).get(date_format) if date_format else parse(values, kind)
    if array is None:
        return None
    column = _from_arrow(array, "")
    is_rounded = pa.types.is_floating(array.type) and (np.abs(column.values) >= EXACT_IN_FLOAT64).any()
    return None if is_rounded or column.zone else column  # Arrow does not say which zones it met


_TYPES = {
    "number": [pa.int64(), pa.uint64(), pa.float64()],
    "boolean": [pa.bool_()],
    "date": [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")],
}


def as_text(raw: Any) -> Any:
    """Without outer spaces, and with the usual spellings of a missing value as nulls."""
    return with_nulls(pc.utf8_trim_whitespace(raw))


def with_nulls(text: Any) -> Any:
    return _without(text, MISSING_TEXTS)


def as_values(raw: Any) -> Any:
    return _without(pc.utf8_trim_whitespace(raw), MISSING_AMONG_VALUES)


def _without(text: Any, missing: tuple[str, ...]) -> Any:
    is_missing = pc.is_in(text, pa.array(missing))
    return pc.if_else(is_missing, None, text) if pc.any(is_missing).as_py() else text


def parse(values: Any, kind: str) -> Any:
    """The result of `as_values` as one kind, or None if any cell is not of it."""
    if kind == "number" and pc.any(pc.starts_with(values, "0x", ignore_case=True)).as_py():
        return None
    values = pc.utf8_lower(values) if kind == "boolean" else values
    for arrow_type in _TYPES.get(kind, ()):
        try:
            values[:FIRST_CELLS].cast(arrow_type)  # failing is slow on a whole column
            return values.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
    return None
