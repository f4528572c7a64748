"""XGBoost's defaults, objectives and metrics."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy

from stagewise import losses
from stagewise.compat import metrics
from stagewise.compat.metrics import Metric
from stagewise.compat.objectives import Objective, cross_entropy, softmax, truncated
from stagewise.compat.settings import POSITIVE, TWEEDIE_POWERS, Range, at_least, refusal, unsupported_values
from stagewise.compat.xgboost.losses import SmoothAbsolute, SmoothQuantile
from stagewise.estimators.supplied_loss import SuppliedLoss
from stagewise.export.xgboost_objectives import OBJECTIVE_DEFAULTS
from stagewise.metrics import orders
from stagewise.metrics.named import Truth
from stagewise.runtime.jit import Array

Settings = Mapping[str, Any]
DEFAULTS = {"eta": 0.3, "max_depth": 6, "max_leaves": 0, "lambda": 1.0, "min_child_weight": 1.0, "seed": 0}
_TOP_ROWS = 32
_RANGES = {
    **dict.fromkeys(
        ["max_depth", "max_leaves", "max_delta_step", "num_class", "scale_pos_weight"], at_least(0)
    ),
    "max_bin": at_least(2),
    "lambdarank_num_pair_per_sample": at_least(1),
    "huber_slope": POSITIVE,
    "tweedie_variance_power": TWEEDIE_POWERS,
    "quantile_alpha": Range("above 0 and below 1", lambda values: (values > 0) & (values < 1)),
    "base_score": Range("a number", np.isfinite),
}
_METRICS_WITH_SUFFIX = ("error", "tweedie-nloglik", "ndcg", "map")


def objective_parameter(settings: Settings, name: str) -> float:
    return settings.get(name, OBJECTIVE_DEFAULTS[name])


def _logistic(metric: str) -> Callable[[Settings, Array], Objective]:
    def objective(_: Settings, labels: Array) -> Objective:
        return (
            Objective(losses.LogLoss(), metric)
            if ((labels == 0) | (labels == 1)).all()
            else cross_entropy(metric)
        )

    return objective


def _softmax(settings: Settings, _: Array) -> Objective:
    return softmax(settings.get("num_class"), "mlogloss", hessian_factor=lambda _: 2.0)


def _squared_log_error(labels: Array, scores: Array) -> tuple[Array, Array]:
    shifted = np.maximum(scores + 1, 1e-6)
    errors = np.log(shifted) - np.log1p(labels)
    return errors / shifted, np.maximum((1 - errors) / np.square(shifted), 1e-6)


def _pseudo_huber(settings: Settings, _: Array) -> Objective:
    slope = objective_parameter(settings, "huber_slope")

    def derivatives(labels: Array, scores: Array) -> tuple[Array, Array]:
        errors = scores - labels
        scale = np.sqrt(1 + np.square(errors / slope))
        return errors / scale, 1 / scale**3

    return Objective(SuppliedLoss(), "mphe", derivatives)


def _quantile(settings: Settings, _: Array) -> Objective:
    if "quantile_alpha" not in settings:
        raise ValueError("reg:quantileerror needs quantile_alpha: one level, or a rising list.")
    levels = np.ravel(settings["quantile_alpha"]).tolist()
    return Objective(SmoothQuantile(levels if len(levels) > 1 else levels[0]), "quantile")


def _tweedie(settings: Settings, _: Array) -> Objective:
    power = objective_parameter(settings, "tweedie_variance_power")
    return Objective(losses.Tweedie(power), f"tweedie-nloglik@{power:g}")


def _ranking(loss: type[losses.LambdaMART]) -> Callable[[Settings, Array], Objective]:
    def objective(settings: Settings, _: Array) -> Objective:
        top_rows = settings.get("lambdarank_num_pair_per_sample", _TOP_ROWS)
        return Objective(truncated(loss, top_rows), f"ndcg@{top_rows}", hessian_factor=2.0)

    return objective


OBJECTIVES: dict[str, Callable[[Settings, Array], Objective]] = {
    **dict.fromkeys(["reg:squarederror", "reg:linear"], lambda *_: Objective(losses.SquaredError(), "rmse")),
    "reg:squaredlogerror": lambda *_: Objective(SuppliedLoss(), "rmsle", _squared_log_error),
    "reg:pseudohubererror": _pseudo_huber,
    "reg:absoluteerror": lambda *_: Objective(SmoothAbsolute(), "mae"),
    "reg:quantileerror": _quantile,
    "reg:gamma": lambda *_: Objective(losses.Gamma(), "gamma-deviance"),
    "reg:tweedie": _tweedie,
    "count:poisson": lambda settings, _: Objective(
        losses.Poisson(),
        "poisson-nloglik",
        hessian_factor=math.exp(objective_parameter(settings, "max_delta_step")),
    ),
    "reg:logistic": _logistic("rmse"),
    **dict.fromkeys(["binary:logistic", "binary:logitraw"], _logistic("logloss")),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], _softmax),
    "rank:ndcg": _ranking(losses.LambdaMART),
    "rank:pairwise": _ranking(losses.RankNet),
}


def objective_name(settings: Settings) -> str:
    return settings.get(
        "objective", "multi:softmax" if settings.get("num_class", 1) > 1 else "reg:squarederror"
    )


def _auc(truth: Truth, probabilities: Array) -> float:
    """With several classes, each one's against the rest, weighted by its share of the rows."""
    if probabilities.ndim == truth.y.ndim:
        return metrics.builtin_metric("auc", "AUC").measure(truth, probabilities)
    shares = np.bincount(truth.y.astype(int), truth.weights, probabilities.shape[1])
    areas = [
        orders.roc_auc(truth.y == label, column, truth.weights)
        for label, column in enumerate(probabilities.T)
    ]
    return float(np.average(areas, weights=shares))


