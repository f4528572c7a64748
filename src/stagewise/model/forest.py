"""Finished trees, as flat arrays."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from stagewise.runtime.bitsets import words_for
from stagewise.runtime.jit import Array

# A tree's nodes are numbered from 0, its root. Children come in pairs, after their parent.
MODEL_NODE = np.dtype(
    [
        ("threshold", "<f8"),  # values up to this go left; unused for a categorical split
        ("value", "<f8"),  # what the node would add to the score, were it a leaf
        ("weight", "<f8"),  # the sum of its rows' Hessians, in units of the median weight
        ("gain", "<f8"),  # comparable within one model
        ("left", "<i4"),  # the left child, which the right one follows; 0 in a leaf
        ("column", "<i4"),  # the feature that it splits
        ("missing_left", "?"),
    ],
    align=True,
)
EVERY_OUTPUT = -1
_NO_VECTORS = np.empty(0)


class TreeTerm(NamedTuple):
    """One tree, and the output that it adds to."""

    nodes: Array
    right_sets: Array  # each categorical split's set, in node order: bit 0 for missing, i + 1 for category i
    output: int  # or EVERY_OUTPUT
    vectors: Array = _NO_VECTORS  # then [leaf, output], flat, in place of the leaves' values


@dataclasses.dataclass(frozen=True)
class Forest:
    nodes: Array
    right_sets: Array
    tree_starts: Array  # one more than there are trees
    tree_outputs: Array
    vectors: Array

    @classmethod
    def of(cls, terms: Sequence[TreeTerm]) -> Self:
        return cls(
            np.concatenate([term.nodes.view(np.uint8) for term in terms]).view(MODEL_NODE),
            np.concatenate([term.right_sets for term in terms]),
            np.cumsum([0, *(len(term.nodes) for term in terms)], dtype=np.int64),
            np.array([term.output for term in terms], np.int64),
            np.concatenate([term.vectors for term in terms]),
        )

    def followed_by(self, later: Self) -> Self:
        return type(self)(
            np.concatenate([self.nodes.view(np.uint8), later.nodes.view(np.uint8)]).view(MODEL_NODE),
            np.concatenate([self.right_sets, later.right_sets]),
            np.concatenate([self.tree_starts, later.tree_starts[1:] + len(self.nodes)]),
            np.concatenate([self.tree_outputs, later.tree_outputs]),
            np.concatenate([self.vectors, later.vectors]),
        )

    def __len__(self) -> int:
        return len(self.tree_outputs)

    def __getitem__(self, index: int) -> Array:
        """One tree's nodes."""
        return self.nodes[self.tree_starts[index] : self.tree_starts[index + 1]]

    @property
    def is_split(self) -> Array:
        return self.nodes["left"] > 0

    def copied_nodes(self) -> Array:
        """As bytes, since NumPy would copy a structured array field by field."""
        return self.nodes.view(np.uint8).copy().view(MODEL_NODE)

    def per_node(self, by_tree: Array) -> Array:
        """Each tree's entry, repeated for its nodes."""
        return np.repeat(by_tree, np.diff(self.tree_starts))

    def node_numbers(self) -> Array:
        """Each node's number within its tree."""
        return np.arange(len(self.nodes)) - self.per_node(self.tree_starts[:-1])

    def trees(self, category_counts: Array, outputs: int) -> list[TreeTerm]:
        """The inverse of `of`."""
        bounds = self.tree_starts[1:-1]
        set_bounds = np.cumsum(self.set_words(category_counts))[bounds - 1]
        vector_bounds = outputs * np.cumsum(self.has_vector())[bounds - 1]
        nodes = np.split(self.nodes, bounds)
        right_sets = np.split(self.right_sets, set_bounds)
        vectors = np.split(self.vectors, vector_bounds)
        return list(map(TreeTerm, nodes, right_sets, self.tree_outputs.tolist(), vectors))

    def scaled(self, exponent: int) -> Self:
        nodes = self.copied_nodes()
        with np.errstate(over="ignore"):
            nodes["value"] = np.ldexp(nodes["value"], exponent)
        if not np.isfinite(nodes["value"]).all():
            raise ValueError(
                "The target is too large: a step overflowed. Rescale it, or lower learning_rate."
            )
        return dataclasses.replace(self, nodes=nodes, vectors=np.ldexp(self.vectors, exponent))

    def gains(self, width: int) -> Array:
        return np.bincount(self.nodes["column"], self.nodes["gain"], width)

    def split_totals(self, kind: str, width: int) -> Array:
        """For each feature, over its splits: their number, or the sum of their "gain" or "cover"."""
        splits = self.nodes[self.is_split]
        amounts = {"split": np.ones(len(splits)), "gain": splits["gain"], "cover": splits["weight"]}[kind]
        return np.bincount(splits["column"], amounts, width)

    def round_starts(self, outputs: int) -> list[int]:
        """Each round's first tree, and then the number of trees."""
        return [0, *(np.flatnonzero(np.isin(self.tree_outputs, (EVERY_OUTPUT, outputs - 1))) + 1).tolist()]

    def has_vector(self) -> Array:
        """For each node."""
        return self.per_node(self.tree_outputs == EVERY_OUTPUT) & (self.nodes["left"] == 0)

    def leaf_numbers(self) -> Array:
        """Each node's value, or for a leaf with a vector, which vector that is."""
        has_vector = self.has_vector()
        return np.where(has_vector, np.cumsum(has_vector) - 1, self.nodes["value"])

    def set_words(self, category_counts: Array) -> Array:
        """How many words of `right_sets` belong to each node."""
        return np.where(self.is_split, words_for(category_counts[self.nodes["column"]] + 1), 0)

    def set_starts(self, category_counts: Array) -> Array:
        """Each node's first word in `right_sets`, or -1 if it has none."""
        words = self.set_words(category_counts)
        return np.where(words > 0, np.cumsum(words) - words, -1)

    def goes_right(self, category_counts: Array) -> Iterator[tuple[int, Array]]:
        """Each categorical split's node, and whether a missing value and then each category goes right."""
        bits = np.unpackbits(self.right_sets.view(np.uint8), bitorder="little").view(bool)
        firsts = 32 * self.set_starts(category_counts)
        counts = category_counts[self.nodes["column"]] + 1
        for node in np.flatnonzero(firsts >= 0).tolist():
            yield node, bits[firsts[node] : firsts[node] + counts[node]]

    def check(self, category_counts: Array, outputs: int) -> None:
        """Raise unless these are well-formed trees: prediction trusts every index in them."""
        sizes = np.diff(self.tree_starts)
        left = self.nodes["left"]
        columns = self.nodes["column"]
        if not (
            0 < len(sizes) == len(self.tree_outputs)
            and (self.tree_starts[0], self.tree_starts[-1]) == (0, len(left))
            and ((sizes > 0) & (sizes <= len(left))).all()
            and ((self.tree_outputs >= EVERY_OUTPUT) & (self.tree_outputs < outputs)).all()
            and ((columns >= 0) & (columns < len(category_counts))).all()
            and self.set_words(category_counts).sum() == len(self.right_sets)
            and self.has_vector().sum() * outputs == len(self.vectors)
            and not np.isnan(self.nodes["threshold"]).any()
        ):
            raise ValueError("its trees do not match its header")
        parents = np.flatnonzero(left)
        children = self.per_node(self.tree_starts[:-1])[parents] + left[parents]
        tree_stops = self.per_node(self.tree_starts[1:])[parents]
        reached = np.sort(np.concatenate([self.tree_starts[:-1], children, children + 1]))
        if not (
            ((parents < children) & (children + 1 < tree_stops)).all()
            and np.array_equal(reached, np.arange(len(left)))
        ):
            raise ValueError("its nodes do not form trees")
