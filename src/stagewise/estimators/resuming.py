"""What `warm_start` can add rounds to."""

import math
from collections.abc import Mapping
from typing import Any

from stagewise.boosting.task import Task
from stagewise.data.table import Table
from stagewise.families import family_of
from stagewise.features.base import TextTransform
from stagewise.learners.componentwise import Componentwise
from stagewise.model.curves import Curves
from stagewise.model.editing import with_categories
from stagewise.model.estimators import EstimatorTerms
from stagewise.model.forest import Forest
from stagewise.model.model import FitInfo, Model
from stagewise.runtime.warning import warn_caller


def check_resumable(model: Model, n_estimators: int | None) -> None:
    if model.info.maker:
        raise ValueError(
            f"This model is {model.info.maker}'s, so only that library can add rounds to it. "
            "Set warm_start=False to fit a new one."
        )
    candidates = (model.info.search or {}).get("candidates", ())
    has_formulas = not all(isinstance(transform, TextTransform) for transform in model.transforms)
    if candidates and family_of(model.link):
        raise ValueError(
            "The automatic fit of a distribution has two stages, so it has no next round. For a model that "
            "can resume, fit with n_estimators set."
        )
    if has_formulas or len(candidates) > 1 or len(getattr(model.terms, "vectors", ())):
        raise ValueError(
            "This model is a blend of boosters, so it has no next round. For one that can resume, "
            "fit with n_estimators set, or with effort='low'."
        )
    if n_estimators is None or n_estimators < model.rounds:
        raise ValueError(
            f"With warm_start=True, n_estimators is the total number of rounds. The model has "
            f"{model.rounds}, so set n_estimators to at least that, not {n_estimators}."
        )


def check_same_rows(model: Model, info: FitInfo) -> None:
    """For a warm start with no rounds left. Rows in shards or on a GPU have no fingerprint."""
    problem = f"The model already has {model.rounds} rounds, so warm_start can learn nothing from these rows."
    advice = "Raise n_estimators, or set warm_start=False."
    if model.info.fingerprint is None or info.fingerprint is None:
        warn_caller(f"{problem} {advice}")
    elif not model.info.fingerprint.items() <= info.fingerprint.items():
        raise ValueError(f"{problem} They are not the ones that it was fitted to. {advice}")


def check_same_kind(model: Model, task: Task, learner: Any) -> None:
    adds_trees = learner is None and isinstance(model.terms, Forest)
    adds_curves = isinstance(learner, Componentwise) and isinstance(model.terms, Curves)
    if not (adds_trees or adds_curves):
        raise ValueError(
            "warm_start adds trees to trees, or lines and splines to those; it cannot change the learner "
            "or resume another library's. Set warm_start=False."
        )
    if (model.link, model.n_outputs) != (task.link, task.n_outputs):
        raise ValueError(
            "warm_start needs a loss and a y that give the same kind of prediction as the model has. "
            "Restore them, or set warm_start=False."
        )
    if model.needs_offset != task.has_offset:
        had = "with" if model.needs_offset else "without"
        raise ValueError(f"The model was fitted {had} an offset, so warm_start must be too.")


def with_new_categories(model: Model, table: Table) -> Model:
    """The model, able to learn the categories that it lacks and the table has more than one row of."""
    new_categories = {} if isinstance(model.terms, EstimatorTerms) else model.schema.unknown_levels(table)
    return with_categories(model, new_categories) if new_categories else model


def info_after(model: Model, info: FitInfo) -> FitInfo:
    """Of a fit that resumed the model. Earlier rounds that lack a figure have NaN."""

    def joined(
        earlier: Mapping[str, list[float]], later: Mapping[str, list[float]]
    ) -> dict[str, list[float]]:
        padding = [math.nan] * model.rounds
        return {
            name: [*earlier.get(name, []), *padding][: model.rounds] + figures
            for name, figures in later.items()
        }

    return info._replace(
        history=joined(model.info.history, info.history),
        by_round=joined(model.info.by_round, info.by_round),
        has_text_names=model.info.has_text_names,
        roles=info.roles or model.info.roles,
    )
