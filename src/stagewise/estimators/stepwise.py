"""Newton boosting with the loop in the caller's hands."""

import copy
import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stagewise.backends.base import TrainingState
from stagewise.backends.cpu import CpuBackend, in_memory
from stagewise.boosting.booster import Booster
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.boosting.train import add_round
from stagewise.data.binning import BinParams
from stagewise.data.targets import TargetScale
from stagewise.dataset import Dataset
from stagewise.estimators.adjusted_trees import (
    DefaultDirectionLearner,
    RowCountLearner,
    UnknownCodeLearner,
    named_code_columns,
)
from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.cached_table import CachedTable
from stagewise.estimators.newton import Boost
from stagewise.estimators.parameters import check_parameter
from stagewise.estimators.preparation import has_text_names, read_target, task_and_dataset, validation_dataset
from stagewise.estimators.resuming import with_new_categories
from stagewise.estimators.supplied_loss import refuse_supplied
from stagewise.export.xgboost import category_dtypes
from stagewise.learners.base import BaseLearner
from stagewise.links import Link
from stagewise.model.forest import Forest
from stagewise.model.model import FitInfo, Model
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool, thread_count

_LOOP_PARAMETERS = (
    *("n_estimators", "effort", "early_stopping_rounds", "eval_metric", "time_limit", "callbacks"),
    *("warm_start", "trace", "device", "categorical_features", "text_features"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepwiseOptions:
    """Where other libraries' Newton trees differ from ours."""

    base_score: float | Sequence[float] | None = None
    """The raw score to start from, in place of the best constant."""
    hessian_factor: float = 1.0
    """Every Hessian is multiplied by it, which shortens the steps."""
    subsample_freq: int = 1
    """The number of rounds that one sample of rows serves."""
    extra_trees: bool = False
    """Each numeric feature offers one random threshold."""
    estimates_leaf_rows: bool = False
    """For `min_samples_leaf`, a leaf's rows are estimated from its Hessians, which is quicker."""
    line_search: bool = False
    """Friedman's trees: they split by least squares, and each leaf then takes its rows' best constant."""
    ignored_features: Sequence[int] = ()
    """No tree splits the columns at these positions."""
    unseen_missing_as: float | None = None
    """In a numeric column with no missing value in training, a later one goes where this value does."""
    covers_are_rows: bool = False
    """A node's cover, which weighs it in SHAP values, is its number of rows and not their Hessians' sum."""

    def __post_init__(self) -> None:
        if not 0 < self.hessian_factor < math.inf:
            raise ValueError(f"hessian_factor must be a number above 0, not {self.hessian_factor!r}.")
        if not (isinstance(self.subsample_freq, numbers.Integral) and self.subsample_freq >= 1):
            raise ValueError(f"subsample_freq must be an integer of at least 1, not {self.subsample_freq!r}.")


class StepwiseFit:
    """One booster of Newton trees, on the CPU, that grows by a round at each call of `update`.

    `estimator` gives the loss and the trees' parameters. `classes` lists a classifier's, if `y` may lack
    some, and `init_model` is the `model_` of a fit to go on from. Use it in a `with` block to keep its
    threads between calls.
    """

    def __init__(
        self,
        estimator: Boost,
        X: CachedTable,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        qid: Any = None,
        classes: Array | None = None,
        init_model: Model | None = None,
        options: StepwiseOptions | None = None,
    ) -> None:
        _check_parameters(estimator)
        table = _checked(X).table
        if not table.rows:
            raise ValueError("X has no rows.")
        self._estimator = estimator
        self._options = options = options or StepwiseOptions()
        self._pool = ThreadPool(
            thread_count(estimator.n_jobs, table.rows * table.width // estimator._VALUES_PER_THREAD)
        )
        self._backend = CpuBackend(self._pool)
        chosen_params = estimator._bins_and_seed(None)

        arguments = self._read(X, y, sample_weight, offset, qid, "")
        _check_weights(arguments.sample_weight, estimator, options)
        target = read_target(estimator, arguments, None, classes)
        if init_model is not None:
            _check_resumable(init_model, target.n_outputs)
            init_model = with_new_categories(init_model, table)
        schema = X.schema if init_model is None else init_model.schema
        bin_params = BinParams(
            chosen_params["max_bin"], tuple(options.ignored_features), absent=schema.absent
        )
        with self._pool:
            task, dataset = task_and_dataset(estimator, arguments, target, schema, self._pool)
            params = estimator._booster_params(task, dataset, chosen_params["random_state"])
            params = _with_options(params, options, task)
            self._task = task = dataclasses.replace(task, init_model=init_model)
            self._binning = X.binning_for(schema, bin_params, self._backend)
            self._booster = Booster(params, task, self._with_features(dataset, X, init_model), self._backend)

        self._booster.base_learner = self._adjusted(self._booster.base_learner, X)
        self._class_weights = target.class_weights
        self._result = TrainResult(params, task, (), self._booster.base_score, Forest.of)
        self._info = FitInfo(
            metric=task.loss.metric,
            chosen_params=chosen_params | estimator._given(),
            has_text_names=has_text_names(table),
            constant=self.base_score.tolist(),
            scale=dataclasses.astuple(task.scale),
            category_dtypes=init_model.info.category_dtypes if init_model else category_dtypes(table, schema),
        )

    def __enter__(self) -> Self:
        self._pool.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.__exit__()

    @property
    def rounds(self) -> int:
        """So far, with those of `init_model`."""
        return self._task.first_round + len(self._result.rounds)

    @property
    def base_score(self) -> Array:
        """For each output."""
        return self._task.in_model_units(self._booster.base_score)

    @property
    def link(self) -> Link:
        """Its `inverse` turns raw scores into predictions."""
        return self._task.link

    def watch(
        self, X: CachedTable, y: Any, sample_weight: Any = None, *, offset: Any = None, qid: Any = None
    ) -> int:
        """Keep these rows' scores up to date. Returns their number, for `raw_scores` and `loss`."""
        arguments = self._read(_checked(X), y, sample_weight, offset, qid, "_val")
        dataset = validation_dataset(self._task, arguments, self._class_weights)
        so_far = self._result.model() if self._result.rounds else self._task.init_model
        with self._pool:
            self._booster.track(self._with_features(dataset, X, so_far), so_far)
        return len(self._booster.states) - 1

    def update(
        self, gradients: Any = None, hessians: Any = None, *, learning_rate: float | None = None
    ) -> None:
        """Add a round. Unweighted [row] or [row, output] derivatives, if given, replace those of the loss."""
        check_parameter("learning_rate", learning_rate, may_be_none=True)
        booster = self._booster
        rate = learning_rate / self._options.hessian_factor if learning_rate else booster.params.learning_rate
        are_supplied = gradients is not None or hessians is not None
        if not are_supplied:
            refuse_supplied(self._task.loss)
        with self._pool:
            loss = booster.compute_gradients()
            if are_supplied:
                self._set_derivatives(gradients, hessians)
            add_round(booster, loss, self.rounds, rate)
            self._result.rounds.append(booster.finish_round())

    def raw_scores(self, number: int = 0) -> Array:
        """[row, output], with any offset: of the training rows, or of the watched rows with that number."""
        return self._task.in_model_units(in_memory(self._state(number)).buffers.raw_scores.T)

    def loss(self, number: int = 0) -> float:
        """Of the same rows, as `history_` would give it."""
        if number == 0 and self._result.rounds:
            mean_loss = self._result.rounds[-1].train_loss
        else:
            with self._pool:
                mean_loss = self._state(number).compute_gradients(self._booster.loss)
        return self._task.loss.report(mean_loss, self._task.scale)

    def estimator(self) -> Any:
        """A fitted copy of the estimator, with the rounds so far."""
        task = self._task
        if not self._result.rounds:
            raise ValueError("The fit has no rounds yet. Call update first.")
        model = self._result.model()
        assert isinstance(model.terms, Forest)

        # Fits that go on from one another must have their gains and covers in one unit: the caller's.
        new_nodes = model.terms.nodes[
            model.terms.tree_starts[len(task.init_model.terms) if task.init_model else 0] :
        ]
        factor = self._options.hessian_factor
        exponent = 0 if self._options.line_search else task.scale.exponent
        if not self._options.covers_are_rows:
            new_nodes["weight"] *= task.median_weight * factor
        new_nodes["gain"] = np.ldexp(new_nodes["gain"] * task.median_weight / factor, 2 * exponent)

        losses = [task.loss.report(result.train_loss, task.scale) for result in self._result.rounds]
        info = self._info._replace(
            history={"train": [np.nan] * task.first_round + losses},
            chosen_params={"n_estimators": model.rounds, **self._info.chosen_params},
        )
        estimator = copy.copy(self._estimator).set_params(n_estimators=model.rounds)
        return estimator.set_model(dataclasses.replace(model, info=info))

    def _adjusted(self, learner: BaseLearner, X: CachedTable) -> BaseLearner:
        schema = self._task.schema
        missing_as = self._options.unseen_missing_as
        if missing_as is not None:
            learner = DefaultDirectionLearner(learner, self._binning, X.has_missing(schema), missing_as)
        coded_columns = named_code_columns(schema)
        if coded_columns and X.table.numbers is None:  # an array may itself hold unknown codes
            learner = UnknownCodeLearner(learner, self._binning, coded_columns)
        return RowCountLearner(learner) if self._options.covers_are_rows else learner

    def _state(self, number: int) -> TrainingState:
        states = self._booster.states
        if number not in range(len(states)):
            raise ValueError(
                f"number must be 0, for the training rows, or one that watch gave, not {number!r}."
            )
        return states[number]

    def _read(
        self, X: CachedTable, y: Any, sample_weight: Any, offset: Any, qid: Any, suffix: str
    ) -> FitArguments:
        if (qid is None) == (self._estimator.task == "ranking"):
            raise ValueError("A ranker needs qid, each row's query, and no other estimator takes it.")
        arguments = FitArguments(X.table, y, sample_weight, {"offset": offset, "qid": qid}, suffix)
        return arguments.read_values(self._estimator, X.table.rows)

    def _with_features(self, dataset: Dataset, X: CachedTable, so_far: Model | None) -> Dataset:
        """Only a model's earlier trees need the values themselves."""
        schema = self._task.schema
        return dataset._replace(
            X=None if so_far is None else X.encoded_by(schema),
            binned=X.binned_by(schema, self._binning, self._backend),
            binning=self._binning,
        )

    def _set_derivatives(self, gradients: Any, hessians: Any) -> None:
        buffers = in_memory(self._booster.state).buffers
        shape = buffers.gradients.T.shape
        # Both are checked before either is stored, since the next round may use what the buffers hold.
        gradients = self._checked_derivatives(gradients, "gradients", shape)
        hessians = self._checked_derivatives(hessians, "hessians", shape)
        buffers.gradients.T[:] = gradients
        buffers.hessians.T[:] = np.maximum(hessians, 0)  # a negative one would step uphill
        if exponent := self._task.scale.exponent:
            np.ldexp(buffers.gradients, -exponent, out=buffers.gradients)

    def _checked_derivatives(self, values: Any, name: str, shape: tuple[int, ...]) -> Array:
        if np.shape(values) != shape and (*np.shape(values), 1) != shape:
            raise ValueError(f"The {name} must have the shape {shape}, not {np.shape(values)}.")
        with np.errstate(over="ignore"):
            float32s = np.asarray(values, np.float32).reshape(shape)
        if not np.isfinite(float32s).all():
            raise ValueError(
                f"The {name} of round {self.rounds + 1} hold NaN, or are too large for a float32."
            )
        return float32s


def _checked(X: Any) -> CachedTable:
    if not isinstance(X, CachedTable):
        raise TypeError(f"X must be a CachedTable, not {type(X).__name__}. Pass stagewise.CachedTable(X).")
    return X


def _check_weights(weights: Array | None, estimator: Boost, options: StepwiseOptions) -> None:
    """`fit` drops the rows of weight zero, but here every row keeps its place and its score."""
    counts_rows = (estimator.min_samples_leaf or 1) > 1 and not options.estimates_leaf_rows
    if counts_rows and weights is not None and not weights.all():
        raise ValueError(
            "Rows of weight zero would count towards min_samples_leaf. "
            "Leave them out, with X.take(np.flatnonzero(sample_weight))."
        )


def _check_parameters(estimator: Boost) -> None:
    if not isinstance(estimator, Boost) or getattr(estimator, "estimator", None) is not None:
        raise TypeError("StepwiseFit needs an estimator of Newton trees, such as BoostRegressor.")
    estimator._check_parameters(has_validation=True)
    defaults = estimator._library_class()()
    if names := [
        name
        for name in _LOOP_PARAMETERS
        if not np.array_equal(getattr(estimator, name), getattr(defaults, name))
    ]:
        raise ValueError(f"StepwiseFit leaves the loop to you. Leave out {', '.join(names)}.")


def _check_resumable(model: Model, n_outputs: int) -> None:
    if not isinstance(model.terms, Forest) or model.transforms or model.median_weights is not None:
        raise ValueError("The model to go on from must be a sum of trees with no derived features.")
    if model.n_outputs != n_outputs:
        raise ValueError(
            f"The model to go on from has {model.n_outputs} outputs, but this fit has {n_outputs}."
        )


def _with_options(params: BoosterParams, options: StepwiseOptions, task: Task) -> BoosterParams:
    """G / (f H + lambda) is G / (H + lambda / f) / f, so the Hessians' factor f moves to the parameters."""
    factor = options.hessian_factor
    if options.line_search:
        if task.constraints.signs or params.max_delta_step:
            raise ValueError(
                "This loss refits each leaf, which would break monotone_constraints or max_delta_step."
            )
        # Friedman's method takes its parameters in training's units, and these gradients lack the target's.
        in_training_units = params.in_training_units(dataclasses.replace(task, scale=TargetScale()))
        params = dataclasses.replace(in_training_units, method="friedman")
    return dataclasses.replace(
        params,
        learning_rate=params.learning_rate / factor,
        reg_lambda=params.reg_lambda / factor,
        min_child_weight=params.min_child_weight / factor,
        gamma=params.gamma * factor,
        max_delta_step=params.max_delta_step * factor,
        base_score=options.base_score,
        subsample_freq=options.subsample_freq,
        extra_trees=options.extra_trees,
        estimates_leaf_rows=options.estimates_leaf_rows,
    )
