"""Which rows to hold out."""

import numpy as np

from stagewise.learners.trees import random_key
from stagewise.runtime.hashing import row_lots
from stagewise.runtime.jit import Array

_PARTS, _PARTS_IF_MANY, _MANY_ROWS = 5, 10, 100_000
_ENOUGH_HELD_OUT = 3000


def deal(rows: int, classes: Array | None, parts: int, key: int) -> Array:
    """Each row's part, with every class spread evenly. The only row of its class is in none: -1."""
    lots = row_lots(key, rows)
    order = np.argsort(lots, kind="stable") if classes is None else np.lexsort((lots, classes))
    dealt = np.empty(rows, np.int64)
    dealt[order] = np.arange(rows) % parts
    if classes is not None:
        dealt[np.bincount(classes)[classes] == 1] = -1
    return dealt


def holdouts(rows: int, classes: Array | None, seed: int) -> list[tuple[Array, Array]]:
    """(Training rows, held-out rows): one split, or on a small table several, whose losses are averaged."""
    parts = _PARTS_IF_MANY if rows >= _MANY_ROWS else _PARTS
    dealt = deal(rows, classes, parts, random_key("holdout", seed))
    count = min(parts, -(-_ENOUGH_HELD_OUT * parts // rows))
    splits = [(np.flatnonzero(dealt != part), np.flatnonzero(dealt == part)) for part in range(count)]
    return [(train, held_out) for train, held_out in splits if len(train) and len(held_out)]
