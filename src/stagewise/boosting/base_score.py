"""The base score: the constant that minimises the loss, on top of any offset (Friedman, 2001)."""

import numpy as np
import scipy

from stagewise.dataset import Dataset
from stagewise.losses.averages import weighted_mean, weighted_quantile
from stagewise.losses.base import Loss
from stagewise.losses.classification import LogLoss
from stagewise.losses.evaluation import RESIDUAL_SAMPLE_ROWS, GradientBuffers, Workspace
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import mapped, summed
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.thread_pool import ThreadPool

_FARTHEST_SCORE = 40.0  # from the first guess; a logarithm's loss may fall for ever
_SWEEPS_OVER_CLASSES = 3
_MAX_PROPORTIONAL_STEPS = 100
_PROPORTIONAL_TOLERANCE = 1e-6
_SMALLEST_RATIO = 1e-6  # of a class's expected total to its observed one; less is lost in rounding
_SAMPLE_ROWS = 2**18


def best_base_score(loss: Loss, dataset: Dataset, n_outputs: int, pool: ThreadPool) -> Array:
    if loss.compares_rows:
        return np.zeros(n_outputs)
    dataset = dataset.subsample(_SAMPLE_ROWS)[1] if loss.starts_from_sample else dataset.without_features()
    if dataset.target.ndim == 1:
        return _for_one_target(loss, dataset, n_outputs, pool)
    scores = []
    for output in range(n_outputs):
        offset = None if dataset.offset is None else dataset.offset[:, [output % dataset.offset.shape[1]]]
        scores.append(
            _for_one_target(loss, dataset._replace(target=dataset.target[:, output], offset=offset), 1, pool)
        )
    return np.concatenate(scores)


def best_spread(loss: Loss, dataset: Dataset, pool: ThreadPool) -> Array:
    """A distribution's base score, given that the offset has the location. Its first entry is 0."""
    sample = dataset.subsample(_SAMPLE_ROWS)[1]
    assert sample.offset is not None
    [guess] = loss.guesses(sample.target, sample.weights)
    guess = np.append(0.0, (guess - np.median(sample.offset, axis=0))[1:])
    return _search(loss, sample, [guess], pool, first_output=1)


def mean_hessian(loss: Loss, dataset: Dataset, n_outputs: int, pool: ThreadPool) -> float:
    """An ordinary row's, at the base score."""
    base_score = best_base_score(loss, dataset, n_outputs, pool)
    if loss.adapts:
        loss = loss.adapted(
            GradientBuffers.at_constant(dataset.subsample(RESIDUAL_SAMPLE_ROWS)[1], base_score)
        )
    hessians = mapped(_weighted_hessians, loss, dataset.without_features(), base_score, pool)
    return order_free_sum(hessians) / dataset.total_weight() or 1.0


def mean_hessians_by_output(loss: Loss, dataset: Dataset, base_score: Array, pool: ThreadPool) -> list[float]:
    sample = dataset.subsample(RESIDUAL_SAMPLE_ROWS)[1]
    hessians = _differentiated(loss, sample, base_score, pool).hessians
    return [weighted_mean(row.astype(float), sample.weights) for row in hessians]


def _for_one_target(loss: Loss, dataset: Dataset, n_outputs: int, pool: ThreadPool) -> Array:
    offset = dataset.offset
    guesses = [
        np.atleast_1d(np.array(guess, float)) for guess in loss.guesses(dataset.target, dataset.weights)
    ]
    if not guesses:
        if offset is not None and loss.power:
            return loss.best_constant(dataset.target - offset[:, 0], dataset.weights, n_outputs)
        guesses = [loss.best_constant(dataset.target, dataset.weights, n_outputs)]
        if offset is None:
            return guesses[0]
    if offset is not None:
        medians = [
            weighted_quantile(offset[:, output], np.empty(0), 0.5) for output in range(offset.shape[1])
        ]
        if isinstance(loss, LogLoss) and n_outputs > 1:
            return _match_class_totals(loss, dataset, guesses[0], medians, pool)
        guesses = [guess - medians for guess in guesses]
    return _search(loss, dataset, guesses, pool)


