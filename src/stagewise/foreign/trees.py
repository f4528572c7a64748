"""Trees numbered in any order, with sets of codes, rearranged into a forest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stagewise.data.encodings import Coded
from stagewise.data.numerals import number_text
from stagewise.model.forest import EVERY_OUTPUT, NODE, Forest
from stagewise.runtime.bitsets import packed
from stagewise.runtime.jit import Array


class RawTree(NamedTuple):
    """Arrays by node. The root is node 0, and nodes that it does not reach are dropped."""

    left: Array  # -1 in a leaf
    right: Array
    column: Array
    threshold: Array  # values up to this go left
    missing_left: Array
    weight: Array
    gain: Array
    values: Array  # [node, 1], or [node, output] in a tree for every output; only the leaves' count
    sets: Mapping[int, Array]  # each categorical split's codes
    members_left: bool  # the way that those codes go
    output: int


def coded_columns(trees: Sequence[RawTree], names: Mapping[int, Sequence[object]]) -> dict[int, Coded]:
    """The encoding of each column that has `names` for its codes, or else a categorical split."""
    used: dict[int, list[Array]] = {}
    for tree in trees:
        for node, codes in tree.sets.items():
            used.setdefault(int(tree.column[node]), []).append(codes)
    encodings = {column: _named(own) for column, own in names.items()}
    for column in sorted(used.keys() - names.keys()):
        distinct = tuple(np.unique(np.concatenate(used[column])).tolist())
        encodings[column] = Coded((*map(str, distinct), "(other)"), "number", distinct)
    return encodings


def _named(names: Sequence[object]) -> Coded:
    levels = (number_text(float(name)) if isinstance(name, float | bool) else str(name) for name in names)
    kinds = set(map(type, names))
    source = "text" if str in kinds else "boolean" if kinds == {bool} else "number"
    return Coded((*levels, "(other)"), source, tuple(range(len(names))), is_named=True)  # type: ignore[arg-type]


def arrange(
    trees: Sequence[RawTree], encodings: Mapping[int, Coded], outputs: int, zero_is_missing: bool
) -> Forest:
    """Raises ValueError unless they are trees, and equally many for each output."""
    trees = _in_rounds(trees, outputs)
    if any(len(set(map(len, tree[:8]))) != 1 or not len(tree.left) for tree in trees):
        raise ValueError("a tree's arrays differ in length")
    left, right, column, threshold, missing_left, weight, gain, values = (
        np.concatenate([tree[field] for tree in trees]) for field in range(8)
    )
    sizes = np.array([len(tree.left) for tree in trees])
    roots, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(trees)), sizes)
    is_split, children = left != -1, np.stack([left, right], axis=1)
    levels = _levels(roots, is_split, children, owner, sizes)
    order = np.concatenate(levels)
    order = order[np.argsort(owner[order], kind="stable")]
    children += roots[owner, None]
    if not (
        np.isfinite(values[order]).all() and np.isfinite(weight[order]).all() and (weight[order] >= 0).all()
    ):
        raise ValueError("a node's value or cover is out of range")
    for level in reversed(levels):  # a split's own value is the mean of its children's
        pairs = children[parents := level[is_split[level]]]
        shares = weight[pairs] + np.finfo(float).tiny
        values[parents] = (values[pairs] * (shares / shares.sum(axis=1, keepdims=True))[..., None]).sum(
            axis=1
        )

    starts = np.append(0, np.cumsum(np.bincount(owner[order])))
    place = np.zeros(len(left), np.int64)
    place[order] = np.arange(len(order)) - starts[owner[order]]
    nodes, splits = np.zeros(len(order), NODE), order[is_split[order]]
    nodes["value"], nodes["weight"] = values[order].mean(axis=1), weight[order]
    if (column[splits].astype(np.int32) != column[splits]).any():
        raise ValueError("a split's column is out of range")
    for name, source in {
        "left": place[children[splits, 0]],
        "column": column[splits],
        "threshold": threshold[splits],
        "missing_left": missing_left[splits],
        "gain": np.nan_to_num(gain[splits].astype(np.float32)).clip(0),
    }.items():
        nodes[name][is_split[order]] = source
    known = {position: np.array(encoding.codes) for position, encoding in encodings.items()}
    sets = [
        _right_set(trees[owner[node]], int(node - roots[owner[node]]), known[column[node]], zero_is_missing)
        for node in splits[np.isin(column[splits], list(encodings))]
    ]
    tree_outputs = np.array([tree.output for tree in trees], np.int64)
    vectors = values[order[~is_split[order]]].ravel() if values.shape[1] > 1 else np.empty(0)
    return Forest(nodes, np.concatenate([np.empty(0, np.uint32), *sets]), starts, tree_outputs, vectors)


def _in_rounds(trees: Sequence[RawTree], outputs: int) -> Sequence[RawTree]:
    """A random forest lists all of one output's trees together, where we take the outputs in turn."""
    by_output: dict[int, list[RawTree]] = {}
    for tree in trees:
        by_output.setdefault(tree.output, []).append(tree)
    if not trees:
        raise ValueError("it has no trees")
    if by_output.keys() == {EVERY_OUTPUT} and all(tree.values.shape[1] == outputs for tree in trees):
        return trees
    if (
        len(by_output) != outputs
        or by_output.keys() != set(range(outputs))
        or any(len(own) * outputs != len(trees) for own in by_output.values())
    ):
        raise ValueError("its trees do not match its number of outputs")
    return [by_output[output][turn] for turn in range(len(trees) // outputs) for output in range(outputs)]


def _levels(roots: Array, is_split: Array, children: Array, owner: Array, sizes: Array) -> list[Array]:
    """The nodes at each depth, with each pair of children together."""
    levels, is_reached = [roots], np.zeros(len(owner), bool)
    while len(parents := levels[-1][is_split[levels[-1]]]):
        own = children[parents]
        if ((own <= 0) | (own >= sizes[owner[parents], None])).any():
            raise ValueError("a node's child is outside its tree")
        level = (own + roots[owner[parents], None]).ravel()
        if is_reached[level].any() or len(np.unique(level)) < len(level):
            raise ValueError("a node has two parents")
        is_reached[level] = True
        levels.append(level)
    return levels


def _right_set(tree: RawTree, node: int, codes: Array, zero_is_missing: bool) -> Array:
    """One split's words: a bit for a gap, one for each of the column's codes, and one for any other."""
    if node in tree.sets:
        right = np.append(np.isin(codes, tree.sets[node]), False) != tree.members_left
    elif len(codes) and codes[-1] == len(codes) - 1:  # an ordered category, which is cut like a number
        right = np.arange(len(codes) + 1) > tree.threshold[node]
        if zero_is_missing:  # the first level's code is zero
            right[0] = not tree.missing_left[node]
    else:
        raise ValueError("a column is split both as a number and as a category")
    return packed(np.append(not tree.missing_left[node], right))
