"""Entry points for tables in partitions. They import Dask only for a caller who uses it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.backends.distributed.executor import Executor
from stagewise.data.table import Table
from stagewise.runtime.extras import require_extra
from stagewise.runtime.jit import Array


def is_partitioned(table: object) -> bool:
    """Whether it is a Dask collection, or Parquet files that are read in batches."""
    if _is_parquet(table):
        return True
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(table)


def new_executor(tables: Sequence[Mapping[str, Any]], n_jobs: int | None) -> Executor:
    """For some tables, each with the arguments that go with it. The first says where the shards are."""
    first, *others = (next(iter(arguments.values())) for arguments in tables)
    if any(_is_parquet(other) != _is_parquet(first) for other in others):
        raise TypeError(
            "X and X_val must both be Dask collections or both Parquet files, or X_val in memory."
        )
    has_queries = "qid" in tables[0]
    if _is_parquet(first):
        from stagewise.backends.distributed import batches, parquet

        partitions = [partition for table in tables for partition in parquet.partitions_of(table)]
        if not first.on_cluster:
            return batches.BatchExecutor(partitions, n_jobs, has_queries)
    require_extra("A cluster", "dask", "dask", "distributed")
    from stagewise.backends.distributed import collections, workers

    if _is_parquet(first):
        delayed = list(map(collections.delayed_whole, partitions))
    else:
        delayed = [partition for table in tables for partition in collections.partitions_of(table)]
    return workers.WorkerExecutor(delayed, n_jobs, has_queries)


def by_partition(function: Callable[..., Sequence[Array]], model: object, X: Any, offset: Any) -> list[Any]:
    """The arrays that `function(model, X, offset)` gives: lazy ones for a Dask collection."""
    if not _is_parquet(X):
        from stagewise.backends.distributed import collections

        return collections.lazy_arrays(function, model, X, offset)
    from stagewise.backends.distributed.parquet import partitions_of

    results = []
    for batch in partitions_of({"X": X} | ({} if offset is None else {"offset": offset})):
        batch_offset = np.asarray(joined([batch["offset"]])) if _is_parquet(offset) else offset
        results.append(function(model, joined([batch["X"]]), batch_offset))
    return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]


def joined(pieces: Sequence[Any]) -> Any:
    """The partitions of a table, as one in memory."""
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if isinstance(pieces[0], Table):
        tables = [pa.table([*map(piece.source, range(piece.width))], piece.names) for piece in pieces]
        return pa.concat_tables(tables)
    from dask.dataframe.dispatch import concat

    return concat(list(pieces))


def _is_parquet(table: object) -> bool:
    module = sys.modules.get("stagewise.backends.distributed.parquet")
    return module is not None and isinstance(table, module.ParquetTable)
