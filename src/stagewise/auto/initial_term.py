"""A model for a booster to start from, like scikit-learn's `init`. Its trees then fit only what that leaves.

The initial model is a derived feature. It enters the booster as one tree that splits it into fine, even
steps, over all the values that it can reach. So the booster is still a sum of trees.
"""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset, InitialTerm
from stagewise.features.base import FeatureTransform, Proposal
from stagewise.features.trend import Trend
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.model.editing import step_tree
from stagewise.model.forest import EVERY_OUTPUT, TreeTerm
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import mapped
from stagewise.runtime.thread_pool import ThreadPool

_STEPS_FOR_AMOUNTS = 1024
_STEPS_FOR_CLASSES = 128
_GAIN_FACTOR = 5.0  # trees that take a tenth of each step would count the same gain about so many times


class InitialModel(abc.ABC):
    @abc.abstractmethod
    def propose(self, derived: Array) -> list[Proposal]:
        """One of `Tier.INITIAL`, or none. `derived` has the earlier proposals' features."""

    @abc.abstractmethod
    def heights(self, values: Array, steps: Array, training: Dataset, base_score: Array) -> Array:
        """What to add to the base score at these [output, step] values. `steps` has each training row's."""

    def replaced_features(self, transforms: Sequence[FeatureTransform]) -> list[int]:
        """Those that the trees on top of it must not see."""
        return []


class StepFunctions(NamedTuple):
    """One for each output of the booster."""

    features: list[int]
    thresholds: Array  # [output, step]
    heights: Array
    trees: list[TreeTerm]
    base_score: Array

    def term_for(self, features: Sequence[Array]) -> InitialTerm:
        """From all the features of some rows, which may be in shards."""
        values = tuple(features[feature] for feature in self.features)
        return InitialTerm(
            self.trees, self.base_score, mapped(_scores, self.thresholds, self.heights, values)
        )


def _steps(thresholds: Array, values: Sequence[Array]) -> Array:
    return np.array(list(map(np.searchsorted, thresholds, values)))


def _scores(thresholds: Array, heights: Array, values: Sequence[Array]) -> Array:
    return np.take_along_axis(heights, _steps(thresholds, values), 1).T


def fit_step_functions(
    model: InitialModel,
    transform: FeatureTransform,
    task: Task,
    training: Dataset,
    first: int,
    pool: ThreadPool,
) -> StepFunctions:
    """`training.X` has just the transform's features, of which `first` is the first in the whole table."""
    margin = transform.largest_forecast_move() if isinstance(transform, Trend) else 0.0
    n_steps = _STEPS_FOR_AMOUNTS if task.kind == "regression" else _STEPS_FOR_CLASSES
    values = np.array(training.X, float).T
    grid = np.linspace(values.min(axis=1) - margin, values.max(axis=1) + margin, 2 * n_steps + 1, axis=1)
    sources = np.arange(task.n_outputs) % len(values)  # a band's quantiles may share one
    features = (first + sources).tolist()
    thresholds = grid[sources, 2:-1:2]
    midpoints = grid[sources, 1::2]
    steps = _steps(thresholds, list(values[sources]))
    base_score = best_base_score(task.loss, training, task.n_outputs, pool)
    heights = model.heights(midpoints, steps, training.without_features(), base_score)
    hessians = _hessians(task, training, base_score, pool)
    trees = []
    for output, feature in enumerate(features):
        covers = np.bincount(steps[output], hessians[output], n_steps)
        tree = step_tree(feature, thresholds[output], heights[output], covers, output)
        tree.nodes["gain"] *= _GAIN_FACTOR
        if task.is_multiclass:  # as the other trees are, since gates pair trees off
            vectors = heights[output][:, None] * np.eye(task.n_outputs)[output]
            tree = tree._replace(output=EVERY_OUTPUT, vectors=vectors.ravel())
        trees.append(tree)
    return StepFunctions(features, thresholds, heights, trees, base_score)


def _hessians(task: Task, training: Dataset, base_score: Array, pool: ThreadPool) -> Array:
    """Weighted, at the base score: what a node's cover is the sum of."""
    loss = task.loss
    weights = training.weights_or_ones()
    if not loss.has_newton_step:
        return np.tile(weights, (task.n_outputs, 1))
    buffers = GradientBuffers.at_constant(training, base_score)
    loss.for_newton_trees().adapted(buffers).differentiate(buffers, Workspace.of(pool))
    return np.maximum(buffers.hessians * weights, 0)
