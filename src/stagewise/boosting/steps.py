"""Step rules: how far to move along a fitted learner."""

import math

from stagewise.learners.trees import FittedTree
from stagewise.runtime.jit import Array, kernel
from stagewise.tree.gain import Penalties, shrunk


def newton_step(fitted: FittedTree, rate: float) -> None:
    """Give each node the value `-rate * G / (H + lambda)`."""
    units = fitted.units
    _set_newton_values(fitted.tree.nodes, fitted.penalties, rate * units.hessian_scale / units.gradient_scale)


@kernel
def _set_newton_values(nodes: Array, penalties: Penalties, factor: float) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        size = shrunk(node.gradient, penalties) / max(node.hessian + penalties.reg_lambda, 1.0)
        node.value = -math.copysign(size * factor, node.gradient)
