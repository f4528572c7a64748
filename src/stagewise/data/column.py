"""One column, from whichever library, as exact numbers or as coded text."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.cells import (
    EXACT_IN_DOUBLE,
    EXACT_IN_SINGLE,
    MISSING,
    Kind,
    Notation,
    Value,
    Zone,
    is_missing,
    is_period,
    is_utc,
    read_object,
)
from stagewise.data.numerals import number_text
from stagewise.data.text import as_values, parse
from stagewise.runtime.jit import Array

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MIN_LEVELS_FOR_ARROW = 100


@dataclasses.dataclass(frozen=True)
class Column:
    kind: Kind
    values: Array  # floats with NaN where missing: numbers, seconds, or positions in `texts`
    remainders: Array | None = None  # what a double cannot hold of each value
    texts: list[str] = dataclasses.field(default_factory=list)
    # A column of several kinds is text. These are its other cells, by their positions in `texts`.
    typed_cells: dict[int, Value] = dataclasses.field(default_factory=dict)
    categorical: bool = False  # by its library's own type
    order: tuple[str, ...] = ()  # the levels of an ordered categorical type
    zone: Zone = ""

    def is_empty(self) -> bool:
        return bool(np.isnan(self.values).all())

    def exact(self) -> Array:
        """The values as complex pairs (value, remainder), which NumPy sorts in their true order."""
        pairs = self.values.astype(np.complex128)
        if self.remainders is not None:
            pairs.imag = self.remainders
        return pairs

    def take(self, positions: Array) -> Self:
        """The rows at `positions`, where -1 gives a missing value."""
        values = np.append(self.values, np.float32(np.nan))[positions]
        remainders = None if self.remainders is None else np.append(self.remainders, 0.0)[positions]
        return dataclasses.replace(self, values=values, remainders=remainders)

    def parsed(self, kind: Kind, notation: Notation) -> tuple["Column", list[str]]:
        """A text column as the values of this kind that it spells; and the other texts, now missing."""
        texts, codes = self.levels()
        used = np.flatnonzero(rows_per_level(texts, codes)).tolist()
        places = np.full(len(texts) + 1, -1)
        places[used] = np.arange(len(used))
        if len(used) >= _MIN_LEVELS_FOR_ARROW and not self.typed_cells and notation.decimal_mark != ",":
            plain = _parsed_by_arrow([texts[code] for code in used], kind)
            if plain is not None:
                return plain.take(places[codes]), []
        values = []
        strays = []
        for code in used:
            value = self.typed_cells.get(code) or notation.read(texts[code], kind)
            if value is None or not (value is MISSING or are_alike(value.kind, kind)):
                strays.append(texts[code])
                value = MISSING
            values.append(value)
        return _from_values(kind, values).take(places[codes]), strays

    def levels(self) -> tuple[list[str], Array]:
        """The distinct values as text, and each row's position among them (-1 where missing)."""
        if self.kind == "text":
            return self.texts, np.where(np.isnan(self.values), -1, self.values).astype(np.intp)
        present = ~np.isnan(self.values)
        values = self.values if self.remainders is None else self.exact()
        codes = np.full(len(values), -1)
        distinct, codes[present] = np.unique(values[present], return_inverse=True)
        return [number_text(value.real, value.imag) for value in distinct.tolist()], codes


def are_alike(kind: Kind, other: Kind) -> bool:
    """Booleans and numbers may stand for each other."""
    return kind == other or {kind, other} == {"number", "boolean"}


def joined_zone(zones: set[Zone]) -> Zone:
    if "mixed" in zones or zones >= {"local", ""}:
        return "mixed"
    if "local" in zones:
        return "local"
    return "UTC" if zones == {"UTC"} else ""


def rows_per_level(levels: list[str], codes: Array, repeats: Array | None = None) -> Array:
    """From the result of `Column.levels`. Missing values are not counted."""
    return np.bincount(codes + 1, repeats, len(levels) + 1)[1:]


def float_type_for(integers: Array) -> type[np.floating[Any]] | None:
    """The smallest float that holds all of these integers exactly, if one does."""
    largest = max(int(integers.max()), -int(integers.min())) if integers.size else 0
    return np.float32 if largest <= EXACT_IN_SINGLE else np.float64 if largest <= EXACT_IN_DOUBLE else None


