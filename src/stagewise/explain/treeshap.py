"""Path-dependent TreeSHAP (Lundberg et al., 2020) by quadrature, for a block of rows at a time.

As in Linear TreeSHAP (Yu et al., 2022), a polynomial goes down each path and a sum of them comes back up.
Let each feature be known with probability t. A row then gets past a path's splits on one feature with
probability `z (1 - t) + o t`, where z is the product of their shares of the cover, and o is 1 if the row
agrees with them all. A feature's SHAP value is the integral, over t from 0 to 1, of what knowing it
changes. That is a polynomial in t, of lower degree than the path has features, so a Gauss-Legendre rule
of half as many points is exact. Nothing is divided by a share, so empty nodes and deep trees are safe.

Going down, a node's probability is the product of those. Coming up, its *expectation* is the sum of
probability times value over its leaves. Each step adds to its feature's SHAP value its expectation times the
change that it makes to `(o - z) / (z (1 - t) + o t)`, so that a feature met twice on a path counts once.
"""

from typing import NamedTuple

import numpy as np
import scipy

from stagewise.explain.paths import BLOCK, Paths, goes_right, number_goes_right
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.thread_pool import ThreadPool, parallel_for

# A row at a step: it left the path at an earlier split on this feature, leaves it here, or is still on it.
_GONE = 0.0
_LEAVING = 1.0
_STAYING = 2.0
_WORK_PER_CALL = 2**29  # in visits of one row to one node; Ctrl-C is heard between calls
_NEARLY_NOTHING = 2.0**-30


class Quadrature(NamedTuple):
    """Each tree's quadrature points and weights, as a range of the flat arrays."""

    points: Array
    weights: Array
    starts: Array
    counts: Array


class _Job(NamedTuple):
    paths: Paths
    rules: Quadrature
    blocks: Array  # [block, feature, row]
    states: Array  # [thread, depth, row]
    probabilities: Array  # [thread, depth, point, row]
    expectations: Array  # likewise
    shap: Array  # [block, output, feature, row]


