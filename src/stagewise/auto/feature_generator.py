"""Choosing derived features with a pilot model, and fitting them to each split's training rows."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stagewise.auto.folds import inner_folds
from stagewise.auto.linear_term import LinearModel
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.data.encodings import NUMBER, Ordered
from stagewise.data.matrix import dense, to_host
from stagewise.dataset import Dataset, LinearTerm, capped_weights
from stagewise.features.base import (
    TRANSFORM_KINDS,
    FeatureTransform,
    FitContext,
    GradientPairs,
    Proposal,
    TextContext,
    TextTransform,
    Tier,
)
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

_ROWS_TO_CHOOSE_BY = 40_000
_MAX_OUTPUTS = 8
_MAX_UNMIXED_OUTPUTS = 64  # text tells many classes apart, and a linear term needs an output for each


class DerivedTable(NamedTuple):
    transforms: list[FeatureTransform]
    table: Array  # every row of the caller's columns, and then of the transforms' features


class FeatureGenerator:
    """Text features are proposed first, and the others once there is a pilot model."""

    def __init__(
        self, task: Task, dataset: Dataset, training_rows: Array | None, seed: int, pool: ThreadPool
    ) -> None:
        """Only `training_rows` have a say in what is proposed. None stands for them all."""
        self._task = task
        self._dataset = dataset
        self._given_rows = training_rows
        self._seed = seed
        self._pool = pool
        self._proposals: list[Proposal] = []
        self._linear_model: LinearModel | None = None
        self.has_seen_pilot = False

    def propose_text(self) -> None:
        kinds = [kind for kind in TRANSFORM_KINDS.values() if issubclass(kind, TextTransform)]
        for column, kind in itertools.product(self._dataset.texts, kinds):
            self._proposals += kind.propose_for(self.text_context(), column)

    def forget_text(self) -> None:
        self._proposals.clear()

    def text_context(self) -> TextContext:
        return TextContext(
            texts=self._dataset.texts,
            is_declared=self._dataset.has_declared_text,
            has_classes=self._task.classes is not None,
            gradients=self._unmixed_gradients,
            folds=self._folds,
            training_rows=self._training_rows,
        )

    def propose_after(self, pilot: TrainResult, table_for: Callable[[Tier], Array]) -> None:
        """The other kinds of `FeatureTransform` make their proposals, and then the linear model.

        `table_for` gives the features so far, as the training rows give them.
        """
        self.has_seen_pilot = True
        task = self._task
        context = self._fit_context(pilot, table_for(Tier.TEXT))
        has_text = bool(self._proposals)
        for kind in sorted(TRANSFORM_KINDS.values(), key=lambda kind: kind.order):
            self._proposals += kind.propose(context, self._proposals)
        # On other tables the ridge regression does as well, as a feature.
        suits_linear_model = has_text or self._dataset.times is not None
        if suits_linear_model and context.may_interact and task.n_outputs <= _MAX_UNMIXED_OUTPUTS:
            self._linear_model = LinearModel(
                task, self._dataset, context, self._unmixed_gradients, self._proposals, self._pool
            )
            self._proposals += self._linear_model.propose(table_for(Tier.ALL))

    def tier_reached(self, tier: Tier) -> Tier:
        """The lowest tier that has the same features."""
        return max(
            (proposal.tier for proposal in self._proposals if proposal.tier <= tier), default=Tier.NONE
        )

    def category_counts(self, tier: Tier) -> Array:
        """For the table of `cross_fit`. A count of 0 hides a feature from the trees."""
        counts = self._task.schema.category_counts().tolist()
        for proposal in self._proposals:
            counts += [-1 if proposal.tier <= tier else 0] * proposal.n_outputs
            for column in proposal.replaced_columns if proposal.tier <= tier else ():
                counts[column] = 0
        return np.array(counts)

    def cross_fit(
        self, training_rows: Array, tier: Tier, earlier: DerivedTable | None = None
    ) -> DerivedTable:
        """The transforms that these rows give, up to that tier. It goes on from any `earlier` result."""
        transforms, known = earlier or ([], dense(to_host(self._dataset.X)))
        needed = [index for index, proposal in enumerate(self._proposals, 1) if proposal.tier <= tier]
        proposals = self._proposals[len(transforms) : max(needed, default=0)]
        if not proposals:
            return DerivedTable(transforms, known)
        n_rows, first = known.shape
        table = np.zeros(
            (n_rows, first + sum(proposal.n_outputs for proposal in proposals)), known.dtype, "F"
        )
        table[:, :first] = known
        other_rows = np.setdiff1d(np.arange(n_rows), training_rows, assume_unique=True)
        held_out = table[other_rows]
        with np.errstate(over="ignore"):
            for proposal in proposals:
                transform, values = proposal.cross_fit(table, training_rows)
                outputs = slice(first, first + proposal.n_outputs)
                table[training_rows, outputs] = values.T.astype(np.float32)
                if isinstance(transform, TextTransform):
                    values = transform.read_rows(self._dataset.texts[transform.columns[0]].take(other_rows))
                else:
                    values = transform.transform(held_out)
                held_out[:, outputs] = values.T.astype(np.float32)
                transforms = [*transforms, transform]
                first = outputs.stop
        table[other_rows] = held_out
        return DerivedTable(transforms, table)

    def linear_term(self, derived: DerivedTable, training_rows: Array) -> Callable[[Array], LinearTerm]:
        """From the result of `cross_fit` for `Tier.LINEAR`."""
        assert self._linear_model is not None
        return self._linear_model.term(derived.transforms[-1], derived.table, training_rows)

    def replaced_by_linear_term(self, transforms: Sequence[FeatureTransform]) -> list[int]:
        assert self._linear_model is not None
        return self._linear_model.replaced_features(transforms)

    @functools.cached_property
    def _constant(self) -> GradientBuffers:
        base_score = best_base_score(self._task.loss, self._dataset, self._task.n_outputs, self._pool)
        return GradientBuffers.at_constant(self._dataset, base_score)

    @functools.cached_property
    def _unmixed_gradients(self) -> GradientPairs:
        return _gradient_pairs(self._task.loss, self._constant, self._pool, _MAX_UNMIXED_OUTPUTS)

    @functools.cached_property
    def _training_rows(self) -> Array:
        return np.arange(self._dataset.n_rows) if self._given_rows is None else self._given_rows

    @functools.cached_property
    def _folds(self) -> Array:
        return inner_folds(self._dataset, self._seed)

    def _fit_context(self, pilot: TrainResult, table: Array) -> FitContext:
        task = self._task
        dataset = self._dataset
        pool = self._pool
        training_rows = self._training_rows
        # A quarter of the way, the pilot model has the plain effects but has not yet fitted the noise.
        early_model = dataclasses.replace(
            pilot, rounds=pilot.rounds[: math.ceil(len(pilot.rounds) / 4)]
        ).model()
        scores = task.scale.apply(early_model.score_encoded(table, pool.threads))
        scores += 0 if dataset.offset is None else dataset.offset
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
            X=table[:, : task.schema.width],
            category_counts=category_counts,
            columns=columns,
            numeric_columns=numeric,
            date_columns={
                column: encoding.notation.zone
                for column in numeric
                if isinstance(encoding := encodings[column], Ordered) and encoding.kind == "date"
            },
            may_interact=not pilot.params.grows_stumps,  # stumps ask that no two columns interact
            gradients=_gradient_pairs(task.loss, self._constant, pool),
            folds=self._folds,
            are_rows_dependent=dataset.groups is not None or dataset.times is not None,
            training_rows=training_rows,
            sample_rows=sample_rows,
            residuals=_gradient_pairs(
                task.loss, self._constant.moved_to(np.ascontiguousarray(scores.T)), pool
            ).take(sample_rows),
        )


def _gradient_pairs(
    loss: Loss, buffers: GradientBuffers, pool: ThreadPool, max_outputs: int = _MAX_OUTPUTS
) -> GradientPairs:
    """Many outputs are mixed down to a few."""
    loss.for_newton_trees().adapted(buffers).differentiate(buffers, Workspace.of(pool))
    weights = buffers._replace(weights=capped_weights(buffers.weights)).weights_or_ones()
    gradients = -buffers.gradients * weights
    hessians = buffers.hessians * weights if loss.has_newton_step else np.tile(weights, (len(gradients), 1))
    if len(gradients) > max_outputs:
        uniforms = row_uniforms(derive_seed("mixture"), max_outputs * len(gradients))
        mixtures = np.sign(uniforms - 0.5).reshape(max_outputs, -1)
        gradients = np.array([(signs[:, None] * gradients).sum(axis=0) for signs in mixtures])
        hessians = np.tile(hessians.sum(axis=0), (max_outputs, 1))
    return GradientPairs(
        gradients / (np.abs(gradients).mean() or 1),
        hessians / (hessians.mean(axis=1, keepdims=True) + 1e-300),
    )
