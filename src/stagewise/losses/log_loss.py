import dataclasses

import numpy as np

from stagewise.losses.averages import weighted_mean
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Evaluation, Fit, Setting, blockwise, pointwise
from stagewise.runtime.block import across
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline

_RAREST = 1e-30  # keeps the score of a class finite when a fold has none of its rows


@inline
def logistic(y: float, score: float, shape: float, reach: float) -> tuple[float, float, float]:
    margin = score if y else -score  # positive when the row is on the right side
    odds = exp(-abs(margin))
    likelier = 1 / (1 + odds)
    wrong = odds * likelier if margin > 0 else likelier
    return (
        log(1 + odds) + (0.0 if margin > 0 else -margin),
        -wrong if y else wrong,
        odds * likelier * likelier,
    )


@inline
def multinomial(fit: Fit, setting: Setting, start: int, stop: int, scratch: Array) -> None:
    """Each inner loop runs along the rows, so that it vectorises."""
    target, losses, highest, totals = fit.target[start:stop], scratch[0], scratch[1], scratch[2]
    rows, classes = len(target), len(fit.scores)
    for row in across(0, rows):
        highest[row], totals[row] = -np.inf, 0.0
    for label in range(classes):
        scores = fit.scores[label, start:stop]
        for row in across(0, rows):
            highest[row] = scores[row] if scores[row] > highest[row] else highest[row]
    for label in range(classes):
        scores, odds = fit.scores[label, start:stop], fit.gradients[label, start:stop]
        for row in across(0, rows):
            odds[row] = exp(scores[row] - highest[row])
            totals[row] += odds[row]
    for row in across(0, rows):
        losses[row] = highest[row] - fit.scores[target[row], np.uint64(start + row)]
    for row in across(0, rows):
        losses[row] += log(totals[row])
        totals[row] = 1 / totals[row]
    for label in range(classes):
        gradients, hessians = fit.gradients[label, start:stop], fit.hessians[label, start:stop]
        for row in across(0, rows):
            probability = gradients[row] * totals[row]
            gradients[row] = probability - (target[row] == label)
            hessians[row] = probability * (1 - probability)


_TWO_CLASSES, _MANY_CLASSES = pointwise(logistic), blockwise(multinomial, is_joint=True)


@dataclasses.dataclass(frozen=True)
class LogLoss(Loss):
    """The negative log-likelihood. Two classes share one score, the log-odds; more have one each."""

    name = "log_loss"
    task = "classification"
    metric = "log loss"

    def inverse_link(self, outputs: int) -> str:
        return "logistic" if outputs == 1 else "softmax"

    def best_constant(self, target: Array, weights: Array, outputs: int = 1) -> Array:
        shares = [weighted_mean(target == label, weights) for label in range(max(2, outputs))]
        scores = np.log(np.maximum(shares, _RAREST))
        return scores[1:] - scores[0] if outputs == 1 else scores

    def evaluation(self, outputs: int) -> Evaluation:
        return _TWO_CLASSES if outputs == 1 else _MANY_CLASSES

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        return _LabelLoss() if target.ndim == 2 else self


@dataclasses.dataclass(frozen=True)
class _LabelLoss(LogLoss):
    """Each of a row's labels is present or absent on its own."""

    def inverse_link(self, outputs: int) -> str:
        return "probabilities"

    def evaluation(self, outputs: int) -> Evaluation:
        return _TWO_CLASSES
