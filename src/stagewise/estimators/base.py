"""Every estimator's `fit`: from its arguments to a call of `train`, and back to fitted attributes."""

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

from stagewise.backends.base import Backend, bin_dataset
from stagewise.boosting.adaboost_r2 import train_adaboost_r2
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.monitor import Checkpoint, Monitor
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.boosting.train import train
from stagewise.data.binning import BinParams
from stagewise.data.column_summaries import sample_to_summarise
from stagewise.data.table import column_names
from stagewise.dataset import Dataset, is_large
from stagewise.estimators.arguments import FitArguments, open_backend
from stagewise.estimators.fitted import FittedMethods
from stagewise.estimators.parameters import check_parameter, refuse_unknown, seed_from, suggesting
from stagewise.estimators.preparation import (
    prepare_dataset,
    with_summaries,
    with_table_info,
    with_text_fingerprint,
)
from stagewise.estimators.resuming import check_resumable, check_same_rows, info_after, with_new_categories
from stagewise.estimators.supplied_loss import refuse_supplied
from stagewise.estimators.text import shares_rows, with_text_features
from stagewise.features.pipeline import with_derived_counts
from stagewise.model.model import FitInfo, Model
from stagewise.runtime.cache import working_clock
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.diagnostics import (
    numbers_in_text,
    text_diagnostics,
    trend_diagnostics,
    unread_text,
    unused_features,
)
from stagewise.structure.found import Structure
from stagewise.structure.search import find_structure

_MAY_BE_NONE = {"max_depth", "max_leaves", "random_state"}
_DEFAULT_BINS = 255  # with the bin for missing values, the most that a byte can number


