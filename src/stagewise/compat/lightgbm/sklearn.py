"""The scikit-learn classes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight

from stagewise.compat.conversion import as_classifier, as_regressor
from stagewise.compat.estimator import BaseModel, for_each_set
from stagewise.compat.lightgbm.basic import Booster, Dataset
from stagewise.compat.lightgbm.callback import record_evaluation
from stagewise.compat.lightgbm.engine import Callback, train
from stagewise.compat.lightgbm.settings import metric_names
from stagewise.compat.settings import with_main_names
from stagewise.data.targets import class_codes, learn_classes, read_vector
from stagewise.estimators.parameters import store_parameters
from stagewise.runtime.jit import Array
from stagewise.runtime.warning import warn_caller

_NOT_FOR_BOOSTER = ("n_estimators", "class_weight", "importance_type")


class LGBMModel(BaseModel):
    """Any other of LightGBM's parameters may be given too, and wins over its twin in this list."""

    def __init__(
        self,
        *,
        boosting_type: str = "gbdt",
        num_leaves: int = 31,
        max_depth: int = -1,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample_for_bin: int = 200_000,
        objective: Any = None,
        class_weight: Any = None,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        min_child_samples: int = 20,
        subsample: float = 1.0,
        subsample_freq: int = 0,
        colsample_bytree: float = 1.0,
        reg_alpha: float = 0.0,
        reg_lambda: float = 0.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        importance_type: str = "split",
        **kwargs: Any,
    ) -> None:
        store_parameters(self, locals())

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        *,
        group: Any = None,
        eval_set: Any = None,
        eval_names: Sequence[str] | None = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Any = None,
        eval_at: Sequence[int] | None = None,
        feature_name: Sequence[str] | str = "auto",
        categorical_feature: Sequence[str | int] | str = "auto",
        callbacks: Sequence[Callback] | None = None,
        init_model: Any = None,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        classes = self._learn_classes(y)
        training = _dataset(X, y, classes, sample_weight, self.class_weight, init_score, group)
        training.set_feature_name(feature_name).set_categorical_feature(categorical_feature)
        pairs = _evaluation_pairs(eval_set, eval_X, eval_y)
        others = {
            "eval_sample_weight": eval_sample_weight,
            "eval_class_weight": eval_class_weight,
            "eval_init_score": eval_init_score,
            "eval_group": eval_group,
        }
        by_set = zip(
            pairs, *(for_each_set(values, len(pairs), name) for name, values in others.items()), strict=True
        )
        valid_sets = [
            training if X_val is X and y_val is y else _dataset(X_val, y_val, classes, *values)
            for (X_val, y_val), *values in by_set
        ]

        metrics = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
        settings = self._settings(classes, [name for name in metrics if isinstance(name, str)])
        objective = settings["objective"]
        if callable(objective):
            settings["objective"] = functools.partial(_call_with_labels, objective)
        evals_result: dict[str, dict[str, list[float]]] = {}
        booster = train(
            {"eval_at": eval_at} | settings,
            training,
            self.n_estimators,
            valid_sets,
            eval_names,
            [functools.partial(_call_with_labels, function) for function in filter(callable, metrics)],
            init_model.booster_ if isinstance(init_model, LGBMModel) else init_model,
            callbacks=[*(callbacks or ()), record_evaluation(evals_result)],
        )
        self._Booster = booster
        self.objective_ = objective
        self.evals_result_ = evals_result
        self.best_iteration_ = booster.best_iteration
        self.best_score_ = booster.best_score
        self.n_estimators_ = self.n_iter_ = booster.current_iteration()
        self.n_features_ = booster.num_feature()
        self.feature_name_ = booster.feature_name()
        if classes is not None:
            self.classes_ = classes
            self.n_classes_ = len(classes)
        return self

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        **options: Any,
    ) -> Array:
        """It takes the options of `Booster.predict`."""
        return self.booster_.predict(X, start_iteration, num_iteration, raw_score, **options)

    def to_stagewise(self) -> Any:
        """One of stagewise's own estimators that predicts as this does."""
        return as_regressor(self.booster_.to_stagewise())

    @property
    def booster_(self) -> Booster:
        return self._fitted_booster()

    @property
    def feature_importances_(self) -> Array:
        return self.booster_.feature_importance(self.importance_type)

    def _learn_classes(self, y: Any) -> Array | None:
        return None

    def _defaults(self, classes: Array | None) -> dict[str, Any]:
        """The objective, and the metric that goes with a function in its place."""
        return {"objective": "regression", "metric": "l2"}

    def _metric_for(self, name: str, classes: Array | None) -> str:
        return name

    def _settings(self, classes: Array | None, more_metrics: list[str]) -> dict[str, Any]:
        params = self.get_params(deep=False).items()
        listed = {name: value for name, value in params if name not in (*_NOT_FOR_BOOSTER, *self.kwargs)}
        given = with_main_names("lightgbm", listed) | with_main_names("lightgbm", self.kwargs)
        settings = self._defaults(classes) | given
        if classes is not None and len(classes) > 2:  # as in LightGBM, whatever was given
            settings["num_class"] = len(classes)
        if "metric" not in given and isinstance(settings["objective"], str):
            settings["metric"] = settings["objective"]
        usual = metric_names(settings)
        more = metric_names({"metric": [self._metric_for(name, classes) for name in more_metrics]})
        return settings | {"metric": [name for name in more if name not in usual] + usual}


