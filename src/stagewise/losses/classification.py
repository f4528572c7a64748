"""Losses for classes. With two classes, the margin m is the raw score F if y is 1, and -F otherwise.

logistic        log(1 + exp(-m))                Friedman, Hastie and Tibshirani, 2000
multinomial     log(sum_k exp(F_k)) - F_y       Friedman, 2001
exponential     exp(-m)                         AdaBoost's loss: Freund and Schapire, 1997
"""

import dataclasses
import math

import numpy as np

from stagewise.links import HALF_LOGIT, LOGIT, SEPARATE_LOGITS, SOFTMAX, Link
from stagewise.losses.averages import weighted_mean
from stagewise.losses.base import Loss, LossTerms
from stagewise.losses.evaluation import (
    Evaluation,
    FormulaArguments,
    GradientBuffers,
    Workspace,
    blockwise,
    pointwise,
    row_weight,
)
from stagewise.runtime.block import block_range
from stagewise.runtime.elementary import ONE, exp, exp32, log, log1p32
from stagewise.runtime.intrinsics import bits_of, float_of
from stagewise.runtime.jit import Array, eight_wide, inline, kernel, span

_MIN_CLASS_SHARE = 1e-30  # keeps the score of a class finite when a fold has none of its rows


@eight_wide
def logistic(y: float, score: float, shape: float, delta: float) -> LossTerms:
    """Computed in float32, the type that derivatives are stored in."""
    margin = np.float32(score) if y else -np.float32(score)  # positive when the row is on the right side
    is_right = margin > np.float32(0)
    odds = exp32(-abs(margin))
    p_likelier = ONE / (ONE + odds)
    p_wrong = odds * p_likelier if is_right else p_likelier
    value = log1p32(odds) - (np.float32(0) if is_right else margin)
    return value, -p_wrong if y else p_wrong, odds * p_likelier * p_likelier  # type: ignore[return-value]


@eight_wide
def multinomial(
    buffers: GradientBuffers, arguments: FormulaArguments, start: int, stop: int, scratch: Array
) -> None:
    """Each inner loop runs along the rows, so that it vectorises."""
    target = buffers.target[start:stop]
    losses = scratch[0]
    highest = scratch[1]
    totals = scratch[2]
    rows = len(target)
    classes = len(buffers.raw_scores)
    for row in block_range(0, rows):
        highest[row] = -np.inf
        totals[row] = 0.0
    for label in range(classes):
        scores = buffers.raw_scores[label, start:stop]
        for row in block_range(0, rows):
            highest[row] = max(highest[row], scores[row])
    for label in range(classes):
        scores = buffers.raw_scores[label, start:stop]
        odds = buffers.gradients[label, start:stop]
        for row in block_range(0, rows):
            odds[row] = exp32(np.float32(scores[row] - highest[row]))
            totals[row] += odds[row]
    for row in block_range(0, rows):
        losses[row] = highest[row] - buffers.raw_scores[target[row], np.uint64(start + row)]
    for row in block_range(0, rows):
        losses[row] += log(totals[row])
        totals[row] = 1 / totals[row]
    for label in range(classes):
        gradients = buffers.gradients[label, start:stop]
        hessians = buffers.hessians[label, start:stop]
        for row in block_range(0, rows):
            probability = gradients[row] * totals[row]
            gradients[row] = probability - (target[row] == label)
            hessians[row] = probability * (1 - probability)


@dataclasses.dataclass(frozen=True)
class LogLoss(Loss):
    """The negative log-likelihood. Two classes share one score, the log-odds; more have one each."""

    name = "log_loss"
    task = "classification"
    metric = "log loss"

    def inverse_link(self, n_outputs: int) -> Link:
        return LOGIT if n_outputs == 1 else SOFTMAX

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        shares = [weighted_mean(target == label, weights) for label in range(max(2, n_outputs))]
        scores = np.log(np.maximum(shares, _MIN_CLASS_SHARE))
        return scores[1:] - scores[0] if n_outputs == 1 else scores

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(logistic) if n_outputs == 1 else blockwise(multinomial, is_joint=True)

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        return _MultilabelLoss() if target.ndim == 2 else self


@dataclasses.dataclass(frozen=True)
class _MultilabelLoss(LogLoss):
    """Each of a row's labels is present or absent on its own."""

    def inverse_link(self, n_outputs: int) -> Link:
        return SEPARATE_LOGITS

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(logistic)


@inline
def exponential(y: float, score: float, shape: float, delta: float) -> LossTerms:
    value = exp(-score if y else score)
    return value, -value if y else value, value


@dataclasses.dataclass(frozen=True)
class Exponential(Loss):
    """exp(-y F) for two classes, y = -1 or +1. It is least at half the log-odds."""

    name = "exponential"
    task = "classification"
    metric = "exponential loss"

    def inverse_link(self, n_outputs: int) -> Link:
        return HALF_LOGIT

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        if classes is not None and (target.ndim == 2 or len(classes) > 2):
            raise ValueError(
                f"loss='exponential' is for two classes, and y has {len(classes)}. "
                "Use 'log_loss', or AdaBoostClassifier."
            )
        return self

    def best_constant(self, target: Array, weights: Array, n_outputs: int = 1) -> Array:
        return LogLoss().best_constant(target, weights) / 2

    def evaluation(self, n_outputs: int) -> Evaluation:
        return pointwise(exponential)


@kernel
def _exponentiate(buffers: GradientBuffers, out: Array) -> float:
    """Each row's weight times exp(-margin - highest). Returns `highest`, which keeps the largest near 1."""
    target = buffers.target
    scores = buffers.raw_scores
    rows = len(out)
    classes = len(scores)
    for row in span(0, rows):
        out[row] = scores[0, row] * (0.5 - target[row]) if classes == 1 else -scores[target[row], row]
    for label in range(classes if classes > 1 else 0):
        for row in span(0, rows):
            out[row] += scores[label, row] * (1 / classes)
    highest_bits = -(2**63)
    for row in span(0, rows):
        highest_bits = max(highest_bits, _sortable(bits_of(out[row])))
    highest = float_of(_sortable(highest_bits))
    for row in span(0, rows):
        out[row] = exp(out[row] - highest) * row_weight(buffers.weights, row)
    return highest


@inline
def _sortable(bits: int) -> int:
    """Between a float's bits and an integer in the same order, whose maximum vectorises."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@dataclasses.dataclass(frozen=True)
class VoteLoss(LogLoss):
    """AdaBoost's exponential loss for any number of classes (Zhu et al., 2009), on log loss's raw scores.

    It is exp(-margin), where the margin is the score of a row's class less the mean score: for two
    classes, half the log-odds. A row's share of it is the row's weight in the next round.
    """

    name = "exponential"
    metric = "exponential loss"
    diverges_at = math.inf  # only shares of it are used, and those cannot overflow

    def row_weights(self, buffers: GradientBuffers) -> tuple[Array, float]:
        """Each row's share of the weighted loss, and the logarithm of the total."""
        shares = np.empty(len(buffers.target))
        highest = _exponentiate(buffers, shares)
        total = shares.sum()
        shares *= 1 / total
        return shares, highest + math.log(total)

    def differentiate(self, buffers: GradientBuffers, workspace: Workspace) -> float:
        return math.exp(min(self.row_weights(buffers)[1], 700.0))
