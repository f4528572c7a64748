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
from stagewise.features.base import NO_FOLD, FeatureTransform, Proposal, TargetRows
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered, mapped, row_numbers
from stagewise.runtime.thread_pool import ThreadPool

_MIN_GROUPS_TO_SAMPLE = 1000  # fewer could not make a sample of the right size


class Extended(NamedTuple):
    transforms: list[FeatureTransform]
    columns: FeatureColumns  # of every row: the caller's, and then the transforms' features


def choose_sample(task: Task, dataset: Dataset) -> Array:
    """A mask of the rows. A text score must not have seen the targets of some of a group's other rows."""
    units = dataset.keys if task.kind == "ranking" else None
    if dataset.texts and dataset.groups is not None and dataset.groups.max() >= _MIN_GROUPS_TO_SAMPLE:
        units = dataset.groups
    return dataset.sample_mask(largest_sample(), units)


class LargeTable:
    def __init__(
        self, task: Task, dataset: Dataset, masks: list[Masks], is_sampled: Array, seed: int, pool: ThreadPool
    ) -> None:
        self._dataset = dataset
        self._masks = masks
        self._gradients = gradient_table(task, dataset, pool)
        self._folds = inner_folds(dataset, seed)
        self._sample_rows = rows = np.flatnonzero(is_sampled)
        self._sample_numbers = gathered(row_numbers(dataset.target)[rows])
        self._columns = FeatureColumns.of(dataset.X)
        self._extended: dict[int | None, Extended] = {}
        self._sample_training_rows = [np.flatnonzero(gathered(is_training[rows])) for is_training, _ in masks]
        self.sample = dataset.gather(rows)._replace(
            groups=None if dataset.groups is None else gathered(dataset.groups[rows]),
            times=None if dataset.times is None else gathered(dataset.times[rows]),
            X=self.sample_of(self._columns),
            binning=dataset.binning,
            texts={column: texts.take(rows).in_order() for column, texts in dataset.texts.items()},
            has_declared_text=dataset.has_declared_text,
        )

    def sample_of(self, columns: FeatureColumns) -> Array:
        """The sample's rows of them, as a table in this process."""
        return np.array([gathered(feature[self._sample_rows]) for feature in columns.features]).T

    def sample_training_rows(self, split: int | None) -> Array:
        return np.arange(self.sample.n_rows) if split is None else self._sample_training_rows[split]

    def extended(self, proposals: Sequence[Proposal], on_sample: DerivedTable, split: int | None) -> Extended:
        """The final transforms and every row's features, given the transforms that were fitted to the sample.

        Only the split's training rows have a say. It goes on from any earlier result.
        """
        transforms, columns = self._extended.get(split, Extended([], self._columns))
        folds = self._folds
        if split is not None:
            folds = mapped(np.where, self._masks[split][0], folds, NO_FOLD)
        for index in range(len(transforms), len(on_sample.transforms)):
            transform = on_sample.transforms[index]
            if fit_to_sums := proposals[index].fit_to_sums:
                inputs = tuple(columns.features[column] for column in transform.columns)
                all_rows = TargetRows(inputs, self._gradients, folds, self._dataset.has_dependent_rows)
                transform, values = fit_to_sums(all_rows)
            else:
                values = columns.evaluate(transform, self._dataset.texts)
            if transform.remembers_targets:
                rows = self.sample_training_rows(split)
                first = len(columns.features)
                cross_fitted = on_sample.table[rows, first : first + transform.n_outputs].astype(np.float32)
                numbers = row_numbers(self._dataset.target)
                values = mapped(
                    _with_rows_replaced, values, numbers, self._sample_numbers[rows], cross_fitted
                )
            transforms = [*transforms, transform]
            columns = columns.followed_by(values)
        self._extended[split] = Extended(transforms, columns)
        return self._extended[split]

    def forget(self) -> None:
        self._extended.clear()


def _with_rows_replaced(values: Array, numbers: Array, replaced_numbers: Array, replacements: Array) -> Array:
    positions = replaced_numbers[:-1].searchsorted(numbers)
    return np.where((replaced_numbers[positions] == numbers)[:, None], replacements[positions], values)
