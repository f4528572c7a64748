"""From the search's boosters to one model, by stacking (Breiman, 1996).

The candidates get non-negative weights, fitted to their out-of-fold scores. The blend is then calibrated.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy

from stagewise.auto.candidates import Candidate
from stagewise.auto.conformal import calibrated_quantiles
from stagewise.auto.folds import Split
from stagewise.boosting.base_score import best_base_score, best_spread
from stagewise.boosting.result import HeldOutRows, ScoredRows, TrainResult
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.families import family_of
from stagewise.features.pipeline import describe_transforms
from stagewise.links import LOG
from stagewise.losses.base import Loss
from stagewise.losses.counts import Gamma, Poisson, Tweedie
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.losses.quantile import Quantile
from stagewise.model.editing import merged
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded
from stagewise.runtime.thread_pool import ThreadPool

_NEWTON_STEPS = 8
_MIN_SHARE = 0.07
_MAX_TOTAL_WEIGHT = 1.5
_SPREAD_PRIOR_ROWS = 10  # a handful of held-out rows say little of the spread
_SUM_PENALTY = 1e4  # on a sum that is held at 1
_PRIOR_PRECISION = 30.0  # towards equal weights


class Entry(NamedTuple):
    candidate: Candidate
    search: TrainResult
    seconds: float
    weights: Array  # for each output
    final: TrainResult | None = None  # if it is in the blend


def weighted_indices(entries: list[Entry]) -> list[int]:
    """Of the entries that have any weight, or else of the first."""
    return [index for index, entry in enumerate(entries) if entry.weights.any()] or [0]


class Blender:
    """The held-out rows of every split, with each split's constant model. A *member* is a list by split."""

    def __init__(self, task: Task, dataset: Dataset, folds: list[ScoredRows], pool: ThreadPool) -> None:
        self._task = task
        # The latest rows, or the caller's, may not be typical, so they must not stretch or shrink the model.
        self._is_typical = dataset.validation is None and dataset.times is None
        self._workspace = Workspace.of(pool)
        self._buffers = [
            GradientBuffers.at_constant(fold.dataset.with_capped_weights(), fold.base_score) for fold in folds
        ]
        self._constants = [buffers.raw_scores.copy() for buffers in self._buffers]
        self._loss = task.loss.for_newton_trees().adapted(self._buffers[0])

    def scores(self, members: list[list[ScoredRows]], weights: Array) -> list[Array]:
        """Of a blend, for each split. `weights` is [member, output]."""
        return [
            constant + sum(weights[:, :, None] * self._changes(members, split))
            for split, constant in enumerate(self._constants)
        ]

    def loss(self, scores: list[Array] | None = None) -> float:
        """As users know it; with no scores, the constant model's."""
        total = weight = 0.0
        for buffers, fold_scores in zip(self._buffers, scores or self._constants, strict=True):
            total += self._loss.differentiate(buffers._replace(raw_scores=fold_scores), self._workspace)
            weight += buffers.weights_or_ones().sum()
        return self._task.loss.report(total / weight, self._task.scale)

    def weighed(self, entries: list[Entry]) -> list[Entry]:
        """New weights for those that have any. On typical rows the sum is free, which calibrates."""
        kept = weighted_indices(entries)
        while True:
            kept_weights = self._solve([entries[index].search.validation_scores for index in kept])
            shares = (kept_weights / (kept_weights.sum(axis=0) + 1e-300)).max(axis=1)
            if len(kept) == 1 or shares.min() >= _MIN_SHARE:
                break
            del kept[int(shares.argmin())]
        weights = np.zeros((len(entries), self._task.n_outputs))
        weights[kept] = kept_weights
        return [entry._replace(weights=row) for entry, row in zip(entries, weights, strict=True)]

    def _changes(self, members: list[list[ScoredRows]], split: int) -> Array:
        """[member, output, row], from the constant model."""
        return np.array([member[split].raw_scores - self._constants[split] for member in members])

    def _solve(self, members: list[list[ScoredRows]]) -> Array:
        """Newton's method. Classes share their weights, and other outputs have their own."""
        count = len(members)
        weights = np.full((count, self._task.n_outputs), 1 / count)
        separately = [slice(output, output + 1) for output in range(self._task.n_outputs)]
        for _ in range(_NEWTON_STEPS):
            gradients, hessians, dispersions = self._derivatives(members, weights)
            for outputs in [slice(None)] if self._task.is_multiclass else separately:
                hessian = hessians[outputs].sum(axis=0)
                precision = _PRIOR_PRECISION * dispersions[outputs].mean() + 1e-9 * hessian.trace() + 1e-300
                prior = precision * (np.eye(count) - 0.99 / count)
                prior += (not self._is_typical) * _SUM_PENALTY * (hessian + prior).trace()
                root = np.linalg.cholesky(hessian + prior).T
                linear = hessian @ weights[:, outputs][:, 0] - gradients[outputs].sum(axis=0)
                goal = np.linalg.solve(root.T, linear + prior @ np.full(count, 1 / count))
                best = scipy.optimize.nnls(root / np.abs(root).max(), goal / np.abs(root).max())[0]
                excess = max(1.0, best.sum() / _MAX_TOTAL_WEIGHT) if self._is_typical else best.sum()
                weights[:, outputs] = (best / excess)[:, None]
        return weights

    def _derivatives(self, members: list[list[ScoredRows]], weights: Array) -> tuple[Array, Array, Array]:
        """For each output: the gradient and Hessian by the weights, and the rows' gradients' dispersion."""
        gradient = hessian = squares = total_hessian = np.zeros(1)
        for split, scores in enumerate(self.scores(members, weights)):
            buffers = self._buffers[split]._replace(raw_scores=scores)
            self._loss.adapted(buffers).differentiate(buffers, self._workspace)
            changes = self._changes(members, split)
            row_gradients = buffers.gradients * buffers.weights_or_ones()
            row_hessians = buffers.hessians * buffers.weights_or_ones()
            gradient = gradient + np.einsum("mor,or->om", changes, row_gradients)
            hessian = hessian + np.einsum("mor,nor->omn", changes * row_hessians, changes)
            squares = squares + np.square(row_gradients).sum(axis=1)
            total_hessian = total_hessian + row_hessians.sum(axis=1)
        return gradient, hessian, squares / (total_hessian + 1e-300)


