"""XGBoost's regularised second-order objective (Chen and Guestrin, 2016, equations 5 to 7).

With G and H the sums of a leaf's gradients and Hessians, its best value is -G / (H + lambda), and its *score*
is G² / (H + lambda). A split's *gain* is its children's scores less its own. An L1 penalty first shrinks G
towards zero. Sums and penalties here are in the integer units of `quantization.py`.
"""

import math
from typing import NamedTuple

from stagewise.runtime.intrinsics import to_float
from stagewise.runtime.jit import Record, inline
from stagewise.tree.params import TreeParams
from stagewise.tree.quantization import Quantization

_MAX_PENALTY = 1e100  # so that products cannot overflow
# The share of what noise would gain that a categorical split must pay; see `categorical.choice_costs`.
CATEGORY_COST = 1.15


class SplitParams(NamedTuple):
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_hessian: float
    category_cost: float
    words_per_bin: int
    min_samples_split: int
    by_error: bool  # gain is in weighted error, for labels of -1 and +1
    is_bounded: bool  # monotone constraints or `max_value` bound the leaves' values
    extra_trees: bool
    max_value: float = math.inf
    min_rows: int = 0  # in a child
    count_mask: int = 0  # the bits of a sum of Hessians that count its rows; with none, rows are estimated


def split_params_in(
    quantization: Quantization, params: TreeParams, by_error: bool = False, count_mask: int = 0
) -> SplitParams:
    gradient_scale = quantization.gradient_scale
    hessian_scale = quantization.hessian_scale
    min_weight = min(params.min_child_weight, _MAX_PENALTY)
    # A child whose true sum is exactly `min_child_weight` must not be lost to rounding.
    min_hessian = min_weight * hessian_scale * (1 - 2**-22) - 2 - 2 * math.sqrt(min_weight)
    return SplitParams(
        reg_lambda=min(params.reg_lambda * hessian_scale, _MAX_PENALTY),
        reg_alpha=params.reg_alpha * gradient_scale,
        gamma=params.gamma * (gradient_scale / hessian_scale) * gradient_scale,
        min_hessian=max(1.0, min_hessian),
        category_cost=CATEGORY_COST * quantization.dispersion,
        words_per_bin=quantization.words_per_bin,
        min_samples_split=params.min_samples_split,
        by_error=by_error,
        is_bounded=bool(params.constraints.signs or params.max_delta_step),
        extra_trees=params.extra_trees and params.growth != "symmetric",
        max_value=(params.max_delta_step or math.inf) * (gradient_scale / hessian_scale),
        min_rows=params.min_samples_leaf if params.min_samples_leaf > 1 else 0,
        count_mask=count_mask,
    )


@inline
def _soft_threshold(gradient: float, reg_alpha: float) -> float:
    """The size of a sum of gradients after the L1 penalty."""
    size = abs(float(gradient)) - reg_alpha
    return size if size > 0 else 0.0


@inline
def _square(value: float) -> float:
    return value * value


@inline
def newton_value(gradient: float, hessian: float, reg_alpha: float, reg_lambda: float, floor: float) -> float:
    """Newton's step, -G / (H + lambda). The divisor is at least `floor`."""
    size = _soft_threshold(gradient, reg_alpha) / max(hessian + reg_lambda, floor)
    return -size if gradient >= 0 else size


@inline
def within_bounds(value: float, node: Record) -> float:
    value = value if value > node.lower_bound else node.lower_bound
    return value if value < node.upper_bound else node.upper_bound


@inline
def leaf_value(gradient: float, hessian: float, node: Record, split_params: SplitParams) -> float:
    """Newton's step, within `max_delta_step` and the node's monotone bounds."""
    value = newton_value(gradient, hessian, split_params.reg_alpha, split_params.reg_lambda, 1.0)
    value = value if value > -split_params.max_value else -split_params.max_value
    return within_bounds(value if value < split_params.max_value else split_params.max_value, node)


class ChildLimits(NamedTuple):
    """The least that each child of one node must have."""

    hessian: float
    counted_rows: int


@inline
def child_limits(node: Record, split_params: SplitParams) -> ChildLimits:
    """If rows are not counted, each is taken to have the node's mean Hessian."""
    if split_params.count_mask:
        return ChildLimits(split_params.min_hessian, split_params.min_rows)
    hessian_of_rows = (split_params.min_rows - 0.5) * node.sum_hessian / max(node.n_rows, 1)
    return ChildLimits(max(split_params.min_hessian, hessian_of_rows), 0)


