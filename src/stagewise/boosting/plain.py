"""One booster, grown exactly as told."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from stagewise.boosting.monitor import Monitor, Stopping
from stagewise.boosting.problem import Problem
from stagewise.boosting.recipe import Recipe, new_booster
from stagewise.model.model import Model
from stagewise.runtime.team import Team


@dataclasses.dataclass(frozen=True)
class Request:
    """What the caller asked of a fit."""

    given: Mapping[str, Any]  # the fields of a Recipe that were set
    early_stopping_rounds: int | None
    seed: int
    monitor: Monitor


class Outcome(NamedTuple):
    model: Model
    recipe: Recipe
    history: dict[str, list[float]]


def fit_plain(problem: Problem, request: Request, rounds: int, team: Team) -> Outcome:
    recipe = Recipe().obeying(request.given, problem.task.median_weight)
    booster = new_booster(problem, problem.train, problem.validation, recipe, request.seed, team)
    run = request.monitor.run([booster], problem.task, "fit", Stopping(rounds, request.early_stopping_rounds))
    del booster  # its scores and histograms need not outlive it while the model is put together
    return Outcome(run.model(problem.task), recipe, run.history)
