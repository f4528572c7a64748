"""Thresholds that mean the same for a value and for its rounding to float32."""

from typing import Any

import numpy as np

from stagewise.runtime.jit import inline

_PAST_SINGLES = 2.0**128  # where the float32 after the largest would be


@inline
def last_rounding_to(single: Any) -> Any:
    """The largest double that rounds to this float32. Python may also call it, with an array."""
    above = np.nextafter(single, np.float32(np.inf))
    halfway = (
        np.maximum(np.float64(single), -_PAST_SINGLES) + np.minimum(np.float64(above), _PAST_SINGLES)
    ) / 2
    return np.nextafter(halfway, halfway - (np.float32(halfway) > single) * _PAST_SINGLES)