def combine(
    entries: list[Entry],
    blender: Blender,
    dataset: Dataset,
    splits: list[Split],
    pool: ThreadPool,
    may_mix_outputs: bool,
) -> TrainResult:
    members = [(entry.final, entry.weights) for entry in entries if entry.final]
    lead = max((entry for entry in entries if entry.final), key=lambda entry: entry.weights.sum())
    assert lead.final is not None
    task = lead.final.task
    entry_weights = np.array([entry.weights for entry in entries])
    scores = blender.scores([entry.search.validation_scores for entry in entries], entry_weights)
    training_scores = _blend_training_scores(lead.final.training_scores, members)

    shift = np.zeros(task.n_outputs)
    if task.link == LOG:
        assert training_scores is not None
        shift = balancing_shift(task.loss, training_scores, pool)
    elif family_of(task.link):
        shift = _spread_shift(task.loss, lead.search.validation_scores, scores, pool)
    base_score = lead.final.base_score  # a member whose refit ran out of time has another
    base_score = (
        base_score + shift + sum(weights * (member.base_score - base_score) for member, weights in members)
    )
    models = [member.model() for member, _ in members]
    model = merged(models, np.array([weights for _, weights in members]), task.in_model_units(base_score))
    if isinstance(task.loss, Quantile):
        folds = [
            fold._replace(raw_scores=scores[index])
            for index, fold in enumerate(lead.search.validation_scores)
        ]
        model, scores = calibrated_quantiles(
            model, task, dataset, folds, training_scores, splits, may_mix_outputs
        )
    else:
        scores = [fold_scores + shift[:, None] for fold_scores in scores]

    result = dataclasses.replace(
        lead.final,
        history=lead.search.history,
        was_stopped=any(entry.search.was_stopped for entry in entries),
        training_scores=training_scores,
        combined_model=model,
        search=_record(entries, blender, scores, model),
    )
    if splits and not isinstance(splits[0][1], Sharded):
        rows = np.concatenate([held_out for _, held_out in splits])
        in_order = np.concatenate(scores, axis=1)[:, rows.argsort()]
        result.held_out = HeldOutRows(
            np.isin(np.arange(dataset.n_rows), rows), task.in_model_units(in_order.T)
        )
        if len(rows) == dataset.n_rows:  # out-of-fold scores are the more honest
            result.training_scores = ScoredRows(dataset, lead.final.base_score, in_order)
    return result


