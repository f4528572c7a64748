"""From the caller's table to a fitted model's raw scores, [row, output]."""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.cluster.access import is_partitioned
from stagewise.cuda.access import gpu_adder
from stagewise.data.resident import is_on_gpu, to_host
from stagewise.data.table import open_table
from stagewise.data.targets import read_columns
from stagewise.estimators.alignment import in_column_order, warn_of_other_row_order
from stagewise.estimators.facts import Facts
from stagewise.estimators.parameters import check_parameter
from stagewise.estimators.posing import read_offset
from stagewise.model.foreign import Foreign
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.warning import warn_caller


class Scoring:
    model_: Model
    n_jobs: int | None
    _facts: Facts

    def _encode(self, X: Any, checks_names: bool = True) -> Any:
        check_is_fitted(self)
        check_parameter("n_jobs", self.n_jobs, may_be_none=True)
        if is_partitioned(X):
            raise TypeError("This method needs X in memory, not in partitions. Pass a part of it, computed.")
        table = open_table(X)
        encoded = self.model_.schema.encode(
            table, owner=type(self).__name__, on_unknown=self._warn_of_unknown
        )
        # Other libraries make up names for a model that was fitted to an array.
        if checks_names and table.labels is None and self._facts.has_text_names and not self._facts.maker:
            warn_caller(
                f"X does not have valid feature names, but {type(self).__name__} was fitted with feature "
                "names. Its columns were matched by position."
            )
        return encoded

    def _warn_of_unknown(self, position: int, example: str) -> None:
        # Another library's estimator may not say which columns it uses.
        if isinstance(self.model_.terms, Foreign) or self.model_.importances()[position] > 0:
            warn_caller(
                f"The model knows none of the values in column {self.model_.schema.name_of(position)!r}, "
                f"such as {reprlib.repr(example)}, so all count as missing."
            )

    def _offset(self, offset: Any, rows: int) -> Array | None:
        if offset is None:
            if self.model_.needs_offset:
                raise ValueError(
                    "This model was fitted with an offset, so it needs one to predict: pass offset=, on the "
                    "same scale (for a rate per unit of exposure, 0)."
                )
            return None
        offset = in_column_order(offset, self._facts.target_columns, "offset")
        values = read_columns(np.full(rows, offset) if np.isscalar(offset) else offset, "offset", rows)
        return read_offset(values, len(self.model_.start), self.model_.link, "offset")

    def _scores(self, X: Any, offset: Any = None, checks_names: bool = True) -> Array:
        encoded = self._encode(X, checks_names)
        if offset is not None:
            warn_of_other_row_order(X, {"offset": offset})
        offset = self._offset(offset, encoded.shape[0])
        if is_on_gpu(encoded) and (add_terms := gpu_adder(self.model_)):
            add_terms(encoded, scores := np.zeros((len(encoded), len(self.model_.start))))
            scores += self.model_.start
        else:
            scores = self.model_.scores(to_host(encoded), self.n_jobs)
        return scores if offset is None else scores + offset

    def _staged_scores(self, X: Any, offset: Any = None) -> Iterator[Array]:
        encoded = self._encode(X)
        offset = self._offset(offset, encoded.shape[0])
        stages = self.model_.staged_scores(to_host(encoded), self.n_jobs)
        return stages if offset is None else (scores + offset for scores in stages)
