"""Step rules: how far to move along a fitted learner. Equation numbers are Friedman's (2001)."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from stagewise.backends.base import Gradients
from stagewise.backends.cpu import in_memory
from stagewise.learners.base import FittedLearner
from stagewise.learners.tree import FittedTree
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import GradientBuffers
from stagewise.losses.regression import RobustLoss, SquaredError
from stagewise.runtime.jit import Array
from stagewise.tree.leaves import ROWS_TO_TRUST, newton_values, rows_by_leaf, sum_by_leaf
from stagewise.tree.nodes import level_order

_MAX_SCORE_STEP = 20.0  # on separable classes the loss falls for ever


class Step(NamedTuple):
    size: float = 1.0  # the learner's multiplier, before the learning rate
    class_factor: float = 1.0
    leaf_values: Array | None = None  # if each leaf had a search of its own
    error: float = 0.0  # AdaBoost's weighted error
    max_margin: float = 0.0  # the most that the round adds to any of AdaBoost's margins
    is_last: bool = False
    is_useless: bool = False


StepRule = Callable[[FittedLearner, Gradients, Loss], Step]


def unit_step(learner: FittedLearner, gradients: Gradients, loss: Loss) -> Step:
    """Take the learner as it is."""
    return Step()


def line_search(learner: FittedLearner, gradients: Gradients, loss: Loss) -> Step:
    """One multiple of the whole learner: the first at which the loss stops falling (equation 12)."""
    state = in_memory(gradients.state)
    output = gradients.output
    direction = learner.training_predictions()
    weighted = gradients.sample_weights() * direction
    trial = state.buffers.moved_to(state.raw_scores())

    def slope(size: float) -> float:
        trial.raw_scores[output] = state.buffers.raw_scores[output] + size * direction
        loss.differentiate(trial, state.workspace)
        return float((weighted * np.clip(trial.gradients[output], -1e38, 1e38)).sum())

    if not slope(0.0) < 0:
        return Step(0.0)
    max_size = (2.0**80 if loss.is_in_target_units else _MAX_SCORE_STEP) / np.abs(direction).max()
    size = min(1.0, max_size)
    while slope(size) < 0:
        if size >= max_size:
            return Step(size)
        size = min(2 * size, max_size)
    return Step(scipy.optimize.brentq(slope, 0, size, xtol=1e-300, rtol=1e-9, disp=False))


def leaf_search(learner: FittedLearner, gradients: Gradients, loss: Loss) -> Step:
    """TreeBoost: replace each leaf's value by the best constant for its rows (equation 18).

    Where that has no closed form, as for classes, it is one Newton step (equation 23).
    """
    assert isinstance(learner, FittedTree)
    nodes = learner.tree.nodes
    if not isinstance(loss, SquaredError):  # a least-squares tree's leaves are already there
        search = _newton_steps if loss.has_newton_step else _best_constants
        nodes["value"] = search(learner, in_memory(gradients.state).buffers, gradients.sample_weights(), loss)
    order = level_order(nodes)
    return Step(leaf_values=nodes["value"][order[nodes["left"][order] == 0]])


def class_factor(n_outputs: int) -> float:
    """(K - 1) / K, of equation 32: K classes step at once, but only K - 1 scores are free."""
    return (n_outputs - 1) / n_outputs if n_outputs > 1 else 1.0


def _newton_steps(tree: FittedTree, buffers: GradientBuffers, weights: Array, loss: Loss) -> Array:
    derivatives = (buffers.gradients[tree.output], buffers.hessians[tree.output])
    sums = np.array(
        [sum_by_leaf(tree.leaves, len(tree.tree.nodes), weights, values) for values in derivatives]
    )
    newton_values(sums, 0.0, 0.0, 1e-30)
    max_step = min(loss.longest_step, math.inf if loss.is_in_target_units else _MAX_SCORE_STEP)
    return np.clip(sums[0] * class_factor(len(buffers.raw_scores)), -max_step, max_step)


def _best_constants(tree: FittedTree, buffers: GradientBuffers, weights: Array, loss: Loss) -> Array:
    values = np.zeros(len(tree.tree.nodes))
    rows, stops = rows_by_leaf(tree.leaves, len(values), weights)
    residuals = (buffers.target - buffers.raw_scores[0]).take(rows)
    row_weights = buffers.weights[rows] if len(buffers.weights) else buffers.weights
    for leaf, (start, stop) in enumerate(itertools.pairwise([0, *stops])):
        if start < stop:
            values[leaf] = loss.best_constant(residuals[start:stop], row_weights[start:stop])[0]
            if isinstance(loss, RobustLoss) and stop - start < ROWS_TO_TRUST:
                values[leaf] = max(-loss.deltas[0], min(values[leaf], loss.deltas[0]))
    return values
