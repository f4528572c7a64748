"""The features in an ONNX graph: its inputs, the schema's encodings of them, and the derived features.

Thresholds sit on these values, so each step rounds as ours does.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from stagewise.data.encodings import NUMBER, Categories, Coded, Encoding, Ordered
from stagewise.data.schema import NEAR_ZERO, Schema
from stagewise.export.graph import Graph
from stagewise.export.levels import has_huge_integers, positions_by_number
from stagewise.features.arithmetic import Arithmetic
from stagewise.features.base import FeatureTransform, TextTransform
from stagewise.features.calendar import DAY, DAYS_IN_400_YEARS, FARTHEST_DAY, Calendar
from stagewise.features.network import Network
from stagewise.features.ridge import RidgeFeature
from stagewise.features.target_encoding import TargetEncoding, digit_count
from stagewise.features.trend import Trend
from stagewise.runtime.jit import Array

_INT64 = np.iinfo(np.int64)  # its least value means missing, as it is in NumPy's dates
_TYPES = (np.float64, np.int64, object)  # each can spell what those before it are needed for
_UNITS = {"boolean": "0 or 1", "date": "{} since 1970 in UTC", "duration": "{}"}
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


class Inputs:
    def __init__(self, graph: Graph, schema: Schema) -> None:
        self._graph = graph
        self._schema = schema
        self.numbers = None  # the one input, if it has a double for each column
        if schema.names is None:
            encodings = [kind for kind in schema.encodings.values() if not isinstance(kind, Coded)]
            self._matrix_type = max(map(_input_type, [NUMBER, *encodings]), key=_TYPES.index)
            self._names = [graph.input(graph.unused("X"), self._matrix_type, schema.width)]
            if self._matrix_type is np.float64 and not schema.quirks.zero_is_missing:
                self.numbers = self._names[0]
            return
        self._names = []
        for position, name in enumerate(schema.names):
            dtype = _input_type(encoding := schema.encodings.get(position, NUMBER))
            unit = _UNITS.get(getattr(encoding, "source", encoding.kind), "")
            unit = unit.format("nanoseconds" if _has_steps(encoding) else "seconds")
            self._names.append(graph.input(name or graph.unused(name), dtype, 1, unit))

    def encoded(self, position: int) -> str:
        """[row, 1] doubles, with NaN for a missing value."""
        op = self._graph
        schema = self._schema
        dtype = _input_type(encoding := schema.encodings.get(position, NUMBER))
        if schema.names is None:
            cells = op.column(self._names[0], position)
            if dtype is not self._matrix_type and not isinstance(encoding, Coded):
                cells = op.cast(cells, dtype)
        else:
            cells = self._names[position]
        if isinstance(encoding, Categories):
            if isinstance(encoding, Coded) and not (encoding.is_named and schema.names):
                return self._by_code(cells, encoding)
            return self._by_category(cells, encoding, position)
        if isinstance(encoding, Ordered) and encoding.steps:
            ticks = 1 if encoding.kind == "number" else 10**9
            steps = [(Fraction(value) + Fraction(rest)) * ticks for value, rest in encoding.steps]
            ranks = op.count_below(self._integers(map(round, steps), position), cells)
            return op("Where", op("Equal", cells, _INT64.min), np.nan, op.cast(ranks, np.float64))
        if schema.quirks.zero_is_missing:
            return op("Where", op("LessOrEqual", op("Abs", cells), NEAR_ZERO), np.nan, cells)
        return cells if isinstance(encoding, Ordered) else op("Mul", cells, np.nan)

    def _by_code(self, cells: str, encoding: Coded) -> str:
        op = self._graph
        codes = op("Where", op("Less", cells, 0.0), op("Ceil", cells), op("Floor", cells))
        positions = self._looked_up(codes, {code: index for index, code in enumerate(encoding.codes)})
        return op("Where", op("IsNaN", cells), np.nan, op.filled(positions, len(encoding.codes)))

    def _by_category(self, cells: str, encoding: Categories, position: int) -> str:
        op = self._graph
        dtype = _input_type(encoding)
        levels = encoding.levels[:-1] if isinstance(encoding, Coded) else encoding.levels
        if dtype is np.float64:
            return self._looked_up(cells, positions_by_number(encoding))
        if not levels:
            return op("Expand", np.nan, op("Shape", cells))
        keys = np.array(levels, object) if dtype is object else self._integers(map(int, levels), position)
        return op("Gather", np.append(np.arange(len(keys)), np.nan), op.index_in(keys, cells))

    def _looked_up(self, values: str, positions: dict[Any, int]) -> str:
        """NaN for a value that is not a key."""
        op = self._graph
        keys = np.array(sorted(positions), float)
        bins = op.count_below(keys, values)
        is_known = op("Equal", op("Gather", np.append(keys, np.nan), bins), values)
        found = op("Gather", np.array([*(positions[key] for key in keys), np.nan]), bins)
        return op("Where", is_known, found, np.nan)

    def _integers(self, integers: Iterable[int], position: int) -> Array:
        values = list(integers)
        if not all(_INT64.min < value <= _INT64.max for value in values):
            name = repr(self._schema.names[position]) if self._schema.names else position
            raise ValueError(
                f"Column {name} has values that neither a double nor an int64 holds exactly, so an ONNX "
                "graph cannot tell them apart. Convert it to floats or text, and fit again."
            )
        return np.array(values, np.int64)


def _has_steps(encoding: Encoding) -> bool:
    return isinstance(encoding, Ordered) and bool(encoding.steps)


def _input_type(encoding: Encoding) -> Any:
    if not isinstance(encoding, Categories):
        return np.int64 if _has_steps(encoding) else np.float64
    if encoding.source == "text":
        return object
    return np.int64 if has_huge_integers(encoding) else np.float64


def derived_values(op: Graph, transform: FeatureTransform, columns: Sequence[str]) -> str:
    """[row, width] doubles, from the [row, 1] columns that it reads."""
    match transform:
        case Arithmetic():
            # A runtime would drop an addition of zero, which is how we turn -0.0 into 0.0.
            unsigned = (op("Where", op("Equal", column, 0.0), 0.0, column) for column in columns)
            values = op(_OPERATORS[transform.operation], *unsigned)
        case Calendar():
            values = _calendar(op, transform, columns[0])
        case TargetEncoding():
            values = _target_encoding(op, transform, columns)
        case RidgeFeature():
            values = _ridge(op, transform, columns)
        case Trend():
            values = _trend(op, transform, columns)
        case Network():
            values = _network(op, transform, columns)
        case TextTransform():
            raise ValueError(
                "ONNX has no operators for the n-grams or the numbers in a text, which this model reads. "
                "Fit it with text_features=[], or serve it with stagewise."
            )
        case _:
            raise ValueError(
                f"ONNX export does not know the feature transform {transform.kind!r}. "
                "Serve the model with stagewise."
            )
    return op.cast(op.cast(values, np.float32), np.float64)


def _modulo(op: Graph, values: str, divisor: float) -> str:
    """With the divisor's sign, as in Python."""
    rest = op("Mod", values, float(divisor), fmod=1)
    return op("Where", op("Less", rest, 0.0), op("Add", rest, float(divisor)), rest)


