"""The gradients that derived features are fitted to."""

import numpy as np

from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset, capped_weights
from stagewise.features.base import GradientPairs
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import RESIDUAL_SAMPLE_ROWS, GradientBuffers, Workspace
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import mapped
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.thread_pool import ThreadPool

_MAX_OUTPUTS = 8


def gradient_pairs(
    loss: Loss, buffers: GradientBuffers, pool: ThreadPool, max_outputs: int = _MAX_OUTPUTS
) -> GradientPairs:
    """For rows in memory."""
    buffers = buffers._replace(weights=capped_weights(buffers.weights))
    gradients, hessians = _weighted(
        loss.for_newton_trees().adapted(buffers), loss.has_newton_step, buffers, pool, max_outputs
    )
    return GradientPairs(
        gradients / (np.abs(gradients).mean() or 1),
        hessians / (hessians.mean(axis=1, keepdims=True) + 1e-300),
    )


def gradient_table(task: Task, dataset: Dataset, pool: ThreadPool) -> Array:
    """The constant model's `gradient_pairs`, as a table, for rows that may be in shards."""
    base_score = best_base_score(task.loss, dataset, task.n_outputs, pool)
    sample = GradientBuffers.at_constant(dataset.subsample(RESIDUAL_SAMPLE_ROWS)[1], base_score)
    loss = task.loss.for_newton_trees().adapted(sample)
    rows = dataset.without_features().with_capped_weights()
    table = mapped(_weighted_table, loss, task.loss.has_newton_step, rows, base_score, pool)
    sizes = [order_free_sum(abs(table[:, column])) / dataset.n_rows for column in range(table.shape[1])]
    gradient_sizes, hessian_sizes = np.split(np.array(sizes), 2)
    return mapped(_normalized_table, table, gradient_sizes.mean() or 1, hessian_sizes + 1e-300)


def _weighted_table(
    loss: Loss, uses_hessians: bool, rows: Dataset, base_score: Array, pool: ThreadPool
) -> Array:
    buffers = GradientBuffers.at_constant(rows, base_score)
    return np.concatenate(_weighted(loss, uses_hessians, buffers, pool, _MAX_OUTPUTS)).T


def _normalized_table(table: Array, gradient_size: float, hessian_sizes: Array) -> Array:
    gradients, hessians = np.split(table.T, 2)
    return GradientPairs(gradients / gradient_size, hessians / hessian_sizes[:, None]).as_table()


def _weighted(
    loss: Loss, uses_hessians: bool, buffers: GradientBuffers, pool: ThreadPool, max_outputs: int
) -> GradientPairs:
    """Many outputs are mixed down to a few."""
    loss.differentiate(buffers, Workspace.of(pool))
    weights = buffers.weights_or_ones()
    gradients = -buffers.gradients * weights
    hessians = buffers.hessians * weights if uses_hessians else np.tile(weights, (len(gradients), 1))
    if len(gradients) > max_outputs:
        uniforms = row_uniforms(derive_seed("mixture"), max_outputs * len(gradients))
        mixtures = np.sign(uniforms - 0.5).reshape(max_outputs, -1)
        gradients = np.array([sum(signs[:, None] * gradients) for signs in mixtures])
        hessians = np.tile(sum(hessians), (max_outputs, 1))
    return GradientPairs(gradients, hessians)
