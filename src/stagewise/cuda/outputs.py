"""Passes over all the outputs at once, for a tree that they share."""

import numpy as np

from stagewise.cuda.block import blocks_of, threads_of
from stagewise.cuda.dialect import cuda
from stagewise.cuda.launch import device_kernel
from stagewise.cuda.walk import Walk, leaf_of
from stagewise.losses.evaluation import Fit, weight_of
from stagewise.runtime.jit import Array
from stagewise.tree.outputs import MIXED_ROWS, mix_block


@device_kernel(threads=256)
def mix_outputs(fit: Fit, mixture: Array) -> None:
    """The derivatives have one more row than the scores, for the result."""
    for block in blocks_of((fit.scores.shape[1] + MIXED_ROWS - 1) // MIXED_ROWS):
        mix_block(block, 0, fit, mixture, fit.gradients[len(mixture)], fit.hessians[len(mixture)])


@device_kernel(threads=256)
def sum_outputs(walk: Walk, fit: Fit, sums: Array, scale: float) -> None:
    """Into [node, output, gradient or Hessian]."""
    for row in threads_of(fit.scores.shape[1]):
        leaf, weight = leaf_of(row, walk), weight_of(fit.weights, row) * scale
        for output in range(len(fit.scores)):
            cuda.atomic.add(sums, (leaf, output, 0), int(np.float64(fit.gradients[output, row]) * weight))
            cuda.atomic.add(sums, (leaf, output, 1), int(np.float64(fit.hessians[output, row]) * weight))


@device_kernel(threads=256)
def add_vectors(walk: Walk, vectors: Array, scores: Array) -> None:
    for row in threads_of(scores.shape[1]):
        leaf = leaf_of(row, walk)
        for output in range(len(scores)):
            scores[output, row] += vectors[leaf, output]
