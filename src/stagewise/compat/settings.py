"""From a maker's parameters to ours, by the table in `estimators/translations.py`."""

import ast
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stagewise.data.schema import suggestion
from stagewise.estimators.parameters import check_parameter, seed_from
from stagewise.estimators.translations import RENAMED, TRANSLATIONS, Library, Translation
from stagewise.runtime.warning import warn_caller

_COUNTS = ("max_depth", "max_leaves", "max_bin", "min_samples_leaf", "n_jobs", "random_state")
_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
_FLAGS = {"true": True, "+": True, "false": False, "-": False}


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
        value = _parsed(value)
        if main in settings and not np.array_equal(settings[main], value):
            kept = value if name == main else settings[main]
            warn_caller(
                f"{main} is set under two of its names, to {settings[main]!r} and {value!r}. It is {kept!r}."
            )
        if name == main or main not in settings:
            settings[main] = value
    return settings


def _parsed(value: Any) -> Any:
    """Both makers turn every value into text, so they also take text that spells a number or a list."""
    if not isinstance(value, str):
        return value.item() if isinstance(value, np.generic) else value
    if value.lower() in _FLAGS:
        return _FLAGS[value.lower()]
    try:
        parsed = ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return value
    return value if parsed is None else parsed  # "None" names the absence of a metric


def unsupported_values(library: Library, settings: Mapping[str, Any]) -> list[str]:
    """A line for each setting that cannot be honoured."""
    lines = []
    for name, value in settings.items():
        translation = _by_name(library)[name]
        if translation.only is not None and not (np.ndim(value) == 0 and value in translation.only):
            lines.append(f"{name}={value!r}. {translation.advice or 'Leave it out.'}")
    return lines


def refuse(lines: Sequence[str]) -> None:
    if lines:
        raise ValueError("\n  ".join(["stagewise cannot honour these settings:", *lines]))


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
                raise ValueError(str(error).replace(translation.ours, theirs, 1)) from None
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
