"""The scikit-learn classes."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from stagewise.compat.booster import CustomObjective
from stagewise.compat.conversion import as_classifier, as_regressor, with_model
from stagewise.compat.estimator import BaseModel, for_each_set
from stagewise.compat.xgboost.callback import EvalsLog
from stagewise.compat.xgboost.core import Booster, CustomMetric, DMatrix, marker_error
from stagewise.compat.xgboost.data import missing_marker
from stagewise.compat.xgboost.settings import objective_name
from stagewise.compat.xgboost.training import train
from stagewise.estimators.parameters import store_parameters
from stagewise.links import LOGIT, SEPARATE_LOGITS, SOFTMAX
from stagewise.runtime.jit import Array

_NOT_FOR_BOOSTER = (
    "n_estimators",
    "importance_type",
    "missing",
    "feature_types",
    "early_stopping_rounds",
    "callbacks",
)
EvalSet = Sequence[tuple[Any, Any]]


class XGBModel(BaseModel):
    """A parameter that is None has XGBoost's default."""

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: Any = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: Any = None,
        random_state: Any = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: Any = None,
        enable_categorical: bool = True,
        feature_types: Any = None,
        feature_weights: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        callbacks: Any = None,
        **kwargs: Any,
    ) -> None:
        store_parameters(self, locals())

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: EvalSet | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
    ) -> Self:
        rows = _row_arguments(sample_weight, sample_weight_eval_set, base_margin, base_margin_eval_set)
        return self._fit(X, y, eval_set or (), rows, verbose, xgb_model)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """After early stopping, with the rounds up to the best."""
        kind = "margin" if output_margin else "value"
        rounds = self._iteration_range(iteration_range)
        return self.get_booster().inplace_predict(
            X, rounds, kind, self.missing, validate_features, base_margin
        )

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Array:
        rounds = self._iteration_range(iteration_range)
        return self.get_booster().predict(self._matrix(X), pred_leaf=True, iteration_range=rounds)

    def get_booster(self) -> Booster:
        return self._fitted_booster()

    def get_xgb_params(self) -> dict[str, Any]:
        params = self.get_params().items()
        return {name: value for name, value in params if name not in _NOT_FOR_BOOSTER and not callable(value)}

    def get_num_boosting_rounds(self) -> int:
        return 100 if self.n_estimators is None else self.n_estimators

    def evals_result(self) -> EvalsLog:
        if not getattr(self, "evals_result_", None):
            raise ValueError("There is no evaluation result, since fit had no eval_set.")
        return self.evals_result_

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        self.get_booster().save_model(fname)

    def load_model(self, fname: Any) -> None:
        self._Booster = Booster({"nthread": self.n_jobs}, model_file=fname)
        settings = self._Booster._objective_settings()
        settings.pop("num_class", None)  # a later fit counts its own classes
        self.set_params(**{"objective": None} | settings)
        if self._Booster._missing is not None:
            self.missing = self._Booster._missing

    def to_stagewise(self) -> Any:
        """One of stagewise's own estimators that predicts as this does."""
        estimator = self._booster_estimator()
        return estimator if self._objective_name() == "multi:softmax" else as_regressor(estimator)

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def feature_importances_(self) -> Array:
        booster = self.get_booster()
        scores = booster.get_score(importance_type=self.importance_type or "gain")
        importances = np.array([scores.get(name, 0) for name in booster._shown_names()], np.float32)
        return importances / (importances.sum() or np.float32(1))

    def _fit(
        self,
        X: Any,
        y: Any,
        eval_set: EvalSet,
        rows: dict[str, tuple[Any, Any]],
        verbose: Any,
        xgb_model: Any,
    ) -> Self:
        """`rows` has each argument of `DMatrix`: for training, and as a list for the evaluation sets."""
        training = self._matrix(X, y, **{name: values for name, (values, _) in rows.items()})
        by_set = {name: for_each_set(lists, len(eval_set), name) for name, (_, lists) in rows.items()}
        evals = []
        for position, (X_val, y_val) in enumerate(eval_set):
            others = {name: lists[position] for name, lists in by_set.items()}
            is_training = X_val is X and y_val is y and all(others[name] is rows[name][0] for name in rows)
            evals.append(
                (training if is_training else self._matrix(X_val, y_val, **others), f"validation_{position}")
            )

        metrics = self.eval_metric if isinstance(self.eval_metric, list | tuple) else [self.eval_metric]
        params = self.get_xgb_params() | {
            "eval_metric": [name for name in metrics if isinstance(name, str)] or None
        }
        evals_result: EvalsLog = {}
        self._Booster = train(
            params | self._objective_params(training),
            training,
            self.get_num_boosting_rounds(),
            evals,
            _custom_objective(self.objective) if callable(self.objective) else None,
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=evals_result,
            verbose_eval=verbose,
            xgb_model=xgb_model.get_booster() if isinstance(xgb_model, XGBModel) else xgb_model,
            callbacks=self.callbacks,
            custom_metric=_custom_metric(list(filter(callable, metrics))),
        )
        self.evals_result_ = evals_result
        return self

    def _booster_estimator(self) -> Any:
        if (marker := missing_marker(self.missing)) is not None:
            raise marker_error(marker)
        return self.get_booster().to_stagewise()

    def _objective_name(self) -> str:
        return objective_name(self.get_booster()._settings)

    def _objective_params(self, training: DMatrix) -> dict[str, Any]:
        return {}

    def _matrix(self, X: Any, y: Any = None, **others: Any) -> DMatrix:
        return DMatrix(X, y, missing=self.missing, feature_types=self.feature_types, **others)

    def _iteration_range(self, given: tuple[int, int] | None) -> tuple[int, int]:
        return given if given is not None and given[1] else (0, self.get_booster()._best_rounds())


