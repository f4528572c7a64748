"""LightGBM's defaults, objectives and metrics."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy

from stagewise import losses
from stagewise.compat import metrics
from stagewise.compat.metrics import Metric
from stagewise.compat.objectives import Objective, cross_entropy, softmax, truncated
from stagewise.compat.settings import POSITIVE, TWEEDIE_POWERS, at_least, refusal, unsupported_values
from stagewise.estimators.supplied_loss import SuppliedLoss
from stagewise.metrics.named import Truth
from stagewise.runtime.jit import Array

Settings = Mapping[str, Any]
DEFAULTS = {
    "learning_rate": 0.1,
    "num_leaves": 31,
    "max_depth": -1,
    "min_data_in_leaf": 20,
    "min_sum_hessian_in_leaf": 1e-3,
    "lambda_l2": 0.0,
    "seed": 0,
}
# Of the settings that an objective and its metric share.
_SHARED_DEFAULTS = {"alpha": 0.9, "fair_c": 1.0, "tweedie_variance_power": 1.5}
_RANGES = {
    **dict.fromkeys(["alpha", "fair_c", "poisson_max_delta_step", "scale_pos_weight"], POSITIVE),
    **dict.fromkeys(["num_class", "lambdarank_truncation_level", "eval_at"], at_least(1)),
    **dict.fromkeys(["num_leaves", "max_bin"], at_least(2)),
    "min_data_in_leaf": at_least(0),
    "tweedie_variance_power": TWEEDIE_POWERS,
}
_NOTHING = "none null custom na"
_SQUARED = "l2 regression regression_l2 mse mean_squared_error"
_ROOT_SQUARED = "rmse l2_root root_mean_squared_error"
_ABSOLUTE = "l1 regression_l1 mae mean_absolute_error"
_PERCENTAGE = "mape mean_absolute_percentage_error"


def _main_names(*groups: str) -> dict[str, str]:
    return {name: group.split()[0] for group in groups for name in group.split()}


_OBJECTIVE_NAMES = _main_names(
    f"regression {_SQUARED} {_ROOT_SQUARED}",
    f"regression_l1 {_ABSOLUTE}",
    _PERCENTAGE,
    "multiclass softmax",
    "cross_entropy xentropy",
    _NOTHING,
)
_METRIC_NAMES = _main_names(
    _SQUARED,
    _ROOT_SQUARED,
    _ABSOLUTE,
    _PERCENTAGE,
    "binary_logloss binary",
    "multi_logloss multiclass softmax",
    "cross_entropy xentropy",
    "ndcg lambdarank",
    "map mean_average_precision",
    _NOTHING,
)


def _shared(settings: Settings, name: str) -> float:
    return settings.get(name, _SHARED_DEFAULTS[name])


def _huber(settings: Settings) -> Objective:
    delta = _shared(settings, "alpha")

    def derivatives(labels: Array, scores: Array) -> tuple[Array, Array]:
        return np.clip(scores - labels, -delta, delta), np.ones(scores.shape, np.float32)

    return Objective(SuppliedLoss(), "huber", derivatives)


def _fair(settings: Settings) -> Objective:
    scale = _shared(settings, "fair_c")

    def derivatives(labels: Array, scores: Array) -> tuple[Array, Array]:
        errors = scores - labels
        damping = scale / (np.abs(errors) + scale)
        return errors * damping, np.square(damping)

    return Objective(SuppliedLoss(), "fair", derivatives)


OBJECTIVES: dict[str, Callable[[Settings], Objective]] = {
    "regression": lambda _: Objective(losses.SquaredError(), "l2"),
    "regression_l1": lambda _: Objective(losses.AbsoluteError(), "l1"),
    "mape": lambda _: Objective(losses.AbsoluteError(), "mape"),  # with weights that fall as the label grows
    "huber": _huber,
    "fair": _fair,
    "quantile": lambda settings: Objective(losses.Quantile(_shared(settings, "alpha")), "quantile"),
    "poisson": lambda settings: Objective(
        losses.Poisson(), "poisson", hessian_factor=math.exp(settings.get("poisson_max_delta_step", 0.7))
    ),
    "gamma": lambda _: Objective(losses.Gamma(), "gamma"),
    "tweedie": lambda settings: Objective(
        losses.Tweedie(_shared(settings, "tweedie_variance_power")), "tweedie"
    ),
    "binary": lambda _: Objective(losses.LogLoss(), "binary_logloss"),
    "cross_entropy": lambda _: cross_entropy("cross_entropy"),
    "multiclass": lambda settings: softmax(
        settings.get("num_class"), "multi_logloss", hessian_factor=lambda classes: classes / (classes - 1)
    ),
    "lambdarank": lambda settings: Objective(
        truncated(losses.LambdaMART, settings.get("lambdarank_truncation_level", 30)), "ndcg"
    ),
    "none": lambda settings: Objective(SuppliedLoss(outputs=settings.get("num_class", 1)), "none"),
}


def objective_name(settings: Settings) -> str:
    name: str = settings.get("objective", "regression")
    return _OBJECTIVE_NAMES.get(name, name)


def metric_names(settings: Settings) -> list[str]:
    """Those that were asked for, under their main names."""
    given = settings.get("metric", [])
    names = given.split(",") if isinstance(given, str) else sorted(given) if isinstance(given, set) else given
    stripped = filter(None, (str(name).strip().lower() for name in names))
    return list(dict.fromkeys(_METRIC_NAMES.get(name, name) for name in stripped))


def _total_gamma_deviance(truth: Truth, means: Array) -> float:
    return float(
        (metrics.gamma_deviance(truth.y, means) * (1 if truth.weights is None else truth.weights)).sum()
    )


def metrics_named(name: str, settings: Settings) -> list[Metric] | None:
    """A ranking metric gives one for each cut-off."""
    if name in ("ndcg", "map"):
        cutoffs = sorted(np.ravel(settings.get("eval_at", range(1, 6))).tolist())
        return [metrics.ranking(f"{name}@{k}", name, k) for k in cutoffs]
    if name == "none":
        return []
    metric = _metric_named(name, settings)
    return metric and [metric]


def _metric_named(name: str, settings: Settings) -> Metric | None:
    alpha = _shared(settings, "alpha")
    scale = _shared(settings, "fair_c")
    match name:
        case "l2":
            return metrics.mean_squared_error(name)
        case "rmse":
            return metrics.root_mean_squared_error(name)
        case "l1":
            return metrics.builtin_metric(name, "MAE")
        case "r2":
            return metrics.builtin_metric(name, "R2")
        case "mape":
            return metrics.mean_of(name, lambda y, values: np.abs(y - values) / np.maximum(1, np.abs(y)))
        case "huber":
            return metrics.mean_of(name, lambda y, values: scipy.special.huber(alpha, y - values))
        case "fair":
            return metrics.mean_of(
                name,
                lambda y, values: (
                    scale * np.abs(y - values) - scale**2 * np.log1p(np.abs(y - values) / scale)
                ),
            )
        case "quantile":
            return metrics.pinball(name, np.array(alpha))
        case "poisson":
            return metrics.mean_of(name, metrics.poisson_loss)
        case "gamma":
            return metrics.mean_of(name, metrics.gamma_loss)
        case "gamma_deviance":
            return Metric(name, _total_gamma_deviance)
        case "tweedie":
            return metrics.tweedie_loss(name, _shared(settings, "tweedie_variance_power"))
        case "binary_logloss" | "cross_entropy":
            return metrics.binary_log_loss(name)
        case "binary_error":
            return metrics.binary_error(name)
        case "multi_logloss":
            return metrics.multiclass_log_loss(name)
        case "multi_error":
            return metrics.multiclass_error(name)
        case "auc" if settings.get("num_class", 1) == 1:
            return metrics.builtin_metric(name, "AUC")
        case "average_precision" if settings.get("num_class", 1) == 1:
            return metrics.builtin_metric(name, "AP")
    return None


def check_settings(settings: Settings) -> None:
    lines = unsupported_values("lightgbm", settings, _RANGES)
    if objective_name(settings) not in OBJECTIVES:
        lines.append(f"objective={settings['objective']!r}. Use a function, or {', '.join(OBJECTIVES)}.")
    lines += [
        f"metric={name!r}. Pass a function as the metric."
        for name in metric_names(settings)
        if metrics_named(name, settings) is None
    ]
    if settings.get("is_unbalance") and settings.get("scale_pos_weight", 1) != 1:
        lines.append("is_unbalance and scale_pos_weight together. Set only one.")
    if lines:
        raise refusal(*lines)


def check_num_class(settings: Settings) -> None:
    name = objective_name(settings)
    if settings.get("num_class", 1) > 1 and name not in ("multiclass", "none"):
        raise refusal(
            f"objective={name!r}, with {settings['num_class']} classes (num_class). Use 'multiclass'."
        )


def objective_line(settings: Settings, n_outputs: int) -> str | None:
    """As the model file spells it."""
    name = objective_name(settings)
    return {
        "none": None,
        "binary": "binary sigmoid:1",
        "multiclass": f"multiclass num_class:{n_outputs}",
    }.get(name, name)
