"""Conformal calibration: moving each quantile until the right share of held-out rows is under it.

A row moves by a multiple of its own spread. That is a linear function of the model's outputs, so the
calibrated model is again a sum of trees.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from stagewise.boosting.problem import Task
from stagewise.losses import Quantile
from stagewise.losses.smoothed import LEAST_SHARE, typical_size
from stagewise.model.forest import Forest
from stagewise.model.merge import merged
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_SMALL_SPREAD_QUANTILE = 0.1
_PADDING = 0.25  # of a small spread; it is added to every row's, so that none is 0
_MIN_GAIN = 0.002  # of the pinball loss, for a correction that is less simple
_MIN_FACTOR = 0.1  # a quantile may shrink, but never turn upside down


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
        start = self.of_scores(model.start[None])[0]
        if not self.centre_factors.any():
            return merged([model], self.factors[None], start)
        members = [model, _centre_for_every_output(model, self.centre)]
        return merged(members, np.array([self.factors, self.centre_factors]), start)


def _centre_for_every_output(model: Model, centre: int) -> Model:
    assert isinstance(model.terms, Forest)
    outputs = len(model.start)
    trees = [tree for tree in model.terms.trees(model.level_counts(), outputs) if tree.output == centre]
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
    levels = np.resize(task.loss.levels, task.outputs)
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
    clearance = is_tied * (level != 0.5) * LEAST_SHARE * typical_size(np.abs(residuals), weights)
    tail = min(1.0, tail * (rows + (level != 0.5)) / rows)
    quantile = np.quantile(
        sign * residuals + clearance, tail, method="inverted_cdf", weights=_or_none(weights)
    )
    return sign * float(quantile)


def _or_none(weights: Array) -> Array | None:
    return weights if len(weights) else None
