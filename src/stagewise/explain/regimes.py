"""A row is explained by the booster that serves it, and not by what it would get beyond a gate."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.explain.leaves import forest_of, leaves_of
from stagewise.model.forest import Forest, Term
from stagewise.model.gates import subtree_roots
from stagewise.model.model import Model
from stagewise.runtime.jit import Array


def boosters_reached(model: Model, encoded: Any, n_jobs: int | None) -> Array:
    """For each row, which booster serves it, in the order of their nodes."""
    forest = forest_of(model)
    assert model.gating is not None
    roots = subtree_roots(model.gating.gates)
    gates = forest.nodes[: roots[-1] + 1].copy()
    gates["left"][roots] = 0
    # Only the first gate can have a set of levels, and that is the forest's first.
    only_gates = Forest.of([Term(gates, forest.right_sets, 0)])
    nodes = leaves_of(dataclasses.replace(model, terms=only_gates), encoded, n_jobs)[:, 0]
    return np.searchsorted(roots, nodes)


def forests_by_regime(model: Model, encoded: Any, n_jobs: int | None) -> Iterator[tuple[Array, Forest]]:
    """The rows that each booster serves, and the forest with no cover on the far side of their gates."""
    forest = forest_of(model)
    assert model.gating is not None
    reached = boosters_reached(model, encoded, n_jobs)
    for booster in np.unique(reached).tolist():
        root = subtree_roots(model.gating.gates)[booster]
        sibling = root + 1 if root % 2 else root - 1
        far_sides = [*range(1, min(root, sibling), 2), sibling]
        nodes = forest.nodes.copy()
        nodes["weight"][forest.tree_starts[: model.gating.trees, None] + far_sides] = 0
        yield np.flatnonzero(reached == booster), dataclasses.replace(forest, nodes=nodes)
