"""Watching the loop from outside: the trace, the metrics, and the out-of-bag improvement."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.boosting.adaboost import Reweighting
from stagewise.boosting.loop import Method, Stage, adapted
from stagewise.boosting.problem import Task
from stagewise.learners.base import RowSampler
from stagewise.losses.exponential import VoteLoss
from stagewise.model.votes import weighted_median
from stagewise.runtime.jit import Array
from stagewise.tree.rows import Rows
from stagewise.tree.settings import TreeSettings


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """One round of a trace, in the caller's units. Arrays are [row], or [row, class] for three or more.

    Scores are on the scale of `decision_function`, or of `predict` for a regressor.
    """

    weights: Array  # that the learner was fitted under, adding up to 1
    residuals: Array | None  # the pseudo-residuals that it was fitted to; None if it was fitted to the target
    learner: Any  # what the round added to the model: one term, or a list with one for each class
    change: Array  # what it added to each training row's score; for AdaBoost.R2, what it predicts
    step: Any  # alpha, the line search's multiple, or the leaves' values; before the learning rate
    scores: Array  # after the round
    loss: float  # as in `history_`
    objective: float | None = None  # for Newton trees: the sum of the loss, and of every tree's penalty


def traced(
    stages: Iterator[Stage], method: Method, sampler: RowSampler, task: Task, penalised: TreeSettings | None
) -> Iterator[Stage]:
    rows, scale, penalty = sampler.rows, task.scale, 0.0
    learners, alphas = [], []
    # A step multiplies a learner that is in the gradient's units, to give a change in the target's.
    gradient_exponent = method.loss.gradient_exponent(scale)
    # Newton trees may see a smoothed form of the loss, in other units.
    shown = dataclasses.replace(method, loss=task.loss) if penalised else method
    for number in itertools.count(task.first_round):
        before = rows.fit.scores.copy()
        weights, residuals = _fitted_to(shown, sampler, number, gradient_exponent)
        if (stage := next(stages, None)) is None:
            return
        scores = rows.fit.scores
        if isinstance(method.learner, Reweighting):  # the rows hold the latest learner, not the median so far
            before[:] = -scale.origin
            learners.append(scores[0].copy())
            alphas.append(stage.steps[0].size)
            scores = weighted_median(np.transpose(learners), np.array(alphas)).T
        sizes = [
            np.ldexp(step.size, scale.exponent - gradient_exponent * (np.ndim(step.size) == 0))
            for step in stage.steps
        ]
        objective = None
        if penalised:
            penalty += sum(_penalty(term.nodes, penalised) for term in stage.terms)
            total = stage.train_loss * rows.total_weight + penalty
            objective = float(method.loss.in_units(total, scale)) * task.median_weight
        stage.notes["snapshot"] = Snapshot(
            weights / weights.sum(),
            residuals,
            _one_or_all([method.learner.assemble([term]).scaled(scale.exponent)[0] for term in stage.terms]),
            _by_row(scale.restore(rows.fit.scores - before)) * task.score_factor,
            _one_or_all(sizes),
            _by_row(scale.restore(scores + scale.origin)) * task.score_factor,
            task.loss.report(stage.train_loss, scale),
            objective,
        )
        yield stage


def _fitted_to(method: Method, sampler: RowSampler, number: int, exponent: int) -> tuple[Array, Array | None]:
    fit = sampler.rows.fit
    if isinstance(method.learner, Reweighting):
        return method.learner.weights, None
    if isinstance(method.loss, VoteLoss):
        return method.loss.row_weights(fit)[0], None
    copy = fit.moved_to(fit.scores)
    adapted(method.loss, sampler.rows).differentiate(copy, sampler.rows.workspace)
    return sampler.weights(number), _by_row(np.ldexp(-copy.gradients.astype(np.float64), exponent))


def _penalty(nodes: Array, settings: TreeSettings) -> float:
    """`gamma` is halved because it is compared with twice the fall in this objective."""
    values = nodes["value"][nodes["left"] == 0]
    return float(
        (settings.gamma / 2 + settings.reg_lambda / 2 * values**2 + settings.reg_alpha * np.abs(values)).sum()
    )


def _by_row(by_output: Array) -> Array:
    return by_output[0] if len(by_output) == 1 else by_output.T


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def with_metrics(stages: Iterator[Stage], validation: Rows, task: Task) -> Iterator[Stage]:
    truth = task.truth(validation.sample)
    for stage in stages:
        predictions = task.predictions(validation.scores())
        stage.notes["metrics"] = {metric.name: metric.measure(truth, predictions) for metric in task.metrics}
        yield stage


def with_out_of_bag(
    stages: Iterator[Stage], method: Method, sampler: RowSampler, first_round: int
) -> Iterator[Stage]:
    """Note how far each round lowered the mean loss of the rows that it was not fitted to."""
    rows = sampler.rows
    for number in itertools.count(first_round):
        weights = (rows.fit.every_weight() * (sampler.weights(number) == 0)).astype(np.float32)
        left_out = rows.fit.moved_to(rows.fit.scores)._replace(weights=weights)
        loss = adapted(method.loss, rows)
        before = loss.differentiate(left_out, rows.workspace)
        if (stage := next(stages, None)) is None:
            return
        fall = before - loss.differentiate(left_out, rows.workspace)
        stage.notes["oob_improvement"] = fall / (float(weights.sum(dtype=np.float64)) or 1.0)
        yield stage
