"""A quick upper bound on what a feature can gain, so that most features need no exact scan.

It is `gain.split_gain` in float32, eight bins at a time, with a margin for the rounding. The exact scan then
skips each feature whose bound is below a gain already found, so the screen never changes which split wins.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stagewise.runtime import simd
from stagewise.runtime.block import running_sums
from stagewise.runtime.jit import Array, Record, inline, out_of_line
from stagewise.tree.gain import SplitParams, child_limits, leaf_score

_MARGIN = 1 + 2.0**-19  # for about ten roundings of 2**-24 each, and the bits that the exact scan drops
_MAX_LAMBDA = 2.0**48  # so that float32 cannot overflow; a smaller penalty only raises the bound
_MAX_SUM = 2**31 - 1


class Screen(NamedTuple):
    """What the bounds of all of one node's features have in common."""

    sum_gradient: np.int32
    sum_hessian: np.int32
    too_light: np.int32  # a child's Hessian must be above this
    reg_lambda: np.float32
    reg_alpha: np.float32
    parent_score: float


@inline
def can_screen(group_size: int, channels: int, split_params: SplitParams) -> bool:
    """The sums must fit 32 bits, and the gain be the best of Newton's gains at one node."""
    return group_size == 1 and channels == 1 and not split_params.by_error and not split_params.extra_trees


@inline
def screen_for(node: Record, split_params: SplitParams) -> Screen:
    # The L1 penalty is lowered by what rounding a 32-bit sum to float32 may take from it.
    reg_alpha = max(0.0, min(split_params.reg_alpha, _MAX_SUM) * (2 - _MARGIN) - 128)
    return Screen(
        np.int32(node.sum_gradient),
        np.int32(node.sum_hessian),
        np.int32(math.ceil(min(child_limits(node, split_params).hessian, _MAX_SUM)) - 1),
        np.float32(min(split_params.reg_lambda, _MAX_LAMBDA)),
        np.float32(reg_alpha),
        leaf_score(node.sum_gradient, node, split_params),
    )


@out_of_line
def gain_bound(cells: Array, screen: Screen, sums: Array) -> float:
    """No split of a numeric feature gains more, with or without monotone constraints.

    `sums` is working space, with room for a vector more than the cells.
    """
    running_sums(cells, sums[: len(cells)])
    simd.store(sums, len(cells), simd.full(sums[len(cells) - 1]))
    best = simd.full(np.float32(0))
    for missing_right in range(1 + (cells[0] != 0)):
        moved_right = cells[0] * missing_right
        for first in range(1, len(cells), simd.WIDTH):
            best = simd.maximum(best, _scores(simd.load(sums, first) - moved_right, screen))
    return simd.largest(best) * _MARGIN - screen.parent_score


@inline
def _scores(sums_left: Any, screen: Screen) -> Any:
    gradient_left, hessian_left = simd.halves(sums_left)
    hessian_right = screen.sum_hessian - hessian_left
    left = simd.to_float32(hessian_left) + screen.reg_lambda
    right = simd.to_float32(hessian_right) + screen.reg_lambda
    size_left = simd.to_float32(gradient_left)
    size_right = simd.to_float32(screen.sum_gradient - gradient_left)
    if screen.reg_alpha > 0:
        size_left = simd.maximum(simd.absolute(size_left) - screen.reg_alpha, 0)
        size_right = simd.maximum(simd.absolute(size_right) - screen.reg_alpha, 0)
    scores = (size_left * size_left * right + size_right * size_right * left) / (left * right)
    return simd.where_above(simd.minimum(hessian_left, hessian_right), screen.too_light, scores)
