"""Friedman's gradient boosting and AdaBoost, as choices of learner and step rule."""

import dataclasses
from typing import Any

from stagewise.boosting.adaboost import DiscreteStep, LogitStep, Reweighting, confident_step
from stagewise.boosting.booster import Plan, Setting
from stagewise.boosting.loop import Method, StepRule
from stagewise.boosting.steps import LeafSearch, LineSearch, fixed_step
from stagewise.learners.base import Learner
from stagewise.learners.componentwise import Componentwise, ComponentwiseLearner
from stagewise.learners.foreign import ClassifierVoter, RegressorLearner, SignLearner
from stagewise.learners.trees import TreeLearner
from stagewise.learners.voters import TreeVoter
from stagewise.losses import SquaredError, Tukey
from stagewise.losses.robust import TukeyForSplits
from stagewise.tree.settings import TreeSettings

_LIGHTEST_LOGIT_LEAF = 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Classic(Plan):
    estimator: Any  # None for our own trees
    trees: TreeSettings

    def _least_squares_learner(self, setting: Setting) -> Learner:
        task, sampler = setting.task, setting.sampler
        if self.estimator is None:
            return TreeLearner(sampler, self.trees, "least_squares")
        if isinstance(self.estimator, Componentwise):
            return ComponentwiseLearner(self.estimator, sampler, task.schema.level_counts())
        units = task.loss.gradient_exponent(task.scale), task.median_weight
        return RegressorLearner(self.estimator, sampler, task.schema.level_counts(), units)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Friedman(_Classic):
    line_search: str = "auto"

    scores_out_of_bag = True

    def method(self, setting: Setting) -> Method:
        task, search = setting.task, self.line_search
        if search == "auto":
            # Under squared error, a search would only undo a componentwise learner's penalty.
            is_settled = isinstance(self.estimator, Componentwise) and isinstance(task.loss, SquaredError)
            search = "leaf" if self.estimator is None else "none" if is_settled else "learner"
        steps: dict[str, StepRule] = {
            "leaf": LeafSearch(setting.sampler),
            "learner": LineSearch(setting.sampler),
            "none": fixed_step,
        }
        loss = TukeyForSplits() if isinstance(task.loss, Tukey) and search == "leaf" else task.loss
        return Method(
            loss, self._least_squares_learner(setting), steps[search], self.learning_rate, task.outputs
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaBoost(_Classic):
    algorithm: str

    starts_at_zero = True

    def method(self, setting: Setting) -> Method:
        task, sampler, rows = setting.task, setting.sampler, setting.sampler.rows
        assert task.classes is not None
        learner: Learner
        if self.algorithm == "logit":
            if self.estimator is None:
                trees = dataclasses.replace(self.trees, min_child_weight=_LIGHTEST_LOGIT_LEAF)
                learner = TreeLearner(sampler, trees)
            else:
                learner = SignLearner(self.estimator, sampler, task.schema.level_counts())
            return Method(task.loss, learner, LogitStep(rows), self.learning_rate, task.outputs)
        if self.estimator is None:
            learner = TreeVoter(rows, len(task.classes), self.algorithm, self.trees, setting.team)
        else:
            learner = ClassifierVoter(
                self.estimator, sampler, task.schema.level_counts(), task.classes, self.algorithm
            )
        step = DiscreteStep(len(task.classes), rows.count) if self.algorithm == "discrete" else confident_step
        return Method(task.loss, learner, step, self.learning_rate, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaBoostR2(_Classic):
    loss: str

    starts_at_zero = True

    def method(self, setting: Setting) -> Method:
        learner = Reweighting(
            self._least_squares_learner(setting), setting.sampler, setting.validation, self.loss
        )
        return Method(setting.task.loss, learner, learner.step, self.learning_rate, 1)
