"""The one grower. It sees nodes, histograms and splits; the rows are behind a bench."""

from typing import Protocol

from stagewise.tree.gain import Penalties
from stagewise.tree.nodes import Tree
from stagewise.tree.quantize import Units


class Bench(Protocol):
    """Where a tree is while it grows, with its frontier and histograms: in this process, or on a GPU."""

    def plant_root(self, units: Units, penalties: Penalties, key: int) -> None: ...

    def is_growing(self) -> bool:
        """May be True for too long, since the three moves do nothing to a finished tree."""

    def descend(self) -> None:
        """Move the rows into the newest nodes, and build their histograms."""

    def find_splits(self) -> None: ...

    def split_next(self) -> None:
        """Give the next batch of leaves their children."""

    def advance(self) -> None:
        """Make the three moves. A bench may make them several times over."""
        self.descend()
        self.find_splits()
        self.split_next()

    def tree(self) -> Tree:
        """Valid until the next root is planted."""


def grow(bench: Bench, units: Units, penalties: Penalties, key: int) -> Tree:
    """Grow a tree on the rows just planted."""
    bench.plant_root(units, penalties, key)
    while bench.is_growing():
        bench.advance()
    return bench.tree()
