"""A linear model with a trend: a curve over time, and one for each shop, product or other group.

Trees predict a constant beyond the last date that they saw. The curves go on: `smoothing.py` forecasts them
from the means of short periods. A training row's value comes from the other periods.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from stagewise.features import smoothing
from stagewise.features.base import (
    FeatureTransform,
    FitContext,
    GradientPairs,
    Response,
    compiled,
    rank_among,
)
from stagewise.features.calendar import DAY
from stagewise.features.ridge import RidgeFeature, cross_fit_ridge, effects_of_terms, linear_sums
from stagewise.runtime.jit import Array, inline, span

MAX_CURVES = 1000  # for the groups of one column, of which the largest get them
_WEEK = 7 * DAY
_YEAR = 365.25 * DAY
_PERIODS = 128
_PERIODS_MERGED_FOR_GROUPS = 4
_MIN_YEARS_FOR_SEASONS = 1.1
_STRAY_SHARE = 0.001  # of the times, at each end, which must not stretch the periods
_HORIZON = 3.0  # in training spans, after which the curves are level
_GROUP_HORIZONS = 1 + _HORIZON * 0.6 ** np.arange(10)[::-1]
_MIN_ROWS_PER_GROUP = 8
_SWEEPS = 3
_DECIMALS = 5


@inline
def _add_curves(
    parameters: Array, latest: float, times: Array, groups: Array, out: Array, start: int, stop: int
) -> int:
    """Returns the number of parameters that it read."""
    n_knots = int(parameters[0])
    n_groups = int(parameters[1])
    knots = parameters[2 : 2 + n_knots]
    keys = parameters[2 + n_knots : 2 + n_knots + n_groups]
    heights = parameters[2 + n_knots + n_groups :]
    for row in span(start, stop):
        group = rank_among(keys, groups[row])
        if n_groups and not (group < n_groups and keys[group] == groups[row]):
            continue
        time = times[row] if times[row] == times[row] else latest
        knot = min(max(rank_among(knots, time), 1), n_knots - 1)
        share = min(max((time - knots[knot - 1]) / (knots[knot] - knots[knot - 1]), 0.0), 1.0)
        for output in range(len(out)):
            curve = heights[(group * len(out) + output) * n_knots :]
            out[output, row] += curve[knot - 1] + share * (curve[knot] - curve[knot - 1])
    return 2 + n_knots + n_groups + max(n_groups, 1) * len(out) * n_knots


@inline
def trend_sums(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    n_curves = int(parameters[0])
    latest = parameters[1]
    linear_sums(parameters[2:], columns[n_curves:], table, out, start, stop)
    position = 2 + (len(columns) - n_curves) * (3 + len(out))
    for column in columns[:n_curves]:
        position += _add_curves(
            parameters[position:], latest, table[columns[0]], table[column], out, start, stop
        )


class Curves(NamedTuple):
    """Broken lines over time, which are level beyond their ends."""

    knots: Sequence[float]  # rising
    groups: Sequence[float]  # the rising values of their column; none for the one curve of all the rows
    heights: Sequence[Sequence[Sequence[float]]]  # [group, output, knot]


@dataclasses.dataclass(frozen=True)
class Trend(FeatureTransform):
    """Its columns are the time, those of the groups, and then those of a `RidgeFeature`."""

    curves: Sequence[Sequence]  # of `Curves`, for the time and for each column of groups
    latest: float  # the time at which training ended, which a missing one counts as
    bounds: Sequence[Sequence[float]]
    slopes: Sequence[Sequence[float]]

    kind = "trend"
    evaluator = compiled(trend_sums)

    def describe(self, names: Sequence[str]) -> str:
        groups = " and ".join(names[1 : len(self.curves)])
        return f"a linear model with a trend in {names[0]}" + f", for each {groups}" * bool(groups)

    @property
    def n_outputs(self) -> int:
        return len(Curves(*self.curves[0]).heights[0])

    def parameters(self) -> Array:
        parts = [
            np.concatenate([[len(knots), len(groups)], knots, groups, np.ravel(heights)], dtype=float)
            for knots, groups, heights in self.curves
        ]
        return np.concatenate([[len(parts), self.latest], self.linear_part().parameters(), *parts])

    def is_well_formed(self) -> bool:
        for knots, groups, heights in self.curves:
            if np.shape(heights) != (max(len(groups), 1), self.n_outputs, len(knots)) or len(knots) < 2:
                return False
        n_linear = len(self.columns) - len(self.curves)
        if n_linear <= 0:
            return n_linear == len(self.bounds) == len(self.slopes) == 0
        return self.linear_part().is_well_formed() and self.linear_part().n_outputs == self.n_outputs

    def linear_part(self) -> RidgeFeature:
        return RidgeFeature(self.columns[len(self.curves) :], self.bounds, self.slopes)

    def largest_forecast_move(self) -> float:
        """How far any row's value can move after training's last time."""
        forecasts = [
            np.array(heights)[..., np.searchsorted(knots, self.latest) - 1 :]
            for knots, _, heights in self.curves
        ]
        return sum(float(np.ptp(forecast, axis=2).max()) for forecast in forecasts)

    def column_shares(self) -> Array:
        ranges = [np.ptp(heights, axis=(0, 2)) for _, _, heights in self.curves]
        sizes = np.abs(np.vstack([*ranges, *self.slopes])) + 1e-300
        return sizes / sizes.sum(axis=0)

    def column_effects(self, output: int, X: Array, response: Response) -> Iterable[Array]:
        """A group's own curve counts for its column, and not for the time."""
        terms = []
        for column, curves in zip(self.columns, self.curves, strict=False):
            level = Curves([0, 1], [], np.zeros((1, self.n_outputs, 2)).tolist())
            alone = Trend([self.columns[0], column], [level, curves], self.latest, [], [])
            terms.append(alone.transform(X)[output])
        return effects_of_terms([*terms, *self.linear_part().terms(output, X)], response)


