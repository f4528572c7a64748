"""What is to be learnt, checked and binned once, for any number of boosters."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from stagewise.data.binning import Binning
from stagewise.data.schema import Schema
from stagewise.data.targets import TargetScale
from stagewise.losses import Loss
from stagewise.metrics.named import Metric, Truth
from stagewise.model.derived import Derived
from stagewise.model.links import INVERSE_LINKS
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import on_each, rowwise
from stagewise.runtime.sums import order_free_sum
from stagewise.tree.home import Home
from stagewise.tree.sample import Sample
from stagewise.tree.settings import Constraints

_LARGEST_SHARE, _FEWEST_DECIDING_ROWS = 0.05, 5


class Boundaries(NamedTuple):
    """What a holdout must respect, for each training row."""

    groups: Array | None = None  # codes; a group is never divided
    times: Array | None = None  # ranks; the latest are held out
    is_declared: bool = False  # by the caller, so the fit does not look for others


@rowwise
def by_first_row(values: Array, queries: Array | None) -> Array:
    """For each row, the value of its query's first."""
    if queries is None:
        return values
    _, firsts, codes = np.unique(queries, return_index=True, return_inverse=True)
    return values[firsts[codes]]


@dataclasses.dataclass(frozen=True)
class Task:
    schema: Schema
    loss: Loss
    outputs: int
    classes: Array | None
    scale: TargetScale
    median_weight: float
    curvature: float = 1.0  # an ordinary row's Hessian, if that has units
    score_factor: float = 1.0  # from the model's scores to those that the estimator shows
    has_offset: bool = False
    constraints: Constraints = dataclasses.field(default_factory=Constraints)
    metrics: tuple[Metric, ...] = ()  # of the validation rows; the last decides when to stop
    previous: Model | None = None  # to be resumed
    derived: Sequence[Derived] = ()  # columns that the samples have after the schema's
    hidden_features: Sequence[int] = ()  # no learner sees these
    # By a feature's position, the highest threshold that a split on it may have.
    max_edges: Mapping[int, float] = dataclasses.field(default_factory=dict)

    @property
    def link(self) -> str:
        return self.loss.inverse_link(self.outputs)

    @property
    def first_round(self) -> int:
        return self.previous.rounds if self.previous else 0

    def predicting_scale(self, scores: Array) -> Array:
        """From training's units to the model's."""
        return self.scale.restore(scores + self.scale.origin)

    def truth(self, sample: Sample) -> Truth:
        y = self.predicting_scale(sample.target) if self.classes is None else sample.target
        return Truth(y, sample.weights if len(sample.weights) else None, sample.keys)

    def predictions(self, scores: Array) -> Array:
        """From training's [output, row] scores to what a metric takes."""
        predictions = INVERSE_LINKS[self.link](self.predicting_scale(scores.T))
        return predictions[:, 1] if self.classes is not None and self.outputs == 1 else predictions


@dataclasses.dataclass(frozen=True)
class Problem:
    task: Task
    home: Home
    binning: Binning
    train: Sample
    validation: Sample | None
    boundaries: Boundaries
    max_bin: int

    @classmethod
    def prepare(
        cls,
        task: Task,
        train: Sample,
        validation: Sample | None,
        boundaries: Boundaries,
        max_bin: int,
        home: Home,
        threads: int,
        keep_table: bool,
        level_counts: Array | None = None,
    ) -> Self:
        def binned(sample: Sample, matrix: Any) -> Sample:
            return sample._replace(binned=home.bin(binning, matrix), encoded=matrix if keep_table else None)

        matrix = _by_column(train.encoded)
        level_counts = task.schema.level_counts() if level_counts is None else level_counts
        level_counts = np.where(np.isin(np.arange(len(level_counts)), task.hidden_features), 0, level_counts)
        binning = Binning.learn(matrix, level_counts, max_bin, threads, task.max_edges)
        held_out = validation and binned(validation, _by_column(validation.encoded))
        return cls(task, home, binning, binned(train, matrix), held_out, boundaries, max_bin)

    def restricted(
        self, hidden_features: Sequence[int], max_edges: Mapping[int, float], threads: int
    ) -> Self:
        """Binned again with those limits, which `Task` describes. It needs the encoded table."""
        if not hidden_features and not max_edges:
            return self
        task = dataclasses.replace(self.task, hidden_features=hidden_features, max_edges=max_edges)
        return self.prepare(
            task, self.train, self.validation, self.boundaries, self.max_bin, self.home, threads, True
        )

    def without_table(self) -> Self:
        validation = self.validation and self.validation._replace(encoded=None)
        return dataclasses.replace(self, train=self.train._replace(encoded=None), validation=validation)


def _by_column(matrix: Any) -> Any:
    return matrix.tocsc() if scipy.sparse.issparse(matrix) else matrix


def capped_weights(weights: Array) -> Array:
    """Validation weights, cut down just enough that no one row decides when to stop."""
    share = max(_LARGEST_SHARE, _FEWEST_DECIDING_ROWS / max(1, len(weights)))
    if len(weights) == 0 or share >= 1:
        return weights
    rising = _heaviest(np.concatenate(on_each(_heaviest, weights))).astype(np.float64)
    others = order_free_sum(np.minimum(weights, np.float32(rising[0]))) - rising[0] * len(rising)
    totals_if_capped = others + np.cumsum(rising) + rising * np.arange(len(rising))[::-1]
    return np.minimum(weights, np.float32(rising[rising <= share * totals_if_capped][-1]))


def _heaviest(weights: Array) -> Array:
    """Rising; more of them than could each have the largest share."""
    return np.sort(weights)[-round(2 / _LARGEST_SHARE) :]
