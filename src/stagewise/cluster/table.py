"""The caller's table in shards. It is read a partition at a time, and never kept in encoded form."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from stagewise.cluster.access import joined
from stagewise.cluster.arrays import Numbering, ShardedArray
from stagewise.cluster.crew import Crew
from stagewise.cluster.shard import PARTITIONS, Partition, Runs, read_piece
from stagewise.cluster.survey import Tally, merged, survey, to_column, to_encoding
from stagewise.data.binned import Binned, apply_binning, joined_bins
from stagewise.data.binning import Binning
from stagewise.data.column import Column
from stagewise.data.encodings import NUMBER, Encoding
from stagewise.data.schema import Schema
from stagewise.data.table import Table, open_table
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded
from stagewise.runtime.team import Team


class _Reader(NamedTuple):
    """The argument by which a shard reads its part of a table. Each field arrives as the shard's own."""

    partitions: Any
    argument: str
    runs: Any  # of all the table's rows
    taken: Any = None  # the positions of those that count, if some do not

    def tables(self) -> Iterator[tuple[int, Table]]:
        for position, rows in self.runs.slices():
            table = _open(self.partitions[position][self.argument], self.argument)
            if self.taken is not None:
                first, stop = self.taken.searchsorted([rows.start, rows.stop])
                table = table.take(self.taken[first:stop] - rows.start)
            if table.rows:
                yield position, table

    def matrices(self, schema: Schema) -> Iterator[tuple[int, Array]]:
        return ((position, schema.encode(table, self.argument)) for position, table in self.tables())


@dataclasses.dataclass(frozen=True)
class ShardedTable(Table, Sharded):
    numbering: Any = None
    reader: Any = None

    @classmethod
    def open(cls, crew: Crew, argument: str) -> Self:
        """From the partitions that have this argument."""
        forms = {at: form for own in crew.ask(None, _forms, PARTITIONS, argument) for at, form in own.items()}
        numbering = Numbering(crew, ((position, form[0]) for position, form in forms.items()))
        _, width, labels = forms[min(forms)]
        if odd := [position for position, form in forms.items() if form[1:] != (width, labels)]:
            raise ValueError(
                f"Partition {min(odd) - min(forms)} of {argument} does not have the columns of the first."
            )
        reader = _Reader(PARTITIONS, argument, numbering)
        return cls((numbering.count, width), _no_column, labels, numbering=numbering, reader=reader)

    def sharded(self, argument: str) -> Any:
        """This table, or another argument of its partitions, with a value or a few for each row."""
        is_own = argument == self.reader.argument
        return self if is_own else self.numbering.map(_read_vector, self.reader, argument)

    def collected(self, argument: str) -> Any:
        """As `sharded`, but in this process's memory."""
        if argument != self.reader.argument:
            return self.numbering.gather(self.sharded(argument))
        pieces = list(self.numbering.ask_partitions(_pieces, self.reader).values())
        return joined(pieces) if pieces else self

    def take(self, kept: Any) -> Self:
        reader, shape = self.reader._replace(taken=kept), (len(kept), self.width)
        return dataclasses.replace(self, shape=shape, numbering=kept.numbering, reader=reader)

    def learn_encodings(self, declared: set[int], monotone: Collection[int]) -> dict[int, Encoding]:
        tallies = self._survey(declared, set())
        if unsure := {position for position, tally in tallies.items() if tally.may_need_steps}:
            tallies |= self._survey(declared, unsure)
        encodings = {
            position: to_encoding(tally, position in declared, position in monotone, self.describe(position))
            for position, tally in sorted(tallies.items())
        }
        return {position: encoding for position, encoding in encodings.items() if encoding != NUMBER}

    def value_counts(self, positions: Sequence[int]) -> list[tuple[Column, Array]]:
        """Each of these columns' distinct values, read as categories, and how many rows have each."""
        if not positions:
            return []
        tallies = self._survey(set(positions), set(positions))
        no_values = Column("number", np.empty(0)), np.empty(0, np.int64)
        return [
            to_column(tallies[position]) if tallies[position].kind else no_values for position in positions
        ]

    def _survey(self, declared: set[int], exactly: set[int]) -> dict[int, Tally]:
        return merged(self.numbering.ask(_survey, self.reader, declared, exactly))

    def encoded_by(self, schema: Schema) -> "ShardedMatrix":
        return ShardedMatrix(self.numbering, self.reader, schema)


