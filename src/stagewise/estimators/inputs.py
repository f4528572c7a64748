"""The arguments of `fit`, checked before any work."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.table import Table, open_table
from stagewise.data.targets import read_columns, read_vector, read_weights
from stagewise.estimators.alignment import in_column_order, warn_of_other_row_order
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded
from stagewise.tree.quantize import MOST_ROWS

_MOST_ROWS_TOGETHER = 2**31 - 1


class Given(NamedTuple):
    """As the caller passed them."""

    X: Any
    y: Any
    weights: Any
    others: Mapping[str, Any]  # with a value for each row, or None; by their names in training

    def aligned(self, target_columns: list[str] | None, y_name: str, suffix: str = "") -> "Given":
        """With the columns of the target and the offset matched to the model's by name."""
        arguments = {y_name: self.y, "sample_weight": self.weights, **self.others}
        warn_of_other_row_order(self.X, {name + suffix: values for name, values in arguments.items()})
        offset = in_column_order(self.others.get("offset"), target_columns, f"offset{suffix}")
        y = in_column_order(self.y, target_columns, y_name + suffix)
        return self._replace(y=y, others={**self.others, "offset": offset})


class Inputs(NamedTuple):
    table: Table
    target: Array
    weights: Array | None
    others: dict[str, Array]
    suffix: str  # of the arguments' names


def read_inputs(given: Given, y_name: str, takes_columns: bool, suffix: str = "") -> Inputs:
    """Rows of weight zero are dropped here, so that nothing in them can matter."""
    table = open_table(given.X, f"X{suffix}")
    most = MOST_ROWS if isinstance(table, Sharded) else _MOST_ROWS_TOGETHER
    if not 0 < table.rows <= most:
        raise ValueError(
            f"X{suffix} has {table.rows or 'no'} rows (samples); it must have from 1 to {most:,}."
        )
    target = (read_columns if takes_columns else read_vector)(given.y, y_name + suffix, table.rows)
    weights = read_weights(given.weights, f"sample_weight{suffix}", table.rows)
    others = {
        name: (read_columns if name == "offset" else read_vector)(values, name + suffix, table.rows)
        for name, values in given.others.items()
        if values is not None
    }
    if weights is None or weights.all():
        return Inputs(table, target, weights, others, suffix)
    kept = np.flatnonzero(weights)
    others = {name: values[kept] for name, values in others.items()}
    return Inputs(table.take(kept), target[kept], weights[kept], others, suffix)


def read_validation(given: Given, training: Inputs, y_name: str, takes_columns: bool) -> Inputs | None:
    if given.X is None:
        for name, values in {y_name: given.y, "sample_weight": given.weights, **given.others}.items():
            if values is not None:
                raise ValueError(f"{name}_val needs X_val too.")
        return None
    for name, values in given.others.items():
        if (values is None) == (name in training.others):
            raise ValueError(f"With X_val, pass both {name} and {name}_val, or neither.")
    held_out = read_inputs(given, y_name, takes_columns, "_val")
    if held_out.target.shape[1:] != training.target.shape[1:]:
        raise ValueError(
            f"y_val has shape {held_out.target.shape}, which does not match y's {training.target.shape}."
        )
    return held_out
