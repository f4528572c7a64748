"""The negative log-likelihood of a distribution whose every parameter is a function of the features.

In place of its Hessian it gives the Fisher information, so each leaf takes a step of Fisher scoring: the
natural gradient of NGBoost (Duan et al., 2020). That step does not depend on the target's units.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.families import FAMILIES, Family
from stagewise.families.base import RowTerms
from stagewise.links import Link
from stagewise.losses.averages import weighted_mean
from stagewise.losses.base import Loss, TargetError
from stagewise.losses.evaluation import Evaluation, FormulaArguments, GradientBuffers, blockwise
from stagewise.runtime.jit import Array, inline, named_after, span
from stagewise.runtime.shards import gathered, mapped

_MAX_TARGET_RANGE = 1e12  # the information is a float32, and has the target's units to the power -2
_TINY = 1e-12
_MAX_PARAMETER_STEP = 1.0


@functools.cache
def _evaluation(formula: Callable[[float, float, float, float], RowTerms]) -> Evaluation:
    def evaluate_block(
        buffers: GradientBuffers, arguments: FormulaArguments, start: int, stop: int, scratch: Array
    ) -> None:
        _, lowest, highest = arguments
        scores = buffers.raw_scores
        last = len(scores) - 1
        for row in span(start, stop):
            spread = min(max(scores[1, row], lowest), highest)
            loss, gradients, information = formula(
                buffers.target[row], scores[0, row], spread, scores[last, row]
            )
            scratch[0, row - np.uint64(start)] = loss
            for output in range(len(scores)):
                buffers.gradients[output, row] = gradients[output]
                buffers.hessians[output, row] = information[output]
            if (scores[1, row] - spread) * gradients[1] < 0:  # it is out of range, and would move further
                buffers.gradients[1, row] = 0

    return blockwise(inline(named_after(formula, evaluate_block)), is_joint=True)


@dataclasses.dataclass(frozen=True)
class Distribution(Loss):
    """A whole distribution for each row, which `predict_distribution` gives. `predict` gives its mean.

    `family` is `"normal"`, `"lognormal"`, `"student_t"`, `"gamma"` or `"negative_binomial"`.
    """

    family: str = "normal"

    name = "distribution"
    metric = "negative log-likelihood"
    starts_from_sample = True
    diverges_at = 1e35

    def __post_init__(self) -> None:
        if not (isinstance(self.family, str) and self.family in FAMILIES):
            raise ValueError(f"family must be one of {', '.join(map(repr, FAMILIES))}, not {self.family!r}.")

    @property
    def definition(self) -> Family:
        return FAMILIES[self.family]

    @property
    def unlike_on_gpu(self) -> str:
        return "its formula has not been written for a GPU"

    def n_outputs(self, target: Array, classes: Array | None) -> int:
        return len(self.definition.parameters)

    def inverse_link(self, n_outputs: int) -> Link:
        return self.definition.link

    def evaluation(self, n_outputs: int) -> Evaluation:
        return _evaluation(self.definition.formula)

    def parameters(self, output: int) -> tuple[float, float]:
        return -math.inf, math.inf

    def longest_step_of(self, output: int) -> float:
        return math.inf if self.definition.parameters[output].minimum is None else _MAX_PARAMETER_STEP

    def has_target_units(self, output: int) -> bool:
        return self.definition.parameters[output].minimum is None and not self.definition.is_of_logarithm

    def is_constrained(self, output: int) -> bool:
        """It is the mean that must be monotone, and only a log-normal's depends on its spread."""
        return output == 0 or self.definition.is_of_logarithm

    def location_target(self, target: Array) -> Array:
        """What the family's `location_loss` is fitted to."""
        return mapped(np.log, target) if self.definition.is_of_logarithm else target

    def guesses(self, target: Array, weights: Array) -> list[Array]:
        return [self.definition.raw_scores(self._by_moments(target, weights))]

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        values = self.location_target(target)
        width = float(values.max() - values.min())
        if not 1 / _MAX_TARGET_RANGE <= width <= _MAX_TARGET_RANGE:
            remedy = "Change its units." if width else "It needs different values, to learn a spread."
            raise ValueError(
                f"A distribution needs the range of y to be from 1e-12 to 1e12, not {width:g}. {remedy}"
            )
        low, high = self.definition.spread_range(*self._by_moments(target, np.empty(0)))
        return _WithRange(self.family, (math.log(low), math.log(high)))

    def check_target(self, target: Array, argument: str) -> None:
        if target.ndim > 1:
            raise ValueError(
                f"A distribution is of one number, but {argument} has {target.shape[1]} columns."
            )
        is_outside = mapped(_is_outside, target, self.definition.support)
        if is_outside.any():
            rows = np.flatnonzero(is_outside)
            row = int(gathered(rows).min())
            wanted = {"positive": "amounts above 0", "counts": "whole numbers from 0"}[
                self.definition.support
            ]
            raise TargetError(
                f"The {self.family} family is for {wanted}, but {argument} has {gathered(target[rows])[0]:g}",
                row,
                f"Rows like that: {len(rows):,}. {_what_would_suit(target)}",
            )

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        return mean_loss

    def _by_moments(self, target: Array, weights: Array) -> list[float]:
        values = self.location_target(target)
        mean = weighted_mean(values, weights)
        # A fold of a rare count may be all zeros.
        variance = weighted_mean((values - mean) * (values - mean), weights) or _TINY
        return self.definition.by_moments(mean or _TINY, variance)


@dataclasses.dataclass(frozen=True)
class _WithRange(Distribution):
    spread_range: tuple[float, float] = (-math.inf, math.inf)  # of the second raw score

    def parameters(self, output: int) -> tuple[float, float]:
        return self.spread_range


def _is_outside(target: Array, support: str) -> Array:
    if support == "counts":
        return (target < 0) | (target != np.floor(target))
    return (target <= 0) & (support == "positive")


def _what_would_suit(target: Array) -> str:
    if target.min() < 0:
        return "Use 'normal' or 'student_t'."
    if target.min() > 0:
        return "Use 'gamma' or 'lognormal'."
    if mapped(_is_outside, target, "counts").any():
        return "Use 'student_t'; or for just the mean of amounts that are often 0, loss='tweedie'."
    return "Use 'negative_binomial'."
