"""The features in SQL: the schema's encodings of the table's columns, and the derived features.

Thresholds sit on these values, so each is rounded as ours is.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from stagewise.data.encodings import NUMBER, Categories, Coded, Ordered
from stagewise.data.schema import NEAR_ZERO
from stagewise.export.levels import has_huge_integers, positions_by_number
from stagewise.export.sql_builder import (
    Operand,
    Query,
    Sql,
    as_sql,
    call,
    case,
    clipped,
    looked_up,
    missing,
    piecewise,
)
from stagewise.export.sql_text import positions_by_text, warn_of_notation
from stagewise.features.arithmetic import Arithmetic
from stagewise.features.base import FeatureTransform
from stagewise.features.calendar import DAY, DAYS_IN_400_YEARS, Calendar
from stagewise.features.network import Network
from stagewise.features.pipeline import with_outputs
from stagewise.features.ridge import RidgeFeature
from stagewise.features.target_encoding import TargetEncoding, digit_count
from stagewise.features.trend import Trend
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BEYOND_FLOAT32 = 1e39  # it stands for infinity, which not every database has
_SPLITTER = 2.0**29 + 1  # a double has 29 more bits than a float32
_DAYS_TO_1970 = 719_468  # from the first of March of the year 0


class Features:
    """Each is worked out on first use, so the table need not have the columns that the model never reads."""

    def __init__(self, query: Query, model: Model) -> None:
        self._query = query
        self._schema = model.schema
        self._sources = {
            feature: (index, feature - outputs.start)
            for index, (_, outputs) in enumerate(with_outputs(model.transforms, model.schema.width))
            for feature in range(outputs.start, outputs.stop)
        }
        self._derived = functools.cache(lambda index: self._outputs_of(model.transforms[index]))
        self.value = functools.cache(self._value)
        self.bit_position = functools.cache(self._bit_position)

    def _value(self, feature: int) -> Sql:
        """A double, or NULL. A category's is the position of its level."""
        if feature < self._schema.width:
            return self._query.named(self._encoded(feature))
        index, output = self._sources[feature]
        return _as_float32(self._query, self._derived(index)[output])

    def _bit_position(self, feature: int) -> Sql:
        """An integer: 1 for a missing value, and then each category."""
        return self._query.named((self.value(feature).filled(-1) + 2).cast("INT"))

    def _encoded(self, position: int) -> Sql:
        encoding = self._schema.encodings.get(position, NUMBER)
        name = self._schema.name_of(position)
        if not isinstance(encoding, Categories | Ordered):
            return missing()
        self._query.check_distinct(name, self._schema.names or ())
        warn_of_notation(name, encoding.notation)
        if isinstance(encoding, Categories):
            return self._category(name, encoding)
        if encoding.steps:
            raise ValueError(
                f"Column {name!r} has values that doubles cannot tell apart, and the query uses doubles. "
                "Convert it to floats, to text or to whole microseconds, and fit again."
            )
        value = self._number(name, encoding.kind)
        if self._schema.quirks.zero_is_missing:
            return case([(call(exp.Abs, value) > NEAR_ZERO, value)], None)
        return value

    def _number(self, name: str, kind: str) -> Sql:
        query = self._query
        column = query.column(name)
        if kind == "duration" and not query.dialect.has_intervals:
            raise ValueError(
                f"Column {name!r} holds durations, which {query.name} lacks. Fit on them as seconds."
            )
        if kind in ("date", "duration"):
            return query.seconds(column)
        return column.cast("INT").cast() if kind == "boolean" else query.without_nan(column.cast())

    def _category(self, name: str, encoding: Categories) -> Sql:
        query = self._query
        if isinstance(encoding, Coded) and not (encoding.is_named and self._schema.names):
            value = query.named(self._number(name, "number"))
            code = query.named(case([(value < 0.0, call(exp.Ceil, value))], call(exp.Floor, value)))
            positions = list(map(float, range(len(encoding.codes))))
            return case(
                [(code.is_null(), None)], looked_up(code, encoding.codes, positions, float(len(positions)))
            )
        if encoding.source == "text":  # not by a search, since the order of text depends on the collation
            by_text = positions_by_text(name, encoding, query.dialect).items()
            return case(
                ((text, float(index)) for text, index in by_text), missing(), query.column(name).cast("TEXT")
            )
        if has_huge_integers(encoding):
            levels = encoding.positions.items()
            return case(((int(text), float(index)) for text, index in levels), missing(), query.column(name))
        exact = positions_by_number(encoding)
        # pandas writes a category column to SQLite as text, which cuts a float32's digits short.
        digits = query.dialect.digits_as_text
        by_number = {float(f"{number:.{digits}g}"): index for number, index in exact.items()} | exact
        keys = sorted(by_number)
        value = query.named(self._number(name, encoding.source))
        return looked_up(value, keys, [float(by_number[key]) for key in keys], missing())

    def _outputs_of(self, transform: FeatureTransform) -> list[Sql]:
        query = self._query
        columns = list(map(self.value, transform.columns))
        match transform:
            case Arithmetic():
                return [_arithmetic(query, transform.operation, *columns)]
            case Calendar():
                return [_calendar(query, transform, columns[0])]
            case TargetEncoding():
                return _target_encoding(query, transform, columns)
            case RidgeFeature():
                return list(map(query.total, _linear_terms(query, transform, columns)))
            case Trend():
                return _trend(query, transform, columns)
            case Network():
                return _network(query, transform, columns)
        raise ValueError(
            f"SQL export does not know the transform {transform.kind!r}. Serve the model with stagewise."
        )


