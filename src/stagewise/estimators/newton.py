"""Newton trees: the everyday choice."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from stagewise.auto.candidates import Candidate, choose_candidates, spread_candidates
from stagewise.auto.distribution import WANTED_RESIDUALS, fit_distribution
from stagewise.auto.regimes import fit_regimes
from stagewise.auto.search import fit_automatic
from stagewise.backends.base import Backend
from stagewise.backends.cuda.access import check_gpu_loss
from stagewise.boosting.monitor import Checkpoint, Monitor, Round
from stagewise.boosting.params import NEWTON_DEFAULTS, NEWTON_PARAMETERS, SHAPE_PARAMETERS, BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.data.table import warn_of_other_row_order
from stagewise.data.targets import finite_numbers, id_codes, read_vector, read_weights
from stagewise.dataset import Dataset
from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.base import Estimator
from stagewise.estimators.fitted import Classifier, Regressor, on_a_snapshot
from stagewise.estimators.parameters import choose_loss, is_auto, store_parameters, suggesting
from stagewise.losses import Distribution, Loss
from stagewise.losses.ranking import LambdaMART
from stagewise.metrics.orders import ndcg
from stagewise.runtime.shards import Sharded
from stagewise.structure.found import Structure
from stagewise.tree.params import Growth


class Boost(Estimator):
    """Gradient boosting with regularised second-order trees.

    With `n_estimators=None` the fit is automatic: it holds out rows, derives columns, races unlike
    boosters, and blends the best into one model. `summary()` says what it did. With a number, it grows
    one booster for that many rounds.

    Whatever is set is obeyed; what is left as None or "auto" is chosen, and shown in `chosen_params_`.
    """

    _DEFAULT_LOSS: ClassVar[str]

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        effort: Literal["low", "normal", "high"] | None = None,
        learning_rate: float | None = None,
        loss: str | Loss | None = None,
        growth: Growth | None = None,
        max_depth: int | Literal["auto"] | None = "auto",
        max_leaves: int | Literal["auto"] | None = "auto",
        max_bin: int | None = None,
        reg_lambda: float | None = None,
        reg_alpha: float | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        min_samples_leaf: int | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
        interaction_constraints: Sequence[Sequence[str | int]] | None = None,
        categorical_features: Sequence[str | int] | None = None,
        text_features: Sequence[str | int] | None = None,
        assume_independent: bool = False,
        early_stopping_rounds: int | None = None,
        eval_metric: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        verbose: bool | None = None,
        trace: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def get_loss(self) -> Loss:
        loss = self._DEFAULT_LOSS if self.loss is None else self.loss
        return choose_loss(loss, self.task, type(self).__name__, getattr(self, "alpha", None))

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        if isinstance(self.min_samples_leaf, float | np.floating):  # which Friedman's method takes as a share
            raise ValueError(
                f"min_samples_leaf must be a whole number of rows, not {self.min_samples_leaf!r}."
            )
        if self.early_stopping_rounds and self.n_estimators and not has_validation:
            raise ValueError(
                "early_stopping_rounds needs rows to validate on: pass X_val and y_val to fit, "
                "or leave n_estimators as None to have some held out."
            )
        if self.trace and self.n_estimators is None and self._effort() != "low":
            raise ValueError("trace=True follows one booster, so it needs n_estimators or effort='low'.")
        if self.growth == "symmetric" and self.max_depth is None and not self._given().get("max_leaves"):
            raise ValueError("growth='symmetric' needs a limit: set max_depth or max_leaves.")
        if self.device == "cuda":
            if self.trace:
                raise ValueError("trace=True reads every row in every round, so it needs device='cpu'.")
            check_gpu_loss(self.get_loss())

    def _given(self) -> dict[str, Any]:
        """The booster's parameters that the caller set. For the two limits, None is a setting: no limit."""
        given: dict[str, Any] = {}
        for name in NEWTON_PARAMETERS:
            value = getattr(self, name)
            if name in ("max_depth", "max_leaves"):
                if not is_auto(value):
                    given[name] = None if value is None else int(value)
            elif value is not None:
                given[name] = {"growth": str, "min_samples_leaf": int}.get(name, float)(value)
        return given

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        """What the caller left unset is as the resumed model had it, or else a default."""
        given = self._overrides(seed)
        if task.init_model is None:
            return NEWTON_DEFAULTS.with_overrides(given, task)
        chosen = task.init_model.info.chosen_params  # an older model lacks the newer parameters
        earlier = {name: chosen[name] for name in NEWTON_PARAMETERS if name in chosen}
        shape = (
            {}
            if given.keys().isdisjoint(SHAPE_PARAMETERS)
            else {name: earlier.pop(name) for name in SHAPE_PARAMETERS}
        )
        return dataclasses.replace(NEWTON_DEFAULTS, **shape).with_overrides(earlier | given, task)

    def _overrides(self, seed: int) -> dict[str, Any]:
        """The booster's parameters that the caller set, and those of the loop."""
        return self._given() | {
            "n_estimators": self.n_estimators or 0,  # the automatic fit sets its own
            "early_stopping_rounds": self.early_stopping_rounds,
            "seed": seed,
        }

    def _candidates(self, task: Task, dataset: Dataset, seed: int) -> list[Candidate]:
        return choose_candidates(task, dataset, self._overrides(seed), self._effort())

    def _effort(self) -> str:
        """A blend can be neither traced nor resumed."""
        is_saved = any(isinstance(callback, Checkpoint) for callback in self.callbacks or ())
        return self.effort or ("low" if self.trace or self.warm_start or is_saved else "normal")

    def holds_out_rows(self, has_validation: bool = False) -> bool:
        return self.n_estimators is None

    def _tries_text(self) -> bool:
        is_search = self.n_estimators is None and getattr(self, "estimator", None) is None
        return is_search and self._effort() != "low"

    def _search(
        self,
        task: Task,
        dataset: Dataset,
        structure: Structure,
        seed: int,
        backend: Backend,
        monitor: Monitor,
    ) -> TrainResult:
        def fit_plain(task: Task, rows: Dataset, monitor: Monitor, wanted_rows: int = 0) -> TrainResult:
            candidates = self._candidates(task, rows, seed)
            is_thorough = self._effort() == "high"
            return fit_automatic(
                candidates, task, rows, backend, monitor, self.max_bin is not None, is_thorough, wanted_rows
            )

        def fit(regime_dataset: Dataset, monitor: Monitor) -> TrainResult:
            if isinstance(task.loss, Distribution):
                fit_location = functools.partial(fit_plain, wanted_rows=WANTED_RESIDUALS)
                for_spread = functools.partial(spread_candidates, given=self._overrides(seed))
                return fit_distribution(fit_location, for_spread, task, regime_dataset, backend, monitor)
            result = fit_plain(task, regime_dataset, monitor)
            return dataclasses.replace(result, combined_model=self._calibrated_model(result, dataset))

        if isinstance(task.loss, Distribution):
            _check_two_stages(task, dataset, monitor)
        # A model of low effort has no derived features, so that it can be resumed and exported to XGBoost.
        may_derive = self._effort() != "low"
        params = self._candidates(task, dataset, seed)[0].params
        return fit_regimes(fit, params, task, dataset, structure, backend, monitor, may_derive)

    def _chosen_params(self, result: TrainResult) -> dict[str, Any]:
        return result.params.reported()


