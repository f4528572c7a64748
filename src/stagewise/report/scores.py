"""A model's scores on labelled rows, by the metrics that suit it, beside those of its best constant."""

from typing import Any

import numpy as np

from stagewise.data.targets import (
    TargetScale,
    class_codes,
    finite_numbers,
    id_codes,
    label_indicators,
    read_events,
    read_weights,
)
from stagewise.files.reading import LabelledRows, listed, quoted
from stagewise.losses import Distribution, Gamma, Poisson, Quantile, Tweedie
from stagewise.metrics.distributions import distribution_metrics
from stagewise.metrics.named import METRICS, Metric, Score, Truth, named_metric
from stagewise.runtime.jit import Array

_MIN_KNOWN_SHARE = 0.95
_MIN_FIRST_CLASS_SHARE = 0.4


def with_known_labels(rows: LabelledRows, classes: Array | None) -> tuple[LabelledRows, str]:
    """And a remark on any that are left out. A class that training lacked has no probability to score."""
    if classes is None or rows.target.ndim == 2:
        return rows, ""
    if "O" in (classes.dtype.kind, rows.target.dtype.kind):
        known = set(classes.tolist())
        is_known = np.array([label in known for label in rows.target.tolist()])
    else:
        is_known = np.isin(rows.target, classes)
    # With many unknown, the scores of the rest would flatter the model, so scoring is left to refuse them.
    if is_known.all() or is_known.mean() < _MIN_KNOWN_SHARE:
        return rows, ""
    example = rows.target[~is_known][:1].tolist()[0]
    return rows.take(is_known), (
        f"Left out {np.sum(~is_known):,} of {len(is_known):,} rows, whose label is not a class of the model, "
        f"such as {quoted(example)}. The model gets all of those wrong."
    )


def score_rows(estimator: Any, rows: LabelledRows, names: list[str], raw_scores: Array | None) -> list[Score]:
    """By each metric that suits the model. `names` are the targets'. `raw_scores` may be known already."""
    model = estimator.model_
    offset = rows.metadata.get("offset")
    raw_scores = estimator.raw_scores(rows.features, offset) if raw_scores is None else raw_scores
    constant = np.tile(model.info.constant, (len(rows.target), 1)) + model.read_offset(
        offset, len(rows.target)
    )
    weights = read_weights(rows.metadata.get("sample_weight"), "The weight column", len(rows.target))
    truth, metrics = _TASKS[estimator.task](estimator, rows, f"The target {listed(names)}")
    truth = truth._replace(weights=weights)
    columns = [model.inverse_link(raw_scores), model.inverse_link(constant)]
    if estimator.task == "ranking":
        # Equal scores would rank the worst first, where a constant model really ranks at random.
        uniforms = np.random.default_rng(0).random(len(rows.target))
        columns = [column if np.ptp(column) else uniforms for column in columns]
    scores = []
    for metric in metrics:
        of_model, of_constant = (raw_scores, constant) if metric.takes_raw_scores else columns
        scores.append(Score(metric, metric.measure(truth, of_model), metric.measure(truth, of_constant)))
    return scores


def _regression(estimator: Any, rows: LabelledRows, label: str) -> tuple[Truth, list[Metric]]:
    target = finite_numbers(rows.target, label)
    loss = None if estimator.loss == "custom" else estimator.get_loss()
    if loss is not None:
        loss.check_target(target, label)
    metrics = []
    if isinstance(loss, Quantile) and loss.is_band:
        for output, level in enumerate(loss.levels):
            metrics += [_on_output(metric, output, level) for metric in _quantile_metrics(level)]
        return Truth(target), [*metrics, METRICS["in the band"]]
    if isinstance(loss, Distribution):
        metrics += distribution_metrics(loss.definition)
    if isinstance(loss, Poisson | Gamma | Tweedie):
        power = getattr(loss, "variance_power", 1 if isinstance(loss, Poisson) else 2)
        metrics += [METRICS["deviance"].with_settings(power=power), METRICS["total/actual"]]
    metrics += [_rescaled(METRICS["RMSE"]), _rescaled(METRICS["MAE"])]
    if isinstance(loss, Quantile):
        metrics += _quantile_metrics(loss.levels[0])
    if np.ptp(target):
        metrics.append(_rescaled(METRICS["R2"], has_units=False))
    return Truth(target), metrics


