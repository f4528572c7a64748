"""A model's scores on labelled rows, beside those of its best constant."""

import functools
from typing import Any

import numpy as np
from sklearn import metrics

from stagewise.cli.roles import Labelled
from stagewise.data.targets import (
    TargetScale,
    class_codes,
    finite_numbers,
    id_codes,
    label_marks,
    read_weights,
)
from stagewise.estimators.survival import read_events
from stagewise.losses import Gamma, Poisson, Quantile, Tweedie
from stagewise.metrics.named import Truth, named_metric
from stagewise.metrics.orders import concordance
from stagewise.runtime.jit import Array


def print_scores(estimator: Any, rows: Labelled, name: str, scores: Array | None = None) -> None:
    compared = compare_scores(estimator, rows, name, scores)
    width = max(9, *map(len, compared)) + 1
    print(f"  {'':{width}}{'model':>12}{'constant':>12}")
    for metric, (own, constant) in compared.items():
        print(f"  {metric:{width}}{own:12.5g}{constant:12.5g}")


def compare_scores(
    estimator: Any, rows: Labelled, name: str, scores: Array | None = None
) -> dict[str, tuple[float, float]]:
    """By metric, the model's and the constant's. `scores` are the rows' raw ones, if already known."""
    model, offset, count = estimator.model_, rows.others.get("offset"), len(rows.target)
    scores = estimator._scores(rows.features, offset) if scores is None else scores
    constant = np.tile(estimator._facts.constant, (count, 1)) + (0 if offset is None else offset[:, None])
    weights = read_weights(rows.others.get("sample_weight"), "The weight column", count)
    measure = _MEASURES[estimator._KIND](estimator, rows, weights, f"The target {name}")
    columns = [measure(model.predictions(each)) for each in (scores, constant)]
    return {metric: (score, columns[1][metric]) for metric, score in columns[0].items()}


def _regression(estimator: Any, rows: Labelled, weights: Any, described: str) -> Any:
    target = finite_numbers(rows.target, described)
    loss = None if estimator.loss == "custom" else estimator._loss()
    if loss is not None:
        loss.check_target(target, described)
    scale = TargetScale.of(target)  # squares of very large or small values would leave a double's range
    mean = functools.partial(np.average, weights=weights)

    def scaled(metric: Any, predictions: Array, **settings: Any) -> Any:
        return metric(scale.apply(target), scale.apply(predictions), sample_weight=weights, **settings)

    def measure(predictions: Array) -> dict[str, float]:
        scores = {}
        if isinstance(loss, Quantile) and loss.is_band:
            for level, each in zip(loss.levels, predictions.T, strict=True):
                scores[f"pinball {level:g}"] = scale.restore(
                    scaled(metrics.mean_pinball_loss, each, alpha=level)
                )
                scores[f"coverage {level:g}"] = mean(target <= each)
            return scores | {
                "in the band": mean((predictions[:, 0] <= target) & (target <= predictions[:, -1]))
            }
        if isinstance(loss, Poisson | Gamma | Tweedie):
            power = getattr(loss, "variance_power", 1 if isinstance(loss, Poisson) else 2)
            pairs = zip(np.atleast_2d(target.T), np.atleast_2d(predictions.T), strict=True)
            scores["deviance"] = np.mean(
                [metrics.mean_tweedie_deviance(*pair, sample_weight=weights, power=power) for pair in pairs]
            )
            scores["total/actual"] = mean(predictions, axis=0).sum() / (mean(target, axis=0).sum() or np.nan)
        scores["RMSE"] = scale.restore(scaled(metrics.root_mean_squared_error, predictions))
        scores["MAE"] = scale.restore(scaled(metrics.mean_absolute_error, predictions))
        if isinstance(loss, Quantile):
            scores["pinball"] = scale.restore(
                scaled(metrics.mean_pinball_loss, predictions, alpha=loss.alpha)
            )
            scores["coverage"] = mean(target <= predictions, axis=0).mean()
        return scores | ({"R2": scaled(metrics.r2_score, predictions)} if np.ptp(target) else {})

    return measure


def _classification(estimator: Any, rows: Labelled, weights: Any, described: str) -> Any:
    target = rows.target
    codes = (
        label_marks(target, described)
        if target.ndim == 2
        else class_codes(target, estimator.classes_, described)
    )
    names = {"log loss": "log_loss", "accuracy": "accuracy"}
    if (target.ndim == 2 or len(estimator.classes_) == 2) and np.ptp(codes):
        names["AUC"] = "auc"
    return _named(names, "classification", Truth(codes, weights))


def _ranking(estimator: Any, rows: Labelled, weights: Any, described: str) -> Any:
    if "qid" not in rows.others:
        raise ValueError("A ranker is scored within queries. Name their column with --qid.")
    truth = Truth(
        finite_numbers(rows.target, described), weights, id_codes(rows.others["qid"], "The --qid column")
    )
    if (
        not 0 <= truth.y.min() <= truth.y.max() <= 1000
    ):  # RankBoost takes these, but NDCG has no gains for them
        truth = truth._replace(
            y=np.unique(truth.y, return_inverse=True)[1] * 4 / (len(np.unique(truth.y)) - 1 or 1)
        )
    measure = _named({name: name for name in ("NDCG@1", "NDCG@5", "NDCG@10", "MAP")}, "ranking", truth)
    # Equal scores would rank the worst first, where a constant model really ranks at random.
    return lambda scores: measure(scores if np.ptp(scores) else np.random.default_rng(0).random(len(scores)))


def _survival(estimator: Any, rows: Labelled, weights: Any, described: str) -> Any:
    if "event" not in rows.others:
        raise ValueError(
            "A survival model is scored by which rows had the event. Name that column with --event."
        )
    times = finite_numbers(rows.target, described)
    events = read_events(rows.others["event"], "The --event column")
    return lambda risks: {"concordance": concordance(times, events, risks, weights)}


def _named(names: dict[str, str], kind: Any, truth: Truth) -> Any:
    return lambda predictions: {
        shown: named_metric(name, kind).measure(truth, predictions) for shown, name in names.items()
    }


_MEASURES = {
    "regression": _regression,
    "classification": _classification,
    "ranking": _ranking,
    "survival": _survival,
}