def read_column(source: Any, name: str, raw_pandas_types: bool = False) -> Column:
    """Read an Arrow array, a NumPy vector (masked or not) or a pandas series.

    `raw_pandas_types` is for models of formats 1 and 2, which know a period by its ordinal,
    and a timestamp among objects to the microsecond.
    """
    if isinstance(source, pa.ChunkedArray):
        source = source.combine_chunks()
    if isinstance(source, pa.Array):
        return _from_arrow(source, name, raw_pandas_types)
    if isinstance(source, np.ndarray) and source.dtype.kind in "mM":
        source = source.astype(np.promote_types(source.dtype, f"{source.dtype.kind}8[s]"))  # Arrow's coarsest
    try:
        array = pa.array(source, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # mixed or unusual Python objects
        array = None
    # Among objects, Arrow would make every cell a time like the first.
    if array is not None and not (source.dtype == object and pa.types.is_temporal(array.type)):
        return read_column(array, name, raw_pandas_types)
    objects = source.tolist()
    if raw_pandas_types:
        objects = [str(cell) if is_period(cell) else cell for cell in objects]
        objects = [cell.floor("us") if getattr(cell, "nanosecond", 0) > 0 else cell for cell in objects]
    return _from_objects(objects, name)


def _from_arrow(array: Any, name: str, raw_pandas_types: bool = False) -> Column:
    types, of = pa.types, array.type
    if types.is_dictionary(of):
        return _from_dictionary(array, _from_arrow(array.dictionary, name, raw_pandas_types))
    if types.is_floating(of) or types.is_null(of):
        floats = array.cast(pa.float64() if types.is_float64(of) else pa.float32())
        return Column("number", floats.to_numpy(zero_copy_only=False))
    if types.is_boolean(of):
        return Column("boolean", array.cast(pa.float32()).to_numpy(zero_copy_only=False))
    if types.is_integer(of):
        return _with_nulls(_from_integers(array.fill_null(0).to_numpy()), array)
    if types.is_temporal(of) and not types.is_interval(of):
        return _with_nulls(_from_times(array), array)
    if types.is_string(of) or types.is_large_string(of) or types.is_string_view(of):
        coded = pc.dictionary_encode(array.cast(pa.large_string()))
        return _text_column(coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy())
    if getattr(of, "extension_name", None) in ("pandas.period", "pandas.interval"):
        return _from_pandas_extension(array, name, raw_pandas_types)
    return _from_objects(array.to_pylist(), name)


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
        return _from_objects(texts, name)
    cells = array.type.to_pandas_dtype().__from_arrow__(array)
    if is_periods:
        return _from_arrow(pa.array(cells.to_timestamp().to_numpy(), from_pandas=True), name)
    return _from_objects(cells.tolist(), name)


def _with_nulls(column: Column, array: Any) -> Column:
    if array.null_count:
        column.values[array.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return column


def _from_integers(integers: Array) -> Column:
    if float_type := float_type_for(integers):
        return Column("number", integers.astype(float_type))
    low = integers % 2048  # without its low 11 bits, a 64-bit integer fits a double
    return _from_sum("number", (integers - low).astype(np.float64), low.astype(np.float64))


def _from_times(array: Any) -> Column:
    """Dates are seconds since 1970 in UTC; durations and times of day are seconds too."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32()).fill_null(0).to_numpy()
    per_second = _PER_SECOND[array.type.unit]
    seconds, rest = np.divmod(ticks, per_second)
    kind: Kind = "date" if pa.types.is_timestamp(array.type) else "duration"
    column = _from_sum(kind, seconds.astype(np.float64), rest / per_second)
    if zone_name := getattr(array.type, "tz", None):
        return dataclasses.replace(column, zone="UTC" if is_utc(zone_name) else "local")
    return column


def _from_sum(kind: Kind, large: Array, small: Array) -> Column:
    values = large + small
    remainders = (large - values) + small
    return Column(kind, values, remainders if remainders.any() else None)


def _parsed_by_arrow(texts: list[str], kind: Kind) -> Column | None:
    """None unless the result is sure to be that of reading each text alone."""
    if not all(map(str.isascii, texts)):
        return None
    array = parse(as_values(pa.array(texts, pa.large_string())), kind)
    if array is None:
        return None
    column = _from_arrow(array, "")
    is_rounded = pa.types.is_floating(array.type) and (np.abs(column.values) >= EXACT_IN_DOUBLE).any()
    return None if is_rounded or column.zone else column  # Arrow does not say which zones it met


def _text_column(texts: list[str], codes: Array) -> Column:
    positions = np.arange(len(texts), dtype=np.float32 if len(texts) <= EXACT_IN_SINGLE else np.float64)
    return Column("text", positions, texts=texts).take(codes)


def _from_values(kind: Kind, values: Sequence[Value]) -> Column:
    numbers = np.array([value.number for value in values], float)
    remainders = np.array([value.remainder for value in values], float)
    zone = joined_zone({value.zone for value in values if value is not MISSING})
    return Column(kind, numbers, remainders if remainders.any() else None, zone=zone)


def _from_objects(objects: list[Any], name: str) -> Column:
    cells = [MISSING if is_missing(each) else _read_object(each, name) for each in objects]
    kinds = {"text" if isinstance(cell, str) else cell.kind for cell in cells if cell is not MISSING}
    if kinds == {"number", "boolean"} or not kinds:
        kinds = {"number"}
    if len(kinds) == 1 and "text" not in kinds:
        return _from_values(kinds.pop(), cells)  # type: ignore[arg-type]
    positions: dict[Value | str, int] = {MISSING: -1}
    texts: list[str] = []
    typed_cells = {}
    for original, cell in zip(objects, cells, strict=True):
        if cell in positions:
            continue
        positions[cell] = len(texts)
        if isinstance(cell, str):
            texts.append(cell)
            continue
        typed_cells[len(texts)] = cell
        is_number = are_alike(cell.kind, "number")
        texts.append(number_text(cell.number, cell.remainder) if is_number else str(original))
    codes = np.array([positions[cell] for cell in cells])
    return dataclasses.replace(_text_column(texts, codes), typed_cells=typed_cells)


def _read_object(cell: Any, name: str) -> Value | str:
    value = read_object(cell)
    if value is None:
        raise TypeError(
            f"Column {name} holds a {type(cell).__name__}; each argument must be a string, number or date."
        )
    return value
