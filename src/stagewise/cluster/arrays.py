"""Arrays whose rows are in shards."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from stagewise.cluster.crew import Crew, Kept
from stagewise.cluster.shard import POSITIONS, Runs
from stagewise.data.targets import id_codes
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded


class Numbering:
    """Some rows of the partitions, numbered in order. Whatever is random about a row comes of its number."""

    def __init__(self, crew: Crew, counts: Iterable[tuple[int, int]]) -> None:
        """From partitions' positions, and how many rows each has."""
        self.crew, by_position = crew, np.zeros(crew.partitions, np.int64)
        for position, count in counts:
            by_position[position] = count
        self.count, self.kept = int(by_position.sum()), crew.keep(None, Runs.of, POSITIONS, by_position)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """Among the arguments, a numbering stands for each shard's `Runs`."""
        return self.crew.ask(self.kept, function, *arguments)

    def ask_partitions(self, function: Callable[..., dict[int, Any]], *arguments: Any) -> dict[int, Any]:
        """For a function that answers for each of a shard's partitions. The result is in their order."""
        answers = [pair for answer in self.ask(function, *arguments) for pair in answer.items()]
        return dict(sorted(answers, key=operator.itemgetter(0)))

    def map(self, function: Callable[..., Any], *arguments: Any) -> "ShardedArray":
        kept = self.crew.keep(self.kept, function, *arguments)
        forms = [form for form in self.crew.flush() if form]
        if not forms:
            return ShardedArray(self, kept, (), np.dtype(object))
        return ShardedArray(self, kept, forms[0][0][1:], np.result_type(*(form[1] for form in forms)))

    def lots(self, key: int) -> "ShardedArray":
        return self.map(Runs.lots, self, key)

    def numbers(self) -> "ShardedArray":
        return self.map(Runs.numbers, self)

    def gather(self, array: "ShardedArray") -> Array:
        pieces = list(self.ask_partitions(_by_partition, self, array).values())
        return np.concatenate(pieces) if pieces else np.empty(array.shape, array.dtype)


class ShardedArray(Sharded, NDArrayOperatorsMixin):
    """Its first axis is the rows. Each operation is done at once, and its result stays in the shards."""

    def __init__(self, numbering: Numbering, kept: Kept, row_shape: tuple[int, ...], dtype: Any) -> None:
        self.numbering, self.kept, self.dtype = numbering, kept, dtype
        self.shape, self.ndim = (numbering.count, *row_shape), 1 + len(row_shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("This step needs all the rows in one process, and they are in shards.")

    __iter__ = __bool__ = __array__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self.numbering.map(ufunc, *inputs) if method == "__call__" and not options else NotImplemented

    def __array_function__(self, function: Any, *_: Any) -> Any:
        """`np.flatnonzero` gives an index of rows, which are numbered afresh."""
        if function is not np.flatnonzero:
            return NotImplemented
        counts = self.numbering.ask_partitions(_count_nonzero, self.numbering, self)
        return Numbering(self.numbering.crew, counts.items()).map(np.flatnonzero, self)

    def __getitem__(self, index: Any) -> "ShardedArray":
        """By the result of `np.flatnonzero`, or by `[:, columns]`."""
        if isinstance(index, ShardedArray):
            return index.numbering.map(operator.getitem, self, index)
        if not (isinstance(index, tuple) and index[0] == slice(None)):
            self.__array__()
        return self.numbering.map(operator.getitem, self, index)

    def take(self, rows: "ShardedArray") -> "ShardedArray":
        """For bins, which each shard has as a `Binned`."""
        return rows.numbering.map(_call_method, self, "take", rows)

    def astype(self, dtype: Any) -> "ShardedArray":
        return self.numbering.map(_call_method, self, "astype", dtype)

    @property
    def T(self) -> "ByOutput":
        return ByOutput(self)

    def min(self) -> Any:
        return self._reduce(np.min)

    def max(self) -> Any:
        return self._reduce(np.max)

    def all(self) -> Any:
        return self._reduce(np.all)

    def any(self, axis: int | None = None) -> Any:
        return np.any(list(self.numbering.ask(np.any, self, axis)), axis=0)

    def sum(self, dtype: Any = None) -> Any:
        """For whole numbers. A sum of others would depend on the shards."""
        return sum(self.numbering.ask(np.sum, self, None, dtype))

    def _reduce(self, function: Callable[..., Any]) -> Any:
        return function(list(self.numbering.ask(function, self)))

    def id_codes(self, argument: str) -> "ShardedArray":
        """As `targets.id_codes`. Each partition's distinct ids come to this process."""
        distinct = self.numbering.ask_partitions(_distinct_ids, self.numbering, self, argument)
        codes = id_codes(np.concatenate(list(distinct.values())), argument)
        if argument.startswith("qid") and codes.max() + 1 < len(codes):
            raise ValueError(
                f"Some queries of {argument} are scattered over the partitions, and a query is ranked in one "
                "place. Sort the rows by query first."
            )
        stops = np.cumsum([len(each) for each in distinct.values()])
        by_partition = dict(zip(distinct, np.split(codes, stops[:-1]), strict=True))
        return self.numbering.map(_code_ids, self.numbering, self, by_partition, argument)


@dataclasses.dataclass(frozen=True)
class ByOutput:
    """[output, row], as scores are. It can only be turned back."""

    T: ShardedArray

    def __len__(self) -> int:
        return self.T.shape[1]


def _call_method(value: Any, method: str, *arguments: Any) -> Any:
    return getattr(value, method)(*arguments)


def _by_partition(runs: Runs, array: Array) -> dict[int, Array]:
    return {position: array[rows] for position, rows in runs.slices()}


def _count_nonzero(runs: Runs, array: Array) -> dict[int, int]:
    return {position: int(np.count_nonzero(array[rows])) for position, rows in runs.slices()}


def _distinct_ids(runs: Runs, ids: Array, argument: str) -> dict[int, Array]:
    return {
        position: own[np.unique(id_codes(own, argument), return_index=True)[1]]
        for position, own in _by_partition(runs, ids).items()
    }


def _code_ids(runs: Runs, ids: Array, codes: dict[int, Array], argument: str) -> Array:
    return np.concatenate(
        [codes[position][id_codes(ids[rows], argument)] for position, rows in runs.slices()]
    )
