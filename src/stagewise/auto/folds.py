"""Which rows to hold out."""

import numpy as np

from stagewise.learners.base import random_key
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array

_PARTS, _PARTS_IF_MANY, _MANY_ROWS = 5, 10, 100_000
_ENOUGH_HELD_OUT = 3000


def held_out_rows(rows: int, classes: Array | None, share: float, key: int, part: int = 0) -> Array:
    """A mask of a random share of the rows, with every class spread evenly.

    The parts of one key do not overlap. The only row of its class is in none.
    """
    lots = row_lots(key, rows)
    order = np.argsort(lots, kind="stable") if classes is None else np.lexsort((lots, classes))
    steps = np.floor((np.arange(rows + 1) + part) * share + 1e-9)
    held_out = np.empty(rows, bool)
    held_out[order] = np.diff(steps) > 0
    return held_out if classes is None else held_out & (np.bincount(classes)[classes] > 1)


def holdouts(rows: int, classes: Array | None, seed: int) -> list[tuple[Array, Array]]:
    """(Training rows, held-out rows): one split, or on a small table several, whose losses are averaged."""
    parts = _PARTS_IF_MANY if rows >= _MANY_ROWS else _PARTS
    count, key = min(parts, -(-_ENOUGH_HELD_OUT * parts // rows)), random_key("holdout", seed)
    masks = [held_out_rows(rows, classes, 1 / parts, key, part) for part in range(count)]
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks if mask.any() and not mask.all()]
