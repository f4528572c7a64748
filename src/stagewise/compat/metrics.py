"""The metrics of XGBoost and LightGBM. Most are ours under other names."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import scipy

from stagewise.metrics import orders
from stagewise.metrics.named import METRICS, Truth
from stagewise.runtime.jit import Array


class Metric(NamedTuple):
    name: str
    measure: Callable[[Truth, Array], float]
    greater_is_better: bool = False
    # If the fit has the loss of this name, the metric is that loss to a power, which training has at hand.
    same_loss: str | None = None
    power: int = 1
    suits: Literal["one score", "multiclass", "either"] = "one score"  # which objectives


def builtin_metric(name: str, our_name: str, **settings: float) -> Metric:
    metric = METRICS[our_name]
    return Metric(name, functools.partial(metric.measure, **settings), metric.greater_is_better)


def on_classes(name: str, our_name: str) -> Metric:
    """Ours take class codes, where the original libraries' labels are floats."""
    metric = builtin_metric(name, our_name)
    return metric._replace(
        measure=lambda truth, predictions: metric.measure(truth._replace(y=truth.y.astype(int)), predictions)
    )


def mean_of(name: str, row_loss: Callable[[Array, Array], Array]) -> Metric:
    """The weighted mean of a function of the labels and the predictions."""

    def measure(truth: Truth, predictions: Array) -> float:
        rows = len(truth.y)
        losses = row_loss(truth.y.reshape(rows, -1), predictions.reshape(rows, -1))
        return float(np.average(losses, 0, truth.weights).mean())

    return Metric(name, measure)


def root_of(metric: Metric) -> Metric:
    return metric._replace(
        measure=lambda truth, predictions: float(np.sqrt(metric.measure(truth, predictions)))
    )


def mean_squared_error(name: str) -> Metric:
    return builtin_metric(name, "MSE")._replace(same_loss="squared_error", power=2)


def root_mean_squared_error(name: str) -> Metric:
    return root_of(mean_squared_error(name))._replace(power=1)


def binary_log_loss(name: str) -> Metric:
    """The labels may be probabilities."""

    def row_loss(y: Array, probabilities: Array) -> Array:
        probabilities = np.clip(probabilities, 1e-15, 1 - 1e-15)
        return -y * np.log(probabilities) - (1 - y) * np.log1p(-probabilities)

    return mean_of(name, row_loss)._replace(same_loss="log_loss")


def multiclass_log_loss(name: str) -> Metric:
    return on_classes(name, "log loss")._replace(same_loss="log_loss", suits="multiclass")


def multiclass_error(name: str) -> Metric:
    return on_classes(name, "error")._replace(suits="multiclass")


def binary_error(name: str, threshold: float = 0.5) -> Metric:
    return mean_of(name, lambda y, probabilities: np.where(probabilities > threshold, 1 - y, y))


def ranking(name: str, kind: str, k: float) -> Metric:
    """Of the first `k` rows. `kind` is "ndcg" or "map"."""
    if kind == "map":
        return builtin_metric(name, "MAP", k=k)
    ideals: dict[int, tuple[Truth, Array]] = {}  # with the rows, so that no others can take their id

    def measure(truth: Truth, scores: Array) -> float:
        if id(truth) not in ideals:
            ideals[id(truth)] = (truth, orders.dcg(truth.y, truth.y, truth.queries, k))
        return orders.ndcg(truth.y, scores, truth.queries, truth.weights, k, ideals[id(truth)][1])

    return Metric(name, measure, greater_is_better=True)


def pinball(name: str, levels: Array) -> Metric:
    return mean_of(name, lambda y, quantiles: (y - quantiles) * (levels - (y < quantiles)))


def tweedie_loss(name: str, power: float) -> Metric:
    return mean_of(
        name, lambda y, mean: mean ** (2 - power) / (2 - power) - y * mean ** (1 - power) / (1 - power)
    )


def poisson_loss(y: Array, mean: Array) -> Array:
    return mean - scipy.special.xlogy(y, mean)


def gamma_loss(y: Array, mean: Array) -> Array:
    return y / mean + np.log(mean)


def gamma_deviance(y: Array, mean: Array) -> Array:
    return 2 * (y / mean - np.log(y / mean) - 1)
