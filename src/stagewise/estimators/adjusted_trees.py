"""Grown trees, adjusted to another library's conventions before any row is scored by them."""

import numpy as np

from stagewise.backends.base import Gradients
from stagewise.data.binning import Binning
from stagewise.data.encodings import Coded
from stagewise.data.schema import Schema
from stagewise.learners.base import BaseLearner
from stagewise.learners.tree import FittedTree
from stagewise.model.forest import Forest, TreeTerm
from stagewise.runtime.jit import Array
from stagewise.tree.nodes import level_order


class DefaultDirectionLearner:
    """In a numeric column with no missing value in training, a later one goes where `value` does."""

    assemble = Forest.of

    def __init__(self, learner: BaseLearner, binning: Binning, has_missing: Array, value: float) -> None:
        self._learner = learner
        features = binning.features
        self._is_complete = ~has_missing[features["column"]] & ~features["categorical"]
        self._bins = np.array([1 + edges.searchsorted(value) for edges in binning.edges_of(features)], int)

    def fit(self, gradients: Gradients) -> FittedTree:
        fitted = self._learner.fit(gradients)
        assert isinstance(fitted, FittedTree)
        nodes = fitted.tree.nodes
        splits = np.flatnonzero(nodes["left"])
        splits = splits[self._is_complete[nodes["feature"][splits]]]
        nodes["missing_left"][splits] = self._bins[nodes["feature"][splits]] <= nodes["bin"][splits]
        return fitted


class UnknownCodeLearner:
    """A code that names no category, such as the -1 of pandas, goes where a missing value does.

    Such codes share a column's last bin, which must have no training rows.
    """

    assemble = Forest.of

    def __init__(self, learner: BaseLearner, binning: Binning, columns: list[int]) -> None:
        self._learner = learner
        features = binning.features
        self._is_coded = np.isin(features["column"], columns) & features["categorical"]
        self._last_bins = features["bins"] - 1

    def fit(self, gradients: Gradients) -> FittedTree:
        fitted = self._learner.fit(gradients)
        assert isinstance(fitted, FittedTree)
        nodes, right_sets = fitted.tree
        splits = np.flatnonzero(nodes["left"])
        splits = splits[self._is_coded[nodes["feature"][splits]]]
        if not len(splits):
            return fitted
        words, bits = np.divmod(self._last_bins[nodes["feature"][splits]].astype(np.uint32), 32)
        missing_goes_right = right_sets[splits, 0] & 1
        right_sets[splits, words] &= ~(1 << bits)
        right_sets[splits, words] |= missing_goes_right << bits
        return fitted


def named_code_columns(schema: Schema) -> list[int]:
    encodings = schema.encodings.items()
    return [column for column, encoding in encodings if isinstance(encoding, Coded) and encoding.is_named]


class RowCountLearner:
    """Each node's cover is its number of training rows."""

    assemble = Forest.of

    def __init__(self, learner: BaseLearner) -> None:
        self._learner = learner

    def fit(self, gradients: Gradients) -> FittedTree:
        fitted = self._learner.fit(gradients)
        assert isinstance(fitted, FittedTree)
        return _CountedTree(fitted.tree, fitted.quantization, fitted.output, fitted.state)


class _CountedTree(FittedTree):
    def terms(self) -> list[TreeTerm]:
        [term] = super().terms()
        term.nodes["weight"] = self.tree.nodes["n_rows"][level_order(self.tree.nodes)]
        return [term]