class _Timeline(NamedTuple):
    """Periods of one length, the last of which ends with the last row."""

    origin: float
    length: float  # from the origin to the last row
    period: float  # as a share of that
    is_date: bool

    @classmethod
    def of(cls, times: Array, is_date: bool) -> Self:
        present = times[np.isfinite(times)]
        first, last = np.quantile(
            present if len(present) else 0, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest"
        )
        length = float(last - first) or 1.0
        period = length / _PERIODS
        # In whole weeks or days, periods do not differ by which weekdays or hours they have.
        if unit := next((unit for unit in (_WEEK, DAY) if is_date and length > 12 * unit), None):
            period = math.ceil(period / unit) * unit
        return cls(float(last) - length, length, period / length, is_date)

    def scaled(self, times: Array) -> Array:
        """From 0 to 1."""
        return np.clip(np.nan_to_num((times - self.origin) / self.length, nan=1.0), 0, 1)

    def seasons(self) -> list[smoothing.Covariance]:
        if not self.is_date or self.length < _MIN_YEARS_FOR_SEASONS * _YEAR:
            return []
        return [smoothing.season(_YEAR / self.length, sharpness) for sharpness in (0.5, 20.0)]


class _Periods(NamedTuple):
    codes: Array  # for each row
    times: Array  # the mean of each period that has rows

    @classmethod
    def of(cls, times: Array, period: float) -> Self:
        codes = np.unique(-np.floor((1 - times) / period + 1e-9), return_inverse=True)[1]
        return cls(codes, np.bincount(codes, times) / np.bincount(codes))


def group_columns(context: FitContext, time_column: int, most: int) -> list[int]:
    """The most useful categories or whole numbers, of those whose values recur and overlap in time."""
    X = context.X[context.sample_rows]
    times = X[:, time_column].astype(float)
    timeline = _Timeline.of(times, time_column in context.date_columns)
    periods = _Periods.of(timeline.scaled(times), timeline.period)
    columns = []
    for column in context.columns[: 4 * most]:
        values, groups = np.unique(np.nan_to_num(X[:, column]), return_inverse=True)
        is_code = context.category_counts[column] >= 0 or (
            len(values) <= MAX_CURVES and (values % 1 == 0).all()
        )
        groups_at_once = len(np.unique(groups * len(periods.times) + periods.codes)) / len(periods.times)
        recurs = len(values) * _MIN_ROWS_PER_GROUP <= len(context.training_rows)
        if is_code and recurs and groups_at_once > 1.5 and column not in context.date_columns:
            columns.append(column)
    return columns[:most]


def cross_fit_trend(
    context: FitContext, time_and_groups: list[int], covariates: list[int], X: Array, rows: Array
) -> tuple[Trend, Array]:
    """By least squares on the gradients: the covariates, then the time, then each column of groups."""
    time_column, *groups = time_and_groups
    gradients = context.gradients.take(rows)
    weights = gradients.hessians.mean(axis=0)
    ridge, values = _covariates_alone(context, time_column, covariates, X, rows)
    timeline = _Timeline.of(X[rows, time_column].astype(float), time_column in context.date_columns)
    times = timeline.scaled(X[rows, time_column].astype(float))
    periods = _Periods.of(times, timeline.period)
    group_values = [X[rows, column].astype(float) for column in groups]

    with threadpool_limits(1, "blas"):  # more threads would sum in another order
        residuals = GradientPairs(gradients.negative_gradients - weights * values, weights)
        overall, left_out = _overall_curve(
            timeline, periods, _without_group_means(residuals, periods, group_values)
        )
        values += left_out
        curves = [overall]
        periods = _Periods.of(times, timeline.period * _PERIODS_MERGED_FOR_GROUPS)
        for column_values in group_values:
            residuals = GradientPairs(gradients.negative_gradients - weights * values, weights)
            group_curves, left_out = _group_curves(timeline, periods, column_values, residuals, overall)
            values += left_out
            curves.append(group_curves)
    latest = timeline.origin + timeline.length
    return Trend([*time_and_groups, *ridge.columns], curves, latest, ridge.bounds, ridge.slopes), values


