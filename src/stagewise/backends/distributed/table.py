"""The caller's table in shards. It is read a partition at a time."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import scipy.sparse

from stagewise.backends.distributed.access import joined
from stagewise.backends.distributed.arrays import Numbering, RowRanges, ShardedArray
from stagewise.backends.distributed.executor import PARTITIONS, Executor, Partition
from stagewise.backends.distributed.partitions import read_argument
from stagewise.backends.distributed.summaries import (
    Summaries,
    merged,
    summarise,
    to_column,
    to_encoding,
)
from stagewise.data.binned import BinnedTable, apply_binning, joined_bins
from stagewise.data.binning import Binning
from stagewise.data.column import Column
from stagewise.data.encodings import NUMBER, Encoding
from stagewise.data.matrix import ShardedMatrix
from stagewise.data.schema import Schema, ShardedTable
from stagewise.data.table import Table, open_table
from stagewise.data.texts import Texts
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool


class _Reader(NamedTuple):
    """The argument by which a shard reads its part of a table. Each field arrives as the shard's own."""

    partitions: Mapping[int, Partition]
    argument: str
    ranges: RowRanges  # of all the table's rows
    taken: Array | None = None  # the indices of those that count, if some do not

    def tables(self) -> Iterator[tuple[int, Table]]:
        for position, rows in self.ranges.slices():
            table = _open(self.partitions[position][self.argument], self.argument)
            if self.taken is not None:
                first, stop = self.taken.searchsorted([rows.start, rows.stop])
                table = table.take(self.taken[first:stop] - rows.start)
            if table.rows:
                yield position, table

    def pieces(self) -> dict[int, object]:
        return {position: self.partitions[position][self.argument] for position, _ in self.ranges.slices()}

    def read(self, argument: str) -> Array:
        pieces = [
            read_argument(self.partitions[position], argument, rows.stop - rows.start)
            for position, rows in self.ranges.slices()
        ]
        return np.concatenate(pieces)

    def text_codes(self, position: int, cells: list[str]) -> Array:
        codes_of = {cell: code for code, cell in enumerate(cells)}
        pieces = (Texts.of(table.column(position)) for _, table in self.tables())
        return np.concatenate([np.array([codes_of[cell] for cell in own])[codes] for own, codes in pieces])

    def summarise(self, declared: set[int], to_list: set[int]) -> Summaries:
        return merged(summarise(table, position, declared, to_list) for position, table in self.tables())


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartitionedTable(ShardedTable):
    numbering: Numbering
    reader: _Reader

    @classmethod
    def open(cls, executor: Executor, argument: str) -> Self:
        """From the partitions that have this argument."""
        headers = ChainMap(*executor.ask(None, _headers, PARTITIONS, argument))
        numbering = Numbering(executor, ((position, header.rows) for position, header in headers.items()))
        first = min(headers)
        columns = {position: (header.width, header.labels) for position, header in headers.items()}
        if odd := [position for position in headers if columns[position] != columns[first]]:
            raise ValueError(
                f"Partition {min(odd) - first} of {argument} does not have the columns of the first."
            )
        width, labels = columns[first]
        reader = _Reader(PARTITIONS, argument, numbering)  # type: ignore[arg-type]
        return cls((numbering.count, width), _no_column, labels, numbering=numbering, reader=reader)

    def sharded(self, argument: str) -> Any:
        """This table, or another argument of its partitions, with a value or a few for each row."""
        is_table = argument == self.reader.argument
        return self if is_table else self.numbering.map(_Reader.read, self.reader, argument)

    def collected(self, argument: str) -> Any:
        """As `sharded`, but in this process's memory."""
        if argument != self.reader.argument:
            return self.numbering.gather(self.sharded(argument))
        pieces = list(self.numbering.ask_partitions(_Reader.pieces, self.reader).values())
        return joined(pieces) if pieces else self

    def take(self, kept: Any) -> Self:
        reader = self.reader._replace(taken=kept)
        shape = (len(kept), self.width)
        return dataclasses.replace(self, shape=shape, numbering=kept.numbering, reader=reader)

    def learn_encodings(self, declared: set[int], monotone: Collection[int]) -> dict[int, Encoding]:
        summaries = self._summarise(declared, set())
        if unsure := {position for position, summary in summaries.items() if summary.may_lose_precision}:
            summaries |= self._summarise(declared, unsure)
        encodings = {
            position: to_encoding(summary, position in declared, position in monotone)
            for position, summary in sorted(summaries.items())
        }
        return {position: encoding for position, encoding in encodings.items() if encoding != NUMBER}

    def value_counts(self, positions: Sequence[int]) -> list[tuple[Column, Array]]:
        if not positions:
            return []
        summaries = self._summarise(set(positions), set(positions))
        return [to_column(summaries[position]) for position in positions]

    def texts(self, position: int) -> Texts:
        [(column, counts)] = self.value_counts([position])
        cells = column.levels()[0]
        if counts.sum() < self.rows and "" not in cells:
            cells = ["", *cells]
        codes: Any = self.numbering.map(_Reader.text_codes, self.reader, position, cells)
        return Texts(cells, codes)

    def _summarise(self, declared: set[int], to_list: set[int]) -> Summaries:
        return merged(self.numbering.ask(_Reader.summarise, self.reader, declared, to_list))

    def encoded_by(self, schema: Schema) -> ShardedMatrix:
        return PartitionedMatrix(self.numbering, self.reader, schema)


