"""What each parameter may be, the error for an unknown one, and how a model file keeps them."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast, get_args

import numpy as np
from sklearn.base import is_classifier, is_regressor

from stagewise import losses
from stagewise.data.schema import suggestion
from stagewise.estimators.translations import TRANSLATIONS
from stagewise.families import FAMILIES
from stagewise.learners import Linear, Spline
from stagewise.learners.componentwise import Componentwise
from stagewise.losses import Custom, Loss
from stagewise.losses.base import TaskKind
from stagewise.runtime.jit import Function
from stagewise.tree.params import Growth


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
    "max_bin": ("an integer from 2 to 65,535", lambda value: _is_integer(value) and 2 <= value < 2**16),
    **dict.fromkeys(["reg_lambda", "reg_alpha", "gamma", "min_child_weight", "max_delta_step"], _PENALTY),
    **dict.fromkeys(["min_impurity_decrease", "ccp_alpha"], _PENALTY),
    "min_weight_fraction_leaf": (
        "a number from 0 to 0.5",
        lambda value: _is_number(value) and 0 <= value <= 0.5,
    ),
    "criterion": _one_of("friedman_mse", "squared_error"),
    **dict.fromkeys(["subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"], _SHARE),
    **dict.fromkeys(
        ["categorical_features", "text_features"], ("a list of column names or positions", _is_list)
    ),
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
        ["verbose", "trace", "warm_start", "assume_independent"],
        ("True, False", lambda value: isinstance(value, numbers.Integral | np.bool_)),
    ),
    "max_leaf_nodes": ("an integer of at least 2", lambda value: _is_integer(value) and value >= 2),
    **dict.fromkeys(["min_samples_split", "min_samples_leaf"], _COUNT_OR_SHARE),
    "max_features": (
        f"'sqrt', 'log2', {_COUNT_OR_SHARE[0]}",
        lambda value: value in ("sqrt", "log2") if isinstance(value, str) else _COUNT_OR_SHARE[1](value),
    ),
    "validation_fraction": _INSIDE,
    "alpha": (_INSIDE[0], lambda value: all(map(_INSIDE[1], value if _is_list(value) else [value]))),
    "monotone_constraints": (
        "a dict of 1 or -1 by column, a list with one for each column",
        lambda value: isinstance(value, Mapping) or _is_list(value),
    ),
    "interaction_constraints": (
        "a list of lists of columns",
        lambda value: _is_list(value) and all(map(_is_list, value)),
    ),
    "eval_metric": (
        "a name, a function, a list of those",
        lambda value: all(
            isinstance(item, str) or callable(item) for item in (value if _is_list(value) else [value])
        ),
    ),
    "class_weight": (
        "'balanced', a dict of weights above 0 by class",
        lambda value: (
            all(map(_POSITIVE[1], value.values()))
            if isinstance(value, Mapping)
            else _one_of("balanced")[1](value)
        ),
    ),
    "pairs": (
        "an integer of at least 0, or a list of pairs of columns",
        lambda value: (
            (_is_integer(value) and value >= 0)
            or (_is_list(value) and all(_is_list(pair) and len(pair) == 2 for pair in value))
        ),
    ),
    "n_iter_no_change": _COUNT,
    "tol": _PENALTY,
    "effort": _one_of("low", "normal", "high"),
    "device": _one_of("cpu", "cuda"),
    "line_search": _one_of("auto", "leaf", "learner", "none"),
    "algorithm": _one_of("discrete", "real", "gentle", "logit", "SAMME", "SAMME.R"),
}
_LOSSES = {name: getattr(losses, name) for name in losses.__all__ if name not in ("Link", "Loss", "Custom")}
_CLASSES = {"Linear": Linear, "Spline": Spline} | _LOSSES  # whose objects a model file can describe
NAMED_LOSSES: dict[str, type[Loss]] = {kind.name: kind for kind in _LOSSES.values()}


def check_parameter(name: str, value: Any, may_be_none: bool) -> None:
    """`loss` and `estimator` have no rule here, since what they may be depends on the estimator."""
    if name in _RULES and not (may_be_none if value is None else _RULES[name][1](value)):
        raise ValueError(f"{name} must be {_RULES[name][0]}{' or None' * may_be_none}, not {value!r}.")


def check_learner(estimator: Any, kind: str, owner: str) -> None:
    is_kind = is_regressor if kind == "regressor" else is_classifier
    if isinstance(estimator, Componentwise) and kind == "regressor":
        estimator.check()
    elif isinstance(estimator, type):
        raise TypeError(f"estimator must be an instance, not a class: write {estimator.__name__}().")
    elif estimator is not None and not (hasattr(estimator, "__sklearn_tags__") and is_kind(estimator)):
        raise TypeError(
            f"The estimator for {owner} must be a scikit-learn {kind}, and {type(estimator).__name__} is not."
        )


def choose_loss(loss: Any, task: TaskKind, owner: str, alpha: Any) -> Loss:
    """Any loss object that is for this task, or one of ours by its name."""
    takes_custom = task in ("regression", "classification")
    named = {name: kind for name, kind in NAMED_LOSSES.items() if kind.task == task}
    if isinstance(loss, Loss) and (takes_custom if isinstance(loss, Custom) else loss.task == task):
        return loss
    if isinstance(loss, str) and loss in named:
        kind: Any = named[loss]
        return kind(alpha) if alpha is not None and hasattr(kind, "alpha") else kind()
    if isinstance(loss, str) and loss == Custom.name:
        raise ValueError(
            "A model file does not hold the code of your own loss. To fit again, pass it again: "
            "set_params(loss=...)."
        )
    hint = " Wrap a function in sw.losses.Custom." if takes_custom and inspect.isfunction(loss) else ""
    if isinstance(loss, Loss):
        hint = f" That loss is for {loss.task}."
    elif isinstance(loss, type) and issubclass(loss, Loss):
        hint = f" Pass an object of the class: {loss.__name__}()."
    elif task == "regression" and isinstance(loss, str) and loss in FAMILIES:
        hint = (
            f" For that distribution, pass sw.losses.Distribution({loss!r}); on the command line, --family."
        )
    raise ValueError(f"loss must be {', '.join(map(repr, named))} for {owner}, not {loss!r}.{hint}")


def store_parameters(estimator: Any, arguments: Mapping[str, Any]) -> None:
    """Keep each of a constructor's `locals()` unchanged, under its own name, as scikit-learn asks."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