def _covariates_alone(
    context: FitContext, time_column: int, covariates: list[int], X: Array, rows: Array
) -> tuple[RidgeFeature, Array]:
    """The time is fitted with them and then taken out, so that none gets the credit for a trend."""
    ridge, values = cross_fit_ridge(context, [time_column, *covariates], X, rows)
    values -= RidgeFeature([time_column], ridge.bounds[:1], ridge.slopes[:1]).transform(X)[:, rows]
    return RidgeFeature(covariates, ridge.bounds[1:], ridge.slopes[1:]), values


def _without_group_means(
    residuals: GradientPairs, periods: _Periods, group_values: list[Array]
) -> GradientPairs:
    """By backfitting with the periods' means. Otherwise a large shop that opened late would be a trend."""
    weights = residuals.hessians
    factors = [periods.codes, *(np.unique(values, return_inverse=True)[1] for values in group_values)]
    adjusted = []
    for sums in residuals.negative_gradients:
        effects = np.zeros((len(factors), len(weights)))
        for factor in [*range(len(factors))] * _SWEEPS:
            effects[factor] = 0
            codes = factors[factor]
            totals = np.bincount(codes, sums - weights * effects.sum(axis=0))
            effects[factor] = (totals / (np.bincount(codes, weights) + 1))[codes]
        adjusted.append(sums - weights * effects[1:].sum(axis=0))
    return GradientPairs(np.array(adjusted), weights)


def _overall_curve(timeline: _Timeline, periods: _Periods, residuals: GradientPairs) -> tuple[Curves, Array]:
    """And the [output, row] values that the other periods give."""
    future = 1 + timeline.period * np.arange(1, _HORIZON / timeline.period + 2)
    knots = np.unique([*periods.times, 1.0, *future])
    covariances = [*smoothing.LASTING, smoothing.passing_spell, *timeline.seasons()]
    weights = np.bincount(periods.codes, residuals.hessians)[None]
    heights = []
    left_out = []
    for sums in residuals.negative_gradients:
        smoothed = smoothing.smooth(
            covariances, periods.times, np.bincount(periods.codes, sums)[None], weights, knots
        )
        trend = _held_back(smoothed.components[: len(smoothing.LASTING)].sum(axis=0), knots)
        passing = smoothed.components[len(smoothing.LASTING) :].sum(axis=0)
        passing[:, -1] = 0  # the season at the horizon must not last for ever
        heights.append(trend + passing)
        left_out.append(smoothed.left_out[0, periods.codes])
    return _curves(timeline, knots, [], heights), np.array(left_out)


def _group_curves(
    timeline: _Timeline, periods: _Periods, values: Array, residuals: GradientPairs, overall: Curves
) -> tuple[Curves, Array]:
    """How each of the largest groups departs from the overall curve; and its rows' values, as above."""
    groups, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    largest = np.argsort(-counts, kind="stable")[: MAX_CURVES // len(residuals.negative_gradients)]
    groups = np.sort(groups[largest]) if len(groups) else np.zeros(1)
    has_curve = np.isin(values, groups)
    cells = groups.searchsorted(values[has_curve]) * len(periods.times) + periods.codes[has_curve]

    def by_cell(row_values: Array) -> Array:
        return np.bincount(cells, row_values[has_curve], len(groups) * len(periods.times)).reshape(
            len(groups), -1
        )

    knots = np.unique([*periods.times, 1.0, *_GROUP_HORIZONS])
    heights = []
    left_out = np.zeros_like(residuals.negative_gradients)
    for output, sums in enumerate(residuals.negative_gradients):
        in_proportion = _in_proportion(overall, output, timeline)
        covariances = [*smoothing.LASTING, in_proportion]
        smoothed = smoothing.smooth(
            covariances, periods.times, by_cell(sums), by_cell(residuals.hessians), knots
        )
        heights.append(_held_back(smoothed.components[:-1].sum(axis=0), knots) + smoothed.components[-1])
        left_out[output, has_curve] = smoothed.left_out.ravel()[cells]
    return _curves(timeline, knots, groups.tolist(), heights), left_out


def _in_proportion(overall: Curves, output: int, timeline: _Timeline) -> smoothing.Covariance:
    """A multiple of the overall curve: a large shop gains more from the same growth than a small one."""
    knots = (np.array(overall.knots) - timeline.origin) / timeline.length
    heights = np.array(overall.heights[0][output])
    heights /= np.abs(heights[knots <= 1]).max() or 1
    return lambda first, second: np.interp(first, knots, heights) * np.interp(second, knots, heights)


def _held_back(heights: Array, knots: Array) -> Array:
    """Of [series, knot] curves: no forecast moves further than its curve did in all of training."""
    past = heights[:, knots <= 1]
    reach = np.ptp(past, axis=1, keepdims=True)
    return np.clip(heights, past[:, -1:] - reach, past[:, -1:] + reach)


def _curves(timeline: _Timeline, knots: Array, groups: list[float], heights: list[Array]) -> Curves:
    """From [output, group, knot] heights."""
    times, distinct = np.unique(timeline.origin + knots * timeline.length, return_index=True)
    rounded = np.round(np.transpose(heights, (1, 0, 2))[..., distinct], _DECIMALS)
    return Curves(times.tolist(), groups, rounded.tolist())
