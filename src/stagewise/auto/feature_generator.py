"""Choosing derived features with a pilot model, and fitting them to each split's training rows."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stagewise.auto.folds import inner_folds
from stagewise.auto.gradient_pairs import gradient_pairs
from stagewise.auto.initial_term import InitialModel, StepFunctions, fit_step_functions
from stagewise.auto.linear_model import LinearModel
from stagewise.auto.network import NetworkModel, NetworkParams
from stagewise.auto.network_inputs import choose_inputs
from stagewise.auto.screening import screened
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.result import ScoredRows, TrainResult
from stagewise.boosting.task import Task
from stagewise.data.encodings import NUMBER, Ordered
from stagewise.data.matrix import dense, to_host
from stagewise.dataset import Dataset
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
from stagewise.runtime.hashing import derive_seed
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.sample import every_nth

_ROWS_TO_CHOOSE_BY = 40_000
_MIN_ROWS_FOR_NETWORK = 200
_MAX_UNMIXED_OUTPUTS = 64  # text tells many classes apart, and an initial model needs an output for each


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
        self.proposals: list[Proposal] = []
        self._initial_model: InitialModel | None = None
        self.has_seen_pilot = False

    def propose_text(self) -> None:
        kinds = [kind for kind in TRANSFORM_KINDS.values() if issubclass(kind, TextTransform)]
        for column, kind in itertools.product(self._dataset.texts, kinds):
            self.proposals += kind.propose_for(self.text_context(), column)

    def forget_text(self) -> None:
        self.proposals.clear()

    def text_context(self) -> TextContext:
        return TextContext(
            texts=self._dataset.texts,
            is_declared=self._dataset.has_declared_text,
            has_classes=self._task.classes is not None,
            gradients=self._unmixed_gradients,
            folds=self._folds,
            training_rows=self._training_rows,
        )

    def propose_after(
        self, pilot: TrainResult, table_for: Callable[[Tier], Array], network: NetworkParams, deadline: float
    ) -> None:
        """The other kinds of `FeatureTransform` make their proposals, and then the initial model.

        `table_for` gives the features so far, as the training rows give them.
        """
        self.has_seen_pilot = True
        task = self._task
        table = table_for(Tier.TEXT)
        context = self._fit_context(pilot, table)
        has_text = bool(self.proposals)
        kinds = sorted(TRANSFORM_KINDS.values(), key=lambda kind: kind.order)
        proposals: list[Proposal] = []
        for kind in (kind for kind in kinds if not kind.reads_derived):
            proposals += kind.propose(context, [*self.proposals, *proposals])
        self.proposals += screened(
            proposals, pilot, self._dataset._replace(X=table), context.sample_rows, self._pool, deadline
        )
        for kind in (kind for kind in kinds if kind.reads_derived):
            self.proposals += kind.propose(context, self.proposals)

        if not context.may_interact or task.n_outputs > _MAX_UNMIXED_OUTPUTS:
            return
        table = table_for(Tier.ALL)
        if has_text or self._dataset.times is not None:
            self._initial_model = LinearModel(
                task, self._dataset, context, self._unmixed_gradients, self.proposals, self._pool
            )
        elif not task.loss.compares_rows and self._dataset.n_rows >= _MIN_ROWS_FOR_NETWORK:
            constant = GradientBuffers.at_constant(self._dataset.with_capped_weights(), self._base_score)
            inputs = choose_inputs(context, self.proposals, table)
            unexplained = _unexplained_share(task.loss, pilot.validation_scores[0], self._pool)
            seed = derive_seed("network", self._seed)
            self._initial_model = NetworkModel(
                task.loss, constant, inputs, unexplained, network, seed, deadline
            )
        if self._initial_model is not None:
            self.proposals += self._initial_model.propose(table)

    @property
    def has_network(self) -> bool:
        return isinstance(self._initial_model, NetworkModel)

    def tier_reached(self, tier: Tier) -> Tier:
        """The lowest tier that has the same features."""
        return max((proposal.tier for proposal in self.proposals if proposal.tier <= tier), default=Tier.NONE)

    def category_counts(self, tier: Tier) -> Array:
        """For the table of `cross_fit`. A count of 0 hides a feature from the trees."""
        counts = self._task.schema.category_counts().tolist()
        for proposal in self.proposals:
            counts += [-1 if proposal.tier <= tier else 0] * proposal.n_outputs
            for column in proposal.replaced_columns if proposal.tier <= tier else ():
                counts[column] = 0
        return np.array(counts)

    def cross_fit(
        self, training_rows: Array, tier: Tier, earlier: DerivedTable | None = None
    ) -> DerivedTable:
        """The transforms that these rows give, up to that tier. It goes on from any `earlier` result."""
        transforms, known = earlier or ([], dense(to_host(self._dataset.X)))
        needed = [index for index, proposal in enumerate(self.proposals, 1) if proposal.tier <= tier]
        proposals = self.proposals[len(transforms) : max(needed, default=0)]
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

    def step_functions(self, derived: DerivedTable, training_rows: Array) -> StepFunctions:
        """For the initial model, from the result of `cross_fit` for `Tier.INITIAL`."""
        assert self._initial_model is not None
        transform = derived.transforms[-1]
        first = derived.table.shape[1] - transform.n_outputs
        training = self._dataset.without_features()._replace(X=derived.table[:, first:]).take(training_rows)
        return fit_step_functions(self._initial_model, transform, self._task, training, first, self._pool)

    def replaced_by_initial_model(self, transforms: Sequence[FeatureTransform]) -> list[int]:
        assert self._initial_model is not None
        return self._initial_model.replaced_features(transforms)

    @functools.cached_property
    def _base_score(self) -> Array:
        return best_base_score(self._task.loss, self._dataset, self._task.n_outputs, self._pool)

    @functools.cached_property
    def _constant(self) -> GradientBuffers:
        return GradientBuffers.at_constant(self._dataset, self._base_score)

    @functools.cached_property
    def _unmixed_gradients(self) -> GradientPairs:
        return gradient_pairs(self._task.loss, self._constant, self._pool, _MAX_UNMIXED_OUTPUTS)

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
        sample_rows = every_nth(training_rows, _ROWS_TO_CHOOSE_BY)

        varying = dataset.binning.features["column"]
        importances = early_model.importances()
        ranked = varying[np.argsort(-importances[varying], kind="stable")].tolist()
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
            importances=importances / (importances.sum() or 1),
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
            gradients=gradient_pairs(task.loss, self._constant, pool),
            folds=self._folds,
            are_rows_dependent=dataset.has_dependent_rows,
            training_rows=training_rows,
            sample_rows=sample_rows,
            residuals=gradient_pairs(
                task.loss, self._constant.moved_to(np.ascontiguousarray(scores.T)), pool
            ).take(sample_rows),
        )


def _unexplained_share(loss: Loss, held_out: ScoredRows, pool: ThreadPool) -> float:
    """Of the gradients' sum of squares. For squared error it is 1 - R²."""
    constant = GradientBuffers.at_constant(held_out.dataset, held_out.base_score)
    loss = loss.for_newton_trees().adapted(constant)
    squares = []
    for buffers in (constant, constant.moved_to(held_out.raw_scores)):
        loss.differentiate(buffers, Workspace.of(pool))
        squares.append((np.square(buffers.gradients, dtype=float) * buffers.weights_or_ones()).sum())
    return float(squares[1] / squares[0]) if squares[1] < squares[0] < np.inf else 1.0
