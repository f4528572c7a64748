"""One booster that holds out some of its own rows to know when to stop."""

import dataclasses
from collections.abc import Callable

import numpy as np

from stagewise.auto.folds import split_rows, strata
from stagewise.auto.regimes import with_time_share
from stagewise.boosting.booster import Plan
from stagewise.boosting.monitor import Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.problem import Problem
from stagewise.learners.base import random_key


def fit_stopping_early(
    job: Job, plan_for: Callable[[Problem], Plan], stopping: Stopping, share: float
) -> Outcome:
    problem = job.problem
    split = _split(problem, share, job.seed)
    search_job = dataclasses.replace(job, problem=split)
    if problem.boundaries.times is None or problem.boundaries.is_declared:
        return fit_plain(search_job, plan_for(split), stopping)
    # The latest rows matter most to a forecast, and the caller did not ask to leave them out.
    search = fit_plain(with_time_share(search_job, 0.5), plan_for(split), stopping)
    if search.was_stopped:
        return search
    rounds = problem.task.first_round + len(search.run.stages)
    refit = fit_plain(job, plan_for(problem), Stopping(rounds))
    was_cut_short = len(refit.run.stages) < len(search.run.stages)
    return search if was_cut_short else refit._replace(history=search.history)


def _split(problem: Problem, share: float, seed: int) -> Problem:
    everything = problem.train
    classes = strata(problem.task, everything.target)
    masks = split_rows(
        len(everything.target), classes, problem.boundaries, share, random_key("holdout", seed)
    )
    if not all(mask.any() for mask in masks):
        raise ValueError("validation_fraction cannot split so few rows. Change it, or pass X_val.")
    train, validation = (everything.take(np.flatnonzero(mask)) for mask in masks)
    return dataclasses.replace(problem, train=train, validation=validation)
