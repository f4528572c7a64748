"""The nodes of a model's trees: as a table, and the leaf and the booster that each row reaches."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.data.encodings import Categories
from stagewise.explain.columns import names_with_derived, unranked
from stagewise.explain.paths import BLOCK, Paths, goes_right, in_blocks, trace_paths
from stagewise.model.forest import EVERY_OUTPUT, Forest, TreeTerm
from stagewise.model.gates import subtree_roots
from stagewise.model.model import Model
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.thread_pool import ThreadPool, parallel_for, thread_count

_BLOCKS_PER_THREAD = 8
_WORK_PER_THREAD = 2**16


def forest_of(model: Model) -> Forest:
    if not isinstance(model.terms, Forest):
        raise ValueError("This model's learners are not stagewise's trees, so it has no nodes or leaves.")
    return model.terms


def leaf_indices(model: Model, encoded: Any, n_jobs: int | None) -> Array:
    """[row, tree]: a node's number within its tree."""
    paths = trace_paths(forest_of(model), model.category_counts())
    rows = encoded.shape[0]
    leaves = np.empty((rows, len(model.terms)), np.int32)
    with ThreadPool(thread_count(n_jobs, min(leaves.size // _WORK_PER_THREAD, -(-rows // BLOCK)))) as pool:
        for first in range(0, rows, step := pool.threads * _BLOCKS_PER_THREAD * BLOCK):
            table = model.with_derived(encoded[first : first + step])
            blocks = in_blocks(model.schema.dense(table[:, paths.columns]))
            _find_leaves(pool.job_queue, paths, blocks, leaves[first : first + step])
    return leaves


@inline
def _walk_block(block: int, _: int, paths: Paths, blocks: Array, leaves: Array) -> None:
    values = blocks[block]
    block_leaves = leaves[block * BLOCK : (block + 1) * BLOCK]
    for tree in range(block_leaves.shape[1]):
        steps = paths.steps[paths.tree_starts[tree] :]
        for row in range(len(block_leaves)):
            node = 0
            while steps[node].left:
                split = steps[node]
                node = split.left + goes_right(split, paths.right_sets, values[split.column, row])
            block_leaves[row, tree] = node


@kernel
def _find_leaves(job_queue: Array, paths: Paths, blocks: Array, leaves: Array) -> None:
    parallel_for(job_queue, len(blocks), _walk_block, (paths, blocks, leaves))


def node_table(model: Model, factor: float) -> Any:
    """`factor` takes a score to the scale of the estimator's explanations."""
    forest = forest_of(model)
    outputs = model.n_outputs
    nodes = forest.nodes
    steps = trace_paths(forest, model.category_counts()).steps
    tree = forest.per_node(np.arange(len(forest)))
    is_leaf = nodes["left"] == 0
    is_set = steps["set_start"] >= 0
    has_vector = forest.has_vector()
    thresholds = nodes["threshold"].copy()
    for position in model.schema.encodings:
        chosen = nodes["column"] == position
        thresholds[chosen] = unranked(model.schema, position, thresholds[chosen])
    missing_left, right_categories = _sides(model)
    vector_starts = np.append(0, np.cumsum(has_vector * outputs))
    names = pa.array(names_with_derived(model), pa.string())
    return pa.table(
        {
            "tree": tree,
            "round": np.searchsorted(forest.round_starts(outputs), tree, "right"),
            "output": pa.array(forest.tree_outputs[tree], mask=forest.tree_outputs[tree] == EVERY_OUTPUT),
            "node": forest.node_numbers(),
            "depth": steps["depth"].copy(),
            "left": pa.array(nodes["left"].copy(), mask=is_leaf),
            "right": pa.array(nodes["left"] + 1, mask=is_leaf),
            "column": names.take(pa.array(nodes["column"].copy(), mask=is_leaf)),
            "threshold": pa.array(thresholds, mask=is_leaf | is_set),
            "right_levels": right_categories,
            "missing_left": pa.array(missing_left, mask=is_leaf),
            "gain": pa.array(nodes["gain"].copy(), mask=is_leaf),
            "cover": nodes["weight"].copy(),
            "value": pa.array(nodes["value"] * factor, mask=~is_leaf | has_vector),
            "vector": pa.LargeListArray.from_arrays(
                vector_starts, forest.vectors * factor, mask=pa.array(~has_vector)
            ),
        }
    )


def _sides(model: Model) -> tuple[Any, Any]:
    """For each node: whether a missing value goes left, and the categories that go right."""
    forest = forest_of(model)
    missing_left = forest.nodes["missing_left"].copy()
    sizes = np.full(len(forest.nodes), -1)
    levels = {
        position: pa.array(encoding.levels, pa.large_string())
        for position, encoding in model.schema.encodings.items()
        if isinstance(encoding, Categories)
    }
    lists = [pa.array([], pa.large_string())]
    for node, is_right in forest.goes_right(model.category_counts()):
        lists.append(levels[forest.nodes["column"][node]].filter(is_right[1:]))
        missing_left[node] = not is_right[0]
        sizes[node] = len(lists[-1])
    starts = np.append(0, np.cumsum(np.maximum(sizes, 0)))
    mask = pa.array(sizes < 0)
    return missing_left, pa.LargeListArray.from_arrays(starts, pa.concat_arrays(lists), mask=mask)


def boosters_reached(model: Model, encoded: Any, n_jobs: int | None) -> Array:
    """For each row, which booster serves it, in the order of their nodes."""
    forest = forest_of(model)
    assert model.gating is not None
    roots = subtree_roots(model.gating.gates)
    gates = forest.nodes[: roots[-1] + 1].copy()
    gates["left"][roots] = 0
    # Only the first gate can have a set of categories, and that is the forest's first.
    only_gates = Forest.of([TreeTerm(gates, forest.right_sets, 0)])
    nodes = leaf_indices(dataclasses.replace(model, terms=only_gates), encoded, n_jobs)[:, 0]
    return np.searchsorted(roots, nodes)