@inline
def _is_large_enough(hessian: int, limits: ChildLimits, split_params: SplitParams) -> bool:
    return (to_float(hessian) >= limits.hessian) & (hessian & split_params.count_mask >= limits.counted_rows)


@inline
def _score_at(value: float, gradient: float, hessian: float, split_params: SplitParams) -> float:
    l1_penalty = 2 * min(split_params.reg_alpha, _MAX_PENALTY) * abs(value)
    return -value * (2.0 * gradient + (hessian + split_params.reg_lambda) * value) - l1_penalty


@inline
def leaf_score(gradient: int, node: Record, split_params: SplitParams) -> float:
    """Twice the fall in the objective when the node takes its best value."""
    hessian = node.sum_hessian
    if split_params.is_bounded:
        return _score_at(leaf_value(gradient, hessian, node, split_params), gradient, hessian, split_params)
    return _square(_soft_threshold(gradient, split_params.reg_alpha)) / max(
        hessian + split_params.reg_lambda, 1.0
    )


@inline
def min_gain(gradient: int, node: Record, split_params: SplitParams) -> float:
    """What a split must gain: `gamma`, as XGBoost reads it, and more than rounding alone could."""
    hessian = max(float(node.sum_hessian), 1.0)
    rounding = 16 * (1 + _square(gradient / hessian)) * node.n_rows / hessian
    return max(split_params.gamma, rounding + 1e-14 * abs(leaf_score(gradient, node, split_params)))


@inline
def split_gain(
    gradient_left: int,
    hessian_left: int,
    gradient: int,
    hessian: int,
    parent_score: float,
    limits: ChildLimits,
    split_params: SplitParams,
) -> float:
    """The children's scores, added with one division, less their parent's; 0 if a child is too small."""
    weight_left = to_float(hessian_left)
    weight_right = to_float(hessian - hessian_left)
    left = weight_left + split_params.reg_lambda
    right = weight_right + split_params.reg_lambda
    size_left = _soft_threshold(to_float(gradient_left), split_params.reg_alpha)
    size_right = _soft_threshold(to_float(gradient - gradient_left), split_params.reg_alpha)
    # The weight that the children's majorities get right, less what they get wrong, is the sum of the sizes.
    by_error = _square(size_left + size_right)
    numerator = by_error if split_params.by_error else _square(size_left) * right + _square(size_right) * left
    score = numerator / (left + right if split_params.by_error else left * right)
    is_allowed = _is_large_enough(hessian_left, limits, split_params)
    is_allowed &= _is_large_enough(hessian - hessian_left, limits, split_params)
    return score - parent_score if is_allowed else 0.0


@inline
def bounded_gain(
    gradient_left: int,
    hessian_left: int,
    node: Record,
    sign: int,
    parent_score: float,
    limits: ChildLimits,
    split_params: SplitParams,
) -> float:
    """The gain when the children stay in their parent's bounds; 0 if they go against the feature's sign."""
    sum_left = to_float(gradient_left)
    sum_right = to_float(node.sum_gradient - gradient_left)
    weight_left = to_float(hessian_left)
    weight_right = to_float(node.sum_hessian - hessian_left)
    left = leaf_value(sum_left, weight_left, node, split_params)
    right = leaf_value(sum_right, weight_right, node, split_params)
    score = _score_at(left, sum_left, weight_left, split_params)
    score += _score_at(right, sum_right, weight_right, split_params)
    is_allowed = _is_large_enough(hessian_left, limits, split_params) & (sign * (right - left) >= 0)
    is_allowed &= _is_large_enough(node.sum_hessian - hessian_left, limits, split_params)
    return score - parent_score if is_allowed & (left != right) else 0.0


@inline
def node_gain(
    gradient_left: int, hessian_left: int, node: Record, sign: int, split_params: SplitParams
) -> float:
    """Whichever of the two applies, for one split."""
    score = leaf_score(node.sum_gradient, node, split_params)
    limits = child_limits(node, split_params)
    if split_params.is_bounded:
        return bounded_gain(gradient_left, hessian_left, node, sign, score, limits, split_params)
    return split_gain(
        gradient_left, hessian_left, node.sum_gradient, node.sum_hessian, score, limits, split_params
    )
