"""Conformal calibration (Romano et al., 2019): each quantile gets its share of the held-out rows.

A row moves by a multiple of its own spread. That is a linear function of the model's outputs, so the
calibrated model is again a sum of trees.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from stagewise.auto.folds import Split
from stagewise.boosting.result import ScoredRows
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.links import SORTED
from stagewise.losses import Quantile
from stagewise.losses.quantile import MIN_DELTA_SHARE, typical_size
from stagewise.model.editing import merged
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered

_SMALL_SPREAD_QUANTILE = 0.1
_PADDING = 0.25  # of a small spread; it is added to every row's, so that none is 0
_MIN_GAIN = 0.002  # of the pinball loss, for a correction that is less simple
_MIN_FACTOR = 0.1  # a quantile may shrink, but never turn upside down


def calibrated_quantiles(
    model: Model,
    task: Task,
    dataset: Dataset,
    held_out: list[ScoredRows],
    refit: ScoredRows | None,
    splits: list[Split],
    may_mix_outputs: bool,
) -> tuple[Model, list[Array]]:
    """A quantile model after conformal calibration, and its held-out scores for each split."""
    scores = task.in_model_units(np.concatenate([split.raw_scores.T for split in held_out]))
    target = task.in_model_units(np.concatenate([split.dataset.target for split in held_out]))
    target = np.broadcast_to(target.reshape(len(target), -1), scores.shape)
    weights = np.concatenate([split.dataset.weights for split in held_out])

    # The latest rows may have a new level. The refit has learnt it, so the correction must not add it again.
    has_learnt_the_latest = refit is not None and dataset.times is not None
    learnt = np.zeros(1)
    if refit is not None and has_learnt_the_latest:
        refitted = np.concatenate([gathered(refit.raw_scores.T[rows]) for _, rows in splits])
        learnt = (task.in_model_units(refitted) - scores).mean(axis=0)
        if task.link is SORTED:  # the quantiles of a band share one level
            learnt = learnt.mean(keepdims=True)

    is_nonnegative = bool(task.in_model_units(dataset.target.min()) >= 0)
    correction = conformal_correction(
        task,
        HeldOut(target, weights, scores + learnt),
        is_nonnegative=is_nonnegative,
        may_mix_outputs=may_mix_outputs and not task.constraints.signs,
        keeps_median=has_learnt_the_latest,
    )
    model = dataclasses.replace(correction.of_model(model), floor=0.0 if is_nonnegative else None)
    calibrated = task.scale.apply(correction.of_scores(scores)).T
    stops = np.cumsum([split.raw_scores.shape[1] for split in held_out])
    return model, np.split(calibrated, stops[:-1], axis=1)


class Correction(NamedTuple):
    """For each output, a score becomes factor * score + centre_factor * (the centre's score) + shift."""

    factors: Array
    centre_factors: Array
    shifts: Array
    centre: int  # the output whose level is nearest the median

    def of_scores(self, scores: Array) -> Array:
        """[row, output], in the model's units."""
        return scores * self.factors + scores[:, [self.centre]] * self.centre_factors + self.shifts

    def of_model(self, model: Model) -> Model:
        start = self.of_scores(model.base_score[None])[0]
        if not self.centre_factors.any():
            return merged([model], self.factors[None], start)
        members = [model, _centre_for_every_output(model, self.centre)]
        return merged(members, np.array([self.factors, self.centre_factors]), start)


def _centre_for_every_output(model: Model, centre: int) -> Model:
    assert isinstance(model.terms, Forest)
    outputs = model.n_outputs
    trees = [tree for tree in model.terms.trees(model.category_counts(), outputs) if tree.output == centre]
    copies = Forest.of([tree._replace(output=output) for tree in trees for output in range(outputs)])
    copies.nodes["gain"] = 0  # it is counted in the originals
    return dataclasses.replace(model, terms=copies)


class HeldOut(NamedTuple):
    """In the model's units."""

    target: Array  # [row, output]
    weights: Array  # empty if equal
    scores: Array  # [row, output]


def conformal_correction(
    task: Task, held_out: HeldOut, is_nonnegative: bool, may_mix_outputs: bool, keeps_median: bool
) -> Correction:
    """For each output, the best of three: a move by the same amount for every row, by a multiple of the
    quantile itself, or by a multiple of its distance from the centre of the band."""
    assert isinstance(task.loss, Quantile)
    levels = np.resize(task.loss.levels, task.n_outputs)
    centre = int(np.abs(levels - 0.5).argmin())
    correction = Correction(np.ones(len(levels)), np.zeros(len(levels)), np.zeros(len(levels)), centre)
    scores = held_out.scores
    for output, level in enumerate(levels):
        if keeps_median and level == 0.5:
            continue
        # Each spread is score_weight * score + centre_weight * (the centre's score).
        spreads = [(0.0, 0.0)]
        if is_nonnegative and not task.has_offset:
            spreads.append((1.0, 0.0))
        if task.loss.is_band and output != centre and may_mix_outputs:
            spreads.append((1.0, -1.0) if output > centre else (-1.0, 1.0))
        target = held_out.target[:, output]
        # Losses are relative to the finest of the spreads, or the largest rows alone would decide.
        units = _padded(spreads[-1][0] * scores[:, output] + spreads[-1][1] * scores[:, centre])[0]
        best_loss = np.inf
        for score_weight, centre_weight in spreads:
            spread, padding = _padded(score_weight * scores[:, output] + centre_weight * scores[:, centre])
            multiple = _conformal_quantile(
                target, (target - scores[:, output]) / spread, held_out.weights, level
            )
            factor = 1 + multiple * score_weight
            calibrated = factor * scores[:, output] + multiple * (centre_weight * scores[:, centre] + padding)
            errors = (target - calibrated) / units
            loss = np.average(errors * (level - (errors < 0)), weights=_or_none(held_out.weights))
            if factor >= _MIN_FACTOR and loss < (1 - _MIN_GAIN) * best_loss:
                best_loss = loss
                correction.factors[output] = factor
                correction.centre_factors[output] = multiple * centre_weight
                correction.shifts[output] = multiple * padding
    return correction


def _padded(spreads: Array) -> tuple[Array, float]:
    """Positive spreads, and what was added to make them so."""
    positive = spreads[spreads > 0]
    padding = _PADDING * float(np.quantile(positive, _SMALL_SPREAD_QUANTILE)) if len(positive) else 1.0
    return np.maximum(spreads, 0) + padding, padding


def _conformal_quantile(target: Array, residuals: Array, weights: Array, level: float) -> float:
    """A level is pushed outwards by one row's share, which a new row would take."""
    rows = len(target)
    sign, tail = (1, level) if level >= 0.5 else (-1, 1 - level)
    _, codes, counts = np.unique(target, return_inverse=True, return_counts=True)
    is_tied = counts[codes] > max(1, rows / 100)
    # A quantile that sits on a tied value wavers about it, and must be clear of it to cover those rows.
    clearance = is_tied * (level != 0.5) * MIN_DELTA_SHARE * typical_size(np.abs(residuals), weights)
    tail = min(1.0, tail * (rows + (level != 0.5)) / rows)
    quantile = np.quantile(
        sign * residuals + clearance, tail, method="inverted_cdf", weights=_or_none(weights)
    )
    return sign * float(quantile)


def _or_none(weights: Array) -> Array | None:
    return weights if len(weights) else None
