"""The values of a grown tree's nodes."""

from stagewise.runtime.jit import Array, Record, inline, kernel
from stagewise.tree.frontier import inherit_bounds
from stagewise.tree.gain import Penalties, leaf_value, shrunk
from stagewise.tree.quantize import Units

ROWS_TO_TRUST = 30  # wild rows can outvote the others in a smaller leaf
LEAST_HESSIAN = 0.03


@kernel
def set_newton_values(nodes: Array, penalties: Penalties, unit: float) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        node.value = leaf_value(node.gradient, node.hessian, node, penalties) * unit


@inline
def _step(node: Record, curvature: float, penalties: Penalties, units: Units) -> float:
    """The penalty fades with the curvature in a leaf that can be trusted, or a distant one would stall."""
    floored, reg_lambda = node.hessian / units.hessian_scale, penalties.reg_lambda / units.hessian_scale
    fade = curvature / floored if floored >= ROWS_TO_TRUST * LEAST_HESSIAN else 1.0
    damped = curvature + reg_lambda * fade
    size = shrunk(node.gradient, penalties) / units.gradient_scale / max(damped, 1e-12 * max(floored, 1.0))
    return max(node.lower, min(-size if node.gradient >= 0 else size, node.upper))


@kernel
def set_reweighted_values(nodes: Array, curvatures: Array, penalties: Penalties, units: Units) -> None:
    """For a tree grown with a floor under its Hessians: a Newton step with the leaves' own `curvatures`.

    The bounds that monotone constraints set are worked out afresh, from these values.
    """
    for index in range(len(nodes) - 1, 0, -1):
        curvatures[nodes[index].parent] += curvatures[index]
    for index in range(len(nodes)):
        node = nodes[index]
        node.value = _step(node, curvatures[index], penalties, units)
        if node.left:
            left, right = nodes[node.left], nodes[node.left + 1]
            inherit_bounds(left, node, 0)
            inherit_bounds(right, node, 0)
            node.pivot = _step(left, curvatures[node.left], penalties, units) / 2
            node.pivot += _step(right, curvatures[node.left + 1], penalties, units) / 2
            inherit_bounds(left, node, -node.sign)
            inherit_bounds(right, node, node.sign)
