"""From scores, [row, output], to predictions."""

from collections.abc import Callable

import numpy as np
import scipy.special

from stagewise.model.baseline import SURVIVAL_LINKS
from stagewise.runtime.jit import Array


def _logistic(scores: Array) -> Array:
    """The probabilities of both classes, each accurate even when tiny."""
    odds = np.concatenate([scores, -scores], axis=1)
    np.exp(np.minimum(odds, 700.0, out=odds), out=odds)
    odds += 1
    return np.reciprocal(odds, out=odds)


def _softmax(scores: Array) -> Array:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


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
