"""The values of a grown tree's leaves, and the sums over each leaf's rows that they come from."""

import numpy as np

from stagewise.losses.evaluation import GradientBuffers, row_weight
from stagewise.runtime.block import block_range
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.thread_pool import parallel_for
from stagewise.tree.gain import SplitParams, leaf_value, newton_value, within_bounds
from stagewise.tree.quantization import Quantization
from stagewise.tree.split_queue import inherit_bounds

ROWS_TO_TRUST = 30  # wild rows can outvote the others in a smaller leaf
HESSIAN_FLOOR = 0.03  # for losses whose Hessians fade with the residual
MIXED_ROWS = 2048  # at a time, so that the sums stay in cache
_ONES = np.empty(0, np.float32)


@kernel
def set_newton_values(nodes: Array, split_params: SplitParams, unit: float) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        node.value = leaf_value(node.sum_gradient, node.sum_hessian, node, split_params) * unit


@kernel
def newton_values(sums: Array, reg_alpha: float, reg_lambda: float, floor: float) -> None:
    """From [gradient or Hessian, leaf] sums. The values take the gradients' place."""
    for leaf in range(sums.shape[1]):
        sums[0, leaf] = newton_value(sums[0, leaf], sums[1, leaf], reg_alpha, reg_lambda, floor)


@kernel
def set_reweighted_values(
    nodes: Array, hessians: Array, split_params: SplitParams, quantization: Quantization
) -> None:
    """For a tree grown with a floor under its Hessians: a Newton step with the leaves' true `hessians`.

    The bounds that monotone constraints set are worked out afresh, from these values.
    """
    for index in range(len(nodes) - 1, 0, -1):
        hessians[nodes[index].parent] += hessians[index]
    for index in range(len(nodes)):
        node = nodes[index]
        node.value = _reweighted_value(node, hessians[index], split_params, quantization)
        if node.left:
            left = nodes[node.left]
            right = nodes[node.left + 1]
            inherit_bounds(left, node, 0)
            inherit_bounds(right, node, 0)
            node.middle_bound = _reweighted_value(left, hessians[node.left], split_params, quantization) / 2
            node.middle_bound += (
                _reweighted_value(right, hessians[node.left + 1], split_params, quantization) / 2
            )
            inherit_bounds(left, node, -node.sign)
            inherit_bounds(right, node, node.sign)


@inline
def _reweighted_value(
    node: Record, hessian: float, split_params: SplitParams, quantization: Quantization
) -> float:
    """The penalty fades with the Hessian in a leaf that can be trusted, or a distant one would stall."""
    floored = node.sum_hessian / quantization.hessian_scale
    fade = hessian / floored if floored >= ROWS_TO_TRUST * HESSIAN_FLOOR else 1.0
    gradient = node.sum_gradient / quantization.gradient_scale
    reg_alpha = split_params.reg_alpha / quantization.gradient_scale
    reg_lambda = split_params.reg_lambda / quantization.hessian_scale * fade
    return within_bounds(
        newton_value(gradient, hessian, reg_alpha, reg_lambda, 1e-12 * max(floored, 1.0)), node
    )


def sum_by_leaf(leaves: Array, n_nodes: int, weights: Array, values: Array = _ONES) -> Array:
    """`np.bincount(leaves, weights * values, n_nodes)`, several times faster."""
    sums = np.zeros((4, n_nodes))
    _sum_by_leaf(leaves, weights, values, sums)
    return sums.sum(axis=0)


@kernel
def _sum_by_leaf(leaves: Array, weights: Array, values: Array, sums: Array) -> None:
    for row in span(0, len(leaves)):
        copy = row & np.uint64(3)  # so that neighbouring rows need not wait for each other
        sums[copy, np.uint64(leaves[row])] += weights[row] * (values[row] if len(values) else 1.0)


@kernel
def add_by_leaf(scores: Array, leaves: Array, values: Array) -> None:
    """`scores += values[:, leaves]`."""
    for output in range(len(scores)):
        output_scores = scores[output]
        output_values = values[output]
        for row in span(0, len(leaves)):
            output_scores[row] += output_values[np.uint64(leaves[row])]


def rows_by_leaf(leaves: Array, n_nodes: int, weights: Array) -> tuple[Array, list[int]]:
    """The rows of positive weight in the order of their leaves, and where each node's rows stop."""
    stops = np.zeros(n_nodes + 1, np.int64)
    rows = np.empty(len(leaves), np.intp)
    _counting_sort(leaves, weights, stops, rows)
    return rows[: stops[-1]], stops[:-1].tolist()


@kernel
def _counting_sort(leaves: Array, weights: Array, stops: Array, rows: Array) -> None:
    for row in span(0, len(leaves)):
        stops[np.uint64(leaves[row] + 1)] += weights[row] > 0
    for leaf in range(1, len(stops)):
        stops[leaf] += stops[leaf - 1]
    for row in span(0, len(leaves)):
        if weights[row] > 0:
            rows[np.uint64(stops[np.uint64(leaves[row])])] = row
            stops[np.uint64(leaves[row])] += 1


@kernel
def mix_outputs(
    job_queue: Array, buffers: GradientBuffers, mixture: Array, gradients: Array, hessians: Array
) -> None:
    """The derivatives along one direction in the outputs' space, taking the Hessian as diagonal."""
    parallel_for(
        job_queue, -(-len(gradients) // MIXED_ROWS), mix_block, (buffers, mixture, gradients, hessians)
    )


@inline
def mix_block(
    block: int, _: int, buffers: GradientBuffers, mixture: Array, gradients: Array, hessians: Array
) -> None:
    start = block * MIXED_ROWS
    stop = min(start + MIXED_ROWS, len(gradients))
    for row in block_range(start, stop):
        gradients[row] = hessians[row] = 0
    for output in range(len(mixture)):
        share = mixture[output]
        output_gradients = buffers.gradients[output]
        output_hessians = buffers.hessians[output]
        for row in block_range(start, stop):
            gradients[row] += share * np.float64(output_gradients[row])
        for row in block_range(start, stop):
            hessians[row] += share * share * np.float64(output_hessians[row])


@kernel
def sum_outputs(job_queue: Array, buffers: GradientBuffers, leaves: Array, scale: float, sums: Array) -> None:
    """Add each row's derivatives, as integers, to [output, its leaf, gradient or Hessian]."""
    parallel_for(job_queue, len(sums), _sum_output, (buffers, leaves, scale, sums))


@inline
def _sum_output(
    output: int, _: int, buffers: GradientBuffers, leaves: Array, scale: float, sums: Array
) -> None:
    gradients = buffers.gradients[output]
    hessians = buffers.hessians[output]
    leaf_sums = sums[output]
    for row in span(0, len(leaves)):
        weight = row_weight(buffers.weights, row) * scale
        leaf = np.uint64(leaves[row])
        leaf_sums[leaf, 0] += int(gradients[row] * weight)
        leaf_sums[leaf, 1] += int(hessians[row] * weight)
