"""From scores, [row, output], to predictions."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from stagewise.model.baseline import SURVIVAL_LINKS
from stagewise.runtime.jit import Array, kernel, span


@kernel
def _both_chances(scores: Array, out: Array) -> None:
    for row in span(0, len(scores)):
        out[row, 0] = 1 / (1 + math.exp(min(scores[row, 0], 700.0)))
        out[row, 1] = 1 / (1 + math.exp(min(-scores[row, 0], 700.0)))


def _logistic(scores: Array) -> Array:
    """The probabilities of both classes, each accurate even when tiny."""
    chances = np.empty((len(scores), 2))
    _both_chances(np.ascontiguousarray(scores, float), chances)
    return chances


@kernel
def _subtract_greatest(scores: Array) -> None:
    for row in span(0, len(scores)):
        own, greatest = scores[row], -np.inf
        for each in span(0, len(own)):
            greatest = max(greatest, own[each])
        for each in span(0, len(own)):
            own[each] -= greatest


@kernel
def _divide_by_total(odds: Array) -> None:
    for row in span(0, len(odds)):
        own, total = odds[row], 0.0
        for each in span(0, len(own)):
            total += own[each]
        for each in span(0, len(own)):
            own[each] /= total


def _softmax(scores: Array) -> Array:
    """NumPy's `exp` is the quickest, but its reductions are slow along short rows."""
    odds = np.array(scores, float, order="C")
    _subtract_greatest(odds)
    _divide_by_total(np.exp(odds, odds))
    return odds


def _by_row(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values


INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": _by_row,
    **dict.fromkeys(SURVIVAL_LINKS, _by_row),  # these risks differ in how they change a survival curve
    "exp": lambda scores: _by_row(np.exp(scores)),
    "sorted": lambda scores: np.sort(scores, axis=1),  # so that quantiles never cross
    "probabilities": lambda scores: _by_row(scipy.special.expit(scores)),
    "logistic": _logistic,
    "half_logistic": lambda scores: _logistic(2 * scores),
    "softmax": _softmax,
}
