"""Where boosting starts: the constant that minimises the loss, on top of any offset."""

import numpy as np
import scipy

from stagewise.losses import LogLoss, Loss
from stagewise.losses.averages import weighted_quantile
from stagewise.losses.evaluation import Workspace
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import mapped, summed
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.tree.sample import GLIMPSE_ROWS, Sample

_FARTHEST_SCORE = 40.0  # from the first guess; a logarithm's loss may fall for ever
_SWEEPS_OVER_CLASSES = 3
_MAX_PROPORTIONAL_STEPS = 100
_PROPORTIONAL_TOLERANCE = 1e-6
_SMALLEST_RATIO = 1e-6  # of a class's expected total to its observed one; less is lost in rounding
_SAMPLE_ROWS = 2**18


def best_start(loss: Loss, sample: Sample, outputs: int, team: Team) -> Array:
    if loss.starts_from_sample:
        sample = sample.drawn(_SAMPLE_ROWS)[1]
    return _best_start(loss, sample, outputs, team)


def _best_start(loss: Loss, sample: Sample, outputs: int, team: Team) -> Array:
    target, offset = sample.target, sample.offset
    if loss.compares_rows:
        return np.zeros(outputs)
    if target.ndim == 2:
        offsets = [
            None if offset is None else offset[:, [output % offset.shape[1]]] for output in range(outputs)
        ]
        alone = (
            sample._replace(target=target[:, output], offset=each) for output, each in enumerate(offsets)
        )
        return np.concatenate([_best_start(loss, each, 1, team) for each in alone])
    guesses = [np.array([guess]) for guess in loss.guesses(target, sample.weights)]
    if not guesses:
        if offset is not None and loss.power:
            return loss.best_constant(target - offset[:, 0], sample.weights, outputs)
        guesses = [loss.best_constant(target, sample.weights, outputs)]
        if offset is None:
            return guesses[0]
    if offset is not None:
        shift = [weighted_quantile(offset[:, each], np.empty(0), 0.5) for each in range(offset.shape[1])]
        if isinstance(loss, LogLoss) and outputs > 1:
            return _match_class_totals(
                loss, sample._replace(binned=None, encoded=None), guesses[0], shift, team
            )
        guesses = [guess - shift for guess in guesses]
    return _search(loss, sample._replace(binned=None, encoded=None), guesses, team)


def mean_curvature(loss: Loss, sample: Sample, outputs: int, team: Team) -> float:
    """An ordinary row's Hessian at the start."""
    start, weights = best_start(loss, sample, outputs, team), sample.weights
    if loss.adapts:
        loss = loss.adapted(sample.drawn(GLIMPSE_ROWS)[1].fit_at(start))
    curvatures = mapped(_weighted_derivatives, loss, sample._replace(binned=None, encoded=None), start, team)
    return order_free_sum(curvatures) / (order_free_sum(weights) if len(weights) else len(curvatures)) or 1.0


def _weighted_derivatives(
    loss: Loss, sample: Sample, start: Array, team: Team, output: int | None = None
) -> Array:
    """Each row's gradient for one output, or else its mean Hessian."""
    loss.differentiate(fit := sample.fit_at(start), Workspace.of(team))
    values = sum(map(np.float64, fit.hessians)) / len(start) if output is None else fit.gradients[output]
    return np.clip(values, -1e38, 1e38) * fit.every_weight()


def _tally(loss: Loss, sample: Sample, start: Array, team: Team) -> Array:
    return loss.tally(sample.fit_at(start), Workspace.of(team))


def _match_class_totals(
    loss: Loss, sample: Sample, log_shares: Array, shift: list[float], team: Team
) -> Array:
    """Iterative proportional fitting. Searching class by class would cost the square of their number."""
    weight = order_free_sum(sample.weights) if len(sample.weights) else len(sample.target)
    observed = weight * np.exp(log_shares)
    start = log_shares - shift
    for _ in range(_MAX_PROPORTIONAL_STEPS):
        gradients = mapped(_weighted_gradients, loss, sample, start, team)
        excess = np.array([order_free_sum(gradients[:, [output]]) for output in range(len(start))])
        steps = -np.log(np.maximum(1 + excess / observed, _SMALLEST_RATIO))
        start = start + steps
        if np.abs(steps).max() < _PROPORTIONAL_TOLERANCE:
            break
    return start


def _weighted_gradients(loss: Loss, sample: Sample, start: Array, team: Team) -> Array:
    """[row, output]."""
    fit = sample.fit_at(start)
    loss.differentiate(fit, Workspace.of(team))
    return (fit.gradients * fit.every_weight()).T


def _search(loss: Loss, sample: Sample, guesses: list[Array], team: Team) -> Array:
    """Go downhill from the best guess, one output at a time, to where the slope changes sign."""
    tallies = (summed(_tally, loss, sample, guess, team) for guess in guesses)
    losses = [_or_infinity(loss.total(tally, len(guesses[0])), loss) for tally in tallies]
    if min(losses) == np.inf:
        raise ValueError(loss.divergence)
    start = guesses[int(np.argmin(losses))].copy()
    unit, farthest = 0.25, _FARTHEST_SCORE
    if loss.is_in_target_units:
        unit = (float(sample.target.max() - sample.target.min()) or 1.0) / 1024
        farthest = unit * 2.0**30

    def slope(value: float, output: int) -> float:
        start[output] = value
        return order_free_sum(mapped(_weighted_derivatives, loss, sample, start.copy(), team, output))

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
