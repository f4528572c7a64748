"""A growing tree in this process's memory."""

from collections.abc import Callable

import numpy as np

from stagewise.data.binning import Binning
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.frontier import SYMMETRIC, Budget, new_frontier, plant_root, split_next
from stagewise.tree.gain import Penalties
from stagewise.tree.grower import Bench
from stagewise.tree.nodes import Tree, enlarged, new_tree
from stagewise.tree.quantize import Units
from stagewise.tree.search import find_splits, new_searcher
from stagewise.tree.settings import TreeSettings

_BUDGET = Budget(histogram_bytes=2**26, slots_per_split=8, largest_batch=16)
_CELLS_PER_BLOCK = 2**13
# Moves rows into the new nodes `first` to `stop`, counts them, and fills those nodes' slots in the
# histograms. Of two siblings it may swap which is built and which is left to subtraction.
Descent = Callable[[Tree, int, int, Array], None]


class LocalBench(Bench):
    """Holds one tree after another, reusing its memory."""

    def __init__(
        self,
        descend: Descent,
        rows: int,
        binning: Binning,
        settings: TreeSettings,
        team: Team,
        outputs: int,
        budget: Budget | None = None,
    ) -> None:
        budget = budget or _BUDGET
        self._descend, self._board, self._outputs = descend, team.board, outputs
        self._frontier = new_frontier(settings, rows, binning.cells * outputs, budget)
        slots, threads = len(self._frontier.free_slots), team.threads
        self._all_planes = np.empty((1, slots, binning.cells), np.int64)
        self._is_symmetric = self._frontier.order == SYMMETRIC
        blocks = threads * -(-binning.cells // (threads * _CELLS_PER_BLOCK))
        groups = 1 if self._is_symmetric else slots
        self._searcher = new_searcher(binning.columns, settings, groups, blocks, threads)
        self._tree = new_tree(binning.columns, 3)

    def plant_root(self, units: Units, penalties: Penalties, key: int) -> None:
        planes = units.planes * self._outputs
        if len(self._all_planes) < planes:
            self._all_planes = np.empty((planes, *self._all_planes.shape[1:]), np.int64)
        self._histograms, self._penalties = self._all_planes[:planes], penalties
        plant_root(self._tree.nodes, self._frontier, key, units.gradient, units.hessian)
        self._first, self._stop, self._searching = 0, 1, 1

    def is_growing(self) -> bool:
        return self._first < self._stop

    def _make_room(self) -> None:
        if len(self._tree.nodes) <= 2 * self._stop:  # make room for every leaf to split
            self._tree = Tree(*(enlarged(array, 4 * self._stop) for array in self._tree))

    def descend(self) -> None:
        self._make_room()
        self._descend(self._tree, self._first, self._stop, self._histograms)

    def find_splits(self) -> None:
        if self._searching:
            leaves = self._frontier.searching[: self._searching]
            size = self._searching if self._is_symmetric else 1
            find_splits(
                self._board, leaves, size, self._tree, self._histograms, self._searcher, self._penalties
            )

    def split_next(self) -> None:
        self._first, (self._stop, self._searching) = self._stop, split_next(self._tree.nodes, self._frontier)

    def tree(self) -> Tree:
        return Tree(self._tree.nodes[: self._stop], self._tree.right_sets[: self._stop])
