"""The grower's moves, repeated in compiled code. On a small table the calls cost more than the moves."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stagewise.data.binned import Binned
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.tree import frontier, histograms, partition, search
from stagewise.tree.bench import LocalBench
from stagewise.tree.gain import Penalties
from stagewise.tree.nodes import Tree

split_rows, build_histograms, find_splits, split_next = (
    inline(move.py_func)  # type: ignore[union-attr]
    for move in (partition.split_rows, histograms.build_histograms, search.find_splits, frontier.split_next)
)


class Planted(NamedTuple):
    """Rows in this process's memory, ready for a tree."""

    binned: Binned
    layout: partition.Layout
    builder: histograms.Builder
    words: Array


class OneCallBench(LocalBench):
    def __init__(self, planted: Callable[[Tree, Array], Planted], *arguments: Any) -> None:
        """`planted` makes room for the tree's nodes and histograms."""
        super().__init__(*arguments)
        self._planted = planted

    def advance(self) -> None:
        self._make_room()
        tree, cells = self._tree, self._histograms
        self._first, self._stop, self._searching = _advance(
            self._board,
            self._planted(tree, cells),
            tree,
            self._frontier,
            cells,
            self._searcher,
            self._penalties,
        )


@kernel
def _advance(
    board: Array,
    rows: Planted,
    tree: Tree,
    leaves: frontier.Frontier,
    cells: Array,
    searcher: search.Searcher,
    penalties: Penalties,
) -> tuple[int, int, int]:
    """Go on until the tree is finished, or needs more room."""
    counts, (binned, layout, builder, words) = leaves.counts[0], rows
    while counts.first_new < counts.nodes and 2 * counts.nodes < len(tree.nodes):
        first, stop = counts.first_new, counts.nodes
        if first > 0:
            split_rows(board, first, stop, tree, searcher.columns, binned, layout)
        build_histograms(board, first, stop, tree.nodes, builder, binned, layout, words, cells)
        if counts.searching:
            size = counts.searching if leaves.order == frontier.SYMMETRIC else 1
            find_splits(board, leaves.searching[: counts.searching], size, tree, cells, searcher, penalties)
        split_next(tree.nodes, leaves)
    return counts.first_new, counts.nodes, counts.searching