class Estimator(FittedMethods):
    """The base of every estimator. A subclass turns its parameters into `BoosterParams`."""

    _VALUES_PER_THREAD: ClassVar[int] = 10_000

    callbacks: Any
    max_bin: int | None
    n_estimators: Any
    random_state: Any
    time_limit: float | None
    trace: bool
    verbose: bool | None

    column_roles: dict[str, Any] | None = None
    """Which columns of a file were the target, the weights and so on. The command sets it before `fit`,
    and the model file keeps it. An automatic fit also leaves the rows that it held out in `held_out_`."""

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        refuse_unknown(cls, named, inspect.signature(cls.__init__).parameters, TypeError)
        return super().__new__(cls)

    def set_params(self, **parameters: Any) -> Self:
        outermost = [name.partition("__")[0] for name in parameters]
        refuse_unknown(type(self), outermost, self.get_params(deep=False), ValueError)
        return super().set_params(**parameters)

    @suggesting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        time_order: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit to a table or matrix. `X_val` is scored after each round and never trained on.

        `offset` is added to each row's score. If the fit holds out rows by itself, it keeps each of
        `groups` whole, or holds out the latest by `time_order`. A fit that fails or is interrupted
        leaves the estimator as it was.
        """
        return self._fit(
            FitArguments(X, y, sample_weight, {"offset": offset, "groups": groups, "time_order": time_order}),
            FitArguments(X_val, y_val, sample_weight_val, {"offset": offset_val}, "_val"),
        )

    def holds_out_rows(self, has_validation: bool = False) -> bool:
        """Whether `fit` draws its own holdout or folds, and so looks for the rows' structure."""
        return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit(self, arguments: FitArguments, validation: FitArguments) -> Self:
        self._check_parameters(has_validation=validation.X is not None)
        refuse_supplied(self.get_loss())
        began = working_clock()
        init_model = self._model_to_resume()
        target_columns = (init_model and init_model.info.target_columns) or column_names(arguments.y)
        info = FitInfo(
            target_name=arguments.target_name(), target_columns=target_columns, roles=self.column_roles
        )
        info = info._replace(chosen_params=self._bins_and_seed(init_model))

        with open_backend(self, arguments, validation, target_columns) as (backend, arguments, validation):
            has_resumed_rows = shares_rows(init_model, arguments.X)
            if init_model is not None:
                init_model = with_new_categories(init_model, arguments.X)
            prepare = functools.partial(
                prepare_dataset,
                self,
                arguments,
                validation,
                init_model,
                backend.pool,
                tries_text=self._tries_text(),
            )
            task, dataset = prepare()
            structure = None
            if self.holds_out_rows(has_validation=dataset.validation is not None):
                structure = find_structure(task, dataset, backend.pool)
                if structure.id_category is not None and init_model is None and not is_large(dataset.n_rows):
                    # An entity with one training row is known too, so its id must not be encoded as missing.
                    task, dataset = prepare(id_columns=[structure.id_category])
            info = with_table_info(info, arguments.X, task, dataset, backend.pool)
            if init_model is not None and init_model.rounds == self.n_estimators:
                check_same_rows(init_model, info)
                return self

            sample = sample_to_summarise(dataset.X)  # now, since the table is dropped after binning
            seed = info.chosen_params["random_state"]
            info = info._replace(diagnostics=unread_text(task.schema, dataset, self._tries_text()))
            if structure is None and dataset.has_declared_text:
                dataset = with_text_features(task, dataset, seed, backend.pool, has_resumed_rows)
            category_counts = with_derived_counts(task.schema.category_counts(), dataset.transforms)
            dataset = bin_dataset(dataset, category_counts, BinParams(info.chosen_params["max_bin"]), backend)
            if not (init_model or structure or dataset.has_declared_text or self._needs_table()):
                dataset = dataset.without_table()

            def make_estimator(result: TrainResult) -> Estimator:
                return copy.copy(self).set_model(self._final_model(result, dataset, info, backend.pool))

            monitor = self._monitor(began, make_estimator)
            if structure is None:
                result = self._train(task, dataset, seed, backend, monitor)
            else:
                result = self._search(task, dataset, structure, seed, backend, monitor)
            self.set_model(with_summaries(self._final_model(result, dataset, info, backend.pool), sample))

        if self.column_roles:  # a user's pickle should not carry these
            self.held_out_ = result.held_out
        if self.trace:
            self.trace_ = [round_result.snapshot for round_result in result.rounds if round_result.snapshot]
        for callback in self.callbacks or ():
            if isinstance(callback, Checkpoint):  # its last save lacks the last rounds and the calibration
                self.save(callback.path)
        return self

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        raise NotImplementedError

    def _train(
        self, task: Task, dataset: Dataset, seed: int, backend: Backend, monitor: Monitor
    ) -> TrainResult:
        params = self._booster_params(task, dataset, seed)
        loop = train_adaboost_r2 if params.method == "adaboost_r2" else train
        return loop(params, task, [dataset], backend, monitor)

    def _search(
        self,
        task: Task,
        dataset: Dataset,
        structure: Structure,
        seed: int,
        backend: Backend,
        monitor: Monitor,
    ) -> TrainResult:
        """In place of `_train`, if it `holds_out_rows`."""
        raise NotImplementedError

    def _check_parameters(self, has_validation: bool) -> None:
        for name, default in self._library_class()().get_params(deep=False).items():
            check_parameter(name, getattr(self, name), may_be_none=default is None or name in _MAY_BE_NONE)
        self.get_loss()

    def _may_shift_target(self) -> bool:
        """So that training works on numbers near zero."""
        return True

    def _tries_text(self) -> bool:
        """Whether the fit reads text without being asked to."""
        return False

    def _needs_table(self) -> bool:
        """Whether the bins are not enough to train on."""
        return getattr(self, "estimator", None) is not None

    def _calibrated_model(self, result: TrainResult, dataset: Dataset) -> Model:
        return result.model()

    def _chosen_params(self, result: TrainResult) -> dict[str, Any]:
        return {}

    def _statistics_by_round(self, result: TrainResult) -> dict[str, list[float]]:
        return {}

    def _model_to_resume(self) -> Model | None:
        if not (getattr(self, "warm_start", False) and hasattr(self, "model_")):
            return None
        check_resumable(self.model_, self.n_estimators)
        return self.model_

    def _bins_and_seed(self, init_model: Model | None) -> dict[str, Any]:
        """As they are set, or else as the resumed fit had them."""
        earlier = init_model.info.chosen_params if init_model else {}
        max_bin = int(self.max_bin or earlier.get("max_bin", _DEFAULT_BINS))
        random_state = earlier.get("random_state") if self.random_state is None else self.random_state
        # XGBoost's default of 256 is one more than fits in a byte.
        return {
            "max_bin": _DEFAULT_BINS if max_bin == 256 else max_bin,
            "random_state": seed_from(random_state),
        }

    def _monitor(self, began: float, make_estimator: Callable[[TrainResult], "Estimator"]) -> Monitor:
        callbacks = [
            callback.for_one_fit() if hasattr(callback, "for_one_fit") else callback
            for callback in self.callbacks or ()
        ]
        verbose = None if self.verbose is None else self.verbose > 0
        return Monitor(
            began, began + (self.time_limit or math.inf), callbacks, verbose, self.trace, make_estimator
        )

    def _final_model(self, result: TrainResult, dataset: Dataset, info: FitInfo, pool: ThreadPool) -> Model:
        """With all that is known of the fit."""
        task = result.task
        model = self._calibrated_model(result, dataset)
        constant = result.base_score
        if result.params.method in ("adaboost", "adaboost_r2", "additive") or task.init_model:
            constant = best_base_score(task.loss, dataset, task.n_outputs, pool)
        rounds = task.first_round + len(result.rounds)
        info = with_text_fingerprint(info, model, dataset, pool)
        text = text_diagnostics(model, dataset.texts, info.diagnostics)
        info = info._replace(
            history={name: list(values) for name, values in result.history.items()},
            metric=task.loss.metric,
            chosen_params={"n_estimators": rounds, **self._chosen_params(result), **info.chosen_params},
            constant=task.in_model_units(constant).tolist(),
            by_round=self._statistics_by_round(result),
            scale=dataclasses.astuple(task.scale),
            search=result.search,
            diagnostics=[
                *result.diagnostics,
                *numbers_in_text(model.schema),
                *text,
                *trend_diagnostics(model),
                *unused_features(model),
            ],
        )
        return dataclasses.replace(model, info=info_after(task.init_model, info) if task.init_model else info)
