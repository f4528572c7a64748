"""Watching boosters as they run: history, early stopping, the time limit, callbacks and progress."""

import dataclasses
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tqdm import tqdm

from stagewise.boosting.booster import Booster
from stagewise.boosting.loop import Stage
from stagewise.boosting.problem import Task
from stagewise.model.model import Model, Terms
from stagewise.runtime.cache import working_clock
from stagewise.runtime.jit import Array

Phase = Literal["fit", "search", "refit"]
_SECONDS_BEFORE_BAR = 2.0


@dataclasses.dataclass(frozen=True)
class Round:
    """What a callback is told after each round. It may return True to stop."""

    number: int  # from 1, within the phase
    phase: Phase
    train_loss: float
    validation_loss: float | None
    seconds: float  # since the fit began


@dataclasses.dataclass(frozen=True)
class Stopping:
    rounds: int
    patience: int | None = None  # rounds without progress in validation loss; the best round is then kept
    tolerance: float = 0.0  # progress is a fall of more than this share of the first round's loss
    time_share: float = 1.0  # of the time limit


@dataclasses.dataclass
class Run:
    """The first booster's rounds, and the losses averaged over all the boosters."""

    start: Array
    assemble: Callable[[list[Any]], Terms]
    stages: list[Stage] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def model(self, task: Task) -> Model:
        """The result, back in the caller's units."""
        terms = self.assemble([term for stage in self.stages for term in stage.terms]).scaled(
            task.scale.exponent
        )
        start = task.scale.restore(self.start + task.scale.origin)
        return Model(task.schema, start, terms, len(self.stages), task.loss.link(task.outputs), task.classes)


@dataclasses.dataclass(frozen=True)
class Monitor:
    callbacks: Sequence[Callable[[Round], Any]]
    time_limit: float | None
    verbose: bool | None
    began: float = dataclasses.field(default_factory=lambda: working_clock())

    def run(self, boosters: Sequence[Booster], task: Task, phase: Phase, stopping: Stopping) -> Run:
        """Advance the boosters in step until one of the reasons to stop holds."""
        run, early = Run(boosters[0].start, boosters[0].assemble), _EarlyStop(stopping)
        seconds = working_clock() - self.began
        bar = self._progress_bar(phase, None if phase == "search" else stopping.rounds)
        in_step = zip(*(booster.stages for booster in boosters), strict=False)
        try:
            for number, stages in zip(range(1, stopping.rounds + 1), in_step, strict=False):
                run.stages.append(stages[0])
                losses = {"train": [stage.train_loss for stage in stages]}
                if held_out := [
                    stage.validation_loss for stage in stages if stage.validation_loss is not None
                ]:
                    losses["validation"] = held_out
                latest = {
                    name: task.loss.report(statistics.fmean(each), task.scale)
                    for name, each in losses.items()
                }
                for name, loss in latest.items():
                    run.history.setdefault(name, []).append(loss)
                if bar is not None:
                    bar.set_postfix(latest, refresh=False)
                    bar.update()

                before, seconds = seconds, working_clock() - self.began
                report = Round(number, phase, latest["train"], latest.get("validation"), seconds)
                wishes = [callback(report) for callback in self.callbacks]
                next_is_late = 2 * seconds - before > stopping.time_share * (self.time_limit or math.inf)
                if early.is_due(report) or next_is_late or any(wishes):
                    break
        finally:
            if bar is not None:
                bar.close()
        if stopping.patience is not None:
            del run.stages[early.best_round :]
        return run

    def _progress_bar(self, phase: Phase, total: int | None) -> Any:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not (is_watched if self.verbose is None else self.verbose):
            return None
        delay = 0 if self.verbose else max(0.0, self.began + _SECONDS_BEFORE_BAR - working_clock())
        return tqdm(total=total, desc=phase, unit=" rounds", delay=delay, leave=bool(self.verbose))


class _EarlyStop:
    def __init__(self, stopping: Stopping) -> None:
        self._stopping = stopping
        self.best_round = self._progress_round = 1
        self._best = self._to_beat = math.inf
        self._margin = 0.0

    def is_due(self, latest: Round) -> bool:
        loss, number = latest.validation_loss, latest.number
        if self._stopping.patience is None or loss is None:
            return False
        if number == 1:
            self._margin = self._stopping.tolerance * loss
        if loss < self._best:
            self._best, self.best_round = loss, number
        if loss < self._to_beat:
            self._to_beat, self._progress_round = loss - self._margin, number
        return number - self._progress_round >= self._stopping.patience
