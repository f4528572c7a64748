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
    )


@inline
def shrunk(gradient: int, penalties: Penalties) -> float:
    """The size of a gradient sum after the L1 penalty."""
    size = abs(float(gradient)) - penalties.reg_alpha
    return size if size > 0 else 0.0


@inline
def leaf_score(gradient: int, node: Record, penalties: Penalties) -> float:
    """Twice the fall in the objective when the node takes its best value."""
    return shrunk(gradient, penalties) ** 2 / max(node.hessian + penalties.reg_lambda, 1.0)


@inline
def least_gain(gradient: int, node: Record, penalties: Penalties) -> float:
    """What a split must gain: `gamma`, as XGBoost reads it, and more than rounding alone could."""
    hessian = max(node.hessian, 1.0)
    rounding = 16 * (1 + (gradient / hessian) ** 2) * node.rows / hessian
    return max(penalties.gamma, rounding + 1e-14 * leaf_score(gradient, node, penalties))


@inline
def split_gain(
    left_g: int, left_h: int, right_g: int, right_h: int, before: float, penalties: Penalties
) -> float:
    """The children's leaf scores, added with one division, less their parent's; 0 if a child is too light."""
    left, right = left_h + penalties.reg_lambda, right_h + penalties.reg_lambda
    left_size, right_size = shrunk(left_g, penalties), shrunk(right_g, penalties)
    # The weight that the children's majorities get right, less what they get wrong, is the sum of the sizes.
    above = (
        (left_size + right_size) ** 2 if penalties.by_error else left_size**2 * right + right_size**2 * left
    )
    after = above / (left + right if penalties.by_error else left * right)
    return after - before if (left_h >= penalties.min_hessian) & (right_h >= penalties.min_hessian) else 0.0
