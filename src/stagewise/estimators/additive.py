"""Additive models: a table of effects for each feature, and for the strongest pairs."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from stagewise.auto.additive import Pairs, fit_additive
from stagewise.auto.regimes import fit_regimes
from stagewise.backends.base import Backend
from stagewise.boosting.monitor import Monitor, Round
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.dataset import Dataset
from stagewise.estimators.base import Estimator
from stagewise.estimators.fitted import Classifier, Regressor, on_a_snapshot
from stagewise.estimators.parameters import choose_loss, store_parameters
from stagewise.estimators.preparation import position_for
from stagewise.explain.rating import rating_table
from stagewise.losses import Loss
from stagewise.structure.found import Structure

_DEFAULT_RATE = 0.5


class Additive(Estimator):
    """Boosted tables, whose effects add up to the raw score."""

    _DEFAULT_LOSS: ClassVar[str]
    trace = False

    @on_a_snapshot
    def rating_table(self) -> Any:
        """The whole model, as an Arrow table: each band or level, its effect, exposure and uncertainty."""
        return rating_table(self._fitted_model(), self.output_names_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def get_loss(self) -> Loss:
        loss = self._DEFAULT_LOSS if self.loss is None else self.loss
        return choose_loss(loss, self.task, type(self).__name__, getattr(self, "alpha", None))

    def holds_out_rows(self, has_validation: bool = False) -> bool:
        return self.n_estimators is None

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        if self.early_stopping_rounds and self.n_estimators:
            raise ValueError(
                "early_stopping_rounds is for a fit that finds its rounds. Leave n_estimators as None."
            )
        if (self.learning_rate or 0) > 1:
            raise ValueError(
                f"learning_rate must be at most 1 for an additive model, not {self.learning_rate!r}."
            )

    def _needs_table(self) -> bool:
        return True  # to put the bands' edges at round numbers

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        return BoosterParams(
            method="additive",
            n_estimators=self.n_estimators or 0,
            learning_rate=float(self.learning_rate or _DEFAULT_RATE),
            early_stopping_rounds=self.early_stopping_rounds,
            seed=seed,
        )

    def _train(
        self, task: Task, dataset: Dataset, seed: int, backend: Backend, monitor: Monitor
    ) -> TrainResult:
        return fit_additive(
            self._booster_params(task, dataset, seed), self._pairs(task), task, dataset, backend, monitor
        )

    def _search(
        self,
        task: Task,
        dataset: Dataset,
        structure: Structure,
        seed: int,
        backend: Backend,
        monitor: Monitor,
    ) -> TrainResult:
        def fit(regime_dataset: Dataset, monitor: Monitor) -> TrainResult:
            return self._train(task, regime_dataset, seed, backend, monitor)

        params = self._booster_params(task, dataset, seed)
        return fit_regimes(fit, params, task, dataset, structure, backend, monitor, may_derive=False)

    def _chosen_params(self, result: TrainResult) -> dict[str, Any]:
        return result.params.reported()

    def _pairs(self, task: Task) -> Pairs:
        if isinstance(self.pairs, numbers.Integral):
            return int(self.pairs)
        pairs = []
        for pair in self.pairs:
            first, second = sorted(position_for(column, "pairs", task.schema) for column in pair)
            if first == second or task.constraints.signs.keys() & {first, second}:
                raise ValueError(
                    f"pairs lists {list(pair)}. A pair needs two columns that have no monotone constraint."
                )
            pairs.append((first, second))
        return list(dict.fromkeys(pairs))


class AdditiveRegressor(Additive, Regressor):
    """A number, as a sum of one table for each feature and for each of the best `pairs`.

    `rating_table()` gives the whole model. `docs/additive.md` describes each parameter.
    """

    _DEFAULT_LOSS = "squared_error"

    def __init__(
        self,
        pairs: int | Sequence[Sequence[str | int]] = 0,
        *,
        loss: str | Loss | None = None,
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_bin: int | None = None,
        categorical_features: Sequence[str | int] | None = None,
        assume_independent: bool = False,
        early_stopping_rounds: int | None = None,
        eval_metric: Any = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        verbose: bool | None = None,
        alpha: float | Sequence[float] | None = None,
    ) -> None:
        store_parameters(self, locals())


class AdditiveClassifier(Additive, Classifier):
    """Classes, by log-odds that are a sum of one table for each feature and for each of the best `pairs`.

    `rating_table()` gives the whole model. `docs/additive.md` describes each parameter.
    """

    _DEFAULT_LOSS = "log_loss"

    def __init__(
        self,
        pairs: int | Sequence[Sequence[str | int]] = 0,
        *,
        loss: str | Loss | None = None,
        monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_bin: int | None = None,
        categorical_features: Sequence[str | int] | None = None,
        assume_independent: bool = False,
        early_stopping_rounds: int | None = None,
        eval_metric: Any = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callable[[Round], bool | None]] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        verbose: bool | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    ) -> None:
        store_parameters(self, locals())
