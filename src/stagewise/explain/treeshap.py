"""Path-dependent TreeSHAP by quadrature, for a block of rows at a time.

Let each column be known with probability t. A row then gets past a path's splits on one column with
probability `z (1 - t) + o t`, where z is the product of their shares of the cover, and o is 1 if the row
agrees with them all. A column's Shapley value is the integral, over t from 0 to 1, of what knowing it
changes. That is a polynomial in t, of lower degree than the path has columns, so a Gauss-Legendre rule
of half as many points is exact. Nothing is divided by a share, so empty nodes and deep trees are safe.

Going down, a node's *chance* is the product of those probabilities. Coming up, its *worth* is the sum of
chance times value over its leaves. Each step credits its column with its worth times the change that it
makes to `(o - z) / (z (1 - t) + o t)`, so that a column met twice on a path counts once.
"""

from typing import NamedTuple

import numpy as np
import scipy

from stagewise.explain.paths import BLOCK, Paths, goes_right, number_goes_right
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import Team, spread

# A row at a step: it left the path at an earlier split on this column, leaves it here, or is still on it.
_GONE, _LEAVING, _STAYING = 0.0, 1.0, 2.0
_WORK_PER_CALL = 2**29  # in visits of one row to one node; Ctrl-C is heard between calls
_NEARLY_NOTHING = 2.0**-30


class Rules(NamedTuple):
    """Each tree's points, as a range of the flat arrays."""

    points: Array
    weights: Array
    starts: Array
    counts: Array


class Scratch(NamedTuple):
    states: Array  # [thread, depth, row]
    chances: Array  # [thread, depth, point, row]
    worths: Array


