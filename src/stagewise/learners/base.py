"""What the loop and the step rules need of a learner."""

import hashlib
from collections.abc import Callable
from typing import Any, Protocol

from stagewise.model.model import Terms
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array
from stagewise.tree.rows import LocalRows


class Fitted(Protocol):
    """One fitted learner, on its way to becoming a term."""

    output: int

    def values(self) -> Array:
        """What it would add to each training row's score."""

    def scale(self, factor: float) -> None: ...

    def add_to(self, rows: LocalRows) -> None: ...

    def terms(self) -> list[Any]: ...


class Learner(Protocol):
    """Prepared once for a set of rows, and fitted often."""

    @property
    def assemble(self) -> Callable[[list[Any]], Terms]:
        """Puts its terms together. It holds no rows, so that it may outlive them."""

    def fit(self, round_number: int, output: int) -> Any: ...


def random_key(*purpose: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(purpose).encode(), digest_size=7).digest())


class RowSampler:
    """Which rows each round is fitted to. Newton trees take any `Rows`, and other learners `LocalRows`."""

    def __init__(self, rows: Any, share: float, seed: int) -> None:
        self.rows, self.share, self.seed = rows, share, seed
        self.reweighted: Array | None = None  # AdaBoost.R2's weights, in place of the rows' own

    def key(self, round_number: int) -> int:
        return random_key("rows", self.seed, round_number)

    def weights(self, round_number: int) -> Array:
        """Zero for the rows that the round leaves out, unless that is all of them."""
        weights = self.rows.fit.every_weight() if self.reweighted is None else self.reweighted
        if self.share == 1:
            return weights
        sampled = weights * (row_lots(self.key(round_number), self.rows.count) < self.share)
        return sampled if sampled.any() else weights
