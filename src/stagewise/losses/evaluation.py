"""The compiled pass that evaluates a loss over the rows, made from the loss's formula."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from stagewise.dataset import Dataset
from stagewise.runtime.block import block_range
from stagewise.runtime.compiler import EIGHT_WIDE
from stagewise.runtime.jit import Array, eight_wide, inline, kernel_for, named_after, span
from stagewise.runtime.sums import EXPONENTS, tally_entry
from stagewise.runtime.thread_pool import ThreadPool, parallel_for

BLOCK_ROWS = 512
_TALLIES = 4  # for each thread, so that neighbouring rows need not wait for each other
_UNGROUPED = np.empty(0, np.int64)
RESIDUAL_SAMPLE_ROWS = 2**13


class GradientBuffers(NamedTuple):
    """What a loss reads and writes. Raw scores and derivatives are [output, row], and unweighted."""

    target: Array  # if each output has its own, they follow one another
    weights: Array  # float32; empty if the rows have equal weights
    raw_scores: Array
    gradients: Array
    hessians: Array
    order: Array = _UNGROUPED  # for a loss that compares rows: the rows by query, or by time
    stops: Array = _UNGROUPED  # where each query, or each set of tied times, stops in `order`

    @classmethod
    def at(cls, target: Array, weights: Array, scores: Array) -> Self:
        """With room for the derivatives."""
        return cls(target, weights, scores, *np.empty((2, *scores.shape), np.float32))

    @classmethod
    def at_constant(cls, dataset: Dataset, base_score: Array) -> Self:
        """At a constant for each output, plus the offset."""
        scores = np.repeat(base_score[:, None], dataset.n_rows, axis=1)
        if dataset.offset is not None and len(base_score):
            scores += dataset.offset.T
        buffers = cls.at(np.require(dataset.target.T.ravel(), None, ["C", "A", "W"]), dataset.weights, scores)
        if dataset.keys is None:
            return buffers
        sizes = np.bincount(dataset.keys)
        order = np.lexsort((dataset.target, dataset.keys))
        return buffers._replace(order=order, stops=np.cumsum(sizes[sizes > 0]))

    def moved_to(self, scores: Array) -> "GradientBuffers":
        """The same rows at other scores, with derivatives of their own."""
        return self.at(self.target, self.weights, scores)._replace(order=self.order, stops=self.stops)

    def weights_or_ones(self) -> Array:
        return self.weights.astype(np.float64) if len(self.weights) else np.ones(self.raw_scores.shape[1])

    def residuals(self) -> Array:
        """[output, row]."""
        return self.target.reshape(-1, self.raw_scores.shape[1]) - self.raw_scores


class Workspace(NamedTuple):
    job_queue: Array
    scratch: Array  # [thread, 3, row of a block]
    entries: Array  # [thread, 2, row of a block]: for the tally
    tallies: Array  # [thread, copy, exponent]: the loss, as `runtime/sums.py` adds it up

    @classmethod
    def of(cls, pool: ThreadPool) -> Self:
        entries = np.empty((pool.threads, 2, BLOCK_ROWS), np.int32)
        tallies = np.zeros((pool.threads, _TALLIES, EXPONENTS), np.int64)
        return cls(pool.job_queue, np.empty((pool.threads, 3, BLOCK_ROWS)), entries, tallies)


class FormulaArguments(NamedTuple):
    """One pass over the rows: the output that it is for, and the formula's last two arguments."""

    output: int
    shape: float
    delta: float


class Evaluation(NamedTuple):
    on_block: Callable[[GradientBuffers, FormulaArguments, int, int, Array], None]
    run: Callable[[GradientBuffers, FormulaArguments, Workspace], None]  # on all the rows; tallies the loss
    is_joint: bool  # one pass serves all the outputs


Formula = Callable[[float, float, float, float], tuple[float, float, float]]


@inline
def row_weight(weights: Array, row: int) -> float:
    return np.float64(weights[row]) if len(weights) else np.float64(1.0)


@inline
def _tally_losses(losses: Array, weights: Array, entries: Array, tally: Array) -> None:
    """In two loops, of which the first vectorises."""
    exponents = entries[0]
    amounts = entries[1]
    for row in span(0, len(losses)):
        exponents[row], amounts[row] = tally_entry(losses[row] * row_weight(weights, row))
    for row in span(0, len(losses)):
        tally[row & np.uint64(_TALLIES - 1), np.uint32(exponents[row])] += amounts[row]


@functools.cache
def blockwise(evaluate_block: Callable[..., None], is_joint: bool) -> Evaluation:
    """The evaluation of a loss, from `evaluate_block(buffers, arguments, start, stop, scratch)`.

    That stores the derivatives of the rows from `start` to `stop`, and leaves their losses in `scratch[0]`.
    """

    def task(
        block: int, thread: int, buffers: GradientBuffers, arguments: FormulaArguments, workspace: Workspace
    ) -> None:
        start = block * BLOCK_ROWS
        stop = min((block + 1) * BLOCK_ROWS, buffers.raw_scores.shape[1])
        evaluate_block(buffers, arguments, start, stop, workspace.scratch[thread])
        _tally_losses(
            workspace.scratch[thread, 0, : stop - start],
            buffers.weights[start:stop],
            workspace.entries[thread],
            workspace.tallies[thread],
        )

    def evaluate(buffers: GradientBuffers, arguments: FormulaArguments, workspace: Workspace) -> None:
        blocks = -(-buffers.raw_scores.shape[1] // BLOCK_ROWS)
        parallel_for(workspace.job_queue, blocks, compiled_task, (buffers, arguments, workspace))

    compiled_task = inline(named_after(evaluate_block, task))
    return Evaluation(evaluate_block, kernel_for(evaluate_block, evaluate), is_joint)


@functools.cache
def pointwise(formula: Formula) -> Evaluation:
    """For independent outputs, from `formula(y, raw_score, shape, delta) -> (loss, gradient, hessian)`."""

    def evaluate_block(
        buffers: GradientBuffers, arguments: FormulaArguments, start: int, stop: int, scratch: Array
    ) -> None:
        output, shape, delta = arguments
        rows = buffers.raw_scores.shape[1]
        first = output * rows if len(buffers.target) > rows else 0
        target = buffers.target[first + start : first + stop]
        scores = buffers.raw_scores[output, start:stop]
        gradients = buffers.gradients[output, start:stop]
        hessians = buffers.hessians[output, start:stop]
        losses = scratch[0]
        for row in block_range(0, len(target)):
            losses[row], gradients[row], hessians[row] = formula(target[row], scores[row], shape, delta)

    compiled = eight_wide if formula in EIGHT_WIDE else inline
    return blockwise(compiled(named_after(formula, evaluate_block)), is_joint=False)


def residual_sample_of(dataset: Dataset) -> tuple[Array, GradientBuffers]:
    """The row numbers and buffers of a fixed sample, large enough to tell the size of the residuals."""
    rows, sample = Dataset(dataset.target, dataset.weights).subsample(RESIDUAL_SAMPLE_ROWS)
    return rows, GradientBuffers.at_constant(sample, np.empty(0))
