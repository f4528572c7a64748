"""The gamma distribution, by its mean and its shape. The variance is the mean squared, over the shape."""

import numpy as np
import scipy

from stagewise.families.base import Family, Parameter, RowTerms
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.gamma_function import digamma, log_gamma, trigamma
from stagewise.runtime.jit import Array, inline


@inline
def shape_information(shape: float) -> float:
    """Of the shape's logarithm. It falls from 1 to 1/2 as the shape grows."""
    return shape * (shape * trigamma(shape) - 1)


@inline
def gamma(y: float, log_mean: float, log_shape: float, _: float) -> RowTerms:
    shape = exp(log_shape)
    ratio = y * exp(-log_mean)
    misfit = ratio - (log(y) - log_mean)  # at least 1
    loss = log_gamma(shape) + shape * (misfit - log_shape) + log(y)
    gradients = (shape * (1 - ratio), shape * (digamma(shape) - log_shape + misfit - 1), 0.0)
    return loss, gradients, (shape, shape_information(shape), 0.0)


def _crps(y: Array, mean: Array, shape: Array) -> Array:
    """Scheuerer and Möller, 2015."""
    scale = mean / shape
    distance = y * (2 * scipy.special.gammainc(shape, y / scale) - 1)
    distance -= mean * (2 * scipy.special.gammainc(shape + 1, y / scale) - 1)
    return distance - scale * np.exp(-scipy.special.betaln(0.5, shape))


FAMILY = Family(
    name="gamma",
    parameters=(Parameter("mean", 0.0), Parameter("shape", 0.0)),
    formula=gamma,
    frozen=lambda mean, shape: scipy.stats.gamma(shape, scale=mean / shape),
    crps=_crps,
    by_moments=lambda mean, variance: [mean, mean**2 / variance],
    spread_range=lambda mean, shape: (1e-3, 1e8),
    location_loss="gamma",
    support="positive",
)
