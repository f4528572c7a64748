"""The negative binomial distribution, for counts. The variance is the mean, plus its square over the size."""

import numpy as np
import scipy

from stagewise.families.base import Family, Parameter, RowTerms
from stagewise.families.gamma import shape_information
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.gamma_function import digamma, log_gamma
from stagewise.runtime.jit import Array, inline

_STEP = 0.5
_LOG_TANGENTS = np.arange(-35, 20, _STEP)


@inline
def negative_binomial(y: float, log_mean: float, log_size: float, _: float) -> RowTerms:
    mean = exp(log_mean)
    size = exp(log_size)
    share = mean / (mean + size)
    log_ratio = log(1 + mean / size)
    loss = (
        log_gamma(size)
        - log_gamma(y + size)
        + log_gamma(y + 1)
        + (size + y) * log_ratio
        + y * (log_size - log_mean)
    )
    by_mean = (mean - y) * (1 - share)
    by_size = size * (digamma(size) - digamma(y + size) + log_ratio) - by_mean
    # The size's information has no closed form. This is right for a large mean or size, and else too high.
    return loss, (by_mean, by_size, 0.0), (size * share, share * share * shape_information(size), 0.0)


def _frozen(mean: Array, size: Array) -> object:
    return scipy.stats.nbinom(size, size / (size + mean))


def _crps(y: Array, mean: Array, size: Array) -> Array:
    """E|X - y| - E|X - X'| / 2. The second integrates the characteristic function, at 2 arctan(e^s)."""
    success = size / (size + mean)
    distance = y * (2 * scipy.stats.nbinom.cdf(y, size, success) - 1)
    distance -= mean * (2 * scipy.stats.nbinom.cdf(y - 1, size + 1, success) - 1)
    spread = np.zeros(len(y))
    for log_tangent in _LOG_TANGENTS:
        rise = 4 * scipy.special.expit(2 * log_tangent) * mean / success / size
        spread -= np.expm1(-size * np.log1p(rise)) * np.exp(-log_tangent)
    return distance - spread * _STEP / (2 * np.pi)


FAMILY = Family(
    name="negative_binomial",
    parameters=(Parameter("mean", 0.0), Parameter("size", 0.0)),
    formula=negative_binomial,
    frozen=_frozen,
    crps=_crps,
    by_moments=lambda mean, variance: [mean, mean**2 / max(variance - mean, mean / 100)],
    spread_range=lambda mean, size: (1e-4, 1e3 * max(mean, 1.0)),  # by then it is Poisson's distribution
    location_loss="poisson",
    support="counts",
)