class ShardedMatrix(Sharded):
    """A table as its schema encodes it."""

    def __init__(self, numbering: Numbering, reader: _Reader, schema: Schema) -> None:
        self.numbering = numbering
        self._source = (reader, schema)
        self.shape = (numbering.count, schema.width)

    def sampled(self, key: int, share: float) -> Array:
        """The rows whose lots are under the share, in this process."""
        pieces = self.numbering.ask_partitions(_sample, *self._source, self.numbering, key, share)
        return np.concatenate(list(pieces.values()))

    def mapped(self, function: Callable[..., Array], *arguments: Any) -> ShardedArray:
        """The result of a function of an encoded table that treats each row by itself."""
        return self.numbering.map(_map, *self._source, function, *arguments)

    def distinct_values(self, columns: list[int]) -> list[tuple[Array, Array]]:
        """Each column's values, rising, and how many rows have each."""
        return _pooled(list(self.numbering.ask(_distinct_values, *self._source, columns))) if columns else []

    def binned(self, binning: Binning, team: Team) -> ShardedArray:
        return self.numbering.map(_bin, *self._source, binning, team)

    def plus_terms(self, model: Model, sums: ShardedArray) -> ShardedArray:
        """[row, output] sums, with the model's terms added."""
        return self.numbering.map(_plus_terms, *self._source, self.numbering, model, sums)


def _open(piece: Any, argument: str) -> Table:
    if scipy.sparse.issparse(piece):
        raise TypeError(f"{argument} has sparse chunks, which cannot be distributed. Make them dense.")
    return piece if isinstance(piece, Table) else open_table(piece, argument)


def _no_column(position: int) -> Any:
    raise TypeError("A sharded table has no whole columns.")


def _forms(partitions: Mapping[int, Partition], argument: str) -> dict[int, tuple[int, int, Any]]:
    tables = {at: _open(each[argument], argument) for at, each in partitions.items() if argument in each}
    return {at: (table.rows, table.width, table.labels) for at, table in tables.items()}


def _pieces(reader: _Reader) -> dict[int, Any]:
    return {position: reader.partitions[position][reader.argument] for position, _ in reader.runs.slices()}


def _read_vector(reader: _Reader, argument: str) -> Array:
    return np.concatenate(
        [
            read_piece(reader.partitions[at], argument, rows.stop - rows.start)
            for at, rows in reader.runs.slices()
        ]
    )


def _survey(reader: _Reader, declared: set[int], exactly: set[int]) -> dict[int, Tally]:
    return merged(survey(table, position, declared, exactly) for position, table in reader.tables())


def _sample(reader: _Reader, schema: Schema, runs: Runs, key: int, share: float) -> dict[int, Array]:
    is_chosen, slices = runs.lots(key) < share, dict(runs.slices())
    return {at: matrix[np.flatnonzero(is_chosen[slices[at]])] for at, matrix in reader.matrices(schema)}


def _map(reader: _Reader, schema: Schema, function: Callable[..., Array], *arguments: Any) -> Array:
    return np.concatenate([function(matrix, *arguments) for _, matrix in reader.matrices(schema)])


def _distinct_values(reader: _Reader, schema: Schema, columns: list[int]) -> list[tuple[Array, Array]]:
    return _pooled(
        [
            [np.unique(matrix[:, column], return_counts=True) for column in columns]
            for _, matrix in reader.matrices(schema)
        ]
    )


def _pooled(answers: Sequence[Sequence[tuple[Array, Array]]]) -> list[tuple[Array, Array]]:
    pooled = []
    for pairs in zip(*answers, strict=True):
        values, counts = map(np.concatenate, zip(*pairs, strict=True))
        distinct, codes = np.unique(values, return_inverse=True)
        pooled.append((distinct, np.bincount(codes, counts).astype(np.int64)))
    return pooled


def _bin(reader: _Reader, schema: Schema, binning: Binning, team: Team) -> Binned:
    return joined_bins([apply_binning(binning, matrix, team) for _, matrix in reader.matrices(schema)])


def _plus_terms(reader: _Reader, schema: Schema, runs: Runs, model: Model, sums: Array) -> Array:
    sums, slices = np.array(sums, order="C"), dict(runs.slices())
    for position, matrix in reader.matrices(schema):
        model.add_terms(matrix, sums[slices[position]], 1)
    return sums