class LGBMRegressor(RegressorMixin, LGBMModel):
    pass


class LGBMRanker(LGBMModel):
    def _defaults(self, classes: Array | None) -> dict[str, Any]:
        return {"objective": "lambdarank", "metric": "ndcg"}


class LGBMClassifier(ClassifierMixin, LGBMModel):
    def predict(self, X: Any, raw_score: bool = False, *arguments: Any, **options: Any) -> Array:
        values = self.predict_proba(X, raw_score, *arguments, **options)
        is_raw = callable(self.objective_) or _wants_other_output(raw_score, options)
        return values if is_raw else self.classes_[values.argmax(axis=1).clip(max=self.n_classes_ - 1)]

    def predict_proba(self, X: Any, raw_score: bool = False, *arguments: Any, **options: Any) -> Array:
        values = super().predict(X, raw_score, *arguments, **options)
        if _wants_other_output(raw_score, options):
            return values
        if callable(self.objective_):
            warn_caller("The objective is a function, so there are no probabilities. These are raw scores.")
            return values
        return values if values.ndim == 2 else np.column_stack([1 - values, values])

    def decision_function(self, X: Any, **options: Any) -> Array:
        return super().predict(X, raw_score=True, **options)

    def to_stagewise(self) -> Any:
        """With the labels in `classes_`. With a custom objective it predicts raw scores, as this does."""
        estimator = self.booster_.to_stagewise()
        return estimator if callable(self.objective_) else as_classifier(estimator, self.classes_)

    def _learn_classes(self, y: Any) -> Array:
        return learn_classes(_as_vector(y))

    def _defaults(self, classes: Array | None) -> dict[str, Any]:
        assert classes is not None
        if len(classes) > 2:
            return {"objective": "multiclass", "metric": "multi_logloss"}
        return {"objective": "binary", "metric": "binary_logloss"}

    def _metric_for(self, name: str, classes: Array | None) -> str:
        """Either kind of log loss or error stands for the one that suits the classes."""
        assert classes is not None
        kind = name.removeprefix("binary_").removeprefix("multi_")
        is_multiclass = len(classes) > 2 or self.objective in ("multiclass", "softmax")
        return f"{'multi' if is_multiclass else 'binary'}_{kind}" if kind in ("logloss", "error") else name


def _wants_other_output(raw_score: bool, options: dict[str, Any]) -> bool:
    return bool(raw_score or options.get("pred_leaf") or options.get("pred_contrib"))


def _as_vector(y: Any) -> Array:
    return read_vector(y, "y", 0 if y is None else len(y))


def _dataset(
    X: Any, y: Any, classes: Array | None, weight: Any, class_weight: Any, init_score: Any, group: Any
) -> Dataset:
    if class_weight is not None:
        weight = compute_sample_weight(class_weight, y) * (1 if weight is None else np.asarray(weight))
    label = y if classes is None else class_codes(_as_vector(y), classes, "y")
    return Dataset(X, label, weight=weight, group=group, init_score=init_score)


def _evaluation_pairs(eval_set: Any, eval_X: Any, eval_y: Any) -> list[tuple[Any, Any]]:
    if eval_X is None and eval_y is None:
        return [eval_set] if isinstance(eval_set, tuple) else list(eval_set or ())
    if eval_set is not None or eval_X is None or eval_y is None:
        raise ValueError("Pass either eval_set, or both eval_X and eval_y.")
    return list(zip(eval_X, eval_y, strict=True)) if isinstance(eval_X, tuple) else [(eval_X, eval_y)]


def _call_with_labels(function: Callable[..., Any], predictions: Array, data: Dataset) -> Any:
    """An objective or a metric takes the first two, three or four of these."""
    arguments = (data.get_label(), predictions, data.get_weight(), data.get_group())
    return function(*arguments[: len(inspect.signature(function).parameters)])