def parameters_to_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters as the model file keeps them: None for what only a pickle could hold."""
    return {name: _to_json(value) for name, value in parameters.items()} | {"callbacks": None}


def parameters_from_json(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _from_json(value) for name, value in fields.items()}


def _to_json(value: Any) -> Any:
    if isinstance(value, Loss) and type(value) not in _LOSSES.values():
        return Custom.name
    for name, kind in _CLASSES.items():
        if isinstance(value, kind):
            fields = {key: _to_json(item) for key, item in vars(value).items() if key != "deltas"}
            return {"class": name, "parameters": fields}
    if isinstance(value, np.generic):
        return _to_json(value.item())
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {"items": _to_json(list(value.items()))}
    if not _is_list(value) or hasattr(value, "fit"):
        return None
    return [_to_json(item) for item in value if not callable(item)]


def _from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return dict(value["items"]) if "items" in value else _CLASSES[value["class"]](**value["parameters"])


def seed_from(random_state: Any) -> int:
    if _is_integer(random_state):
        return int(random_state)
    return int.from_bytes((random_state or np.random.default_rng()).bytes(4))


def _complaint(kind: Any, unknown: str, is_for_fit: bool) -> str:
    parameters = kind._get_param_names()
    arguments = list(inspect.signature(kind.fit).parameters)[1:]
    owner = kind.__name__
    opening = f"{owner}.fit has no argument" if is_for_fit else f"Invalid parameter: {owner} has no"
    translations = [translation for translation in TRANSLATIONS if unknown in translation.names()]
    meant = [unknown, *(translation.ours for translation in translations if translation.ours)]
    advice = next((translation.advice for translation in translations if translation.advice), "")
    ours = next((name for name in meant if name in parameters or name in arguments), None)
    if ours is not None:
        hint = f" Pass {ours!r} to {'fit' if ours in arguments else 'the constructor'}."
    elif meant[1:2] == [unknown]:
        hint = " Other estimators of stagewise take it, but not this one."
        advice = ""
    elif len(meant) > 1:
        return (
            f"{opening} {unknown!r}. In stagewise that is {meant[1]!r}, which this estimator does not take."
        )
    else:
        hint = "" if advice else suggestion(unknown, arguments if is_for_fit else parameters)
    return f"{opening} {unknown!r}.{hint} {advice}".rstrip()


def refuse_unknown(
    kind: type,
    given: Iterable[str],
    known: Mapping[str, Any],
    error: type[Exception],
    is_for_fit: bool = False,
) -> None:
    """Raise, with our name for it, if a name is not among the `known` parameters."""
    is_variadic = (
        getattr(parameter, "kind", None) is inspect.Parameter.VAR_KEYWORD for parameter in known.values()
    )
    unknown = [name for name in given if name not in known]
    if unknown and not any(is_variadic):  # a user's subclass may take any
        raise error(_complaint(kind, unknown[0], is_for_fit))


def suggesting(fit: Function) -> Function:
    """A `fit` whose error for an unknown argument suggests ours."""
    known = inspect.signature(fit).parameters

    @functools.wraps(fit)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        refuse_unknown(type(self), named, known, TypeError, is_for_fit=True)
        return fit(self, *arguments, **named)

    return cast(Function, checked)