def _differentiated(loss: Loss, dataset: Dataset, base_score: Array, pool: ThreadPool) -> GradientBuffers:
    buffers = GradientBuffers.at_constant(dataset, base_score)
    loss.differentiate(buffers, Workspace.of(pool))
    return buffers


def _clipped_gradients(
    loss: Loss, dataset: Dataset, base_score: Array, pool: ThreadPool, output: int
) -> Array:
    gradients = _differentiated(loss, dataset, base_score, pool).gradients[output]
    return np.clip(gradients, -1e38, 1e38) * dataset.weights_or_ones()


def _weighted_hessians(loss: Loss, dataset: Dataset, base_score: Array, pool: ThreadPool) -> Array:
    """Each row's mean over the outputs."""
    hessians = sum(map(np.float64, _differentiated(loss, dataset, base_score, pool).hessians))
    return np.clip(hessians / len(base_score), -1e38, 1e38) * dataset.weights_or_ones()


def _weighted_gradients(loss: Loss, dataset: Dataset, base_score: Array, pool: ThreadPool) -> Array:
    """[row, output]."""
    return (_differentiated(loss, dataset, base_score, pool).gradients * dataset.weights_or_ones()).T


def _tally(loss: Loss, dataset: Dataset, base_score: Array, pool: ThreadPool) -> Array:
    return loss.tally(GradientBuffers.at_constant(dataset, base_score), Workspace.of(pool))


def _match_class_totals(
    loss: Loss, dataset: Dataset, log_shares: Array, medians: list[float], pool: ThreadPool
) -> Array:
    """Iterative proportional fitting. Searching class by class would cost the square of their number."""
    observed = dataset.total_weight() * np.exp(log_shares)
    base_score = log_shares - medians
    for _ in range(_MAX_PROPORTIONAL_STEPS):
        gradients = mapped(_weighted_gradients, loss, dataset, base_score, pool)
        excess = np.array([order_free_sum(gradients[:, [output]]) for output in range(len(base_score))])
        steps = -np.log(np.maximum(1 + excess / observed, _SMALLEST_RATIO))
        base_score = base_score + steps
        if np.abs(steps).max() < _PROPORTIONAL_TOLERANCE:
            break
    return base_score


def _search(
    loss: Loss, dataset: Dataset, guesses: list[Array], pool: ThreadPool, first_output: int = 0
) -> Array:
    """Go downhill from the best guess, one output at a time, to where the slope changes sign."""
    totals = [loss.total(summed(_tally, loss, dataset, guess, pool), len(guess)) for guess in guesses]
    losses = [total if abs(total) <= loss.diverges_at else np.inf for total in totals]
    if min(losses) == np.inf:
        raise ValueError(loss.divergence)
    base_score = guesses[int(np.argmin(losses))].copy()

    def slope(value: float, output: int) -> float:
        base_score[output] = value
        return order_free_sum(mapped(_clipped_gradients, loss, dataset, base_score.copy(), pool, output))

    for output in [*range(first_output, len(base_score))] * (
        1 if len(base_score) == 1 else _SWEEPS_OVER_CLASSES
    ):
        unit = 0.25
        farthest = _FARTHEST_SCORE
        if loss.has_target_units(output):
            unit = (float(dataset.target.max() - dataset.target.min()) or 1.0) / 1024
            farthest = unit * 2.0**30
        near = origin = float(base_score[output])
        downhill = -np.sign(slope(near, output))
        step = unit
        while downhill and step <= farthest and slope(origin + downhill * step, output) * downhill < 0:
            near = origin + downhill * step
            step *= 2
        if downhill and step <= farthest:
            near = scipy.optimize.brentq(
                slope, near, origin + downhill * step, (output,), xtol=1e-9 * unit, disp=False
            )
        elif downhill and loss.is_in_target_units:
            raise ValueError(
                "The loss has no minimum: it keeps falling as the prediction moves off. Check its sign."
            )
        base_score[output] = near
    return base_score