def _calendar(op: Graph, calendar: Calendar, seconds: str) -> str:
    part = calendar.part
    if any(calendar.offsets):
        changes_passed = op.count_below(np.array(calendar.changes, float) - 0.5, op("Floor", seconds))
        seconds = op("Add", seconds, op("Gather", np.array(calendar.offsets, float), changes_passed))
    time = _modulo(op, seconds, DAY)
    if part == "time of day":
        return time
    days = op("Round", op("Div", op("Sub", seconds, time), float(DAY)))
    if part == "day of week":
        return _modulo(op, op("Add", days, 3.0), 7)
    firsts = calendar.first_days()
    day = _modulo(op, op("Clip", days, -float(FARTHEST_DAY), float(FARTHEST_DAY)), DAYS_IN_400_YEARS)
    elapsed = op("Sub", day, op("Gather", firsts, op.count_below(firsts[1:] - 0.5, day)))
    return op("Where", op("IsNaN", days), np.nan, elapsed)


def _target_encoding(op: Graph, encoding: TargetEncoding, columns: Sequence[str]) -> str:
    keys = None
    for values, edges in zip(columns, encoding.cuts, strict=True):
        if isinstance(edges, int):
            bins = op.cast(op.filled(values, edges), np.int64)
        else:
            is_missing = op("IsNaN", values)
            bins = op("Where", is_missing, len(edges) + 1, op.count_below(np.array(edges, float), values))
        keys = bins if keys is None else op("Add", op("Mul", keys, digit_count(edges)), bins)
    assert keys is not None
    found = op.index_in(np.array(encoding.keys), op("Squeeze", keys, [1]))
    return op("Gather", np.pad(np.array(encoding.statistics, np.float32).T, ((0, 1), (0, 0))), found)


