"""Sharing out a prediction between threads and kernel calls. One predictor serves many threads at once."""

from typing import Any

import numpy as np

from stagewise.data.matrix import Matrix, view_matrix
from stagewise.model.evaluate import Tour, add_trees, new_scratch
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.model.program import lay_out_trees
from stagewise.model.sweeps import plan_sweeps
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team, thread_count
from stagewise.runtime.vectors import LANES

# In visits of one row to one tree or probe.
_WORK_PER_THREAD = 2**19
_WORK_PER_CALL = 2**23  # Ctrl-C is heard between calls
_WALKED_NODES_PER_PROBE = 1200


class Predictor:
    def __init__(self, forest: Forest, level_counts: Array, absent: float = 0.0) -> None:
        self._probes, self._trees = lay_out_trees(forest, level_counts, absent)
        self._sweeps = plan_sweeps(forest, self._trees)
        self._whole_tour = self._plan_tour(range(len(forest)))
        self._probe_count = len(self._probes.number_columns) + len(self._probes.category_columns)
        # Walking is slow once the trees leave the cache. Taking a few at a time repays probing again.
        walked_nodes = int(np.diff(forest.tree_starts)[~self._sweeps.is_whole].sum())
        affordable = _WALKED_NODES_PER_PROBE * max(32, self._probe_count)
        self._trees_at_once = max(1, len(forest) * affordable // (walked_nodes + 1))

    def prepare(self, encoded: Any) -> Matrix:
        return view_matrix(encoded)

    def add(self, matrix: Matrix, trees: range, sums: Array, n_jobs: int | None) -> None:
        """Add the trees' values, in order, to `sums`: [row, output]."""
        rows, outputs = sums.shape
        at_once = min(self._trees_at_once, len(trees)) if rows > LANES else len(trees)
        useful = min(rows * (len(trees) + self._probe_count) // _WORK_PER_THREAD, -(-rows // LANES))
        parts = [trees[first : first + at_once] for first in range(0, len(trees), at_once)]
        tours = [
            self._whole_tour if len(part) == len(self._trees.outputs) else self._plan_tour(part)
            for part in parts
        ]
        program = (self._probes, self._trees, self._sweeps)
        with Team(thread_count(n_jobs, useful)) as team:
            scratch = new_scratch(self._probes, self._sweeps, outputs, team.threads)
            step = team.threads * LANES * max(1, _WORK_PER_CALL // (LANES * (at_once + self._probe_count)))
            for row in range(0, rows, step):
                for tour in tours:
                    add_trees(team.board, matrix, (row, min(row + step, rows)), program, tour, scratch, sums)

    def _plan_tour(self, trees: range) -> Tour:
        """Each output's trees are brought together, but never moved past another that adds to it."""
        outputs, starts = self._trees.outputs[trees.start : trees.stop], self._sweeps.starts
        order = np.lexsort((outputs, np.cumsum(outputs == EVERY_OUTPUT)))
        asked = self._sweeps.splits["question"][starts[trees.start] : starts[trees.stop]]
        return Tour(trees.start + order, np.sort(np.unique_values(asked)))