def _aucpr(truth: Truth, probabilities: Array) -> float:
    """With several classes or labels, the plain mean over them."""
    measure = metrics.on_classes("aucpr", "AP").measure
    if probabilities.ndim == 1:
        return measure(truth, probabilities)
    indicators = truth.y if truth.y.ndim == 2 else truth.y[:, None] == np.arange(probabilities.shape[1])
    columns = zip(indicators.T, probabilities.T, strict=True)
    return float(np.mean([measure(truth._replace(y=y), column) for y, column in columns]))


def metric_named(name: str, settings: Settings) -> Metric | None:
    kind, _, suffix = name.partition("@")
    if suffix and not (kind in _METRICS_WITH_SUFFIX and suffix.replace(".", "", 1).isdecimal()):
        return None
    slope = objective_parameter(settings, "huber_slope")
    match kind:
        case "rmse":
            return metrics.root_mean_squared_error(name)
        case "rmsle":
            return metrics.builtin_metric(name, "RMSLE")
        case "mae":
            return metrics.builtin_metric(name, "MAE")
        case "mape":
            return metrics.mean_of(name, lambda y, values: np.abs((y - values) / y))
        case "mphe":
            return metrics.mean_of(name, lambda y, values: slope**2 * (np.hypot(1, (y - values) / slope) - 1))
        case "quantile":
            return metrics.pinball(name, np.ravel(settings.get("quantile_alpha", 0.5)))
        case "poisson-nloglik":
            return metrics.mean_of(
                name, lambda y, mean: metrics.poisson_loss(y, mean) + scipy.special.gammaln(y + 1)
            )
        case "gamma-nloglik":
            return metrics.mean_of(name, metrics.gamma_loss)
        case "gamma-deviance":
            return metrics.mean_of(name, metrics.gamma_deviance)
        case "tweedie-nloglik" if suffix:
            return metrics.tweedie_loss(name, float(suffix))
        case "logloss":
            return metrics.binary_log_loss(name)
        case "error":
            return metrics.binary_error(name, float(suffix or 0.5))
        case "mlogloss":
            return metrics.multiclass_log_loss(name)
        case "merror":
            return metrics.multiclass_error(name)
        case "auc" if not objective_name(settings).startswith("rank:"):
            return Metric(name, _auc, greater_is_better=True, suits="either")
        case "aucpr" if not objective_name(settings).startswith("rank:"):
            return Metric(name, _aucpr, greater_is_better=True, suits="either")
        case "ndcg" | "map":
            return metrics.ranking(name, kind, float(suffix or math.inf))
    return None


def metric_names(settings: Settings) -> list[str]:
    return list(dict.fromkeys(np.ravel(settings.get("eval_metric", [])).tolist()))


def check_settings(settings: Settings) -> None:
    lines = unsupported_values("xgboost", settings, _RANGES)
    if (name := objective_name(settings)) not in OBJECTIVES:
        remedy = (
            "Use stagewise.BoostSurvival"
            if str(name).startswith("survival:")
            else f"Use {', '.join(OBJECTIVES)}"
        )
        lines.append(f"objective={name!r}. {remedy}.")
    lines += [
        f"eval_metric={name!r}. Pass a function as the metric."
        for name in metric_names(settings)
        if not (isinstance(name, str) and metric_named(name, settings))
    ]
    if lines:
        raise refusal(*lines)


def check_num_class(settings: Settings) -> None:
    name = objective_name(settings)
    if settings.get("num_class", 1) > 1 and not name.startswith("multi:"):
        raise refusal(
            f"objective={name!r}, with {settings['num_class']} classes (num_class). Use 'multi:softprob'."
        )


def with_floored_colsample(parameters: dict[str, Any], width: int) -> dict[str, Any]:
    """XGBoost rounds a sample of features down, where we round to the nearest."""
    shares = {}
    for name in ("colsample_bytree", "colsample_bylevel", "colsample_bynode"):
        count = max(1, int(np.float32(parameters.get(name, 1)) * np.float32(width)))
        shares[name] = count / width
        width = count
    return parameters | shares
