"""AdaBoost's step rules, and AdaBoost.R2's reweighting."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.boosting.loop import Step
from stagewise.boosting.steps import class_factor
from stagewise.learners.base import Fitted, Learner, RowSampler, random_key
from stagewise.learners.trees import FittedTree
from stagewise.losses import Loss, SquaredError
from stagewise.tree.rows import LocalRows

_CHANCE_MARGIN = 1e-10  # after an update the last learner's error is 1/2 only up to rounding
_LONGEST_LOGIT_STEP = 4.0  # the bound that Friedman, Hastie and Tibshirani put on the working response
R2_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda error: error,
    "square": np.square,
    "exponential": lambda error: 1 - np.exp(-error),
}


def _reach(votes: Any) -> float:
    return float(np.abs(votes).max() if votes.shape[1] == 1 else np.ptp(votes, axis=1).max())


class DiscreteStep:
    """alpha = log((1 - error) / error) + log(classes - 1)."""

    def __init__(self, classes: int, rows: int) -> None:
        self._classes, self._rows, self._so_far = max(2, classes), rows, 0.0

    def __call__(self, voter: Any, loss: Loss, number: int, rate: float) -> Step:
        error = voter.error
        is_useless = error >= 1 - 1 / self._classes - _CHANCE_MARGIN
        if is_useless:
            alpha = 0.0
        elif error == 0:  # alpha would be infinite; this is enough to outvote every earlier round
            alpha = self._so_far + math.log(2 * self._rows * (self._classes - 1)) / min(rate, 1)
        else:
            alpha = math.log1p(-error) - math.log(error) + math.log(self._classes - 1)
        self._so_far += alpha
        voter.scale(rate * alpha)
        return Step(alpha, error, rate * alpha, is_useless or error == 0, is_useless)


def confident_step(voter: Any, loss: Loss, number: int, rate: float) -> Step:
    """Real and gentle AdaBoost: the votes carry their own sizes."""
    voter.scale(rate)
    return Step(1.0, voter.error, _reach(voter.votes))


@dataclasses.dataclass(frozen=True)
class LogitStep:
    """A bounded Newton step on the log loss: in each leaf of a tree, or for another learner as a whole."""

    rows: LocalRows

    def __call__(self, fitted: Fitted, loss: Loss, number: int, rate: float) -> Step:
        fit, values, size = self.rows.fit, fitted.values(), 1.0
        pulls = -fit.gradients[fitted.output] * fit.every_weight()
        error = np.abs(pulls[pulls * values <= 0]).sum() / max(np.abs(pulls).sum(), 1e-300)
        if isinstance(fitted, FittedTree):
            leaf_values = fitted.tree.nodes["value"]
            np.clip(leaf_values, -_LONGEST_LOGIT_STEP, _LONGEST_LOGIT_STEP, out=leaf_values)
        else:
            curvature = (fit.hessians[fitted.output] * fit.every_weight() * values**2).sum()
            longest = _LONGEST_LOGIT_STEP / max(np.abs(values).max(), 1e-150)
            size = float(np.clip((pulls * values).sum() / max(curvature, 1e-300), -longest, longest))
        fitted.scale(rate * size * class_factor(len(fit.scores)))
        return Step(size, float(error), float(np.abs(fitted.values()).max()))


class Reweighting:
    """AdaBoost.R2, as a learner and its step rule. Each round fits the target itself, on a weighted resample.

    The terms are not summed, so between rounds the scores hold the latest learner alone.
    """

    def __init__(
        self, learner: Learner, sampler: RowSampler, validation: LocalRows | None, loss: str
    ) -> None:
        self._learner = learner
        self._sampler = sampler
        self._validation = validation
        self._loss = R2_LOSSES[loss]
        self.assemble, self._so_far = learner.assemble, 0.0
        self.weights = sampler.rows.fit.every_weight()
        self.weights /= self.weights.sum()

    def fit(self, round_number: int, output: int) -> Fitted:
        rows = self._sampler.rows
        for each in filter(None, (rows, self._validation)):
            each.fit.scores.fill(0)
        rows.differentiate(SquaredError())
        random = np.random.default_rng(random_key("resample", self._sampler.seed, round_number))
        self._sampler.reweighted = random.multinomial(rows.count, self.weights).astype(np.float32)
        return self._learner.fit(round_number, output)

    def step(self, fitted: Fitted, loss: Loss, number: int, rate: float) -> Step:
        errors = np.abs(fitted.values() - self._sampler.rows.target)
        is_perfect = errors.max() <= 1e-6 * np.ptp(self._sampler.rows.target) or errors.max() == 0
        losses = np.zeros_like(errors) if is_perfect else self._loss(errors / errors.max())
        error = float((self.weights * losses).sum())
        if error >= 0.5:  # kept only if it is the first, when its weight makes no difference
            return Step(0.0, error, is_last=True, is_useless=True)
        alpha = math.log1p(-error) - math.log(error) if error else self._so_far + 1
        self._so_far += alpha
        self.weights = np.maximum(self.weights * np.exp(rate * alpha * (losses - losses.max())), 1e-300)
        self.weights /= self.weights.sum()
        return Step(alpha, error, is_last=error == 0)
