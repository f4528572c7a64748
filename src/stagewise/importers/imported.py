"""What each reader gives back, and how its trees, numbered in any order, become a checked model."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stagewise.data.encodings import Coded, Encoding
from stagewise.data.numerals import number_text
from stagewise.data.schema import ImportQuirks, Schema
from stagewise.links import LOGIT, SEPARATE_LOGITS, SOFTMAX, Link
from stagewise.model.forest import EVERY_OUTPUT, MODEL_NODE, Forest
from stagewise.model.model import Model
from stagewise.runtime.bitsets import packed
from stagewise.runtime.jit import Array

_MAX_COLUMNS = 2**26
_NODE_FIELDS = ("left", "right", "column", "threshold", "missing_left", "weight", "gain", "values")


class UnsupportedError(Exception):
    """The file is sound, but uses the feature that the message names."""


class Objective(NamedTuple):
    task: Literal["regression", "classification", "ranking"]
    link: Link
    loss: Any = None  # ours, if it is not the task's default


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


class Columns(NamedTuple):
    width: int
    names: list[str] | None
    categories: Mapping[int, Sequence[object]]  # by position, the name of each code
    others: Mapping[int, Encoding]  # for the columns that turn out not to be categories
    quirks: ImportQuirks


class Imported(NamedTuple):
    maker: str
    model: Model
    objective: Objective
    constant: Array  # the raw scores of its constant model
    category_dtypes: dict[str, str] | None = None  # as in the model's `FitInfo`
    remarks: Sequence[str] = ()  # warnings for the caller, each to follow the file's name


def build_model(trees: Sequence[RawTree], columns: Columns, objective: Objective, base_score: Array) -> Model:
    """Checks all that prediction trusts."""
    if columns.width > _MAX_COLUMNS:
        raise UnsupportedError(f"more than {_MAX_COLUMNS:,} columns")
    coded = _coded_columns(trees, columns.categories)
    outputs = len(base_score)
    link = objective.link
    encodings = {**columns.others, **coded}
    names = columns.names
    names_match = names is None or len(names) == len(set(names)) == columns.width
    if not (names_match and all(0 <= position < columns.width for position in encodings)):
        raise ValueError("its columns do not match their number")
    if not np.isfinite(base_score).all():
        raise ValueError("its base score is out of range")
    classes = None
    if objective.task == "classification":
        link = SEPARATE_LOGITS if link is LOGIT and outputs > 1 else link
        classes = np.arange(max(2, outputs))
    if link is SOFTMAX and outputs < 2:
        raise ValueError("it has too few classes")
    if link is SOFTMAX and outputs == 2:  # two classes share one score here: the second's less the first's
        if any(tree.output not in (0, 1) for tree in trees):
            raise UnsupportedError("a softmax over two classes with vector leaves")
        trees = [tree._replace(values=tree.values * (2 * tree.output - 1), output=0) for tree in trees]
        link = LOGIT
        outputs = 1
        base_score = np.diff(base_score)
    schema = Schema(columns.width, names and list(map(str, names)), encodings, columns.quirks)
    forest = _arrange(trees, coded, outputs, columns.quirks.zero_is_missing)
    forest.check(schema.category_counts(), outputs)
    return Model(schema, base_score, forest, len(forest.round_starts(outputs)) - 1, link, classes)


def _coded_columns(trees: Sequence[RawTree], names: Mapping[int, Sequence[object]]) -> dict[int, Coded]:
    """The encoding of each column that has `names` for its codes, or else a categorical split."""
    used: dict[int, list[Array]] = {}
    for tree in trees:
        for node, codes in tree.sets.items():
            used.setdefault(int(tree.column[node]), []).append(codes)
    encodings = {column: _named(labels) for column, labels in names.items()}
    for column in sorted(used.keys() - names.keys()):
        distinct = tuple(np.unique(np.concatenate(used[column])).tolist())
        encodings[column] = Coded((*map(str, distinct), "(other)"), "number", distinct)
    return encodings


def _named(names: Sequence[object]) -> Coded:
    levels = (number_text(float(name)) if isinstance(name, float | bool) else str(name) for name in names)
    kinds = set(map(type, names))
    source = "text" if str in kinds else "boolean" if kinds == {bool} else "number"
    return Coded((*levels, "(other)"), source, tuple(range(len(names))), is_named=True)  # type: ignore[arg-type]


def _arrange(
    trees: Sequence[RawTree], encodings: Mapping[int, Coded], outputs: int, zero_is_missing: bool
) -> Forest:
    """Raises ValueError unless they are trees, and equally many for each output."""
    trees = _in_rounds(trees, outputs)
    lengths = [{len(getattr(tree, name)) for name in _NODE_FIELDS} for tree in trees]
    if any(len(distinct) != 1 or 0 in distinct for distinct in lengths):
        raise ValueError("a tree's arrays differ in length")
    left, right, column, threshold, missing_left, weight, gain, values = (
        np.concatenate([getattr(tree, name) for tree in trees]) for name in _NODE_FIELDS
    )
    sizes = np.array([len(tree.left) for tree in trees])
    roots = np.cumsum(sizes) - sizes
    tree_of = np.repeat(np.arange(len(trees)), sizes)
    is_split = left != -1
    children = np.stack([left, right], axis=1)
    levels = _levels(roots, is_split, children, tree_of, sizes)
    order = np.concatenate(levels)
    order = order[np.argsort(tree_of[order], kind="stable")]
    children += roots[tree_of, None]
    covers = weight[order]
    if not (np.isfinite(values[order]).all() and np.isfinite(covers).all() and (covers >= 0).all()):
        raise ValueError("a node's value or cover is out of range")
    for level in reversed(levels):  # a split's own value is the mean of its children's
        parents = level[is_split[level]]
        pairs = children[parents]
        shares = weight[pairs] + np.finfo(float).tiny
        shares /= shares.sum(axis=1, keepdims=True)
        values[parents] = (values[pairs] * shares[..., None]).sum(axis=1)

    starts = np.append(0, np.cumsum(np.bincount(tree_of[order])))
    new_number = np.zeros(len(left), np.int64)
    new_number[order] = np.arange(len(order)) - starts[tree_of[order]]
    nodes = np.zeros(len(order), MODEL_NODE)
    splits = order[is_split[order]]
    nodes["value"] = values[order].mean(axis=1)
    nodes["weight"] = covers
    if (column[splits].astype(np.int32) != column[splits]).any():
        raise ValueError("a split's column is out of range")
    is_kept_split = is_split[order]
    nodes["left"][is_kept_split] = new_number[children[splits, 0]]
    nodes["column"][is_kept_split] = column[splits]
    nodes["threshold"][is_kept_split] = threshold[splits]
    nodes["missing_left"][is_kept_split] = missing_left[splits]
    nodes["gain"][is_kept_split] = np.nan_to_num(gain[splits].astype(np.float32)).clip(0)
    known = {position: np.array(encoding.codes) for position, encoding in encodings.items()}
    sets = [np.empty(0, np.uint32)]
    for node in splits[np.isin(column[splits], list(encodings))]:
        index = tree_of[node]
        sets.append(_right_set(trees[index], int(node - roots[index]), known[column[node]], zero_is_missing))
    tree_outputs = np.array([tree.output for tree in trees], np.int64)
    vectors = values[order[~is_split[order]]].ravel() if values.shape[1] > 1 else np.empty(0)
    return Forest(nodes, np.concatenate(sets), starts, tree_outputs, vectors)


def _in_rounds(trees: Sequence[RawTree], outputs: int) -> Sequence[RawTree]:
    """A random forest lists all of one output's trees together, where we take the outputs in turn."""
    by_output: dict[int, list[RawTree]] = {}
    for tree in trees:
        by_output.setdefault(tree.output, []).append(tree)
    if not trees:
        raise ValueError("it has no trees")
    if by_output.keys() == {EVERY_OUTPUT} and all(tree.values.shape[1] == outputs for tree in trees):
        return trees
    is_even = all(len(group) * outputs == len(trees) for group in by_output.values())
    if not is_even or by_output.keys() != set(range(outputs)):
        raise ValueError("its trees do not match its number of outputs")
    return [by_output[output][turn] for turn in range(len(trees) // outputs) for output in range(outputs)]


def _levels(roots: Array, is_split: Array, children: Array, tree_of: Array, sizes: Array) -> list[Array]:
    """The nodes at each depth, with each pair of children together."""
    levels = [roots]
    is_reached = np.zeros(len(tree_of), bool)
    while len(parents := levels[-1][is_split[levels[-1]]]):
        pairs = children[parents]
        if ((pairs <= 0) | (pairs >= sizes[tree_of[parents], None])).any():
            raise ValueError("a node's child is outside its tree")
        level = (pairs + roots[tree_of[parents], None]).ravel()
        if is_reached[level].any() or len(np.unique(level)) < len(level):
            raise ValueError("a node has two parents")
        is_reached[level] = True
        levels.append(level)
    return levels


def _right_set(tree: RawTree, node: int, codes: Array, zero_is_missing: bool) -> Array:
    """One split's words: a bit for missing values, one for each of the `codes`, and one for any other."""
    if node in tree.sets:
        right = np.append(np.isin(codes, tree.sets[node]), False) != tree.members_left
    elif len(codes) and codes[-1] == len(codes) - 1:  # an ordered category, which is split like a number
        right = np.arange(len(codes) + 1) > tree.threshold[node]
        if zero_is_missing:  # the first category's code is zero
            right[0] = not tree.missing_left[node]
    else:
        raise ValueError("a column is split both as a number and as a category")
    return packed(np.append(not tree.missing_left[node], right))