def shapley_rules(paths: Paths) -> Rules:
    columns = np.maximum.reduceat(paths.steps["distinct"], paths.tree_starts[:-1]).astype(np.int64)
    # On very long paths fewer will do: the error falls as exp(-4 points² / columns), far below rounding.
    counts = np.clip((columns + 1) // 2, 1, 1 + (4 * np.sqrt(columns)).astype(np.int64))
    sizes, which = np.unique(counts, return_inverse=True)
    points, weights = np.concatenate([scipy.special.roots_sh_legendre(size) for size in sizes], axis=1)
    return Rules(points, weights, (np.cumsum(sizes) - sizes)[which], counts)


def lone_rules(paths: Paths) -> Rules:
    """With these, a column is credited with what it would change were it the only one known."""
    none = np.zeros(len(paths.tree_outputs), np.int64)
    return Rules(np.array([_NEARLY_NOTHING]), np.ones(1), none, none + 1)


def visits_per_row(paths: Paths, outputs: int) -> int:
    return int((np.diff(paths.tree_starts) * np.where(paths.tree_outputs < 0, outputs, 1)).sum())


def credits_of(paths: Paths, rules: Rules, blocks: Array, outputs: int, team: Team) -> Array:
    """From [block, column, row] values to [column, output, row] credits."""
    count, columns, rows = blocks.shape
    shape = (team.threads, int(paths.steps["depth"].max()) + 1, int(rules.counts.max()), BLOCK)
    scratch = Scratch(np.empty((*shape[:2], BLOCK)), np.empty(shape), np.empty(shape))
    credits, trees = np.zeros((count, outputs, columns, rows)), len(paths.tree_outputs)
    at_once = max(1, trees * _WORK_PER_CALL * team.threads // (visits_per_row(paths, outputs) * count * rows))
    for first in range(0, trees, at_once):
        _add_credits(team.board, paths, rules, (first, min(first + at_once, trees)), blocks, scratch, credits)
    return credits.transpose(2, 1, 0, 3).reshape(columns, outputs, -1)


@inline
def _choose(state: float, gone: float, leaving: float, staying: float) -> float:
    return staying if state == _STAYING else leaving if state == _LEAVING else gone


@inline
def _follow(
    split: Record, is_right: bool, right_sets: Array, values: Array, before: Array, out: Array
) -> None:
    threshold, missing_left = split.threshold, split.missing_left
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
    """What the step multiplies a chance by, in each state."""
    unknown = step.earlier_share * (1 - t)
    return step.share, step.share * unknown / (unknown + t), (step.share * unknown + t) / (unknown + t)


@inline
def _changes(step: Record, t: float) -> tuple[float, float]:
    """What its column is credited with for each unit of its worth, by rows that leave and that stay."""
    earlier, share = step.earlier_share, step.earlier_share * step.share
    before = (1 - earlier) / (earlier * (1 - t) + t)
    return -1 / (1 - t) - before, (1 - share) / (share * (1 - t) + t) - before


@inline
def _descend(step: Record, points: Array, states: Array, chances: Array, worths: Array) -> None:
    for point in range(len(points)):
        gone, leaving, staying = _factors(step, points[point])
        above = chances[step.depth - 1, point]
        own = chances[step.depth, point]
        worth = worths[step.depth, point]
        for row in span(0, len(states)):
            own[row], worth[row] = above[row] * _choose(states[row], gone, leaving, staying), 0.0


@inline
def _ascend(step: Record, points: Array, states: Array, worths: Array, credits: Array) -> None:
    for point in range(len(points)):
        leaving, staying = _changes(step, points[point])
        above, own = worths[step.depth - 1, point], worths[step.depth, point]
        for row in span(0, len(credits)):
            worth = own[row]
            above[row] += worth
            credits[row] += worth * _choose(states[row], 0.0, leaving, staying)


@inline
def _visit_leaf(
    step: Record, value: float, points: Array, states: Array, chances: Array, worths: Array, credits: Array
) -> None:
    """Down and up again in one pass."""
    for point in range(len(points)):
        gone, leaving, staying = _factors(step, points[point])
        gone, leaving, staying = value * gone, value * leaving, value * staying
        lost, won = _changes(step, points[point])
        chance, above = chances[step.depth - 1, point], worths[step.depth - 1, point]
        for row in span(0, len(credits)):
            state = states[row]
            worth = chance[row] * _choose(state, gone, leaving, staying)
            above[row] += worth
            credits[row] += worth * _choose(state, 0.0, lost, won)


@inline
def _credit_tree(
    paths: Paths,
    tree: int,
    output: int,
    points: Array,
    values: Array,
    room: tuple[Array, Array, Array],
    out: Array,
) -> None:
    steps, (states, chances, worths) = paths.steps[paths.tree_starts[tree] :], room
    node, credits, rows = steps[0].left, out[output], values.shape[1]
    while node:
        step = steps[node]
        split, own = steps[step.parent], states[step.depth][:rows]
        before = states[step.earlier_depth]
        _follow(split, node != split.left, paths.right_sets, values[split.column], before, own)
        if step.left:
            _descend(step, points, own, chances, worths)
            node = step.left
            continue
        value = step.value
        if paths.tree_outputs[tree] < 0:
            value = paths.vectors[int(value) * len(out) + output]
        _visit_leaf(step, value, points, own, chances, worths, credits[split.column])
        while node and node != steps[steps[node].parent].left:  # a right child finishes its parent
            node = steps[node].parent
            if node:
                step = steps[node]
                _ascend(step, points, states[step.depth], worths, credits[steps[step.parent].column])
        node += node > 0


@inline
def _credit_block(
    block: int,
    thread: int,
    paths: Paths,
    rules: Rules,
    trees: tuple[int, int],
    blocks: Array,
    scratch: Scratch,
    credits: Array,
) -> None:
    states, chances, worths = room = scratch.states[thread], scratch.chances[thread], scratch.worths[thread]
    for tree in range(trees[0], trees[1]):
        first, count, output = rules.starts[tree], rules.counts[tree], paths.tree_outputs[tree]
        for point in range(count):
            for row in span(0, blocks.shape[2]):
                states[0, row], worths[0, point, row] = _STAYING, 0.0
                chances[0, point, row] = rules.weights[first + point]
        for own in range(max(output, 0), output + 1 if output >= 0 else credits.shape[1]):
            _credit_tree(
                paths, tree, own, rules.points[first : first + count], blocks[block], room, credits[block]
            )


@kernel
def _add_credits(
    board: Array,
    paths: Paths,
    rules: Rules,
    trees: tuple[int, int],
    blocks: Array,
    scratch: Scratch,
    credits: Array,
) -> None:
    spread(board, len(blocks), _credit_block, (paths, rules, trees, blocks, scratch, credits))
