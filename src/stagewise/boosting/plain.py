"""One booster, grown exactly as told."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.booster import Plan, new_booster
from stagewise.boosting.monitor import Monitor, Run, Scored, Stopping
from stagewise.boosting.problem import Problem
from stagewise.boosting.progress import Progress
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team


@dataclasses.dataclass(frozen=True)
class Job:
    """A problem, and what the caller asked of every booster that is fitted to it."""

    problem: Problem
    seed: int
    trace: bool
    monitor: Monitor
    team: Team


class Outcome(NamedTuple):
    run: Run  # of a blend, its heaviest member's
    history: dict[str, list[float]]
    model: Model | None = None  # if it is not just the run's
    # A mask of the training rows that an automatic fit held out, and their [row, output] scores then.
    held_out: tuple[Array, Array | None] = (np.zeros(0, bool), None)
    scored: Scored | None = None  # the most honest scores that it has for the training rows
    search: dict[str, Any] | None = None  # what it tried and kept
    diagnostics: Sequence[dict[str, Any]] = ()  # what it noticed about the rows
    was_stopped: bool = False  # by a callback


def fit_plain(job: Job, plan: Plan, stopping: Stopping) -> Outcome:
    task, monitor = job.problem.task, job.monitor
    booster = new_booster(job.problem, plan, job.seed, job.team, job.trace)
    rounds = stopping.rounds - task.first_round
    with Progress(monitor.verbose, monitor.began, rounds, counts_rounds=True) as progress:
        run = monitor.run([booster], task, "fit", stopping, progress)
    return Outcome(run, run.history, was_stopped=run.was_stopped)
