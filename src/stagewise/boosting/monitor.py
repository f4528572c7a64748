"""Watching the loop: history, metrics, early stopping, the time limit, callbacks and progress."""

import dataclasses
import functools
import math
import numbers
import os
import statistics
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from tqdm.auto import tqdm

from stagewise.backends.base import TrainingState
from stagewise.backends.cpu import CpuState, in_memory
from stagewise.boosting.booster import Booster
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import RoundResult, ScoredRows, TrainResult
from stagewise.boosting.task import Task
from stagewise.boosting.trace import Tracer
from stagewise.links import LOG
from stagewise.losses.base import Loss
from stagewise.losses.quantile import Quantile
from stagewise.runtime.cache import working_clock
from stagewise.runtime.jit import Array

Phase = Literal["fit", "search", "refit"]
_SECONDS_BEFORE_BAR = 2.0


@dataclasses.dataclass(frozen=True)
class Round:
    """What a callback is told after each round. It may return True to stop."""

    number: int
    """From 1, within the phase; a resumed fit counts on."""
    phase: Phase
    """`"fit"`; or, in an automatic fit, `"search"` or `"refit"`."""
    train_loss: float
    """As in `history_`."""
    validation_loss: float | None
    """None if no rows are held out."""
    seconds: float
    """Since the fit began."""
    metrics: dict[str, float]
    """Each `eval_metric`, of the validation rows."""
    estimator: Callable[[], Any] = dataclasses.field(repr=False)
    """Makes a fitted copy, with the rounds so far."""
    maximized: Collection[str] = ()
    """The `metrics` for which higher is better; and `"validation"`, if that holds for the loss."""


class Cutoff(NamedTuple):
    """From this round on, a validation loss above this one stops the booster."""

    round: float = math.inf
    loss: float = math.inf


@dataclasses.dataclass(frozen=True)
class Monitor:
    """How a fit is to be watched. Times are on the working clock."""

    began: float
    deadline: float = math.inf
    callbacks: Sequence[Callable[[Round], Any]] = ()
    verbose: bool | None = False
    trace: bool = False
    make_estimator: Callable[[TrainResult], Any] = repr
    phase: Phase = "fit"
    cutoff: Cutoff = dataclasses.field(default_factory=Cutoff)
    progress: "Progress | None" = None  # the automatic fit's; otherwise each booster has its own

    def with_time_share(self, share: float) -> Self:
        """For a part of the fit that may take that share of the time that is left."""
        if self.deadline == math.inf:
            return self
        return dataclasses.replace(
            self, deadline=self.deadline - (1 - share) * max(0, self.deadline - working_clock())
        )


