"""One column, from whichever library, as exact numbers or as coded text."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stagewise.data.cells import (
    EXACT_IN_FLOAT32,
    EXACT_IN_FLOAT64,
    MISSING,
    Kind,
    Notation,
    Value,
    Zone,
    is_missing,
    read_object,
)
from stagewise.data.numerals import number_text
from stagewise.runtime.jit import Array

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
        positions = np.full(len(texts) + 1, -1)
        positions[used] = np.arange(len(used))
        is_plain = not self.typed_cells and notation.decimal_mark != ","
        if is_plain and len(used) >= _MIN_LEVELS_FOR_ARROW and "pyarrow" in sys.modules:
            from stagewise.data.arrow import parse_with_arrow

            plain = parse_with_arrow([texts[code] for code in used], kind, notation.date_format)
            if plain is not None:
                return plain.take(positions[codes]), []
        values = []
        strays = []
        for code in used:
            value = self.typed_cells.get(code) or notation.read(texts[code], kind)
            if value is None or not (value is MISSING or are_alike(value.kind, kind)):
                strays.append(texts[code])
                value = MISSING
            values.append(value)
        return _from_values(kind, values).take(positions[codes]), strays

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
    """Of several zones one stands for all, as the offsets of summer and winter are nearly the same."""
    local_zones = zones - {"", "UTC"}
    if "mixed" in zones or (local_zones and "" in zones):
        return "mixed"
    if local_zones:
        return min(local_zones)
    return "UTC" if zones == {"UTC"} else ""


def rows_per_level(levels: list[str], codes: Array, repeats: Array | None = None) -> Array:
    """From the result of `Column.levels`. Missing values are not counted."""
    return np.bincount(codes + 1, repeats, len(levels) + 1)[1:]


def float_type_for(integers: Array) -> type[np.floating[Any]] | None:
    """The smallest float that holds all of these integers exactly, if one does."""
    largest = max(int(integers.max()), -int(integers.min())) if integers.size else 0
    return np.float32 if largest <= EXACT_IN_FLOAT32 else np.float64 if largest <= EXACT_IN_FLOAT64 else None


def read_column(source: Any, name: str, raw_pandas_types: bool = False) -> Column:
    """Read an Arrow array, a NumPy vector (masked or not) or a pandas series.

    `raw_pandas_types` is for models of formats 1 and 2, which know a period by its ordinal,
    and a timestamp among objects to the microsecond.
    """
    if isinstance(source, np.ndarray) and "pyarrow" not in sys.modules:
        return read_with_numpy(source, name)
    from stagewise.data.arrow import read_with_arrow

    return read_with_arrow(source, name, raw_pandas_types)


def read_with_numpy(source: Array, name: str) -> Column:
    """Arrow is quicker for a long column of objects, but a service should not have to import it."""
    kind = "O" if isinstance(source, np.ma.MaskedArray) else source.dtype.kind
    if kind in "iu":
        return from_integers(source)
    if kind in "fb":
        values = source.astype(np.float32 if source.itemsize <= 4 else np.float64)
        return Column("number" if kind == "f" else "boolean", values)
    return from_objects(list(source) if source.dtype.kind in "mM" else source.tolist(), name)


def from_integers(integers: Array) -> Column:
    if float_type := float_type_for(integers):
        return Column("number", integers.astype(float_type))
    low = integers % 2048  # without its low 11 bits, a 64-bit integer fits a double
    return from_sum("number", (integers - low).astype(np.float64), low.astype(np.float64))


def from_sum(kind: Kind, large: Array, small: Array) -> Column:
    values = large + small
    remainders = (large - values) + small
    return Column(kind, values, remainders if remainders.any() else None)


def text_column(texts: list[str], codes: Array) -> Column:
    positions = np.arange(len(texts), dtype=np.float32 if len(texts) <= EXACT_IN_FLOAT32 else np.float64)
    return Column("text", positions, texts=texts).take(codes)


def _from_values(kind: Kind, values: Sequence[Value]) -> Column:
    numbers = np.array([value.number for value in values], float)
    remainders = np.array([value.remainder for value in values], float)
    zone = joined_zone({value.zone for value in values if value is not MISSING})
    return Column(kind, numbers, remainders if remainders.any() else None, zone=zone)


def from_objects(objects: list[Any], name: str) -> Column:
    cells = [MISSING if is_missing(cell) else _read_object(cell, name) for cell in objects]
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
    return dataclasses.replace(text_column(texts, codes), typed_cells=typed_cells)


def _read_object(cell: Any, name: str) -> Value | str:
    value = read_object(cell)
    if value is None:
        raise TypeError(
            f"Column {name} holds a {type(cell).__name__}; each argument must be a string, number or date."
        )
    return value
