"""The compiled pass that evaluates a loss over the rows, made from the loss's formula."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from stagewise.runtime.block import across
from stagewise.runtime.jit import Array, Function, inline, kernel, span, uncached_kernel
from stagewise.runtime.sums import EXPONENTS, tally_entry
from stagewise.runtime.team import Team, spread

BLOCK_ROWS = 512
_UNGROUPED = np.empty(0, np.int64)
_OUTSIDE = "outside."  # begins the name of whatever is made from a formula that is not in this package


class Fit(NamedTuple):
    """The current fit to a set of rows. Scores and derivatives are [output, row], and unweighted."""

    target: Array  # if each output has its own, they follow one another
    weights: Array  # float32; empty if the rows have equal weights
    scores: Array
    gradients: Array
    hessians: Array
    order: Array = _UNGROUPED  # for a loss that compares rows: the rows by query, or by time
    stops: Array = _UNGROUPED  # where each query, or each set of tied times, stops in `order`

    @classmethod
    def at(cls, target: Array, weights: Array, scores: Array) -> Self:
        """With room for the derivatives."""
        return cls(target, weights, scores, *np.empty((2, *scores.shape), np.float32))

    def moved_to(self, scores: Array) -> "Fit":
        """The same rows at other scores, with derivatives of their own."""
        return self.at(self.target, self.weights, scores)._replace(order=self.order, stops=self.stops)

    def every_weight(self) -> Array:
        return self.weights.astype(np.float64) if len(self.weights) else np.ones(self.scores.shape[1])

    def residuals(self) -> Array:
        """[output, row]."""
        return self.target.reshape(-1, self.scores.shape[1]) - self.scores


class Workspace(NamedTuple):
    board: Array
    scratch: Array  # [thread, 3, row of a block]
    tallies: Array  # [thread]

    @classmethod
    def of(cls, team: Team) -> Self:
        tallies = np.empty((team.threads, EXPONENTS), np.int64)
        return cls(team.board, np.empty((team.threads, 3, BLOCK_ROWS)), tallies)


class Setting(NamedTuple):
    """One pass over the rows: the output that it is for, and the formula's last two arguments."""

    output: int
    shape: float
    reach: float


class Evaluation(NamedTuple):
    on_block: Callable[[Fit, Setting, int, int, Array], None]
    run: Callable[[Fit, Setting, Workspace], None]  # stores the derivatives and tallies the weighted loss
    is_joint: bool  # one pass serves all the outputs


Formula = Callable[[float, float, float, float], tuple[float, float, float]]


@inline
def weight_of(weights: Array, row: int) -> float:
    return np.float64(weights[row]) if len(weights) else np.float64(1.0)


def blockwise(evaluate_block: Callable[..., None], is_joint: bool) -> Evaluation:
    """The evaluation of a loss, from `evaluate_block(fit, setting, start, stop, scratch)`.

    That stores the derivatives of the rows from `start` to `stop`, and leaves their losses in `scratch[0]`.
    """

    def task(block: int, thread: int, fit: Fit, setting: Setting, space: Workspace) -> None:
        start, stop = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, fit.scores.shape[1])
        evaluate_block(fit, setting, start, stop, space.scratch[thread])
        losses, tally = space.scratch[thread, 0], space.tallies[thread]
        for row in span(start, stop):
            exponent, amount = tally_entry(losses[np.uint64(row - start)] * weight_of(fit.weights, row))
            tally[exponent] += amount

    def evaluate(fit: Fit, setting: Setting, space: Workspace) -> None:
        spread(space.board, -(-fit.scores.shape[1] // BLOCK_ROWS), compiled_task, (fit, setting, space))

    compiled_task = inline(named_after(evaluate_block, task))
    named_after(evaluate_block, evaluate)
    # The disk cache would not notice a change in a formula from outside the package.
    run = uncached_kernel(evaluate) if evaluate.__qualname__.startswith(_OUTSIDE) else kernel(evaluate)
    return Evaluation(evaluate_block, run, is_joint)


def pointwise(formula: Formula) -> Evaluation:
    """For outputs that stand alone, from `formula(y, score, shape, reach) -> (value, gradient, hessian)`."""

    def evaluate_block(fit: Fit, setting: Setting, start: int, stop: int, scratch: Array) -> None:
        output, shape, reach = setting
        rows = fit.scores.shape[1]
        first = output * rows if len(fit.target) > rows else 0
        target, scores = fit.target[first + start : first + stop], fit.scores[output, start:stop]
        gradients, hessians = fit.gradients[output, start:stop], fit.hessians[output, start:stop]
        losses = scratch[0]
        for row in across(0, len(target)):
            losses[row], gradients[row], hessians[row] = formula(target[row], scores[row], shape, reach)

    return blockwise(inline(named_after(formula, evaluate_block)), is_joint=False)


def named_after(parent: Callable[..., object], function: Function) -> Function:
    """Compiled code is cached and linked by name, so each loss's copy of a function needs its own."""
    origin = "" if is_ours(parent) else _OUTSIDE
    function.__qualname__ = f"{origin}{parent.__qualname__}.{function.__name__}"
    return function


def is_ours(definition: Any) -> bool:
    return str(definition.__module__).startswith("stagewise.")
