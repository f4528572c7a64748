"""One booster, grown exactly as told."""

import dataclasses
from typing import NamedTuple

import numpy as np

from stagewise.boosting.booster import Plan, new_booster
from stagewise.boosting.monitor import Monitor, Phase, Run, Stopping
from stagewise.boosting.problem import Problem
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
    run: Run
    history: dict[str, list[float]]
    # A mask of the training rows that an automatic fit held out, and their [row, output] scores then.
    held_out: tuple[Array, Array | None] = (np.zeros(0, bool), None)


def fit_plain(job: Job, plan: Plan, stopping: Stopping, phase: Phase = "fit") -> Outcome:
    problem = job.problem
    booster = new_booster(problem, problem.train, problem.validation, plan, job.seed, job.team, job.trace)
    run = job.monitor.run([booster], problem.task, phase, stopping)
    return Outcome(run, run.history)
