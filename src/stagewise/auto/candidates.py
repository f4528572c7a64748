"""The boosters that the automatic fit tries. They are unlike on purpose: that is what a blend gains from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from stagewise.boosting.booster import Plan, Setting
from stagewise.boosting.loop import Method
from stagewise.boosting.problem import Problem
from stagewise.boosting.recipe import Recipe
from stagewise.boosting.steps import fixed_step
from stagewise.learners.shared_trees import SharedTreeLearner

_FEWER_KINDS = ("Calendar", "Arithmetic", "Lookup", "Projection")
_EVERY_KIND = (*_FEWER_KINDS, "Combination")
_MANY_ROWS = 200_000
_MOST_SYMMETRIC_CELLS = 2**18  # a symmetric tree holds a whole level's histograms
ROWS_FOR_ONE = 2_000_000  # from here the fit needs only sums of the rows, so that a cluster can match it


def is_vast(rows: int) -> bool:
    return rows >= ROWS_FOR_ONE


def grows_stumps(plan: Plan) -> bool:
    """Stumps ask for a model in which no two columns interact."""
    trees = getattr(plan, "trees", plan)
    return getattr(trees, "max_depth", None) == 1 or getattr(trees, "max_leaves", None) == 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variant(Recipe):
    random_cuts: bool = False  # each number offers one cut, at a random quantile of the node's rows
    shared_trees: bool = False  # one tree serves all the classes

    def method(self, setting: Setting) -> Method:
        if not self.shared_trees:
            return super().method(setting)
        learner = SharedTreeLearner(setting.sampler, self.penalties(setting.task), setting.task.outputs)
        return Method(setting.task.loss, learner, fixed_step, self.learning_rate, 1)


class Candidate(NamedTuple):
    name: str
    plan: Plan
    derived: tuple[str, ...] = ()  # the kinds of derived column that it sees
    pace: int | None = None  # about how many rounds it should take, unless the caller set the rate

    def paced(self, scout_rate: float, scout_rounds: int) -> "Candidate":
        """Small steps are worth their cost where few are needed."""
        if self.pace is None:
            return self
        rate = scout_rate * min(1.5, max(0.3, round(scout_rounds / self.pace, 1)))
        return self._replace(plan=dataclasses.replace(self.plan, learning_rate=round(rate, 6)))


def candidates(problem: Problem, given: Mapping[str, Any], effort: str) -> list[Candidate]:
    """The first is the scout. What the caller set overrides them all."""
    task, rows = problem.task, len(problem.train.target)
    # More rows bear larger trees and, to keep the wait short, longer steps.
    leaves = 12 if rows < 3_000 else 31 if rows < 100_000 else 63
    usual: dict[str, Any] = {"growth": "leafwise", "max_depth": None, "max_leaves": leaves}
    usual |= {"learning_rate": 0.1 if rows * task.outputs >= 10_000 else 0.05, "subsample": 0.8}
    # Many classes have small Hessians, which a large penalty would stall.
    usual |= {"reg_lambda": 1.0 if task.link == "softmax" else 3.0, "colsample_bynode": 0.5}
    if effort == "low":
        return [Candidate("leafwise", Recipe(**usual).obeying(given, task))]
    if task.link == "softmax":
        usual |= {"shared_trees": True, "learning_rate": 0.2}
    if effort == "high":
        usual["learning_rate"] /= 2
    care = 2 if effort == "high" else 1

    def candidate(name: str, pace: int | None, derived: tuple[str, ...] = (), **changes: Any) -> Candidate:
        pace = None if pace is None or "learning_rate" in given else pace * care
        return Candidate(name, Variant(**usual | changes).obeying(given, task), derived, pace)

    scout, is_large = candidate("leafwise", None), rows >= _MANY_ROWS
    levels = candidate(
        "level by level",
        600 if is_large else 250,
        _EVERY_KIND if is_large else ("Calendar", "Lookup"),
        growth="symmetric" if problem.binning.cells <= _MOST_SYMMETRIC_CELLS else "depthwise",
        max_depth=8 if is_large else 6,
        max_leaves=None,
    )
    others = [
        candidate(
            "derived columns",
            200,
            _FEWER_KINDS,
            growth="depthwise",
            max_depth=leaves.bit_length(),
            max_leaves=None,
        ),
        candidate(
            "small trees",
            200,
            max_leaves=max(4, leaves // 4),
            reg_lambda=0.5,
            subsample=1.0,
            colsample_bynode=1.0,
        ),
        candidate("random cuts", 300, _EVERY_KIND, random_cuts=True, colsample_bynode=0.3),
    ]
    if effort == "high":
        large = candidate("large trees", 200, random_cuts=True, max_leaves=3 * leaves, reg_lambda=0.3)
        return [scout, *others, levels, large]
    return [scout] if is_vast(rows) else [scout, levels] if is_large else [scout, *others]
