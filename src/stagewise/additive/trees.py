"""Tables as trees. Each cell is a leaf, so an additive model predicts, saves and exports as any forest."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.additive.grids import Axis
from stagewise.data.binning import Binning
from stagewise.data.thresholds import last_rounding_to
from stagewise.model.editing import fill_splits
from stagewise.model.forest import MODEL_NODE, TreeTerm
from stagewise.runtime.bitsets import packed
from stagewise.runtime.jit import Array

_DATE_UNITS = (1, 60, 3600, 43_200, 86_400)  # in seconds
_MAX_DIGITS = 7  # a float32 holds no more


class TreeLayout(NamedTuple):
    """A table's tree, without its values."""

    nodes: Array
    right_sets: Array
    leaf_cells: Array  # in the order of the nodes

    def tree(self, effects: Array, weights: Array, output: int) -> TreeTerm:
        """From each cell's effect, and the weight of its rows."""
        nodes = self.nodes.copy()
        is_leaf = nodes["left"] == 0
        nodes["value"][is_leaf] = effects.ravel()[self.leaf_cells]
        nodes["weight"][is_leaf] = weights.ravel()[self.leaf_cells]
        fill_splits(nodes)
        return TreeTerm(nodes, self.right_sets, output)


def layout_of(axes: Sequence[Axis], binning: Binning, edges: Sequence[Array]) -> TreeLayout:
    """Each split halves a range of bands: those of the first axis, and then those of the second."""
    sizes = [axis.size for axis in axes]
    pending = collections.deque([[range(size) for size in sizes]])
    nodes = []
    right_sets = [np.empty(0, np.uint32)]
    leaf_cells = []
    n_splits = 0
    while pending:
        ranges = pending.popleft()
        which = next((index for index, bands in enumerate(ranges) if len(bands) > 1), None)
        if which is None:
            nodes.append((0.0, 0, 0, 0, 0, 0, False))
            leaf_cells.append(ranges[0][0] * sizes[1] + ranges[1][0] if len(sizes) > 1 else ranges[0][0])
            continue
        axis = axes[which]
        bands = ranges[which]
        threshold = 0.0
        left, right = bands[: len(bands) // 2], bands[len(bands) // 2 :]
        if not axis.is_ordered:
            right_sets.append(packed((axis.bands >= right.start) & (axis.bands < right.stop)))
        elif bands.start == 0:  # only a missing value goes right of infinity
            left, right = bands[1:], bands[:1]
            threshold = np.inf
        else:
            threshold = edges[axis.feature][axis.bands.searchsorted(right.start) - 2]
        nodes.append((threshold, 0, 0, 0, 2 * n_splits + 1, binning.features["column"][axis.feature], False))
        n_splits += 1
        pending += ([*ranges[:which], side, *ranges[which + 1 :]] for side in (left, right))
    return TreeLayout(np.array(nodes, MODEL_NODE), np.concatenate(right_sets), np.array(leaf_cells))


def round_edges(edges: Array, values: Array, is_date: bool) -> Array:
    """For people to read: each with the fewest digits that keep it clear of the training values beside it."""
    ordered = np.unique(values[np.isfinite(values)]).astype(float)
    above = ordered.searchsorted(edges, "right")
    is_inside = (above > 0) & (above < len(ordered))
    if not is_inside.any():
        return edges
    lows = ordered[np.maximum(above - 1, 0)]
    highs = ordered[np.minimum(above, len(ordered) - 1)]
    rounded = edges.copy()
    with np.errstate(all="ignore"):
        middles = lows / 2 + highs / 2
        magnitudes = np.floor(np.log10(np.maximum(np.abs(lows), np.abs(highs))))
        finest_first = (10.0 ** (magnitudes + 1 - digits) for digits in range(_MAX_DIGITS, 0, -1))
        for unit in _DATE_UNITS if is_date else finest_first:
            trial = np.round(middles / unit) * unit
            if not is_date:  # like any other threshold, it lies where rounding to float32 changes
                trial = last_rounding_to(trial.astype(np.float32))
            is_clear = is_inside & (np.abs(trial - middles) < 0.45 * (highs - lows))
            rounded[is_clear] = trial[is_clear]
    return rounded
