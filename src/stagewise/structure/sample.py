"""A random sample of the training rows, in this process, in which to look for structure.

A sample is enough to see repeats, by the birthday paradox.
Its rows are drawn by their numbers, so it is the same however the table is partitioned.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from stagewise.boosting.task import Task
from stagewise.data.fingerprint import row_hashes
from stagewise.data.matrix import ShardedMatrix, dense
from stagewise.runtime.hashing import derive_seed
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered, row_numbers, uniforms_for

MAX_FEATURES = 64
_MIN_ROWS = 20_000
_ROWS_PER_ROOT = 30  # then a table with each row twice has about 450 pairs in its sample
_MAX_CANDIDATE_FEATURES = 1024
_ROWS_TO_CHOOSE_FEATURES = 256
_MAX_TARGET_COLUMNS = 16


class RowSample(NamedTuple):
    selection: Any  # indexes any array of the table's, in shards or not; a part of a sample has none
    rows: Array  # their numbers in the table, rising
    values: Array  # [row, feature], with NaN for missing values
    target: Array
    hashes: Array  # of whole rows, without the target
    features: Array  # their positions in the table
    is_categorical: Array  # [feature]
    is_date: Array  # [feature]
    share: float  # of the table's rows
    has_classes: bool
    has_every_feature: bool

    @classmethod
    def draw(cls, task: Task, encoded: Any, target: Array) -> Self:
        share = min(1.0, max(_MIN_ROWS, _ROWS_PER_ROOT * math.sqrt(len(target))) / len(target))
        seed = derive_seed("structure")
        rows = np.flatnonzero(uniforms_for(target, seed) < share)
        if isinstance(encoded, ShardedMatrix):
            table = encoded.sampled(seed, share)
        else:
            table = encoded if share == 1 else encoded[rows]
        dates = task.schema.date_columns()
        features = _richest_features(table, dates)
        return cls(
            selection=rows,
            rows=gathered(row_numbers(target)[rows]),
            values=feature_values(table, features),
            target=gathered(target[rows]),
            hashes=row_hashes(table),
            features=features,
            is_categorical=task.schema.category_counts()[features] >= 0,
            is_date=np.isin(features, dates),
            share=share,
            has_classes=task.classes is not None and target.ndim == 1,
            has_every_feature=len(features) == task.schema.width,
        )

    def take(self, indices: Array) -> Self:
        return self._replace(
            selection=None,
            rows=self.rows[indices],
            values=self.values[indices],
            target=self.target[indices],
            hashes=self.hashes[indices],
        )


def for_all_rows(function: Callable[..., Array], encoded: Any, *arguments: Any) -> Array:
    """The result of a function that treats each row of a table by itself, left where the rows are."""
    if isinstance(encoded, ShardedMatrix):
        return encoded.mapped(function, *arguments)
    return function(encoded, *arguments)


def feature_values(table: Any, features: Any) -> Array:
    return np.asfortranarray(dense(table[:, features]), float)


def _richest_features(table: Any, dates: list[int]) -> Array:
    """The dates, and the features with the most distinct values, which best tell rows apart."""
    if table.shape[1] <= MAX_FEATURES:
        return np.arange(table.shape[1])
    few_rows = table[:: -(-table.shape[0] // _ROWS_TO_CHOOSE_FEATURES)]
    nonzero_counts = np.asarray((few_rows != 0).sum(axis=0)).ravel()
    candidates = np.argsort(-nonzero_counts, kind="stable")[:_MAX_CANDIDATE_FEATURES]
    rising = np.sort(feature_values(few_rows, candidates), axis=0)
    distinct_counts = (rising[1:] > rising[:-1]).sum(axis=0)
    richest = candidates[np.argsort(-distinct_counts, kind="stable")]
    return np.sort(list(dict.fromkeys([*dates, *richest]))[:MAX_FEATURES])


def target_columns(target: Array, has_classes: bool) -> Array:
    """[row, column] numbers from 0 to 1 that suit any task: class indicators, or else ranks."""
    if has_classes:
        columns = target % _MAX_TARGET_COLUMNS
        return np.eye(columns.max() + 1)[columns]
    outputs = target.reshape(len(target), -1)[:, :_MAX_TARGET_COLUMNS]
    return scipy.stats.rankdata(outputs, axis=0) / len(target)


def target_distances(target: Array, has_classes: bool, rows: Array, partners: list[Array]) -> Array:
    """[list of partners, row]: how unlike the targets of each row and its partner are, from 0 to 1."""
    if has_classes:
        return (target[np.array(partners)] != target[rows]).astype(float)
    ranks = target_columns(target[np.concatenate([rows, *partners])], has_classes)
    ranks = ranks.reshape(1 + len(partners), len(rows), -1)
    return np.abs(ranks[1:] - ranks[0]).mean(axis=-1)


def equal_pairs(keys: Array) -> Array:
    """[pair, 2]: each row that shares its key with a later one, and the next such row."""
    order = np.argsort(keys, kind="stable")
    indices = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    return np.column_stack([order[indices], order[indices + 1]])


def are_equal(first: Array, second: Array) -> Array:
    return (first == second) | (np.isnan(first) & np.isnan(second))


def tie_probability(values: Array) -> float:
    """That two rows drawn at random have the same value."""
    counts = np.unique(values, return_counts=True)[1]
    return float(np.square(counts).sum() / len(values) ** 2)


def every_nth(items: Array, limit: int) -> Array:
    """At most so many, at even steps."""
    return items[:: max(1, -(-len(items) // limit))]
