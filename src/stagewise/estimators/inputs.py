"""The arguments of `fit`, checked before any work."""

from typing import Any, NamedTuple

import numpy as np

from stagewise.data.table import Table, open_table
from stagewise.data.targets import read_vector, read_weights
from stagewise.runtime.jit import Array

_MOST_ROWS = 2**31 - 1


class Inputs(NamedTuple):
    table: Table
    target: Array
    weights: Array | None


def read_inputs(X: Any, y: Any, weights: Any, suffix: str = "") -> Inputs:
    """Rows of weight zero are dropped here, so that nothing in them can matter."""
    table = open_table(X, f"X{suffix}")
    if not 0 < table.rows <= _MOST_ROWS:
        raise ValueError(
            f"X{suffix} has {table.rows or 'no'} rows (samples); it must have from 1 to {_MOST_ROWS:,}."
        )
    target = read_vector(y, f"y{suffix}", table.rows)
    weights = read_weights(weights, f"sample_weight{suffix}", table.rows)
    if weights is None or weights.all():
        return Inputs(table, target, weights)
    kept = np.flatnonzero(weights)
    return Inputs(table.take(kept), target[kept], weights[kept])


def read_validation(X_val: Any, y_val: Any, weights: Any) -> Inputs | None:
    if X_val is not None:
        return read_inputs(X_val, y_val, weights, "_val")
    if y_val is not None or weights is not None:
        raise ValueError("y_val and sample_weight_val need X_val too.")
    return None
