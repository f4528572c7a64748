"""An encoded table as plain finite numbers, for estimators that know nothing of categories or gaps."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy.sparse

from stagewise.data.matrix import dense
from stagewise.runtime.jit import Array

_MOST_INDICATORS = 100  # for one categorical column: its commonest levels


def column_of(encoded: Any, position: int) -> Array:
    """One column of a dense array or CSC matrix, as doubles."""
    return dense(encoded[:, position : position + 1])[:, 0].astype(np.float64)


@dataclasses.dataclass(frozen=True)
class Design:
    """Numbers stay in their order. After them come indicators, for gaps and for levels.

    Infinity becomes the column's most extreme finite value. A gap becomes the column's median,
    unless the estimator takes NaN.
    """

    numbers: Array  # positions
    stand_ins: Array  # [minus infinity, gap, infinity][number]
    indicators: list[tuple[int, float]]  # (position, the level or NaN that it marks)
    takes_sparse: bool

    @classmethod
    def learn(cls, encoded: Any, level_counts: Array, takes_nan: bool, takes_sparse: bool) -> Self:
        encoded = encoded.tocsc() if scipy.sparse.issparse(encoded) else encoded
        numbers, indicators = np.flatnonzero(level_counts < 0), []
        stand_ins = np.zeros((3, len(numbers)))
        for place, position in enumerate(numbers.tolist()):
            values = _stored_values(encoded, position)
            if len(finite := values[np.isfinite(values)]):
                stand_ins[:, place] = np.quantile(finite, [0, 0.5, 1], method="lower")
            if not takes_nan and np.isnan(values).any():
                indicators.append((position, np.nan))
        if takes_nan:
            stand_ins[1] = np.nan
        for position in np.flatnonzero(level_counts >= 0).tolist():
            levels, counts = np.unique(column_of(encoded, position), return_counts=True)
            commonest = np.sort(levels[np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]])
            indicators += [(position, level) for level in commonest.tolist()]
        return cls(numbers, stand_ins, indicators, takes_sparse)

    def apply(self, encoded: Any) -> Any:
        is_sparse = scipy.sparse.issparse(encoded)
        encoded = encoded.tocsc() if is_sparse else encoded
        numbers = encoded[:, self.numbers]  # a copy
        values = numbers.data if is_sparse else numbers
        odd = np.nonzero(~np.isfinite(values))
        places = numbers.indptr.searchsorted(odd[0], "right") - 1 if is_sparse else odd[1]
        values[odd] = self.stand_ins[1 + np.nan_to_num(np.sign(values[odd])).astype(int), places]
        marks = np.empty((encoded.shape[0], len(self.indicators)), np.float32)
        for place, (position, level) in enumerate(self.indicators):
            column = column_of(encoded, position)
            marks[:, place] = np.isnan(column) if np.isnan(level) else column == level
        if not is_sparse:
            return np.hstack([numbers, marks])
        stacked = scipy.sparse.hstack([numbers, scipy.sparse.csc_array(marks)], format="csr")
        stacked.indices, stacked.indptr = scipy.sparse.safely_cast_index_arrays(stacked)
        return stacked if self.takes_sparse else stacked.toarray()

    def sources(self) -> Array:
        """The position in the table of each column that `apply` gives."""
        return np.array([*self.numbers, *(position for position, _ in self.indicators)], np.intp)


def _stored_values(encoded: Any, position: int) -> Array:
    if not scipy.sparse.issparse(encoded):
        return encoded[:, position]
    stored = encoded.data[encoded.indptr[position] : encoded.indptr[position + 1]]
    return np.append(
        stored, np.zeros(min(encoded.shape[0] - len(stored), len(stored) + 1))
    )  # the same quantiles
