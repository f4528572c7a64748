"""`exp` and `log` in plain arithmetic, which vectorises and gives the same bits on every processor.

Their relative error is below 1e-12. The float32 forms are faster, and their error is below 3e-7.
Each series is summed in pairs of terms, by Estrin's scheme, which keeps the chain of operations short.
"""

import math

import numpy as np

from stagewise.runtime.intrinsics import bits_of, bits_of_float32, float32_of, float_of, to_float
from stagewise.runtime.jit import inline

_LN2 = math.log(2)
_LOG2_E = 1 / math.log(2)
ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, and leaves that integer in the low bits
_ROUNDER_32 = np.float32(1.5 * 2.0**23)
_LN2_HEAD = np.float32(355 / 512)  # so few bits that its whole multiples are exact
_LN2_TAIL = np.float32(_LN2 - 355 / 512)
ONE = np.float32(1)  # a plain 1 would make a float32's sum a double
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@inline
def exp(x: float) -> float:
    """e to the `x`, which is first limited to [-700, 700]."""
    x = x if x > -700.0 else -700.0
    x = x if x < 700.0 else 700.0
    rounded = x * _LOG2_E + ROUNDER
    r = x - (rounded - ROUNDER) * _LN2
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
    s = (mantissa - 1) / (mantissa + 1)
    s2 = s * s
    s4 = s2 * s2
    low = (2 + s2 * (2 / 3)) + s4 * (2 / 5 + s2 * (2 / 7))
    high = (2 / 9 + s2 * (2 / 11)) + s4 * (2 / 13 + s2 * (2 / 15))
    return to_float(exponent) * _LN2 + s * (low + s4 * s4 * high)


@inline
def exp32(x: np.float32) -> np.float32:
    """As `exp`, for a float32 of at most 0, which is first limited to -87."""
    x = x if x > np.float32(-87) else np.float32(-87)
    rounded = x * np.float32(_LOG2_E) + _ROUNDER_32
    power = rounded - _ROUNDER_32
    r = (x - power * _LN2_HEAD) - power * _LN2_TAIL
    r2 = r * r
    low = np.float32(1 / 2) + r * np.float32(1 / 6)
    high = (np.float32(1 / 24) + r * np.float32(1 / 120)) + r2 * (
        np.float32(1 / 720) + r * np.float32(1 / 5040)
    )
    return (ONE + (r + r2 * (low + r2 * high))) * float32_of(np.int32((bits_of_float32(rounded) + 127) << 23))


@inline
def log1p32(x: np.float32) -> np.float32:
    """log(1 + x), for a float32 from 0 to 1."""
    s = x / (np.float32(2) + x)
    s2 = s * s
    s4 = s2 * s2
    low = np.float32(2 / 3) + s2 * np.float32(2 / 5)
    high = (np.float32(2 / 7) + s2 * np.float32(2 / 9)) + s4 * (np.float32(2 / 11) + s2 * np.float32(2 / 13))
    return s * (np.float32(2) + s2 * (low + s4 * high))
