"""Sharing out a prediction between threads and kernel calls. One predictor serves many threads at once."""

from typing import Any

from stagewise.data.matrix import Matrix, view_matrix
from stagewise.model.evaluate import add_trees, new_scratch
from stagewise.model.forest import Forest
from stagewise.model.program import compile_forest
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team, thread_count
from stagewise.runtime.vectors import LANES

# In visits of one row to one tree or probe.
_WORK_PER_THREAD = 2**19
_WORK_PER_CALL = 2**23  # Ctrl-C is heard between calls
_WALKED_NODES_PER_PROBE = 1200


class Predictor:
    def __init__(self, forest: Forest, level_counts: Array, absent: float = 0.0) -> None:
        self._probes, self._program = compile_forest(forest, level_counts, absent)
        self._probe_count = len(self._probes.number_columns) + len(self._probes.category_columns)
        # Walking is slow once the trees leave the cache. Taking a few at a time repays probing again.
        affordable = _WALKED_NODES_PER_PROBE * max(32, self._probe_count)
        self._trees_at_once = max(
            1, len(forest.tree_outputs) * affordable // (self._program.walked_nodes() + 1)
        )

    def prepare(self, encoded: Any) -> Matrix:
        return view_matrix(encoded)

    def add(self, matrix: Matrix, trees: range, sums: Array, n_jobs: int | None) -> None:
        """Add the trees' values, in order, to `sums`: [row, output]."""
        rows, outputs = sums.shape
        at_once = min(self._trees_at_once, len(trees)) if rows > LANES else len(trees)
        useful = min(rows * (len(trees) + self._probe_count) // _WORK_PER_THREAD, -(-rows // LANES))
        with Team(thread_count(n_jobs, useful)) as team:
            scratch = new_scratch(self._probes, outputs, team.threads)
            step = team.threads * LANES * max(1, _WORK_PER_CALL // (LANES * (at_once + self._probe_count)))
            for row in range(0, rows, step):
                for tree in trees[::at_once]:
                    extent = (row, min(row + step, rows), tree, min(tree + at_once, trees.stop))
                    add_trees(team.board, matrix, self._probes, self._program, extent, scratch, sums)