class XGBRegressor(RegressorMixin, XGBModel):
    def __init__(self, *, objective: Any = "reg:squarederror", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)


class XGBClassifier(ClassifierMixin, XGBModel):
    """The labels must be 0, 1 and so on."""

    def __init__(self, *, objective: Any = "binary:logistic", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    @property
    def n_classes_(self) -> int:
        model = self.get_booster()._model()
        return model.n_outputs if model.link is SOFTMAX else 2

    @property
    def classes_(self) -> Array:
        return np.arange(self.n_classes_)

    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> Array:
        margins = super().predict(X, output_margin=True, **options)
        if output_margin:
            return margins
        link = self.get_booster()._model().link
        if link is SOFTMAX:
            return margins.argmax(axis=1)
        if link in (LOGIT, SEPARATE_LOGITS) or self._objective_name() == "binary:logitraw":
            return (margins > 0).astype(int)
        return (super().predict(X, **options) > 0.5).astype(int)

    def to_stagewise(self) -> Any:
        estimator = self._booster_estimator()
        if self._objective_name() == "binary:logitraw":
            estimator = with_model(estimator, link=SEPARATE_LOGITS)
        return as_classifier(estimator, self.classes_)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        options = {
            "validate_features": validate_features,
            "base_margin": base_margin,
            "iteration_range": iteration_range,
        }
        margins = super().predict(X, output_margin=True, **options)
        probabilities = self.get_booster()._predictions(margins.reshape(len(margins), -1)).astype(np.float32)
        return (
            probabilities if probabilities.ndim == 2 else np.column_stack([1 - probabilities, probabilities])
        )

    def _matrix(self, X: Any, y: Any = None, **others: Any) -> DMatrix:
        if y is not None and np.asarray(y).dtype.kind in "OSUT" and isinstance(np.asarray(y).flat[0], str):
            raise ValueError(
                "The classes in y must be 0, 1 and so on. Encode them with sklearn's LabelEncoder."
            )
        return super()._matrix(X, y, **others)

    def _objective_params(self, training: DMatrix) -> dict[str, Any]:
        classes = np.unique(training.labels())
        if not np.array_equal(classes, np.arange(len(classes))):
            raise ValueError(
                f"The classes in y must be 0, 1 and so on, not {classes}. Encode them with LabelEncoder."
            )
        name = self.objective if isinstance(self.objective, str) else "binary:logistic"
        if len(classes) <= 2:
            return {"objective": name}
        return {"objective": name if name == "multi:softmax" else "multi:softprob", "num_class": len(classes)}


class XGBRanker(XGBModel):
    """The queries come as `qid`, as the sizes in `group`, or as a column `qid` of a pandas frame."""

    def __init__(self, *, objective: Any = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: EvalSet | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = False,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
    ) -> Self:
        if callable(self.eval_metric):
            raise ValueError(
                "XGBRanker cannot honour a function as eval_metric. Name a metric, or use train."
            )
        rows = _row_arguments(sample_weight, sample_weight_eval_set, base_margin, base_margin_eval_set)
        rows |= {"group": (group, eval_group), "qid": (qid, eval_qid)}
        return self._fit(X, y, eval_set or (), rows, verbose, xgb_model)

    def predict(self, X: Any, **options: Any) -> Array:
        return super().predict(_without_qid(X)[0], **options)

    def score(self, X: Any, y: Any) -> float:
        """The last metric. `X` must have a column `qid`."""
        if _without_qid(X)[1] is None:
            raise ValueError("score needs each row's query, in a column of X named qid.")
        return self.get_booster()[: self._iteration_range(None)[1]]._evaluate(self._matrix(X, y))[-1][1]

    def _matrix(self, X: Any, y: Any = None, **others: Any) -> DMatrix:
        X, qid = _without_qid(X)
        return super()._matrix(X, y, **(others if qid is None else others | {"qid": qid}))


def _row_arguments(
    weight: Any, eval_weights: Any, margin: Any, eval_margins: Any
) -> dict[str, tuple[Any, Any]]:
    return {"weight": (weight, eval_weights), "base_margin": (margin, eval_margins)}


def _without_qid(X: Any) -> tuple[Any, Any]:
    return (X.drop(columns="qid"), X["qid"]) if hasattr(X, "iloc") and "qid" in X else (X, None)


def _custom_objective(function: Callable[..., Any]) -> CustomObjective:
    def objective(margins: Array, data: DMatrix) -> Any:
        if data.weight is not None and "sample_weight" not in inspect.signature(function).parameters:
            raise ValueError(
                "The fit has sample_weight, so the objective must take an argument of that name."
            )
        return function(data.get_label(), margins, **_weight_argument(data))

    return objective


def _custom_metric(functions: Sequence[Callable[..., float]]) -> CustomMetric | None:
    def metric(predictions: Array, data: DMatrix) -> list[tuple[str, float]]:
        arguments = _weight_argument(data)
        return [
            (function.__name__, function(data.get_label(), predictions, **arguments))
            for function in functions
        ]

    return metric if functions else None


def _weight_argument(data: DMatrix) -> dict[str, Array]:
    return {} if data.weight is None else {"sample_weight": data.get_weight()}
