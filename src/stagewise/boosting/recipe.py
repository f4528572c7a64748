"""The parameters of one plain booster, in the caller's units, and the booster that they make."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from stagewise.boosting.loop import Method, Stage, boost
from stagewise.boosting.problem import Problem, Sample, Task, capped_weights
from stagewise.boosting.steps import newton_step
from stagewise.learners.trees import TreeLearner
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.rows import LocalRows
from stagewise.tree.settings import Growth, TreeSettings

_DEPTH, _LEAVES = 6, 31


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults are a plain booster's, for weights whose median is 1."""

    learning_rate: float = 0.1
    growth: Growth = "depthwise"
    max_depth: int | None = _DEPTH
    max_leaves: int | None = None
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 0.1
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0

    def obeying(self, given: Mapping[str, Any], median_weight: float) -> Self:
        """These defaults, overridden by what the caller set."""
        defaults = {name: getattr(self, name) * median_weight for name in ("reg_lambda", "min_child_weight")}
        return dataclasses.replace(self, **{**defaults, **self._shape_for(given), **given})

    def _shape_for(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A limit that the caller left unset must not get in the way of one that was set."""
        if given.keys().isdisjoint({"growth", "max_depth", "max_leaves"}):
            return {}
        has_leaves = given.get("max_leaves") is not None
        growth = given.get("growth", "leafwise" if has_leaves else "depthwise")
        if growth == "leafwise":
            return {"growth": growth, "max_depth": None, "max_leaves": self.max_leaves or _LEAVES}
        return {"growth": growth, "max_depth": None if has_leaves else _DEPTH, "max_leaves": None}

    def tree_settings(self, task: Task) -> TreeSettings:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(TreeSettings)}
        with np.errstate(over="ignore"):  # an infinite penalty forbids what a huge one would
            for name, power in {"reg_lambda": 0, "min_child_weight": 0, "reg_alpha": 1, "gamma": 2}.items():
                fields[name] = float(
                    np.ldexp(fields[name] / task.median_weight, -power * task.scale.exponent)
                )
        return TreeSettings(**fields)


class Booster(NamedTuple):
    start: Array
    stages: Iterator[Stage]


def new_booster(
    problem: Problem, train: Sample, held_out: Sample | None, recipe: Recipe, seed: int, team: Team
) -> Booster:
    task, binning = problem.task, problem.binning
    rows = LocalRows(binning, *train, team)
    validation = held_out and LocalRows(
        binning, held_out.binned, held_out.target, capped_weights(held_out.weights), team
    )
    learner = TreeLearner(rows, recipe.tree_settings(task), seed, team)
    start = rows.start(task.loss, task.outputs)
    return Booster(
        start, boost(Method(task.loss, learner, newton_step, recipe.learning_rate), start, rows, validation)
    )
