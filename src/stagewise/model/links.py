"""From scores, [row, output], to predictions."""

from collections.abc import Callable

import numpy as np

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


INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda scores: scores[:, 0],
    "logistic": _logistic,
    "half_logistic": lambda scores: _logistic(2 * scores),
    "softmax": _softmax,
}
