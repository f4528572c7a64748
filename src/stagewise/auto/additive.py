"""An additive model's fit: choose the pairs, find the rounds, and average boosters that each omit a fold."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from stagewise.additive.assembly import Assembler
from stagewise.additive.grids import Axis, Grids, axis_for, bins_by_feature
from stagewise.additive.learner import Tables, add_steps, summed
from stagewise.additive.pairs import strongest_pairs
from stagewise.additive.uncertainty import standard_errors
from stagewise.auto.blend import Blender, Entry, balancing_shift, combine
from stagewise.auto.candidates import Candidate
from stagewise.auto.folds import holdouts, rows_of, split_rows, strata
from stagewise.backends.base import Backend
from stagewise.backends.cpu import CpuBackend
from stagewise.boosting.monitor import Monitor, Phase, Progress
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import ScoredRows, TrainResult
from stagewise.boosting.task import Task
from stagewise.boosting.train import train
from stagewise.data.binned import BinnedTable
from stagewise.dataset import Dataset
from stagewise.links import LOG
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.model.model import Rating
from stagewise.runtime.hashing import derive_seed
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.runtime.warning import warn_caller

_BAGS = 5
_WANTED_HELD_OUT_ROWS = 100_000  # rare events, such as claims, need many to choose the rounds by
_MAX_ROUNDS = 10_000
_UNVALIDATED_ROUNDS = 10
_PATIENCE = 50.0  # at a learning rate of 1; the loss may stall before detail is learnt
_PAIRING_PATIENCE = 5.0  # the same, for the rough fits that choose the pairs
_TOLERANCE = 1e-5
_MAX_PAIRED_FEATURES = 24
_CANDIDATES_PER_PAIR = 3
_SCREENING_BANDS = 8
_MIN_PAIR_BANDS = 6
_MAX_PAIR_BANDS = 64
_PAIR_BAND_FACTOR = 1.5  # times the root of the rows
_MAX_VALUES = 2**30

Pairs = int | Sequence[tuple[int, int]]  # how many to choose, or which, by their columns


def fit_additive(
    params: BoosterParams, pairs: Pairs, task: Task, dataset: Dataset, backend: Backend, monitor: Monitor
) -> TrainResult:
    """With `params.n_estimators` of 0, held-out rows choose the rounds."""
    n_features = len(dataset.binning.features)
    if not n_features:
        raise ValueError(
            f"No column of X varies, so there is no table to learn. It has n_samples={dataset.n_rows}."
        )
    if dataset.n_rows * n_features > _MAX_VALUES:
        raise ValueError(
            f"An additive model takes up to {_MAX_VALUES:,} rows times columns. Drop some columns."
        )
    with contextlib.closing(Progress(monitor, 1 + _BAGS, "boosters")) as progress:
        fit = _Fit(params, task, dataset, backend, dataclasses.replace(monitor, progress=progress))
        chosen = fit.choose_pairs(pairs) if isinstance(pairs, int) else fit.features_of(pairs)
        assembler = fit.assembler_with(chosen)
        search = None if params.n_estimators else fit.search(assembler, time_share=0.3)
        progress.finish_booster(_BAGS)
        final = fit.bagged(assembler, len(search.rounds) if search else params.n_estimators, search)

    if search is None or not search.validation_scores:
        return final
    blender = Blender(task, dataset, search.validation_scores, backend.pool)
    entry = Entry(Candidate("tables", params), search, 0.0, np.ones(task.n_outputs), final)
    return combine([entry], blender, dataset, fit.splits, backend.pool, may_mix_outputs=False)


class _Fit:
    def __init__(
        self, params: BoosterParams, task: Task, dataset: Dataset, backend: Backend, monitor: Monitor
    ) -> None:
        self._params = params
        self._task = task
        self._dataset = dataset
        self._backend = backend
        self._monitor = monitor
        self._rows = dataset.without_table()
        masks = (
            []
            if dataset.validation
            else holdouts(dataset, task, params.seed, wanted_rows=_WANTED_HELD_OUT_ROWS)
        )
        self.splits = list(map(rows_of, masks))
        self._folds = [self._rows.split(*split) for split in self.splits] or [self._rows]

        assert isinstance(dataset.binned, BinnedTable)
        features = dataset.binning.features
        self._bins = bins_by_feature(dataset.binned, dataset.binning)
        weights = dataset.weights_or_ones()
        self._bin_weights = [
            np.bincount(bins, weights, count)
            for bins, count in zip(self._bins, features["bins"], strict=True)
        ]
        self._signs = [task.constraints.signs.get(column, 0) for column in features["column"].tolist()]

    def assembler_with(self, pairs: Sequence[tuple[int, int]]) -> Assembler:
        n_bands = round(
            min(max(_PAIR_BAND_FACTOR * math.sqrt(self._dataset.n_rows), _MIN_PAIR_BANDS), _MAX_PAIR_BANDS)
        )
        singles = [[self._axis(feature)] for feature in range(len(self._bins))]
        grids = Grids(
            [*singles, *([self._axis(feature, n_bands) for feature in pair] for pair in pairs)], self._signs
        )
        task = self._task
        are_constrained = list(map(task.loss.is_constrained, range(task.n_outputs)))
        return Assembler(grids, self._dataset, are_constrained, task.schema.date_columns())

    def features_of(self, pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """A column that never varies is no feature, and neither is an id."""
        features = {
            column: feature
            for feature, column in enumerate(self._dataset.binning.features["column"].tolist())
        }
        for column in sorted(set(itertools.chain(*pairs)) - features.keys()):
            name = self._task.schema.name_of(column)
            warn_caller(f"The model cannot use column {name!r}, so its pairs get no table.")
        return [
            (features[first], features[second])
            for first, second in pairs
            if {first, second} <= features.keys()
        ]

    def choose_pairs(self, count: int) -> list[tuple[int, int]]:
        """Several pairs may explain the same residuals, so more are fitted together than are kept."""
        if not count:
            return []
        candidates = self._screened_pairs(_CANDIDATES_PER_PAIR * count)
        if len(candidates) <= count:
            return candidates
        assembler = self.assembler_with(candidates)
        effects = self._effects(
            self.search(assembler, time_share=0.25, patience_at_unit_rate=_PAIRING_PATIENCE), assembler
        )
        n_singles = len(self._bins)
        strongest = [index - n_singles for index in _by_strength(assembler, effects) if index >= n_singles]
        return [candidates[index] for index in strongest[:count]]

    def _screened_pairs(self, count: int) -> list[tuple[int, int]]:
        """By the first fold's training rows alone."""
        assembler = self.assembler_with([])
        search = self.search(assembler, time_share=0.15, patience_at_unit_rate=_PAIRING_PATIENCE)
        effects = self._effects(search, assembler)
        rows = self.splits[0][0] if self.splits else np.arange(self._dataset.n_rows)
        derivatives = self._derivatives(self._scored(assembler, effects, search.base_score, rows))

        # A pair's table could undo a monotone constraint.
        free = [feature for feature in _by_strength(assembler, effects) if not self._signs[feature]]
        enough = max(_MAX_PAIRED_FEATURES, math.ceil(2 * math.sqrt(count)))
        axes = [self._axis(feature, _SCREENING_BANDS) for feature in sorted(free[:enough])]
        return strongest_pairs(axes, [bins[rows] for bins in self._bins], derivatives, count)

    def search(
        self, assembler: Assembler, time_share: float, patience_at_unit_rate: float = _PATIENCE
    ) -> TrainResult:
        params = self._params
        patience = params.early_stopping_rounds or math.ceil(patience_at_unit_rate / params.learning_rate)
        params = dataclasses.replace(
            params,
            n_estimators=params.n_estimators or _MAX_ROUNDS,
            early_stopping_rounds=patience,
            tol=_TOLERANCE,
        )
        if self._folds[0].validation is None:  # there are too few rows to hold any out
            params = dataclasses.replace(params, n_estimators=_UNVALIDATED_ROUNDS, early_stopping_rounds=None)
        return self._train(
            params, assembler, self._folds, self._backend, self._monitor.with_time_share(time_share), "search"
        )

    def bagged(self, assembler: Assembler, rounds: int, search: TrainResult | None) -> TrainResult:
        params = dataclasses.replace(self._params, n_estimators=rounds, early_stopping_rounds=None)
        masks = self._bag_masks()
        # Callbacks must be called in order, on the caller's thread.
        threads = 1 if self._monitor.callbacks else min(self._backend.pool.threads, len(masks))

        def fit_bag(number: int) -> TrainResult:
            monitor = self._monitor.with_time_share(1 / math.ceil((len(masks) - number) / threads))
            rows = self._rows.take(np.flatnonzero(masks[number]))
            if search is None:
                rows = rows._replace(validation=self._rows.validation)
            return self._train(params, assembler, [rows], CpuBackend(ThreadPool(1)), monitor, "refit")

        if threads == 1:
            bags = list(map(fit_bag, range(len(masks))))
        else:
            with ThreadPoolExecutor(threads, "stagewise") as executor:
                bags = list(executor.map(fit_bag, range(len(masks))))
        return self._averaged(bags, assembler)

    def _bag_masks(self) -> list[Array]:
        """Each leaves out a fifth of the rows, or of the groups. All have some of the latest rows."""
        dataset = self._dataset
        groups = (
            dataset.groups if dataset.groups is not None and len(np.unique(dataset.groups)) >= _BAGS else None
        )
        rows = dataset._replace(times=None, groups=groups)
        seed = derive_seed("bags", self._params.seed)
        return [
            split_rows(rows, strata(self._task, dataset.target), 1 / _BAGS, seed, part)[0]
            for part in range(_BAGS)
        ]

    def _averaged(self, bags: Sequence[TrainResult], assembler: Assembler) -> TrainResult:
        task = self._task
        by_bag, constants = assembler.purified(np.array([self._effects(bag, assembler) for bag in bags]))
        effects = by_bag.mean(axis=0)
        base_score = np.mean([bag.base_score for bag in bags] + constants, axis=0)
        buffers = self._scored(assembler, effects, base_score, np.arange(self._dataset.n_rows))
        if task.link == LOG:  # the mean of the bags' logarithms does not keep their totals
            shift = balancing_shift(
                task.loss, ScoredRows(self._rows, base_score, buffers.raw_scores), self._backend.pool
            )
            base_score += shift
            buffers.raw_scores[:] += shift[:, None]
        errors = standard_errors(by_bag, assembler, self._derivatives(buffers))
        exposures = np.tile(assembler.totals(_exposures(task, self._dataset)), (task.n_outputs, 1))
        rating = Rating(
            assembler.by_leaf(exposures).tolist(),
            assembler.by_leaf(task.scale.restore(errors)).tolist(),
            len(bags) - 1,
        )

        result = dataclasses.replace(
            bags[0], base_score=base_score, assemble=lambda _: assembler.forest(effects)
        )
        return dataclasses.replace(
            result,
            combined_model=dataclasses.replace(result.model(), rating=rating),
            training_scores=ScoredRows(self._dataset.without_features(), base_score, buffers.raw_scores),
        )

    def _train(
        self,
        params: BoosterParams,
        assembler: Assembler,
        datasets: list[Dataset],
        backend: Backend,
        monitor: Monitor,
        phase: Phase,
    ) -> TrainResult:
        params = dataclasses.replace(params, estimator=Tables(assembler.grids, assembler))
        return train(params, self._task, datasets, backend, dataclasses.replace(monitor, phase=phase))

    def _effects(self, result: TrainResult, assembler: Assembler) -> Array:
        terms: Any = [term for round_result in result.rounds for term in round_result.terms]
        return summed(terms, assembler.grids, self._task.n_outputs)

    def _scored(
        self, assembler: Assembler, effects: Array, base_score: Array, rows: Array
    ) -> GradientBuffers:
        buffers = GradientBuffers.at_constant(self._dataset.without_features().take(rows), base_score)
        cells = assembler.cells.take(rows, axis=1)
        for scores, output_effects in zip(buffers.raw_scores, effects, strict=True):
            add_steps(assembler.grids.records, cells, np.arange(len(cells)), output_effects, scores)
        return buffers

    def _derivatives(self, buffers: GradientBuffers) -> Array:
        """[output, row, gradient or Hessian], weighted."""
        loss = self._task.loss.for_newton_trees().adapted(buffers)
        loss.differentiate(buffers, Workspace.of(self._backend.pool))
        return np.stack([buffers.gradients, buffers.hessians], axis=2) * buffers.weights_or_ones()[:, None]

    def _axis(self, feature: int, max_bands: int | None = None) -> Axis:
        is_categorical = self._dataset.binning.features["categorical"][feature]
        return axis_for(feature, self._bin_weights[feature], is_categorical, max_bands)


def _by_strength(assembler: Assembler, effects: Array) -> list[int]:
    """The tables, from the one whose effects vary most."""
    squares = np.square(assembler.purified(effects)[0]).sum(axis=0) * assembler.weights
    return np.argsort(-np.add.reduceat(squares, assembler.grids.starts[:-1]), kind="stable").tolist()


def _exposures(task: Task, dataset: Dataset) -> Array:
    """Each row's weight; and where an offset multiplies the prediction, times that factor."""
    weights = dataset.weights_or_ones() * task.median_weight
    if dataset.offset is None or not task.link.is_multiplicative:
        return weights
    return weights * np.exp(dataset.offset[:, 0])
