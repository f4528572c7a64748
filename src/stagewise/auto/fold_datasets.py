"""The datasets that the automatic fit's candidates are trained on."""

import functools
from typing import NamedTuple

import numpy as np

from stagewise.auto.candidates import Candidate
from stagewise.auto.feature_columns import FeatureColumns
from stagewise.auto.feature_generator import DerivedTable, FeatureGenerator
from stagewise.auto.folds import Masks, rows_of, sizes_of
from stagewise.auto.large_table import LargeTable, choose_sample
from stagewise.backends.base import Backend
from stagewise.boosting.task import Task
from stagewise.data.binning import Binning
from stagewise.dataset import Dataset, is_large
from stagewise.features.base import Tier
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import mapped

_HALF_LIVES = 4  # of a row's weight, over the training rows


class _Key(NamedTuple):
    tier: Tier
    has_initial_model: bool
    split: int | None


class FoldDatasets:
    """Candidates that see the same features share their bins. A `split` of None stands for all the rows."""

    def __init__(
        self, task: Task, dataset: Dataset, masks: list[Masks], seed: int, derived_bins: int, backend: Backend
    ) -> None:
        self.splits = list(map(rows_of, masks))
        self._task = task
        self._dataset = dataset
        self._masks = masks
        self._seed = seed
        self._bin_params = dataset.binning.params._replace(max_bin=derived_bins)
        self._backend = backend
        self._datasets: dict[_Key, Dataset] = {}
        self._tables: dict[int | None, DerivedTable] = {}

    @functools.cached_property
    def generator(self) -> FeatureGenerator:
        """It sees only a sample of a large table."""
        sample = self._large.sample if self._large else self._dataset
        rows = self._sample_training_rows(0) if self.splits else None
        return FeatureGenerator(self._task, sample, rows, self._seed, self._backend.pool)

    def get(self, candidate: Candidate, split: int | None, on_sample: bool = False) -> Dataset:
        """One split's; or all the rows', against any `X_val`. A sample has fewer rows to train on."""
        dataset = self._dataset
        if candidate.params.estimator is None:  # any other reads the table itself
            dataset = self._all_rows(_Key(candidate.tier, candidate.has_initial_model, split))
        rows = self.training_rows(split, on_sample)
        if rows is not None:
            validation = dataset.validation if split is None else dataset.take(self.splits[split][1])
            dataset = dataset.take(rows)._replace(validation=validation)
        if candidate.favours_recent_rows:
            times = self._dataset.times
            assert times is not None
            factors = _recency(times if rows is None else times[rows])
            weights = factors * dataset.weights if len(dataset.weights) else factors
            dataset = dataset._replace(weights=weights.astype(np.float32))
        return dataset

    def training_rows(self, split: int | None, on_sample: bool) -> Array | None:
        """None stands for them all."""
        if not on_sample:
            return None if split is None else self.splits[split][0]
        is_sampled = self._is_sampled
        return np.flatnonzero(is_sampled if split is None else is_sampled & self._masks[split][0])

    def table(self, tier: Tier, split: int | None) -> DerivedTable:
        """The generator's rows, with at least that tier's features, from the split's training rows."""
        earlier = self._tables.get(split)
        self._tables[split] = self.generator.cross_fit(self._sample_training_rows(split), tier, earlier)
        return self._tables[split]

    def forget_splits(self) -> None:
        self._datasets.clear()
        self._forget_tables()

    def forget_text(self) -> None:
        self.generator.forget_text()
        self._forget_tables()

    def _forget_tables(self) -> None:
        if self._tables and self._large:
            self._large.forget()
        self._tables.clear()

    @functools.cached_property
    def _is_sampled(self) -> Array:
        return choose_sample(self._task, self._dataset)

    @functools.cached_property
    def _large(self) -> LargeTable | None:
        if not is_large(self._dataset.n_rows):
            return None
        return LargeTable(
            self._task, self._dataset, self._masks, self._is_sampled, self._seed, self._backend.pool
        )

    def _sample_training_rows(self, split: int | None) -> Array:
        if self._large:
            return self._large.sample_training_rows(split)
        return np.arange(self._dataset.n_rows) if split is None else self.splits[split][0]

    def _all_rows(self, key: _Key) -> Dataset:
        """With any validation rows, and with the features that the key's split gives."""
        if key not in self._datasets:
            is_plain = not (key.tier or key.has_initial_model)
            self._datasets[key] = (self._dataset if is_plain else self._with_derived(key)).without_table()
        return self._datasets[key]

    def _with_derived(self, key: _Key) -> Dataset:
        generator = self.generator
        derived = self.table(Tier.INITIAL if key.has_initial_model else key.tier, key.split)
        training_rows = self._sample_training_rows(key.split)
        if self._large:
            transforms, columns = self._large.extended(generator.proposals, derived, key.split)
            derived = DerivedTable(transforms, self._large.sample_of(columns))
        else:
            transforms = derived.transforms
            columns = FeatureColumns.of(derived.table)

        category_counts = generator.category_counts(key.tier)[: derived.table.shape[1]]
        step_functions = None
        if key.has_initial_model:
            category_counts[generator.replaced_by_initial_model(transforms)] = 0
            step_functions = generator.step_functions(derived, training_rows)
        binning = None
        if key.tier:  # otherwise the trees see the caller's columns, which have their bins already
            threads = self._backend.pool.threads
            binning = Binning.learn(derived.table[training_rows], category_counts, self._bin_params, threads)

        def with_features(dataset: Dataset, columns: FeatureColumns) -> Dataset:
            if binning is not None:
                dataset = dataset._replace(binned=columns.binned(binning, self._backend), binning=binning)
            initial_term = step_functions.term_for(columns.features) if step_functions else None
            return dataset._replace(transforms=transforms, initial_term=initial_term)

        dataset = with_features(self._dataset, columns)
        if dataset.validation is None:
            return dataset
        columns = FeatureColumns.of(dataset.validation.X)
        for transform in transforms:
            columns = columns.followed_by(columns.evaluate(transform, dataset.validation.texts))
        return dataset._replace(validation=with_features(dataset.validation, columns))


def _recency(times: Array) -> Array:
    """Weights that average 1, and halve at even steps back through the rows."""
    sizes = sizes_of(times)
    factors = 0.5 ** (_HALF_LIVES * (1 - np.cumsum(sizes) / len(times)))
    return mapped(np.take, factors / np.average(factors, weights=sizes), times)
