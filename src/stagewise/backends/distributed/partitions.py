"""Reading a partition's arguments, and moving the partitions' boundaries so that no query crosses one."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from stagewise.backends.distributed.access import joined
from stagewise.backends.distributed.executor import Partition, ShardFunction
from stagewise.data.table import Table
from stagewise.data.targets import id_codes, read_columns
from stagewise.runtime.jit import Array

Piece = TypeVar("Piece")  # a partition, or Dask's promise of one


def read_argument(partition: Partition, argument: str, rows: int) -> Array:
    """A value, or a few, for each of the partition's rows."""
    piece = partition[argument]
    if isinstance(piece, Table):
        columns = [read_columns(piece.source(index), argument, rows) for index in range(piece.width)]
        piece = np.stack(columns, axis=1)
    elif np.isscalar(piece):
        piece = np.full(rows, piece)
    if len(piece) != rows:
        raise ValueError(
            f"A partition of {argument} has {len(piece):,} values for {rows:,} rows. Take the arguments "
            "from one frame, or give them the same chunks."
        )
    return read_columns(piece, argument, rows)


class QueryEnds(NamedTuple):
    """The queries at the two ends of a partition that has rows."""

    rows: int
    leading_rows: int  # of the first query
    first: Hashable
    last: Hashable


def query_ends(partition: Partition) -> QueryEnds | None:
    suffix = "" if "X" in partition else "_val"
    rows = partition[f"X{suffix}"].shape[0]
    argument = f"qid{suffix}"
    if not rows or argument not in partition:
        return None
    ids = read_argument(partition, argument, rows)
    leading_rows = int(np.argmax(id_codes(ids, argument) > 0)) or rows
    return QueryEnds(rows, leading_rows, (suffix, ids[0]), (suffix, ids[-1]))


def with_whole_queries(
    partitions: Sequence[Piece], all_ends: Sequence[QueryEnds | None], delayed: ShardFunction
) -> list[Piece]:
    """The same rows in the same order. `delayed` adapts a function to partitions not yet computed."""
    groups: list[list[Piece]] = []
    last_query = None
    for partition, ends in zip(partitions, all_ends, strict=True):
        if ends and ends.first == last_query:
            groups[-1].append(delayed(_rows_of)(partition, 0, ends.leading_rows))
            if ends.leading_rows < ends.rows:
                groups.append([delayed(_rows_of)(partition, ends.leading_rows, ends.rows)])
        elif ends or last_query is None:
            groups.append([partition])
        else:  # an empty partition must not come between a query's rows
            groups.insert(-1, [partition])
        last_query = ends.last if ends else last_query
    return [group[0] if len(group) == 1 else delayed(_concatenated)(*group) for group in groups]


def _rows_of(partition: Partition, start: int, stop: int) -> Partition:
    def sliced(piece: Any) -> Any:
        if isinstance(piece, Table):
            source = functools.partial(_read_rows, piece, start, stop)
            return Table((stop - start, piece.width), source, piece.labels)
        return piece if np.isscalar(piece) else getattr(piece, "iloc", piece)[start:stop]

    return {name: sliced(piece) for name, piece in partition.items()}


def _concatenated(*partitions: Partition) -> Partition:
    def join(pieces: list[Any]) -> Any:
        if isinstance(first := pieces[0], Table):
            shape = sum(piece.rows for piece in pieces), first.width
            return Table(shape, functools.partial(_read_all, pieces), first.labels)
        return first if np.isscalar(first) else joined(pieces)

    return {name: join([partition[name] for partition in partitions]) for name in partitions[0]}


def _read_rows(table: Table, start: int, stop: int, position: int) -> pa.ChunkedArray:
    return table.source(position)[start:stop]


def _read_all(tables: list[Table], position: int) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for table in tables for chunk in table.source(position).chunks])
