"""The compiled pass that evaluates a loss over the rows, made from the loss's formula."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from stagewise.runtime.jit import Array, Function, inline, kernel, span
from stagewise.runtime.sums import EXPONENTS, tally_add
from stagewise.runtime.team import Team, spread

_BLOCK_ROWS = 512


class Fit(NamedTuple):
    """The current fit to a set of rows. Scores and derivatives are [output, row], and unweighted."""

    target: Array
    weights: Array  # float32; empty if the rows have equal weights
    scores: Array
    gradients: Array
    hessians: Array

    @classmethod
    def at(cls, target: Array, weights: Array, scores: Array) -> Self:
        """With room for the derivatives."""
        return cls(target, weights, scores, *np.empty((2, *scores.shape), np.float32))

    def every_weight(self) -> Array:
        return self.weights.astype(np.float64) if len(self.weights) else np.ones(len(self.target))


class Workspace(NamedTuple):
    board: Array
    scratch: Array  # [thread, 3, row of a block]
    tallies: Array  # [thread]

    @classmethod
    def of(cls, team: Team) -> Self:
        tallies = np.empty((team.threads, EXPONENTS), np.int64)
        return cls(team.board, np.empty((team.threads, 3, _BLOCK_ROWS)), tallies)


# Stores the derivatives and tallies the weighted loss. The number is the loss's one parameter.
Evaluation = Callable[[Fit, float, Workspace], None]
Formula = Callable[[float, float, float], tuple[float, float, float]]


@inline
def weight_of(weights: Array, row: int) -> float:
    return np.float64(weights[row]) if len(weights) else 1.0


def blockwise(evaluate_block: Callable[..., None]) -> Evaluation:
    """The evaluation of a loss, from `evaluate_block(fit, parameter, start, stop, scratch)`.

    That stores the derivatives of the rows from `start` to `stop`, and leaves their losses in `scratch[0]`.
    """

    def task(block: int, thread: int, fit: Fit, parameter: float, space: Workspace) -> None:
        start, stop = block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, len(fit.target))
        evaluate_block(fit, parameter, start, stop, space.scratch[thread])
        losses, tally = space.scratch[thread, 0], space.tallies[thread]
        for row in span(start, stop):
            tally_add(tally, losses[np.uint64(row - start)] * weight_of(fit.weights, row))

    def evaluate(fit: Fit, parameter: float, space: Workspace) -> None:
        spread(space.board, -(-len(fit.target) // _BLOCK_ROWS), compiled_task, (fit, parameter, space))

    compiled_task = inline(named_after(evaluate_block, task))
    return kernel(named_after(evaluate_block, evaluate))


def pointwise(formula: Formula) -> Evaluation:
    """For a loss with one output, from `formula(y, score, parameter) -> (value, gradient, hessian)`."""

    def evaluate_block(fit: Fit, parameter: float, start: int, stop: int, scratch: Array) -> None:
        target, scores = fit.target[start:stop], fit.scores[0, start:stop]
        losses, gradients, hessians = scratch[0], fit.gradients[0, start:stop], fit.hessians[0, start:stop]
        for row in span(0, len(target)):
            losses[row], gradients[row], hessians[row] = formula(target[row], scores[row], parameter)

    return blockwise(inline(named_after(formula, evaluate_block)))


def named_after(parent: Callable[..., object], function: Function) -> Function:
    """Compiled code is cached and linked by name, so each loss's copy of a function needs its own."""
    function.__qualname__ = f"{parent.__qualname__}.{function.__name__}"
    return function
