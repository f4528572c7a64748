"""A table that is encoded and binned once, however many fits use it."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stagewise.backends.base import Backend
from stagewise.data.binning import Binning, BinParams
from stagewise.data.matrix import EncodedTable, by_column, issparse
from stagewise.data.schema import Schema
from stagewise.data.table import open_table
from stagewise.dataset import Bins
from stagewise.runtime.jit import Array


class CachedTable:
    """Any table in memory, for `StepwiseFit`. It keeps its latest encoding and bins, so do not change `X`."""

    def __init__(
        self,
        X: Any,
        *,
        feature_names: Sequence[str] | None = None,
        categorical_features: Sequence[str | int] | None = None,
    ) -> None:
        self.table = open_table(X)
        if feature_names is not None:
            check_feature_names(feature_names, self.table.width)
            self.table = self.table.with_labels(list(feature_names))
        self._categorical_features = categorical_features
        # Each is one tuple with what it was made from, so that fits on several threads can share it.
        self._encoded: tuple[Schema, EncodedTable] | None = None
        self._binning: tuple[Schema, Binning] | None = None
        self._bins: tuple[Binning, Bins] | None = None
        self._has_missing: tuple[Schema, Array] | None = None

    def renamed(self, feature_names: Sequence[str] | None) -> Self:
        """The same rows under other names, or none. They will be binned anew."""
        table = self.table.with_labels(None)
        return type(self)(table, feature_names=feature_names, categorical_features=self._categorical_features)

    def with_categorical(self, categorical_features: Sequence[str | int]) -> Self:
        """The same rows, with these columns declared as categories. They will be binned anew."""
        return type(self)(self.table, categorical_features=categorical_features)

    def take(self, rows: Array) -> "CachedTable":
        """Some of the rows. They share the whole table's bins, which do not depend on the target."""
        return _Subset(self, rows)

    @functools.cached_property
    def schema(self) -> Schema:
        """For a fit to these rows."""
        return self._learn_schema()

    def encoded_by(self, schema: Schema) -> EncodedTable:
        latest = self._encoded
        if latest is None or latest[0] is not schema:
            latest = self._encoded = (schema, schema.encode(self.table))
        return latest[1]

    def binning_for(self, schema: Schema, params: BinParams, backend: Backend) -> Binning:
        latest = self._binning
        if latest is None or latest[0] is not schema or latest[1].params != params:
            X = by_column(self.encoded_by(schema))
            binning = Binning.learn(X, schema.category_counts(), params, backend.pool.threads)
            latest = self._binning = (schema, binning)
        return latest[1]

    def binned_by(self, schema: Schema, binning: Binning, backend: Backend) -> Bins:
        latest = self._bins
        if latest is None or latest[0] is not binning:
            latest = self._bins = (binning, backend.bin(binning, by_column(self.encoded_by(schema))))
        return latest[1]

    def has_missing(self, schema: Schema) -> Array:
        """For each column."""
        latest = self._has_missing
        if latest is None or latest[0] is not schema:
            latest = self._has_missing = (schema, _has_missing(self.encoded_by(schema), schema.absent))
        return latest[1]

    def _learn_schema(self) -> Schema:
        self._encoded = Schema.learn(self.table, self._categorical_features)
        return self._encoded[0]


class _Subset(CachedTable):
    def __init__(self, whole: CachedTable, rows: Array) -> None:
        super().__init__(whole.table.take(rows))
        self._whole = whole
        self._rows = rows

    def renamed(self, feature_names: Sequence[str] | None) -> Self:
        return type(self)(self._whole.renamed(feature_names), self._rows)

    def with_categorical(self, categorical_features: Sequence[str | int]) -> Self:
        return type(self)(self._whole.with_categorical(categorical_features), self._rows)

    def take(self, rows: Array) -> CachedTable:
        return self._whole.take(self._rows[rows])

    def encoded_by(self, schema: Schema) -> EncodedTable:
        return self._whole.encoded_by(schema)[self._rows]

    def binning_for(self, schema: Schema, params: BinParams, backend: Backend) -> Binning:
        return self._whole.binning_for(schema, params, backend)

    def binned_by(self, schema: Schema, binning: Binning, backend: Backend) -> Bins:
        return self._whole.binned_by(schema, binning, backend).take(self._rows)

    def has_missing(self, schema: Schema) -> Array:
        return self._whole.has_missing(schema)

    def _learn_schema(self) -> Schema:
        return self._whole.schema


def check_feature_names(names: Sequence[str], width: int) -> None:
    if not len(names) == len(set(names)) == width:
        raise ValueError(f"feature_names must give {width} different names, one for each column.")


def _has_missing(encoded: Any, absent: float) -> Array:
    if not issparse(encoded):
        return np.isnan(encoded.max(axis=0))
    rows, width = encoded.shape
    entries = encoded.tocsr()
    has_nan = np.bincount(entries.indices[np.isnan(entries.data)], minlength=width) > 0
    has_absent = np.bincount(entries.indices, minlength=width) < rows
    return has_nan | (has_absent & np.isnan(absent))
