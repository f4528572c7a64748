"""The regularised second-order objective, on sums in a tree's integer units."""

import math
from typing import NamedTuple

from stagewise.runtime.jit import Record, inline
from stagewise.tree.quantize import Units
from stagewise.tree.settings import TreeSettings

_LARGEST = 1e100  # penalties are capped where their products cannot overflow
# Sorting k levels of pure noise and cutting them in two gains about 0.64 k times the dispersion.
# A categorical split pays this much of the dispersion for each level beyond two.
LEVEL_COST = 0.4


class Penalties(NamedTuple):
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_hessian: float
    per_level: float
    planes: int


def penalties_in(units: Units, settings: TreeSettings) -> Penalties:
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
    )


@inline
def shrunk(gradient: float, penalties: Penalties) -> float:
    """The size of a gradient sum after the L1 penalty."""
    size = abs(gradient) - penalties.reg_alpha
    return size if size > 0 else 0.0


@inline
def leaf_score(node: Record, penalties: Penalties) -> float:
    """Twice the fall in the objective when the node takes its best value."""
    return shrunk(float(node.gradient), penalties) ** 2 / max(node.hessian + penalties.reg_lambda, 1.0)


@inline
def least_gain(node: Record, penalties: Penalties) -> float:
    """What a split must gain: `gamma`, as XGBoost reads it, and more than rounding alone could."""
    hessian = max(node.hessian, 1.0)
    rounding = 16 * (1 + (node.gradient / hessian) ** 2) * node.rows / hessian
    return max(penalties.gamma, rounding + 1e-14 * leaf_score(node, penalties))


@inline
def split_score(left_g: float, left_h: float, right_g: float, right_h: float, penalties: Penalties) -> float:
    """The two children's leaf scores, added with one division; 0 if a child is too light."""
    left, right = left_h + penalties.reg_lambda, right_h + penalties.reg_lambda
    score = (shrunk(left_g, penalties) ** 2 * right + shrunk(right_g, penalties) ** 2 * left) / (left * right)
    return score if (left_h >= penalties.min_hessian) & (right_h >= penalties.min_hessian) else 0.0
