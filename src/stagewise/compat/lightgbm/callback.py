"""Callbacks for `train`, `cv` and the scikit-learn classes. Each is called with a `CallbackEnv`."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stagewise.runtime.warning import warn_caller


@dataclasses.dataclass(frozen=True)
class EvalResult:
    """It unpacks as four values, or in `cv` as five."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool
    metric_std_dev: float | None = None

    def __len__(self) -> int:
        return 4 if self.metric_std_dev is None else 5

    def __iter__(self) -> Iterator[Any]:
        return iter(list(vars(self).values())[: len(self)])

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


@dataclasses.dataclass
class CallbackEnv:
    model: Any
    params: dict[str, Any]
    iteration: int
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: list[EvalResult] | None  # None before the round


class EarlyStopException(Exception):
    """A callback raises it to stop. `best_iteration` counts from 0."""

    def __init__(self, best_iteration: int, best_score: list[EvalResult]) -> None:
        super().__init__()
        self.best_iteration = best_iteration
        self.best_score = best_score


@dataclasses.dataclass(eq=False)
class log_evaluation:
    """Prints the scores every `period` rounds."""

    period: int = 1
    show_stdv: bool = True
    order = 10

    def __call__(self, env: CallbackEnv) -> None:
        if self.period > 0 and env.evaluation_result_list and (env.iteration + 1) % self.period == 0:
            print(_line(env.iteration, env.evaluation_result_list, self.show_stdv))


@dataclasses.dataclass(eq=False)
class record_evaluation:
    """Fills a dict, by set and then by metric, with each round's scores."""

    eval_result: dict[str, dict[str, list[float]]]
    order = 20

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration:
            self.eval_result.clear()
        for name, metric, value, _, *spread in env.evaluation_result_list or ():
            figures = {f"{metric}-mean": value, f"{metric}-stdv": spread[0]} if spread else {metric: value}
            for key, figure in figures.items():
                self.eval_result.setdefault(name, {}).setdefault(key, []).append(figure)


class reset_parameter:
    """Sets parameters before each round, from lists or from functions of its number.

    A change of any but the learning rate rescores all the rows, so it is slow if it comes in every round.
    """

    order = 10
    before_iteration = True

    def __init__(self, **schedules: Sequence[Any] | Callable[[int], Any]) -> None:
        self.schedules = schedules

    def __call__(self, env: CallbackEnv) -> None:
        number = env.iteration - env.begin_iteration
        changes = {}
        for name, schedule in self.schedules.items():
            if not callable(schedule) and len(schedule) != env.end_iteration - env.begin_iteration:
                raise ValueError(f"The list for {name} must have a value for each of num_boost_round rounds.")
            value = schedule(number) if callable(schedule) else schedule[number]
            if value != env.params.get(name):
                changes[name] = value
        env.model.reset_parameter(changes)
        env.params.update(changes)


@dataclasses.dataclass(eq=False)
class early_stopping:
    """Stops when any metric of any validation set has not improved for `stopping_rounds` rounds."""

    stopping_rounds: int
    first_metric_only: bool = False
    verbose: bool = True
    min_delta: float | Sequence[float] = 0.0
    order = 30

    def __call__(self, env: CallbackEnv) -> None:
        if self.stopping_rounds <= 0:
            return
        results = env.evaluation_result_list or []
        if env.iteration == env.begin_iteration:
            self._begin(env, results)
        for position, min_delta in self._watched.items():
            result = results[position]
            best = self._best[position]
            rise = result.metric_value - best.best_score[position].metric_value
            if (rise if result.maximize else -rise) > min_delta:
                best = self._best[position] = EarlyStopException(env.iteration, results)
            is_stuck = env.iteration - best.best_iteration >= self.stopping_rounds
            if is_stuck or env.iteration == env.end_iteration - 1:
                if self.verbose:
                    print(
                        "Early stopping, best iteration is:"
                        if is_stuck
                        else "Did not stop early. The best is:"
                    )
                    print(_line(best.best_iteration, best.best_score, show_stdv=True))
                raise best

    def _begin(self, env: CallbackEnv, results: list[EvalResult]) -> None:
        if not results:
            raise ValueError("Early stopping needs a validation set, and a metric.")
        metrics = list(dict.fromkeys(result.metric_name for result in results))
        if np.size(self.min_delta) not in (1, len(metrics)) or np.min(self.min_delta) < 0:
            raise ValueError("min_delta must be at least 0, or a list of such with one for each metric.")
        min_deltas = dict(zip(metrics, np.broadcast_to(self.min_delta, len(metrics)), strict=True))
        training_name = "train" if results[0].metric_std_dev is not None else env.model._train_data_name
        self._watched = {
            position: min_deltas[result.metric_name]
            for position, result in enumerate(results)
            if result.dataset_name != training_name
            and (result.metric_name == metrics[0] or not self.first_metric_only)
        }
        self._best = {position: EarlyStopException(env.iteration, results) for position in self._watched}
        if not self._watched:
            warn_caller("The only evaluation set is the training set, so there is no early stopping.")


def _line(iteration: int, results: Sequence[EvalResult], show_stdv: bool) -> str:
    parts = [f"[{iteration + 1}]"]
    for name, metric, value, _, *spread in results:
        parts.append(f"{name}'s {metric}: {value:g}" + (f" + {spread[0]:g}" if spread and show_stdv else ""))
    return "\t".join(parts)
