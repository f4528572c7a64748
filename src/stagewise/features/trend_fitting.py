"""Fitting a `Trend` to the means of short periods. A training row's value comes from the other periods."""

import math
from typing import NamedTuple, Self

import numpy as np

from stagewise.features import smoothing
from stagewise.features.base import FitContext, GradientPairs
from stagewise.features.calendar import DAY
from stagewise.features.ridge import RidgeFeature, cross_fit_ridge
from stagewise.features.trend import Curves, Trend
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import one_blas_thread

_MAX_CURVES = 1000  # for the groups of one column, of which the largest get them
_WEEK = 7 * DAY
_YEAR = 365.25 * DAY
_PERIODS = 128
_PERIODS_MERGED_FOR_GROUPS = 4
_MIN_YEARS_FOR_SEASONS = 1.1
_STRAY_SHARE = 0.001  # of the times, at each end, which must not stretch the periods
_HORIZON = 3.0  # in training spans, after which the curves are level
_GROUP_HORIZONS = 1 + _HORIZON * 0.6 ** np.arange(10)[::-1]
_TREND_ENDS = (0.6, 0.75, 0.83, 0.88, 0.92, 0.95)  # the times at which growth may have stopped
_MIN_EVIDENCE_OF_AN_END = 2.5  # in log-likelihood; with less, a season and an end could mimic growth
_MIN_ROWS_PER_GROUP = 8
_SWEEPS = 5
_ORDINARY_SHARE = 0.95
_OUTLIER_FACTOR = 2.0  # times the size that ordinary errors stay under: four deviations, if they are normal
_MIN_GROUPS_IN_A_PERIOD = 1.5  # on average; a month, for instance, has little more than one
_DECIMALS = 5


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
        periods_before_the_end = np.floor((1 - times) / period + 1e-9)
        codes = np.unique(-periods_before_the_end, return_inverse=True)[1]
        return cls(codes, np.bincount(codes, times) / np.bincount(codes))


def group_columns(context: FitContext, time_column: int, rising: list[int], most: int) -> list[int]:
    """The most useful categories or whole numbers, of those whose values recur and overlap in time.

    Those that are `rising` with the time will have new values in a forecast.
    """
    X = context.X[context.sample_rows]
    times = X[:, time_column].astype(float)
    timeline = _Timeline.of(times, time_column in context.date_columns)
    periods = _Periods.of(timeline.scaled(times), timeline.period)
    columns = []
    for column in context.columns[: 4 * most]:
        values, groups = np.unique(np.nan_to_num(X[:, column]), return_inverse=True)
        is_code = context.category_counts[column] >= 0 or (
            len(values) <= _MAX_CURVES and (values % 1 == 0).all()
        )
        groups_at_once = len(np.unique(groups * len(periods.times) + periods.codes)) / len(periods.times)
        recurs = len(values) * _MIN_ROWS_PER_GROUP <= len(context.training_rows)
        if (
            is_code
            and recurs
            and groups_at_once > _MIN_GROUPS_IN_A_PERIOD
            and column not in (*rising, *context.date_columns)
        ):
            columns.append(column)
    return columns[:most]


