"""Gates send a row to one booster or another, by whether the training table had its entity or its date.

A gate is one more split at the root of each tree, with an empty leaf on the side that the tree does not
serve. So a gated model is an ordinary forest to whatever predicts with it, saves it or exports it.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from stagewise.model.derived import Derived, Lookup
from stagewise.model.forest import EVERY_OUTPUT, NODE, Forest, Term
from stagewise.model.model import Model
from stagewise.runtime.bitsets import words_for
from stagewise.runtime.jit import Array


class KnownLevel(NamedTuple):
    """Passed by a row with a level of this categorical feature. An unseen level is encoded as missing."""

    position: int


class KnownValues(NamedTuple):
    """Passed by a row whose values the lookup has. Its one statistic is the number of such rows."""

    lookup: Lookup


class WithinSpan(NamedTuple):
    """Passed by a row whose date is missing, or no later than the last in training."""

    position: int
    last: float


Gate = KnownLevel | KnownValues | WithinSpan


def features_of(gate: Gate) -> list[int]:
    return list(gate.lookup.columns) if isinstance(gate, KnownValues) else [gate.position]


def switched(gate: Gate, failing: Model, passing: Model) -> Model:
    """A model that predicts as `passing` for the rows that pass the gate, and as `failing` for the rest."""
    failing = _with_start(failing, passing.start)
    passing = _after_derived(passing, list(failing.derived))
    if isinstance(gate, KnownValues):
        passing = dataclasses.replace(passing, derived=[*passing.derived, gate.lookup])
    level_counts = passing.level_counts()
    first = _gated_trees(_forest(failing).trees(level_counts, len(failing.start)), gate, False, level_counts)
    second = _gated_trees(_forest(passing).trees(level_counts, len(failing.start)), gate, True, level_counts)
    return dataclasses.replace(
        passing,
        terms=Forest.of(first + second),
        rounds=failing.rounds + passing.rounds,
        gate_changes=[len(first), *(len(first) + tree for tree in passing.gate_changes)],
    )


def gated_after(model: Model, rounds: int, gate: KnownLevel | WithinSpan) -> Model:
    """A model whose later rounds serve only the rows that pass the gate."""
    if rounds >= model.rounds:
        return model
    level_counts = model.level_counts()
    trees = _forest(model).trees(level_counts, len(model.start))
    first = _forest(model).round_starts(len(model.start))[rounds]
    trees[first:] = _gated_trees(trees[first:], gate, True, level_counts)
    return dataclasses.replace(
        model, terms=Forest.of(trees), gate_changes=sorted({first, *model.gate_changes})
    )


def _forest(model: Model) -> Forest:
    assert isinstance(model.terms, Forest)
    return model.terms


def _with_start(model: Model, start: Array) -> Model:
    """The same function with another start value. The first round takes the difference."""
    trees = _forest(model).trees(model.level_counts(), len(start))
    shifts = model.start - start
    for index in range(_forest(model).round_starts(len(start))[1]):
        tree = trees[index]
        if tree.output == EVERY_OUTPUT:
            trees[index] = tree._replace(vectors=(tree.vectors.reshape(-1, len(start)) + shifts).ravel())
        else:
            trees[index] = tree._replace(nodes=tree.nodes.copy())
            trees[index].nodes["value"] += shifts[tree.output]
    return dataclasses.replace(model, start=start, terms=Forest.of(trees))


def empty_leaves(nodes: Array) -> Array:
    """A mask of a gated tree's nodes: the leaves of the rows that it does not serve."""
    is_empty = np.zeros(len(nodes), bool)
    node = 0
    while (left := nodes["left"][node]) and nodes["gain"][node] == 0:
        sides = nodes["weight"][left : left + 2]
        if sides.all() or not sides.any():
            break
        is_empty[left + sides.argmin()] = True
        node = left + sides.argmax()
    return is_empty


def _after_derived(model: Model, earlier: list[Derived]) -> Model:
    """The same function, with other derived columns put before its own."""
    width = model.schema.width
    moved = np.arange(len(model.level_counts()))
    moved[width:] += sum(derived.width for derived in earlier)
    nodes = _forest(model).nodes.copy()
    nodes["column"] = moved[nodes["column"]]
    later = [
        dataclasses.replace(derived, columns=moved[list(derived.columns)].tolist())
        for derived in model.derived
    ]
    forest = dataclasses.replace(_forest(model), nodes=nodes)
    return dataclasses.replace(model, terms=forest, derived=earlier + later)


def _gated_trees(trees: list[Term], gate: Gate, serves_passing: bool, level_counts: Array) -> list[Term]:
    split = np.zeros((), NODE)
    split["left"] = 1
    split["missing_left"] = True
    right_set = np.empty(0, np.uint32)
    match gate:
        case KnownLevel():
            split["column"] = gate.position
            members = np.arange(32 * words_for(level_counts[gate.position] + 1))
            is_level = (members > 0) & (members <= level_counts[gate.position])
            right_set = np.packbits(is_level, bitorder="little").view(np.uint32)
        case KnownValues():
            split["column"] = len(level_counts) - 1
            split["threshold"] = 0.5
        case WithinSpan():
            split["column"] = gate.position
            split["threshold"] = gate.last
    passes_left = isinstance(gate, WithinSpan)
    return [_under(split, right_set, tree, is_left=passes_left == serves_passing) for tree in trees]


def _under(split: Array, right_set: Array, tree: Term, is_left: bool) -> Term:
    """The tree as one child of a new root. The other child is an empty leaf."""
    root = 1 if is_left else 2
    nodes = np.zeros(len(tree.nodes) + 2, NODE)
    nodes[root] = tree.nodes[0]
    nodes[3:] = tree.nodes[1:]
    nodes["left"][nodes["left"] > 0] += 2
    nodes[0] = split
    nodes["weight"][[0, root]] = max(tree.nodes["weight"][0], np.finfo(float).tiny)
    nodes["value"][0] = tree.nodes["value"][0]
    vectors = tree.vectors
    if tree.output == EVERY_OUTPUT:
        by_leaf = vectors.reshape(np.count_nonzero(tree.nodes["left"] == 0), -1)
        place = int(is_left and len(tree.nodes) == 1)
        vectors = np.insert(by_leaf, place, 0.0, axis=0).ravel()
    return Term(nodes, np.concatenate([right_set, tree.right_sets]), tree.output, vectors)
