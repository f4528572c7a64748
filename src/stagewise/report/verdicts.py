"""The parts of a verdict: the few plain sentences and main scores that open the page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.runtime.jit import Array

STANDARD_ERRORS = 2.5  # a difference within so many may be chance
_SMALL_BIAS = 0.02


class Headline(NamedTuple):
    name: str
    value: str
    comparison: str


class Verdict(NamedTuple):
    sentences: Sequence[str]
    headlines: Sequence[Headline]
    caution: str = ""


def brief(number: float) -> str:
    """Such as 1.23 or 12,345."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number + 0.0:.3g}"


def percent(share: float) -> str:
    """With more decimals near either end: 1.2%, 57% or 99.88%."""
    gap = min(abs(share), abs(1 - share))
    decimals = int(np.clip(-np.floor(np.log10(gap)) - 1, 0, 6)) if 0 < gap < 0.1 else 0
    return f"{share:.{decimals}%}"


def bias_in_words(errors: Array, weights: Array, size: float) -> str:
    """The end of a sentence. A mean error is named only if it is beyond chance, and large beside `size`."""
    shares = weights / weights.sum()
    bias = (shares * errors).sum()
    standard_error = np.hypot.reduce(shares * (errors - bias))
    if abs(bias) <= max(STANDARD_ERRORS * standard_error, _SMALL_BIAS * size):
        return ""
    return ", so they run high" if bias > 0 else ", so they run low"


def against_baseline(loss: float, baseline: float) -> str:
    """For a loss that is 0 at best."""
    if loss > 1.005 * baseline:
        return f"worse than a constant prediction's {brief(baseline)}"
    if not loss < 0.995 * baseline:
        return "no better than a constant prediction's"
    return f"{percent(1 - loss / baseline)} lower than a constant prediction's"
