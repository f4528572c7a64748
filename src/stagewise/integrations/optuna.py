"""Pruning Optuna's trials."""

from typing import TYPE_CHECKING, Any

from stagewise.runtime.extras import require_extra

require_extra("stagewise.integrations.optuna", "optuna", "optuna")

import optuna  # noqa: E402

if TYPE_CHECKING:
    from stagewise import Round


class PruningCallback:
    """Reports a validation metric to the trial after each round, and raises `TrialPruned` if it should stop.

    `metric` is one of the estimator's `eval_metric`; by default the last, or else the validation loss.
    A callback follows one booster: of an automatic fit, the first.
    """

    def __init__(self, trial: Any, metric: str | None = None) -> None:
        self.trial = trial
        self.metric = metric
        self._last_number: float = 0

    def __deepcopy__(self, _: object) -> "PruningCallback":
        """scikit-learn's `clone` must not copy the trial, or the study would not hear of it."""
        return self

    def __call__(self, latest: "Round") -> None:
        if latest.number <= self._last_number:  # a trial has one value for each step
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
        self.trial.report(scores[name], latest.number)
        if self.trial.should_prune():
            raise optuna.TrialPruned(f"Pruned after round {latest.number}.")
