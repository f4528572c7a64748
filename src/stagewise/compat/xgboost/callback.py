"""Callbacks for `train`, `cv` and the scikit-learn classes."""

import math
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

# By set and metric: each round's score, or in `cv` its mean and spread.
EvalsLog = dict[str, dict[str, list[Any]]]
_MAXIMIZED = ("auc", "pre", "map", "ndcg")


class TrainingCallback:
    """A subclass overrides any of these. The two for an iteration may return True to stop."""

    EvalsLog = EvalsLog

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False


class EarlyStopping(TrainingCallback):
    """Stops after `rounds` rounds with no improvement: by default, in the last metric of the last set."""

    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool = False,
        min_delta: float = 0.0,
    ) -> None:
        if min_delta < 0:
            raise ValueError(f"min_delta must be at least 0, not {min_delta!r}.")
        self.rounds = rounds
        self.metric_name = metric_name
        self.data_name = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = min_delta

    def before_training(self, model: Any) -> Any:
        self._earlier_rounds = model.num_boosted_rounds()
        self._best_loss = math.inf
        self._best_epoch = 0
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if not evals_log:
            raise ValueError("Early stopping needs an evaluation set, and a metric.")
        by_metric = evals_log[_chosen(self.data_name, evals_log, "data_name")]
        metric = _chosen(self.metric_name, by_metric, "metric_name")
        score = _mean(by_metric[metric][-1])
        maximizes = (
            metric.startswith(_MAXIMIZED) and metric != "mape" if self.maximize is None else self.maximize
        )
        loss = -score if maximizes else score
        if epoch == 0 or loss < self._best_loss - self.min_delta:
            self._best_loss = loss
            self._best_epoch = epoch
            model.set_attr(best_score=score, best_iteration=self._earlier_rounds + epoch)
        return epoch - self._best_epoch >= self.rounds

    def after_training(self, model: Any) -> Any:
        if not self.save_best:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


class EvaluationMonitor(TrainingCallback):
    """Prints the scores every `period` rounds, and after the last.

    `rank` is not read, since there is no cluster.
    """

    def __init__(
        self, rank: int = 0, period: int = 1, show_stdv: bool = False, logger: Callable[[str], Any] = print
    ) -> None:
        self.period = period
        self.show_stdv = show_stdv
        self.logger = logger
        self._unprinted = ""

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        parts = []
        for name, by_metric in evals_log.items():
            for metric, scores in by_metric.items():
                spread = f"+{scores[-1][1]:.5f}" if self.show_stdv and isinstance(scores[-1], tuple) else ""
                parts.append(f"{name}-{metric}:{_mean(scores[-1]):.5f}{spread}")
        self._unprinted = "\t".join([f"[{epoch}]", *parts]) if parts else ""
        if epoch % self.period == 0:
            self._print()
        return False

    def after_training(self, model: Any) -> Any:
        self._print()
        return model

    def _print(self) -> None:
        if self._unprinted:
            self.logger(self._unprinted)
        self._unprinted = ""


class LearningRateScheduler(TrainingCallback):
    """As in XGBoost, the rate for a round's number takes effect after that round."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        self.learning_rates = learning_rates

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        rates = self.learning_rates
        model.set_param("learning_rate", rates(epoch) if callable(rates) else rates[epoch])
        return False


class TrainingCheckPoint(TrainingCallback):
    """Saves the model every `interval` rounds."""

    default_format = "json"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        self.directory = directory
        self.name = name
        self.as_pickle = as_pickle
        self.interval = interval

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self.interval == 0:
            stem = f"{self.name}_{model.num_boosted_rounds() - 1}"
            if self.as_pickle:
                Path(self.directory, f"{stem}.pkl").write_bytes(pickle.dumps(model))
            else:
                model.save_model(Path(self.directory, f"{stem}.{self.default_format}"))
        return False


def _chosen(name: str | None, log: dict[str, Any], argument: str) -> str:
    if name is not None and name not in log:
        raise ValueError(f"{argument} must be one of {', '.join(log)}, not {name!r}.")
    return name or list(log)[-1]


def _mean(score: Any) -> float:
    return score[0] if isinstance(score, tuple) else score
