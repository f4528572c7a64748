"""From the parameters of XGBoost or LightGBM to ours, by the table in `estimators/translations.py`."""

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.schema import suggestion
from stagewise.estimators.parameters import check_parameter, seed_from
from stagewise.estimators.translations import RENAMED, TRANSLATIONS, Library, Translation
from stagewise.runtime.warning import warn_caller

_COUNTS = ("max_depth", "max_leaves", "max_bin", "min_samples_leaf", "n_jobs", "random_state")
_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
_FLAGS = {"true": True, "+": True, "false": False, "-": False}
# LightGBM reads these settings' values in any case.
_CASELESS = ("objective", "boosting", "device_type", "tree_learner", "data_sample_strategy", "task")


class Range(NamedTuple):
    """The numbers that a setting may be."""

    description: str
    contains: Callable[[Any], Any]  # for each of an array


POSITIVE = Range("above 0", lambda values: values > 0)
TWEEDIE_POWERS = Range("at least 1 and below 2", lambda values: (values >= 1) & (values < 2))


def at_least(minimum: int) -> Range:
    return Range(f"at least {minimum}", lambda values: values >= minimum)


@functools.cache
def _by_name(library: Library) -> dict[str, Translation]:
    return {
        name: translation for translation in TRANSLATIONS for name in getattr(translation, library).split()
    }


def main_name(library: Library, name: str) -> str:
    translation = _by_name(library).get(name)
    return name if translation is None else getattr(translation, library).split()[0]


def with_main_names(library: Library, params: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set. A main name wins over its aliases; one that is unknown gets a warning."""
    known = _by_name(library)
    settings: dict[str, Any] = {}
    for name, value in params.items():
        main = main_name(library, name)
        if value is None:
            continue
        if name not in known:
            warn_caller(f"The parameter {name!r} is unknown, and is not used.{suggestion(name, list(known))}")
            continue
        value = _in_lightgbm_form(main, _parsed(value)) if library == "lightgbm" else _parsed(value)
        if main in settings and not np.array_equal(settings[main], value):
            kept = value if name == main else settings[main]
            warn_caller(
                f"{main} is set under two of its names, to {settings[main]!r} and {value!r}. It is {kept!r}."
            )
        if name == main or main not in settings:
            settings[main] = value
    return settings


def _parsed(value: Any) -> Any:
    """Both libraries turn every value into text, so they also take text that spells a number or a list."""
    if not isinstance(value, str):
        return value.item() if isinstance(value, np.generic) else value
    if value.lower() in _FLAGS:
        return _FLAGS[value.lower()]
    try:
        parsed = ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return value
    return value if parsed is None else parsed  # "None" names the absence of a metric


def _in_lightgbm_form(name: str, value: Any) -> Any:
    if name in _CASELESS and isinstance(value, str):
        return value.lower()
    if name == "interaction_constraints" and isinstance(value, list) and any(map(np.isscalar, value)):
        return [value]  # the text "[0,1]" is one set
    return value


def _other_names(library: Library, name: str) -> str:
    """A sentence for an error, since the caller may have typed any of them."""
    aliases = getattr(_by_name(library)[name], library).split()[1:]
    return f" It is also named {', '.join(aliases)}." if aliases else ""


def unsupported_values(
    library: Library, settings: Mapping[str, Any], ranges: Mapping[str, Range]
) -> list[str]:
    """A line for each setting that cannot be honoured."""
    lines = []
    for name, value in settings.items():
        translation = _by_name(library)[name]
        if translation.only is not None and not (np.ndim(value) == 0 and value in translation.only):
            advice = translation.advice or "Leave it out."
        elif name in ranges and not _is_within(value, ranges[name]):
            advice = f"It must be {ranges[name].description}."
        else:
            continue
        lines.append(f"{name}={value!r}. {advice}{_other_names(library, name)}")
    return lines


def _is_within(value: Any, allowed: Range) -> bool:
    values = np.asarray(value)
    return values.dtype.kind in "fiub" and bool((np.isfinite(values) & allowed.contains(values)).all())


def refusal(*lines: str) -> ValueError:
    return ValueError("\n  ".join(["stagewise cannot honour these settings:", *lines]))


def warn_of_unused(name: str, objective: str) -> None:
    warn_caller(f"{name} is not used with the objective {objective!r}. Pass a weight for each row instead.")


def refuse_original_callbacks(library: Library, callbacks: Sequence[Any]) -> None:
    """They check for that library's own classes, and raise its own exceptions."""
    for callback in callbacks:
        if type(callback).__module__.partition(".")[0] == library:
            raise TypeError(
                f"The callback {type(callback).__name__} comes from {library} itself. "
                f"Import it from stagewise.compat.{library}.callback instead."
            )


def renamed(library: Library, settings: Mapping[str, Any], width: int) -> dict[str, Any]:
    """Those that our estimators have, under our names. `width` is the table's."""
    parameters = {}
    for translation in RENAMED:
        theirs = getattr(translation, library).partition(" ")[0]
        if translation.ours and theirs in settings:
            value = _in_our_form(translation.ours, settings[theirs], width)
            try:
                check_parameter(translation.ours, value, may_be_none=True)
            except ValueError as error:
                message = str(error).replace(translation.ours, theirs, 1)
                raise ValueError(message + _other_names(library, theirs)) from None
            parameters[translation.ours] = value
    return parameters


def _in_our_form(name: str, value: Any, width: int) -> Any:
    if name in _CONSTRAINTS:
        if not len(value):
            return None
        is_list_of_signs = name == "monotone_constraints" and not isinstance(value, Mapping)
        return [*value, *[0] * (width - len(value))] if is_list_of_signs else value
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return seed_from(value)
    if name not in _COUNTS or not isinstance(value, int | float) or value != int(value):
        return value
    if name == "random_state":
        return int(value) % 2**32
    return int(value) if value > 0 else None  # which is no limit, or all the processors
