"""The automatic fit: hold out, stop early, refit on all rows."""

import math
from collections.abc import Mapping
from typing import Any

from stagewise.auto.folds import holdouts
from stagewise.boosting.booster import new_booster
from stagewise.boosting.monitor import Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.recipe import Recipe

_MOST_ROUNDS = 10_000
_TOLERANCE = 1e-4


def default_recipe(rows: int, outputs: int) -> Recipe:
    """More rows bear larger trees and, to keep the wait short, longer steps."""
    return Recipe(
        learning_rate=0.1 if rows * outputs >= 10_000 else 0.05,
        growth="leafwise",
        max_depth=None,
        max_leaves=12 if rows < 3_000 else 31 if rows < 100_000 else 63,
        # Many classes have small Hessians, which a large penalty would stall.
        reg_lambda=3.0 if outputs == 1 else 1.0,
        subsample=0.8,
        colsample_bynode=0.5,
    )


def fit_automatic(job: Job, given: Mapping[str, Any], patience: int | None) -> Outcome:
    problem, task, everything = job.problem, job.problem.task, job.problem.train
    rows = len(everything.target)
    recipe = default_recipe(rows, task.outputs).obeying(given, task.median_weight)
    patience = patience or max(20, min(math.ceil(3 / recipe.learning_rate), 500))
    if problem.validation is not None:  # nothing more needs holding out, so nothing needs refitting
        return fit_plain(job, recipe, Stopping(_MOST_ROUNDS, patience, _TOLERANCE), "search")

    splits = holdouts(rows, None if task.classes is None else everything.target, job.seed)
    if not splits:  # one row, or one to a class: there is nothing to validate on
        return fit_plain(job, recipe, Stopping(100))
    boosters = [
        new_booster(problem, everything.take(train), everything.take(held_out), recipe, job.seed, job.team)
        for train, held_out in splits
    ]
    growth = rows / len(splits[0][0])
    time_share = len(splits) / (len(splits) + growth**2)
    search = job.monitor.run(
        boosters, task, "search", Stopping(_MOST_ROUNDS, patience, _TOLERANCE, time_share)
    )
    del boosters

    rounds = round(len(search.stages) * math.sqrt(growth))  # more rows bear more rounds
    refit = fit_plain(job, recipe, Stopping(rounds), "refit").run
    # A refit that was cut short has learnt less than the search did.
    return Outcome(refit if len(refit.stages) >= 0.9 * len(search.stages) else search, recipe, search.history)
