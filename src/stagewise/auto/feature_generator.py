"""Choosing derived features with a pilot model, and fitting them to each split's training rows."""

import dataclasses
import math

import numpy as np

from stagewise.auto.candidates import Candidate
from stagewise.auto.folds import Split, inner_folds
from stagewise.backends.base import Backend, bin_dataset
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.result import TrainResult
from stagewise.data.encodings import NUMBER
from stagewise.data.matrix import dense, to_host
from stagewise.dataset import Dataset, capped_weights
from stagewise.features.base import (
    TRANSFORM_KINDS,
    FeatureTransform,
    FitContext,
    GradientPairs,
    Proposal,
    Tier,
)
from stagewise.features.pipeline import Pipeline
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

_ROWS_TO_CHOOSE_BY = 40_000
_MAX_OUTPUTS = 8


class FeatureGenerator:
    def __init__(
        self, pilot: TrainResult, dataset: Dataset, training_rows: Array, seed: int, pool: ThreadPool
    ) -> None:
        """Every kind of `FeatureTransform` makes its proposals. Only `training_rows` have a say."""
        context = _fit_context(pilot, dataset, training_rows, seed, pool)
        self._X = context.X
        self._category_counts = context.category_counts
        self._proposals: list[Proposal] = []
        for kind in sorted(TRANSFORM_KINDS.values(), key=lambda kind: kind.order):
            self._proposals += kind.propose(context, self._proposals)

    def tier_reached(self, tier: Tier) -> Tier:
        """The lowest tier that has the same features."""
        return max(
            (proposal.tier for proposal in self._proposals if proposal.tier <= tier), default=Tier.NONE
        )

    def category_counts(self, tier: Tier) -> Array:
        """For the table of `cross_fit`. A count of 0 hides a feature from the trees."""
        counts = self._category_counts.tolist()
        for proposal in self._proposals:
            counts += [-1 if proposal.tier <= tier else 0] * proposal.n_outputs
            for column in proposal.replaced_columns if proposal.tier <= tier else ():
                counts[column] = 0
        return np.array(counts)

    def cross_fit(self, training_rows: Array) -> tuple[list[FeatureTransform], Array]:
        """The transforms that these rows give, and the whole table with their features."""
        n_rows, first = self._X.shape
        table = np.zeros((n_rows, len(self.category_counts(Tier.ALL))), self._X.dtype, order="F")
        table[:, :first] = self._X
        other_rows = np.setdiff1d(np.arange(n_rows), training_rows, assume_unique=True)
        held_out = table[other_rows]
        transforms = []
        with np.errstate(over="ignore"):
            for proposal in self._proposals:
                transform, values = proposal.cross_fit(table, training_rows)
                outputs = slice(first, first + proposal.n_outputs)
                table[training_rows, outputs] = values.T.astype(np.float32)
                held_out[:, outputs] = transform.transform(held_out).T.astype(np.float32)
                transforms.append(transform)
                first = outputs.stop
        table[other_rows] = held_out
        return transforms, table


def _fit_context(
    pilot: TrainResult, dataset: Dataset, training_rows: Array, seed: int, pool: ThreadPool
) -> FitContext:
    task = pilot.task
    X = dense(to_host(dataset.X))
    # A quarter of the way, the pilot model has the plain effects but has not yet fitted the noise.
    early_model = dataclasses.replace(pilot, rounds=pilot.rounds[: math.ceil(len(pilot.rounds) / 4)]).model()
    scores = task.scale.apply(early_model.score_encoded(X, pool.threads))
    scores += 0 if dataset.offset is None else dataset.offset
    constant = GradientBuffers.at_constant(dataset, best_base_score(task.loss, dataset, task.n_outputs, pool))
    sample_rows = training_rows[:: math.ceil(len(training_rows) / _ROWS_TO_CHOOSE_BY)]

    varying = dataset.binning.features["column"]
    ranked = varying[np.argsort(-early_model.importances()[varying], kind="stable")].tolist()
    # Nothing that is derived from a monotone column could be held monotone.
    columns = [column for column in ranked if column not in task.constraints.signs]
    category_counts = task.schema.category_counts()
    encodings = {column: task.schema.encodings.get(column, NUMBER) for column in columns}
    numeric = [
        column
        for column in columns
        if category_counts[column] < 0 and not getattr(encodings[column], "steps", ())
    ]
    return FitContext(
        X=X,
        category_counts=category_counts,
        columns=columns,
        numeric_columns=numeric,
        date_columns=[column for column in numeric if encodings[column].kind == "date"],
        may_interact=not pilot.params.grows_stumps,  # stumps ask for a model in which no two columns interact
        gradients=_gradient_pairs(task.loss, constant, pool),
        folds=inner_folds(dataset, seed),
        are_rows_dependent=dataset.groups is not None or dataset.times is not None,
        training_rows=training_rows,
        sample_rows=sample_rows,
        residuals=_gradient_pairs(task.loss, constant.moved_to(np.ascontiguousarray(scores.T)), pool).take(
            sample_rows
        ),
    )


