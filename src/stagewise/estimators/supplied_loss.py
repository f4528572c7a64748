"""The loss of a `StepwiseFit` that is handed its derivatives."""

import dataclasses

import numpy as np

from stagewise.estimators.link_functions import to_raw_score
from stagewise.links import IDENTITY, SOFTMAX, Link
from stagewise.losses import Loss
from stagewise.losses.averages import weighted_mean
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.runtime.jit import Array


@dataclasses.dataclass(frozen=True)
class SuppliedLoss(Loss):
    """Stands in for a loss whose derivatives are handed to each round."""

    link: Link = IDENTITY
    outputs: int | None = None  # or one for each column of the label

    def n_outputs(self, target: Array, classes: Array | None) -> int:
        return self.outputs or super().n_outputs(target, classes)

    def inverse_link(self, n_outputs: int) -> Link:
        return self.link

    def differentiate(self, buffers: GradientBuffers, workspace: Workspace) -> float:
        return 0.0

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        """The score that predicts the mean."""
        columns = [target == label for label in range(n_outputs)] if self.link is SOFTMAX else [target]
        return to_raw_score(self.link, np.array([weighted_mean(column, weights) for column in columns]))


def refuse_supplied(loss: Loss) -> None:
    """For training that has no derivatives but the loss's own."""
    if isinstance(loss, SuppliedLoss):
        raise ValueError(
            "This estimator's loss has no derivatives of its own, as stagewise.compat supplied them. "
            "Fit again with that module, or name a loss: set_params(loss=...)."
        )
