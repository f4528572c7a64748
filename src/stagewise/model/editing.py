"""Rebuilding fitted models: as a weighted sum of several, with fewer rounds, or with new categories."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from stagewise.data.encodings import Categories
from stagewise.features.pipeline import pruned
from stagewise.model.curves import Curves
from stagewise.model.forest import MODEL_NODE, Forest, TreeTerm
from stagewise.model.model import Model
from stagewise.runtime.bitsets import packed
from stagewise.runtime.jit import Array


def merged(models: Sequence[Model], weights: Array, base_score: Array) -> Model:
    """`weights` is [model, output]. Each one's transforms are the first few of one list."""
    first = models[0]
    if not isinstance(first.terms, Forest):  # then it is the only one
        return dataclasses.replace(first, base_score=base_score)
    forests = (_weighted(model.terms, row) for model, row in zip(models, weights, strict=True))  # type: ignore[arg-type]
    forest = functools.reduce(Forest.followed_by, forests)
    transforms = max((model.transforms for model in models), key=len)
    transforms, moved = pruned(transforms, first.schema.width, forest.nodes["column"])
    forest.nodes["column"] = moved[forest.nodes["column"]]
    rounds = sum(model.rounds for model in models)
    return dataclasses.replace(
        first, base_score=base_score, terms=forest, rounds=rounds, transforms=transforms
    )


def _weighted(forest: Forest, weights: Array) -> Forest:
    nodes = forest.nodes.view(np.uint8).copy().view(MODEL_NODE)
    factors = forest.per_node(weights[forest.tree_outputs])
    nodes["value"] *= factors
    nodes["gain"] *= factors
    vectors = (forest.vectors.reshape(-1, len(weights)) * weights).ravel()
    return dataclasses.replace(forest, nodes=nodes, vectors=vectors)


def with_rounds(model: Model, rounds: range) -> Model:
    """The base score, and only these rounds' trees."""
    assert isinstance(model.terms, Forest)
    if rounds == range(model.rounds):
        return model
    starts = model.terms.round_starts(model.n_outputs)
    trees = model.terms.trees(model.category_counts(), model.n_outputs)
    kept = [tree for number in rounds for tree in trees[starts[number] : starts[number + 1]]]
    return dataclasses.replace(model, terms=Forest.of(kept), rounds=len(rounds))


def step_tree(feature: int, thresholds: Array, heights: Array, covers: Array, output: int) -> TreeTerm:
    """A step function of one feature, as a balanced tree. The number of steps must be a power of two."""
    nodes = np.zeros(2 * len(heights) - 1, MODEL_NODE)
    leaves = nodes[len(thresholds) :]
    leaves["value"] = heights
    leaves["weight"] = covers
    count = len(heights) // 2  # of the nodes in a level
    while count:
        level = nodes[count - 1 : 2 * count - 1]
        left, right = nodes[2 * count - 1 : 4 * count - 1].reshape(count, 2).T
        steps = len(heights) // count
        level["column"] = feature
        level["threshold"] = thresholds[steps // 2 - 1 :: steps]
        level["left"] = np.arange(2 * count - 1, 4 * count - 1, 2)
        level["weight"] = left["weight"] + right["weight"]
        right_share = right["weight"] / np.maximum(level["weight"], 1e-300)
        level["value"] = left["value"] + right_share * (right["value"] - left["value"])
        level["gain"] = left["weight"] * right_share * np.square(right["value"] - left["value"])
        count //= 2
    return TreeTerm(nodes, np.empty(0, np.uint32), output)


def with_categories(model: Model, new_categories: Mapping[int, Sequence[str]]) -> Model:
    """The same function: each new category of these columns goes where a missing value does."""
    encodings = dict(model.schema.encodings)
    old_codes = {}  # for each category, its code so far, or -1 if it is new
    for position, levels in new_categories.items():
        old = encodings[position]
        assert isinstance(old, Categories)
        encodings[position] = new = dataclasses.replace(old, levels=tuple(sorted([*old.levels, *levels])))
        old_codes[position] = np.array([old.positions.get(level, -1) for level in new.levels])
    terms: Forest | Curves
    if isinstance(model.terms, Forest):
        terms = _widened_sets(model.terms, model.category_counts(), old_codes)
    else:
        assert isinstance(model.terms, Curves)
        terms = _widened_bases(model.terms, old_codes)
    schema = dataclasses.replace(model.schema, encodings=encodings)
    return dataclasses.replace(model, schema=schema, terms=terms)


def _widened_sets(forest: Forest, category_counts: Array, old_codes: Mapping[int, Array]) -> Forest:
    sets = [np.empty(0, np.uint32)]
    for node, goes_right in forest.goes_right(category_counts):
        codes = old_codes.get(int(forest.nodes["column"][node]))
        if codes is not None:
            goes_right = goes_right[np.append(0, codes + 1)]
        sets.append(packed(goes_right))
    return dataclasses.replace(forest, right_sets=np.concatenate(sets))


def _widened_bases(curves: Curves, old_codes: Mapping[int, Array]) -> Curves:
    terms = []
    for term in curves.terms:
        codes = old_codes.get(curves.bases[term.basis].column)
        if codes is not None:
            # The intercept comes first, and the coefficient of a missing value last.
            indices = [0, *np.where(codes < 0, -1, codes + 1), -1]
            term = term._replace(coefficients=term.coefficients[indices])
        terms.append(term)
    knots = {column: [0, len(codes) - 1] for column, codes in old_codes.items()}
    bases = [dataclasses.replace(basis, knots=knots.get(basis.column, basis.knots)) for basis in curves.bases]
    return Curves(bases, terms)
