"""`train` and `cv`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from stagewise.compat.data import split_folds
from stagewise.compat.lightgbm.basic import Booster, CustomMetrics, Dataset, checked
from stagewise.compat.lightgbm.callback import (
    CallbackEnv,
    EarlyStopException,
    EvalResult,
    early_stopping,
    record_evaluation,
)
from stagewise.compat.settings import refuse_original_callbacks, with_main_names

Callback = Callable[[CallbackEnv], Any]


def train(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    valid_sets: Dataset | Sequence[Dataset] | None = None,
    valid_names: str | Sequence[str] | None = None,
    feval: CustomMetrics = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Sequence[Callback] | None = None,
) -> Booster:
    """Add `num_boost_round` rounds to a new booster, or to a copy of `init_model`."""
    settings, objective = _read_params(params)
    booster = _new_booster(settings, train_set, init_model)
    sets = [valid_sets] if isinstance(valid_sets, Dataset) else list(valid_sets or ())
    names = dict(enumerate([valid_names] if isinstance(valid_names, str) else valid_names or ()))
    for position, data in enumerate(sets):
        if data is train_set:
            booster.set_train_data_name(names.get(position, "training"))
        else:
            booster.add_valid(data, names.get(position, f"valid_{position}"))

    def run_round() -> list[EvalResult]:
        booster.update(fobj=objective)
        return (booster.eval_train(feval) if train_set in sets else []) + booster.eval_valid(feval)

    first = booster.current_iteration()
    rounds = range(first, first + _round_count(settings, num_boost_round))
    with booster._keeping_threads():
        booster.best_iteration, results = _run(booster, run_round, rounds, settings, callbacks)
    for name, metric, value, *_ in results:
        booster.best_score.setdefault(name, {})[metric] = value
    if not keep_training_booster:
        booster.free_dataset()._adopt(booster._with_rounds(range(booster._best_rounds())))
    return booster


class CVBooster:
    """Each fold's booster. A call of one of their methods goes to them all, and gives a list."""

    def __init__(self) -> None:
        self.boosters: list[Booster] = []
        self.best_iteration = -1

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_") or name == "save_model" or not callable(getattr(Booster, name, None)):
            raise AttributeError(f"CVBooster has no {name!r}. Use each of its boosters.")
        return lambda *arguments, **named: [
            getattr(booster, name)(*arguments, **named) for booster in self.boosters
        ]


def cv(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: str | Sequence[str] | None = None,
    feval: CustomMetrics = None,
    init_model: Any = None,
    fpreproc: Callable[..., tuple[Dataset, Dataset, Mapping[str, Any]]] | None = None,
    seed: int = 0,
    callbacks: Sequence[Callback] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
) -> dict[str, Any]:
    """Each metric's mean and standard deviation over the folds, by round."""
    settings, objective = _read_params(params)
    settings |= {} if metrics is None else {"metric": metrics}
    if "categorical_feature" in settings:
        checked(train_set).set_categorical_feature(settings["categorical_feature"])
    if folds is None and checked(train_set).group is not None:
        folds = GroupKFold(nfold)  # as in LightGBM, which does not shuffle queries
    model = CVBooster()
    for training, validation in split_folds(checked(train_set), folds, nfold, stratified, shuffle, seed):
        fold_settings: Mapping[str, Any] = settings
        if fpreproc is not None:
            training, validation, fold_settings = fpreproc(training, validation, dict(settings))
        booster = _new_booster(fold_settings, training, init_model)
        if eval_train_metric:
            booster.add_valid(training, "train")
        model.boosters.append(booster.add_valid(validation, "valid"))

    def run_round() -> list[EvalResult]:
        model.update(fobj=objective)
        return list(map(_summary, zip(*model.eval_valid(feval), strict=True)))

    history: dict[str, dict[str, list[float]]] = {}
    earlier_rounds = model.boosters[0].current_iteration()
    rounds = range(_round_count(settings, num_boost_round))
    best_rounds, _ = _run(
        model, run_round, rounds, settings, [record_evaluation(history), *(callbacks or ())]
    )
    if best_rounds:
        model.best_iteration = best_rounds
        for booster in model.boosters:
            booster.best_iteration = earlier_rounds + best_rounds
    results: dict[str, Any] = {
        f"{name} {metric}": values[: best_rounds or None]
        for name, by_metric in history.items()
        for metric, values in by_metric.items()
    }
    return results | {"cvbooster": model} if return_cvbooster else results


def _read_params(params: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """The settings by their main names, and the objective if it is a function."""
    settings = with_main_names("lightgbm", params)
    if callable(objective := settings.get("objective")):
        return settings | {"objective": "none"}, objective
    return settings, None


def _round_count(settings: Mapping[str, Any], num_boost_round: int) -> int:
    count = settings.get("num_iterations", num_boost_round)
    if count != int(count) or count < 1:
        raise ValueError(f"The number of rounds must be a whole number of at least 1, not {count!r}.")
    return int(count)


def _new_booster(settings: Mapping[str, Any], train_set: Dataset, init_model: Any) -> Booster:
    booster = Booster(settings, checked(train_set))
    if init_model is not None:
        earlier = init_model if isinstance(init_model, Booster) else Booster(model_file=init_model)
        booster._copy_model_of(earlier)
    return booster


def _summary(by_fold: Sequence[EvalResult]) -> EvalResult:
    values = [result.metric_value for result in by_fold]
    return dataclasses.replace(
        by_fold[0], metric_value=float(np.mean(values)), metric_std_dev=float(np.std(values))
    )


def _run(
    model: Any,
    run_round: Callable[[], list[EvalResult]],
    rounds: range,
    settings: dict[str, Any],
    callbacks: Sequence[Callback] | None,
) -> tuple[int, list[EvalResult]]:
    """The best number of rounds, or 0 with no early stopping; and the scores there."""
    listed = list(callbacks or ())
    refuse_original_callbacks("lightgbm", listed)
    if patience := settings.get("early_stopping_round"):
        first_only = bool(settings.get("first_metric_only"))
        is_verbose = settings.get("verbosity", 1) > 0
        listed.append(
            early_stopping(patience, first_only, is_verbose, settings.get("early_stopping_min_delta", 0.0))
        )
    listed.sort(key=lambda callback: getattr(callback, "order", 0))
    before = [callback for callback in listed if getattr(callback, "before_iteration", False)]
    after = [callback for callback in listed if callback not in before]

    results = []
    for iteration in rounds:
        env = functools.partial(CallbackEnv, model, settings, iteration, rounds.start, rounds.stop)
        for callback in before:
            callback(env(None))
        results = run_round()
        try:
            for callback in after:
                callback(env(results))
        except EarlyStopException as stop:
            return stop.best_iteration + 1, stop.best_score
    return 0, results
