"""The normal distribution."""

import math

import scipy

from stagewise.families.base import Family, Parameter, RowTerms
from stagewise.runtime.elementary import exp
from stagewise.runtime.gamma_function import HALF_LOG_2PI
from stagewise.runtime.jit import Array, inline


@inline
def normal(y: float, mean: float, log_deviation: float, _: float) -> RowTerms:
    precision = exp(-2 * log_deviation)
    squared_z = (y - mean) * (y - mean) * precision
    loss = HALF_LOG_2PI + log_deviation + squared_z / 2
    return loss, ((mean - y) * precision, 1 - squared_z, 0.0), (precision, 2.0, 0.0)


def _crps(y: Array, mean: Array, deviation: Array) -> Array:
    z = (y - mean) / deviation
    return deviation * (
        z * (2 * scipy.special.ndtr(z) - 1) + 2 * scipy.stats.norm.pdf(z) - 1 / math.sqrt(math.pi)
    )


def scale_range(location: float, scale: float, *_: float) -> tuple[float, float]:
    """Where many rows have just the same target, the likelihood would rise for ever as their scale fell."""
    return 1e-6 * scale, 1e3 * scale


FAMILY = Family(
    name="normal",
    parameters=(Parameter("mean"), Parameter("standard_deviation", 0.0)),
    formula=normal,
    frozen=lambda mean, deviation: scipy.stats.norm(mean, deviation),
    crps=_crps,
    by_moments=lambda mean, variance: [mean, math.sqrt(variance)],
    spread_range=scale_range,
    location_loss="squared_error",
)
