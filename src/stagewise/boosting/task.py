"""What is to be learnt, and how training's units relate to the caller's."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from stagewise.boosting.base_score import best_base_score, mean_hessian, mean_hessians_by_output
from stagewise.data.schema import Schema
from stagewise.data.targets import TargetScale
from stagewise.dataset import Dataset
from stagewise.links import SOFTMAX, Link
from stagewise.losses.base import Loss, TaskKind
from stagewise.metrics.named import Metric, Truth
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree.params import Constraints


@dataclasses.dataclass(frozen=True)
class Task:
    kind: TaskKind
    schema: Schema
    loss: Loss
    n_outputs: int
    classes: Array | None
    scale: TargetScale
    median_weight: float = 1.0
    mean_hessian: float = 1.0  # an ordinary row's, if that has units
    hessian_units: Sequence[float] = ()  # the same for each of a distribution's parameters
    score_factor: float = 1.0  # from the model's raw scores to those that the estimator shows
    has_offset: bool = False
    constraints: Constraints = dataclasses.field(default_factory=Constraints)
    metrics: tuple[Metric, ...] = ()  # of the validation rows; the last decides when to stop
    init_model: Model | None = None  # to be resumed

    @property
    def link(self) -> Link:
        return self.loss.get_link(self.n_outputs)

    @property
    def is_multiclass(self) -> bool:
        return self.link == SOFTMAX

    @property
    def first_round(self) -> int:
        return self.init_model.rounds if self.init_model else 0

    def with_hessian_units(self, dataset: Dataset, pool: ThreadPool) -> Self:
        if self.link.is_distribution:
            base_score = best_base_score(self.loss, dataset, self.n_outputs, pool)
            return dataclasses.replace(
                self, hessian_units=mean_hessians_by_output(self.loss, dataset, base_score, pool)
            )
        hessian = (
            mean_hessian(self.loss, dataset, self.n_outputs, pool) if self.loss.has_curvature_units else 1.0
        )
        return dataclasses.replace(self, mean_hessian=hessian, hessian_units=())

    def in_model_units(self, scores: Array) -> Array:
        return self.scale.restore(scores + self.scale.origin)

    def truth(self, dataset: Dataset) -> Truth:
        y = self.in_model_units(dataset.target) if self.classes is None else dataset.target
        return Truth(y, dataset.weights if len(dataset.weights) else None, dataset.keys)

    def predictions(self, scores: Array) -> Array:
        """From training's [output, row] raw scores to what a metric takes."""
        predictions = self.link.inverse(self.in_model_units(scores.T))
        return predictions[:, 1] if self.classes is not None and self.n_outputs == 1 else predictions