class Recorder:
    """Records the rounds of one call of `train`, and says when to stop."""

    def __init__(self, monitor: Monitor, boosters: Sequence[Booster]) -> None:
        booster = boosters[0]
        self._monitor = monitor
        self._boosters = boosters
        self._params = params = booster.params
        self._task = task = booster.task
        dataset = booster.state.dataset
        initial_trees = dataset.initial_term.trees if dataset.initial_term else ()
        self._result = TrainResult(
            params, task, dataset.transforms, booster.base_score, booster.base_learner.assemble, initial_trees
        )
        self._early_stopping = _EarlyStopping(params, task)
        self._tracer = Tracer(booster) if monitor.trace else None
        self._validation_truths = [
            (state, task.truth(state.dataset))
            for state in (booster.validation_state for booster in boosters)
            if state and task.metrics
        ]
        self._maximized = {metric.name for metric in task.metrics if metric.greater_is_better}
        if task.loss.greater_is_better:
            self._maximized.add("validation")
        self._out_of_bag: Callable[[], tuple[float, float]] | None = None
        self._progress = monitor.progress or Progress(
            monitor, params.n_estimators - task.first_round, "rounds"
        )
        self._clock = working_clock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._monitor.progress is None:
            self._progress.close()

    def before_round(
        self, booster: Booster, loss: Loss, round_number: int, weights: Array | None = None
    ) -> None:
        """`weights` are AdaBoost.R2's."""
        params = self._params
        scores_out_of_bag = params.method == "friedman" and params.subsample < 1
        if booster is self._boosters[0] and (self._tracer or scores_out_of_bag):
            if weights is None:
                weights = booster.gradients(round_number, 0).sample_weights()
            if self._tracer:
                self._tracer.before_round(loss, weights)
            if scores_out_of_bag:
                self._out_of_bag = _out_of_bag_scorer(in_memory(booster.state), loss, weights)

    def after_round(self, round_number: int, results: Sequence[RoundResult]) -> bool:
        """Record each fold's result, and say whether to stop."""
        monitor = self._monitor
        if self._out_of_bag:
            results[0].oob_loss, results[0].oob_improvement = self._out_of_bag()
        if self._tracer:
            results[0].snapshot = self._tracer.snapshot(results[0])
        self._result.rounds.append(results[0])

        losses = self._mean_losses(results)
        metrics = self._mean_metrics()
        for name, figure in (losses | metrics).items():
            self._result.history.setdefault(name, []).append(figure)
        self._progress.show_round(monitor.phase, round_number + 1, losses | metrics)

        round_began = self._clock
        self._clock = now = working_clock()
        estimator = functools.partial(monitor.make_estimator, self._result)
        latest = Round(
            round_number + 1,
            monitor.phase,
            losses["train"],
            losses.get("validation"),
            now - monitor.began,
            metrics,
            estimator,
            self._maximized,
        )
        # A callback that logs may return whatever its last call did, such as a count of characters.
        answers = [callback(latest) for callback in monitor.callbacks]
        self._result.was_stopped = any(isinstance(answer, bool | np.bool_) and answer for answer in answers)
        has_converged = self._early_stopping.update(latest, monitor.cutoff)
        if self._params.early_stopping_rounds and self._early_stopping.best_round == latest.number:
            self._keep_scores()
        is_next_round_late = now + (now - round_began) > monitor.deadline
        return has_converged or is_next_round_late or self._result.was_stopped

    def result(self) -> TrainResult:
        if self._params.early_stopping_rounds:
            del self._result.rounds[self._early_stopping.best_round - self._task.first_round :]
        else:
            self._keep_scores()
        return self._result

    def _mean_losses(self, results: Sequence[RoundResult]) -> dict[str, float]:
        train = [result.train_loss for result in results]
        validation = [result.validation_loss for result in results if result.validation_loss is not None]
        return {
            name: self._task.loss.report(statistics.fmean(folds), self._task.scale)
            for name, folds in {"train": train, "validation": validation}.items()
            if folds
        }

    def _mean_metrics(self) -> dict[str, float]:
        task = self._task
        figures: dict[str, list[float]] = {}
        for state, truth in self._validation_truths:
            scores = state.raw_scores()
            predictions = task.predictions(scores)
            for metric in task.metrics:
                values = task.in_model_units(scores.T) if metric.takes_raw_scores else predictions
                figures.setdefault(metric.name, []).append(metric.measure(truth, values))
        return {name: statistics.fmean(by_fold) for name, by_fold in figures.items()}

    def _keep_scores(self) -> None:
        """The automatic fit blends and calibrates by them."""
        if self._monitor.phase == "fit":
            return

        def scored(state: TrainingState, booster: Booster) -> ScoredRows:
            return ScoredRows(state.dataset.without_features(), booster.base_score, state.raw_scores())

        folds = [
            scored(booster.validation_state, booster)
            for booster in self._boosters
            if booster.validation_state
        ]
        self._result.validation_scores = folds
        # For totals, for baseline curves, and for the level that a quantile's refit has learnt.
        task = self._task
        if task.link == LOG or task.kind == "survival" or (isinstance(task.loss, Quantile) and not folds):
            self._result.training_scores = scored(self._boosters[0].state, self._boosters[0])


