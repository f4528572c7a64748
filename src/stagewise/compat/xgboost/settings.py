"""XGBoost's defaults, objectives and metrics."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy

from stagewise import losses
from stagewise.compat import metrics
from stagewise.compat.metrics import Metric
from stagewise.compat.objectives import Objective, SuppliedLoss, cross_entropy, softmax, truncated
from stagewise.compat.settings import refuse, unsupported_values
from stagewise.compat.xgboost.losses import SmoothAbsolute, SmoothQuantile
from stagewise.metrics import orders
from stagewise.metrics.named import Truth
from stagewise.runtime.jit import Array

Settings = Mapping[str, Any]
DEFAULTS = {"eta": 0.3, "max_depth": 6, "max_leaves": 0, "lambda": 1.0, "min_child_weight": 1.0, "seed": 0}
POISSON_STEP = 0.7
_TOP_ROWS = 32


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
    slope = settings.get("huber_slope", 1.0)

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
    power = settings.get("tweedie_variance_power", 1.5)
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
        hessian_factor=math.exp(settings.get("max_delta_step", POISSON_STEP)),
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
        return metrics.ours("auc", "AUC").measure(truth, probabilities)
    shares = np.bincount(truth.y.astype(int), truth.weights, probabilities.shape[1])
    areas = [
        orders.roc_auc(truth.y == label, column, truth.weights)
        for label, column in enumerate(probabilities.T)
    ]
    return float(np.average(areas, weights=shares))


def metric_named(name: str, settings: Settings) -> Metric | None:
    kind, _, suffix = name.partition("@")
    if suffix and not suffix.replace(".", "", 1).isdecimal():
        return None
    slope = settings.get("huber_slope", 1.0)
    match kind:
        case "rmse":
            return metrics.root_mean_squared_error(name)
        case "rmsle":
            return metrics.ours(name, "RMSLE")
        case "mae":
            return metrics.ours(name, "MAE")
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
            return metrics.on_classes(name, "error")
        case "auc" if not objective_name(settings).startswith("rank:"):
            return Metric(name, _auc, greater_is_better=True)
        case "aucpr" if not objective_name(settings).startswith("rank:"):
            return metrics.on_classes(name, "AP")
        case "ndcg" | "map":
            return metrics.ranking(name, kind, float(suffix or math.inf))
    return None


def metric_names(settings: Settings) -> list[str]:
    return list(dict.fromkeys(np.ravel(settings.get("eval_metric", [])).tolist()))


def check_settings(settings: Settings) -> None:
    lines = unsupported_values("xgboost", settings)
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
    refuse(lines)


def with_whole_features(parameters: dict[str, Any], width: int) -> dict[str, Any]:
    """XGBoost rounds a sample of features down, where we round to the nearest."""
    shares = {}
    for name in ("colsample_bytree", "colsample_bylevel", "colsample_bynode"):
        count = max(1, int(np.float32(parameters.get(name, 1)) * np.float32(width)))
        shares[name] = count / width
        width = count
    return parameters | shares