def _ridge(op: Graph, ridge: RidgeFeature, columns: Sequence[str]) -> str:
    """Column by column: a matrix product would add in another order."""
    terms = []
    for values, bounds, slopes in zip(columns, ridge.bounds, ridge.slopes, strict=True):
        low, centre, high = map(float, bounds)
        clipped = op("Clip", op.filled(values, centre), low, high)
        centred = op("Div", op("Sub", op("Div", clipped, 2.0), centre / 2), high / 2 - low / 2)
        terms.append(op("Mul", op.filled(centred, 0), np.array(slopes, float)))
    return op.total(terms)


def _place_among(op: Graph, knots: Array, values: str) -> tuple[str, str]:
    """For a broken line: the knot before each value, and its share of the way to the next, from 0 to 1."""
    before = op.count_below(knots[1:-1], values)
    beyond = op("Sub", values, op("Gather", knots, before))
    return before, op("Clip", op("Div", beyond, op("Gather", np.diff(knots), before)), 0.0, 1.0)


def _trend(op: Graph, trend: Trend, columns: Sequence[str]) -> str:
    terms = [_ridge(op, trend.linear_part(), columns[len(trend.curves) :])] if trend.slopes else []
    times = op.filled(columns[0], trend.latest)
    for values, (knot_list, groups, heights) in zip(columns, trend.curves, strict=False):
        knots = np.array(knot_list, float)
        before, share = _place_among(op, knots, times)
        if groups:  # any other group has the curve after the last, which is zero
            keys = np.array(groups, float)
            nearest = op.count_below(keys, values)
            is_known = op("Equal", op("Gather", np.append(keys, np.nan), nearest), values)
            before = op("Add", before, op("Mul", op("Where", is_known, nearest, len(keys)), len(knots)))
        table = np.pad(heights, ((0, 1), (0, 0), (0, 0))).transpose(0, 2, 1).reshape(-1, trend.n_outputs)
        first = op("Squeeze", before, [1])
        low = op("Gather", table, first)
        high = op("Gather", table, op("Add", first, 1))
        terms.append(op("Add", low, op("Mul", share, op("Sub", high, low))))
    return op.total(terms)


def _network(op: Graph, network: Network, columns: Sequence[str]) -> str:
    """The products add in another order than ours, which rounding to float32 then hides."""
    inputs = []
    for values, (knot_list, height_list, missing) in zip(columns, network.scalings, strict=True):
        heights = np.array(height_list, float)
        before, share = _place_among(op, np.array(knot_list, float), values)
        rise = op("Mul", share, op("Gather", np.diff(heights), before))
        height = op("Add", op("Gather", heights, before), rise)
        inputs.append(op("Where", op("IsNaN", values), float(missing), height))
    scaled = op.side_by_side(inputs)

    outputs = []
    for layers in network.networks:
        values = scaled
        for matrix in layers[:-1]:
            sums = _layer_sums(op, values, np.array(matrix, float))
            root = op("Sqrt", op("Add", op("Mul", sums, sums), 2.0))
            values = op("Mul", sums, op("Add", 0.5, op("Div", op("Mul", 0.5, sums), root)))
        outputs.append(_layer_sums(op, values, np.array(layers[-1], float)))
    return op.total(outputs)


def _layer_sums(op: Graph, values: str, matrix: Array) -> str:
    return op("Add", op("MatMul", values, matrix[:-1]), matrix[-1])
