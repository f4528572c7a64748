"""Student's t, with more than 1 degree of freedom, so that it has a mean (Lange, Little and Taylor, 1989)."""

import math

import numpy as np
import scipy

from stagewise.families.base import Family, Parameter, RowTerms
from stagewise.families.normal import scale_range
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.gamma_function import digamma, log_gamma, trigamma
from stagewise.runtime.jit import Array, inline

_FIRST_FREEDOM = 5.0
_MAX_SCORE = 5.0  # about 150 degrees of freedom, which no table can tell from a normal distribution


@inline
def student_t(y: float, mean: float, log_scale: float, log_excess: float) -> RowTerms:
    excess = exp(min(max(log_excess, -_MAX_SCORE), _MAX_SCORE))
    freedom = 1 + excess
    half = freedom / 2
    precision = exp(-2 * log_scale)
    squared_z = (y - mean) * (y - mean) * precision
    log_ratio = log(1 + squared_z / freedom)
    weight = (freedom + 1) / (freedom + squared_z)  # small for an outlier
    normaliser = log_gamma(half) - log_gamma(half + 0.5) + log(math.pi * freedom) / 2
    loss = normaliser + log_scale + (half + 0.5) * log_ratio

    by_freedom = (digamma(half) - digamma(half + 0.5) + log_ratio + (1 - weight * squared_z) / freedom) / 2
    if abs(log_excess) > _MAX_SCORE and by_freedom * log_excess < 0:  # it would move further out
        by_freedom = 0.0
    of_freedom = (trigamma(half) - trigamma(half + 0.5)) / 4 - (freedom + 5) / (
        2 * freedom * (freedom + 1) * (freedom + 3)
    )
    gradients = (weight * (mean - y) * precision, 1 - weight * squared_z, by_freedom * excess)
    of_mean = (freedom + 1) / (freedom + 3) * precision
    return loss, gradients, (of_mean, 2 * freedom / (freedom + 3), of_freedom * excess * excess)


def _crps(y: Array, mean: Array, scale: Array, freedom: Array) -> Array:
    """Jordan, Krüger and Lerch, 2019."""
    z = (y - mean) / scale
    standard = scipy.stats.t(freedom)
    distance = z * (2 * standard.cdf(z) - 1) + 2 * standard.pdf(z) * (freedom + z * z) / (freedom - 1)
    betas = np.exp(scipy.special.betaln(0.5, freedom - 0.5) - 2 * scipy.special.betaln(0.5, freedom / 2))
    return scale * (distance - 2 * np.sqrt(freedom) / (freedom - 1) * betas)


FAMILY = Family(
    name="student_t",
    parameters=(Parameter("mean"), Parameter("scale", 0.0), Parameter("degrees_of_freedom", 1.0)),
    formula=student_t,
    frozen=lambda mean, scale, freedom: scipy.stats.t(freedom, mean, scale),
    crps=_crps,
    by_moments=lambda mean, variance: [mean, math.sqrt(variance * (1 - 2 / _FIRST_FREEDOM)), _FIRST_FREEDOM],
    spread_range=scale_range,
    location_loss="huber",
)
