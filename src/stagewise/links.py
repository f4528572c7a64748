"""Links, as in generalised linear models: how raw scores, [row, output], become predictions."""

import dataclasses
import importlib
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import scipy

from stagewise.runtime.jit import Array, is_ours, kernel, span

_LINKS: dict[str, "Link"] = {}


@dataclasses.dataclass(frozen=True)
class Link:
    """A model file keeps only the name, so a link of your own must be defined before its model is loaded."""

    name: str
    inverse: Callable[[Array], Array] = dataclasses.field(compare=False, repr=False)
    score_name: str = ""  # what an explanation calls the raw score, if that is not the prediction
    # What a model of several outputs takes. With "first output", one offset is for that alone.
    offsets: Literal["shared", "per output", "either", "first output"] = "either"
    is_distribution: bool = False  # the outputs are the parameters of one, and `inverse` gives its mean
    is_multiplicative: bool = False  # adding to the first raw score multiplies the prediction

    def __post_init__(self) -> None:
        if self.name in _LINKS and is_ours(_LINKS[self.name].inverse):
            raise ValueError(f"There is a built-in link named {self.name!r}. Choose another name.")
        _LINKS[self.name] = self

    def __reduce__(self) -> tuple[Callable[[str], "Link"], tuple[str]]:
        return link_named, (self.name,)


def link_named(name: str) -> Link:
    if name not in _LINKS:
        importlib.import_module("stagewise.families")  # they define links too
    if name not in _LINKS:
        raise ImportError(f"The model's link {name!r} is unknown; import the module that defines it.")
    return _LINKS[name]


def _identity(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _logistic(scores: Array) -> Array:
    """The probabilities of both classes, each accurate even when tiny."""
    probabilities = np.empty((len(scores), 2))
    _fill_both_classes(np.ascontiguousarray(scores, float), probabilities)
    return probabilities


@kernel
def _fill_both_classes(scores: Array, probabilities: Array) -> None:
    for row in span(0, len(scores)):
        probabilities[row, 0] = 1 / (1 + math.exp(min(scores[row, 0], 700.0)))
        probabilities[row, 1] = 1 / (1 + math.exp(min(-scores[row, 0], 700.0)))


def _softmax(scores: Array) -> Array:
    """NumPy's `exp` is the quickest, but its reductions are slow along short rows."""
    odds = np.array(scores, float, order="C")
    _subtract_largest(odds)
    _divide_by_total(np.exp(odds, odds))
    return odds


@kernel
def _subtract_largest(scores: Array) -> None:
    for row in span(0, len(scores)):
        largest = -np.inf
        for output in span(0, scores.shape[1]):
            largest = max(largest, scores[row, output])
        for output in span(0, scores.shape[1]):
            scores[row, output] -= largest


@kernel
def _divide_by_total(odds: Array) -> None:
    for row in span(0, len(odds)):
        total = 0.0
        for output in span(0, odds.shape[1]):
            total += odds[row, output]
        for output in span(0, odds.shape[1]):
            odds[row, output] /= total


IDENTITY = Link("identity", _identity)
LOG = Link("exp", lambda scores: _identity(np.exp(scores)), "log of the prediction", is_multiplicative=True)
SORTED = Link("sorted", lambda scores: np.sort(scores, axis=1), "quantile", "shared")  # so they never cross
LOGIT = Link("logistic", _logistic, "log-odds")
HALF_LOGIT = Link("half_logistic", lambda scores: _logistic(2 * scores), "half the log-odds")
SEPARATE_LOGITS = Link("probabilities", lambda scores: _identity(scipy.special.expit(scores)), "log-odds")
SOFTMAX = Link("softmax", _softmax, "class score", "per output")
# Each of these predicts a risk. They differ in how it changes a survival curve; see `model/baseline.py`.
HAZARD = Link("hazard", _identity)
LOG_LOGISTIC = Link("log_logistic", _identity)
WEIBULL = Link("weibull", _identity)
SURVIVAL_LINKS = (HAZARD, LOG_LOGISTIC, WEIBULL)
