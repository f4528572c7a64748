"""What `DMatrix` and `Dataset` share: a cached table, and the values that go with its rows."""

import copy
import functools
import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from stagewise.data.targets import finite_numbers, id_codes, read_columns, read_vector
from stagewise.estimators.cached_table import CachedTable
from stagewise.runtime.jit import Array


class Data:
    label: Any = None
    weight: Any = None
    offset: Any = None  # the base margin, or the initial score
    group: Any = None  # the number of rows in each query
    version = 0  # it rises with each change, so that a fit in progress can tell

    @functools.cached_property
    def cached(self) -> CachedTable:
        raise NotImplementedError

    @property
    def n_rows(self) -> int:
        return self.cached.table.rows

    def labels(self) -> Array:
        """[row], or [row, output]."""
        if self.label is None:
            raise ValueError(f"This {type(self).__name__} has no label, which training and evaluation need.")
        return finite_numbers(read_columns(self.label, "label", self.n_rows), "label")

    def weights(self) -> Array | None:
        """For each row, even if they were given for each query."""
        if self.weight is None:
            return None
        is_by_query = self.group is not None and len(self.weight) == len(self.group)
        weights = np.repeat(self.weight, self.group) if is_by_query else self.weight
        return finite_numbers(read_vector(weights, "weight", self.n_rows), "weight")

    def offsets(self) -> Array | None:
        """[row, output]."""
        return None if self.offset is None else self.by_row(self.offset, "base_margin or init_score")

    def queries(self) -> Array | None:
        if self.group is None:
            return None
        if np.sum(self.group) != self.n_rows:
            raise ValueError(
                f"The sizes in group add up to {np.sum(self.group)}, but there are {self.n_rows} rows."
            )
        return np.repeat(np.arange(len(self.group)), np.asarray(self.group, int))

    def by_row(self, values: Any, name: str) -> Array:
        """[row, output], from values that may be flat."""
        values = np.asarray(values)
        if values.ndim > 1:
            return values
        if not values.size or values.size % self.n_rows:
            raise ValueError(f"There are {values.size} values of {name}, for {self.n_rows} rows.")
        return self._unflattened(values)

    def take(self, rows: Any) -> Self:
        """Some of the rows, which share these rows' bins."""
        rows = np.asarray(rows)
        subset = copy.copy(self)
        subset.cached = self.cached.take(rows)
        subset.label = None if self.label is None else self.labels()[rows]
        subset.weight = _at(self.weights(), rows)
        subset.offset = _at(self.offsets(), rows)
        subset.group = None if self.group is None else query_sizes(_at(self.queries(), rows))
        return subset

    def _change(self, **fields: Any) -> Self:
        vars(self).update(fields)
        self.version += 1
        return self

    def _unflattened(self, values: Array) -> Array:
        raise NotImplementedError


def _at(values: Array | None, rows: Array) -> Any:
    return None if values is None else values[rows]


def refuse_path(data: Any) -> None:
    if isinstance(data, str | os.PathLike):
        raise TypeError(
            f"The data must be in memory, not the path {str(data)!r}. Read it with stagewise.read_table, "
            "or LIBSVM with sklearn.datasets.load_svmlight_file."
        )


def query_sizes(qid: Any) -> Array:
    codes = id_codes(read_vector(qid, "qid", len(qid)), "qid")
    if (np.diff(codes) < 0).any():
        raise ValueError("The rows of each query must be next to one another. Sort the rows by qid.")
    return np.bincount(codes)


def split_folds(
    data: Data, folds: Any, nfold: int, is_stratified: bool, shuffles: bool, seed: int
) -> Iterable[tuple[Any, Any]]:
    """Each fold's training and validation data. `folds` is a splitter, pairs of row numbers, or None."""
    queries = data.queries()
    if folds is None:
        shuffling = {"shuffle": shuffles, "random_state": seed if shuffles else None}
        if queries is not None:  # each is kept whole
            by_query = KFold(nfold, **shuffling).split(data.group)
            folds = [[np.flatnonzero(np.isin(queries, part)) for part in parts] for parts in by_query]
        else:
            folds = (StratifiedKFold if is_stratified else KFold)(nfold, **shuffling)
    if hasattr(folds, "split"):
        folds = folds.split(np.empty(data.n_rows), data.labels(), queries)
    return [(data.take(np.sort(training)), data.take(np.sort(validation))) for training, validation in folds]
