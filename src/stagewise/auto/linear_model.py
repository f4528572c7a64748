"""A linear model for a booster to start from, on a table with text or a time order.

Trees cannot go beyond the values that they saw, and need many splits to follow one score closely.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from stagewise.auto.initial_term import InitialModel
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.features.base import FeatureTransform, FitContext, GradientPairs, Proposal, Tier
from stagewise.features.calendar import Calendar
from stagewise.features.pipeline import with_outputs
from stagewise.features.ridge import cross_fit_ridge, linear_inputs
from stagewise.features.trend import Trend
from stagewise.features.trend_fitting import cross_fit_trend, group_columns
from stagewise.links import IDENTITY, LOG, SORTED
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

_MIN_TIME_CORRELATION = 0.95
_RISING_CORRELATION = 0.9
_MIN_TIMES = 4
_MAX_GROUP_COLUMNS = 3
_MAX_OUTPUTS_WITH_TREND = 8
_TAIL = 0.001
_MAX_ZERO_SHARE = 0.05  # for taking the target's logarithm
_MIN_MEAN_SHARE = 0.02  # under a log link, the least that a linear model of the mean may predict
_MIN_STARTING_SHARE = 0.1  # of the overall mean; from far lower, a Poisson step would overshoot
_CALIBRATION_SWEEPS = 2  # the values are centred, so the slope and the shift hardly affect each other
_MAX_SLOPE = 2.0**10


class _Regressand(NamedTuple):
    """What the linear model is fitted to, and how its [output, row] values become uncalibrated scores."""

    gradients: GradientPairs
    to_scores: Callable[[Array], Array]
    is_logarithm: bool = False  # its errors are then about as often high as low, so outliers can be dropped
    is_poisson: bool = False  # `gradients` has the weighted target itself, for `_poisson_step`


class LinearModel(InitialModel):
    def __init__(
        self,
        task: Task,
        dataset: Dataset,
        context: FitContext,
        all_gradients: GradientPairs,
        earlier: Sequence[Proposal],
        pool: ThreadPool,
    ) -> None:
        """`all_gradients` are the constant model's, with no outputs mixed."""
        self._task = task
        self._pool = pool
        regressands = _regressands_of(task, dataset) or [_Regressand(all_gradients, np.asarray)]
        self._regressands = regressands
        self._regressand = regressands[0]
        self._context = context
        time_column, rising = _time_columns(context, dataset.times)
        self._rising = rising
        self._covariates = linear_inputs(context, earlier, without=rising)
        self._n_outputs = len(regressands[0].gradients.hessians)
        self._time_and_groups = []
        if time_column is not None and self._n_outputs <= _MAX_OUTPUTS_WITH_TREND:
            self._time_and_groups = [
                time_column,
                *group_columns(context, time_column, rising, _MAX_GROUP_COLUMNS),
            ]

    def replaced_features(self, transforms: Sequence[FeatureTransform]) -> list[int]:
        """Trees on top of a trend see nothing else that rises with time.

        Every later row falls in the last bin of such a feature, so the noise of the last few rows would be
        added to every forecast.
        """
        features = list(self._rising) if self._time_and_groups else []
        for transform, outputs in with_outputs(transforms, self._task.schema.width):
            if not isinstance(transform, Calendar | Trend) and set(transform.columns) & set(features):
                features += range(outputs.start, outputs.stop)
        return features

    def propose(self, derived: Array) -> list[Proposal]:
        if not (self._covariates or self._time_and_groups):
            return []
        if self._regressands[-1].is_poisson:
            # Noisy counts cannot show whether growth adds or multiplies, and it usually multiplies.
            self._regressand = self._regressands[-1 if self._time_and_groups else 0]
        elif len(self._regressands) > 1:
            self._regressand = max(
                self._regressands, key=lambda regressand: self._explained(regressand, derived)
            )
        return [Proposal(self._n_outputs, functools.partial(self._cross_fit, self._regressand), Tier.INITIAL)]

    def heights(self, values: Array, steps: Array, training: Dataset, base_score: Array) -> Array:
        """Stretched to suit the loss, and shifted so that the best base score stays where it was."""
        loss = self._task.loss
        weights = training.weights_or_ones()
        heights = self._regressand.to_scores(values)
        means = np.average(np.take_along_axis(heights, steps, 1), axis=1, weights=weights)
        heights = heights - means[:, None]
        changes = np.take_along_axis(heights, steps, 1)
        buffers = GradientBuffers.at_constant(training, base_score)
        constant = buffers.raw_scores.copy()
        shifts = np.zeros((len(heights), 1))

        def derivative(slope: float) -> float:
            buffers.raw_scores[:] = constant + slope * changes + shifts
            loss.for_newton_trees().adapted(buffers).differentiate(buffers, Workspace.of(self._pool))
            return float(np.nan_to_num(buffers.gradients * weights * changes).sum())

        for _ in range(_CALIBRATION_SWEEPS):
            slope = _root_above_zero(derivative)
            offset = slope * changes.T + (0 if training.offset is None else training.offset)
            shifted = best_base_score(loss, training._replace(offset=offset), len(heights), self._pool)
            shifts = (shifted - base_score)[:, None]
        return slope * heights + shifts

    def _cross_fit(self, regressand: _Regressand, X: Array, rows: Array) -> tuple[FeatureTransform, Array]:
        gradients = (
            self._poisson_step(regressand.gradients, X, rows)
            if regressand.is_poisson
            else regressand.gradients
        )
        context = self._context._replace(gradients=gradients)
        if not self._time_and_groups:
            return cross_fit_ridge(context, self._covariates, X, rows)
        return cross_fit_trend(
            context, self._time_and_groups, self._covariates, regressand.is_logarithm, X, rows
        )

    def _predictions(self, regressand: _Regressand, X: Array, rows: Array) -> Array:
        """Cross-fitted, and in proportion to the target."""
        scores = regressand.to_scores(self._cross_fit(regressand, X, rows)[1])
        return np.exp(scores) if self._task.link is LOG else scores

    def _poisson_step(self, target: GradientPairs, X: Array, rows: Array) -> GradientPairs:
        """Zeros have no logarithm. So take one step of iteratively reweighted least squares for a Poisson
        regression, from the means of the plain linear model."""
        weighted_target, weights = target.take(rows)
        overall_mean = weighted_target.sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        means = np.maximum(
            self._predictions(self._regressands[0], X, rows), _MIN_STARTING_SHARE * overall_mean + 1e-300
        )
        hessians = weights * means
        sums = hessians * (np.log(means) - 1) + weighted_target
        sums -= hessians * (sums.sum(axis=1, keepdims=True) / hessians.sum(axis=1, keepdims=True))
        step = GradientPairs(*np.zeros((2, *target.hessians.shape)))
        step.negative_gradients[:, rows] = sums / hessians.mean()
        step.hessians[:, rows] = hessians / hessians.mean()
        return step

    def _explained(self, regressand: _Regressand, X: Array) -> float:
        """How much of the target's own variation the best line through its predictions explains."""
        rows = self._context.training_rows
        predictions = self._predictions(regressand, X, rows)
        weighted_target, weights = self._regressands[0].gradients.take(rows)
        centred = predictions - np.average(predictions, axis=1, weights=weights)[:, None]
        covariance = (centred * weighted_target).sum()
        return float(covariance * abs(covariance) / ((weights * centred * centred).sum() + 1e-300))