def shapley_quadrature(paths: Paths) -> Quadrature:
    features = np.maximum.reduceat(paths.steps["distinct"], paths.tree_starts[:-1]).astype(np.int64)
    # On very long paths fewer will do: the error falls as exp(-4 points² / columns), far below rounding.
    counts = np.clip((features + 1) // 2, 1, 1 + (4 * np.sqrt(features)).astype(np.int64))
    sizes, inverse = np.unique(counts, return_inverse=True)
    points, weights = np.concatenate([scipy.special.roots_sh_legendre(size) for size in sizes], axis=1)
    return Quadrature(points, weights, (np.cumsum(sizes) - sizes)[inverse], counts)


def main_effect_quadrature(paths: Paths) -> Quadrature:
    """With these, a feature gets what it would change were it the only one known."""
    zeros = np.zeros(len(paths.tree_outputs), np.int64)
    return Quadrature(np.array([_NEARLY_NOTHING]), np.ones(1), zeros, zeros + 1)


def visits_per_row(paths: Paths, outputs: int) -> int:
    return int((np.diff(paths.tree_starts) * np.where(paths.tree_outputs < 0, outputs, 1)).sum())


def tree_shap(paths: Paths, rules: Quadrature, blocks: Array, outputs: int, pool: ThreadPool) -> Array:
    """From [block, feature, row] values to [feature, output, row] SHAP values."""
    count, features, rows = blocks.shape
    shape = (pool.threads, int(paths.steps["depth"].max()) + 1, int(rules.counts.max()), BLOCK)
    shap = np.zeros((count, outputs, features, rows))
    job = _Job(paths, rules, blocks, np.empty((*shape[:2], BLOCK)), np.empty(shape), np.empty(shape), shap)
    trees = len(paths.tree_outputs)
    at_once = max(1, trees * _WORK_PER_CALL * pool.threads // (visits_per_row(paths, outputs) * count * rows))
    for first in range(0, trees, at_once):
        _add_shap(pool.job_queue, job, first, min(first + at_once, trees))
    return shap.transpose(2, 1, 0, 3).reshape(features, outputs, -1)


@inline
def _choose(state: float, gone: float, leaving: float, staying: float) -> float:
    return staying if state == _STAYING else leaving if state == _LEAVING else gone


@inline
def _follow(
    split: Record, is_right: bool, right_sets: Array, values: Array, before: Array, out: Array
) -> None:
    threshold = split.threshold
    missing_left = split.missing_left
    if split.set_start < 0:
        for row in span(0, len(values)):
            agrees = number_goes_right(values[row], threshold, missing_left) == is_right
            out[row] = (_STAYING if agrees else _LEAVING) if before[row] == _STAYING else _GONE
    else:
        for row in span(0, len(values)):
            agrees = goes_right(split, right_sets, values[row]) == is_right
            out[row] = (_STAYING if agrees else _LEAVING) if before[row] == _STAYING else _GONE


@inline
def _factors(step: Record, t: float) -> tuple[float, float, float]:
    """What the step multiplies a probability by, in each state."""
    unknown = step.earlier_share * (1 - t)
    return step.share, step.share * unknown / (unknown + t), (step.share * unknown + t) / (unknown + t)


@inline
def _changes(step: Record, t: float) -> tuple[float, float]:
    """What its feature gets for each unit of its expectation, in rows that leave and that stay."""
    earlier = step.earlier_share
    share = step.earlier_share * step.share
    before = (1 - earlier) / (earlier * (1 - t) + t)
    return -1 / (1 - t) - before, (1 - share) / (share * (1 - t) + t) - before


@inline
def _descend(step: Record, points: Array, states: Array, probabilities: Array, expectations: Array) -> None:
    for point in range(len(points)):
        gone, leaving, staying = _factors(step, points[point])
        above = probabilities[step.depth - 1, point]
        below = probabilities[step.depth, point]
        expectation = expectations[step.depth, point]
        for row in span(0, len(states)):
            below[row] = above[row] * _choose(states[row], gone, leaving, staying)
            expectation[row] = 0.0


@inline
def _ascend(step: Record, points: Array, states: Array, expectations: Array, shap: Array) -> None:
    for point in range(len(points)):
        leaving, staying = _changes(step, points[point])
        above = expectations[step.depth - 1, point]
        below = expectations[step.depth, point]
        for row in span(0, len(shap)):
            expectation = below[row]
            above[row] += expectation
            shap[row] += expectation * _choose(states[row], 0.0, leaving, staying)


@inline
def _visit_leaf(
    step: Record,
    value: float,
    points: Array,
    states: Array,
    probabilities: Array,
    expectations: Array,
    shap: Array,
) -> None:
    """Down and up again in one pass."""
    for point in range(len(points)):
        gone, leaving, staying = _factors(step, points[point])
        gone *= value
        leaving *= value
        staying *= value
        lost, won = _changes(step, points[point])
        parent = probabilities[step.depth - 1, point]
        above = expectations[step.depth - 1, point]
        for row in span(0, len(shap)):
            state = states[row]
            expectation = parent[row] * _choose(state, gone, leaving, staying)
            above[row] += expectation
            shap[row] += expectation * _choose(state, 0.0, lost, won)


@inline
def _explain_tree(job: _Job, tree: int, output: int, points: Array, block: int, thread: int) -> None:
    """Depth first, with no stack."""
    paths = job.paths
    steps = paths.steps[paths.tree_starts[tree] :]
    states = job.states[thread]
    probabilities = job.probabilities[thread]
    expectations = job.expectations[thread]
    values = job.blocks[block]
    shap = job.shap[block, output]
    node = steps[0].left
    while node:
        step = steps[node]
        split = steps[step.parent]
        current = states[step.depth][: values.shape[1]]
        before = states[step.earlier_depth]
        _follow(split, node != split.left, paths.right_sets, values[split.column], before, current)
        if step.left:
            _descend(step, points, current, probabilities, expectations)
            node = step.left
            continue
        value = step.value
        if paths.tree_outputs[tree] < 0:
            value = paths.vectors[int(value) * job.shap.shape[1] + output]
        _visit_leaf(step, value, points, current, probabilities, expectations, shap[split.column])
        while node and node != steps[steps[node].parent].left:  # a right child finishes its parent
            node = steps[node].parent
            if node:
                step = steps[node]
                _ascend(step, points, states[step.depth], expectations, shap[steps[step.parent].column])
        node += node > 0


@inline
def _explain_block(block: int, thread: int, job: _Job, first_tree: int, stop_tree: int) -> None:
    for tree in range(first_tree, stop_tree):
        first = job.rules.starts[tree]
        points = job.rules.points[first : first + job.rules.counts[tree]]
        for point in range(len(points)):
            for row in span(0, job.blocks.shape[2]):
                job.states[thread, 0, row] = _STAYING
                job.expectations[thread, 0, point, row] = 0.0
                job.probabilities[thread, 0, point, row] = job.rules.weights[first + point]
        tree_output = job.paths.tree_outputs[tree]
        for output in range(max(tree_output, 0), tree_output + 1 if tree_output >= 0 else job.shap.shape[1]):
            _explain_tree(job, tree, output, points, block, thread)


@kernel
def _add_shap(job_queue: Array, job: _Job, first_tree: int, stop_tree: int) -> None:
    parallel_for(job_queue, len(job.blocks), _explain_block, (job, first_tree, stop_tree))
