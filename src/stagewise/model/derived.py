"""Columns that a model works out from the caller's. Each may also read those derived before it.

Their values are rounded to float32, so that they do not depend on the width of the table's floats.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stagewise.data.matrix import dense
from stagewise.runtime.jit import Array

OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
}
_MOST_LISTED_KEYS = 2**18  # up to this many, a table of them all replaces a search
DAY, FARTHEST_DAY = 86_400, 10**9


def _days_into(period: str) -> Callable[[Array], Array]:
    def part(seconds: Array) -> Array:
        days = (
            np.clip(np.nan_to_num(seconds // DAY), -FARTHEST_DAY, FARTHEST_DAY).astype(np.int64).view("M8[D]")
        )
        return np.where(np.isfinite(seconds), (days - days.astype(f"M8[{period}]")).astype(float), np.nan)

    return part


CALENDAR_PARTS: dict[str, Callable[[Array], Array]] = {  # from seconds since 1970, in UTC
    "time of day": lambda seconds: seconds % DAY,
    "day of week": lambda seconds: (seconds // DAY + 3) % 7,
    "day of month": _days_into("M"),
    "day of year": _days_into("Y"),
}


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    columns: Sequence[int]  # two
    operation: str
    centres: Sequence[float] = ()  # the columns' medians, which explanations measure from

    width = 1

    def values(self, table: Array) -> Array:
        # Adding zero turns -0.0 into 0.0, or dividing by the two would differ.
        return OPERATIONS[self.operation](*(table[:, at].astype(float) + 0.0 for at in self.columns))[None]

    def describe(self, names: Sequence[str]) -> str:
        return f" {self.operation} ".join(names)


@dataclasses.dataclass(frozen=True)
class Calendar:
    columns: Sequence[int]  # one
    part: str

    width = 1

    def values(self, table: Array) -> Array:
        return CALENDAR_PARTS[self.part](table[:, self.columns[0]].astype(float))[None]

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.part} of {names[0]}"


@dataclasses.dataclass(frozen=True)
class Lookup:
    """Statistics of the training rows that were alike in some columns."""

    columns: Sequence[int]
    cuts: Sequence[Any]  # for each column: a category's number of levels, or a number's rising edges
    keys: Sequence[int]  # of the combinations seen, rising
    statistics: Sequence[Sequence[float]]  # [statistic, key]; each is 0 for any other combination

    @property
    def width(self) -> int:
        return len(self.statistics)

    @functools.cached_property
    def _arrays(self) -> tuple[Array, Array, Array | None]:
        keys, count = np.array([*self.keys, 2**63 - 1], np.int64), math.prod(map(key_count, self.cuts))
        statistics = np.pad(np.array(self.statistics, np.float32).reshape(self.width, -1), ((0, 0), (0, 1)))
        return (
            keys,
            statistics,
            _places(keys, np.arange(count)).astype(np.int32) if count <= _MOST_LISTED_KEYS else None,
        )

    def values(self, table: Array) -> Array:
        (known, statistics, listed), keys = self._arrays, combination_keys(table, self.columns, self.cuts)
        return statistics.take(_places(known, keys) if listed is None else listed.take(keys), axis=1)

    def describe(self, names: Sequence[str]) -> str:
        return f"statistics by {' and '.join(names)}"


@dataclasses.dataclass(frozen=True)
class Projection:
    """Linear models. A gap counts as the column's centre, and values are held within bounds."""

    columns: Sequence[int]
    bounds: Sequence[Sequence[float]]  # [column]: the least, the centre and the greatest
    slopes: Sequence[Sequence[float]]  # [column, model], for a column scaled by its range

    @property
    def width(self) -> int:
        return len(self.slopes[0])

    def values(self, table: Array) -> Array:
        sums = np.zeros((self.width, len(table)))
        for column, bounds, slopes in zip(self.columns, self.bounds, np.array(self.slopes), strict=True):
            sums += slopes[:, None] * centred(table[:, column], bounds)  # in order, so one row equals many
        return sums

    def describe(self, names: Sequence[str]) -> str:
        return f"a linear model of {len(names)} columns"


Derived = Arithmetic | Calendar | Lookup | Projection
_KINDS = {kind.__name__.lower(): kind for kind in (Arithmetic, Calendar, Lookup, Projection)}


def centred(values: Array, bounds: Sequence[float]) -> Array:
    low, centre, high = bounds
    return np.nan_to_num((np.clip(values.astype(float), low, high) / 2 - centre / 2) / (high / 2 - low / 2))


