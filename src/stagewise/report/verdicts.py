"""The parts of a verdict: the few plain sentences and main scores that open the page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.runtime.jit import Array

_SMALL_BIAS = 0.02


class Headline(NamedTuple):
    name: str
    value: str
    comparison: str


class Verdict(NamedTuple):
    sentences: Sequence[str]
    headlines: Sequence[Headline]


def brief(number: float) -> str:
    """Three digits, or all of a whole part."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number + 0.0:.3g}"


def percent(share: float) -> str:
    """With two digits of a small share, or of what a large one lacks."""
    gap = min(abs(share), abs(1 - share))
    decimals = int(np.clip(-np.floor(np.log10(gap)) - 1, 0, 6)) if 0 < gap < 0.1 else 0
    return f"{share:.{decimals}%}"


def bias_in_words(errors: Array, weights: Array, size: float) -> str:
    """A mean error is worth naming if it is neither within chance nor small beside `size`."""
    shares = weights / weights.sum()
    bias = (shares * errors).sum()
    standard_error = np.hypot.reduce(shares * (errors - bias))
    if abs(bias) <= max(2.5 * standard_error, _SMALL_BIAS * size):
        return "are about right"
    return "run high" if bias > 0 else "run low"


def against_baseline(loss: float, baseline: float) -> str:
    """For a loss that is 0 at best."""
    if not loss < 0.995 * baseline:
        return "no better than a constant prediction's"
    return f"{percent(1 - loss / baseline)} lower than a constant prediction's"