def _as_float32(query: Query, value: Sql) -> Sql:
    """By Veltkamp's splitting. SQLite has no such type, and elsewhere a cast can fail by overflow."""
    value = query.named(clipped(query.named(value), -_BEYOND_FLOAT32, _BEYOND_FLOAT32))
    scaled = value * _SPLITTER
    return query.named(scaled - (scaled - value))


def _arithmetic(query: Query, operation: str, first: Sql, second: Sql) -> Sql:
    if operation == "/":  # a division by zero is an error in most databases
        infinite = case([(first > 0.0, _BEYOND_FLOAT32), (first < 0.0, -_BEYOND_FLOAT32)], missing())
        return query.without_nan(query.named(case([(second.equals(0.0), infinite)], first / second)))
    return query.without_nan(query.named(_OPERATORS[operation](first, second)))


def _quotient(value: Sql, divisor: float) -> Sql:
    return call(exp.Floor, value / float(divisor))


def _remainder(value: Sql, divisor: float) -> Sql:
    return value - _quotient(value, divisor) * float(divisor)


def _calendar(query: Query, calendar: Calendar, seconds: Sql) -> Sql:
    """By arithmetic, which no session's time zone can change (Hinnant's civil_from_days)."""
    if any(calendar.offsets):
        edges = [change - 0.5 for change in calendar.changes]
        offset = piecewise(query.named(call(exp.Floor, seconds)), edges, list(map(float, calendar.offsets)))
        seconds = query.named(seconds + offset)
    if calendar.part == "time of day":
        return _remainder(seconds, DAY)
    days = query.named(_quotient(seconds, DAY))
    if calendar.part == "day of week":
        return _remainder(days + 3.0, 7)

    # Years begin in March here, so that a leap day is a year's last.
    day_of_era = query.named(_remainder(days + float(_DAYS_TO_1970), DAYS_IN_400_YEARS))
    leap_days = _quotient(day_of_era, 1460) - _quotient(day_of_era, 36_524) + _quotient(day_of_era, 146_096)
    year = query.named(_quotient(day_of_era - leap_days, 365))
    day = query.named(day_of_era - (year * 365.0 + _quotient(year, 4) - _quotient(year, 100)))
    if calendar.part == "day of month":
        month = _quotient(day * 5.0 + 2.0, 153)
        return day - _quotient(month * 153.0 + 2.0, 5)
    rules = [
        (_remainder(year, period).equals(0.0), length)
        for period, length in ((400, 60.0), (100, 59.0), (4, 60.0))
    ]
    return case([(day > 305.0, day - 306.0)], day + case(rules, 59.0))


