"""One booster that holds out some of its own rows to know when to stop."""

import dataclasses
from collections.abc import Callable

import numpy as np

from stagewise.auto.folds import split_rows, strata
from stagewise.auto.regimes import allows_gate, structure_of, with_time_share
from stagewise.boosting.booster import Plan
from stagewise.boosting.monitor import Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.problem import Boundaries, Problem
from stagewise.learners.base import random_key
from stagewise.model.gates import KnownValues, gated_after
from stagewise.structure.diagnostics import structure_diagnostics


def fit_stopping_early(
    job: Job, plan_for: Callable[[Problem], Plan], stopping: Stopping, share: float, keeps_table: bool
) -> Outcome:
    """Each regime has its own best round. The rounds after it are gated, and serve only the later regimes."""
    structure = structure_of(job)
    problem = job.problem if keeps_table else job.problem.without_table()
    plan = plan_for(problem)
    regimes = structure.regimes(
        lambda gate: not problem.task.previous and allows_gate(job, plan, False, gate)
    )
    # The latest rows matter most to a forecast, so unless the caller set them aside, they are learnt too.
    refits = regimes[-1].boundaries.times is not None and not problem.boundaries.is_declared

    outcomes = []
    for number, regime in enumerate(regimes, 1):
        split = _split(problem, regime.boundaries, share, job.seed)
        search = with_time_share(dataclasses.replace(job, problem=split), number / (len(regimes) + refits))
        outcomes.append(fit_plain(search, plan_for(split), stopping))
    outcome = outcomes[-1]
    if refits:
        rounds = problem.task.first_round + len(outcome.run.stages)
        refit = fit_plain(dataclasses.replace(job, problem=problem), plan, Stopping(rounds))
        outcome = refit._replace(history=outcome.history)

    model = outcome.run.model(problem.task)
    for regime, earlier in zip(regimes[:-1], outcomes, strict=False):
        assert regime.gate is not None and not isinstance(regime.gate, KnownValues)
        model = gated_after(model, len(earlier.run.stages), regime.gate)
    return outcome._replace(
        model=model, diagnostics=structure_diagnostics(problem.task, problem.train.target, structure, regimes)
    )


def _split(problem: Problem, boundaries: Boundaries, share: float, seed: int) -> Problem:
    everything = problem.train
    masks = split_rows(
        len(everything.target),
        strata(problem.task, everything.target),
        boundaries,
        share,
        random_key("holdout", seed),
    )
    if not all(mask.any() for mask in masks):
        raise ValueError("validation_fraction cannot split so few rows. Change it, or pass X_val.")
    train, validation = (everything.take(np.flatnonzero(mask)) for mask in masks)
    return dataclasses.replace(problem, train=train, validation=validation)
