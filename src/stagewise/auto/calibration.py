"""Conformal calibration: moving each quantile until the right share of held-out rows is under it."""

import numpy as np

from stagewise.boosting.monitor import HeldOut
from stagewise.runtime.jit import Array


def quantile_shifts(levels: tuple[float, ...], held_out: list[HeldOut]) -> Array:
    """For each output. A level is pushed outwards by one row's share, which a new row would take."""
    target = np.concatenate([sample.target for sample, _ in held_out])
    weights = np.concatenate([sample.weights for sample, _ in held_out])
    scores = np.concatenate([scores for _, scores in held_out], axis=1)
    residuals, rows = target.T - scores, len(target)
    shifts = []
    for output, own in enumerate(residuals):
        level = levels[output % len(levels)]
        sign, tail = (1, level) if level >= 0.5 else (-1, 1 - level)
        tail = min(1.0, tail * (rows + (level != 0.5)) / rows)
        shifts.append(
            sign
            * np.quantile(sign * own, tail, method="inverted_cdf", weights=weights if len(weights) else None)
        )
    return np.array(shifts)