def _target_encoding(query: Query, encoding: TargetEncoding, columns: Sequence[Sql]) -> list[Sql]:
    key = None
    for value, edges in zip(columns, encoding.cuts, strict=True):
        if isinstance(edges, int):
            digit = value.filled(float(edges))
        else:
            ranks = piecewise(value, edges, list(map(float, range(len(edges) + 1))))
            digit = case([(value.is_null(), len(edges) + 1.0)], ranks)
        key = digit if key is None else key * float(digit_count(edges)) + digit
    assert key is not None
    key = query.named(key)
    return [
        looked_up(key, encoding.keys, list(map(float, statistics)), 0.0) for statistics in encoding.statistics
    ]


def _linear_terms(query: Query, ridge: RidgeFeature, columns: Sequence[Sql]) -> list[list[Sql]]:
    """[output, column]."""
    terms: list[list[Sql]] = [[] for _ in range(ridge.n_outputs)]
    for value, (low, centre, high), slopes in zip(columns, ridge.bounds, ridge.slopes, strict=True):
        centred = clipped(value, float(low), float(high)) / 2.0 - centre / 2
        scaled = query.named((centred / ((high / 2 - low / 2) or np.inf)).filled(0.0))
        for output_terms, slope in zip(terms, slopes, strict=True):
            output_terms.append(scaled * float(slope))
    return terms


def piecewise_linear(value: Sql, knots: Sequence[float], heights: Sequence[float]) -> Sql:
    """It is level beyond its ends."""
    pieces: list[Operand] = [float(heights[0])]
    for knot, width, height, rise in zip(knots, np.diff(knots), heights, np.diff(heights), strict=False):
        pieces.append(
            (value - float(knot)) / float(width) * float(rise) + float(height) if width else float(height)
        )
    return piecewise(value, list(map(float, knots)), [*pieces, float(heights[-1])])


def _trend(query: Query, trend: Trend, columns: Sequence[Sql]) -> list[Sql]:
    terms: list[list[Sql]] = [[] for _ in range(trend.n_outputs)]
    if trend.slopes:
        terms = _linear_terms(query, trend.linear_part(), columns[len(trend.curves) :])
    time = query.named(columns[0].filled(float(trend.latest)))
    for value, (knots, groups, heights) in zip(columns, trend.curves, strict=False):
        for output, output_terms in enumerate(terms):
            curves = [piecewise_linear(time, knots, by_output[output]) for by_output in heights]
            output_terms.append(
                looked_up(value, list(map(float, groups)), curves, 0.0) if groups else curves[0]
            )
    return list(map(query.total, terms))


def _network(query: Query, network: Network, columns: Sequence[Sql]) -> list[Sql]:
    inputs = [
        query.named(case([(value.is_null(), float(if_missing))], piecewise_linear(value, knots, heights)))
        for value, (knots, heights, if_missing) in zip(columns, network.scalings, strict=True)
    ]
    outputs = []
    for layers in network.networks:
        values = inputs
        for matrix in layers[:-1]:
            values = [
                query.named(sums * (sums * 0.5 / call(exp.Sqrt, sums * sums + 2.0) + 0.5))
                for sums in _layer_sums(query, values, np.array(matrix, float))
            ]
        outputs.append(_layer_sums(query, values, np.array(layers[-1], float)))
    return list(map(query.total, zip(*outputs, strict=True)))


def _layer_sums(query: Query, values: Sequence[Sql], matrix: Array) -> list[Sql]:
    return [
        query.total([*map(operator.mul, values, weights), as_sql(bias)])
        for *weights, bias in matrix.T.tolist()
    ]
