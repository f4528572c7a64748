"""One column, from whichever library, as exact numbers or as coded text."""

import dataclasses
import datetime
import decimal
import numbers
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.text import as_values, parse
from stagewise.runtime.jit import Array

Kind = Literal["number", "boolean", "date", "duration", "text"]
EXACT_IN_SINGLE, EXACT_IN_DOUBLE = 2**24, 2**53
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DATE = datetime.date | np.datetime64
MIXED = (
    "Column {} mixes {} with values such as {!r}. "
    "Turn those into missing values, or list the column in categorical_features."
)


@dataclasses.dataclass(frozen=True)
class Column:
    kind: Kind
    values: Array  # floats with NaN for a gap: numbers, seconds, or positions in `texts`
    remainders: Array | None = None  # what a double cannot hold of each value
    texts: list[str] = dataclasses.field(default_factory=list)
    categorical: bool = False  # by its library's own type

    def is_empty(self) -> bool:
        return bool(np.isnan(self.values).all())

    def exact(self) -> Array:
        """The values as complex pairs (value, remainder), which NumPy sorts in their true order."""
        pairs = self.values.astype(np.complex128)
        if self.remainders is not None:
            pairs.imag = self.remainders
        return pairs

    def take(self, positions: Array) -> Self:
        """The rows at `positions`, where -1 gives a gap."""
        values = np.append(self.values, np.float32(np.nan))[positions]
        remainders = None if self.remainders is None else np.append(self.remainders, 0.0)[positions]
        return dataclasses.replace(self, values=values, remainders=remainders)

    def parsed(self, kind: Kind) -> "Column | None":
        """A text column as the numbers, booleans or dates that it spells, if every cell does."""
        levels, codes = self.levels()
        used = rows_per_level(levels, codes) > 0
        if not all(levels[code].isascii() for code in np.flatnonzero(used)):
            return None
        spelt = pa.array(
            [level if is_used else None for level, is_used in zip(levels, used, strict=True)], pa.string()
        )
        values = parse(as_values(spelt), kind)
        return None if values is None else _from_arrow(values, "").take(codes)

    def levels(self) -> tuple[list[str], Array]:
        """The distinct values as text, and each row's position among them (-1 for a gap)."""
        if self.kind == "text":
            return self.texts, np.where(np.isnan(self.values), -1, self.values).astype(np.intp)
        present = ~np.isnan(self.values)
        values = self.values if self.remainders is None else self.exact()
        codes = np.full(len(values), -1)
        distinct, codes[present] = np.unique(values[present], return_inverse=True)
        return [number_text(value.real, value.imag) for value in distinct.tolist()], codes


def rows_per_level(levels: list[str], codes: Array, repeats: Array | None = None) -> Array:
    """From the result of `Column.levels`. Gaps are not counted."""
    return np.bincount(codes + 1, repeats, len(levels) + 1)[1:]


def number_text(value: float, remainder: float = 0.0) -> str:
    """One spelling for each number, so that 3 and 3.0 are the same category."""
    if value.is_integer():
        return str(int(value) + int(remainder))
    # A float32 is spelt as briefly as its own precision allows, so 0.1 is 0.1 at either width.
    return repr(
        float(str(np.float32(value))) if abs(value) < 1e38 and float(np.float32(value)) == value else value
    )


def float_type_for(integers: Array) -> type[np.floating[Any]] | None:
    """The smallest float that holds all of these integers exactly, if one does."""
    largest = max(int(integers.max()), -int(integers.min())) if integers.size else 0
    return np.float32 if largest <= EXACT_IN_SINGLE else np.float64 if largest <= EXACT_IN_DOUBLE else None


def read_column(source: Any, name: str, as_category: bool = False) -> Column:
    """Read an Arrow array, a NumPy vector (masked or not) or a pandas series."""
    if isinstance(source, pa.Array | pa.ChunkedArray):
        return _from_arrow(source.combine_chunks() if isinstance(source, pa.ChunkedArray) else source, name)
    if isinstance(source, np.ndarray) and source.dtype.kind in "mM":
        source = source.astype(np.promote_types(source.dtype, f"{source.dtype.kind}8[s]"))  # Arrow's coarsest
    try:
        array = pa.array(source, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # mixed or unusual Python objects
        return _from_objects(source.tolist(), name, as_category)
    if source.dtype == object and (pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)):
        return _from_objects(source.tolist(), name, as_category)  # Arrow makes every cell like the first
    return read_column(array, name)