class PartitionedMatrix(ShardedMatrix):
    def __init__(self, numbering: Numbering, reader: _Reader, schema: Schema) -> None:
        self.numbering: Numbering = numbering
        self._encoder = _Encoder(reader, schema, numbering)  # type: ignore[arg-type]
        self.shape = (numbering.count, schema.width)

    def sampled(self, seed: int, share: float) -> Array:
        pieces = self.numbering.ask_partitions(_Encoder.sample, self._encoder, seed, share)
        return np.concatenate(list(pieces.values()))

    def mapped(self, function: Callable[..., Array], *arguments: object) -> ShardedArray:
        return self.numbering.map(_Encoder.map, self._encoder, function, *arguments)

    def distinct_values(self, columns: list[int]) -> list[tuple[Array, Array]]:
        return _pooled(self.numbering.ask(_Encoder.count_values, self._encoder, columns)) if columns else []

    def binned(self, binning: Binning, pool: ThreadPool) -> ShardedArray:
        return self.numbering.map(_Encoder.bin, self._encoder, binning, pool)

    def plus(self, add: Callable[[Array, Array], None], sums: Array) -> ShardedArray:
        return self.numbering.map(_Encoder.plus, self._encoder, add, sums)


class _Encoder(NamedTuple):
    """One shard's part of a `PartitionedMatrix`."""

    reader: _Reader
    schema: Schema
    ranges: RowRanges  # of the rows that count

    def matrices(self) -> Iterator[tuple[int, Array]]:
        for position, table in self.reader.tables():
            yield position, self.schema.encode(table, self.reader.argument)

    def sample(self, seed: int, share: float) -> dict[int, Array]:
        is_chosen = self.ranges.split(self.ranges.uniforms(seed) < share)
        return {position: X[np.flatnonzero(is_chosen[position])] for position, X in self.matrices()}

    def map(self, function: Callable[..., Array], *arguments: object) -> Array:
        return np.concatenate([function(X, *arguments) for _, X in self.matrices()])

    def count_values(self, columns: list[int]) -> list[tuple[Array, Array]]:
        return _pooled(
            [np.unique(X[:, column], return_counts=True) for column in columns] for _, X in self.matrices()
        )

    def bin(self, binning: Binning, pool: ThreadPool) -> BinnedTable:
        return joined_bins([apply_binning(binning, X, pool) for _, X in self.matrices()])

    def plus(self, add: Callable[[Array, Array], None], sums: Array) -> Array:
        sums = np.array(sums, order="C")
        pieces = self.ranges.split(sums)
        for position, X in self.matrices():
            add(X, pieces[position])
        return sums


def _open(piece: object, argument: str) -> Table:
    if scipy.sparse.issparse(piece):
        raise TypeError(f"{argument} has sparse chunks, which cannot be distributed. Make them dense.")
    return open_table(piece, argument)


def _no_column(position: int) -> NoReturn:
    raise TypeError("A sharded table has no whole columns.")


def _headers(partitions: Mapping[int, Partition], argument: str) -> dict[int, Table]:
    """Each partition's shape and labels, without its values."""
    return {
        position: dataclasses.replace(_open(partition[argument], argument), source=_no_column, numbers=None)
        for position, partition in partitions.items()
        if argument in partition
    }


def _pooled(answers: Iterable[Sequence[tuple[Array, Array]]]) -> list[tuple[Array, Array]]:
    pooled = []
    for pairs in zip(*answers, strict=True):
        values, counts = map(np.concatenate, zip(*pairs, strict=True))
        distinct, codes = np.unique(values, return_inverse=True)
        pooled.append((distinct, np.bincount(codes, counts).astype(np.int64)))
    return pooled
