"""The regularised second-order objective, on sums in a tree's integer units."""

import math
from typing import NamedTuple

from stagewise.runtime.jit import Record, inline
from stagewise.tree.quantize import Units
from stagewise.tree.settings import TreeSettings

_LARGEST = 1e100  # penalties are capped where their products cannot overflow
# The share of what noise would gain that a categorical split must pay; see `choice_costs`.
LEVEL_COST = 1.15


class Penalties(NamedTuple):
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_hessian: float
    per_choice: float
    planes: int
    min_split_rows: int
    by_error: bool  # gain is in weighted error, for labels of -1 and +1
    is_bounded: bool  # monotone constraints bound the leaves' values
    random_cuts: bool


def penalties_in(units: Units, settings: TreeSettings, by_error: bool = False) -> Penalties:
    g_scale, h_scale, weight = (
        units.gradient_scale,
        units.hessian_scale,
        min(settings.min_child_weight, _LARGEST),
    )
    # A child whose true sum is exactly `min_child_weight` must not be lost to rounding.
    min_hessian = weight * h_scale * (1 - 2**-22) - 2 - 2 * math.sqrt(weight)
    return Penalties(
        min(settings.reg_lambda * h_scale, _LARGEST),
        settings.reg_alpha * g_scale,
        settings.gamma * (g_scale / h_scale) * g_scale,
        max(1.0, min_hessian),
        LEVEL_COST * units.dispersion,
        units.planes,
        settings.min_split_rows,
        by_error,
        bool(settings.constraints.signs),
        settings.random_cuts and settings.growth != "symmetric",
    )


@inline
def shrunk(gradient: int, penalties: Penalties) -> float:
    """The size of a gradient sum after the L1 penalty."""
    size = abs(float(gradient)) - penalties.reg_alpha
    return size if size > 0 else 0.0


@inline
def _square(value: float) -> float:
    return value * value


@inline
def leaf_value(gradient: int, hessian: int, bounds: Record, penalties: Penalties) -> float:
    """Newton's step, -G / (H + lambda), within a node's bounds."""
    size = shrunk(gradient, penalties) / max(hessian + penalties.reg_lambda, 1.0)
    value = -size if gradient >= 0 else size
    value = value if value > bounds.lower else bounds.lower
    return value if value < bounds.upper else bounds.upper


@inline
def _score_at(value: float, gradient: int, hessian: int, penalties: Penalties) -> float:
    curvature = hessian + penalties.reg_lambda
    return -value * (2.0 * gradient + curvature * value) - 2 * min(penalties.reg_alpha, _LARGEST) * abs(value)


@inline
def leaf_score(gradient: int, node: Record, penalties: Penalties) -> float:
    """Twice the fall in the objective when the node takes its best value."""
    if penalties.is_bounded:
        return _score_at(
            leaf_value(gradient, node.hessian, node, penalties), gradient, node.hessian, penalties
        )
    return _square(shrunk(gradient, penalties)) / max(node.hessian + penalties.reg_lambda, 1.0)


@inline
def least_gain(gradient: int, node: Record, penalties: Penalties) -> float:
    """What a split must gain: `gamma`, as XGBoost reads it, and more than rounding alone could."""
    hessian = max(float(node.hessian), 1.0)
    rounding = 16 * (1 + _square(gradient / hessian)) * node.rows / hessian
    return max(penalties.gamma, rounding + 1e-14 * abs(leaf_score(gradient, node, penalties)))


@inline
def split_gain(
    left_g: int, left_h: int, right_g: int, right_h: int, before: float, penalties: Penalties
) -> float:
    """The children's leaf scores, added with one division, less their parent's; 0 if a child is too light."""
    left, right = left_h + penalties.reg_lambda, right_h + penalties.reg_lambda
    left_size, right_size = shrunk(left_g, penalties), shrunk(right_g, penalties)
    # The weight that the children's majorities get right, less what they get wrong, is the sum of the sizes.
    above = (
        _square(left_size + right_size)
        if penalties.by_error
        else _square(left_size) * right + _square(right_size) * left
    )
    after = above / (left + right if penalties.by_error else left * right)
    return after - before if (left_h >= penalties.min_hessian) & (right_h >= penalties.min_hessian) else 0.0


@inline
def bounded_gain(
    left_g: int, left_h: int, node: Record, sign: int, before: float, penalties: Penalties
) -> float:
    """The gain when the children stay in their parent's bounds; 0 if they are against the column's sign."""
    right_g, right_h = node.gradient - left_g, node.hessian - left_h
    left, right = leaf_value(left_g, left_h, node, penalties), leaf_value(right_g, right_h, node, penalties)
    after = _score_at(left, left_g, left_h, penalties) + _score_at(right, right_g, right_h, penalties)
    is_allowed = (min(left_h, right_h) >= penalties.min_hessian) & (sign * (right - left) >= 0)
    return after - before if is_allowed & (left != right) else 0.0
