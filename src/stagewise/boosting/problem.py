"""What is to be learnt, checked and binned once, for any number of boosters."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from stagewise.data.binned import Binned, apply_binning
from stagewise.data.binning import Binning
from stagewise.data.schema import Schema
from stagewise.data.targets import TargetScale
from stagewise.losses import Loss
from stagewise.model.forest import Forest, Term
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team

_LARGEST_SHARE, _FEWEST_DECIDING_ROWS = 0.05, 5


class Sample(NamedTuple):
    """Some rows: their bins, scaled targets or class codes, and relative weights."""

    binned: Binned
    target: Array
    weights: Array

    def take(self, rows: Array) -> "Sample":
        weights = self.weights[rows] if len(self.weights) else self.weights
        return Sample(self.binned.take(rows), self.target[rows], weights)


class Encoded(NamedTuple):
    """The same, before binning."""

    matrix: Any
    target: Array
    weights: Array


@dataclasses.dataclass(frozen=True)
class Task:
    schema: Schema
    loss: Loss
    classes: Array | None
    scale: TargetScale
    median_weight: float

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes is not None and len(self.classes) > 2 else 1

    def model(self, start: Array, terms: list[Term]) -> Model:
        """Put a booster's result back in the caller's units."""
        forest = Forest.of(terms)
        forest.nodes["value"] = self.scale.restore(forest.nodes["value"])
        if not np.isfinite(forest.nodes["value"]).all():
            raise ValueError(
                "The target is too large: a step overflowed. Rescale it, or lower learning_rate."
            )
        start = self.scale.restore(start + self.scale.origin)
        return Model(self.schema, start, forest, self.loss.link(self.outputs), self.classes)


@dataclasses.dataclass(frozen=True)
class Problem:
    task: Task
    binning: Binning
    train: Sample
    validation: Sample | None

    @classmethod
    def prepare(
        cls, task: Task, train: Encoded, validation: Encoded | None, max_bin: int, team: Team
    ) -> Self:
        matrix = _by_column(train.matrix)
        binning = Binning.learn(matrix, task.schema.level_counts(), max_bin)
        held_out = validation and Sample(
            apply_binning(binning, _by_column(validation.matrix), team), *validation[1:]
        )
        return cls(task, binning, Sample(apply_binning(binning, matrix, team), *train[1:]), held_out)


def _by_column(matrix: Any) -> Any:
    return matrix.tocsc() if scipy.sparse.issparse(matrix) else matrix


def capped_weights(weights: Array) -> Array:
    """Validation weights, cut down just enough that no one row decides when to stop."""
    share = max(_LARGEST_SHARE, _FEWEST_DECIDING_ROWS / max(1, len(weights)))
    if len(weights) == 0 or share >= 1:
        return weights
    rising = np.sort(weights).astype(np.float64)
    totals_if_capped = np.cumsum(rising) + rising * np.arange(len(rising))[::-1]
    return np.minimum(weights, np.float32(rising[rising <= share * totals_if_capped][-1]))
