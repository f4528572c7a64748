"""Growing a tree on the GPU. The split queue and the split search are the CPU's own functions.

Every kernel reads from the split queue what there is to do. So the host launches many steps of growth
without waiting for any, and reads the queue back only when the tree should be finished.
"""

from typing import NamedTuple

import numpy as np

from stagewise.backends.cuda.binned import DeviceBinned
from stagewise.backends.cuda.block import blocks_of, threads_of
from stagewise.backends.cuda.derivatives import Quantizer
from stagewise.backends.cuda.dialect import cuda
from stagewise.backends.cuda.histograms import HistogramBuilder, histogram_launches
from stagewise.backends.cuda.launch import Launch, device_kernel, resident_blocks
from stagewise.backends.cuda.memory import empty, fetch, to_device
from stagewise.backends.cuda.partition import (
    BUFFER,
    N_LEFT,
    RANGE_FIELDS,
    START,
    STOP,
    RowPartition,
    partition_rows,
    plan_chunks,
)
from stagewise.dataset import Dataset
from stagewise.runtime.jit import Array
from stagewise.tree.gain import SplitParams
from stagewise.tree.grower import grow_tree
from stagewise.tree.nodes import Tree, enlarged, new_tree
from stagewise.tree.params import TreeParams
from stagewise.tree.quantization import Quantization
from stagewise.tree.split_queue import (
    BEST_FIRST,
    PoolLimits,
    SplitQueue,
    new_split_queue,
    split_next,
    start_root,
)
from stagewise.tree.splitting import (
    Splitter,
    features_of_task,
    members_of,
    new_splitter,
    prepare_feature,
    record_best_split,
    sample_features,
    search_features,
    searched_groups,
)

_BUDGET = PoolLimits(histogram_bytes=2**30, slots_per_split=4, max_batch=256)
_MAX_STEPS_PER_SYNC = 32  # steps of growth that the host launches before it waits for them
_FEATURE_BLOCKS = 64
_SCANNER_BYTES = 2**28


class _Launches(NamedTuple):
    """The kernels of each step, bound to the grower's arrays."""

    start_root: Launch
    partition_rows: Launch
    build_histograms: list[Launch]
    sample_features: Launch | None
    find_splits: list[Launch]
    split_next: Launch


