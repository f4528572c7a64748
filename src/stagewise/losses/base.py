"""What a loss must provide, and the compiled pass that evaluates one over the rows."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.sums import order_free_sum, tally_add
from stagewise.runtime.team import spread

BLOCK_ROWS = 512


class Fit(NamedTuple):
    """The current fit to a set of rows. Scores and derivatives are [output, row], and unweighted."""

    target: Array
    weights: Array  # empty if the rows have equal weights
    scores: Array
    gradients: Array
    hessians: Array


# (board, fit, the threads' scratch, the threads' tallies)
Evaluation = Callable[[Array, Fit, Array, Array], None]


class Loss(abc.ABC):
    name: ClassVar[str]
    metric: ClassVar[str]  # what `report` gives

    @abc.abstractmethod
    def link(self, outputs: int) -> str:
        """The name of the function that turns scores into predictions."""

    @abc.abstractmethod
    def best_constant(self, target: Array, weights: Array, outputs: int) -> Array:
        """The score, for each output, at which the loss is least."""

    @abc.abstractmethod
    def evaluation(self, outputs: int) -> Evaluation:
        """The kernel that stores the derivatives and tallies the weighted loss."""

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        """The mean loss as users know it, in their units."""
        return mean_loss

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def weighted_mean(values: Array, weights: Array) -> float:
    if len(weights) == 0:
        return order_free_sum(values) / len(values)
    return order_free_sum(values * weights) / order_free_sum(weights)


@inline
def weight_of(weights: Array, row: int) -> float:
    return np.float64(weights[row]) if len(weights) else 1.0


def blockwise(evaluate_block: Callable[..., None]) -> Evaluation:
    """The evaluation of a loss, from `evaluate_block(fit, start, stop, scratch)`.

    That stores the derivatives of the rows from `start` to `stop`, and leaves their losses in `scratch[0]`.
    """

    def task(block: int, thread: int, fit: Fit, scratch: Array, tallies: Array) -> None:
        start, stop = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(fit.target))
        evaluate_block(fit, start, stop, scratch[thread])
        losses, tally = scratch[thread, 0], tallies[thread]
        for row in span(start, stop):
            tally_add(tally, losses[np.uint64(row - start)] * weight_of(fit.weights, row))

    def evaluate(board: Array, fit: Fit, scratch: Array, tallies: Array) -> None:
        spread(board, -(-len(fit.target) // BLOCK_ROWS), compiled_task, (fit, scratch, tallies))

    compiled_task = inline(_named_after(evaluate_block, task))
    return kernel(_named_after(evaluate_block, evaluate))


def pointwise(formula: Callable[[float, float], tuple[float, float, float]]) -> Evaluation:
    """The evaluation of a loss with one output, from `formula(y, score) -> (value, gradient, hessian)`."""

    def evaluate_block(fit: Fit, start: int, stop: int, scratch: Array) -> None:
        target, scores = fit.target[start:stop], fit.scores[0, start:stop]
        losses, gradients, hessians = scratch[0], fit.gradients[0, start:stop], fit.hessians[0, start:stop]
        for row in span(0, len(target)):
            losses[row], gradients[row], hessians[row] = formula(target[row], scores[row])

    return blockwise(inline(_named_after(formula, evaluate_block)))


def _named_after(parent: Callable[..., object], function: Callable[..., None]) -> Callable[..., None]:
    """Compiled code is cached and linked by name, so each loss's copy of a function needs its own."""
    function.__qualname__ = f"{parent.__qualname__}.{function.__name__}"
    return function
