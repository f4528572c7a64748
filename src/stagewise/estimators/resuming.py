"""What `warm_start` can add rounds to."""

from typing import Any

from stagewise.boosting.problem import Task
from stagewise.data.table import Table
from stagewise.estimators.facts import Facts
from stagewise.learners.componentwise import Componentwise
from stagewise.model.curves import Curves
from stagewise.model.foreign import Foreign
from stagewise.model.forest import Forest
from stagewise.model.levels import with_levels
from stagewise.model.model import Model
from stagewise.runtime.warning import warn_caller


def check_resumable(model: Model, facts: Facts, n_estimators: int | None) -> None:
    if facts.maker:
        raise ValueError(
            f"This model is {facts.maker}'s, so only that library can add rounds to it. "
            "Set warm_start=False to fit a new one."
        )
    candidates = (facts.search or {}).get("candidates", ())
    if model.derived or len(candidates) > 1 or len(getattr(model.terms, "vectors", ())):
        raise ValueError(
            "This model is a blend of boosters, so it has no next round. For one that can resume, "
            "fit with n_estimators set, or with effort='low'."
        )
    if n_estimators is None or n_estimators < model.rounds:
        raise ValueError(
            f"With warm_start=True, n_estimators is the total number of rounds. The model has "
            f"{model.rounds}, so it must be at least that, not {n_estimators}."
        )


def check_same_rows(earlier: dict[str, Any] | None, latest: dict[str, Any] | None, rounds: int) -> None:
    """For a warm start with no rounds left, from the fingerprints. Rows in shards or on a GPU have none."""
    problem = f"The model already has {rounds} rounds, so warm_start can learn nothing from these rows."
    advice = "Raise n_estimators, or set warm_start=False."
    if earlier is None or latest is None:
        warn_caller(f"{problem} {advice}")
    elif not earlier.items() <= latest.items():
        raise ValueError(f"{problem} They are not the ones that it was fitted to. {advice}")


def with_new_levels(model: Model, table: Table) -> Model:
    """The model, able to learn the levels that it lacks and the table has more than one row of."""
    if isinstance(model.terms, Foreign):
        return model
    new_levels = model.schema.unknown_levels(table)
    return with_levels(model, new_levels) if new_levels else model


def check_same_kind(previous: Model, task: Task, learner: Any) -> None:
    adds_trees = learner is None and isinstance(previous.terms, Forest)
    adds_curves = isinstance(learner, Componentwise) and isinstance(previous.terms, Curves)
    if not (adds_trees or adds_curves):
        raise ValueError(
            "warm_start adds trees to trees, or lines and splines to those; it cannot change the learner "
            "or resume another library's. Set warm_start=False."
        )
    if (previous.link, len(previous.start)) != (task.link, task.outputs):
        raise ValueError(
            "warm_start needs a loss and a y that give the same kind of prediction as the model has. "
            "Restore them, or set warm_start=False."
        )
    if previous.needs_offset != task.has_offset:
        had = "with" if previous.needs_offset else "without"
        raise ValueError(f"The model was fitted {had} an offset, so warm_start must be too.")