class CudaGrower:
    """A `TreeGrower`. It may go on for too long, since its steps do nothing to a finished tree."""

    def __init__(self, dataset: Dataset, quantizer: Quantizer, params: TreeParams) -> None:
        assert isinstance(dataset.binned, DeviceBinned)
        self._binned = dataset.binned
        self._binning = binning = dataset.binning
        self._quantizer = quantizer
        queue = new_split_queue(params, dataset.n_rows, binning.cells, _BUDGET)
        scanner_bytes = 48 * binning.features["bins"].max(initial=1)
        self._scanners = min(resident_blocks(_search), max(1, _SCANNER_BYTES // scanner_bytes))
        splitter = new_splitter(binning.features, params, queue, _FEATURE_BLOCKS, self._scanners)
        self._splitter = to_device(splitter)
        self._queue = to_device(queue)
        steps = queue.max_leaves - 1 if queue.order == BEST_FIRST else queue.max_depth
        self._steps_per_sync = max(1, min(steps, _MAX_STEPS_PER_SYNC))
        self._tree = to_device(new_tree(binning.features, 1))
        node_ranges = empty((1, RANGE_FIELDS), np.int64)
        self._partition = RowPartition(quantizer.row_orders, node_ranges, empty(2 * queue.batch, np.int64))
        self._pool = empty((0, len(queue.free_slots), binning.cells), np.int64)
        self._n_nodes = 0
        self._bound: dict[int, _Launches] = {}  # by the number of channels

    def grow(self, quantization: Quantization, split_params: SplitParams, seed: int) -> Tree:
        self._split_params = split_params
        self._prepare_steps(1)
        self._launches.start_root(seed, quantization.sum_gradient, quantization.sum_hessian)
        grow_tree(self)
        return Tree(*(fetch(array, self._n_nodes) for array in self._tree))

    def is_growing(self) -> bool:
        if not self._steps_left:
            counts = fetch(self._queue.counts)[0]
            self._n_nodes = int(counts["nodes"])
            is_full = self._n_nodes >= 2 * self._queue.max_leaves - 1
            if is_full or not (counts["searching"] or counts["waiting"]):
                return False
            self._prepare_steps(self._n_nodes)
        self._steps_left -= 1
        return True

    def partition_rows(self) -> None:
        self._launches.partition_rows()

    def build_histograms(self) -> None:
        for launch in self._launches.build_histograms:
            launch()

    def find_splits(self) -> None:
        if self._launches.sample_features:
            self._launches.sample_features()
        for launch in self._launches.find_splits:
            launch(self._split_params)

    def split_next(self) -> None:
        self._launches.split_next()

    def _prepare_steps(self, n_nodes: int) -> None:
        """Make room for all that the steps up to the next wait could add, and bind their kernels."""
        self._steps_left = self._steps_per_sync
        max_nodes = 2 * self._queue.max_leaves
        needed = min(max_nodes, n_nodes + 2 * self._queue.batch * self._steps_per_sync)
        if len(self._tree.nodes) < needed:
            room = min(max_nodes, max(needed, 2 * len(self._tree.nodes)))
            self._tree = Tree(*(to_device(enlarged(fetch(array), room)) for array in self._tree))
            node_ranges = to_device(enlarged(fetch(self._partition.node_ranges), room))
            self._partition = self._partition._replace(node_ranges=node_ranges)
            self._bound.clear()
        channels = self._split_params.words_per_bin
        if len(self._pool) < channels:
            self._pool = empty((channels, *self._pool.shape[1:]), np.int64)
            self._bound.clear()
        self._launches = self._bound[channels] = self._bound.get(channels) or self._bind(channels)

    def _bind(self, channels: int) -> _Launches:
        queue = self._queue
        tree = self._tree
        splitter = self._splitter
        partition = self._partition
        search = (queue, tree, self._pool[:channels], splitter)
        groups = splitter.candidates.shape[1]
        return _Launches(
            _start_root.on(1, queue, tree.nodes, partition.node_ranges, self._quantizer.root_range),
            partition_rows.everywhere(queue.counts, tree, splitter.features, self._binned, partition),
            histogram_launches(self._builder(channels)),
            _sample.over(groups, queue, tree.nodes, splitter) if len(splitter.allowed) else None,
            [_search.on(self._scanners, *search), _record.on(min(self._scanners, groups), *search)],
            _split_next.on(1, queue, tree.nodes, partition),
        )

    def _builder(self, channels: int) -> HistogramBuilder:
        return HistogramBuilder(
            self._queue.counts,
            self._tree.nodes,
            self._partition,
            self._binned,
            features=to_device(self._binning.features[self._binning.stored]),
            max_bins=int(self._binning.dense_features()["bins"].max(initial=0)),
            packed_gradients=self._quantizer.packed_gradients(channels),
            histograms=self._pool[:channels],
        )


@device_kernel(threads=256)
def _start_root(
    queue: SplitQueue, nodes: Array, ranges: Array, root_range: Array, seed: int, gradient: int, hessian: int
) -> None:
    start_root(nodes, queue, seed, gradient, hessian)
    ranges[0, START] = 0
    ranges[0, STOP] = root_range[N_LEFT]
    ranges[0, BUFFER] = 0


@device_kernel(threads=32)
def _sample(queue: SplitQueue, nodes: Array, splitter: Splitter) -> None:
    groups, count = searched_groups(queue)
    for index in threads_of(count):
        sample_features(np.int64(index), 0, groups, nodes, splitter)  # type: ignore[arg-type]


@device_kernel(threads=128, crowd=4)
def _search(
    queue: SplitQueue, tree: Tree, histograms: Array, splitter: Splitter, split_params: SplitParams
) -> None:
    groups, count = searched_groups(queue)
    blocks = len(splitter.candidates)
    for task in blocks_of(blocks * count):
        index, _, start, stop = features_of_task(task, blocks, groups, len(splitter.features))
        group = groups.leaves[members_of(groups, index)]
        for position in range(start, stop):  # there is no screen here
            is_open = prepare_feature(index, position, group, tree.nodes, histograms, splitter, split_params)
            splitter.bounds[index, position] = np.inf if is_open else 0.0
        search_features(task, cuda.blockIdx.x, blocks, groups, tree.nodes, histograms, splitter, split_params)


@device_kernel(threads=128)
def _record(
    queue: SplitQueue, tree: Tree, histograms: Array, splitter: Splitter, split_params: SplitParams
) -> None:
    groups, count = searched_groups(queue)
    for index in blocks_of(count):
        record_best_split(
            index, cuda.blockIdx.x, len(splitter.candidates), groups, tree, histograms, splitter, split_params
        )


@device_kernel(threads=partition_rows.block_threads)  # since it counts that kernel's chunks
def _split_next(queue: SplitQueue, nodes: Array, partition: RowPartition) -> None:
    if cuda.threadIdx.x == 0:
        split_next(nodes, queue)
    cuda.syncthreads()
    plan_chunks(nodes, queue.counts[0], partition)
