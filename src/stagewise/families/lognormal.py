"""The log-normal distribution: that of a positive amount whose logarithm is normal."""

import math

import numpy as np
import scipy

from stagewise.families import normal
from stagewise.families.base import Family, Parameter, RowTerms
from stagewise.families.normal import normal as normal_terms
from stagewise.runtime.elementary import log
from stagewise.runtime.jit import Array, inline


@inline
def lognormal(y: float, mean: float, log_deviation: float, _: float) -> RowTerms:
    loss, gradients, information = normal_terms(log(y), mean, log_deviation, 0.0)
    return loss + log(y), gradients, information


def _crps(y: Array, mean: Array, deviation: Array) -> Array:
    """Baran and Lerch, 2015."""
    z = (np.log(y) - mean) / deviation
    tails = scipy.special.ndtr(z - deviation) - scipy.special.ndtr(-deviation / math.sqrt(2))
    return y * (2 * scipy.special.ndtr(z) - 1) - 2 * np.exp(mean + np.square(deviation) / 2) * tails


FAMILY = Family(
    name="lognormal",
    parameters=(Parameter("mean_of_log"), Parameter("standard_deviation_of_log", 0.0)),
    formula=lognormal,
    frozen=lambda mean, deviation: scipy.stats.lognorm(deviation, scale=np.exp(mean)),
    crps=_crps,
    by_moments=normal.FAMILY.by_moments,
    spread_range=normal.scale_range,
    location_loss="squared_error",
    support="positive",
    is_of_logarithm=True,
)
