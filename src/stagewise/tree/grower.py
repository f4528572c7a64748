"""The one grower. It sees nodes, histograms and splits; the rows are behind `Rows`."""

import numpy as np

from stagewise.runtime.bitsets import words_for
from stagewise.runtime.team import Team
from stagewise.tree.frontier import (
    ANY_ORDER,
    BEST_FIRST,
    COUNTS,
    LEVEL_BY_LEVEL,
    SYMMETRIC,
    Frontier,
    plant_root,
    split_next,
)
from stagewise.tree.gain import Penalties
from stagewise.tree.nodes import NODE, Tree, enlarged
from stagewise.tree.quantize import Units
from stagewise.tree.rows import Rows
from stagewise.tree.sampling import column_counts
from stagewise.tree.search import find_splits, new_searcher
from stagewise.tree.settings import TreeSettings

_HISTOGRAM_BYTES = 2**26
_SLOTS_PER_SPLIT, _MOST_SLOTS, _LARGEST_BATCH = 8, 1024, 16
_SYMMETRIC_BYTES = 2**32


class Grower:
    """Grows one tree after another on the same rows, reusing its memory."""

    def __init__(self, rows: Rows, settings: TreeSettings, team: Team, outputs: int = 1) -> None:
        self._rows, self._board, self._outputs = rows, team.board, outputs
        columns, cells = rows.binning.columns, rows.binning.cells
        self._frontier = _new_frontier(settings, rows.count, cells * outputs)
        slots = len(self._frontier.free_slots)
        self._is_symmetric = settings.growth == "symmetric"
        self._histograms = np.empty((1, slots, cells), np.int64)
        groups = 1 if self._is_symmetric else slots
        self._searcher = new_searcher(columns, column_counts(len(columns), settings), groups, team.threads)
        set_words = words_for(columns["bins"][columns["categorical"]].max(initial=0))
        self._tree = Tree(np.zeros(3, NODE), np.zeros((3, set_words), np.uint32))

    def grow(self, units: Units, penalties: Penalties, key: int) -> Tree:
        """Grow a tree on the rows just planted. The result is valid until the next one is grown."""
        planes = units.planes * self._outputs
        if len(self._histograms) < planes:
            self._histograms = np.empty((planes, *self._histograms.shape[1:]), np.int64)
        histograms = self._histograms[:planes]
        plant_root(self._tree.nodes, self._frontier, key, units.gradient, units.hessian)
        first, stop, searching = 0, 1, 1
        while first < stop:
            self._make_room(stop)
            self._rows.descend(self._tree, first, stop, histograms)
            if searching:
                groups = self._frontier.searching[:searching].reshape(
                    (1, -1) if self._is_symmetric else (-1, 1)
                )
                find_splits(self._board, groups, self._tree, histograms, self._searcher, penalties)
            first, (stop, searching) = stop, split_next(self._tree.nodes, self._frontier)
        return Tree(self._tree.nodes[:stop], self._tree.right_sets[:stop])

    def _make_room(self, nodes: int) -> None:
        """Room for every leaf of a tree of this size to split."""
        if len(self._tree.nodes) <= 2 * nodes:
            self._tree = Tree(*(enlarged(array, 4 * nodes) for array in self._tree))


def _new_frontier(settings: TreeSettings, rows: int, cells: int) -> Frontier:
    max_depth = min(settings.max_depth or rows, rows)
    if settings.growth == "symmetric" and settings.max_leaves:
        max_depth = min(max_depth, settings.max_leaves.bit_length() - 1)
    full_leaves = min(rows, 1 << min(max_depth, 32))
    max_leaves = min(full_leaves, settings.max_leaves or rows)

    if settings.growth == "symmetric":  # a whole level's histograms must be at hand
        order, slots, batch = SYMMETRIC, min(max_leaves, 1 << min(max_depth - 1, 32)) + 1, max_leaves
        if 8 * cells * slots > _SYMMETRIC_BYTES:
            raise ValueError(
                f"A symmetric tree of depth {max_depth} needs {8 * cells * slots / 2**30:.0f} GB of "
                f"histograms, and the limit is {_SYMMETRIC_BYTES >> 30} GB. Lower max_depth or max_bin."
            )
    else:
        # If the limit on leaves cannot bind, every worthwhile split is made, and the order does not matter.
        limited_order = BEST_FIRST if settings.growth == "leafwise" else LEVEL_BY_LEVEL
        order = limited_order if max_leaves < full_leaves else ANY_ORDER
        affordable = max(_HISTOGRAM_BYTES // (8 * max(cells, 1)), _SLOTS_PER_SPLIT)
        batch = 1 if order == BEST_FIRST else min(affordable // _SLOTS_PER_SPLIT, _LARGEST_BATCH)
        slots = min(affordable, max_leaves + 1, _MOST_SLOTS)
    waiting, searching, free_slots = (np.empty(size, np.int32) for size in (max_leaves + 1, slots, slots))
    return Frontier(np.zeros(1, COUNTS), waiting, searching, free_slots, order, max_depth, max_leaves, batch)