def _check_two_stages(task: Task, dataset: Dataset, monitor: Monitor) -> None:
    for setting, is_set in {
        "a large table in partitions": isinstance(dataset.target, Sharded),
        "trace=True": monitor.trace,
        "an eval_metric other than 'crps' or 'log_likelihood'": not all(
            metric.takes_raw_scores for metric in task.metrics
        ),
    }.items():
        if is_set:
            raise ValueError(f"The automatic fit of a distribution cannot take {setting}. Set n_estimators.")


class BoostRegressor(Regressor, Boost):
    """Newton trees that predict a number, or one for each column of a 2-D `y`.

    `alpha` is the level of `loss="quantile"` or `"huber"`.
    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    _DEFAULT_LOSS = "squared_error"

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        effort: Literal["low", "normal", "high"] | None = None,
        learning_rate: float | None = None,
        loss: str | Loss | None = None,
        growth: Growth | None = None,
        max_depth: int | Literal["auto"] | None = "auto",
        max_leaves: int | Literal["auto"] | None = "auto",
        max_bin: int | None = None,
        reg_lambda: float | None = None,
        reg_alpha: float | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        min_samples_leaf: int | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
        interaction_constraints: Sequence[Sequence[str | int]] | None = None,
        categorical_features: Sequence[str | int] | None = None,
        text_features: Sequence[str | int] | None = None,
        assume_independent: bool = False,
        early_stopping_rounds: int | None = None,
        eval_metric: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        verbose: bool | None = None,
        trace: bool = False,
        alpha: float | Sequence[float] | None = None,
    ) -> None:
        store_parameters(self, locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class BoostClassifier(Classifier, Boost):
    """Newton trees that predict one of two or more classes, or each label of a 2-D `y`.

    `class_weight` is `"balanced"`, or a dict of weights by class.
    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    _DEFAULT_LOSS = "log_loss"

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        effort: Literal["low", "normal", "high"] | None = None,
        learning_rate: float | None = None,
        loss: str | Loss | None = None,
        growth: Growth | None = None,
        max_depth: int | Literal["auto"] | None = "auto",
        max_leaves: int | Literal["auto"] | None = "auto",
        max_bin: int | None = None,
        reg_lambda: float | None = None,
        reg_alpha: float | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        min_samples_leaf: int | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
        interaction_constraints: Sequence[Sequence[str | int]] | None = None,
        categorical_features: Sequence[str | int] | None = None,
        text_features: Sequence[str | int] | None = None,
        assume_independent: bool = False,
        early_stopping_rounds: int | None = None,
        eval_metric: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        verbose: bool | None = None,
        trace: bool = False,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    ) -> None:
        store_parameters(self, locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


class BoostRanker(Boost):
    """Newton trees that score rows so that, within a query, the more relevant come higher.

    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    task = "ranking"
    _DEFAULT_LOSS = "lambdamart"

    @suggesting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        offset: Any = None,
        groups: Any = None,
        time_order: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """`y` is each row's relevance, and `qid` its query: ids of any type, in any order."""
        if qid is None:
            raise ValueError("BoostRanker needs each row's query: call fit(X, y, qid=ids).")
        others = {"qid": qid, "offset": offset, "groups": groups, "time_order": time_order}
        return self._fit(
            FitArguments(X, y, sample_weight, others),
            FitArguments(X_val, y_val, sample_weight_val, {"qid": qid_val, "offset": offset_val}, "_val"),
        )

    @on_a_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any, offset: Any = None) -> float:
        """NDCG over each query's first 10 rows, or the loss's `k`."""
        scores = np.asarray(self.predict(X, offset))
        warn_of_other_row_order(X, {"y": y, "sample_weight": sample_weight, "qid": qid})
        relevance, queries = (read_vector(*named, len(scores)) for named in ((y, "y"), (qid, "qid")))
        weights = read_weights(sample_weight, "sample_weight", len(scores))
        k = getattr(self.loss, "k", LambdaMART.k)
        return ndcg(finite_numbers(relevance, "y"), scores, id_codes(queries, "qid"), weights, k)