def _gradient_pairs(loss: Loss, buffers: GradientBuffers, pool: ThreadPool) -> GradientPairs:
    """Many outputs are mixed down to a few."""
    loss.for_newton_trees().adapted(buffers).differentiate(buffers, Workspace.of(pool))
    weights = buffers._replace(weights=capped_weights(buffers.weights)).weights_or_ones()
    gradients = -buffers.gradients * weights
    hessians = buffers.hessians * weights if loss.has_newton_step else np.tile(weights, (len(gradients), 1))
    if len(gradients) > _MAX_OUTPUTS:
        uniforms = row_uniforms(derive_seed("mixture"), _MAX_OUTPUTS * len(gradients))
        mixtures = np.sign(uniforms - 0.5).reshape(_MAX_OUTPUTS, -1)
        gradients = np.array([(signs[:, None] * gradients).sum(axis=0) for signs in mixtures])
        hessians = np.tile(hessians.sum(axis=0), (_MAX_OUTPUTS, 1))
    return GradientPairs(
        gradients / (np.abs(gradients).mean() or 1),
        hessians / (hessians.mean(axis=1, keepdims=True) + 1e-300),
    )


class FoldDatasets:
    """The datasets that the candidates are fitted to. Those that see the same features share their bins."""

    def __init__(self, dataset: Dataset, splits: list[Split], derived_bins: int, backend: Backend) -> None:
        self.generator: FeatureGenerator | None = None
        self._dataset = dataset
        self._splits = splits
        self._bin_params = dataset.binning.params._replace(max_bin=derived_bins)
        self._backend = backend
        self._datasets: dict[tuple[Tier, int | None], Dataset] = {}
        self._tables: dict[int | None, tuple[list[FeatureTransform], Array]] = {}

    def get(self, candidate: Candidate, split: int | None) -> Dataset:
        """One split's; or with None all the rows', against any `X_val`."""
        key = (candidate.tier, split)
        if key not in self._datasets:
            if candidate.tier:
                dataset = self._with_derived(candidate.tier, split)
            else:
                dataset = (
                    self._dataset if candidate.params.estimator is not None else self._dataset.without_table()
                )
                dataset = self._dataset if split is None else dataset.split(*self._splits[split])
            self._datasets[key] = dataset
        return self._datasets[key]

    def forget_splits(self) -> None:
        self._datasets.clear()
        self._tables = {split: table for split, table in self._tables.items() if split is None}

    def _with_derived(self, tier: Tier, split: int | None) -> Dataset:
        assert self.generator is not None
        if split not in self._tables:
            rows = np.arange(self._dataset.n_rows) if split is None else self._splits[split][0]
            self._tables[split] = self.generator.cross_fit(rows)
        transforms, table = self._tables[split]
        dataset = self._dataset._replace(X=table, binned=None, transforms=transforms)
        if split is not None:
            dataset = dataset.split(*self._splits[split])
        elif dataset.validation is not None:
            X_val = to_host(dataset.validation.X)
            X_val = Pipeline(transforms, X_val.shape[1]).extend(X_val)
            dataset = dataset._replace(validation=dataset.validation._replace(X=X_val))
        return bin_dataset(
            dataset, self.generator.category_counts(tier), self._bin_params, self._backend
        ).without_table()
