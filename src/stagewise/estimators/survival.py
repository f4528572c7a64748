"""Time to an event, which some rows have not had yet."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from stagewise.auto.candidates import Candidate
from stagewise.boosting.monitor import Round
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import TrainResult
from stagewise.boosting.task import Task
from stagewise.data.matrix import by_row, to_host
from stagewise.data.table import warn_of_other_row_order
from stagewise.data.targets import (
    read_events,
    read_times,
    read_vector,
    read_weights,
)
from stagewise.dataset import Dataset
from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.components import Components
from stagewise.estimators.fitted import on_a_snapshot, takes_partitions
from stagewise.estimators.newton import Boost
from stagewise.estimators.parameters import check_learner, store_parameters, suggesting
from stagewise.explain.nodes import boosters_reached
from stagewise.learners.componentwise import Componentwise
from stagewise.losses.base import Loss
from stagewise.metrics.orders import concordance
from stagewise.model.baseline import learn_baseline
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.tree.params import Growth

_FOR_ANY_LEARNER = {"learning_rate", "subsample"}


class BoostSurvival(Components, Boost):
    """Newton trees that predict a risk, higher for rows that fail sooner, and survival curves.

    With `estimator=sw.learners.Linear()` it is CoxBoost.
    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    task = "survival"
    _DEFAULT_LOSS = "cox"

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
        estimator: Any = None,
    ) -> None:
        store_parameters(self, locals())

    @suggesting
    def fit(  # type: ignore[override]
        self,
        X: Any,
        time: Any,
        sample_weight: Any = None,
        *,
        event: Any = None,
        offset: Any = None,
        groups: Any = None,
        time_order: Any = None,
        X_val: Any = None,
        time_val: Any = None,
        sample_weight_val: Any = None,
        event_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """`event` is 1 where the event happened at `time`, and 0 where watching stopped then."""
        if event is None:
            raise ValueError(
                "BoostSurvival needs to know which rows had the event: call fit(X, time, event=e), with 1 "
                "for an event and 0 for a censored row."
            )
        others = {"event": event, "offset": offset, "groups": groups, "time_order": time_order}
        return self._fit(
            FitArguments(X, time, sample_weight, others),
            FitArguments(
                X_val, time_val, sample_weight_val, {"event": event_val, "offset": offset_val}, "_val"
            ),
        )

    @on_a_snapshot
    def predict_survival(self, X: Any, times: Any, offset: Any = None) -> Array:
        """[row, time]: the chance of having had no event by then."""
        risks = np.asarray(self.predict(X, offset))
        times = np.atleast_1d(times)
        assert self.model_.baseline is not None
        times = read_times(read_vector(times, "times", len(times)), "times")
        gating = self.model_.gating
        if gating is None or not gating.baselines:
            return self.model_.baseline.survival(risks, times)
        # A booster that knows each entity's own risk leaves another baseline than one that does not.
        reached = np.asarray(self._boosters_reached(X))
        curves = np.empty((len(risks), len(times)))
        for booster, baseline in enumerate(gating.baselines):
            curves[reached == booster] = baseline.survival(risks[reached == booster], times)
        return curves

    @takes_partitions
    def _boosters_reached(self, X: Any, offset: Any = None) -> Array:
        return boosters_reached(self.model_, to_host(self._encode(X)), self.n_jobs)

    @on_a_snapshot
    def score(self, X: Any, time: Any, sample_weight: Any = None, *, event: Any, offset: Any = None) -> float:
        """Harrell's concordance: 1 for a perfect order, and 0.5 for chance."""
        risks = np.asarray(self.predict(X, offset))
        warn_of_other_row_order(X, {"time": time, "sample_weight": sample_weight, "event": event})
        times, events = (read_vector(*named, len(risks)) for named in ((time, "time"), (event, "event")))
        weights = read_weights(sample_weight, "sample_weight", len(risks))
        return concordance(read_times(times, "time"), read_events(events, "event"), risks, weights)

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        if self.estimator is None:
            return
        check_learner(self.estimator, "regressor", type(self).__name__)
        others = {name: getattr(self, name) for name in ("monotone_constraints", "interaction_constraints")}
        if isinstance(self.estimator, Componentwise):
            del others["monotone_constraints"]
        for_trees = [*self._given(), *(name for name, value in others.items() if value is not None)]
        if self.text_features is not None and len(self.text_features):
            for_trees.append("text_features")
        if self.device != "cpu":
            for_trees.append("device")
        if unusable := [name for name in for_trees if name not in _FOR_ANY_LEARNER]:
            raise ValueError(f"{unusable[0]} is for the built-in trees. Leave it, or estimator, unset.")

    def _needs_table(self) -> bool:
        return True  # the baseline curve needs the training rows' scores

    def _booster_params(self, task: Task, dataset: Dataset, seed: int) -> BoosterParams:
        if self.estimator is None:
            return super()._booster_params(task, dataset, seed)
        given = self._overrides(seed)
        return BoosterParams(method="friedman", estimator=self.estimator, max_depth=1, **given)

    def _candidates(self, task: Task, dataset: Dataset, seed: int) -> list[Candidate]:
        if self.estimator is None:
            return super()._candidates(task, dataset, seed)
        return [Candidate(type(self.estimator).__name__, self._booster_params(task, dataset, seed))]

    def _calibrated_model(self, result: TrainResult, dataset: Dataset) -> Model:
        """With its baseline survival curve."""
        model = result.model()
        if model.baseline is not None:
            return model
        if result.training_scores:
            dataset = result.training_scores.dataset
            scores = result.training_scores.raw_scores.T
        else:
            scores = model.score_encoded(by_row(to_host(dataset.X)), self.n_jobs)
            scores += 0 if dataset.offset is None else dataset.offset
        times = np.abs(dataset.target)
        baseline = learn_baseline(
            model.link, times, dataset.target > 0, dataset.weights_or_ones(), scores[:, 0]
        )
        return dataclasses.replace(model, baseline=baseline)
