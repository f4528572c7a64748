"""Setting a method going on some rows."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stagewise.boosting.loop import Method, Stage, adapted, boost
from stagewise.boosting.problem import Problem, Task, capped_weights
from stagewise.boosting.resume import replay, resumed_start
from stagewise.boosting.start import best_start
from stagewise.boosting.watchers import traced, with_metrics, with_out_of_bag
from stagewise.learners.base import RowSampler
from stagewise.model.model import Terms
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.rows import Rows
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
    plan: Plan
    start: Array
    stages: Iterator[Stage]
    assemble: Callable[[list[Any]], Terms]
    rows: Rows
    validation: Rows | None


def new_booster(problem: Problem, plan: Plan, seed: int, team: Team, trace: bool) -> Booster:
    task, binning, train, held_out = problem.task, problem.binning, problem.train, problem.validation
    if plan.starts_at_zero and task.has_offset:
        raise ValueError("AdaBoost takes no offset. Use a gradient boosting estimator.")
    if plan.starts_at_zero:
        start = np.zeros(task.outputs)
    else:
        start = best_start(task.loss, train, task.outputs, team)
    if task.previous:
        start = resumed_start(task.previous, start, task)
    rows = problem.home.rows(binning, train, start)
    held_out = held_out and held_out._replace(weights=capped_weights(held_out.weights))
    validation = held_out and problem.home.rows(binning, held_out, start)
    sampler = RowSampler(rows, plan.subsample, seed)
    method = plan.method(Setting(task, sampler, validation, team))
    method = dataclasses.replace(method, loss=adapted(method.loss, rows))
    if task.previous:
        for each in filter(None, (rows, validation)):
            replay(task.previous, each, task, team.threads)
    stages = boost(method, rows, validation, task.first_round)
    if task.metrics and validation:
        stages = with_metrics(stages, validation, task)
    if plan.scores_out_of_bag and plan.subsample < 1:
        stages = with_out_of_bag(stages, method, sampler, task.first_round)
    if trace:
        stages = traced(stages, method, sampler, task, plan.penalties(task))
    return Booster(plan, start, stages, method.learner.assemble, rows, validation)
