"""The metrics that `eval_metric` can name, and the user's own."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sklearn

from stagewise.data.schema import suggestion
from stagewise.losses.base import Kind
from stagewise.metrics import orders
from stagewise.runtime.jit import Array


class Truth(NamedTuple):
    """Rows to be scored. Predictions for them are values, risks, or probabilities: of class 1, or of each."""

    y: Array  # in the caller's units, or class codes; a censored time is negated
    weights: Array | None = None
    queries: Array | None = None


class Metric(NamedTuple):
    name: str
    measure: Callable[[Truth, Array], float]
    greater_is_better: bool


def _theirs(name: str) -> Callable[..., Any]:
    """One of scikit-learn's, imported on first use: that takes longer than the rest of loading a model."""
    return lambda *arguments, **named: getattr(sklearn.metrics, name)(*arguments, **named)


def _plain(function: Callable[..., Any], **settings: Any) -> Callable[[Truth, Array], float]:
    return lambda truth, predicted: float(
        function(truth.y, predicted, sample_weight=truth.weights, **settings)
    )


def _on_labels(function: Callable[..., Any]) -> Callable[[Truth, Array], float]:
    def measure(truth: Truth, probabilities: Array) -> float:
        is_one_of_many = probabilities.ndim > truth.y.ndim
        return _plain(function)(
            truth, probabilities.argmax(axis=1) if is_one_of_many else probabilities > 0.5
        )

    return measure


def _on_indicators(function: Callable[..., Any]) -> Callable[[Truth, Array], float]:
    """The mean over the classes, or labels, that some rows have and some lack."""

    def measure(truth: Truth, probabilities: Array) -> float:
        pairs = zip(
            _indicators(truth.y, probabilities).T, probabilities.reshape(len(truth.y), -1).T, strict=True
        )
        return float(
            np.mean([function(y, p, sample_weight=truth.weights) for y, p in pairs if np.ptp(y)] or 0.5)
        )

    return measure


def _indicators(y: Array, probabilities: Array) -> Array:
    """[row, class or label], as 0 and 1."""
    return np.eye(probabilities.shape[1])[y] if probabilities.ndim > y.ndim else y.reshape(len(y), -1)


def _log_loss(truth: Truth, probabilities: Array) -> float:
    if probabilities.ndim > truth.y.ndim:
        given = probabilities[np.arange(len(truth.y)), truth.y]
    else:
        given = np.where(truth.y, probabilities, 1 - probabilities)
    return float(np.average(-np.log(np.maximum(given, 1e-300)), axis=0, weights=truth.weights).mean())


def _brier(truth: Truth, probabilities: Array) -> float:
    errors = _indicators(truth.y, probabilities) - probabilities.reshape(len(truth.y), -1)
    return float(np.average(np.square(errors).sum(axis=1), weights=truth.weights))


def _f1(y: Array, labels: Array, sample_weight: Any) -> Any:
    average = "binary" if y.ndim == 1 and labels.dtype == bool else "macro"
    return sklearn.metrics.f1_score(y, labels, average=average, sample_weight=sample_weight, zero_division=0)


def _ndcg(truth: Truth, scores: Array, k: float = np.inf) -> float:
    assert truth.queries is not None
    return orders.ndcg(truth.y, scores, truth.queries, truth.weights, k)


def _map(truth: Truth, scores: Array) -> float:
    assert truth.queries is not None
    return orders.mean_average_precision(truth.y, scores, truth.queries, truth.weights)


def _concordance(truth: Truth, risks: Array) -> float:
    return orders.concordance(np.abs(truth.y), truth.y > 0, risks, truth.weights)


def _rmsle(y: Array, predictions: Array, sample_weight: Array | None = None) -> float:
    """A negative prediction counts as 0, where the logarithm would fail."""
    return sklearn.metrics.root_mean_squared_log_error(
        y, np.maximum(predictions, 0), sample_weight=sample_weight
    )


# Each entry's spellings, its measure, and whether greater is better.
_KNOWN: dict[Kind, list[tuple[str, Callable[[Truth, Array], float], bool]]] = {
    "regression": [
        ("rmse", _plain(_theirs("root_mean_squared_error")), False),
        ("mse l2", _plain(_theirs("mean_squared_error")), False),
        ("mae l1", _plain(_theirs("mean_absolute_error")), False),
        ("mape", _plain(_theirs("mean_absolute_percentage_error")), False),
        ("rmsle", _plain(_rmsle), False),
        ("r2", _plain(_theirs("r2_score")), True),
        ("poisson_deviance", _plain(_theirs("mean_poisson_deviance")), False),
        ("gamma_deviance", _plain(_theirs("mean_gamma_deviance")), False),
    ],
    "classification": [
        ("log_loss logloss mlogloss", _log_loss, False),
        ("auc roc_auc", _on_indicators(_theirs("roc_auc_score")), True),
        ("average_precision aucpr", _on_indicators(_theirs("average_precision_score")), True),
        ("accuracy", _on_labels(_theirs("accuracy_score")), True),
        ("error merror", _on_labels(_theirs("zero_one_loss")), False),
        ("balanced_accuracy", _on_labels(_theirs("balanced_accuracy_score")), True),
        ("f1", _on_labels(_f1), True),
        ("brier", _brier, False),
    ],
    "ranking": [("ndcg", _ndcg, True), ("map", _map, True)],
    "survival": [("concordance c_index", _concordance, True)],
}


def named_metric(name: str, kind: Kind) -> Metric:
    if kind == "ranking" and (cut := re.fullmatch(r"ndcg@([1-9]\d*)", name.lower())):
        return Metric(name, functools.partial(_ndcg, k=int(cut[1])), True)
    for spellings, measure, greater_is_better in _KNOWN[kind]:
        if name.lower().replace("-", "_") in spellings.split():
            return Metric(name, measure, greater_is_better)
    names = [spellings.split()[0] for spellings, _, _ in _KNOWN[kind]] + ["ndcg@10"] * (kind == "ranking")
    raise ValueError(
        f"eval_metric for {kind} must be a function or one of {', '.join(names)}, not {name!r}."
        + suggestion(name, names)
    )


def own_metric(function: Callable[..., Any], kind: Kind, truth: Truth, prediction: Array) -> Metric:
    """A trial shows whether greater is better: a constant `prediction` against one nearer the truth."""

    def measure(truth: Truth, predicted: Array) -> float:
        named = {"sample_weight": truth.weights, "qid": truth.queries if kind == "ranking" else None}
        named |= {"event": truth.y > 0} if kind == "survival" else {}
        y = np.abs(truth.y) if kind == "survival" else truth.y
        return float(
            function(y, predicted, **{name: each for name, each in named.items() if each is not None})
        )

    name = getattr(function, "__name__", "metric").replace("<lambda>", "metric")
    perfect = (
        _indicators(truth.y, prediction) if kind == "classification" else truth.y.reshape(len(truth.y), -1)
    )
    if kind == "survival":
        perfect = -np.log(np.abs(perfect))
    poor = prediction.reshape(len(truth.y), -1)
    try:
        far, near = (
            measure(truth, (poor + share * (perfect - poor)).reshape(prediction.shape)) for share in (0, 0.99)
        )
    except Exception as error:
        raise ValueError(
            f"eval_metric {name!r} failed on a trial: {error}. It gets y and the predictions (for a "
            "classifier, probabilities), and with sample_weight, qid or event by name if the fit has them."
        ) from error
    return Metric(name, measure, near > far)
