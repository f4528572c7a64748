"""The one grower. It sees nodes, histograms and splits; the rows are behind `Rows`."""

import numpy as np

from stagewise.runtime.bitsets import words_for
from stagewise.runtime.team import Team
from stagewise.tree import frontier as orders
from stagewise.tree.frontier import COUNTS, Frontier, plant_root, split_next
from stagewise.tree.gain import Penalties
from stagewise.tree.nodes import NODE, Tree, enlarged
from stagewise.tree.quantize import Units
from stagewise.tree.rows import Rows
from stagewise.tree.sampling import column_counts
from stagewise.tree.search import find_splits, new_searcher
from stagewise.tree.settings import TreeSettings

_HISTOGRAM_BYTES = 2**26
_FEWEST_SLOTS, _MOST_SLOTS = 8, 1024
_SYMMETRIC_BYTES = 2**32


class Grower:
    """Grows one tree after another on the same rows, reusing its memory."""

    def __init__(self, rows: Rows, settings: TreeSettings, team: Team) -> None:
        self._rows, self._board = rows, team.board
        columns, cells = rows.binning.columns, rows.binning.cells
        self._frontier = _new_frontier(settings, rows.count, cells)
        slots = len(self._frontier.free_slots)
        self._is_symmetric = settings.growth == "symmetric"
        self._histograms = np.empty((1, slots, cells), np.int64)
        groups = 1 if self._is_symmetric else slots
        self._searcher = new_searcher(columns, column_counts(len(columns), settings), groups, team.threads)
        set_words = words_for(columns["bins"][columns["categorical"]].max(initial=0))
        self._tree = Tree(np.zeros(3, NODE), np.zeros((3, set_words), np.uint32))

    def grow(self, units: Units, penalties: Penalties, key: int) -> Tree:
        """Grow a tree on the rows just planted. The result is valid until the next one is grown."""
        if len(self._histograms) < units.planes:
            self._histograms = np.empty((units.planes, *self._histograms.shape[1:]), np.int64)
        histograms = self._histograms[: units.planes]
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

    slots = batch = max_leaves + 1
    if settings.growth == "symmetric":
        order = orders.SYMMETRIC
        slots = min(slots, (1 << min(max_depth - 1, 32)) + 1)
        if 8 * cells * slots > _SYMMETRIC_BYTES:
            raise ValueError(
                f"A symmetric tree of depth {max_depth} needs {8 * cells * slots / 2**30:.0f} GB of "
                f"histograms, and the limit is {_SYMMETRIC_BYTES >> 30} GB. Lower max_depth or max_bin."
            )
    else:
        # If the limit on leaves cannot bind, every worthwhile split is made, and the order does not matter.
        is_limited = max_leaves < full_leaves
        order = (
            (orders.BEST_FIRST if settings.growth == "leafwise" else orders.LEVEL_BY_LEVEL)
            if is_limited
            else orders.ANY_ORDER
        )
        affordable = min(max(_HISTOGRAM_BYTES // (8 * max(cells, 1)), _FEWEST_SLOTS), _MOST_SLOTS)
        if affordable < slots:
            slots, batch = affordable, affordable // _FEWEST_SLOTS
        if order == orders.BEST_FIRST:
            batch = 1
    waiting, searching, free_slots = (np.empty(size, np.int32) for size in (max_leaves + 1, slots, slots))
    return Frontier(np.zeros(1, COUNTS), waiting, searching, free_slots, order, max_depth, max_leaves, batch)
