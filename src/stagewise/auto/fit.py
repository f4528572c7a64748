"""The automatic fit: hold out, stop early, refit on all rows."""

import math

import numpy as np

from stagewise.auto.calibration import balancing_shifts, quantile_shifts
from stagewise.auto.folds import holdouts, strata
from stagewise.boosting.booster import Plan, new_booster
from stagewise.boosting.monitor import Run, Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.problem import Problem
from stagewise.boosting.recipe import Recipe
from stagewise.losses import Quantile

_MOST_ROUNDS = 10_000
_TOLERANCE = 1e-4


def default_recipe(problem: Problem) -> Recipe:
    """More rows bear larger trees and, to keep the wait short, longer steps."""
    rows, outputs = len(problem.train.target), problem.task.outputs
    return Recipe(
        learning_rate=0.1 if rows * outputs >= 10_000 else 0.05,
        growth="leafwise",
        max_depth=None,
        max_leaves=12 if rows < 3_000 else 31 if rows < 100_000 else 63,
        # Many classes have small Hessians, which a large penalty would stall.
        reg_lambda=1.0 if problem.task.link == "softmax" else 3.0,
        subsample=0.8,
        colsample_bynode=0.5,
    )


def fit_automatic(job: Job, plan: Plan, patience: int | None) -> Outcome:
    problem, task, everything = job.problem, job.problem.task, job.problem.train
    patience = patience or max(20, min(math.ceil(3 / plan.learning_rate), 500))
    stopping = Stopping(_MOST_ROUNDS, patience, _TOLERANCE, keeps_scores=True)
    if problem.validation is not None:  # nothing more needs holding out, so nothing needs refitting
        search = fit_plain(job, plan, stopping, "search").run
        return _calibrated(search, search, job)

    splits = holdouts(len(everything.target), strata(problem), problem.boundaries, job.seed)
    if not splits:  # one row, or one to a class: there is nothing to validate on
        return fit_plain(job, plan, Stopping(100))
    boosters = [
        new_booster(problem, everything.take(train), everything.take(held_out), plan, job.seed, job.team)
        for train, held_out in splits
    ]
    growth = len(everything.target) / len(splits[0][0])
    time_share = len(splits) / (len(splits) + growth**2)
    search = job.monitor.run(boosters, task, "search", stopping._replace(time_share=time_share))
    del boosters

    rounds = round(len(search.stages) * math.sqrt(growth))  # more rows bear more rounds
    refit = fit_plain(job, plan, Stopping(rounds, keeps_scores=True), "refit").run
    # A refit that was cut short has learnt less than the search did.
    outcome = _calibrated(refit if len(refit.stages) >= 0.9 * len(search.stages) else search, search, job)
    rows = np.concatenate([held_out for _, held_out in splits])
    scores = np.concatenate([scores.T for _, scores in search.held_out])[rows.argsort()] + outcome.run.shift
    return outcome._replace(
        held_out=(np.isin(np.arange(len(everything.target)), rows), task.predicting_scale(scores))
    )


def _calibrated(final: Run, search: Run, job: Job) -> Outcome:
    if isinstance(loss := job.problem.task.loss, Quantile):
        final.shift = quantile_shifts(loss.levels, search.held_out)
    elif job.problem.task.link == "exp":
        final.shift = balancing_shifts(loss, *final.fitted, job.team)
    return Outcome(final, search.history)
