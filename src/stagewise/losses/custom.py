"""The user's own loss, differentiated and compiled into the same loops as ours."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from stagewise.links import IDENTITY, LOG, LOGIT, SEPARATE_LOGITS, Link
from stagewise.losses.autodiff import FUNCTIONS, Symbol, Tape, expit, on_symbols, trace
from stagewise.losses.averages import weighted_mean, weighted_quantile
from stagewise.losses.base import Loss, LossTerms
from stagewise.losses.evaluation import Evaluation, pointwise
from stagewise.losses.quantile import SmallDelta
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline, named_after

_MODEL_LINKS = {"identity": IDENTITY, "log": LOG, "logit": SEPARATE_LOGITS}
_PREDICTIONS: dict[str, Callable[[Symbol], Symbol]] = {
    "identity": lambda score: score,
    "log": FUNCTIONS["exp"],
    # Beyond 30, a probability would round to 1.
    "logit": lambda score: expit(score.through("max(-30.0, min({x}, 30.0))", "1.0", "0.0")),
}
_LARGEST = 1e35  # derivatives are float32


@dataclasses.dataclass(frozen=True)
class Custom(Loss):
    """A loss from its value alone: `function(y, prediction)`, for one row, in plain Python.

    `link` says how the prediction comes from the score: as it is, by exp, or by the logistic function.
    `gradient` and `hessian`, if given, take the same arguments and are derivatives by the prediction.
    """

    function: Callable[[float, float], float]
    link: Literal["identity", "log", "logit"] = "identity"
    gradient: Callable[[float, float], float] | None = None
    hessian: Callable[[float, float], float] | None = None

    def __post_init__(self) -> None:
        if self.link not in _MODEL_LINKS:
            raise ValueError(f"link must be 'identity', 'log' or 'logit', not {self.link!r}.")
        if not all(map(callable, (self.function, self.gradient or abs, self.hessian or abs))):
            raise TypeError("A Custom loss takes functions of (y, prediction).")
        if self.hessian and not self.gradient:
            raise ValueError("A Custom loss with a hessian needs its gradient too.")

    def suited_to(self, target: Array, classes: Array | None) -> Loss:
        has_classes = classes is not None
        if classes is not None and target.ndim == 1 and len(classes) > 2:
            raise ValueError(
                f"A Custom loss has one score a row, so it takes two classes, and y has {len(classes)}."
            )
        if has_classes and self.link == "log":
            raise ValueError("A classifier's Custom loss takes link='logit', or 'identity' for the log-odds.")
        try:
            lines = tuple(trace(self._differentiate))
        except Exception as error:
            raise TypeError(
                f"The Custom loss cannot be compiled: {error}. Write it as a function of two numbers, "
                "(y, prediction), with arithmetic, if, min, max, abs and the usual math or NumPy functions."
            ) from error
        kind = _OnResiduals if self.link == "identity" and not has_classes else _Traced
        return kind(lines, self.link, has_classes)

    def _differentiate(self, tape: Tape) -> Symbol:
        y = Symbol(tape, "y")
        moving = _PREDICTIONS[self.link](Symbol(tape, "score", 1.0))
        if self.gradient is None:
            return y.like(on_symbols(self.function)(y, moving))
        fixed = Symbol(tape, moving.value)
        value = y.like(on_symbols(self.function)(y, fixed))
        prediction = fixed if self.hessian else Symbol(tape, moving.value, 1.0)
        first = y.like(on_symbols(self.gradient)(y, prediction))
        second = y.like(on_symbols(self.hessian)(y, fixed)).value if self.hessian else first.slope
        return moving.chained(value.value, first.value, second)


@inline
def _log(x: float) -> float:
    return log(max(x, 1e-300)) if x >= 0 else np.nan


@functools.cache
def _evaluation(lines: tuple[str, ...]) -> Evaluation:
    source = "\n    ".join(["def traced(y, score):", *lines])
    names: dict[str, Any] = {"exp": exp, "log": _log, "sqrt": math.sqrt, "math": math}
    names |= {"inf": math.inf, "nan": math.nan, "__name__": __name__}
    exec(source, names)  # only what the tape wrote: arithmetic on its own variables
    traced = inline(names["traced"])
    traced.__qualname__ = f"custom_{hashlib.sha256(source.encode()).hexdigest()[:16]}"

    def formula(y: float, score: float, shape: float, delta: float) -> LossTerms:
        value, gradient, hessian = traced(float(y), score)
        gradient = max(-_LARGEST, min(gradient, _LARGEST)) if gradient == gradient else 0.0
        hessian = hessian if 0 < hessian < _LARGEST else 0.0
        if delta:  # no row asks for a step that would carry it past its target
            return value, gradient, max(hessian, abs(gradient) / max(abs(y - score), delta))
        return value, gradient, hessian if hessian else abs(gradient)

    return pointwise(inline(named_after(traced, formula)))


@dataclasses.dataclass(frozen=True)
class _Traced(Loss):
    """A `Custom` loss as one fit sees it, with whatever its function read at the time."""

    lines: tuple[str, ...]
    given_link: str
    has_classes: bool

    has_curvature_units = True
    diverges_at = _LARGEST
    divergence = (
        "The Custom loss became infinite or NaN. If it needs a positive prediction or a probability, give "
        "it link='log' or link='logit'; otherwise lower learning_rate."
    )

    @property
    def longest_step(self) -> float:
        return math.inf if self.is_in_target_units else 2.0

    @property
    def unlike_on_gpu(self) -> str:
        if any("math." in line for line in self.lines):
            return "it calls erf, lgamma or a trigonometric function, which a GPU rounds differently"
        return ""

    def inverse_link(self, n_outputs: int) -> Link:
        if self.has_classes:
            return LOGIT if n_outputs == 1 else SEPARATE_LOGITS
        return _MODEL_LINKS[self.given_link]

    def guesses(self, target: Array, weights: Array) -> list[float]:
        mean = weighted_mean(target, weights)
        if self.is_in_target_units:
            return [weighted_quantile(target, weights, 0.5), mean, 0.0]
        return [math.log(mean), 0.0] if self.given_link == "log" and mean > 0 else [0.0]

    def evaluation(self, n_outputs: int) -> Evaluation:
        return _evaluation(self.lines)


@dataclasses.dataclass(frozen=True)
class _OnResiduals(_Traced, SmallDelta):
    def parameters(self, output: int) -> tuple[float, float]:
        return 0.0, self.deltas[output] if self.deltas else 0.0
