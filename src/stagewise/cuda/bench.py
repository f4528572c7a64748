"""A growing tree on the GPU. Its frontier and its search are the CPU's own functions.

Every kernel reads from the frontier what there is to do, so the host queues a tree's moves without
waiting for any, and looks only when the tree should be finished.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stagewise.cuda.binned import DeviceBinned
from stagewise.cuda.block import blocks_of, meet, threads_of
from stagewise.cuda.dialect import cuda
from stagewise.cuda.histograms import (
    Builder,
    build_panels,
    build_tiles,
    clear_histograms,
    count_rows,
    fill_zero_bins,
)
from stagewise.cuda.launch import Kernel, device_kernel, resident_blocks
from stagewise.cuda.memory import empty, fetch, to_device
from stagewise.cuda.partition import LEFTS, LIST, RUN_FIELDS, START, STOP, Layout, plan_chunks, split_rows
from stagewise.data.binning import Binning
from stagewise.runtime.jit import Array, inline
from stagewise.tree.frontier import (
    BEST_FIRST,
    SYMMETRIC,
    Budget,
    Frontier,
    new_frontier,
    plant_root,
    split_next,
)
from stagewise.tree.gain import Penalties
from stagewise.tree.grower import Bench
from stagewise.tree.nodes import Tree, enlarged, new_tree
from stagewise.tree.quantize import Units
from stagewise.tree.search import Groups, Searcher, new_searcher, sample_group, search_block, settle_group
from stagewise.tree.settings import TreeSettings

_BUDGET = Budget(histogram_bytes=2**30, slots_per_split=4, largest_batch=256)
_MOST_BLIND_STEPS, _COLUMN_BLOCKS, _SCANNER_BYTES = 32, 64, 2**28


class Planted(NamedTuple):
    """What the rows lend to a bench."""

    binned: DeviceBinned
    lists: Any
    root_run: Any  # the sampled rows are its left ones
    words: Callable[[int], Any]  # given the number of planes


class _Moves(NamedTuple):
    plant: Callable[..., None]
    descend: list[Callable[[], None]]
    sample: Callable[[], None] | None
    search: list[Callable[[Penalties], None]]
    split_next: Callable[[], None]


class DeviceBench(Bench):
    def __init__(self, planted: Planted, binning: Binning, settings: TreeSettings) -> None:
        self._planted, self._binning = planted, binning
        frontier = new_frontier(settings, planted.lists.shape[1], binning.cells, _BUDGET)
        groups = 1 if frontier.order == SYMMETRIC else len(frontier.free_slots)
        scanner_bytes = 48 * binning.columns["bins"].max(initial=1)
        self._scanners = min(resident_blocks(_search), max(1, _SCANNER_BYTES // scanner_bytes))
        self._searcher = to_device(
            new_searcher(binning.columns, settings, groups, _COLUMN_BLOCKS, self._scanners)
        )
        self._frontier = to_device(frontier)
        steps = frontier.max_leaves - 1 if frontier.order == BEST_FIRST else frontier.max_depth
        self._blind_steps = max(1, min(steps, _MOST_BLIND_STEPS))
        self._tree = to_device(new_tree(binning.columns, 1))
        self._layout = Layout(
            planted.lists, empty((1, RUN_FIELDS), np.int64), empty(2 * frontier.batch, np.int64)
        )
        self._histograms = empty((0, 0, 0), np.int64)
        self._bound: dict[int, _Moves] = {}
        self._make_room(1)

    def plant_root(self, units: Units, penalties: Penalties, key: int) -> None:
        self._penalties, self._steps_left = penalties, self._blind_steps
        self._moves().plant(key, units.gradient, units.hessian)

    def is_growing(self) -> bool:
        if not self._steps_left:
            counts = fetch(self._frontier.counts)[0]
            self._nodes = int(counts["nodes"])
            is_full = self._nodes >= 2 * self._frontier.max_leaves - 1
            if is_full or not (counts["searching"] or counts["waiting"]):
                return False
            self._make_room(self._nodes)
            self._steps_left = self._blind_steps
        self._steps_left -= 1
        return True

    def descend(self) -> None:
        for launch in self._moves().descend:
            launch()

    def find_splits(self) -> None:
        moves = self._moves()
        if moves.sample:
            moves.sample()
        for launch in moves.search:
            launch(self._penalties)

    def split_next(self) -> None:
        self._moves().split_next()

    def tree(self) -> Tree:
        return Tree(*(fetch(array, self._nodes) for array in self._tree))

    def _make_room(self, nodes: int) -> None:
        """For all that the next blind steps could add."""
        frontier = self._frontier
        most = 2 * frontier.max_leaves
        if len(self._tree.nodes) < (needed := min(most, nodes + 2 * frontier.batch * self._blind_steps)):
            room = min(most, max(needed, 2 * len(self._tree.nodes)))
            *tree, runs = (
                to_device(enlarged(fetch(array), room)) for array in (*self._tree, self._layout.runs)
            )
            self._tree, self._layout = Tree(*tree), self._layout._replace(runs=runs)
            self._bound.clear()

    def _moves(self) -> _Moves:
        planes = self._penalties.planes
        if planes not in self._bound:
            if len(self._histograms) < planes:
                self._histograms = empty(
                    (planes, len(self._frontier.free_slots), self._binning.cells), np.int64
                )
                self._bound.clear()
            self._bound[planes] = self._bind(planes)
        return self._bound[planes]

    def _bind(self, planes: int) -> _Moves:
        frontier, tree, searcher, layout = self._frontier, self._tree, self._searcher, self._layout
        searching = frontier, tree, self._histograms[:planes], searcher
        groups = searcher.cuts.shape[1]
        return _Moves(
            _plant.on(1, frontier, tree.nodes, layout.runs, self._planted.root_run),
            self._bind_descent(planes),
            _sample.over(groups, frontier, tree.nodes, searcher) if len(searcher.allowed) else None,
            [_search.on(self._scanners, *searching), _settle.on(min(self._scanners, groups), *searching)],
            _split_next.on(1, frontier, tree.nodes, layout),
        )

    def _bind_descent(self, planes: int) -> list[Callable[[], None]]:
        binning, binned, layout, nodes = self._binning, self._planted.binned, self._layout, self._tree.nodes
        counts, histograms, rows = self._frontier.counts, self._histograms[:planes], layout.lists.shape[1]
        builder = Builder(
            counts,
            nodes,
            layout,
            binned,
            columns=to_device(binning.columns[binning.stored]),
            most_bins=int(binning.byte_columns()["bins"].max(initial=0)),
            fewest_rows=2 * build_tiles.threads,
            words=self._planted.words(planes),
            histograms=histograms,
        )
        builds: list[Callable[..., None]] = []
        if tiles := len(binned.by_row):
            builds.append(build_tiles.on(tiles * max(1, resident_blocks(build_tiles) // tiles), builder))
        if len(binned.entry_starts):
            builds += [build_panels.over(rows, builder), _everywhere(fill_zero_bins, builder)]
        return [
            _everywhere(split_rows, counts, self._tree, self._searcher.columns, binned, layout),
            count_rows.on(1, counts, nodes, layout),
            _everywhere(clear_histograms, counts, nodes, histograms),
            *(functools.partial(build, plane) for plane in range(planes) for build in builds),
        ]


def _everywhere(kernel: Kernel, *arguments: Any) -> Callable[..., None]:
    return kernel.on(resident_blocks(kernel), *arguments)


@device_kernel(threads=256)
def _plant(
    frontier: Frontier, nodes: Array, runs: Array, root_run: Array, key: int, gradient: int, hessian: int
) -> None:
    plant_root(nodes, frontier, key, gradient, hessian)
    runs[0, START], runs[0, STOP], runs[0, LIST] = 0, root_run[LEFTS], 0


@inline
def _groups(frontier: Frontier) -> tuple[Groups, int]:
    searching = frontier.counts[0].searching
    size = max(1, searching) if frontier.order == SYMMETRIC else 1
    return Groups(frontier.searching[:searching], size), searching // size


@device_kernel(threads=32)
def _sample(frontier: Frontier, nodes: Array, searcher: Searcher) -> None:
    groups, count = _groups(frontier)
    for index in threads_of(count):
        sample_group(np.int64(index), 0, groups, nodes, searcher)  # type: ignore[arg-type]


@device_kernel(threads=128, crowd=4)
def _search(
    frontier: Frontier, tree: Tree, histograms: Array, searcher: Searcher, penalties: Penalties
) -> None:
    groups, count = _groups(frontier)
    for task in blocks_of(len(searcher.cuts) * count):
        search_block(task, cuda.blockIdx.x, groups, tree.nodes, histograms, searcher, penalties)


@device_kernel(threads=128)
def _settle(
    frontier: Frontier, tree: Tree, histograms: Array, searcher: Searcher, penalties: Penalties
) -> None:
    groups, count = _groups(frontier)
    for index in blocks_of(count):
        settle_group(index, cuda.blockIdx.x, groups, tree, histograms, searcher, penalties)


@device_kernel(threads=split_rows.block_threads)  # since it counts that kernel's chunks
def _split_next(frontier: Frontier, nodes: Array, layout: Layout) -> None:
    if cuda.threadIdx.x == 0:
        split_next(nodes, frontier)
    meet()
    plan_chunks(nodes, frontier.counts[0], layout)
