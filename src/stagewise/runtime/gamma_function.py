"""The logarithm of the gamma function and its derivatives, with the same bits on every processor.

Each moves its argument up to 8 by the recurrence, and then sums Stirling's series. Errors are below 1e-9.
"""

import math

from stagewise.runtime.elementary import log
from stagewise.runtime.jit import inline

HALF_LOG_2PI = math.log(2 * math.pi) / 2
_LARGE = 8.0


@inline
def log_gamma(x: float) -> float:
    product = 1.0
    while x < _LARGE:
        product *= x
        x += 1
    r = 1 / (x * x)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260))) / x
    return (x - 0.5) * log(x) - x + HALF_LOG_2PI + series - log(product)


@inline
def digamma(x: float) -> float:
    total = 0.0
    while x < _LARGE:
        total -= 1 / x
        x += 1
    r = 1 / (x * x)
    return total + log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252)))


@inline
def trigamma(x: float) -> float:
    total = 0.0
    while x < _LARGE:
        total += 1 / (x * x)
        x += 1
    r = 1 / (x * x)
    return total + 1 / x + r / 2 + r / x * (1 / 6 - r * (1 / 30 - r * (1 / 42)))
