"""What each parameter may be."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from stagewise.learners import Linear, Spline
from stagewise.losses import Loss
from stagewise.tree.settings import Growth

MOST_BINS = 255  # for values; gaps have one more


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str | Mapping)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


_Rule = tuple[str, Callable[[Any], bool]]
_COUNT: _Rule = ("an integer of at least 1", lambda value: _is_integer(value) and value >= 1)
_POSITIVE: _Rule = ("a number above 0", lambda value: _is_number(value) and value > 0)
_PENALTY: _Rule = ("a number of at least 0", lambda value: _is_number(value) and value >= 0)
_SHARE: _Rule = ("a number above 0 and at most 1", lambda value: _is_number(value) and 0 < value <= 1)
_INSIDE: _Rule = ("a number above 0 and below 1", lambda value: _is_number(value) and 0 < value < 1)
_COUNT_OR_SHARE: _Rule = (
    "an integer of at least 1, or a share up to 1.0",
    lambda value: _COUNT[1](value) or _SHARE[1](value),
)


def _one_of(*choices: str) -> _Rule:
    return ", ".join(map(repr, choices)), lambda value: isinstance(value, str) and value in choices


_RULES: dict[str, _Rule] = {
    "n_estimators": _COUNT,
    "learning_rate": _POSITIVE,
    "growth": _one_of(*get_args(Growth)),
    "max_depth": ("an integer of at least 1, 'auto'", lambda value: is_auto(value) or _COUNT[1](value)),
    "max_leaves": (
        "an integer of at least 2, 'auto'",
        lambda value: is_auto(value) or (_is_integer(value) and value >= 2),
    ),
    "max_bin": ("an integer from 2 to 256", lambda value: _is_integer(value) and 2 <= value <= MOST_BINS + 1),
    **dict.fromkeys(["reg_lambda", "reg_alpha", "gamma", "min_child_weight"], _PENALTY),
    **dict.fromkeys(["subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"], _SHARE),
    "categorical_features": ("a list of column names or positions", _is_list),
    "early_stopping_rounds": _COUNT,
    "time_limit": _POSITIVE,
    "callbacks": ("a list of functions", lambda value: _is_list(value) and all(map(callable, value))),
    "n_jobs": ("an integer other than 0", lambda value: _is_integer(value) and value != 0),
    "random_state": (
        "an integer of at least 0, a NumPy random generator",
        lambda value: (
            (_is_integer(value) and value >= 0)
            or isinstance(value, np.random.RandomState | np.random.Generator)
        ),
    ),
    **dict.fromkeys(
        ["verbose", "trace"], ("True, False", lambda value: isinstance(value, numbers.Integral | np.bool_))
    ),
    "max_leaf_nodes": ("an integer of at least 2", lambda value: _is_integer(value) and value >= 2),
    **dict.fromkeys(["min_samples_split", "min_samples_leaf"], _COUNT_OR_SHARE),
    "max_features": (
        f"'sqrt', 'log2', {_COUNT_OR_SHARE[0]}",
        lambda value: value in ("sqrt", "log2") if isinstance(value, str) else _COUNT_OR_SHARE[1](value),
    ),
    **dict.fromkeys(["alpha", "validation_fraction"], _INSIDE),
    "n_iter_no_change": _COUNT,
    "tol": _PENALTY,
    "device": _one_of("cpu", "cuda"),
    "line_search": _one_of("auto", "leaf", "learner", "none"),
    "algorithm": _one_of("discrete", "real", "gentle", "logit", "SAMME", "SAMME.R"),
}
_LEARNERS = {kind.__name__: kind for kind in (Linear, Spline)}


def check_parameter(name: str, value: Any, may_be_none: bool = False) -> None:
    """`loss` and `estimator` have no rule here, since what they may be depends on the estimator."""
    if name in _RULES and not (may_be_none if value is None else _RULES[name][1](value)):
        raise ValueError(f"{name} must be {_RULES[name][0]}{' or None' * may_be_none}, not {value!r}.")


def choose_loss(loss: Any, kinds: Sequence[type[Loss]], owner: str, alpha: float = 0.9) -> Loss:
    for kind in kinds:
        if type(loss) is kind:
            return loss
        if isinstance(loss, str) and loss == kind.name:
            return kind(alpha) if hasattr(kind, "alpha") else kind()  # type: ignore[call-arg]
    raise ValueError(
        f"loss must be {', '.join(repr(kind.name) for kind in kinds)} for {owner}, not {loss!r}."
    )


def parameters_to_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters as the model file keeps them: None for what only a pickle could hold."""
    fields = {name: _to_json(value) for name, value in parameters.items()} | {"callbacks": None}
    alpha = getattr(parameters.get("loss"), "alpha", None)
    return fields if alpha is None else fields | {"alpha": float(alpha)}


def parameters_from_json(fields: dict[str, Any]) -> dict[str, Any]:
    if learner := fields.get("estimator"):
        return fields | {"estimator": _LEARNERS[learner["class"]](**learner["parameters"])}
    return fields


def _to_json(value: Any) -> Any:
    if isinstance(value, Loss):
        return value.name
    if isinstance(value, Linear | Spline):
        parameters = {name: _to_json(each) for name, each in value.get_params().items()}
        return {"class": "Linear" if isinstance(value, Linear) else "Spline", "parameters": parameters}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float):
        return value
    return [_to_json(item) for item in value] if _is_list(value) and not hasattr(value, "fit") else None


def seed_from(random_state: Any) -> int:
    if _is_integer(random_state):
        return int(random_state)
    return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
