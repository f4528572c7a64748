"""Estimators on tables that come in partitions: Dask collections, and Parquet files read in batches."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from stagewise.auto.candidates import ROWS_FOR_ONE, is_vast
from stagewise.cluster.access import by_partition, is_partitioned, new_crew
from stagewise.cluster.crew import Crew
from stagewise.cluster.table import ShardedTable
from stagewise.estimators.inputs import Given
from stagewise.runtime.jit import Function

_DISTRIBUTED = ("BoostRegressor", "BoostClassifier", "BoostRanker")
_REFUSAL = "{} needs the rows in one process, so it cannot be used with {}. {}."


class Opened(NamedTuple):
    train: Given
    validation: Given
    crew: Crew | None = None  # if the training rows are in its shards


@contextlib.contextmanager
def opened(estimator: Any, train: Given, validation: Given) -> Iterator[Opened]:
    """The arguments of `fit`, with any that come in partitions put in shards until the block ends."""
    if not is_partitioned(train.X):
        if is_partitioned(validation.X):
            raise TypeError("X_val comes in partitions, so X must too. Or read X_val into memory.")
        yield Opened(train, validation)
        return
    _refuse_before_work(estimator, train, validation)
    parted = {"": train} | ({"_val": validation} if is_partitioned(validation.X) else {})
    arguments = [_by_name(given, suffix) for suffix, given in parted.items()]
    with contextlib.closing(new_crew(arguments, estimator.n_jobs)) as crew:
        tables = {suffix: ShardedTable.open(crew, f"X{suffix}") for suffix in parted}
        is_small = estimator.n_estimators is None and not is_vast(_counted_rows(tables[""], train))
        if estimator.n_estimators is None and not is_small:
            _refuse_for_large_search(estimator, validation)
        for suffix, table in tables.items():
            parted[suffix] = _read(parted[suffix], suffix, table.collected if is_small else table.sharded)
        if is_small:
            crew.close()
        yield Opened(parted[""], parted.get("_val", validation), None if is_small else crew)


def takes_partitions(method: Function) -> Function:
    """Let a method of `X` and `offset` that returns an array take a table in partitions."""

    @functools.wraps(method)
    def anywhere(self: Any, X: Any, offset: Any = None) -> Any:
        if is_partitioned(X):
            return by_partition(functools.partial(_alone, anywhere), copy.copy(self), X, offset)[0]
        return method(self, X, offset)

    return cast(Function, anywhere)


def _alone(method: Any, *arguments: Any) -> list[Any]:
    return [method(*arguments)]


def _by_name(given: Given, suffix: str) -> dict[str, Any]:
    named = {"X": given.X, "y": given.y, "sample_weight": given.weights, **given.others}
    return {name + suffix: values for name, values in named.items() if values is not None}


def _read(given: Given, suffix: str, read: Any) -> Given:
    values = {name.removesuffix(suffix): read(name) for name in _by_name(given, suffix)}
    others = {name: values.get(name) for name in given.others}
    return Given(values["X"], values.get("y"), values.get("sample_weight"), others)


def _counted_rows(table: ShardedTable, given: Given) -> int:
    if given.weights is None or not table.rows:
        return table.rows
    return int(np.not_equal(table.sharded("sample_weight"), 0).sum())


def _refuse_before_work(estimator: Any, train: Given, validation: Given) -> None:
    owner = estimator._library_class().__name__
    if owner not in _DISTRIBUTED:
        raise TypeError(
            f"{owner} needs all the rows in one process, so it cannot take a table in partitions. Read the "
            f"table into memory, or use {', '.join(_DISTRIBUTED[:-1])} or {_DISTRIBUTED[-1]}."
        )
    metrics = np.ravel(np.array([] if estimator.eval_metric is None else estimator.eval_metric, object))
    for setting, is_set, remedy in (
        ("trace=True", estimator.trace, "Leave it unset"),
        ("device='cuda'", estimator.device != "cpu", "Set device='cpu'"),
        ("time_order", train.others["time_order"] is not None, "Pass the latest rows as X_val instead"),
        ("A function as eval_metric", any(map(callable, metrics)), "Name a metric"),
        ("eval_metric", len(metrics) and is_partitioned(validation.X), "Pass X_val in memory"),
    ):
        if is_set:
            raise ValueError(_REFUSAL.format(setting, "a table in partitions", remedy))


def _refuse_for_large_search(estimator: Any, validation: Given) -> None:
    for setting, is_set, remedy in (
        ("effort='high'", estimator.effort == "high", "Leave it unset"),
        ("eval_metric", validation.X is None and estimator.eval_metric, "Pass X_val in memory"),
    ):
        if is_set:
            raise ValueError(_REFUSAL.format(setting, f"{ROWS_FOR_ONE:,} rows or more in partitions", remedy))
