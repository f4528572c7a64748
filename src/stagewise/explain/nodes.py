"""The trees as a table, with a row for each node."""

from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.data.encodings import Categories
from stagewise.explain.columns import names_with_derived, unranked
from stagewise.explain.leaves import forest_of
from stagewise.explain.paths import trace_paths
from stagewise.model.forest import EVERY_OUTPUT
from stagewise.model.model import Model


def node_table(model: Model, factor: float) -> Any:
    """`factor` takes a score to the scale of the estimator's explanations."""
    forest, outputs = forest_of(model), len(model.start)
    nodes, steps = forest.nodes, trace_paths(forest, model.level_counts()).steps
    tree = np.repeat(np.arange(len(forest)), np.diff(forest.tree_starts))
    is_leaf, is_set, has_vector = nodes["left"] == 0, steps["set_start"] >= 0, forest.has_vector()
    thresholds = nodes["threshold"].copy()
    for position in model.schema.encodings:
        own = nodes["column"] == position
        thresholds[own] = unranked(model.schema, position, thresholds[own])
    gaps_left, right_levels = _sides(model)
    vector_starts = np.append(0, np.cumsum(has_vector * outputs))
    names = pa.array(names_with_derived(model), pa.string())
    return pa.table(
        {
            "tree": tree,
            "round": np.searchsorted(forest.round_starts(outputs), tree, "right"),
            "output": pa.array(forest.tree_outputs[tree], mask=forest.tree_outputs[tree] == EVERY_OUTPUT),
            "node": np.arange(len(nodes)) - forest.tree_starts[tree],
            "depth": steps["depth"].copy(),
            "left": pa.array(nodes["left"].copy(), mask=is_leaf),
            "right": pa.array(nodes["left"] + 1, mask=is_leaf),
            "column": names.take(pa.array(nodes["column"].copy(), mask=is_leaf)),
            "threshold": pa.array(thresholds, mask=is_leaf | is_set),
            "right_levels": right_levels,
            "missing_left": pa.array(gaps_left, mask=is_leaf),
            "gain": pa.array(nodes["gain"].copy(), mask=is_leaf),
            "cover": nodes["weight"].copy(),
            "value": pa.array(nodes["value"] * factor, mask=~is_leaf | has_vector),
            "vector": pa.LargeListArray.from_arrays(
                vector_starts, forest.vectors * factor, mask=pa.array(~has_vector)
            ),
        }
    )


def _sides(model: Model) -> tuple[Any, Any]:
    """For each node: whether a gap goes left, and the levels that go right."""
    forest = forest_of(model)
    gaps_left, sizes = forest.nodes["missing_left"].copy(), np.full(len(forest.nodes), -1)
    levels = {
        position: pa.array(encoding.levels, pa.large_string())
        for position, encoding in model.schema.encodings.items()
        if isinstance(encoding, Categories)
    }
    lists = [pa.array([], pa.large_string())]
    for node, goes_right in forest.goes_right(model.level_counts()):
        lists.append(levels[forest.nodes["column"][node]].filter(goes_right[1:]))
        gaps_left[node], sizes[node] = not goes_right[0], len(lists[-1])
    starts = np.append(0, np.cumsum(np.maximum(sizes, 0)))
    return gaps_left, pa.LargeListArray.from_arrays(starts, pa.concat_arrays(lists), mask=pa.array(sizes < 0))
