"""Gates send a row to one booster or another, by whether the training table had its entity or its date.

A gate is one more split at the top of a tree, with a tree of each booster under it. So a gated model is an
ordinary forest to whatever predicts with it, saves it or exports it. Gate i is node 2i of each tree.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.thresholds import last_rounding_to
from stagewise.features.base import FeatureTransform
from stagewise.features.pipeline import count_outputs, renumbered
from stagewise.features.target_encoding import TargetEncoding
from stagewise.model.editing import empty_tree
from stagewise.model.forest import EVERY_OUTPUT, MODEL_NODE, Forest, TreeTerm
from stagewise.model.model import Gating, Model
from stagewise.runtime.bitsets import packed, words_for
from stagewise.runtime.jit import Array

_MAX_GATES = 2  # one for entities and one for dates


class KnownCategory(NamedTuple):
    """Passed by a row with a category of this feature. An unseen category is encoded as missing."""

    position: int


class KnownValues(NamedTuple):
    """Passed by a row whose values the target encoding has. Its one statistic is the number of such rows."""

    encoding: TargetEncoding


class WithinSpan(NamedTuple):
    """Passed by a row whose date is missing, or no later than the last in training. It is the last gate."""

    position: int
    last: float


Gate = KnownCategory | KnownValues | WithinSpan


def within_span(position: int, last: float) -> WithinSpan:
    """Like any other threshold, it lies where rounding to float32 changes, if that is near enough."""
    with np.errstate(over="ignore"):
        rounded = float(last_rounding_to(np.float32(last)))
    return WithinSpan(position, rounded if rounded - last < 1 else float(last))


def features_of(gate: Gate) -> list[int]:
    return list(gate.encoding.columns) if isinstance(gate, KnownValues) else [gate.position]


def gated(gates: Sequence[Gate], models: Sequence[Model]) -> Model:
    """A row gets the model of the first gate that it fails, or the last model if it passes them all."""
    base_score = models[0].base_score
    transforms: list[FeatureTransform] = [gate.encoding for gate in gates if isinstance(gate, KnownValues)]
    if isinstance(gates[-1], WithinSpan):  # the rows that pass it go left
        *others, later, within = models
        models = [*others, within, later]
    boosters = []
    for model in models:
        shifted = _after_derived(model, transforms)
        transforms = list(shifted.transforms)
        boosters.append(_trees_from(shifted, base_score))
    joined = dataclasses.replace(models[0], base_score=base_score, transforms=transforms)

    category_counts = joined.category_counts()
    splits = [_split_for(gate, joined.schema.width, category_counts) for gate in gates]
    trees = []
    for same_round in itertools.zip_longest(*boosters):
        empty = empty_tree(next(filter(None, same_round)).output, len(base_score))
        subtrees = [tree or empty for tree in same_round]
        trees.append(_under_gates(splits, subtrees, category_counts, len(base_score)))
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


def _after_derived(model: Model, earlier: list[FeatureTransform]) -> Model:
    """The same function, with other derived features put before its own."""
    assert isinstance(model.terms, Forest)
    moved = np.arange(len(model.category_counts()))
    moved[model.schema.width :] += count_outputs(earlier)
    nodes = model.terms.copied_nodes()
    nodes["column"] = moved[nodes["column"]]
    later = renumbered(model.transforms, moved)
    forest = dataclasses.replace(model.terms, nodes=nodes)
    return dataclasses.replace(model, terms=forest, transforms=earlier + later)


def _trees_from(model: Model, base_score: Array) -> list[TreeTerm]:
    """Trees that give the same function from another base score. The first round takes the difference."""
    assert isinstance(model.terms, Forest)
    trees = model.terms.trees(model.category_counts(), len(base_score))
    shifts = model.base_score - base_score
    for index in range(model.terms.round_starts(len(base_score))[1]):
        tree = trees[index]
        if tree.output == EVERY_OUTPUT:
            trees[index] = tree._replace(vectors=(tree.vectors.reshape(-1, len(base_score)) + shifts).ravel())
        else:
            trees[index] = tree._replace(nodes=tree.nodes.copy())
            trees[index].nodes["value"] += shifts[tree.output]
    return trees


def _split_for(gate: Gate, first_derived: int, category_counts: Array) -> TreeTerm:
    """As a tree of one node."""
    node = np.zeros(1, MODEL_NODE)
    node["missing_left"] = True
    right_set = np.empty(0, np.uint32)
    match gate:
        case KnownCategory():
            node["column"] = gate.position
            # The first bit is for missing values.
            right_set = packed(np.arange(category_counts[gate.position] + 1) > 0)
        case KnownValues():
            node["column"] = first_derived
            node["threshold"] = 0.5
        case WithinSpan():
            node["column"] = gate.position
            node["threshold"] = gate.last
    return TreeTerm(node, right_set, 0)


def _under_gates(
    splits: list[TreeTerm], subtrees: list[TreeTerm], category_counts: Array, outputs: int
) -> TreeTerm:
    """The gates and the subtrees' roots come first, in turn, and then the rest of each subtree."""
    roots = []
    rests = []
    first_free = len(splits) + len(subtrees)
    for subtree in subtrees:
        nodes = subtree.nodes.copy()
        sets = subtree.right_sets
        vectors = subtree.vectors
        is_leaf = nodes["left"][0] == 0
        words = 0 if is_leaf else words_for(category_counts[nodes["column"][0]] + 1)
        values = outputs if is_leaf else 0
        nodes["left"][nodes["left"] > 0] += first_free - 1
        first_free += len(nodes) - 1
        roots.append(subtree._replace(nodes=nodes[:1], right_sets=sets[:words], vectors=vectors[:values]))
        rests.append(subtree._replace(nodes=nodes[1:], right_sets=sets[words:], vectors=vectors[values:]))
    parts = Forest.of([*itertools.chain(*zip(splits, roots, strict=False)), roots[-1], *rests])
    for gate in reversed(range(0, 2 * len(splits), 2)):
        parts.nodes["left"][gate] = gate + 1
        parts.nodes["weight"][gate] = parts.nodes["weight"][gate + 1 : gate + 3].sum()
    return TreeTerm(parts.nodes, parts.right_sets, subtrees[0].output, parts.vectors)
