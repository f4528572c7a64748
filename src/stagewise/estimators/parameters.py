"""What each parameter may be."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

import numpy as np

from stagewise.boosting.recipe import Recipe
from stagewise.tree.settings import Growth

MOST_BINS = 255  # for values; gaps have one more


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str | Mapping)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


_Rule = tuple[str, Callable[[Any], bool]]
_COUNT: _Rule = ("an integer of at least 1", lambda value: _is_integer(value) and value >= 1)
_POSITIVE: _Rule = ("a number above 0", lambda value: _is_number(value) and value > 0)
_PENALTY: _Rule = ("a number of at least 0", lambda value: _is_number(value) and value >= 0)
_SHARE: _Rule = ("a number above 0 and at most 1", lambda value: _is_number(value) and 0 < value <= 1)
_RULES: dict[str, _Rule] = {
    "n_estimators": _COUNT,
    "learning_rate": _POSITIVE,
    "growth": (
        ", ".join(map(repr, get_args(Growth))),
        lambda value: isinstance(value, str) and value in get_args(Growth),
    ),
    "max_depth": ("an integer of at least 1, 'auto'", lambda value: _is_auto(value) or _COUNT[1](value)),
    "max_leaves": (
        "an integer of at least 2, 'auto'",
        lambda value: _is_auto(value) or (_is_integer(value) and value >= 2),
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
    "verbose": ("True, False", lambda value: isinstance(value, numbers.Integral | np.bool_)),
}


def check_parameter(name: str, value: Any) -> None:
    expected, holds = _RULES[name]
    if value is not None and not holds(value):
        raise ValueError(f"{name} must be {expected} or None, not {value!r}.")


def check_parameters(parameters: Mapping[str, Any], has_validation: bool) -> None:
    for name in _RULES:
        check_parameter(name, parameters[name])
    if parameters["early_stopping_rounds"] and parameters["n_estimators"] and not has_validation:
        raise ValueError(
            "early_stopping_rounds needs rows to validate on: pass X_val and y_val to fit, "
            "or leave n_estimators as None to have some held out."
        )
    given = given_recipe(parameters)
    if (
        given.get("growth") == "symmetric"
        and given.get("max_depth", 1) is None
        and not given.get("max_leaves")
    ):
        raise ValueError("growth='symmetric' needs a limit: set max_depth or max_leaves.")


def given_recipe(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's fields that the caller set. For the two limits, None is a setting: no limit."""
    given: dict[str, Any] = {}
    for field in dataclasses.fields(Recipe):
        value = parameters[field.name]
        if field.name in ("max_depth", "max_leaves"):
            if not _is_auto(value):
                given[field.name] = None if value is None else int(value)
        elif value is not None:
            given[field.name] = str(value) if field.name == "growth" else float(value)
    return given


def seed_from(random_state: Any) -> int:
    if _is_integer(random_state):
        return int(random_state)
    return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