def key_count(cuts: Any) -> int:
    """The kinds of value that a column's cuts tell apart. The last is a gap."""
    return cuts + 1 if isinstance(cuts, int) else len(cuts) + 2


def combination_keys(table: Array, columns: Sequence[int], cuts: Sequence[Any]) -> Array:
    keys = np.zeros(len(table), np.int64)
    for column, own in zip(columns, cuts, strict=True):
        values = table[:, column]
        # Both send NaN to the last place.
        places = (
            np.fmin(values, own).astype(np.intp)
            if isinstance(own, int)
            else np.append(own, np.inf).searchsorted(values)
        )
        keys = keys * key_count(own) + places
    return keys


def _places(known: Array, keys: Array) -> Array:
    """Each key's place among some rising ones, or the last place if it is not there."""
    places = known.searchsorted(keys)
    return np.where(known.take(places) == keys, places, len(known) - 1)


def widened(table: Array, extra: int) -> Array:
    """A copy with room for more columns."""
    wider = np.zeros((len(table), table.shape[1] + extra), table.dtype, order="F")
    wider[:, : table.shape[1]] = table
    return wider


def fill(table: Array, first: int, derived: Sequence[Derived]) -> None:
    """Work out the columns from `first` on."""
    with np.errstate(all="ignore"):
        for each in derived:
            table[:, first : first + each.width] = each.values(table).astype(np.float32).T
            first += each.width


def extended(table: Any, derived: Sequence[Derived]) -> Any:
    if not derived:
        return table
    wider = widened(dense(table), sum(each.width for each in derived))
    fill(wider, table.shape[1], derived)
    return wider


def sources(derived: Sequence[Derived], width: int) -> Array:
    """[derived column, caller's column]: what share of each comes from each."""
    shares = np.zeros((sum(each.width for each in derived), width))
    first = 0
    for each in derived:
        sizes = (
            np.abs(each.slopes) + 1e-300
            if isinstance(each, Projection)
            else np.ones((len(each.columns), each.width))
        )
        for column, own in zip(each.columns, sizes / sizes.sum(axis=0), strict=True):
            if column < width:
                shares[first : first + each.width, column] += own
            else:
                shares[first : first + each.width] += own[:, None] * shares[column - width]
        first += each.width
    return shares


def pruned(derived: Sequence[Derived], width: int, used: Array) -> tuple[list[Derived], Array]:
    """Only what the `used` columns need, and each old column's new position."""
    stops = width + np.cumsum([each.width for each in derived], dtype=int)
    is_kept = np.arange(width + sum(each.width for each in derived)) < width
    is_kept[used] = True
    for each, stop in zip(derived[::-1], stops[::-1], strict=True):
        if is_kept[stop - each.width : stop].any():
            is_kept[stop - each.width : stop] = is_kept[list(each.columns)] = True
    moved = np.cumsum(is_kept) - 1
    kept = [each for each, stop in zip(derived, stops, strict=True) if is_kept[stop - 1]]
    return [dataclasses.replace(each, columns=moved[list(each.columns)].tolist()) for each in kept], moved


def derived_to_json(each: Derived) -> dict[str, Any]:
    fields = {field.name: getattr(each, field.name) for field in dataclasses.fields(each)}
    return {"kind": type(each).__name__.lower(), **fields}


def derived_from_json(entries: list[dict[str, Any]], width: int) -> list[Derived]:
    derived = [_KINDS[entry.pop("kind")](**entry) for entry in entries]
    for each in derived:
        if not all(0 <= column < width for column in each.columns):
            raise ValueError("a derived column reads one that is not there")
        if not _is_sound(each):
            raise ValueError("the parts of a derived column do not match")
        with np.errstate(all="ignore"):
            each.values(np.zeros((1, width)))
        width += each.width
    return derived


def _is_sound(each: Derived) -> bool:
    """Compiled code trusts these sizes."""
    match each:
        case Lookup():
            edges = [np.array(cuts, float) for cuts in each.cuts if not isinstance(cuts, int)]
            rising = all(
                own.ndim == 1 and (own[:-1] <= own[1:]).all() for own in (np.array(each.keys), *edges)
            )
            return rising and np.shape(each.statistics) == (max(1, each.width), len(each.keys))
        case Projection():
            shapes = np.shape(each.bounds), np.shape(each.slopes)
            return shapes == ((len(each.columns), 3), (len(each.columns), each.width))
    return len(each.columns) == (2 if isinstance(each, Arithmetic) else 1)
