"""The arguments of `fit`: lined up, checked, and put where the back end needs them, before any work."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import get_tags

from stagewise.backends.base import Backend
from stagewise.backends.cpu import CpuBackend
from stagewise.backends.cuda.access import cuda_backend_class
from stagewise.backends.distributed.access import is_partitioned, new_executor
from stagewise.backends.distributed.state import DistributedBackend
from stagewise.backends.distributed.table import PartitionedTable
from stagewise.data.matrix import to_host
from stagewise.data.table import in_column_order, open_table, warn_of_other_row_order
from stagewise.data.targets import read_columns, read_vector, read_weights
from stagewise.dataset import LARGE_ROWS, is_large
from stagewise.runtime.shards import Sharded
from stagewise.runtime.thread_pool import ThreadPool, thread_count
from stagewise.tree.quantization import MAX_ROWS

_MAX_ROWS_IN_MEMORY = 2**31 - 1
_DISTRIBUTED = ("BoostRegressor", "BoostClassifier", "BoostRanker")
_REFUSAL = "{} needs the rows in one process, so it cannot be used with {}. {}."


class FitArguments(NamedTuple):
    """As the caller passed them; or after `read`, a `Table` and arrays."""

    X: Any
    y: Any
    sample_weight: Any
    others: Mapping[str, Any]  # with a value for each row, or None; by their names in training
    suffix: str = ""  # of their names: "_val" for the validation rows

    def by_name(self, y_name: str = "y") -> dict[str, Any]:
        """Those that were given."""
        named = {"X": self.X, y_name: self.y, "sample_weight": self.sample_weight, **self.others}
        return {name + self.suffix: values for name, values in named.items() if values is not None}

    def target_name(self) -> str | None:
        name = getattr(self.y, "name", None)  # a Dask array's is that of a task
        return name if isinstance(name, str) and name and not hasattr(self.y, "chunks") else None

    def aligned(self, target_columns: list[str] | None, y_name: str) -> Self:
        """With the columns of the target and the offset matched to the model's by name."""
        warn_of_other_row_order(self.X, self.by_name(y_name))
        offset = in_column_order(self.others.get("offset"), target_columns, f"offset{self.suffix}")
        y = in_column_order(self.y, target_columns, y_name + self.suffix)
        return self._replace(y=y, others={**self.others, "offset": offset})

    def read(self, estimator: Any) -> Self:
        """Rows of weight zero are dropped here, so that nothing in them can matter."""
        suffix = self.suffix
        table = open_table(self.X, f"X{suffix}")
        max_rows = MAX_ROWS if isinstance(table, Sharded) else _MAX_ROWS_IN_MEMORY
        if not 0 < table.rows <= max_rows:
            raise ValueError(
                f"X{suffix} has {table.rows or 'no'} rows (samples); it must have from 1 to {max_rows:,}."
            )
        _, y, weights, others, _ = values = self._replace(X=table).read_values(estimator, table.rows)
        if weights is None or weights.all():
            return values
        kept = np.flatnonzero(weights)
        others = {name: vector[kept] for name, vector in others.items()}
        return type(self)(table.take(kept), y[kept], weights[kept], others, suffix)

    def read_values(self, estimator: Any, n_rows: int) -> Self:
        """All but the table."""
        suffix = self.suffix
        read_y = read_columns if get_tags(estimator).target_tags.multi_output else read_vector
        y = read_y(self.y, _y_name(estimator) + suffix, n_rows)
        weights = read_weights(self.sample_weight, f"sample_weight{suffix}", n_rows)
        others = {
            name: (read_columns if name == "offset" else read_vector)(values, name + suffix, n_rows)
            for name, values in self.others.items()
            if values is not None
        }
        return self._replace(y=y, sample_weight=weights, others=others)


