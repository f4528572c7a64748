"""Derived columns in the graph. Thresholds sit on their values, so each step rounds as ours does."""

from collections.abc import Sequence

import numpy as np

from stagewise.export.graph import Graph
from stagewise.model.derived import (
    DAY,
    FARTHEST_DAY,
    Arithmetic,
    Calendar,
    Derived,
    Lookup,
    Projection,
    key_count,
)
from stagewise.model.deriving import DAYS_IN_400_YEARS, first_days

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


def derived_values(op: Graph, derived: Derived, columns: Sequence[str]) -> str:
    """[row, width] doubles, from the [row, 1] columns that it reads."""
    match derived:
        case Arithmetic():
            # A runtime would drop an addition of zero, which is how we turn -0.0 into 0.0.
            unsigned = (op("Where", op("Equal", each, 0.0), 0.0, each) for each in columns)
            values = op(_OPERATORS[derived.operation], *unsigned)
        case Calendar():
            values = _calendar(op, derived.part, columns[0])
        case Lookup():
            values = _lookup(op, derived, columns)
        case Projection():
            values = _projection(op, derived, columns)
    return op.cast(op.cast(values, np.float32), np.float64)


def _modulo(op: Graph, values: str, divisor: float) -> str:
    """With the divisor's sign, as in Python."""
    rest = op("Mod", values, float(divisor), fmod=1)
    return op("Where", op("Less", rest, 0.0), op("Add", rest, float(divisor)), rest)


def _calendar(op: Graph, part: str, seconds: str) -> str:
    time = _modulo(op, seconds, DAY)
    if part == "time of day":
        return time
    days = op("Round", op("Div", op("Sub", seconds, time), float(DAY)))
    if part == "day of week":
        return _modulo(op, op("Add", days, 3.0), 7)
    firsts = first_days(part)
    day = _modulo(op, op("Clip", days, -float(FARTHEST_DAY), float(FARTHEST_DAY)), DAYS_IN_400_YEARS)
    into = op("Sub", day, op("Gather", firsts, op.count_below(firsts[1:] - 0.5, day)))
    return op("Where", op("IsNaN", days), np.nan, into)


def _lookup(op: Graph, lookup: Lookup, columns: Sequence[str]) -> str:
    keys = None
    for values, cuts in zip(columns, lookup.cuts, strict=True):
        if isinstance(cuts, int):
            places = op.cast(op.filled(values, cuts), np.int64)
        else:
            places = op(
                "Where", op("IsNaN", values), len(cuts) + 1, op.count_below(np.array(cuts, float), values)
            )
        keys = places if keys is None else op("Add", op("Mul", keys, key_count(cuts)), places)
    assert keys is not None
    count = len(lookup.keys)
    found = op.mapped(op("Squeeze", keys, [1]), np.array(lookup.keys), np.arange(count), count)
    return op("Gather", np.pad(np.array(lookup.statistics, np.float32).T, ((0, 1), (0, 0))), found)


def _projection(op: Graph, projection: Projection, columns: Sequence[str]) -> str:
    """Column by column: a matrix product would add in another order."""
    sums = None
    for values, bounds, slopes in zip(columns, projection.bounds, projection.slopes, strict=True):
        low, centre, high = map(float, bounds)
        held = op("Clip", op.filled(values, centre), low, high)
        centred = op("Div", op("Sub", op("Div", held, 2.0), centre / 2), high / 2 - low / 2)
        term = op("Mul", op.filled(centred, 0), np.array(slopes, float))
        sums = term if sums is None else op("Add", sums, term)
    assert sums is not None
    return sums