def balancing_shift(loss: Loss, scored: ScoredRows, pool: ThreadPool) -> Array:
    """Under a log link, what makes the predicted total the observed one; for a user's loss, what is best."""
    balanced = Poisson() if isinstance(loss, Gamma | Tweedie) else loss
    return best_base_score(
        balanced, scored.dataset._replace(offset=scored.raw_scores.T), len(scored.raw_scores), pool
    )


def _spread_shift(loss: Loss, folds: list[ScoredRows], scores: list[Array], pool: ThreadPool) -> Array:
    """What suits the held-out rows best. A spread that is itself estimated must be a little wider."""
    rows = Dataset(
        target=np.concatenate([fold.dataset.target for fold in folds]),
        weights=np.concatenate([fold.dataset.weights for fold in folds]),
    )
    shift = best_spread(loss, rows._replace(offset=np.concatenate(scores, axis=1).T), pool)
    return shift * rows.n_rows / (rows.n_rows + _SPREAD_PRIOR_ROWS)


def _blend_training_scores(
    lead: ScoredRows | None, members: list[tuple[TrainResult, Array]]
) -> ScoredRows | None:
    """The blend's scores on the rows that it was fitted to, if they were kept."""
    if lead is None or (len(members) == 1 and (members[0][1] == 1).all()):
        return lead
    offset = lead.dataset.offset
    constant = lead.base_score + (0 if offset is None else offset)
    # A member whose refit ran out of time has other rows, so the rest stand in for it.
    alike = [
        (member.training_scores.raw_scores.T, weights)
        for member, weights in members
        if member.training_scores and member.training_scores.dataset.n_rows == lead.dataset.n_rows
    ]
    change = sum(weights * (scores - constant) for scores, weights in alike)
    share = sum(weights.sum() for _, weights in alike) / (sum(weights.sum() for _, weights in members) or 1)
    return lead._replace(raw_scores=(change / (share or 1) + constant).T)


def _record(entries: list[Entry], blender: Blender, scores: list[Array], model: Model) -> dict[str, Any]:
    """What `search_` shows."""
    names = model.schema.names or [f"column {position}" for position in range(model.schema.width)]
    return {
        "held_out_rows": sum(fold_scores.shape[1] for fold_scores in scores),
        "splits": len(scores),
        "loss": blender.loss(scores),
        "constant_loss": blender.loss(),
        "derived": describe_transforms(model.transforms, names),
        "candidates": [
            {
                "name": entry.candidate.name,
                "loss": blender.loss([fold.raw_scores for fold in entry.search.validation_scores]),
                "weight": float(entry.weights.mean()),
                "rounds": len((entry.final or entry.search).rounds),
                "parameters": (entry.final or entry.search).params.reported(
                    "extra_trees", "multi_output_trees"
                ),
            }
            for entry in entries
        ],
        "weighted": len(entries[0].search.validation_scores[0].dataset.weights) > 0,
    }
