"""One model in training: its rows, and its method's choice of loss, base learner and step rule."""

import dataclasses
import functools
import math

import numpy as np

from stagewise.additive.learner import TableLearner
from stagewise.backends.base import Backend, Gradients, TrainingState
from stagewise.backends.cpu import in_memory
from stagewise.boosting.adaboost import MAX_LOGIT_STEP, DiscreteStep, confidence_step, logit_step
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import RoundResult
from stagewise.boosting.steps import Step, StepRule, leaf_search, line_search, unit_step
from stagewise.boosting.task import Task
from stagewise.data.matrix import ShardedMatrix, by_row, to_host
from stagewise.dataset import Dataset
from stagewise.learners.base import BaseLearner, FittedLearner
from stagewise.learners.componentwise import Componentwise, ComponentwiseLearner
from stagewise.learners.estimator import ClassifierLearner, RegressorLearner, SignLearner
from stagewise.learners.pruning import PrunedTreeLearner
from stagewise.learners.tree import Criterion, MultiOutputTreeLearner, TreeForEachOutput, TreeLearner
from stagewise.learners.voting import VotingTreeLearner
from stagewise.losses.base import Loss
from stagewise.losses.classification import VoteLoss
from stagewise.losses.regression import SquaredError, Tukey, TukeyForSplits
from stagewise.model.model import Model, Term
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

_MIN_LOGIT_LEAF_WEIGHT = 1e-3


class Booster:
    def __init__(
        self, params: BoosterParams, task: Task, dataset: Dataset, backend: Backend, keeps_terms: bool = True
    ) -> None:
        """A booster that keeps no terms serves only to score its validation rows."""
        self.params = params
        self.task = task
        self.base_score = _base_score(params, task, dataset, backend.pool)
        self._backend = backend
        self.states: list[TrainingState] = []
        self.state = self.track(dataset._replace(validation=None))
        self.validation_state = None
        if dataset.validation is not None:
            self.validation_state = self.track(dataset.validation.with_capped_weights())

        choose_method = {"newton": _newton, "additive": _additive, "adaboost": _adaboost}.get(
            params.method, _friedman
        )
        loss, self.base_learner, self.step_rule = choose_method(params, task, self.state)
        if task.init_model is not None and loss.adapts:  # so that its losses compare with the first fit's
            self.loss = adapted(loss, backend.new_state(self.state.dataset, self.base_score))
        else:
            self.loss = adapted(loss, self.state)
        serves_every_output = params.multi_output_trees or isinstance(loss, VoteLoss)
        # Those that get a learner.
        self.outputs = range(params.first_output, 1 if serves_every_output else task.n_outputs)
        self.state.compute_gradients(self.loss)
        self._keeps_terms = keeps_terms
        self._terms: list[Term] = []
        self._steps: list[Step] = []

    def track(self, dataset: Dataset, so_far: Model | None = None) -> TrainingState:
        """Keep these rows' raw scores from now on. After the first round, that takes the model `so_far`."""
        state = self._backend.new_state(dataset, self.base_score)
        if dataset.initial_term is not None:
            state.set_raw_scores((state.raw_scores().T + dataset.initial_term.scores).T)
        if model := so_far or self.task.init_model:
            _replay(model, state, self.task, self._backend.pool.threads)
        self.states.append(state)
        return state

    def gradients(self, round_number: int, output: int) -> Gradients:
        params = self.params
        sample_number = round_number // params.subsample_freq
        return Gradients(self.state, round_number, output, params.subsample, params.seed, sample_number)

    def compute_gradients(self) -> Loss:
        """Leave the round's gradients and Hessians in `state`, and return the loss that they are of.

        One pass over the rows gives a loss and its derivatives, so the last round has usually left them.
        But a loss whose scale follows the residuals, such as Huber's, is a new one in each round.
        """
        loss = adapted(self.loss, self.state)
        if loss is not self.loss:
            self.state.compute_gradients(loss)
        return loss

    def add(self, learner: FittedLearner, step: Step) -> None:
        """Add a scaled learner to the model, and to the raw scores of the training and validation rows."""
        for state in self.states:
            learner.add_to(state)
        if self._keeps_terms:
            self._terms += learner.terms()
        self._steps.append(step)

    def finish_round(self) -> RoundResult:
        """Every round's loss is measured at the first round's scale, so that they can be compared."""
        result = RoundResult(self._terms, self._steps, self.state.compute_gradients(self.loss))
        if not abs(result.train_loss) <= self.loss.diverges_at:
            raise ValueError(self.loss.divergence)
        if self.validation_state is not None:
            result.validation_loss = self.validation_state.compute_gradients(self.loss)
        self._terms = []
        self._steps = []
        return result


def adapted(loss: Loss, state: TrainingState) -> Loss:
    """The loss at the scale of the rows' current residuals, if it has a scale."""
    return loss.adapted(state.residual_sample()) if loss.adapts else loss


def _newton(params: BoosterParams, task: Task, state: TrainingState) -> tuple[Loss, BaseLearner, StepRule]:
    """XGBoost's method (Chen and Guestrin, 2016). Each leaf is already a Newton step."""
    tree_params = params.in_training_units(task, state.dataset.transforms)
    if params.multi_output_trees:
        return task.loss, MultiOutputTreeLearner(state.dataset, tree_params, task.n_outputs), unit_step
    if task.hessian_units:
        by_output = [_for_parameter(tree_params, task, output) for output in range(task.n_outputs)]
        return task.loss, TreeForEachOutput(state.dataset, by_output), unit_step
    loss = task.loss.for_newton_trees()
    criterion: Criterion = "newton" if task.loss.has_newton_step else "reweighted"
    has_equal_hessians = isinstance(loss, SquaredError) and not len(state.dataset.weights)
    tree_params = dataclasses.replace(
        tree_params,
        max_leaf_value=min(params.max_leaf_value, loss.longest_step),
        estimates_leaf_rows=params.estimates_leaf_rows or has_equal_hessians,  # the estimate is then exact
    )
    return loss, TreeLearner(state.dataset, tree_params, criterion), unit_step


