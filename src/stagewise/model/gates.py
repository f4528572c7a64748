"""Gates send a row to one booster or another, by whether the training table had its entity or its date.

A gate is one more split at the top of a tree, with a tree of each booster under it. So a gated model is an
ordinary forest to whatever predicts with it, saves it or exports it. Gate i is node 2i of each tree.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.singles import last_rounding_to
from stagewise.model.derived import Derived, Lookup
from stagewise.model.forest import EVERY_OUTPUT, NODE, Forest, Term
from stagewise.model.model import Gating, Model
from stagewise.runtime.bitsets import packed, words_for
from stagewise.runtime.jit import Array

_MAX_GATES = 2  # one for entities and one for dates


class KnownLevel(NamedTuple):
    """Passed by a row with a level of this categorical feature. An unseen level is encoded as missing."""

    position: int


class KnownValues(NamedTuple):
    """Passed by a row whose values the lookup has. Its one statistic is the number of such rows."""

    lookup: Lookup


class WithinSpan(NamedTuple):
    """Passed by a row whose date is missing, or no later than the last in training. It is the last gate."""

    position: int
    last: float


Gate = KnownLevel | KnownValues | WithinSpan


def within_span(position: int, last: float) -> WithinSpan:
    """Like any other threshold, it lies where rounding to float32 changes, if that is near enough."""
    with np.errstate(over="ignore"):
        rounded = float(last_rounding_to(np.float32(last)))
    return WithinSpan(position, rounded if rounded - last < 1 else float(last))


def features_of(gate: Gate) -> list[int]:
    return list(gate.lookup.columns) if isinstance(gate, KnownValues) else [gate.position]


def gated(gates: Sequence[Gate], models: Sequence[Model]) -> Model:
    """A row gets the model of the first gate that it fails, or the last model if it passes them all."""
    start = models[0].start
    derived: list[Derived] = [gate.lookup for gate in gates if isinstance(gate, KnownValues)]
    if isinstance(gates[-1], WithinSpan):  # the rows that pass it go left
        *others, later, within = models
        models = [*others, within, later]
    boosters = []
    for model in models:
        renumbered = _after_derived(model, derived)
        derived = list(renumbered.derived)
        boosters.append(_trees_from(renumbered, start))
    joined = dataclasses.replace(models[0], start=start, derived=derived)

    level_counts = joined.level_counts()
    splits = [_split_for(gate, joined.schema.width, level_counts) for gate in gates]
    longest = max(boosters, key=len)
    trees = []
    for index, tree in enumerate(longest):
        subtrees = [
            booster[index] if index < len(booster) else _empty_like(tree, start) for booster in boosters
        ]
        trees.append(_under_gates(splits, subtrees, level_counts, len(start)))
    rounds = max(model.rounds for model in models)
    gating = Gating(len(gates), len(trees), [model.baseline for model in models if model.baseline])
    return dataclasses.replace(joined, terms=Forest.of(trees), rounds=rounds, gating=gating)


def subtree_roots(gate_count: int) -> list[int]:
    """The node at which each booster's tree hangs."""
    return [*range(1, 2 * gate_count, 2), 2 * gate_count]


def check_gating(forest: Any, gating: Gating) -> None:
    """Raise unless the trees begin with that many gates."""
    if not (0 < gating.gates <= _MAX_GATES and 0 < gating.trees <= len(forest)):
        raise ValueError("its gates do not match its trees")
    if len(gating.baselines) not in (0, gating.gates + 1):
        raise ValueError("its gates do not match its baselines")
    for gate in range(0, 2 * gating.gates, 2):
        if (forest.nodes["left"][forest.tree_starts[: gating.trees] + gate] != gate + 1).any():
            raise ValueError("its gates do not match its trees")


def _after_derived(model: Model, earlier: list[Derived]) -> Model:
    """The same function, with other derived columns put before its own."""
    assert isinstance(model.terms, Forest)
    moved = np.arange(len(model.level_counts()))
    moved[model.schema.width :] += sum(derived.width for derived in earlier)
    nodes = model.terms.nodes.copy()
    nodes["column"] = moved[nodes["column"]]
    later = [
        dataclasses.replace(derived, columns=moved[list(derived.columns)].tolist())
        for derived in model.derived
    ]
    forest = dataclasses.replace(model.terms, nodes=nodes)
    return dataclasses.replace(model, terms=forest, derived=earlier + later)


def _trees_from(model: Model, start: Array) -> list[Term]:
    """Trees that give the same function from another start value. The first round takes the difference."""
    assert isinstance(model.terms, Forest)
    trees = model.terms.trees(model.level_counts(), len(start))
    shifts = model.start - start
    for index in range(model.terms.round_starts(len(start))[1]):
        tree = trees[index]
        if tree.output == EVERY_OUTPUT:
            trees[index] = tree._replace(vectors=(tree.vectors.reshape(-1, len(start)) + shifts).ravel())
        else:
            trees[index] = tree._replace(nodes=tree.nodes.copy())
            trees[index].nodes["value"] += shifts[tree.output]
    return trees


def _split_for(gate: Gate, first_derived: int, level_counts: Array) -> Term:
    """As a tree of one node."""
    node = np.zeros(1, NODE)
    node["missing_left"] = True
    right_set = np.empty(0, np.uint32)
    match gate:
        case KnownLevel():
            node["column"] = gate.position
            is_level = np.arange(level_counts[gate.position] + 1) > 0  # the first bit is for missing values
            right_set = packed(is_level)
        case KnownValues():
            node["column"] = first_derived
            node["threshold"] = 0.5
        case WithinSpan():
            node["column"] = gate.position
            node["threshold"] = gate.last
    return Term(node, right_set, 0)


def _empty_like(tree: Term, start: Array) -> Term:
    """A leaf that adds nothing, for a booster that has run out of rounds."""
    node = np.zeros(1, NODE)
    node["weight"] = 1.0
    vectors = np.zeros(len(start) if tree.output == EVERY_OUTPUT else 0)
    return Term(node, np.empty(0, np.uint32), tree.output, vectors)


def _under_gates(splits: list[Term], subtrees: list[Term], level_counts: Array, outputs: int) -> Term:
    """The gates and the subtrees' roots come first, in turn, and then the rest of each subtree."""
    roots = []
    rests = []
    first_free = len(splits) + len(subtrees)
    for subtree in subtrees:
        nodes = subtree.nodes.copy()
        is_leaf = nodes["left"][0] == 0
        words = 0 if is_leaf else words_for(level_counts[nodes["column"][0]] + 1)
        values = outputs if is_leaf else 0
        nodes["left"][nodes["left"] > 0] += first_free - 1
        first_free += len(nodes) - 1
        roots.append(Term(nodes[:1], subtree.right_sets[:words], subtree.output, subtree.vectors[:values]))
        rests.append(Term(nodes[1:], subtree.right_sets[words:], subtree.output, subtree.vectors[values:]))
    parts = Forest.of([*itertools.chain(*zip(splits, roots, strict=False)), roots[-1], *rests])
    for gate in reversed(range(0, 2 * len(splits), 2)):
        parts.nodes["left"][gate] = gate + 1
        parts.nodes["weight"][gate] = parts.nodes["weight"][gate + 1 : gate + 3].sum()
    return Term(parts.nodes, parts.right_sets, subtrees[0].output, parts.vectors)
