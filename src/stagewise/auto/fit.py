"""The automatic fit: hold out, stop early, refit on all rows."""

import math

from stagewise.auto.folds import holdouts
from stagewise.boosting.monitor import Stopping
from stagewise.boosting.plain import Outcome, Request, fit_plain
from stagewise.boosting.problem import Problem
from stagewise.boosting.recipe import Recipe, new_booster
from stagewise.runtime.team import Team

_MOST_ROUNDS = 10_000
_TOLERANCE = 1e-4


def default_recipe(rows: int, outputs: int) -> Recipe:
    """More rows bear larger trees and, to keep the wait short, longer steps."""
    return Recipe(
        learning_rate=0.1 if rows * outputs >= 10_000 else 0.05,
        growth="leafwise",
        max_depth=None,
        max_leaves=12 if rows < 3_000 else 31 if rows < 100_000 else 63,
        reg_lambda=3.0
        if outputs == 1
        else 1.0,  # many classes have small Hessians, which a large penalty would stall
        subsample=0.8,
        colsample_bynode=0.5,
    )


def fit_automatic(problem: Problem, request: Request, team: Team) -> Outcome:
    task, everything, monitor = problem.task, problem.train, request.monitor
    rows = len(everything.target)
    recipe = default_recipe(rows, task.outputs).obeying(request.given, task.median_weight)
    patience = request.early_stopping_rounds or max(20, min(math.ceil(3 / recipe.learning_rate), 500))

    if problem.validation is not None:  # nothing more needs holding out, so nothing needs refitting
        booster = new_booster(problem, everything, problem.validation, recipe, request.seed, team)
        run = monitor.run([booster], task, "search", Stopping(_MOST_ROUNDS, patience, _TOLERANCE))
        return Outcome(run.model(task), recipe, run.history)

    splits = holdouts(rows, None if task.classes is None else everything.target, request.seed)
    if not splits:  # one row, or one to a class: there is nothing to validate on
        return fit_plain(problem, request, 100, team)
    boosters = [
        new_booster(problem, everything.take(train), everything.take(held_out), recipe, request.seed, team)
        for train, held_out in splits
    ]
    growth = rows / len(splits[0][0])
    time_share = len(splits) / (len(splits) + growth**2)
    search = monitor.run(boosters, task, "search", Stopping(_MOST_ROUNDS, patience, _TOLERANCE, time_share))
    del boosters

    rounds = round(len(search.terms) * math.sqrt(growth))  # more rows bear more rounds
    refit = monitor.run(
        [new_booster(problem, everything, None, recipe, request.seed, team)], task, "refit", Stopping(rounds)
    )
    # A refit that was cut short has learnt less than the search did.
    better = refit if len(refit.terms) >= 0.9 * len(search.terms) else search
    return Outcome(better.model(task), recipe, search.history)
