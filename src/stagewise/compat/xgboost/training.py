"""`train` and `cv`."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.compat.booster import CustomObjective
from stagewise.compat.data import split_folds
from stagewise.compat.settings import refuse_original_callbacks
from stagewise.compat.xgboost.callback import EarlyStopping, EvalsLog, EvaluationMonitor, TrainingCallback
from stagewise.compat.xgboost.core import Booster, CustomMetric, DMatrix, Params, as_dict, checked


def train(
    params: Params,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Add `num_boost_round` rounds to a new booster, or to a copy of `xgb_model`."""
    booster = Booster(params, model_file=xgb_model)
    booster.set_attr(best_iteration=None, best_score=None)  # those of `xgb_model` would hide the new rounds

    def run_round(model: Booster, epoch: int) -> dict[tuple[str, str], Any]:
        model.update(dtrain, epoch, obj)
        return model._scores(evals or (), custom_metric, takes_margins=obj is not None)

    callbacks = _with_implied(callbacks, verbose_eval, False, early_stopping_rounds, maximize)
    with booster._keeping_threads():
        booster, history, _ = _run(booster, run_round, num_boost_round, callbacks)
    if evals_result is not None:
        evals_result.update(history)
    return booster.reset()


class CVPack(NamedTuple):
    dtrain: DMatrix
    dtest: DMatrix
    bst: Booster


class _Folds:
    """The model that a callback gets in `cv`."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def set_param(self, params: Params | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def __getattr__(self, name: str) -> Any:
        """Such as `best_iteration`, which all the folds share."""
        return getattr(self.cvfolds[0].bst, name)


def cv(
    params: Params,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[..., tuple[DMatrix, DMatrix, Params]] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
) -> Any:
    """Each metric's mean and standard deviation over the folds, by round, as a pandas frame or a dict."""
    params = as_dict(params) | ({"eval_metric": metrics} if len(metrics) else {})
    packs = []
    for training, validation in split_folds(
        checked(dtrain), folds, nfold, stratified, shuffle or stratified, seed
    ):
        fold_params: Params = params
        if fpreproc is not None:
            training, validation, fold_params = fpreproc(training, validation, dict(params))
        packs.append(CVPack(training, validation, Booster(fold_params)))

    def run_round(model: _Folds, epoch: int) -> dict[tuple[str, str], Any]:
        by_fold = []
        for training, validation, booster in model.cvfolds:
            booster.update(training, epoch, obj)
            evals = [(training, "train"), (validation, "test")]
            by_fold.append(booster._scores(evals, custom_metric, takes_margins=obj is not None))
        table = np.array([list(scores.values()) for scores in by_fold])
        summaries = zip(table.mean(axis=0).tolist(), table.std(axis=0).tolist(), strict=True)
        return dict(zip(by_fold[0], summaries, strict=True))

    callbacks = _with_implied(callbacks, verbose_eval, show_stdv, early_stopping_rounds, maximize)
    if any(getattr(callback, "save_best", False) for callback in callbacks):
        raise ValueError("save_best needs a model, and cv returns none.")
    _, history, was_stopped = _run(_Folds(packs), run_round, num_boost_round, callbacks)
    rounds = packs[0].bst._best_rounds() if was_stopped else num_boost_round
    results = {
        f"{name}-{metric}-{statistic}": [pair[position] for pair in scores[:rounds]]
        for name, by_metric in history.items()
        for metric, scores in by_metric.items()
        for position, statistic in enumerate(("mean", "std"))
    }
    if as_pandas and importlib.util.find_spec("pandas"):
        return importlib.import_module("pandas").DataFrame(results)
    return results


def _with_implied(
    callbacks: Sequence[TrainingCallback] | None,
    verbose_eval: bool | int | None,
    show_stdv: bool,
    early_stopping_rounds: int | None,
    maximize: bool | None,
) -> list[TrainingCallback]:
    listed = list(callbacks or ())
    refuse_original_callbacks("xgboost", listed)
    for callback in listed:
        if not hasattr(callback, "after_iteration"):
            raise TypeError(
                f"Each of callbacks must be a TrainingCallback, and {type(callback).__name__} is not. "
                "The callbacks of stagewise's own estimators do not work here; see docs/tools.md."
            )
    if verbose_eval:
        listed.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
    if early_stopping_rounds:
        listed.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return listed


def _run(
    model: Any,
    run_round: Callable[[Any, int], dict[tuple[str, str], Any]],
    n_rounds: int,
    callbacks: Sequence[TrainingCallback],
) -> tuple[Any, EvalsLog, bool]:
    """The model, the scores, and whether a callback stopped it."""
    history: EvalsLog = {}
    was_stopped = False
    for callback in callbacks:
        model = callback.before_training(model)
    for epoch in range(n_rounds):
        if any(callback.before_iteration(model, epoch, history) for callback in callbacks):
            break
        for (name, metric), score in run_round(model, epoch).items():
            history.setdefault(name, {}).setdefault(metric, []).append(score)
        if was_stopped := any(callback.after_iteration(model, epoch, history) for callback in callbacks):
            break
    for callback in callbacks:
        model = callback.after_training(model)
    return model, history, was_stopped
