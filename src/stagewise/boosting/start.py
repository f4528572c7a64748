"""Where boosting starts: the constant that minimises the loss, on top of any offset."""

import numpy as np
import scipy.optimize

from stagewise.losses import Loss
from stagewise.losses.evaluation import Fit, Workspace
from stagewise.runtime.jit import Array
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.tree.sample import Sample

_FARTHEST_SCORE = 40.0  # from the first guess; a logarithm's loss may fall for ever
_SWEEPS_OVER_CLASSES = 3


def best_start(loss: Loss, sample: Sample, outputs: int, team: Team) -> Array:
    target, offset = sample.target, sample.offset
    if loss.compares_rows:
        return np.zeros(outputs)
    if target.ndim == 2:
        offsets = [
            None if offset is None else offset[:, [output % offset.shape[1]]] for output in range(outputs)
        ]
        alone = (
            sample._replace(target=column, offset=each)
            for column, each in zip(target.T, offsets, strict=True)
        )
        return np.concatenate([best_start(loss, each, 1, team) for each in alone])
    if offset is not None and loss.power:
        return loss.best_constant(target - offset[:, 0], sample.weights, outputs)
    guesses = [np.array([guess]) for guess in loss.guesses(target, sample.weights)]
    if not guesses:
        guesses = [loss.best_constant(target, sample.weights, outputs)]
        if offset is None:
            return guesses[0]
    shift = 0.0 if offset is None else np.median(offset, axis=0)
    return _search(loss, sample, [guess - shift for guess in guesses], Workspace.of(team))


def mean_curvature(loss: Loss, sample: Sample, outputs: int, team: Team) -> float:
    """An ordinary row's Hessian at the start."""
    fit = sample.fit_at(best_start(loss, sample, outputs, team))
    loss.adapted(fit).differentiate(fit, Workspace.of(team))
    return (
        _weighted_sum(fit.hessians.mean(axis=0, dtype=float), fit) / order_free_sum(fit.every_weight()) or 1.0
    )


def _weighted_sum(values: Array, fit: Fit) -> float:
    return order_free_sum(np.clip(values, -1e38, 1e38) * fit.every_weight())


def _search(loss: Loss, sample: Sample, guesses: list[Array], space: Workspace) -> Array:
    """Go downhill from the best guess, one output at a time, to where the slope changes sign."""
    losses = [_or_infinity(loss.differentiate(sample.fit_at(guess), space), loss) for guess in guesses]
    if min(losses) == np.inf:
        raise ValueError(loss.divergence)
    start = guesses[int(np.argmin(losses))].copy()
    unit = (float(np.ptp(sample.target)) or 1.0) / 1024 if loss.is_in_target_units else 0.25
    farthest = unit * 2.0**30 if loss.is_in_target_units else _FARTHEST_SCORE

    def slope(value: float, output: int) -> float:
        start[output] = value
        fit = sample.fit_at(start)
        loss.differentiate(fit, space)
        return _weighted_sum(fit.gradients[output], fit)

    for output in [*range(len(start))] * (1 if len(start) == 1 else _SWEEPS_OVER_CLASSES):
        near = origin = float(start[output])
        downhill, step = -np.sign(slope(near, output)), unit
        while downhill and step <= farthest and slope(far := origin + downhill * step, output) * downhill < 0:
            near, step = far, 2 * step
        if downhill and step <= farthest:
            near = scipy.optimize.brentq(slope, near, far, (output,), xtol=1e-9 * unit, disp=False)
        elif downhill and loss.is_in_target_units:
            raise ValueError(
                "The loss has no minimum: it keeps falling as the prediction moves off. Check its sign."
            )
        start[output] = near
    return start


def _or_infinity(total: float, loss: Loss) -> float:
    return total if abs(total) <= loss.diverges_at else np.inf
