"""Rebuilding fitted models: as a weighted sum of several, or with other rounds, outputs or categories.

It also makes the trees that are not grown: an empty one, and a step function.
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from stagewise.data.encodings import Categories
from stagewise.features.pipeline import pruned
from stagewise.model.curves import Curves
from stagewise.model.forest import EVERY_OUTPUT, MODEL_NODE, Forest, TreeTerm
from stagewise.model.model import Model
from stagewise.runtime.bitsets import packed
from stagewise.runtime.jit import Array, kernel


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
    nodes = forest.copied_nodes()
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


def with_more_outputs(first: Model, others: Model) -> Model:
    """The one output of `first`, and all but the first of `others`, which has no derived features.

    Every round has a tree for each output, so where one output has run out of trees it gets an empty one.
    """
    assert isinstance(first.terms, Forest) and isinstance(others.terms, Forest)
    by_output = [first.terms.trees(first.category_counts(), 1)]
    other_trees = others.terms.trees(others.category_counts(), others.n_outputs)
    by_output += [
        [tree for tree in other_trees if tree.output == output] for output in range(1, others.n_outputs)
    ]
    rounds = list(itertools.zip_longest(*by_output))
    trees = [tree or empty_tree(output) for same_round in rounds for output, tree in enumerate(same_round)]
    base_score = np.append(first.base_score + others.base_score[0], others.base_score[1:])
    return dataclasses.replace(
        first, base_score=base_score, terms=Forest.of(trees), rounds=len(rounds), link=others.link
    )


def empty_tree(output: int, n_outputs: int = 0) -> TreeTerm:
    """A leaf that adds nothing. `n_outputs` is for one that serves every output."""
    node = np.zeros(1, MODEL_NODE)
    node["weight"] = 1.0
    return TreeTerm(
        node, np.empty(0, np.uint32), output, np.zeros(n_outputs if output == EVERY_OUTPUT else 0)
    )


def step_tree(feature: int, thresholds: Array, heights: Array, covers: Array, output: int) -> TreeTerm:
    """A step function of one feature, as a balanced tree. The number of steps must be a power of two."""
    nodes = np.zeros(2 * len(heights) - 1, MODEL_NODE)
    leaves = nodes[len(thresholds) :]
    leaves["value"] = heights
    leaves["weight"] = covers
    count = len(heights) // 2  # of the nodes in a level
    while count:
        level = nodes[count - 1 : 2 * count - 1]
        steps = len(heights) // count
        level["column"] = feature
        level["threshold"] = thresholds[steps // 2 - 1 :: steps]
        level["left"] = np.arange(2 * count - 1, 4 * count - 1, 2)
        count //= 2
    fill_splits(nodes)
    return TreeTerm(nodes, np.empty(0, np.uint32), output)


@kernel
def fill_splits(nodes: Array) -> None:
    """Give a tree's splits the weights, mean values and gains that follow from its leaves."""
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node.left:
            left = nodes[node.left]
            right = nodes[node.left + 1]
            node.weight = left.weight + right.weight
            right_share = right.weight / max(node.weight, 1e-300)
            difference = right.value - left.value
            node.value = left.value + right_share * difference
            node.gain = left.weight * right_share * (difference * difference)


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
