"""The table of metrics for `eval_metric`, the command's scores and the report; and custom metrics.

Those of a predicted distribution depend on its family, and are in `distributions.py`.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sklearn

from stagewise.data.schema import suggestion
from stagewise.losses.base import TaskKind
from stagewise.metrics import orders
from stagewise.runtime.jit import Array


class Truth(NamedTuple):
    """Rows to be scored. Predictions for them are values, risks, or probabilities: of class 1, or of each."""

    y: Array  # in the caller's units, or class codes; a censored time is negated
    weights: Array | None = None
    queries: Any = None


class Metric(NamedTuple):
    name: str
    measure: Callable[..., float]  # of a `Truth` and the predictions
    meaning: str = ""  # for the report
    spellings: str = ""  # what `eval_metric` may call it, with spaces between
    greater_is_better: bool = False
    takes_raw_scores: bool = False  # [row, output], in place of the predictions

    def with_settings(self, **settings: Any) -> "Metric":
        return self._replace(measure=functools.partial(self.measure, **settings))


class Score(NamedTuple):
    """A metric's value for a model, and for the best constant."""

    metric: Metric
    model: float
    constant: float


def _sklearn(name: str) -> Callable[..., float]:
    """One of scikit-learn's, imported on first use: that takes longer than the rest of loading a model."""
    return lambda truth, predictions, **settings: float(
        getattr(sklearn.metrics, name)(truth.y, predictions, sample_weight=truth.weights, **settings)
    )


def _labels(truth: Truth, probabilities: Array) -> Array:
    return probabilities.argmax(axis=1) if probabilities.ndim > truth.y.ndim else probabilities > 0.5


def _on_labels(name: str) -> Callable[..., float]:
    def measure(truth: Truth, probabilities: Array, **settings: Any) -> float:
        return _sklearn(name)(truth, _labels(truth, probabilities), **settings)

    return measure


def _one_vs_rest(measure_one: Callable[[Array, Array, Array | None], float]) -> Callable[..., float]:
    """The mean over the classes, or labels, that some rows have and some lack."""

    def measure(truth: Truth, probabilities: Array) -> float:
        columns = probabilities.reshape(len(truth.y), -1).T
        pairs = zip(_indicators(truth.y, probabilities).T, columns, strict=True)
        values = [measure_one(y > 0, column, truth.weights) for y, column in pairs if y.min() < y.max()]
        return float(np.mean(values or 0.5))

    return measure


def _indicators(y: Array, probabilities: Array) -> Array:
    """[row, class or label], as 0 and 1."""
    return np.eye(probabilities.shape[1])[y] if probabilities.ndim > y.ndim else y.reshape(len(y), -1)


# The commonest metrics are spelt out, since scikit-learn's checks of its input can outlast a round.
def _errors(truth: Truth, predictions: Array) -> Array:
    """[row, output]."""
    return predictions.reshape(len(truth.y), -1) - truth.y.reshape(len(truth.y), -1)


def _mse(truth: Truth, predictions: Array) -> float:
    return float(np.average(np.square(_errors(truth, predictions)), 0, truth.weights).mean())


def _rmse(truth: Truth, predictions: Array) -> float:
    return float(np.sqrt(np.average(np.square(_errors(truth, predictions)), 0, truth.weights)).mean())


def _mae(truth: Truth, predictions: Array) -> float:
    return float(np.average(np.abs(_errors(truth, predictions)), 0, truth.weights).mean())


def _accuracy(truth: Truth, probabilities: Array) -> float:
    """With several labels, a row is right only if all of its labels are."""
    is_right = (_labels(truth, probabilities) == truth.y).reshape(len(truth.y), -1).all(axis=1)
    return float(np.average(is_right.astype(float), weights=truth.weights))


def _balanced_accuracy(truth: Truth, probabilities: Array) -> float:
    """Over the classes that the rows have."""
    return _on_labels("recall_score")(truth, probabilities, labels=np.unique(truth.y), average="macro")


def _error(truth: Truth, probabilities: Array) -> float:
    return 1 - _accuracy(truth, probabilities)


def _log_loss(truth: Truth, probabilities: Array) -> float:
    if probabilities.ndim > truth.y.ndim:
        likelihoods = probabilities[np.arange(len(truth.y)), truth.y]
    else:
        likelihoods = np.where(truth.y, probabilities, 1 - probabilities)
    return float(np.average(-np.log(np.maximum(likelihoods, 1e-300)), axis=0, weights=truth.weights).mean())


def _brier(truth: Truth, probabilities: Array) -> float:
    errors = _indicators(truth.y, probabilities) - probabilities.reshape(len(truth.y), -1)
    return float(np.average(np.square(errors).sum(axis=1), weights=truth.weights))


def _f1(truth: Truth, probabilities: Array) -> float:
    average = "binary" if probabilities.ndim == 1 else "macro"
    return _on_labels("f1_score")(truth, probabilities, average=average, zero_division=0)


def _ndcg(truth: Truth, scores: Array, k: float = np.inf) -> float:
    return orders.ndcg(truth.y, scores, truth.queries, truth.weights, k)


def _map(truth: Truth, scores: Array, k: float = np.inf) -> float:
    return orders.mean_average_precision(truth.y, scores, truth.queries, truth.weights, k)


def _concordance(truth: Truth, risks: Array) -> float:
    return orders.concordance(np.abs(truth.y), truth.y > 0, risks, truth.weights)


def _rmsle(truth: Truth, predictions: Array) -> float:
    """A negative prediction counts as 0, where the logarithm would fail."""
    return _sklearn("root_mean_squared_log_error")(truth, np.maximum(predictions, 0))


