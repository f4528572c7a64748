"""Step rules for gradient boosting: how far to move along a fitted learner."""

import dataclasses
import math

import numpy as np
import scipy

from stagewise.boosting.loop import Step
from stagewise.learners.base import Fitted, RowSampler
from stagewise.learners.leaf_values import ROWS_TO_TRUST
from stagewise.learners.trees import FittedTree
from stagewise.losses import Loss, SquaredError
from stagewise.losses.evaluation import Fit
from stagewise.losses.robust import RobustLoss
from stagewise.runtime.jit import Array
from stagewise.tree.groups import rows_by_group, sum_by_group
from stagewise.tree.nodes import level_order

_LONGEST_SCORE_STEP = 20.0  # on separable classes the loss falls for ever


def fixed_step(fitted: Fitted, loss: Loss, number: int, rate: float) -> Step:
    """Take the learner as it is."""
    fitted.scale(rate)
    return Step(1.0)


def newton_step(fitted: FittedTree, loss: Loss, number: int, rate: float) -> Step:
    """A Newton tree's leaves are already the best second-order steps, as far as the parabola holds."""
    if (longest := loss.longest_step) < math.inf:
        fitted.tree.nodes["value"] = np.clip(fitted.tree.nodes["value"], -longest, longest)
    return fixed_step(fitted, loss, number, rate)


@dataclasses.dataclass(frozen=True)
class LineSearch:
    """One multiple of the whole learner: the first at which the loss stops falling."""

    sampler: RowSampler

    def __call__(self, fitted: Fitted, loss: Loss, number: int, rate: float) -> Step:
        rows, direction = self.sampler.rows, fitted.values()
        trial = rows.fit.moved_to(rows.fit.scores.copy())
        weighted = self.sampler.weights(number) * direction

        def slope(size: float) -> float:
            trial.scores[fitted.output] = rows.fit.scores[fitted.output] + size * direction
            loss.differentiate(trial, rows.workspace)
            return float((weighted * np.clip(trial.gradients[fitted.output], -1e38, 1e38)).sum())

        size = 0.0
        if slope(0.0) < 0:
            longest = (2.0**80 if loss.is_in_target_units else _LONGEST_SCORE_STEP) / np.abs(direction).max()
            size = min(1.0, longest)
            while (is_falling := slope(size) < 0) and size < longest:
                size = min(2 * size, longest)
            if not is_falling:
                size = scipy.optimize.brentq(slope, 0, size, xtol=1e-300, rtol=1e-9, disp=False)
        fitted.scale(rate * size)
        return Step(size)


@dataclasses.dataclass(frozen=True)
class LeafSearch:
    """The best constant in each leaf of a tree; for classes, where a pure leaf has none, one Newton step."""

    sampler: RowSampler

    def __call__(self, fitted: FittedTree, loss: Loss, number: int, rate: float) -> Step:
        nodes, weights = fitted.tree.nodes, self.sampler.weights(number)
        search = _newton_steps if loss.has_newton_step else _best_constants
        values = search(self.sampler.rows.fit, loss, fitted, weights)
        nodes["value"] = rate * values
        order = level_order(nodes)
        return Step(values[order[nodes["left"][order] == 0]])


def class_factor(outputs: int) -> float:
    """Friedman's (K - 1) / K: K classes take their Newton steps at once, but only K - 1 scores are free."""
    return (outputs - 1) / outputs if outputs > 1 else 1.0


def _newton_steps(fit: Fit, loss: Loss, fitted: FittedTree, weights: Array) -> Array:
    if isinstance(loss, SquaredError):  # a least-squares tree's leaves are already there
        return fitted.tree.nodes["value"].copy()
    gradients, hessians = (
        sum_by_group(fitted.leaves, len(fitted.tree.nodes), weights, each[fitted.output])
        for each in (fit.gradients, fit.hessians)
    )
    steps = -gradients / np.maximum(hessians, 1e-30)
    longest = min(loss.longest_step, math.inf if loss.is_in_target_units else _LONGEST_SCORE_STEP)
    return np.clip(steps * class_factor(len(fit.scores)), -longest, longest)


def _best_constants(fit: Fit, loss: Loss, fitted: FittedTree, weights: Array) -> Array:
    values = np.zeros(len(fitted.tree.nodes))
    ordered, stops = rows_by_group(fitted.leaves, len(values), weights)
    residuals = (fit.target - fit.scores[0]).take(ordered)
    leaf_weights = fit.weights[ordered] if len(fit.weights) else fit.weights
    for leaf, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        if start < stop:
            values[leaf] = loss.best_constant(residuals[start:stop], leaf_weights[start:stop])[0]
            if isinstance(loss, RobustLoss) and stop - start < ROWS_TO_TRUST:
                reach = loss.parameters(0)[1]
                values[leaf] = max(-reach, min(values[leaf], reach))
    return values
