"""Watching boosters as they run: history, early stopping, the time limit, callbacks and progress."""

import dataclasses
import functools
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tqdm import tqdm

from stagewise.boosting.booster import Booster, Plan
from stagewise.boosting.loop import Stage
from stagewise.boosting.problem import Sample, Task
from stagewise.model.model import Model, Terms
from stagewise.runtime.cache import working_clock
from stagewise.runtime.jit import Array

Phase = Literal["fit", "search", "refit"]
_SECONDS_BEFORE_BAR = 2.0


@dataclasses.dataclass(frozen=True)
class Round:
    """What a callback is told after each round. It may return True to stop."""

    number: int  # from 1, within the phase; a resumed fit counts on
    phase: Phase
    train_loss: float
    validation_loss: float | None
    seconds: float  # since the fit began
    metrics: dict[str, float]  # each `eval_metric`, of the validation rows
    estimator: Callable[[], Any] = dataclasses.field(
        repr=False
    )  # makes a fitted copy, with the rounds so far


class Stopping(NamedTuple):
    rounds: int  # in all, with any that are resumed
    patience: int | None = None  # rounds without progress in validation; the best round is then kept
    tolerance: float = 0.0  # progress is a gain of more than this share of all that has been gained
    time_share: float = 1.0  # of the time limit
    keeps_scores: bool = False  # of the validation rows, at the best round


HeldOut = tuple[Sample, Array]  # rows, and their scores


@dataclasses.dataclass
class Run:
    """The first booster's rounds, and the losses averaged over all the boosters."""

    plan: Plan
    start: Array
    assemble: Callable[[list[Any]], Terms]
    stages: list[Stage] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    held_out: list[HeldOut] = dataclasses.field(default_factory=list)
    fitted: Any = None  # the first booster's training rows and their scores, under a log link
    shift: Array | float = 0.0  # a calibration of the start

    def model(self, task: Task) -> Model:
        """The result, back in the caller's units."""
        terms: Any = self.assemble([term for stage in self.stages for term in stage.terms])
        terms, start = terms.scaled(task.scale.exponent), task.predicting_scale(self.start + self.shift)
        if task.previous:
            earlier: Any = task.previous.terms
            terms, start = earlier.followed_by(terms), task.previous.start
        rounds = task.first_round + len(self.stages)
        return Model(task.schema, start, terms, rounds, task.link, task.classes, needs_offset=task.has_offset)


@dataclasses.dataclass(frozen=True)
class Monitor:
    callbacks: Sequence[Callable[[Round], Any]]
    time_limit: float | None
    verbose: bool | None
    so_far: Callable[[Run], Any] = repr  # makes an estimator of a run
    began: float = dataclasses.field(default_factory=lambda: working_clock())

    def run(self, boosters: Sequence[Booster], task: Task, phase: Phase, stopping: Stopping) -> Run:
        """Advance the boosters in step until one of the reasons to stop holds."""
        run, early = (
            Run(boosters[0].plan, boosters[0].start, boosters[0].assemble),
            _EarlyStop(stopping, task),
        )
        seconds, so_far = working_clock() - self.began, functools.partial(self.so_far, run)
        bar = self._progress_bar(phase, None if phase == "search" else stopping.rounds - task.first_round)
        in_step = zip(*(booster.stages for booster in boosters), strict=False)
        try:
            for number, stages in zip(
                range(task.first_round + 1, stopping.rounds + 1), in_step, strict=False
            ):
                run.stages.append(stages[0])
                losses, metrics = _mean_figures(stages, task)
                for name, figure in (losses | metrics).items():
                    run.history.setdefault(name, []).append(figure)
                if bar is not None:
                    bar.set_postfix(losses | metrics, refresh=False)
                    bar.update()

                before, seconds = seconds, working_clock() - self.began
                report = Round(
                    number, phase, losses["train"], losses.get("validation"), seconds, metrics, so_far
                )
                wishes, is_due = [callback(report) for callback in self.callbacks], early.is_due(report)
                if stopping.keeps_scores and early.best_round == number:
                    run.held_out = [(rows.sample, rows.scores()) for *_, rows in boosters if rows]
                    run.fitted = _totalled(boosters[0], task)
                next_is_late = 2 * seconds - before > stopping.time_share * (self.time_limit or math.inf)
                if is_due or next_is_late or any(wishes):
                    break
        finally:
            if bar is not None:
                bar.close()
        if stopping.patience is not None:
            del run.stages[early.best_round - task.first_round :]
        elif stopping.keeps_scores:
            run.fitted = _totalled(boosters[0], task)
        return run

    def _progress_bar(self, phase: Phase, total: int | None) -> Any:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not (is_watched if self.verbose is None else self.verbose):
            return None
        delay = 0 if self.verbose else max(0.0, self.began + _SECONDS_BEFORE_BAR - working_clock())
        return tqdm(total=total, desc=phase, unit=" rounds", delay=delay, leave=bool(self.verbose))


def _totalled(booster: Booster, task: Task) -> HeldOut | None:
    return (booster.rows.sample, booster.rows.scores()) if task.link == "exp" else None


def _mean_figures(stages: Sequence[Stage], task: Task) -> tuple[dict[str, float], dict[str, float]]:
    """The boosters' mean losses, and their mean metrics."""
    losses = {"train": [stage.train_loss for stage in stages]}
    if held_out := [stage.validation_loss for stage in stages if stage.validation_loss is not None]:
        losses["validation"] = held_out
    return (
        {name: task.loss.report(statistics.fmean(each), task.scale) for name, each in losses.items()},
        {
            name: statistics.fmean(stage.notes["metrics"][name] for stage in stages)
            for name in stages[0].notes.get("metrics", ())
        },
    )


class _EarlyStop:
    def __init__(self, stopping: Stopping, task: Task) -> None:
        self._stopping, self._metric = stopping, task.metrics[-1].name if task.metrics else None
        self._sign = -1 if (task.metrics[-1] if task.metrics else task.loss).greater_is_better else 1
        self.best_round = self._progress_round = task.first_round + 1
        self._first = self._best = self._to_beat = math.inf

    def is_due(self, latest: Round) -> bool:
        if self._stopping.patience is None or latest.validation_loss is None:
            return False
        loss = self._sign * (latest.metrics[self._metric] if self._metric else latest.validation_loss)
        if loss < self._best:
            self._best, self.best_round = loss, latest.number
        if loss < self._to_beat:
            self._first = loss if self._first == math.inf else self._first
            self._to_beat = loss - self._stopping.tolerance * (self._first - loss)
            self._progress_round = latest.number
        return latest.number - self._progress_round >= self._stopping.patience