def _for_parameter(params: BoosterParams, task: Task, output: int) -> BoosterParams:
    """A distribution's parameters differ in their units. For each, the penalties count in ordinary rows."""
    unit = task.hessian_units[output]
    signs = params.constraints.signs if task.loss.is_constrained(output) else {}
    return dataclasses.replace(
        params,
        constraints=dataclasses.replace(params.constraints, signs=signs),
        reg_lambda=params.reg_lambda * unit,
        reg_alpha=params.reg_alpha * math.sqrt(unit),
        min_child_weight=params.min_child_weight * unit,
        max_leaf_value=task.loss.longest_step_of(output),
    )


def _additive(params: BoosterParams, task: Task, state: TrainingState) -> tuple[Loss, BaseLearner, StepRule]:
    """Componentwise boosting of tables, by local Newton steps."""
    loss = task.loss.for_newton_trees()
    return (
        loss,
        TableLearner(params.estimator, state.dataset, loss, task.n_outputs, params.learning_rate),
        unit_step,
    )


def _friedman(params: BoosterParams, task: Task, state: TrainingState) -> tuple[Loss, BaseLearner, StepRule]:
    """Gradient boosting (Friedman, 2001): least squares on the pseudo-residuals, and then a line search."""
    learner: BaseLearner
    category_counts = task.schema.category_counts()
    if params.estimator is None:
        learner = TreeLearner(state.dataset, params, "least_squares")
        if params.ccp_alpha:
            learner = PrunedTreeLearner(state.dataset, params, params.ccp_alpha)
        search = "leaf"
    elif isinstance(params.estimator, Componentwise):
        earlier = task.init_model.terms.scaled(-task.scale.exponent) if task.init_model else None
        signs = task.constraints.signs
        learner = ComponentwiseLearner(params.estimator, in_memory(state), category_counts, signs, earlier)
        # Under squared error, a search would only undo the learner's penalty.
        search = "none" if isinstance(task.loss, SquaredError) else "learner"
    else:
        arguments = (params.estimator, state.dataset, category_counts, params.seed)
        exponent = task.loss.gradient_exponent(task.scale)
        learner = RegressorLearner(*arguments, gradient_exponent=exponent, median_weight=task.median_weight)
        search = "learner"
    search = search if params.line_search == "auto" else params.line_search
    loss = TukeyForSplits() if isinstance(task.loss, Tukey) and search == "leaf" else task.loss
    return loss, learner, {"leaf": leaf_search, "learner": line_search, "none": unit_step}[search]


def _adaboost(params: BoosterParams, task: Task, state: TrainingState) -> tuple[Loss, BaseLearner, StepRule]:
    """Discrete, real and gentle AdaBoost, and LogitBoost (Friedman, Hastie and Tibshirani, 2000)."""
    assert task.classes is not None
    learner: BaseLearner
    arguments = (params.estimator, state.dataset, task.schema.category_counts(), params.seed)
    if params.algorithm == "logit":
        if params.estimator is None:
            tree_params = dataclasses.replace(
                params, min_child_weight=_MIN_LOGIT_LEAF_WEIGHT, max_leaf_value=MAX_LOGIT_STEP
            )
            learner = TreeLearner(state.dataset, tree_params)
        else:
            learner = SignLearner(*arguments)
        return task.loss, learner, functools.partial(logit_step, params.learning_rate)
    if params.estimator is None:
        learner = VotingTreeLearner(in_memory(state), params, len(task.classes), params.algorithm)
    else:
        learner = ClassifierLearner(*arguments, classes=task.classes, algorithm=params.algorithm)
    if params.algorithm == "discrete":
        return task.loss, learner, DiscreteStep(params.learning_rate, max(2, len(task.classes)))
    return task.loss, learner, functools.partial(confidence_step, params.learning_rate)


def _base_score(params: BoosterParams, task: Task, dataset: Dataset, pool: ThreadPool) -> Array:
    if params.method in ("adaboost", "adaboost_r2"):
        if task.has_offset:
            raise ValueError("AdaBoost takes no offset. Use a gradient boosting estimator.")
        return np.zeros(task.n_outputs)
    if dataset.initial_term is not None:
        return dataset.initial_term.base_score
    if params.base_score is not None and task.init_model is None:
        return task.scale.apply(np.broadcast_to(params.base_score, task.n_outputs).astype(float))
    base_score = best_base_score(task.loss, dataset, task.n_outputs, pool)
    # On the rows that a resumed model was fitted to, that is its own, before the model's units rounded it.
    if task.init_model is None or np.array_equal(task.in_model_units(base_score), task.init_model.base_score):
        return base_score
    return task.scale.apply(task.init_model.base_score)


def _replay(model: Model, state: TrainingState, task: Task, threads: int) -> None:
    """Add a resumed model's terms in training's order and units, so that the bits are the same."""
    model = dataclasses.replace(model, terms=model.terms.scaled(-task.scale.exponent))
    X = state.dataset.X
    if isinstance(X, ShardedMatrix):
        sums = X.plus(model.add_terms, state.raw_scores().T)
    else:
        sums = np.ascontiguousarray(state.raw_scores().T)
        model.add_terms(by_row(to_host(X)), sums, threads)
    state.set_raw_scores(sums.T)