def _quantile_metrics(level: float) -> list[Metric]:
    return [_rescaled(METRICS["pinball"].with_settings(alpha=level)), METRICS["coverage"]]


def _on_output(metric: Metric, output: int, level: float) -> Metric:
    return metric._replace(
        name=f"{metric.name} {level:g}", measure=lambda truth, band: metric.measure(truth, band[:, output])
    )


def _rescaled(metric: Metric, has_units: bool = True) -> Metric:
    """Squares of very large or small values would leave a double's range."""

    def measure(truth: Truth, predictions: Array) -> float:
        scale = TargetScale.of(truth.y)
        value = metric.measure(truth._replace(y=scale.apply(truth.y)), scale.apply(predictions))
        return scale.restore(value) if has_units else value

    return metric._replace(measure=measure)


def _classification(estimator: Any, rows: LabelledRows, label: str) -> tuple[Truth, list[Metric]]:
    classes = estimator.classes_
    is_multilabel = rows.target.ndim == 2
    codes = (
        label_indicators(rows.target, label) if is_multilabel else class_codes(rows.target, classes, label)
    )
    metrics = [METRICS["log loss"], METRICS["accuracy"]]
    if not np.ptp(codes):
        return Truth(codes), metrics
    metrics.append(METRICS["AUC"])
    if len(classes) > 2 and not is_multilabel:
        metrics.append(METRICS["balanced accuracy"])
    elif is_multilabel:
        metrics.append(METRICS["AP"])
    else:
        metrics.append(_of_class(METRICS["AP"], class_of_interest(codes, rows.metadata.get("sample_weight"))))
    return Truth(codes), metrics


def class_of_interest(codes: Array, weights: Any) -> int:
    """Of two: the second, unless the first is clearly the rarer, as "bad" is beside "good"."""
    return int(np.average(codes == 0, weights=weights) >= _MIN_FIRST_CLASS_SHARE)


def _of_class(metric: Metric, code: int) -> Metric:
    def measure(truth: Truth, probabilities: Array) -> float:
        return metric.measure(truth._replace(y=(truth.y == code).astype(int)), probabilities[:, code])

    return metric._replace(measure=measure)


def _ranking(estimator: Any, rows: LabelledRows, label: str) -> tuple[Truth, list[Metric]]:
    if "qid" not in rows.metadata:
        raise ValueError("A ranker is scored within queries. Name their column with --qid.")
    relevance = finite_numbers(rows.target, label)
    if not 0 <= relevance.min() <= relevance.max() <= 1000:  # RankBoost takes these, but NDCG has no gains
        ranks = np.unique(relevance, return_inverse=True)[1]
        relevance = ranks * 4 / (ranks.max() or 1)
    truth = Truth(relevance, queries=id_codes(rows.metadata["qid"], "The qid column"))
    return truth, [named_metric(name, "ranking") for name in ("NDCG@1", "NDCG@5", "NDCG@10", "MAP")]


def _survival(estimator: Any, rows: LabelledRows, label: str) -> tuple[Truth, list[Metric]]:
    if "event" not in rows.metadata:
        raise ValueError(
            "A survival model is scored by which rows had the event. Name that column with --event."
        )
    # Only the order of the times counts. As ranks from 1, they can all be negated to show censoring.
    ranks = np.unique(finite_numbers(rows.target, label), return_inverse=True)[1] + 1
    events = read_events(rows.metadata["event"], "The event column")
    return Truth(np.where(events, ranks, -ranks)), [METRICS["concordance"]]


_TASKS = {
    "regression": _regression,
    "classification": _classification,
    "ranking": _ranking,
    "survival": _survival,
}