def _regressands_of(task: Task, dataset: Dataset) -> list[_Regressand]:
    """For a regression, the target and perhaps its logarithm: growth often multiplies, and does not add.

    Gradients would not do, since those of a robust loss say only which side of the constant a row is on.
    """
    if task.kind != "regression" or task.link not in (IDENTITY, LOG, SORTED):
        return []
    target = dataset.target.reshape(dataset.n_rows, -1).T + task.scale.origin
    weights = dataset.with_capped_weights().weights_or_ones()[None]
    if dataset.offset is not None and task.link is LOG:
        exposure = np.exp(dataset.offset.T - dataset.offset.max())
        target = target / np.maximum(exposure, 1e-300)
        weights = weights * exposure
    elif dataset.offset is not None:
        target = target - dataset.offset.T[: len(target)]
    weights = np.broadcast_to(weights / weights.mean(), target.shape)

    if task.link is LOG:
        floor = _MIN_MEAN_SHARE * np.average(target, axis=1, weights=weights)[:, None]
        regressands = [_regressand(target, weights, lambda means: np.log(np.maximum(means, floor)))]
    else:
        lowest = 0.0 if target.min() >= 0 else -np.inf
        regressands = [_regressand(target, weights, lambda means: np.maximum(means, lowest))]
    if target.min() < 0 or not target.any():
        return regressands
    to_scores = np.asarray if task.link is LOG else _bounded_exp
    if np.mean(target == 0) > _MAX_ZERO_SHARE:
        return [
            *regressands,
            _Regressand(GradientPairs(weights * target, weights), to_scores, is_poisson=True),
        ]
    logarithms = np.log(np.maximum(target, target.min(where=target > 0, initial=np.inf) / 2))
    return [*regressands, _regressand(logarithms, weights, to_scores)._replace(is_logarithm=True)]


def _bounded_exp(logarithms: Array) -> Array:
    return np.exp(np.minimum(logarithms, 100))


def _regressand(target: Array, weights: Array, to_scores: Callable[[Array], Array]) -> _Regressand:
    """Standardised, and with its wildest values brought in."""
    low, high = np.quantile(target, [_TAIL, 1 - _TAIL], axis=1, keepdims=True)
    target = np.clip(target, low, high)
    mean = np.average(target, axis=1, weights=weights)[:, None]
    spread = np.sqrt(np.average(np.square(target - mean), axis=1, weights=weights))[:, None] + 1e-300
    gradients = GradientPairs(weights * (target - mean) / spread, weights)
    return _Regressand(gradients, lambda values: to_scores(mean + spread * values))


def _time_columns(context: FitContext, times: Array | None) -> tuple[int | None, list[int]]:
    """The column that tells the time, if any does; and all that rise or fall with it."""
    if times is None:
        return None, []
    rows = context.sample_rows
    ranks = scipy.stats.rankdata(times[rows])
    rising = []
    candidates = []
    for column in context.numeric_columns:
        values = context.X[rows, column]
        is_known = np.isfinite(values)
        n_values = len(np.unique(values[is_known]))
        if n_values < _MIN_TIMES or np.ptp(ranks[is_known]) == 0 or is_known.mean() < 0.5:
            continue
        correlation = np.corrcoef(scipy.stats.rankdata(values[is_known]), ranks[is_known])[0, 1]
        if abs(correlation) > _RISING_CORRELATION:
            rising.append(column)
        if correlation > _MIN_TIME_CORRELATION:
            candidates.append((column in context.date_columns, correlation, column))
    return (max(candidates)[-1], rising) if candidates else (None, [])


def _root_above_zero(rising: Callable[[float], float]) -> float:
    if rising(0.0) >= 0:
        return 0.0
    high = 1.0
    while rising(high) < 0:
        if high >= _MAX_SLOPE:  # the loss falls for ever, as it does where the classes are separate
            return high
        high *= 2
    return float(scipy.optimize.brentq(rising, 0.0, high, xtol=1e-9, rtol=1e-4, disp=False))
