"""Derived features for a large table, whose rows may be in shards.

They are chosen on a sample and fitted to it, and then worked out for every row. Only a target encoding gains
much from more rows, so it is fitted again, from sums over them all. A table in memory takes the same steps as
one in shards, and so gets the same model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.auto.feature_columns import FeatureColumns
from stagewise.auto.feature_generator import DerivedTable
from stagewise.auto.folds import Masks, inner_folds
from stagewise.auto.gradient_pairs import gradient_table
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset, largest_sample
from stagewise.features.base import NO_FOLD, FeatureTransform, Proposal, TargetRows, TextTransform
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered, mapped, row_numbers
from stagewise.runtime.thread_pool import ThreadPool


class Extended(NamedTuple):
    transforms: list[FeatureTransform]
    columns: FeatureColumns  # of every row: the caller's, and then the transforms' features


class LargeTable:
    def __init__(self, task: Task, dataset: Dataset, masks: list[Masks], seed: int, pool: ThreadPool) -> None:
        self._dataset = dataset
        self._masks = masks
        self._columns = FeatureColumns.of(dataset.X)
        self._gradients = gradient_table(task, dataset, pool)
        self._folds = inner_folds(dataset, seed)
        self._extended: dict[int | None, Extended] = {}

        rows, sample = dataset.subsample(largest_sample())
        self._sample_numbers = gathered(row_numbers(dataset.target)[rows])
        self.sample_training_rows = [np.flatnonzero(gathered(is_training[rows])) for is_training, _ in masks]
        self.sample = sample._replace(
            groups=None if dataset.groups is None else gathered(dataset.groups[rows]),
            times=None if dataset.times is None else gathered(dataset.times[rows]),
            X=np.array([gathered(feature[rows]) for feature in self._columns.features]).T,
            binning=dataset.binning,
            texts={column: texts.take(rows).in_order() for column, texts in dataset.texts.items()},
            has_declared_text=dataset.has_declared_text,
        )

    def extended(self, proposals: Sequence[Proposal], on_sample: DerivedTable, split: int | None) -> Extended:
        """What the split's training rows give, from what those of them in the sample gave.

        It goes on from any earlier result.
        """
        transforms, columns = self._extended.get(split, Extended([], self._columns))
        folds = (
            self._folds if split is None else mapped(np.where, self._masks[split][0], self._folds, NO_FOLD)
        )
        are_dependent = self._dataset.groups is not None or self._dataset.times is not None
        for index in range(len(transforms), len(on_sample.transforms)):
            transform = on_sample.transforms[index]
            if fit_to_sums := proposals[index].fit_to_sums:
                inputs = tuple(columns.features[column] for column in transform.columns)
                transform, values = fit_to_sums(TargetRows(inputs, self._gradients, folds, are_dependent))
            else:
                values = columns.evaluate(transform, self._dataset.texts)
            if isinstance(transform, TextTransform):  # it remembers the targets of the sample's rows
                first = len(columns.features)
                cross_fitted = on_sample.table[:, first : first + transform.n_outputs].astype(np.float32)
                numbers = row_numbers(self._dataset.target)
                values = mapped(_with_rows_replaced, values, numbers, self._sample_numbers, cross_fitted)
            transforms = [*transforms, transform]
            columns = columns.followed_by(values)
        self._extended[split] = Extended(transforms, columns)
        return self._extended[split]

    def forget(self) -> None:
        self._extended.clear()


def _with_rows_replaced(values: Array, numbers: Array, replaced_numbers: Array, replacements: Array) -> Array:
    positions = replaced_numbers[:-1].searchsorted(numbers)
    return np.where((replaced_numbers[positions] == numbers)[:, None], replacements[positions], values)
