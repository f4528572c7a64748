"""Passes over all the outputs at once, for a tree that they share."""

import numpy as np

from stagewise.losses.evaluation import Fit, weight_of
from stagewise.runtime.block import across
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.team import spread

MIXED_ROWS = 2048  # at a time, so that the sums stay in cache


@inline
def mix_block(block: int, _: int, fit: Fit, mixture: Array, gradients: Array, hessians: Array) -> None:
    """The derivatives along one direction in the outputs' space, taking the Hessian as diagonal."""
    start, stop = block * MIXED_ROWS, min((block + 1) * MIXED_ROWS, len(gradients))
    for row in across(start, stop):
        gradients[row] = hessians[row] = 0
    for output in range(len(mixture)):
        share, own_gradients, own_hessians = mixture[output], fit.gradients[output], fit.hessians[output]
        for row in across(start, stop):
            gradients[row] += share * np.float64(own_gradients[row])
        for row in across(start, stop):
            hessians[row] += share * share * np.float64(own_hessians[row])


@kernel
def mix_outputs(board: Array, fit: Fit, mixture: Array, gradients: Array, hessians: Array) -> None:
    spread(board, -(-len(gradients) // MIXED_ROWS), mix_block, (fit, mixture, gradients, hessians))


@inline
def _sum_output(output: int, _: int, fit: Fit, leaves: Array, scale: float, sums: Array) -> None:
    gradients, hessians, own = fit.gradients[output], fit.hessians[output], sums[output]
    for row in span(0, len(leaves)):
        weight, leaf = weight_of(fit.weights, row) * scale, np.uint64(leaves[row])
        own[leaf, 0] += int(gradients[row] * weight)
        own[leaf, 1] += int(hessians[row] * weight)


@kernel
def sum_outputs(board: Array, fit: Fit, leaves: Array, scale: float, sums: Array) -> None:
    """Add each row's derivatives, as integers, to [output, its leaf, gradient or Hessian]."""
    spread(board, len(sums), _sum_output, (fit, leaves, scale, sums))
