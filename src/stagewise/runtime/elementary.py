"""`exp` and `log` in plain arithmetic, which vectorises and gives the same bits on every processor.

Both have a relative error below 1e-12.
"""

import math

from stagewise.runtime.intrinsics import bits_of, float_of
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
    even = 1 + r2 * (1 / 2 + r2 * (1 / 24 + r2 * (1 / 720 + r2 * (1 / 40320 + r2 * (1 / 3628800)))))
    odd = 1 + r2 * (1 / 6 + r2 * (1 / 120 + r2 * (1 / 5040 + r2 * (1 / 362880))))
    return (even + r * odd) * float_of(((bits_of(rounded) + 1023) & 0x7FF) << 52)


@inline
def log(x: float) -> float:
    """The logarithm of a positive, finite, normal number."""
    exponent = (bits_of(x) - _SQRT_HALF_BITS) >> 52
    mantissa = float_of(bits_of(x) - (exponent << 52))
    s = (mantissa - 1) / (mantissa + 1)
    s2 = s * s
    tail = 2 / 9 + s2 * (2 / 11 + s2 * (2 / 13 + s2 * (2 / 15)))
    return exponent * _LN2 + s * (2 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7 + s2 * tail))))
