"""`exp` and `log` in plain arithmetic, which vectorises and gives the same bits on every processor.

Both have a relative error below 1e-12. Their series are summed in pairs of terms, by Estrin's scheme, which
keeps the chain of dependent operations short.
"""

import math

from stagewise.runtime.intrinsics import bits_of, float_of, to_float
from stagewise.runtime.jit import inline

_LN2 = math.log(2)
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, and leaves that integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@inline
def exp(x: float) -> float:
    """e to the `x`, which is first limited to [-700, 700]."""
    x = x if x > -700.0 else -700.0
    x = x if x < 700.0 else 700.0
    rounded = x * _LOG2_E + _ROUNDER
    r = x - (rounded - _ROUNDER) * _LN2
    r2 = r * r
    r4 = r2 * r2
    low = r + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800)
    return ((1 + low) + r4 * (middle + r4 * high)) * float_of((bits_of(rounded) + 1023) << 52)


@inline
def log(x: float) -> float:
    """The logarithm of a positive, finite, normal number."""
    exponent = (bits_of(x) - _SQRT_HALF_BITS) >> 52
    mantissa = float_of(bits_of(x) - (exponent << 52))
    return to_float(exponent) * _LN2 + _log_ratio((mantissa - 1) / (mantissa + 1))


@inline
def _log_ratio(s: float) -> float:
    """log((1 + s) / (1 - s)), for a small s."""
    s2 = s * s
    s4 = s2 * s2
    low = (2 + s2 * (2 / 3)) + s4 * (2 / 5 + s2 * (2 / 7))
    high = (2 / 9 + s2 * (2 / 11)) + s4 * (2 / 13 + s2 * (2 / 15))
    return s * (low + s4 * s4 * high)


@inline
def log1p(x: float) -> float:
    """log(1 + x) for x in [0, 1], in half the time of `log`. Its relative error is below 2e-9."""
    return _log_ratio(x / (2 + x))