def _deviance(truth: Truth, predictions: Array, power: float) -> float:
    pairs = zip(np.atleast_2d(truth.y.T), np.atleast_2d(predictions.T), strict=True)
    deviance = _sklearn("mean_tweedie_deviance")
    return float(np.mean([deviance(truth._replace(y=y), column, power=power) for y, column in pairs]))


def _total_ratio(truth: Truth, predictions: Array) -> float:
    actual = np.average(truth.y, 0, truth.weights).sum()
    return np.average(predictions, 0, truth.weights).sum() / (actual or np.nan)


def _coverage(truth: Truth, quantile: Array) -> float:
    return np.average(truth.y <= quantile, 0, truth.weights).mean()


def _in_band(truth: Truth, quantiles: Array) -> float:
    return float(np.average((quantiles[:, 0] <= truth.y) & (truth.y <= quantiles[:, -1]), 0, truth.weights))


_HIGHER = True  # greater is better
_METRICS: dict[TaskKind, list[Metric]] = {
    "regression": [
        Metric(
            "RMSE",
            _rmse,
            "The typical error, counting large ones most. Lower is better.",
            "rmse",
        ),
        Metric("MSE", _mse, spellings="mse l2"),
        Metric("MAE", _mae, "The mean size of an error. Lower is better.", "mae l1"),
        Metric("MAPE", _sklearn("mean_absolute_percentage_error"), spellings="mape"),
        Metric("RMSLE", _rmsle, spellings="rmsle"),
        Metric(
            "R2",
            _sklearn("r2_score"),
            "The share of the variance that is explained. 1 is perfect.",
            "r2",
            _HIGHER,
        ),
        Metric("Poisson deviance", _sklearn("mean_poisson_deviance"), spellings="poisson_deviance"),
        Metric("gamma deviance", _sklearn("mean_gamma_deviance"), spellings="gamma_deviance"),
        Metric("deviance", _deviance, "The misfit, for counts and amounts. Lower is better."),
        Metric("total/actual", _total_ratio, "The predictions' total over the true one. 1 is right."),
        Metric("pinball", _sklearn("mean_pinball_loss"), "The quantile's loss. Lower is better."),
        Metric(
            "coverage",
            _coverage,
            "The share of rows at or below the prediction. It should equal the quantile.",
        ),
        Metric("in the band", _in_band, "The share of rows between the outer quantiles."),
    ],
    "classification": [
        Metric(
            "log loss",
            _log_loss,
            "How surprising the truth was to the model. Lower is better.",
            "log_loss logloss mlogloss",
        ),
        Metric(
            "AUC",
            _one_vs_rest(orders.roc_auc),
            "How often a positive row outranks a negative one. 0.5 is chance.",
            "auc roc_auc",
            _HIGHER,
        ),
        Metric(
            "AP",
            _one_vs_rest(orders.average_precision),
            "Average precision: the share of flagged rows that are right, over all thresholds. 1 is perfect.",
            "average_precision aucpr",
            _HIGHER,
        ),
        Metric(
            "accuracy",
            _accuracy,
            "The share of rows predicted rightly. If a class is rare, this says little.",
            "accuracy",
            _HIGHER,
        ),
        Metric("error", _error, spellings="error merror"),
        Metric(
            "balanced accuracy",
            _balanced_accuracy,
            "The mean over the classes of the share of their rows that are predicted rightly.",
            "balanced_accuracy",
            _HIGHER,
        ),
        Metric("F1", _f1, "", "f1", _HIGHER),
        Metric("Brier", _brier, spellings="brier"),
    ],
    "ranking": [
        Metric(
            "NDCG",
            _ndcg,
            "How near a query's first rows come to the best order. 1 is perfect.",
            "ndcg",
            _HIGHER,
        ),
        Metric("MAP", _map, "How early the relevant rows come. 1 is perfect.", "map", _HIGHER),
    ],
    "survival": [
        Metric(
            "concordance",
            _concordance,
            "How often the row that failed first had the higher risk. 0.5 is chance.",
            "concordance c_index",
            _HIGHER,
        )
    ],
}
METRICS = {metric.name: metric for metrics in _METRICS.values() for metric in metrics}


def named_metric(name: str, kind: TaskKind) -> Metric:
    """The one that `eval_metric` asks for, under the caller's spelling."""
    if kind == "ranking" and (cutoff := re.fullmatch(r"ndcg@([1-9]\d*)", name.lower())):
        return METRICS["NDCG"].with_settings(k=int(cutoff[1]))._replace(name=name)
    for metric in _METRICS[kind]:
        if name.lower().replace("-", "_") in metric.spellings.split():
            return metric._replace(name=name)
    names = [metric.spellings.split()[0] for metric in _METRICS[kind] if metric.spellings]
    names += ["ndcg@10"] * (kind == "ranking")
    raise ValueError(
        f"eval_metric for {kind} must be a function or one of {', '.join(names)}, not {name!r}."
        + suggestion(name, names)
    )


def custom_metric(function: Callable[..., Any], kind: TaskKind, truth: Truth, prediction: Array) -> Metric:
    """A trial shows whether greater is better: a constant `prediction` against one nearer the truth."""

    def measure(truth: Truth, predicted: Array) -> float:
        named = {"sample_weight": truth.weights, "qid": truth.queries if kind == "ranking" else None}
        named |= {"event": truth.y > 0} if kind == "survival" else {}
        y = np.abs(truth.y) if kind == "survival" else truth.y
        given = {name: value for name, value in named.items() if value is not None}
        return float(function(y, predicted, **given))

    name = getattr(function, "__name__", "metric").replace("<lambda>", "metric")
    perfect = truth.y.reshape(len(truth.y), -1)
    if kind == "classification":
        perfect = _indicators(truth.y, prediction)
    elif kind == "survival":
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
    return Metric(name, measure, greater_is_better=near > far)
