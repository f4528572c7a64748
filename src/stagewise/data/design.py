"""An encoded table as plain finite numbers, for estimators that know nothing of categories or NaN."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy

from stagewise.data.matrix import by_column, dense, issparse, stored_column
from stagewise.runtime.jit import Array

_MAX_INDICATORS = 100  # for one categorical column: its commonest levels


def column_of(encoded: Any, position: int) -> Array:
    """One column of a dense array or CSC matrix, as doubles."""
    return dense(encoded[:, position : position + 1])[:, 0].astype(np.float64)


@dataclasses.dataclass(frozen=True)
class Design:
    """Numbers stay in their order. After them come indicators, for missing values and for levels.

    Infinity becomes the column's most extreme finite value. A missing value becomes the column's median,
    unless the estimator takes NaN.
    """

    numbers: Array  # positions
    stand_ins: Array  # [minus infinity, missing, infinity][number]
    indicators: list[tuple[int, float]]  # (position, the level or NaN that it marks)
    sparse_type: Any  # None if the estimator needs a dense array

    @classmethod
    def learn(cls, encoded: Any, category_counts: Array, takes_nan: bool, sparse_type: Any) -> Self:
        encoded = by_column(encoded)
        numbers = np.flatnonzero(category_counts < 0)
        indicators = []
        stand_ins = np.zeros((3, len(numbers)))
        for index, position in enumerate(numbers.tolist()):
            values, zeros = stored_column(encoded, position)
            if issparse(encoded):  # more zeros than this would give the same quantiles
                values = np.append(values, np.zeros(min(zeros, len(values) + 1)))
            if len(finite := values[np.isfinite(values)]):
                stand_ins[:, index] = np.quantile(finite, [0, 0.5, 1], method="lower")
            if not takes_nan and np.isnan(values).any():
                indicators.append((position, np.nan))
        if takes_nan:
            stand_ins[1] = np.nan
        for position in np.flatnonzero(category_counts >= 0).tolist():
            levels, counts = np.unique(column_of(encoded, position), return_counts=True)
            commonest = np.sort(levels[np.argsort(-counts, kind="stable")[:_MAX_INDICATORS]])
            indicators += [(position, level) for level in commonest.tolist()]
        return cls(numbers, stand_ins, indicators, sparse_type)

    def apply(self, encoded: Any) -> Any:
        is_sparse = issparse(encoded)
        encoded = by_column(encoded)
        numbers = encoded[:, self.numbers]  # a copy
        values = numbers.data if is_sparse else numbers
        non_finite = np.nonzero(~np.isfinite(values))
        columns = numbers.indptr.searchsorted(non_finite[0], "right") - 1 if is_sparse else non_finite[1]
        values[non_finite] = self.stand_ins[
            1 + np.nan_to_num(np.sign(values[non_finite])).astype(int), columns
        ]
        indicators = np.empty((encoded.shape[0], len(self.indicators)), np.float32)
        for index, (position, level) in enumerate(self.indicators):
            column = column_of(encoded, position)
            indicators[:, index] = np.isnan(column) if np.isnan(level) else column == level
        if not is_sparse:
            return np.hstack([numbers, indicators])
        stacked = scipy.sparse.hstack([numbers, scipy.sparse.csc_array(indicators)], format="csr")
        stacked.indices, stacked.indptr = scipy.sparse.safely_cast_index_arrays(stacked)
        return self.sparse_type(stacked) if self.sparse_type else stacked.toarray()

    def sources(self) -> Array:
        """The position in the table of each column that `apply` gives."""
        return np.array([*self.numbers, *(position for position, _ in self.indicators)], np.intp)
