"""Arrays whose rows are in shards."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from stagewise.backends.distributed.executor import POSITIONS, Executor, RemoteRef, ShardFunction
from stagewise.data.binned import BinnedTable
from stagewise.data.targets import id_codes
from stagewise.runtime.hashing import row_uniforms, seed_from_row
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded, on_each


class RowRanges(NamedTuple):
    """One shard's part of a `Numbering`: a range of rows for each of its partitions that has any."""

    positions: Array  # of the partitions
    firsts: Array  # the global index of each range's first row
    starts: Array  # where each range starts in the shard's arrays, and then their length

    @classmethod
    def of(cls, positions: list[int], counts: Array) -> Self:
        """`counts` has every partition's rows."""
        filled = np.array([position for position in positions if counts[position]], np.intp)
        return cls(filled, (np.cumsum(counts) - counts)[filled], np.cumsum([0, *counts[filled]]))

    def slices(self) -> Iterator[tuple[int, slice]]:
        bounds = self.starts.tolist()
        return zip(self.positions.tolist(), map(slice, bounds, bounds[1:]), strict=True)

    def split(self, array: Array) -> dict[int, Array]:
        return {position: array[rows] for position, rows in self.slices()}

    def numbers(self) -> Array:
        return np.arange(self.starts[-1]) + np.repeat(self.firsts - self.starts[:-1], np.diff(self.starts))

    def uniforms(self, seed: int) -> Array:
        pairs = zip(self.firsts.tolist(), np.diff(self.starts).tolist(), strict=True)
        return np.concatenate([row_uniforms(seed_from_row(seed, first), count) for first, count in pairs])


class Numbering:
    """Gives some rows of the partitions a global index, in order, and runs functions on their shards.

    Row sampling hashes that index, so it does not depend on the shards.
    """

    def __init__(self, executor: Executor, counts: Iterable[tuple[int, int]]) -> None:
        """From partitions' positions, and how many rows each has."""
        self.executor = executor
        by_position = np.zeros(executor.n_partitions, np.int64)
        for position, count in counts:
            by_position[position] = count
        self.count = int(by_position.sum())
        self.ref = executor.submit(None, RowRanges.of, POSITIONS, by_position)

    def ask(self, function: ShardFunction, *arguments: object) -> Iterator[Any]:
        """Each shard's result. Among the arguments, a numbering stands for the shard's `RowRanges`."""
        return self.executor.ask(self.ref, function, *arguments)

    def ask_partitions(self, function: Callable[..., dict[int, Any]], *arguments: object) -> dict[int, Any]:
        """For a function that answers for each of a shard's partitions. The result is in their order."""
        answers = {key: value for answer in self.ask(function, *arguments) for key, value in answer.items()}
        return dict(sorted(answers.items()))

    def map(self, function: ShardFunction, *arguments: object) -> "ShardedArray":
        ref = self.executor.submit(self.ref, function, *arguments)
        layouts = list(filter(None, self.executor.flush())) or [((), object)]  # bins are not an array
        shapes, dtypes = zip(*layouts, strict=True)
        return ShardedArray(self, ref, shapes[0][1:], np.result_type(*dtypes))

    def uniforms(self, seed: int) -> "ShardedArray":
        return self.map(RowRanges.uniforms, self, seed)

    def numbers(self) -> "ShardedArray":
        return self.map(RowRanges.numbers, self)

    def id_codes(self, ids: Sharded, argument: str) -> "ShardedArray":
        """As `targets.id_codes`. Each partition's distinct ids come to this process."""
        distinct = self.ask_partitions(_distinct_ids, self, ids, argument)
        codes = id_codes(np.concatenate(list(distinct.values())), argument)
        if argument.startswith("qid") and codes.max() + 1 < len(codes):
            raise ValueError(
                f"Some queries of {argument} are scattered over the partitions, and a query is ranked in one "
                "place. Sort the rows by query first."
            )
        stops = np.cumsum(list(map(len, distinct.values())))
        by_partition = dict(zip(distinct, np.split(codes, stops[:-1]), strict=True))
        return self.map(_code_ids, self, ids, by_partition, argument)

    def gather(self, array: Sharded) -> Array:
        assert isinstance(array, ShardedArray)
        pieces = list(self.ask_partitions(RowRanges.split, self, array).values())
        return np.concatenate(pieces) if pieces else np.empty(array.shape, array.dtype)


class ShardedArray(Sharded, NDArrayOperatorsMixin):
    """Its first axis is the rows. Each operation is done at once, and its result stays in the shards."""

    def __init__(self, numbering: Numbering, ref: RemoteRef, columns: Sequence[int], dtype: np.dtype) -> None:
        self.numbering: Numbering = numbering
        self.ref = ref
        self.dtype = dtype
        self.shape = (numbering.count, *columns)
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("This step needs all the rows in one process, and they are in shards.")

    __iter__ = __bool__ = __array__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Any:
        return self.numbering.map(ufunc, *inputs) if method == "__call__" and not options else NotImplemented

    def __array_function__(self, function: object, *_: object) -> Any:
        """`np.flatnonzero` gives an index of rows, which are numbered afresh."""
        if function is not np.flatnonzero:
            return NotImplemented
        counts = self.numbering.ask_partitions(_count_nonzero, self.numbering, self)
        return Numbering(self.numbering.executor, counts.items()).map(np.flatnonzero, self)

    def __getitem__(self, index: object) -> "ShardedArray":
        """By the result of `np.flatnonzero`, or by `[:, columns]`."""
        if isinstance(index, ShardedArray):
            return index.numbering.map(operator.getitem, self, index)
        if not (isinstance(index, tuple) and index[0] == slice(None)):
            self.__array__()
        return self.numbering.map(operator.getitem, self, index)

    def take(self, rows: object) -> "ShardedArray":
        """For bins, which each shard has as a `BinnedTable`."""
        assert isinstance(rows, ShardedArray)
        return rows.numbering.map(BinnedTable.take, self, rows)

    def astype(self, dtype: DTypeLike) -> "ShardedArray":
        return self.numbering.map(np.ndarray.astype, self, dtype)

    @property
    def T(self) -> "ByOutput":
        return ByOutput(self)

    def min(self) -> np.generic:
        return np.min(on_each(np.min, self))

    def max(self) -> np.generic:
        return np.max(on_each(np.max, self))

    def all(self) -> np.bool_:
        return np.all(on_each(np.all, self))

    def any(self, axis: int | None = None) -> np.bool_ | Array:
        return np.any(on_each(np.any, self, axis), axis=0)

    def sum(self, dtype: DTypeLike | None = None) -> float:
        """For whole numbers. A sum of others would depend on the shards."""
        return sum(self.numbering.ask(np.sum, self, None, dtype))


@dataclasses.dataclass(frozen=True)
class ByOutput:
    """A transposed array, [output, row], as raw scores are. It can only be transposed back."""

    T: ShardedArray

    def __len__(self) -> int:
        return self.T.shape[1]


def _count_nonzero(ranges: RowRanges, array: Array) -> dict[int, int]:
    return {position: int(np.count_nonzero(array[rows])) for position, rows in ranges.slices()}


def _distinct_ids(ranges: RowRanges, ids: Array, argument: str) -> dict[int, Array]:
    return {
        position: piece[np.unique(id_codes(piece, argument), return_index=True)[1]]
        for position, piece in ranges.split(ids).items()
    }


def _code_ids(ranges: RowRanges, ids: Array, codes: dict[int, Array], argument: str) -> Array:
    pieces = [codes[position][id_codes(ids[rows], argument)] for position, rows in ranges.slices()]
    return np.concatenate(pieces)
