"""Prediction in plain Python, one row and one tree at a time. The tests hold `fast/` to the same bits."""

from collections.abc import Mapping

import numpy as np

from stagewise.features.base import TextTransform
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array


def reference_raw_scores(model: Model, encoded: Array) -> Array:
    """[row, output], for a model of trees and a dense table from `Model.encode`."""
    assert isinstance(model.terms, Forest) and model.median_weights is None
    features, text_features = np.hsplit(np.asarray(encoded, float), [model.schema.width])
    with np.errstate(over="ignore"):
        for transform in model.transforms:
            if isinstance(transform, TextTransform):
                values, text_features = np.hsplit(text_features, [transform.n_outputs])
            else:
                values = transform.transform(features).T.astype(np.float32)
            features = np.hstack([features, values])

    sums = np.zeros((len(features), model.n_outputs))
    for tree in model.terms.trees(model.category_counts(), model.n_outputs):
        right_sets = dict(Forest.of([tree]).goes_right(model.category_counts()))
        for row, values in enumerate(features):
            leaf = find_leaf(tree.nodes, right_sets, values)
            if tree.output == EVERY_OUTPUT:
                earlier_leaves = np.count_nonzero(tree.nodes["left"][:leaf] == 0)
                sums[row] += tree.vectors.reshape(-1, model.n_outputs)[earlier_leaves]
            else:
                sums[row, tree.output] += tree.nodes["value"][leaf]
    return sums + model.base_score


def find_leaf(nodes: Array, right_sets: Mapping[int, Array], values: Array) -> int:
    """Where a row meets each threshold. `right_sets` is by node, for the categorical splits."""
    index = 0
    while nodes["left"][index] != 0:
        node = nodes[index]
        value = values[node["column"]]
        if index in right_sets:  # a missing value comes first, and then each category
            goes_right = right_sets[index][0 if np.isnan(value) else int(value) + 1]
        elif np.isnan(value):
            goes_right = not node["missing_left"]
        else:
            goes_right = value > node["threshold"]
        index = int(node["left"]) + bool(goes_right)
    return index
