"""The leaf that each row reaches in each tree."""

from typing import Any

import numpy as np

from stagewise.explain.paths import BLOCK, Paths, goes_right, in_blocks, trace_paths
from stagewise.model.derived import extended
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.team import Team, spread, thread_count

_BLOCKS_PER_THREAD, _WORK_PER_THREAD = 8, 2**16


def forest_of(model: Model) -> Forest:
    if not isinstance(model.terms, Forest):
        raise ValueError("This model's learners are not stagewise's trees, so it has no nodes or leaves.")
    return model.terms


def leaves_of(model: Model, encoded: Any, n_jobs: int | None) -> Array:
    """[row, tree]: a node's number within its tree."""
    paths, rows = trace_paths(forest_of(model), model.level_counts()), encoded.shape[0]
    leaves = np.empty((rows, len(model.terms)), np.int32)
    with Team(thread_count(n_jobs, min(leaves.size // _WORK_PER_THREAD, -(-rows // BLOCK)))) as team:
        for first in range(0, rows, step := team.threads * _BLOCKS_PER_THREAD * BLOCK):
            table = extended(encoded[first : first + step], model.derived)
            blocks = in_blocks(model.schema.dense(table[:, paths.columns]))
            _find_leaves(team.board, paths, blocks, leaves[first : first + step])
    return leaves


@inline
def _walk_block(block: int, _: int, paths: Paths, blocks: Array, leaves: Array) -> None:
    values, own = blocks[block], leaves[block * BLOCK : (block + 1) * BLOCK]
    for tree in range(own.shape[1]):
        steps = paths.steps[paths.tree_starts[tree] :]
        for row in range(len(own)):
            node = 0
            while steps[node].left:
                split = steps[node]
                node = split.left + goes_right(split, paths.right_sets, values[split.column, row])
            own[row, tree] = node


@kernel
def _find_leaves(board: Array, paths: Paths, blocks: Array, leaves: Array) -> None:
    spread(board, len(blocks), _walk_block, (paths, blocks, leaves))