def cross_fit_trend(
    context: FitContext,
    time_and_groups: list[int],
    covariates: list[int],
    drops_outliers: bool,
    X: Array,
    rows: Array,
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

    factors = [periods.codes, *(np.unique(column, return_inverse=True)[1] for column in group_values)]
    residuals = GradientPairs(gradients.negative_gradients - weights * values, weights)
    group_effects, excess = _backfit(residuals, factors, drops_outliers)

    def residuals_after(fitted: Array) -> GradientPairs:
        return GradientPairs(gradients.negative_gradients - weights * (excess + fitted), weights)

    with one_blas_thread():
        overall, left_out = _overall_curve(timeline, periods, residuals_after(values + group_effects))
        values += left_out
        curves = [overall]
        periods = _Periods.of(times, timeline.period * _PERIODS_MERGED_FOR_GROUPS)
        for column_values in group_values:
            residuals = residuals_after(values)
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


def _backfit(residuals: GradientPairs, factors: list[Array], drops_outliers: bool) -> tuple[Array, Array]:
    """Fit a mean to each period, which is the first factor, and to each group.

    Returns the [output, row] effects of the groups, since a large shop that opened late is no trend; and the
    errors of any outliers, since one odd day near the end would steer the whole forecast.
    """
    weights = residuals.hessians
    targets = residuals.negative_gradients / np.maximum(weights, 1e-300)
    effects = np.zeros((len(factors), *targets.shape))
    excess = np.zeros_like(targets)
    for _ in range(_SWEEPS):
        for factor, codes in enumerate(factors):
            effects[factor] = 0
            totals = [np.bincount(codes, sums) for sums in weights * (targets - excess - effects.sum(axis=0))]
            effects[factor] = (totals / (np.bincount(codes, weights) + 1))[:, codes]
        if drops_outliers:
            errors = targets - effects.sum(axis=0)
            limits = _OUTLIER_FACTOR * np.quantile(np.abs(errors), _ORDINARY_SHARE, axis=1, keepdims=True)
            excess = np.where(np.abs(errors) > limits, errors, 0)
    return effects[1:].sum(axis=0), excess


def _overall_curve(timeline: _Timeline, periods: _Periods, residuals: GradientPairs) -> tuple[Curves, Array]:
    """And the [output, row] values that the other periods give."""
    future = 1 + timeline.period * np.arange(1, _HORIZON / timeline.period + 2)
    knots = np.unique([*periods.times, 1.0, *future])
    temporary = [smoothing.transient, *timeline.seasons()]
    weights = np.bincount(periods.codes, residuals.hessians)[None]
    heights = []
    left_out = []
    for row_sums in residuals.negative_gradients:
        sums = np.bincount(periods.codes, row_sums)[None]
        smoothed, with_ends = (
            smoothing.smooth([*temporary, *smoothing.LASTING, *ends], periods.times, sums, weights, knots)
            for ends in ((), map(smoothing.ended_trend, _TREND_ENDS))
        )
        if with_ends.log_likelihood > smoothed.log_likelihood + _MIN_EVIDENCE_OF_AN_END:
            smoothed = with_ends
        passing = smoothed.components[: len(temporary)].sum(axis=0)
        trend = _clipped_forecast(smoothed.components[len(temporary) :].sum(axis=0), knots)
        passing[:, -1] = 0  # the season at the horizon must not last for ever
        heights.append(trend + passing)
        left_out.append(smoothed.left_out[0, periods.codes])
    return _curves(timeline, knots, [], heights), np.array(left_out)


def _group_curves(
    timeline: _Timeline, periods: _Periods, values: Array, residuals: GradientPairs, overall: Curves
) -> tuple[Curves, Array]:
    """How each of the largest groups departs from the overall curve; and its rows' values, as above."""
    groups, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    largest = np.argsort(-counts, kind="stable")[: _MAX_CURVES // len(residuals.negative_gradients)]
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
        heights.append(
            _clipped_forecast(smoothed.components[:-1].sum(axis=0), knots) + smoothed.components[-1]
        )
        left_out[output, has_curve] = smoothed.left_out.ravel()[cells]
    return _curves(timeline, knots, groups.tolist(), heights), left_out


def _in_proportion(overall: Curves, output: int, timeline: _Timeline) -> smoothing.Covariance:
    """A multiple of the overall curve: a large shop gains more from the same growth than a small one."""
    knots = (np.array(overall.knots) - timeline.origin) / timeline.length
    heights = np.array(overall.heights[0][output])
    heights /= np.abs(heights[knots <= 1]).max() or 1
    return lambda first, second: np.interp(first, knots, heights) * np.interp(second, knots, heights)


def _clipped_forecast(heights: Array, knots: Array) -> Array:
    """Of [series, knot] curves: no forecast moves further than its curve did in all of training."""
    past = heights[:, knots <= 1]
    reach = np.ptp(past, axis=1, keepdims=True)
    return np.clip(heights, past[:, -1:] - reach, past[:, -1:] + reach)


def _curves(timeline: _Timeline, knots: Array, groups: list[float], heights: list[Array]) -> Curves:
    """From [output, group, knot] heights."""
    times, distinct = np.unique(timeline.origin + knots * timeline.length, return_index=True)
    rounded = np.round(np.transpose(heights, (1, 0, 2))[..., distinct], _DECIMALS)
    return Curves(times.tolist(), groups, rounded.tolist())
