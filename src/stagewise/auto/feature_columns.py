"""A table as one array for each feature, so that derived features can be added wherever its rows are."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from stagewise.backends.base import Backend
from stagewise.data.binned import BinnedTable, apply_binning
from stagewise.data.binning import Binning
from stagewise.data.matrix import ShardedMatrix, dense, to_host
from stagewise.data.texts import Texts, normalized
from stagewise.dataset import Bins
from stagewise.features.base import FeatureTransform, TextTransform
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded, mapped
from stagewise.runtime.thread_pool import ThreadPool

_ROWS_AT_ONCE = 2**16


@dataclasses.dataclass(frozen=True)
class FeatureColumns:
    """An `EncodedTable`. The arrays may be `Sharded`."""

    features: tuple[Array, ...]

    @classmethod
    def of(cls, X: Any) -> Self:
        """A table in partitions is read once more, and then stays in its shards in encoded form."""
        if isinstance(X, cls):
            return X
        table = X.mapped(np.asarray) if isinstance(X, ShardedMatrix) else dense(to_host(X))
        return cls(()).followed_by(table)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.features[0]), len(self.features)

    def __getitem__(self, index: Any) -> Array:
        """Some rows, or `[:, columns]`, of a table in memory."""
        rows, columns = index if isinstance(index, tuple) else (index, range(len(self.features)))
        return np.array([self.features[column][rows] for column in columns]).T

    def followed_by(self, table: Array) -> Self:
        return type(self)((*self.features, *(table[:, column] for column in range(table.shape[1]))))

    def evaluate(self, transform: FeatureTransform, texts: Mapping[int, Texts]) -> Array:
        """[row, output], rounded as every derived feature is."""
        if isinstance(transform, TextTransform):
            cells, codes = texts[transform.columns[0]]
            values = transform.read(list(map(normalized, cells))).T.astype(np.float32)
            return mapped(np.take, values, codes, 0)
        return mapped(_evaluate, transform, tuple(self.features[column] for column in transform.columns))

    def binned(self, binning: Binning, backend: Backend) -> Bins:
        if isinstance(self.features[0], Sharded):
            return mapped(_bin_shard, binning, self.features, backend.pool)
        return backend.bin(binning, self)


def _evaluate(transform: FeatureTransform, inputs: tuple[Array, ...]) -> Array:
    values = np.empty((len(inputs[0]), transform.n_outputs), np.float32, "F")
    for first in range(0, len(values), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        with np.errstate(over="ignore"):
            values[rows] = transform.transform_columns([column[rows] for column in inputs]).T
    return values


def _bin_shard(binning: Binning, features: tuple[Array, ...], pool: ThreadPool) -> BinnedTable:
    return apply_binning(binning, FeatureColumns(features), pool)
