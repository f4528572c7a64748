"""Smoothing and forecasting series of means, by a structural time series model (Harvey, 1989).

A series is a sum of components, such as a level that drifts and a slope that fades (Gardner and McKenzie,
1985). Each is a Gaussian process. Their variances are those of greatest likelihood, which is to say that they
make the best forecasts from each period to the next. Times run from 0 to 1 over the training rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stagewise.runtime.jit import Array

Covariance = Callable[[Array, Array], Array]  # of a component at a column of times and at a row of them

_TRANSIENT_TIME = 0.03
_STEPS = 40
_MAX_SERIES_TO_CHOOSE_BY = 32


def constant(first: Array, second: Array) -> Array:
    return np.ones_like(first + second)


def drifting_level(first: Array, second: Array) -> Array:
    """A random walk. Its forecast is its latest value."""
    return np.minimum(first, second)


def damped_trend(first: Array, second: Array) -> Array:
    """The integral of a slope that reverts to zero. In a forecast the slope fades over a time of 1."""
    return 2 * np.minimum(first, second) - 1 + np.exp(-first) + np.exp(-second) - np.exp(-abs(first - second))


def steady_trend(first: Array, second: Array) -> Array:
    """One slope for all of training, which fades in a forecast as that of `damped_trend` does."""
    first, second = (np.minimum(times, 1) - np.expm1(np.minimum(1 - times, 0)) for times in (first, second))
    return first * second


def ended_trend(end: float) -> Covariance:
    """One slope, up to that time. The other components need many more periods to see so sharp a bend."""
    return lambda first, second: np.minimum(first, end) * np.minimum(second, end)


def transient(first: Array, second: Array) -> Array:
    """Such as bad weather. A forecast soon forgets it."""
    return np.exp(-abs(first - second) / _TRANSIENT_TIME)


def season(length: float, sharpness: float) -> Covariance:
    def covariance(first: Array, second: Array) -> Array:
        return np.exp(sharpness * (np.cos(2 * np.pi * (first - second) / length) - 1))

    return covariance


LASTING = (constant, drifting_level, damped_trend, steady_trend)


class Smoothed(NamedTuple):
    components: Array  # [component, series, knot]
    left_out: Array  # [series, period]: each mean as the other periods predict it
    log_likelihood: float  # up to a constant


def smooth(
    covariances: Sequence[Covariance], times: Array, sums: Array, weights: Array, knots: Array
) -> Smoothed:
    """From the [series, period] sums and weights of some rows, and each period's time."""
    means = sums / np.where(weights > 0, weights, np.inf)
    matrices = np.array([covariance(times[:, None], times) for covariance in covariances])
    matrices = np.concatenate([matrices, np.eye(len(times))[None]])  # what a period's rows have in common
    sample = slice(None, None, math.ceil(len(means) / _MAX_SERIES_TO_CHOOSE_BY))
    variances, noise = _likeliest_variances(matrices, means[sample], weights[sample])

    precisions = _precisions(matrices, variances, noise, weights)
    coefficients = np.einsum("spq,sq->sp", precisions, means)
    components = [
        variance * coefficients @ covariance(times[:, None], knots)
        for variance, covariance in zip(variances[:-1], covariances, strict=True)
    ]
    diagonals = np.einsum("spp->sp", precisions)
    left_out = means - coefficients / np.where(weights > 0, diagonals, np.inf)
    log_determinants = np.linalg.slogdet(precisions + (weights == 0)[:, None] * np.eye(len(times)))[1]
    return Smoothed(
        np.array(components), left_out, (log_determinants.sum() - (coefficients * means).sum()) / 2
    )


def _precisions(matrices: Array, variances: Array, noise: float, weights: Array) -> Array:
    """[series, period, period]: the inverse of the covariance of the periods that have rows."""
    is_seen = (weights[:, :, None] > 0) & (weights[:, None, :] > 0)
    noises = np.where(weights > 0, noise / np.maximum(weights, 1e-30), 1.0)
    covariances = np.tensordot(variances, matrices, 1) * is_seen + noises[:, None] * np.eye(weights.shape[1])
    return np.linalg.inv(covariances) * is_seen


def _likeliest_variances(matrices: Array, means: Array, weights: Array) -> tuple[Array, float]:
    """Of the components, and of a row. By minorisation and maximisation (Zhou, Hu, Zhou and Lange, 2019)."""
    spread = np.average(means * means, weights=weights) + 1e-12
    floor = 1e-8 * spread  # which keeps the covariance far from singular
    variances = np.full(len(matrices), spread / len(matrices))
    noise = spread * np.median(weights[weights > 0]) / len(matrices)
    row_shares = 1 / np.where(weights > 0, weights, np.inf)
    for _ in range(_STEPS):
        precisions = _precisions(matrices, variances, noise, weights)
        coefficients = np.einsum("spq,sq->sp", precisions, means)
        observed = np.tensordot(matrices, coefficients.T @ coefficients)
        expected = np.tensordot(matrices, precisions.sum(axis=0))
        variances = variances * np.sqrt(np.maximum(observed, 0) / np.maximum(expected, 1e-300)) + floor
        expected_noise = (np.einsum("spp->sp", precisions) * row_shares).sum()
        noise = noise * np.sqrt((coefficients * coefficients * row_shares).sum() / expected_noise) + floor
    return variances, noise