def _from_arrow(array: Any, name: str) -> Column:
    types, of = pa.types, array.type
    if types.is_dictionary(of):
        positions = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return dataclasses.replace(_from_arrow(array.dictionary, name).take(positions), categorical=True)
    if types.is_floating(of) or types.is_null(of):
        floats = array.cast(pa.float64() if types.is_float64(of) else pa.float32())
        return Column("number", floats.to_numpy(zero_copy_only=False))
    if types.is_boolean(of):
        return Column("boolean", array.cast(pa.float32()).to_numpy(zero_copy_only=False))
    if types.is_integer(of):
        return _with_gaps(_from_integers(array.fill_null(0).to_numpy()), array)
    if types.is_temporal(of) and not types.is_interval(of):
        return _with_gaps(_from_times(array), array)
    if types.is_string(of) or types.is_large_string(of) or types.is_string_view(of):
        coded = pc.dictionary_encode(array.cast(pa.large_string()))
        return _text_column(coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy())
    if getattr(of, "extension_name", None) == "pandas.period":
        return _from_arrow(array.storage, name)
    if getattr(of, "extension_name", None) == "pandas.interval":
        return _from_objects(
            [ends and "{left} to {right}".format(**ends) for ends in array.to_pylist()], name
        )
    return _from_objects(array.to_pylist(), name)


def _with_gaps(column: Column, array: Any) -> Column:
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
    return _from_sum(kind, seconds.astype(np.float64), rest / per_second)


def _from_sum(kind: Kind, large: Array, small: Array) -> Column:
    values = large + small
    remainders = (large - values) + small
    return Column(kind, values, remainders if remainders.any() else None)


def _text_column(texts: list[str], codes: Array) -> Column:
    positions = np.arange(len(texts), dtype=np.float32 if len(texts) <= EXACT_IN_SINGLE else np.float64)
    return Column("text", positions, texts=texts).take(codes)


def _from_objects(objects: list[Any], name: str, as_category: bool = False) -> Column:
    objects = [None if is_gap(cell) else cell for cell in objects]
    if any(isinstance(cell, _DATE) for cell in objects):
        other = next((cell for cell in objects if not isinstance(cell, _DATE | None)), None)
        if other is None:
            return _from_arrow(pa.array(map(_as_datetime, objects), pa.timestamp("us")), name)
        if not as_category:
            raise TypeError(MIXED.format(name, "dates", other))
    cells = [_plain_cell(cell, name) for cell in objects]
    text = next((cell for cell in cells if isinstance(cell, str)), None)
    if text is None:
        pairs = np.array([(np.nan, 0.0) if cell is None else cell for cell in cells]).reshape(-1, 2)
        return Column("number", pairs[:, 0].copy(), pairs[:, 1].copy() if pairs[:, 1].any() else None)
    fraction = next((cell[0] for cell in cells if isinstance(cell, tuple) and not cell[0].is_integer()), None)
    if fraction is not None and not as_category:
        raise TypeError(MIXED.format(name, f"numbers such as {fraction}", text))
    seen: dict[str, int] = {}
    spelt = (number_text(*cell) if isinstance(cell, tuple) else cell for cell in cells)
    codes = np.array([-1 if cell is None else seen.setdefault(cell, len(seen)) for cell in spelt])
    return _text_column(list(seen), codes)


def _as_datetime(cell: Any) -> datetime.datetime | None:
    return cell if isinstance(cell, datetime.datetime | None) else np.datetime64(cell, "us").item()


def _plain_cell(cell: Any, name: str) -> str | tuple[float, float] | None:
    """Text, a number with its remainder, or None for a gap."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, str | None):
        return cell
    if isinstance(cell, list | dict | set | np.ndarray | complex):
        raise TypeError(
            f"Column {name} holds a {type(cell).__name__}; each argument must be a string, number or date."
        )
    if isinstance(cell, numbers.Real | decimal.Decimal | np.bool_):
        value = float(cell)
        is_large = EXACT_IN_DOUBLE <= abs(value) < np.inf
        return value, float(int(cell) - int(value)) if is_large else 0.0  # type: ignore[arg-type]
    return str(cell)


def is_gap(cell: Any) -> bool:
    """True for None, and for NaN, NaT, a masked entry and pandas' NA, which are not plainly themselves."""
    if isinstance(cell, np.ndarray):
        return cell is np.ma.masked
    same = cell == cell
    return cell is None or not (isinstance(same, bool | np.bool_) and same)
