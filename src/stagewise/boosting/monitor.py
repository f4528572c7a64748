"""Watching boosters as they run: history, early stopping, the time limit, callbacks and progress."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stagewise.boosting.booster import Booster, Plan
from stagewise.boosting.loop import Stage
from stagewise.boosting.problem import Sample, Task
from stagewise.boosting.progress import Progress
from stagewise.losses import Quantile
from stagewise.model.baseline import SURVIVAL_LINKS
from stagewise.model.derived import Derived
from stagewise.model.model import Model, Terms
from stagewise.runtime.cache import working_clock
from stagewise.runtime.jit import Array
from stagewise.tree.rows import Rows

Phase = Literal["fit", "search", "refit"]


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


class Stopping(NamedTuple):
    rounds: int  # in all, with any that are resumed
    patience: int | None = None  # rounds without progress in validation; the best round is then kept
    tolerance: float = 0.0  # progress is a gain of more than this share of all that has been gained
    deadline: float = math.inf  # on the working clock, if before the time limit
    keeps_scores: bool = False  # of the validation rows, at the best round
    # From this round, a validation loss above this stops it.
    cutoff: tuple[float, float] = (math.inf, math.inf)


class Scored(NamedTuple):
    sample: Sample
    start: Array  # of the booster that scored them
    scores: Array


@dataclasses.dataclass
class Run:
    """The first booster's rounds, and the losses averaged over all the boosters."""

    plan: Plan
    start: Array
    assemble: Callable[[list[Any]], Terms]
    derived: Sequence[Derived]
    stages: list[Stage] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    held_out: list[Scored] = dataclasses.field(default_factory=list)  # each booster's validation rows
    fitted: Any = None  # the first's training rows, `Scored`, if the model's last touches need them
    was_stopped: bool = False  # by a callback

    def model(self, task: Task) -> Model:
        """The result, back in the caller's units."""
        terms: Any = self.assemble([term for stage in self.stages for term in stage.terms])
        terms, start = terms.scaled(task.scale.exponent), task.predicting_scale(self.start)
        gating = None
        if task.previous:
            gating = task.previous.gating and task.previous.gating._replace(baselines=())
            earlier: Any = task.previous.terms
            terms, start = earlier.followed_by(terms), task.previous.start
        rounds = task.first_round + len(self.stages)
        return Model(
            task.schema,
            start,
            terms,
            rounds,
            task.link,
            task.classes,
            needs_offset=task.has_offset,
            derived=self.derived,
            gating=gating,
        )


@dataclasses.dataclass(frozen=True)
class Monitor:
    callbacks: Sequence[Callable[[Round], Any]]
    time_limit: float | None
    verbose: bool | None
    so_far: Callable[[Run], Any] = repr  # makes an estimator of a run
    began: float = dataclasses.field(default_factory=lambda: working_clock())

    @property
    def deadline(self) -> float:
        return self.began + (self.time_limit or math.inf)

    def run(
        self, boosters: Sequence[Booster], task: Task, phase: Phase, stopping: Stopping, progress: Progress
    ) -> Run:
        """Advance the boosters in step until one of the reasons to stop holds."""
        first, early = boosters[0], _EarlyStop(stopping, task)
        run, now = Run(first.plan, first.start, first.assemble, task.derived), working_clock()
        so_far = functools.partial(self.so_far, run)
        in_step = zip(*(booster.stages for booster in boosters), strict=False)
        for number, stages in zip(range(task.first_round + 1, stopping.rounds + 1), in_step, strict=False):
            run.stages.append(stages[0])
            losses, metrics = _mean_figures(stages, task)
            for name, figure in (losses | metrics).items():
                run.history.setdefault(name, []).append(figure)
            progress.show_round(phase, number, losses | metrics)

            before, now = now, working_clock()
            report = Round(
                number, phase, losses["train"], losses.get("validation"), now - self.began, metrics, so_far
            )
            wishes, is_due = [callback(report) for callback in self.callbacks], early.is_due(report)
            # A callback that logs may return whatever its last call did, such as a count of characters.
            run.was_stopped = any(isinstance(wish, bool | np.bool_) and wish for wish in wishes)
            if stopping.keeps_scores and stopping.patience and early.best_round == number:
                _keep_scores(run, boosters, task)
            next_is_late = 2 * now - before > min(stopping.deadline, self.deadline)
            if is_due or next_is_late or run.was_stopped:
                break
        if stopping.patience is not None:
            del run.stages[early.best_round - task.first_round :]
        elif stopping.keeps_scores:
            _keep_scores(run, boosters, task)
        return run


def _keep_scores(run: Run, boosters: Sequence[Booster], task: Task) -> None:
    def scored(rows: Rows, booster: Booster) -> Scored:
        return Scored(rows.sample._replace(binned=None), booster.start, rows.scores())

    run.held_out = [scored(booster.validation, booster) for booster in boosters if booster.validation]
    # For totals, for baseline curves, and for the level that a quantile's refit has learnt.
    is_quantile_refit = isinstance(task.loss, Quantile) and not run.held_out
    if task.link in ("exp", *SURVIVAL_LINKS) or is_quantile_refit:
        run.fitted = scored(boosters[0].rows, boosters[0])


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
        if latest.number >= self._stopping.cutoff[0] and latest.validation_loss > self._stopping.cutoff[1]:
            return True
        return latest.number - self._progress_round >= self._stopping.patience