def _out_of_bag_scorer(
    state: CpuState, loss: Loss, sample_weights: Array
) -> Callable[[], tuple[float, float]]:
    """Call the result after the round, for the mean loss of the rows that it left out, and its fall."""
    weights = (state.buffers.weights_or_ones() * (sample_weights == 0)).astype(np.float32)
    left_out = state.buffers.moved_to(state.buffers.raw_scores)._replace(weights=weights)
    before = loss.differentiate(left_out, state.workspace)
    total_weight = float(weights.sum(dtype=np.float64)) or 1.0

    def after_round() -> tuple[float, float]:
        after = loss.differentiate(left_out, state.workspace)
        return after / total_weight, (before - after) / total_weight

    return after_round


class _EarlyStopping:
    def __init__(self, params: BoosterParams, task: Task) -> None:
        self._params = params
        self._metric = task.metrics[-1].name if task.metrics else None
        self._sign = -1 if (task.metrics[-1] if task.metrics else task.loss).greater_is_better else 1
        self.best_round = self._last_improvement = task.first_round + 1
        self._first_loss = self._best_loss = self._loss_to_beat = math.inf

    def update(self, latest: Round, cutoff: Cutoff) -> bool:
        """Whether to stop."""
        patience = self._params.early_stopping_rounds
        if patience is None or latest.validation_loss is None:
            return False
        loss = self._sign * (latest.metrics[self._metric] if self._metric else latest.validation_loss)
        if loss < self._best_loss:
            self._best_loss = loss
            self.best_round = latest.number
        if loss < self._loss_to_beat:
            self._first_loss = loss if self._first_loss == math.inf else self._first_loss
            self._loss_to_beat = loss - self._params.tol * (self._first_loss - loss)
            self._last_improvement = latest.number
        is_cut_off = latest.number >= cutoff.round and latest.validation_loss > cutoff.loss
        return is_cut_off or latest.number - self._last_improvement >= patience


class Progress:
    """A bar that counts rounds, or an automatic fit's boosters, whose rounds are not known beforehand."""

    def __init__(self, monitor: Monitor, total: int, unit: Literal["rounds", "boosters"]) -> None:
        verbose = monitor.verbose
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._counts_rounds = unit == "rounds"
        self._bar: Any = None
        if is_watched if verbose is None else verbose:
            delay = 0 if verbose else max(0.0, monitor.began + _SECONDS_BEFORE_BAR - working_clock())
            self._bar = tqdm(total=total, unit=f" {unit}", delay=delay, leave=bool(verbose), miniters=0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def show_round(self, phase: str, number: int, figures: dict[str, float]) -> None:
        if self._bar is not None:
            self._bar.set_description_str(phase, refresh=False)
            self._bar.set_postfix(
                figures if self._counts_rounds else {"round": number, **figures}, refresh=False
            )
            self._bar.update(int(self._counts_rounds))

    def finish_booster(self, remaining: int) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n + 1 + remaining
            self._bar.update()


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A callback that saves the model to `path` every so many rounds, and when the fit ends."""

    path: str | os.PathLike[str]
    every: int = 100

    def __post_init__(self) -> None:
        if not (isinstance(self.every, numbers.Integral) and self.every >= 1):
            raise ValueError(f"every must be an integer of at least 1, not {self.every!r}.")

    def for_one_fit(self) -> Callable[[Round], None]:
        """A fit may grow several boosters. The early rounds of a later one must not replace the first."""
        last_number = 0
        is_first_booster = True

        def save_the_first_booster(latest: Round) -> None:
            nonlocal last_number, is_first_booster
            is_first_booster = is_first_booster and latest.number > last_number
            last_number = latest.number
            if is_first_booster:
                self(latest)

        return save_the_first_booster

    def __call__(self, latest: Round) -> None:
        if latest.number % self.every == 0:
            latest.estimator().save(self.path)