@contextlib.contextmanager
def open_backend(
    estimator: Any, arguments: FitArguments, validation: FitArguments, target_columns: list[str] | None
) -> Iterator[tuple[Backend, FitArguments, FitArguments]]:
    """The back end that the table and the parameters call for, and the arguments, read. Its threads, and any
    shards, last until the block ends."""
    arguments = arguments.aligned(target_columns, _y_name(estimator))
    validation = validation.aligned(target_columns, _y_name(estimator))
    with contextlib.ExitStack() as stack:
        if is_partitioned(arguments.X):
            arguments, validation = _open_partitions(estimator, arguments, validation, stack)
        elif is_partitioned(validation.X):
            raise TypeError("X_val comes in partitions, so X must too. Or read X_val into memory.")
        backend_class: Callable[[ThreadPool], Backend]
        if getattr(estimator, "device", "cpu") == "cuda":
            backend_class = cuda_backend_class()
        else:
            backend_class = DistributedBackend if isinstance(arguments.X, Sharded) else CpuBackend
            arguments = arguments._replace(X=to_host(arguments.X))
            validation = validation._replace(X=to_host(validation.X))
        arguments = arguments.read(estimator)
        validation = _read_validation(estimator, validation, arguments)

        # The shards have threads of their own, which threads here would only compete with.
        values = 0 if isinstance(arguments.X, Sharded) else arguments.X.rows * arguments.X.width
        pool = stack.enter_context(
            ThreadPool(thread_count(estimator.n_jobs, values // estimator._VALUES_PER_THREAD))
        )
        yield backend_class(pool), arguments, validation


def _y_name(estimator: Any) -> str:
    return "time" if estimator.task == "survival" else "y"


def _read_validation(estimator: Any, validation: FitArguments, training: FitArguments) -> FitArguments:
    if validation.X is None:
        if names := list(validation.by_name(_y_name(estimator))):
            raise ValueError(f"{names[0]} needs X_val too.")
        return validation
    for name, values in validation.others.items():
        if (values is None) == (name in training.others):
            raise ValueError(f"With X_val, pass both {name} and {name}_val, or neither.")
    validation = validation.read(estimator)
    if validation.y.shape[1:] != training.y.shape[1:]:
        raise ValueError(
            f"y_val has shape {validation.y.shape}, which does not match y's {training.y.shape}."
        )
    return validation


def _open_partitions(
    estimator: Any, arguments: FitArguments, validation: FitArguments, stack: contextlib.ExitStack
) -> tuple[FitArguments, FitArguments]:
    """Put what comes in partitions into shards. An automatic fit gathers a table that is not large."""
    _refuse_in_partitions(estimator, validation)
    partitioned = [arguments, validation] if is_partitioned(validation.X) else [arguments]
    executor = new_executor([part.by_name() for part in partitioned], estimator.n_jobs)
    stack.callback(executor.close)
    tables = [PartitionedTable.open(executor, f"X{part.suffix}") for part in partitioned]
    is_gathered = False
    if estimator.n_estimators is None:
        n_rows = tables[0].rows
        if arguments.sample_weight is not None and n_rows:
            n_rows = int(np.not_equal(tables[0].sharded("sample_weight"), 0).sum())
        is_gathered = not is_large(n_rows)
        if not is_gathered and validation.X is None and estimator.eval_metric:
            large = f"{LARGE_ROWS:,} rows or more in partitions"
            raise ValueError(_REFUSAL.format("eval_metric", large, "Pass X_val in memory"))

    opened = []
    for part, table in zip(partitioned, tables, strict=True):
        read = table.collected if is_gathered else table.sharded
        values = {name.removesuffix(part.suffix): read(name) for name in part.by_name()}
        others = {name: values.get(name) for name in part.others}
        opened.append(
            FitArguments(values["X"], values.get("y"), values.get("sample_weight"), others, part.suffix)
        )
    if is_gathered:
        executor.close()
    return opened[0], opened[1] if len(opened) > 1 else validation


def _refuse_in_partitions(estimator: Any, validation: FitArguments) -> None:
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
        ("A function as eval_metric", any(map(callable, metrics)), "Name a metric"),
        ("eval_metric", len(metrics) and is_partitioned(validation.X), "Pass X_val in memory"),
    ):
        if is_set:
            raise ValueError(_REFUSAL.format(setting, "a table in partitions", remedy))
