"""A shard: some partitions of the caller's table, and the values that a fit has made of them."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from stagewise.data.table import Table
from stagewise.data.targets import read_columns
from stagewise.runtime.hashing import key_from_row, row_lots
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team

Partition = Mapping[str, Any]  # a piece of each argument of `fit`, by the argument's name


@dataclasses.dataclass(frozen=True)
class Name:
    """In a call's arguments, it stands for the value that each shard keeps under it."""

    number: int


TEAM, OUTBOX, PARTITIONS, POSITIONS = map(Name, range(-4, 0))


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    rows: Name | None  # of some `Runs`; a shard that has none of those rows skips the call
    kept_as: Name | None = None


class Request(NamedTuple):
    calls: list[Call]  # the last gives the answer
    forgotten: list[Name]  # afterwards


class Runs(NamedTuple):
    """A shard's rows among some numbered ones: a run for each of its partitions that has any."""

    positions: Array  # of the partitions
    firsts: Array  # the number of each run's first row
    starts: Array  # where each run starts in the shard's arrays, and then their length

    @classmethod
    def of(cls, positions: list[int], counts: Array) -> Self:
        """`counts` has every partition's rows."""
        own = np.array([position for position in positions if counts[position]], np.intp)
        return cls(own, (np.cumsum(counts) - counts)[own], np.cumsum([0, *counts[own]]))

    def slices(self) -> Iterator[tuple[int, slice]]:
        bounds = self.starts.tolist()
        return zip(self.positions.tolist(), map(slice, bounds, bounds[1:]), strict=True)

    def numbers(self) -> Array:
        return np.arange(self.starts[-1]) + np.repeat(self.firsts - self.starts[:-1], np.diff(self.starts))

    def lots(self, key: int) -> Array:
        runs = zip(self.firsts.tolist(), np.diff(self.starts).tolist(), strict=True)
        return np.concatenate([row_lots(key_from_row(key, first), count) for first, count in runs])


class Outbox:
    """Room for one answer after another. Fresh memory would cost as much as sending it does."""

    def __init__(self) -> None:
        self._words = np.empty(0, np.int64)

    def integers(self, *shape: int) -> Array:
        if len(self._words) < (size := math.prod(shape)):
            self._words = np.empty(size, np.int64)
        return self._words[:size].reshape(shape)


class Shard:
    def __init__(
        self, partitions: Mapping[int, Partition], team: Team, store: Callable[[Any], Any], outbox: Outbox
    ) -> None:
        """`partitions` is by position, rising. `store` may move a value that is to be kept."""
        self._values: dict[Name, Any] = {TEAM: team, OUTBOX: outbox}
        self._values |= {PARTITIONS: partitions, POSITIONS: list(partitions)}
        self._store = store

    def serve(self, request: Request) -> list[Any]:
        """The answer, or nothing if the last call is not for this shard."""
        answers = []
        try:
            for call in request.calls:
                answers = self._run(call)
        except Exception as error:
            error.add_note(
                f"Any count is of one shard, whose first partition is {self._values[POSITIONS][0]}."
            )
            raise
        for name in request.forgotten:
            self._values.pop(name, None)
        return answers

    def _run(self, call: Call) -> list[Any]:
        if call.rows is not None and not len(self._values[call.rows].positions):
            return []
        result = call.function(*substituted(call.arguments, self._look_up))
        if call.kept_as is None:
            return [result]
        self._values[call.kept_as] = self._store(result)
        return [(result.shape, result.dtype) if isinstance(result, np.ndarray) else None]

    def _look_up(self, argument: Any) -> Any:
        return self._values[argument] if isinstance(argument, Name) else argument


def read_piece(partition: Partition, argument: str, rows: int) -> Array:
    """A value, or a few, for each of the partition's rows."""
    piece = partition[argument]
    if isinstance(piece, Table):
        columns = [read_columns(piece.source(each), argument, rows) for each in range(piece.width)]
        piece = np.stack(columns, axis=1)
    if len(piece := np.full(rows, piece) if np.isscalar(piece) else piece) != rows:
        raise ValueError(
            f"A partition of {argument} has {len(piece):,} values for {rows:,} rows. Take the arguments "
            "from one frame, or give them the same chunks."
        )
    return read_columns(piece, argument, rows)


def substituted(value: Any, substitute: Callable[[Any], Any]) -> Any:
    """With each item replaced, through any depth of tuples."""
    if not isinstance(value, tuple):
        return substitute(value)
    items = [substituted(item, substitute) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def in_groups(indices: Iterable[int], rows: Sequence[int], enough: int) -> list[list[int]]:
    """The indices in order, with a new group begun whenever the last has enough rows."""
    groups: list[list[int]] = []
    filled = enough
    for index in indices:
        if filled >= enough:
            groups.append([])
            filled = 0
        groups[-1].append(index)
        filled += rows[index]
    return groups
