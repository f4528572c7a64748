"""What the regressor and the classifier share."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from stagewise.auto.fit import fit_automatic
from stagewise.boosting.monitor import Monitor, Round
from stagewise.boosting.plain import Request, fit_plain
from stagewise.boosting.problem import Encoded, Problem, Task
from stagewise.data.schema import Schema
from stagewise.data.table import open_table
from stagewise.data.targets import TargetScale, relative_weights
from stagewise.estimators.inputs import Inputs, read_inputs, read_validation
from stagewise.estimators.parameters import (
    MOST_BINS,
    check_parameter,
    check_parameters,
    given_recipe,
    seed_from,
)
from stagewise.losses import Loss
from stagewise.model.file import write_model
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team, thread_count
from stagewise.tree.settings import Growth
from stagewise.version import __version__

_VALUES_PER_THREAD = 10_000


class Facts(NamedTuple):
    """What a fitted estimator knows besides its model."""

    history: dict[str, list[float]]
    chosen_params: dict[str, Any]
    has_text_names: bool  # scikit-learn shows names only if all are text
    target_name: str | None


class BoostEstimator(BaseEstimator):
    """Gradient boosting with regularised second-order trees.

    With `n_estimators=None` the fit is automatic: it holds out rows, finds the number of rounds, and
    refits on all rows. With a number it grows that many rounds. Whatever is set is obeyed; what is left
    as None or "auto" is chosen, and shown in `chosen_params_`. `docs/parameters.md` describes each.
    """

    _LOSS: ClassVar[type[Loss]]

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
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
        subsample: float | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        categorical_features: Sequence[str | int] | None = None,
        early_stopping_rounds: int | None = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.loss = loss
        self.growth = growth
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.max_bin = max_bin
        self.reg_lambda = reg_lambda
        self.reg_alpha = reg_alpha
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.subsample = subsample
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.categorical_features = categorical_features
        self.early_stopping_rounds = early_stopping_rounds
        self.time_limit = time_limit
        self.callbacks = callbacks
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to a table or matrix. `X_val` is scored after each round and never trained on.

        A fit that fails or is interrupted leaves the estimator as it was.
        """
        parameters = self.get_params(deep=False)
        check_parameters(parameters, X_val is not None)
        loss = self._chosen_loss()
        monitor = Monitor(
            self.callbacks or (), self.time_limit, None if self.verbose is None else self.verbose > 0
        )
        seed = seed_from(self.random_state)
        request = Request(given_recipe(parameters), self.early_stopping_rounds, seed, monitor)
        inputs, held_out = read_inputs(X, y, sample_weight), read_validation(X_val, y_val, sample_weight_val)
        max_bin = min(int(self.max_bin or MOST_BINS), MOST_BINS)

        table = inputs.table
        with Team(thread_count(self.n_jobs, table.rows * table.width // _VALUES_PER_THREAD)) as team:
            problem = Problem.prepare(*self._encode_inputs(inputs, held_out, loss), max_bin, team)
            if self.n_estimators is None:
                outcome = fit_automatic(problem, request, team)
            else:
                outcome = fit_plain(problem, request, self.n_estimators, team)

        chosen = {"n_estimators": outcome.model.rounds, **dataclasses.asdict(outcome.recipe)}
        target_name = getattr(y, "name", None)
        facts = Facts(
            history=outcome.history,
            chosen_params=chosen | {"max_bin": max_bin, "random_state": seed},
            has_text_names=table.labels is not None and all(isinstance(label, str) for label in table.labels),
            target_name=target_name if isinstance(target_name, str) and target_name else None,
        )
        return self._adopt(outcome.model, facts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `stagewise.load`. An existing file is replaced whole or not at all."""
        check_is_fitted(self)
        parameters = {name: _to_json(value) for name, value in self.get_params(deep=False).items()}
        facts = Facts(
            self.history_, self.chosen_params_, hasattr(self, "feature_names_in_"), self.target_name_
        )
        notes = {
            "class": self._saved_name(),
            "saved_by": __version__,
            "parameters": parameters | {"callbacks": None},
            "facts": facts._asdict(),
        }
        write_model(path, self.model_, notes)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain of all splits."""
        check_is_fitted(self)
        return self.model_.importances()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _learn_target(self, target: Array) -> tuple[Array | None, TargetScale]:
        """The classes, if there are any, and the target's scale."""
        raise NotImplementedError

    def _encode_target(self, target: Array, classes: Any, scale: TargetScale, argument: str) -> Array:
        raise NotImplementedError

    def _chosen_loss(self) -> Loss:
        if isinstance(self.loss, self._LOSS):
            return self.loss
        if self.loss is None or (isinstance(self.loss, str) and self.loss == self._LOSS.name):
            return self._LOSS()
        raise ValueError(f"loss must be {self._LOSS.name!r} for {type(self).__name__}, not {self.loss!r}.")

    def _encode_inputs(
        self, inputs: Inputs, held_out: Inputs | None, loss: Loss
    ) -> tuple[Task, Encoded, Encoded | None]:
        classes, scale = self._learn_target(inputs.target)
        target = self._encode_target(inputs.target, classes, scale, "y")
        weights, median_weight = relative_weights(inputs.weights, "sample_weight")
        schema, matrix = Schema.learn(inputs.table, self.categorical_features)
        validation = held_out and Encoded(
            schema.encode(held_out.table, "X_val"),
            self._encode_target(held_out.target, classes, scale, "y_val"),
            relative_weights(held_out.weights, "sample_weight_val")[0],
        )
        return Task(schema, loss, classes, scale, median_weight), Encoded(matrix, target, weights), validation

    def _adopt(self, model: Model, facts: Facts) -> Self:
        self.model_, self.target_name_ = model, facts.target_name
        self.history_, self.chosen_params_ = facts.history, facts.chosen_params
        self.n_estimators_, self.n_features_in_ = model.rounds, model.schema.width
        self.__dict__.pop("feature_names_in_", None)
        if facts.has_text_names:
            self.feature_names_in_ = np.array(model.schema.names, object)
        if model.classes is not None:
            self.classes_ = model.classes
        return self

    def _saved_name(self) -> str:
        return "BoostRegressor" if self.model_.classes is None else "BoostClassifier"

    def _encode(self, X: Any) -> Any:
        check_is_fitted(self)
        check_parameter("n_jobs", self.n_jobs)
        return self.model_.schema.encode(open_table(X), owner=type(self).__name__)

    def _scores(self, X: Any) -> Array:
        encoded = self._encode(X)
        return self.model_.scores(encoded, self.n_jobs)

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        encoded = self._encode(X)
        return self.model_.staged_scores(encoded, self.n_jobs)


def _to_json(value: Any) -> Any:
    """A parameter as the model file keeps it; None for what only a pickle could hold."""
    if isinstance(value, Loss):
        return value.name
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float):
        return value
    return [_to_json(item) for item in value] if hasattr(value, "__len__") else None
