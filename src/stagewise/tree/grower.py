"""Growing one tree from histograms, as in XGBoost (Chen and Guestrin, 2016) and LightGBM (Ke et al., 2017).

`grow_tree` is the only growth loop. For rows in memory it is compiled, with `CpuGrower`'s steps. A GPU and a
cluster run it from Python, with steps of their own. `reference.py` grows the same trees in plain NumPy.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from stagewise.data.binned import BinnedTable
from stagewise.data.binning import Binning
from stagewise.runtime.jit import Array, inline_methods, kernel
from stagewise.tree.gain import SplitParams
from stagewise.tree.histogram import HistogramBuilder, build_histograms
from stagewise.tree.nodes import NodeRange, Tree, enlarged, new_tree
from stagewise.tree.params import TreeParams
from stagewise.tree.partition import RowPartition, partition_rows
from stagewise.tree.quantization import Quantization
from stagewise.tree.split_queue import (
    PoolLimits,
    SplitQueue,
    new_nodes,
    new_split_queue,
    split_next,
    start_root_kernel,
)
from stagewise.tree.splitting import CELLS_PER_TASK, Splitter, find_splits, new_splitter


class TreeGrower(Protocol):
    """Each step works on a batch of nodes. The `SplitQueue` says which, and so sets the order of growth."""

    def is_growing(self) -> bool: ...

    def partition_rows(self) -> None:
        """Share the rows of each node that has just split between its two children."""

    def build_histograms(self) -> None:
        """Sum the gradients and Hessians of the smaller child's rows, by feature and bin."""

    def find_splits(self) -> None:
        """Get the larger child's histogram by subtraction, and find each child's best split."""

    def split_next(self) -> None:
        """Take the next leaves from the queue, and give them children."""


def grow_tree(grower: TreeGrower) -> None:
    while grower.is_growing():
        grower.partition_rows()
        grower.build_histograms()
        grower.find_splits()
        grower.split_next()


@inline_methods
class CpuGrower(NamedTuple):
    """All that the compiled loop needs. On a small table, calling each step from Python would cost more."""

    job_queue: Array
    tree: Tree
    queue: SplitQueue
    histograms: Array
    splitter: Splitter
    split_params: SplitParams
    binned: BinnedTable
    partition: RowPartition
    builder: HistogramBuilder

    def is_growing(self) -> bool:
        """Compiled code does not allocate, so the loop also pauses when the tree needs more room."""
        counts = self.queue.counts[0]
        return counts.first_new < counts.nodes and 2 * counts.nodes < len(self.tree.nodes)

    def partition_rows(self) -> None:
        new = new_nodes(self.queue)
        if new.start > 0:
            partition_rows(
                self.job_queue, new, self.tree, self.splitter.features, self.binned, self.partition
            )

    def build_histograms(self) -> None:
        new = new_nodes(self.queue)
        build_histograms(
            self.job_queue, new, self.tree.nodes, self.builder, self.binned, self.partition, self.histograms
        )

    def find_splits(self) -> None:
        find_splits(self.job_queue, self.queue, self.tree, self.histograms, self.splitter, self.split_params)

    def split_next(self) -> None:
        split_next(self.tree.nodes, self.queue)


grow_tree_on_cpu = kernel(grow_tree)


class TreeMemory:
    """The nodes, the queue and the pool of histograms, which one tree after another reuses."""

    def __init__(
        self,
        params: TreeParams,
        binning: Binning,
        n_rows: int,
        threads: int,
        budget: PoolLimits,
        n_classes: int = 1,
    ) -> None:
        """Only AdaBoost's trees have `n_classes` histograms for each node."""
        self.queue = new_split_queue(params, n_rows, binning.cells * n_classes, budget)
        slots = len(self.queue.free_slots)
        feature_blocks = threads * math.ceil(binning.cells / (threads * CELLS_PER_TASK))
        self.splitter = new_splitter(binning.features, params, self.queue, feature_blocks, threads)
        self.tree = new_tree(binning.features, 3)
        self._n_classes = n_classes
        self._pool = np.empty((0, slots, binning.cells), np.int64)

    def start_tree(self, quantization: Quantization, seed: int) -> None:
        channels = quantization.words_per_bin * self._n_classes
        if len(self._pool) < channels:
            self._pool = np.empty((channels, *self._pool.shape[1:]), np.int64)
        self.histograms = self._pool[:channels]
        start_root_kernel(
            self.tree.nodes, self.queue, seed, quantization.sum_gradient, quantization.sum_hessian
        )

    def new_nodes(self) -> NodeRange:
        """Those that have no rows yet. The tree is given room for every leaf to split."""
        counts = self.queue.counts
        new = NodeRange(counts["first_new"].item(), counts["nodes"].item())
        if len(self.tree.nodes) <= 2 * new.stop:
            self.tree = Tree(*(enlarged(array, 4 * new.stop) for array in self.tree))
        return new

    def is_growing(self) -> bool:
        new = self.new_nodes()
        return new.start < new.stop

    def grown_tree(self) -> Tree:
        """Valid until the next tree is started."""
        n_nodes = self.queue.counts["nodes"][0]
        return Tree(self.tree.nodes[:n_nodes], self.tree.right_sets[:n_nodes])
