"""Setting a method going on some rows."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stagewise.boosting.loop import Method, Stage, boost
from stagewise.boosting.problem import Problem, Sample, Task, capped_weights
from stagewise.boosting.watchers import traced, with_out_of_bag
from stagewise.learners.base import RowSampler
from stagewise.model.model import Terms
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.settings import TreeSettings


class Setting(NamedTuple):
    """What a method is prepared for."""

    task: Task
    sampler: RowSampler
    validation: Any  # of the same kind as the sampler's rows, or None
    team: Team


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """A kind of boosting and its parameters, in the caller's units."""

    learning_rate: float = 0.1
    subsample: float = 1.0

    starts_at_zero: ClassVar[bool] = False
    scores_out_of_bag: ClassVar[bool] = False

    def method(self, setting: Setting) -> Method:
        raise NotImplementedError

    def penalties(self, task: Task) -> TreeSettings | None:
        """The settings whose penalties count in the objective."""
        return None


class Booster(NamedTuple):
    start: Array
    stages: Iterator[Stage]
    assemble: Callable[[list[Any]], Terms]


def new_booster(
    problem: Problem,
    train: Sample,
    held_out: Sample | None,
    plan: Plan,
    seed: int,
    team: Team,
    trace: bool = False,
) -> Booster:
    task, binning = problem.task, problem.binning
    start = (
        np.zeros(task.outputs)
        if plan.starts_at_zero
        else task.loss.best_constant(train.target, train.weights, task.outputs)
    )
    rows = problem.home.rows(binning, train, start)
    validation = held_out and problem.home.rows(
        binning, held_out._replace(weights=capped_weights(held_out.weights)), start
    )
    sampler = RowSampler(rows, plan.subsample, seed)
    method = plan.method(Setting(task, sampler, validation, team))
    stages = boost(method, rows, validation)
    if plan.scores_out_of_bag and plan.subsample < 1:
        stages = with_out_of_bag(stages, method, sampler)
    if trace:
        stages = traced(stages, method, sampler, task, plan.penalties(task))
    return Booster(start, stages, method.learner.assemble)
