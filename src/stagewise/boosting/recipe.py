"""Newton trees: the parameters of one plain booster, in the caller's units."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from stagewise.boosting.booster import Plan, Setting
from stagewise.boosting.loop import Method
from stagewise.boosting.problem import Task
from stagewise.boosting.steps import newton_step
from stagewise.learners.trees import TreeLearner
from stagewise.tree.settings import Growth, TreeSettings

_DEPTH, _LEAVES = 6, 31
SHAPE = ("growth", "max_depth", "max_leaves")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(Plan):
    """The defaults are a plain booster's, for weights whose median is 1 and Hessians with no units."""

    growth: Growth = "depthwise"
    max_depth: int | None = _DEPTH
    max_leaves: int | None = None
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 0.1
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0

    def obeying(self, given: Mapping[str, Any], task: Task) -> Self:
        """These defaults, overridden by what the caller set."""
        unit = task.median_weight * task.curvature
        defaults = {name: getattr(self, name) * unit for name in ("reg_lambda", "min_child_weight")}
        return dataclasses.replace(self, **{**defaults, **self._shape_for(given), **given})

    def _shape_for(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A limit that the caller left unset must not get in the way of one that was set."""
        if given.keys().isdisjoint(SHAPE):
            return {}
        has_leaves = given.get("max_leaves") is not None
        growth = given.get("growth", "leafwise" if has_leaves else "depthwise")
        if growth == "leafwise":
            return {"growth": growth, "max_depth": None, "max_leaves": self.max_leaves or _LEAVES}
        return {"growth": growth, "max_depth": None if has_leaves else _DEPTH, "max_leaves": None}

    def penalties(self, task: Task) -> TreeSettings:
        fields = {name: value for name, value in vars(self).items() if name in TreeSettings.__annotations__}
        with np.errstate(over="ignore"):  # an infinite penalty forbids what a huge one would
            for name, power in {"reg_lambda": 0, "min_child_weight": 0, "reg_alpha": 1, "gamma": 2}.items():
                relative = fields[name] / task.median_weight
                fields[name] = float(np.ldexp(relative, -power * task.scale.exponent))
        return TreeSettings(**fields, constraints=task.constraints)

    def method(self, setting: Setting) -> Method:
        task = setting.task
        learner = TreeLearner(
            setting.sampler, self.penalties(task), "newton" if task.loss.has_newton_step else "reweighted"
        )
        return Method(task.loss.for_newton_trees(), learner, newton_step, self.learning_rate, task.outputs)
