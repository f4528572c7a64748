"""Pruning Optuna's trials."""

import copy
from typing import Any

from stagewise import Round
from stagewise.runtime.extras import require_extra

require_extra("stagewise.integrations.optuna", "optuna", "optuna")

import optuna  # noqa: E402


class PruningCallback:
    """Reports a validation metric to the trial after each round, and raises `TrialPruned` if it should stop.

    `metric` is one of the estimator's `eval_metric`; by default the last, or else the validation loss.
    Of an automatic fit, it follows the first booster. In a trial of several fits, the steps count on.
    """

    def __init__(self, trial: Any, metric: str | None = None) -> None:
        self.trial = trial
        self.metric = metric
        self._last_number: float = 0
        self._step: int | None = None

    def __deepcopy__(self, _: object) -> "PruningCallback":
        """scikit-learn's `clone` must not copy the trial, or the study would not hear of it."""
        return self

    def for_one_fit(self) -> "PruningCallback":
        """Each fit calls this as it begins."""
        fresh = copy.copy(self)
        fresh._last_number = 0
        fresh._step = None
        return fresh

    def __call__(self, latest: Round) -> None:
        if not isinstance(latest, Round):
            raise TypeError(
                "PruningCallback is for stagewise's own estimators. With stagewise.compat.lightgbm, "
                "use LightGBMPruningCallback, of optuna-integration."
            )
        if latest.number <= self._last_number:  # an automatic fit has begun its next booster
            self._last_number = float("inf")
            return
        self._last_number = latest.number
        if latest.validation_loss is None:
            raise ValueError("PruningCallback needs rows to validate on: pass X_val and y_val to fit.")
        scores = {"validation": latest.validation_loss} | latest.metrics
        name = self.metric or list(scores)[-1]
        if name not in scores:
            raise ValueError(
                f"The fit has no metric {name!r}, only {', '.join(scores)}. List it in eval_metric."
            )
        direction = "maximize" if name in latest.maximized else "minimize"
        if self.trial.study.direction.name.lower() != direction:
            raise ValueError(
                f"The study would prune its best trials by {name!r}. Create it with direction={direction!r}."
            )
        if self._step is None:  # a trial has one value for each step, so go on from any earlier fit's
            self._step = self.trial.study.get_trials(deepcopy=False)[self.trial.number].last_step or 0
        self._step += 1
        self.trial.report(scores[name], self._step)
        if self.trial.should_prune():
            raise optuna.TrialPruned(f"Pruned after round {latest.number}.")
