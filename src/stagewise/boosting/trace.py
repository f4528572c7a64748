"""`trace=True`: a snapshot of the rows in each round, for plots and for teaching."""

import numpy as np

from stagewise.backends.cpu import in_memory
from stagewise.boosting.booster import Booster, adapted
from stagewise.boosting.result import RoundResult, Snapshot
from stagewise.losses.base import Loss
from stagewise.losses.classification import VoteLoss
from stagewise.model.forest import TreeTerm
from stagewise.model.votes import weighted_median
from stagewise.runtime.jit import Array


class Tracer:
    def __init__(self, booster: Booster) -> None:
        self._booster = booster
        self._state = in_memory(booster.state)
        # A step multiplies a learner that is in the gradient's units, to give a change in the target's.
        self._gradient_exponent = booster.loss.gradient_exponent(booster.task.scale)
        self._total_penalty = 0.0
        self._r2_predictions: list[Array] = []
        self._r2_alphas: list[float] = []

    def before_round(self, loss: Loss, weights: Array) -> None:
        method = self._booster.params.method
        buffers = self._state.buffers
        self._scores_before = self._state.raw_scores()
        self._weights = loss.row_weights(buffers)[0] if isinstance(loss, VoteLoss) else weights
        self._residuals = None
        if method != "adaboost_r2" and not isinstance(loss, VoteLoss):
            if method == "newton":  # its trees may see a smoothed form of the loss, in other units
                loss = adapted(self._booster.task.loss, self._state)
            copy = buffers.moved_to(buffers.raw_scores)
            loss.differentiate(copy, self._state.workspace)
            self._residuals = _by_row(np.ldexp(-copy.gradients.astype(np.float64), self._gradient_exponent))

    def snapshot(self, result: RoundResult) -> Snapshot:
        booster = self._booster
        task = booster.task
        scale = task.scale
        scores = self._state.raw_scores()
        change = scores - self._scores_before
        if booster.params.method == "adaboost_r2":  # the rows hold the latest learner, not the median so far
            change = scores + scale.origin
            self._r2_predictions.append(scores[0])
            self._r2_alphas.append(result.steps[0].size)
            scores = weighted_median(np.transpose(self._r2_predictions), np.array(self._r2_alphas)).T
        steps = [
            np.ldexp(step.size, scale.exponent - self._gradient_exponent)
            if step.leaf_values is None
            else scale.restore(step.leaf_values)
            for step in result.steps
        ]
        learners = [booster.base_learner.assemble([term]).scaled(scale.exponent)[0] for term in result.terms]
        return Snapshot(
            weights=self._weights / self._weights.sum(),
            residuals=self._residuals,
            learner=learners[0] if len(learners) == 1 else learners,
            change=_by_row(scale.restore(change)) * task.score_factor,
            step=steps[0] if len(steps) == 1 else steps,
            scores=_by_row(task.in_model_units(scores)) * task.score_factor,
            loss=task.loss.report(result.train_loss, scale),
            objective=self._objective(result) if booster.params.method == "newton" else None,
        )

    def _objective(self, result: RoundResult) -> float:
        """`gamma` is halved because it is compared with twice the fall in this objective."""
        task = self._booster.task
        params = self._booster.params.in_training_units(task)
        trees = [term.nodes for term in result.terms if isinstance(term, TreeTerm)]
        self._total_penalty += sum(
            float(
                (
                    params.gamma / 2 + params.reg_lambda / 2 * values**2 + params.reg_alpha * np.abs(values)
                ).sum()
            )
            for values in (nodes["value"][nodes["left"] == 0] for nodes in trees)
        )
        total = result.train_loss * self._state.total_weight + self._total_penalty
        return float(self._booster.loss.in_units(total, task.scale)) * task.median_weight


def _by_row(by_output: Array) -> Array:
    return by_output[0] if len(by_output) == 1 else by_output.T
