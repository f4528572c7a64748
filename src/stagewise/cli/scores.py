"""A model's scores on labelled rows, beside those of its best constant."""

from typing import Any

import numpy as np
from sklearn import metrics

from stagewise.data.targets import TargetScale, class_codes, finite_numbers
from stagewise.runtime.jit import Array


def print_scores(estimator: Any, features: Any, target: Array, name: str) -> None:
    model = estimator.model_
    constant = np.repeat(model.predictions(np.array([estimator._facts.constant])), len(target), axis=0)
    if model.classes is None:
        values = finite_numbers(target, f"The target {name!r}")
        level = estimator.alpha if getattr(estimator, "loss", None) == "quantile" else None
        columns = [
            _regression_scores(values, each, level) for each in (estimator.predict(features), constant)
        ]
    else:
        codes = class_codes(target, model.classes, f"The target {name!r}")
        columns = [_class_scores(codes, each) for each in (estimator.predict_proba(features), constant)]
    print(f"  {'':10}{'model':>12}{'constant':>12}")
    for metric, score in columns[0].items():
        print(f"  {metric:10}{score:12.5g}{columns[1][metric]:12.5g}")


def _regression_scores(target: Array, predictions: Array, level: float | None) -> dict[str, float]:
    scale = TargetScale.of(target)  # squares of very large or small values would leave a double's range
    target, predictions = scale.apply(target), scale.apply(predictions)
    scores = {
        "RMSE": scale.restore(metrics.root_mean_squared_error(target, predictions)),
        "MAE": scale.restore(metrics.mean_absolute_error(target, predictions)),
    }
    if level is not None:
        scores["pinball"] = scale.restore(metrics.mean_pinball_loss(target, predictions, alpha=level))
        scores["coverage"] = np.mean(target <= predictions)
    return scores | ({"R2": metrics.r2_score(target, predictions)} if np.ptp(target) else {})


def _class_scores(codes: Array, probabilities: Array) -> dict[str, float]:
    scores = {
        "log loss": -np.log(np.maximum(probabilities[np.arange(len(codes)), codes], 1e-300)).mean(),
        "accuracy": np.mean(probabilities.argmax(axis=1) == codes),
    }
    if probabilities.shape[1] == 2 and np.ptp(codes):
        scores["AUC"] = metrics.roc_auc_score(codes, probabilities[:, 1])
    return scores
