"""Dask's frames and arrays, as lists of partitions."""

import math
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array
import numpy as np
from dask.delayed import Delayed

from stagewise.backends.distributed.executor import Partition, ShardFunction
from stagewise.runtime.jit import Array


def partitions_of(arguments: Mapping[str, Any]) -> list[Delayed]:
    """A `Partition` for each partition of the first argument. The others must be partitioned like it."""
    (table_name, table), *others = arguments.items()
    pieces: dict[str, Sequence[object]] = {table_name: _pieces(table, table_name)}
    count = len(pieces[table_name])
    for name, values in others:
        if np.isscalar(values):
            pieces[name] = [values] * count
            continue
        if not dask.is_dask_collection(values):
            raise TypeError(
                f"{table_name} is a Dask collection, so {name} must be one too, with the same partitions, "
                f"not a {type(values).__name__}."
            )
        if _has_known_rows(table) and _has_known_rows(values):
            if len(values) != len(table):
                raise ValueError(f"{name} has {len(values):,} values, but there are {len(table):,} rows.")
            values = values.rechunk({0: table.chunks[0]})
        pieces[name] = _pieces(values, name)
        if len(pieces[name]) != count:
            raise ValueError(
                f"{name} has {len(pieces[name])} partitions, but {table_name} has {count}. Take both from "
                "one frame, or give them the same chunks."
            )
    partition = dask.delayed(_partition, pure=False)
    return [partition(list(pieces), *values) for values in zip(*pieces.values(), strict=True)]


def delayed_whole(value: object) -> Delayed:
    """Dask neither looks inside it nor hashes it, and sends it once however many tasks use it."""
    return dask.delayed(value, name=f"stagewise-{uuid.uuid4().hex}", traverse=False)


def lazy_arrays(function: ShardFunction, model: object, X: Any, offset: Any) -> list[dask.array.Array]:
    """A lazy array for each that `function(model, X, offset)` gives. X's columns are checked now."""
    partitions = partitions_of({"X": X} | ({} if offset is None else {"offset": offset}))
    is_array = isinstance(X, dask.array.Array)
    no_offset = np.zeros((0, *offset.shape[1:])) if dask.is_dask_collection(offset) else offset
    empties = function(model, np.empty((0, *X.shape[1:]), X.dtype) if is_array else X._meta, no_offset)
    shared = delayed_whole(model)
    rows = X.chunks[0] if is_array else [math.nan] * len(partitions)
    results = [dask.delayed(_apply, pure=False)(function, shared, partition) for partition in partitions]
    arrays = []
    for index, empty in enumerate(empties):
        chunks = [
            dask.array.from_delayed(result[index], (count, *empty.shape[1:]), empty.dtype)
            for result, count in zip(results, rows, strict=True)
        ]
        arrays.append(dask.array.concatenate(chunks))
    return arrays


def _pieces(collection: Any, name: str) -> list[Delayed]:
    """The graphs are left as they are: optimised apart, a shuffled frame's X and y might not stay in step."""
    if isinstance(collection, dask.array.Array):
        if collection.ndim not in (1, 2):
            raise ValueError(f"{name} must have one or two axes, but has shape {collection.shape}.")
        if collection.ndim == 2 and collection.numblocks[1] > 1:
            collection = collection.rechunk({1: -1})
        return list(collection.to_delayed(optimize_graph=False).ravel())
    if not hasattr(collection, "divisions"):
        raise TypeError(f"{name} must be a Dask frame, series or array, not a {type(collection).__name__}.")
    return list(collection.to_delayed(optimize_graph=False))


def _has_known_rows(collection: object) -> bool:
    return isinstance(collection, dask.array.Array) and not math.isnan(collection.shape[0])


def _partition(names: list[str], *pieces: object) -> Partition:
    return dict(zip(names, pieces, strict=True))


def _apply(function: ShardFunction, model: object, partition: Partition) -> Sequence[Array]:
    return function(model, partition["X"], partition.get("offset"))
