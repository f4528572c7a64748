"""Time to an event, which some rows have not had yet."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy.sparse

from stagewise.auto.candidates import Candidate
from stagewise.boosting.booster import Plan
from stagewise.boosting.classic import Friedman
from stagewise.boosting.plain import Outcome
from stagewise.boosting.problem import Problem
from stagewise.data.resident import to_host
from stagewise.data.targets import TargetScale, finite_numbers, read_vector, read_weights
from stagewise.estimators.alignment import warn_of_other_row_order
from stagewise.estimators.components import Components
from stagewise.estimators.inputs import Given, Inputs
from stagewise.estimators.newton import Boost
from stagewise.estimators.parameters import check_learner, with_parameter
from stagewise.estimators.partitions import takes_partitions
from stagewise.estimators.peers import suggesting
from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.estimators.targets import Predictor
from stagewise.explain.regimes import boosters_reached
from stagewise.metrics.orders import concordance
from stagewise.model.baseline import learn_baseline
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.tree.settings import TreeSettings

_FOR_ANY_LEARNER = {"learning_rate", "subsample"}


class BoostSurvival(Predictor, Components, Boost):
    """Newton trees that predict a risk, higher for rows that fail sooner, and survival curves.

    With `estimator=sw.learners.Linear()` it is CoxBoost.
    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    _KIND, _Y_NAME = "survival", "time"
    _DEFAULT_LOSS = "cox"
    estimator: Any
    __init__ = with_parameter(Boost.__init__, "estimator")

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
            Given(X, time, sample_weight, others),
            Given(X_val, time_val, sample_weight_val, {"event": event_val, "offset": offset_val}),
        )

    @on_a_snapshot
    def predict_survival(self, X: Any, times: Any, offset: Any = None) -> Array:
        """[row, time]: the chance of having had no event by then."""
        risks, times = np.asarray(self.predict(X, offset)), np.atleast_1d(times)
        assert self.model_.baseline is not None
        times = _read_times(read_vector(times, "times", len(times)), "times")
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
        times, events = (read_vector(*each, len(risks)) for each in ((time, "time"), (event, "event")))
        weights = read_weights(sample_weight, "sample_weight", len(risks))
        return concordance(_read_times(times, "time"), read_events(events, "event"), risks, weights)

    def _check_parameters(self, has_validation: bool) -> None:
        super()._check_parameters(has_validation)
        if self.estimator is None:
            return
        check_learner(self.estimator, "regressor", type(self).__name__)
        others = {name: getattr(self, name) for name in ("monotone_constraints", "interaction_constraints")}
        for_trees = [*self._given(), *(name for name, value in others.items() if value is not None)]
        if self.device != "cpu":
            for_trees.append("device")
        if unusable := [name for name in for_trees if name not in _FOR_ANY_LEARNER]:
            raise ValueError(f"{unusable[0]} is for the built-in trees. Leave it, or estimator, unset.")

    def _keeps_table(self) -> bool:
        return True  # the baseline curve needs the training rows' scores

    def _plan(self, problem: Problem) -> Plan:
        if self.estimator is None:
            return super()._plan(problem)
        return Friedman(estimator=self.estimator, trees=TreeSettings("leafwise", 1, None), **self._given())

    def _candidates(self, problem: Problem) -> list[Candidate]:
        if self.estimator is None:
            return super()._candidates(problem)
        return [Candidate(type(self.estimator).__name__, self._plan(problem))]

    def _learn_target(self, inputs: Inputs) -> tuple[None, TargetScale]:
        return None, TargetScale()

    def _encode_target(self, inputs: Inputs, classes: Any, scale: TargetScale) -> Array:
        times = _read_times(inputs.target, f"time{inputs.suffix}")
        events = read_events(inputs.others["event"], f"event{inputs.suffix}")
        if not events.any():
            raise ValueError(
                f"event{inputs.suffix} has no events: every row is censored, so there is nothing to learn "
                "from. It should be 1 where the event happened."
            )
        # A time of 0 has no sign and no logarithm, so it counts as half of the shortest other one.
        times = np.where(times > 0, times, times.min(where=times > 0, initial=times.max() or 2) / 2)
        return np.where(events, times, -times)

    def _keys(self, inputs: Inputs) -> Array:
        return np.unique(_read_times(inputs.target, "time"), return_inverse=True)[1]

    def _finish(self, outcome: Outcome, problem: Problem) -> Model:
        model, train = super()._finish(outcome, problem), problem.train
        if model.baseline is not None:
            return model
        if outcome.scored:
            train, scores = outcome.scored.sample, outcome.scored.scores.T
        else:
            encoded = to_host(train.encoded)
            scores = model.scores(encoded.tocsr() if scipy.sparse.issparse(encoded) else encoded, self.n_jobs)
            scores += 0 if train.offset is None else train.offset
        weights = train.weights.astype(float) if len(train.weights) else np.ones(len(scores))
        baseline = learn_baseline(model.link, np.abs(train.target), train.target > 0, weights, scores[:, 0])
        return dataclasses.replace(model, baseline=baseline)


def _read_times(values: Array, argument: str) -> Array:
    if values.dtype.kind in "mM":
        raise ValueError(
            f"{argument} holds dates or durations. Give it as numbers, such as days since the start."
        )
    times = finite_numbers(values, argument)
    if (times < 0).any():
        raise ValueError(
            f"{argument} has negative values, such as {times.min():g}. Times count from each row's start; "
            "censored rows are marked by event=0, not by a sign."
        )
    return times


def read_events(values: Array, argument: str) -> Array:
    events = finite_numbers(values, argument)
    if (strays := events[(events != 0) & (events != 1)]).size:
        raise ValueError(
            f"{argument} must be 1 (or True) where the event happened and 0 where the row was censored, "
            f"but has the value {strays[0]:g}."
        )
    return events == 1
