"""The datasets that the automatic fit's candidates are trained on."""

from typing import Any

import numpy as np

from stagewise.auto.candidates import Candidate
from stagewise.auto.feature_generator import DerivedTable, FeatureGenerator
from stagewise.auto.folds import Split
from stagewise.backends.base import Backend, bin_dataset
from stagewise.data.matrix import dense, to_host
from stagewise.dataset import Dataset
from stagewise.features.base import Tier
from stagewise.features.pipeline import Pipeline
from stagewise.runtime.jit import Array

_HALF_LIVES = 4  # of a row's weight, over the training rows


class FoldDatasets:
    """Candidates that see the same features share their bins."""

    def __init__(
        self,
        dataset: Dataset,
        splits: list[Split],
        generator: FeatureGenerator,
        derived_bins: int,
        backend: Backend,
    ) -> None:
        self._generator = generator
        self._dataset = dataset
        self._splits = splits
        self._bin_params = dataset.binning.params._replace(max_bin=derived_bins)
        self._backend = backend
        self._datasets: dict[tuple[Tier, bool, int | None], Dataset] = {}
        self._tables: dict[int | None, DerivedTable] = {}

    def get(self, candidate: Candidate, split: int | None) -> Dataset:
        """One split's; or with None all the rows', against any `X_val`."""
        key = (candidate.tier, candidate.has_linear_term, split)
        if key not in self._datasets:
            if candidate.tier or candidate.has_linear_term:
                dataset = self._with_derived(candidate, split)
            else:
                dataset = (
                    self._dataset if candidate.params.estimator is not None else self._dataset.without_table()
                )
                dataset = self._dataset if split is None else dataset.split(*self._splits[split])
            self._datasets[key] = dataset
        dataset = self._datasets[key]
        if candidate.favours_recent_rows:
            assert self._dataset.times is not None
            factors = _recency(self._dataset.times[self._training_rows(split)])
            dataset = dataset._replace(weights=(dataset.weights_or_ones() * factors).astype(np.float32))
        return dataset

    def table(self, tier: Tier, split: int | None) -> DerivedTable:
        """All the rows, with at least that tier's features, as the split's training rows give them."""
        earlier = self._tables.get(split)
        self._tables[split] = self._generator.cross_fit(self._training_rows(split), tier, earlier)
        return self._tables[split]

    def forget_splits(self) -> None:
        self._datasets.clear()
        self._tables = {split: table for split, table in self._tables.items() if split is None}

    def forget_text(self) -> None:
        self._generator.forget_text()
        self._tables.clear()

    def _training_rows(self, split: int | None) -> Array:
        return np.arange(self._dataset.n_rows) if split is None else self._splits[split][0]

    def _with_derived(self, candidate: Candidate, split: int | None) -> Dataset:
        derived = self.table(Tier.LINEAR if candidate.has_linear_term else candidate.tier, split)
        transforms, table = derived
        linear_term_of = None
        if candidate.has_linear_term:
            linear_term_of = self._generator.linear_term(derived, self._training_rows(split))

        def with_table(dataset: Dataset, X: Any) -> Dataset:
            linear_term = linear_term_of(X) if linear_term_of else None
            return dataset._replace(X=X, binned=None, transforms=transforms, linear_term=linear_term)

        dataset = with_table(self._dataset, table)
        if split is not None:
            dataset = dataset.split(*self._splits[split])
        elif dataset.validation is not None:
            X_val: Any = dense(to_host(dataset.validation.X))
            pipeline = Pipeline(transforms, X_val.shape[1])
            X_val = pipeline.extend(pipeline.with_text(X_val, dataset.validation.texts))
            dataset = dataset._replace(validation=with_table(dataset.validation, X_val))
        category_counts = self._generator.category_counts(candidate.tier)[: table.shape[1]]
        if candidate.has_linear_term:
            category_counts[self._generator.replaced_by_linear_term(transforms)] = 0
        return bin_dataset(dataset, category_counts, self._bin_params, self._backend).without_table()


def _recency(times: Array) -> Array:
    """Weights that average 1, and halve at even steps back through the rows."""
    later_shares = 1 - np.sort(times).searchsorted(times, "right") / len(times)
    factors = 0.5 ** (_HALF_LIVES * later_shares)
    return factors / factors.mean()
