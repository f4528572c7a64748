"""What is to be learnt, checked and binned once, for any number of boosters."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from stagewise.data.binning import Binning
from stagewise.data.schema import Schema
from stagewise.data.targets import TargetScale
from stagewise.losses import Loss
from stagewise.runtime.jit import Array
from stagewise.tree.home import Home
from stagewise.tree.sample import Sample

_LARGEST_SHARE, _FEWEST_DECIDING_ROWS = 0.05, 5


class Encoded(NamedTuple):
    """Some rows before binning: the encoded table, scaled targets or class codes, and relative weights."""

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
    score_factor: float = 1.0  # from the model's scores to those that the estimator shows

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes is not None and len(self.classes) > 2 else 1


@dataclasses.dataclass(frozen=True)
class Problem:
    task: Task
    home: Home
    binning: Binning
    train: Sample
    validation: Sample | None

    @classmethod
    def prepare(
        cls,
        task: Task,
        train: Encoded,
        validation: Encoded | None,
        max_bin: int,
        home: Home,
        keep_table: bool,
    ) -> Self:
        def sample(rows: Encoded, matrix: Any) -> Sample:
            return Sample(
                home.bin(binning, matrix),
                rows.target,
                rows.weights,
                matrix if keep_table else None,
            )

        matrix = _by_column(train.matrix)
        binning = Binning.learn(matrix, task.schema.level_counts(), max_bin)
        held_out = validation and sample(validation, _by_column(validation.matrix))
        return cls(task, home, binning, sample(train, matrix), held_out)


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
