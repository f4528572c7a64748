"""`Booster`."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from stagewise.compat.booster import (
    BaseBooster,
    CustomObjective,
    Setup,
    by_position,
    contributions,
    read_original_model,
)
from stagewise.compat.conversion import with_two_outputs
from stagewise.compat.data import Data
from stagewise.compat.lightgbm import settings
from stagewise.compat.lightgbm.callback import EvalResult
from stagewise.compat.lightgbm.data import Dataset
from stagewise.compat.metrics import Metric
from stagewise.compat.objectives import Objective, with_positive_weight
from stagewise.compat.settings import warn_of_unused, with_main_names
from stagewise.data.table import open_table
from stagewise.estimators.stepwise import StepwiseOptions
from stagewise.export.lightgbm import feature_names, lightgbm_text
from stagewise.runtime.hashing import derive_seed
from stagewise.runtime.jit import Array

__all__ = ["Booster", "Dataset", "LightGBMError"]

LightGBMError = ValueError
# It gives a name, a value and whether higher is better; or a list of those.
CustomMetric = Callable[[Array, Dataset], Any]
CustomMetrics = CustomMetric | Sequence[CustomMetric] | None
_SEEDS = ("bagging_seed", "feature_fraction_seed", "extra_seed")
_OBJECTIVE_PARAMETERS = (
    *("alpha", "fair_c", "tweedie_variance_power", "poisson_max_delta_step", "scale_pos_weight"),
    *("lambdarank_truncation_level", "num_class"),
)


class Booster(BaseBooster):
    """A model, which `update` adds a round to."""

    _LIBRARY = "lightgbm"
    _LEARNING_RATE = "learning_rate"
    _OBJECTIVE_SETTINGS = ("objective", *_OBJECTIVE_PARAMETERS)

    def __init__(
        self,
        params: Mapping[str, Any] | None = None,
        train_set: Dataset | None = None,
        model_file: str | os.PathLike[str] | None = None,
        model_str: str | None = None,
    ) -> None:
        self.params = dict(params or {})
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self._train_data_name = "training"
        self.train_set = train_set
        self.valid_sets: list[Dataset] = []
        self.name_valid_sets: list[str] = []
        if train_set is not None:
            self.params = with_main_names("lightgbm", checked(train_set).params) | with_main_names(
                "lightgbm", self.params
            )
        super().__init__(self.params)
        if train_set is not None:
            if "categorical_feature" in self._settings:
                train_set.set_categorical_feature(self._settings["categorical_feature"])
            self._attributes["categories"] = list(train_set._category_names().items())
        elif model_file is not None:
            self._read(model_file)
        elif model_str is not None:
            self.model_from_string(model_str)
        else:
            raise TypeError("A Booster needs train_set, model_file or model_str.")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"train_set": None, "valid_sets": [], "name_valid_sets": []}

    def add_valid(self, data: Dataset, name: str) -> Self:
        if self.train_set is None:
            raise ValueError(
                "This Booster has no training set, so it takes no validation set. Call eval, or pass "
                "keep_training_booster=True to train."
            )
        self.valid_sets.append(checked(data).set_feature_name(self.train_set.feature_name))
        self.name_valid_sets.append(name)
        return self

    def set_train_data_name(self, name: str) -> Self:
        self._train_data_name = name
        return self

    def reset_parameter(self, params: Mapping[str, Any]) -> Self:
        self._change_settings(params)
        self.params |= params
        return self

    def free_dataset(self) -> Self:
        self._end_training()
        self.train_set = None
        self.valid_sets = []
        self.name_valid_sets = []
        return self

    def update(self, train_set: Dataset | None = None, fobj: CustomObjective | None = None) -> bool:
        """It returns False: unlike LightGBM's, it goes on even if a tree has no split."""
        self.train_set = checked(train_set or self.train_set)
        if fobj is not None and settings.objective_name(self._settings) != "none":
            self._change_settings({"objective": "none"})
        if fobj is None and settings.objective_name(self._settings) == "none":
            raise ValueError("With no objective, update needs fobj, a function that gives the derivatives.")
        self._add_round(self.train_set, fobj)
        return False

    def eval(self, data: Dataset, name: str, feval: CustomMetrics = None) -> list[EvalResult]:
        scores = self._evaluate(checked(data))
        results = [EvalResult(name, metric.name, score, metric.greater_is_better) for metric, score in scores]
        for function in [feval] if callable(feval) else feval or ():
            answer = function(self._predictions(self._scores_in_training(data)), data)
            results += [
                EvalResult(name, *triple) for triple in (answer if isinstance(answer, list) else [answer])
            ]
        return results

    def eval_train(self, feval: CustomMetrics = None) -> list[EvalResult]:
        return self.eval(checked(self.train_set), self._train_data_name, feval)

    def eval_valid(self, feval: CustomMetrics = None) -> list[EvalResult]:
        sets = zip(self.valid_sets, self.name_valid_sets, strict=True)
        return [result for data, name in sets for result in self.eval(data, name, feval)]

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **params: Any,
    ) -> Array:
        """After early stopping, with the rounds up to the best. No `init_score` is added."""
        if isinstance(data, Dataset):
            raise TypeError("predict takes the table itself, not a Dataset.")
        if params:
            self._check_settings(with_main_names("lightgbm", params))
        X = self._aligned(data, validate_features)
        rounds = self._range(start_iteration, num_iteration)
        estimator = self._with_rounds(rounds)
        model = estimator.model_
        if pred_leaf:
            is_leaf = ~model.terms.is_split
            earlier_leaves = np.cumsum(is_leaf) - is_leaf
            roots = model.terms.tree_starts[:-1]
            return (earlier_leaves[estimator.apply(X) + roots] - earlier_leaves[roots]).astype(np.int32)
        left_out = model.base_score * (rounds.start > 0)  # LightGBM's first trees hold the base score
        if pred_contrib:
            values = contributions(estimator, X)
            values[:, :, -1] -= left_out
            return values.reshape(len(values), -1)
        scores = self._raw_scores(
            estimator, X, np.tile(-left_out, (open_table(X).rows, 1)) if rounds.start else None
        )
        return self._squeezed(scores) if raw_score else self._predictions(scores)

    def feature_importance(self, importance_type: str = "split", iteration: int | None = None) -> Array:
        """For each feature, the number of its splits, or their total gain."""
        if importance_type not in ("split", "gain"):
            raise ValueError(f"importance_type must be 'split' or 'gain', not {importance_type!r}.")
        totals = self._split_totals(importance_type, self._range(0, iteration))
        return totals.astype(np.int32) if importance_type == "split" else totals

    def feature_name(self) -> list[str]:
        return feature_names(self._model().schema)

    def current_iteration(self) -> int:
        return self._rounds()

    def num_trees(self) -> int:
        return len(self._model().terms)

    def num_model_per_iteration(self) -> int:
        return self._model().n_outputs

    def num_feature(self) -> int:
        return self._model().schema.width

    def model_to_string(self, num_iteration: int | None = None, start_iteration: int = 0) -> str:
        rounds = self._range(start_iteration, num_iteration)
        model = self._with_rounds(rounds).model_
        model = dataclasses.replace(model, base_score=model.base_score * (rounds.start == 0))
        parameters = {name: self._settings[name] for name in _OBJECTIVE_PARAMETERS if name in self._settings}
        objective = settings.objective_line(self._settings, model.n_outputs)
        return lightgbm_text(model, objective, parameters, dict(self._attributes.get("categories", ())))

    def model_from_string(self, model_str: str) -> Self:
        self._adopt(self._read_original_format(model_str.encode(), "model_str"))
        return self

    def save_model(self, filename: str | os.PathLike[str], num_iteration: int | None = None) -> Self:
        """As LightGBM's text, which LightGBM opens too; or in our format, if the name ends in `.sw`."""
        self._write(
            filename, self._range(0, num_iteration), lambda: self.model_to_string(num_iteration).encode()
        )
        return self

    def _check_settings(self, given: Mapping[str, Any]) -> None:
        settings.check_settings(given)

    def _set_up(self, data: Data, is_custom: bool) -> Setup:
        given = self._settings
        settings.check_num_class(given)
        objective = self._objective()
        labels = self._labels(data)
        objective.check(labels)
        weights = None if is_custom else data.weights()  # a custom objective applies them itself
        if settings.objective_name(given) == "mape":
            factors = 1 / np.maximum(1, np.abs(labels))
            weights = factors / factors.mean() * (1 if weights is None else weights)
        # The base score comes before any weight for the positive class.
        has_base_score = given.get("boost_from_average", True) and data.offset is None and not is_custom
        base_score = objective.best_constant(labels, weights) if has_base_score else np.zeros(1)
        if settings.objective_name(given) == "binary":
            weights = self._balanced(weights, labels)
        elif given.get("is_unbalance") or given.get("scale_pos_weight", 1) != 1:
            name = "is_unbalance" if given.get("is_unbalance") else "scale_pos_weight"
            warn_of_unused(name, settings.objective_name(given))

        parameters = self._our_parameters(settings.DEFAULTS, data) | {"growth": "leafwise"}
        subsample_freq = max(0, int(given.get("bagging_freq", 0)))
        if not subsample_freq:  # as in LightGBM, bagging_fraction alone does nothing
            parameters["subsample"] = 1.0
        if seeds := [given[name] for name in _SEEDS if name in given]:
            parameters["random_state"] = derive_seed(parameters["random_state"], *seeds)
        options = StepwiseOptions(
            base_score=base_score.tolist(),
            hessian_factor=objective.hessian_factor,
            subsample_freq=subsample_freq or 1,
            extra_trees=bool(given.get("extra_trees")),
            estimates_leaf_rows=True,
            line_search=not objective.loss.has_newton_step,
            ignored_features=_unlisted_features(parameters.get("interaction_constraints"), data),
            unseen_missing_as=0.0,
            covers_are_rows=True,
        )
        return Setup(objective, parameters, options, weights, self._metrics(data))

    def _objective(self) -> Objective:
        return settings.OBJECTIVES[settings.objective_name(self._settings)](self._settings)

    def _balanced(self, weights: Array | None, labels: Array) -> Array | None:
        if not self._settings.get("is_unbalance") or not 0 < labels.mean() < 1:
            return with_positive_weight(weights, labels, self._settings.get("scale_pos_weight", 1))
        ratio = (1 - labels.mean()) / labels.mean()  # whichever class is the rarer gets the weight
        return with_positive_weight(weights, labels if ratio > 1 else 1 - labels, max(ratio, 1 / ratio))

    def _labels(self, data: Data) -> Array:
        labels = data.labels()
        if labels.ndim > 1:
            raise ValueError(f"The label must have one value for each row, but has the shape {labels.shape}.")
        return (labels > 0).astype(float) if settings.objective_name(self._settings) == "binary" else labels

    def _metrics(self, data: Data) -> list[Metric]:
        names = settings.metric_names(self._settings) or [self._objective().metric]
        return [metric for name in names for metric in settings.metrics_named(name, self._settings) or ()]

    def _offsets(self, data: Data, base_score: Array) -> Array | None:
        return data.offsets()

    def _best_rounds(self) -> int:
        return self.best_iteration if self.best_iteration > 0 else self._rounds()

    def _range(self, start: int, count: int | None) -> range:
        """As in LightGBM, a count of 0 or less, or one that is too high, means all the rest."""
        if count is None:
            count = self._best_rounds() if start <= 0 else 0
        if start >= self._rounds() > 0:
            raise ValueError(
                f"start_iteration must be below the model's {self._rounds()} rounds, not {start}."
            )
        rounds = range(self._rounds())[max(start, 0) :]
        return rounds[:count] if count > 0 else rounds

    def _aligned(self, X: Any, checks_names: bool) -> Any:
        """LightGBM takes columns by position. A frame that has all the model's names is matched by those."""
        schema = self._model().schema
        if schema.names is None:
            return X
        table = open_table(X)
        if table.names and set(schema.names_among(table.names)) <= set(table.names):
            return X
        if table.names and checks_names:
            raise ValueError(f"The model has the features {schema.names}, and the data has {table.names}.")
        return by_position(table, schema.names)

    def _read_original_format(self, content: bytes, name: str) -> Any:
        estimator = read_original_model("LightGBM", content, name)
        line = re.search(rb"^objective=(\w+)", content, re.MULTILINE)
        stated = dict(re.findall(r"^\[(\w+): (.+)\]\r?$", content.decode(), re.MULTILINE))
        parameters = {name: stated[name] for name in _OBJECTIVE_PARAMETERS if name in stated}
        objective = line[1].decode() if line else "none"
        self._restore_objective(with_main_names("lightgbm", {"objective": objective, **parameters}))
        self._attributes = {}
        is_pair = self._settings["objective"] == "multiclass" and estimator.model_.n_outputs == 1
        return with_two_outputs(estimator) if is_pair else estimator


def checked(data: Any) -> Dataset:
    if not isinstance(data, Dataset):
        raise TypeError(f"The data must be a Dataset of stagewise.compat.lightgbm, not {type(data)}.")
    return data


def _unlisted_features(interaction_sets: Any, data: Data) -> list[int]:
    """LightGBM never splits a feature that is in none of the sets."""
    if interaction_sets is None:
        return []
    schema = data.cached.schema
    listed = {schema.position_of(column) for columns in interaction_sets for column in columns}
    return sorted(set(range(schema.width)) - listed)
