"""Moving a finished model's start, so that its quantiles or its totals come out right."""

import numpy as np

from stagewise.boosting.monitor import Scored
from stagewise.boosting.problem import Sample
from stagewise.boosting.start import best_start
from stagewise.losses import Gamma, Loss, Poisson, Tweedie
from stagewise.losses.smoothed import LEAST_SHARE, typical_size
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team


def balancing_shifts(loss: Loss, sample: Sample, scores: Array, team: Team) -> Array:
    """Under a log link, what makes the predicted total the observed one; for a user's loss, what is best."""
    balanced = Poisson() if isinstance(loss, Gamma | Tweedie) else loss
    return best_start(balanced, sample._replace(offset=scores.T), len(scores), team)


def quantile_shifts(levels: tuple[float, ...], held_out: list[Scored]) -> Array:
    """Conformal calibration: what puts the right share of held-out rows under each quantile.

    A level is pushed outwards by one row's share, which a new row would take.
    """
    target = np.concatenate([each.sample.target for each in held_out])
    weights = np.concatenate([each.sample.weights for each in held_out])
    scores = np.concatenate([each.scores for each in held_out], axis=1)
    residuals, rows = target.T - scores, len(target)
    _, value, counts = np.unique(target, return_inverse=True, return_counts=True)
    is_tied, shifts = (counts > max(1, rows / 100))[value].reshape(target.shape).T, []
    for output, own in enumerate(residuals):
        level = levels[output % len(levels)]
        sign, tail = (1, level) if level >= 0.5 else (-1, 1 - level)
        # A quantile that sits on a tied value wavers about it, and must be clear of it to cover those rows.
        own = sign * own + is_tied * (level != 0.5) * LEAST_SHARE * typical_size(np.abs(own), weights)
        tail = min(1.0, tail * (rows + (level != 0.5)) / rows)
        shifts.append(
            sign * np.quantile(own, tail, method="inverted_cdf", weights=weights if len(weights) else None)
        )
    return np.array(shifts)
