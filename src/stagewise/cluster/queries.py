"""A query is ranked in one place. Where one runs on into the next partition, the cut is moved to its end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.cluster.access import joined
from stagewise.cluster.shard import Partition, read_piece
from stagewise.data.table import Table
from stagewise.data.targets import id_codes


class Ends(NamedTuple):
    """Of a partition that has rows."""

    rows: int
    leading: int  # rows of the first query, before another begins
    first: Any
    last: Any


def ends_of(partition: Partition) -> Ends | None:
    suffix = "" if "X" in partition else "_val"
    rows, argument = partition[f"X{suffix}"].shape[0], f"qid{suffix}"
    if not rows or argument not in partition:
        return None
    ids = read_piece(partition, argument, rows)
    leading = int(np.argmax(id_codes(ids, argument) > 0)) or rows
    return Ends(rows, leading, (suffix, ids[0]), (suffix, ids[-1]))


def with_whole_queries(
    partitions: Sequence[Any], ends: Sequence[Ends | None], deferred: Callable[[Any], Any]
) -> list[Any]:
    """The same rows in the same order. `deferred` makes a function one of partitions yet to be computed."""
    parts: list[list[Any]] = []
    last_query = None
    for partition, own in zip(partitions, ends, strict=True):
        if own and own.first == last_query:
            parts[-1].append(deferred(_rows_of)(partition, 0, own.leading))
            if own.leading < own.rows:
                parts.append([deferred(_rows_of)(partition, own.leading, own.rows)])
        elif own or last_query is None:
            parts.append([partition])
        else:  # it must not come between a query's rows
            parts.insert(-1, [partition])
        last_query = own.last if own else last_query
    return [own[0] if len(own) == 1 else deferred(_in_one)(*own) for own in parts]


def _rows_of(partition: Partition, start: int, stop: int) -> Partition:
    def cut(piece: Any) -> Any:
        if isinstance(piece, Table):
            source = functools.partial(_read_rows, piece, start, stop)
            return Table((stop - start, piece.width), source, piece.labels)
        return piece if np.isscalar(piece) else getattr(piece, "iloc", piece)[start:stop]

    return {name: cut(piece) for name, piece in partition.items()}


def _in_one(*partitions: Partition) -> Partition:
    def join(pieces: list[Any]) -> Any:
        if isinstance(first := pieces[0], Table):
            shape = sum(piece.rows for piece in pieces), first.width
            return Table(shape, functools.partial(_read_all, pieces), first.labels)
        return first if np.isscalar(first) else joined(pieces)

    return {name: join([partition[name] for partition in partitions]) for name in partitions[0]}


def _read_rows(table: Table, start: int, stop: int, position: int) -> Any:
    return table.source(position)[start:stop]


def _read_all(tables: list[Table], position: int) -> Any:
    return pa.chunked_array([chunk for table in tables for chunk in table.source(position).chunks])
