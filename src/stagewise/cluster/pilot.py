"""Of two siblings only the smaller's histogram is built, and every shard must build the same one.

Asking them which that is would cost a round trip, so a few thousand rows' bins decide it here. A wrong
guess costs a little time and changes nothing else.
"""

import numpy as np

from stagewise.cluster.arrays import ShardedArray
from stagewise.data.binned import Binned, joined_bins
from stagewise.data.binning import Binning
from stagewise.runtime.team import Team
from stagewise.tree.nodes import NO_SLOT, Tree, enlarged
from stagewise.tree.partition import LOOK_AHEAD, Layout, split_rows


class Pilot:
    def __init__(self, binning: Binning, few_rows: ShardedArray) -> None:
        self._binned = joined_bins(list(few_rows.numbering.ask(Binned._make, few_rows)))
        self._columns, self._board, rows = binning.columns, Team(1).board, len(few_rows)
        self._layout = Layout(
            shard_starts=np.array([0, rows]),
            order=np.zeros(rows + LOOK_AHEAD, np.uint32),
            runs=np.array([[[0, rows]]]),
            spare=np.empty((1, rows + 32), np.uint32),
        )
        self._layout.order[:rows] = np.arange(rows)

    def choose_smaller(self, tree: Tree, first: int, stop: int) -> None:
        """As `histograms.build_the_smaller`, for the new nodes."""
        if first == 0:
            self._layout.order[: self._layout.shard_starts[1]].sort()
            return
        if self._layout.runs.shape[1] < stop:
            self._layout = self._layout._replace(runs=enlarged(self._layout.runs, 2 * stop, axis=1))
        split_rows(self._board, first, stop, tree, self._columns, self._binned, self._layout)
        runs, slots, subtracts = self._layout.runs[0, first:stop], tree.nodes["slot"], tree.nodes["subtract"]
        rows = runs[:, 1] - runs[:, 0]
        is_swapped = (rows[1::2] < rows[::2]) & (subtracts[first + 1 : stop : 2] != NO_SLOT)
        left = first + 2 * np.flatnonzero(is_swapped)
        slots[left], slots[left + 1] = slots[left + 1], slots[left]
        subtracts[left], subtracts[left + 1] = slots[left + 1], NO_SLOT
