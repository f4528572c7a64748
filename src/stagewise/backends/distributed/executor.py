"""Running a fit's function calls on every shard.

Results stay in the shards, and the client refers to them by key. It also keeps each result's *lineage*, the
calls that made it, and rebuilds a lost shard by replaying those, as Spark does (Zaharia et al., 2012).
"""

import abc
import dataclasses
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool

ShardFunction = Callable[..., Any]
Partition = Mapping[str, Any]  # a piece of each argument of `fit`, by the argument's name


@dataclasses.dataclass(frozen=True)
class Key:
    """In a call's arguments, it stands for the value that each shard stores under it."""

    number: int


# What every shard starts with. A partition's position is its index among all the table's.
SPILL, POOL, REPLY_BUFFER, PARTITIONS, POSITIONS = map(Key, range(-5, 0))
Spill = Callable[[Any], Any]  # it may move an array to disk, and gives back anything else as it is


class Call(NamedTuple):
    function: ShardFunction
    arguments: tuple[object, ...]
    rows: Key | None  # of some `RowRanges`; a shard that has none of those rows skips the call
    result: Key | None  # where to store it; otherwise it is returned


class Request(NamedTuple):
    calls: list[Call]  # the last gives the answer
    released: list[Key]  # to be dropped afterwards


class ReplyBuffer:
    """Memory that one answer after another reuses. Fresh memory would cost as much as sending it does."""

    def __init__(self) -> None:
        self._words = np.empty(0, np.int64)

    def integers(self, *shape: int) -> Array:
        if len(self._words) < (size := math.prod(shape)):
            self._words = np.empty(size, np.int64)
        return self._words[:size].reshape(shape)


class Shard:
    """Some partitions, by rising position, and the values that a fit has made of them."""

    def __init__(
        self,
        partitions: Mapping[int, Partition],
        pool: ThreadPool,
        buffer: ReplyBuffer,
        spill: Spill | None = None,
    ) -> None:
        self._values: dict[Key, Any] = {
            SPILL: spill,
            POOL: pool,
            REPLY_BUFFER: buffer,
            PARTITIONS: partitions,
            POSITIONS: list(partitions),
        }

    def serve(self, request: Request) -> list[Any]:
        """The answer, or nothing if the last call is not for this shard."""
        answers = []
        try:
            for call in request.calls:
                answers = self._run(call)
        except Exception as error:
            first = self._values[POSITIONS][0]
            error.add_note(f"Any count is of one shard, whose first partition is {first}.")
            raise
        for key in request.released:
            self._values.pop(key, None)
        return answers

    def _run(self, call: Call) -> list[Any]:
        if call.rows is not None and not len(self._values[call.rows].positions):
            return []
        result = call.function(*substituted(call.arguments, self._look_up))
        if call.result is None:
            return [result]
        spill = self._values[SPILL]
        self._values[call.result] = substituted(result, spill) if spill else result
        return [(result.shape, result.dtype) if isinstance(result, np.ndarray) else None]

    def _look_up(self, argument: object) -> object:
        return self._values[argument] if isinstance(argument, Key) else argument


@dataclasses.dataclass(eq=False)
class _Lineage:
    """A call that made or mutated a value. It lives as long as anything that came of it."""

    call: Call
    sources: list["_Lineage"]
    mutations: dict[Hashable, "_Lineage"] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False)
class RemoteRef:
    """A value of which each shard stores its own part, for as long as this object lives."""

    key: Key
    lineage: _Lineage
    rows: "RemoteRef | None"  # only the shards that have any of these have the value


class Executor(abc.ABC):
    """Calls that need no answer wait to travel with the next one that does.

    A call goes to the shards that have any of its `rows`, or else to all. Among its arguments, each shard
    sees its own part of a `RemoteRef`, or of anything with one as `ref`, and its own `ThreadPool`.
    """

    can_lose_shards = False

    def __init__(self, n_partitions: int) -> None:
        self.n_partitions = n_partitions
        self._numbers = itertools.count()
        self._lineages: weakref.WeakValueDictionary[int, _Lineage] = weakref.WeakValueDictionary()
        self._waiting: list[Call] = []
        self._to_release: list[Key] = []
        self._released: set[Key] = set()

    def ask(self, rows: RemoteRef | None, function: ShardFunction, *arguments: object) -> Iterator[Any]:
        """Call the function, and give each shard's result. They must all be read, each before the next."""
        self._waiting.append(_lineage(rows, function, arguments).call)
        return self.flush()

    def submit(self, rows: RemoteRef | None, function: ShardFunction, *arguments: object) -> RemoteRef:
        """Call the function, and leave its results in the shards. `flush` gives their shapes and dtypes."""
        key = Key(next(self._numbers))
        ref = RemoteRef(key, _lineage(rows, function, arguments, key), rows)
        self._lineages[key.number] = ref.lineage
        self._waiting.append(ref.lineage.call)
        weakref.finalize(ref, self._to_release.append, key)
        return ref

    def mutate(self, ref: RemoteRef, method: ShardFunction, *arguments: object, tag: str = "") -> None:
        """Call `method(value, *arguments)` for its effect, which the next call with this tag overwrites."""
        self._waiting.append(self.record(ref, method, *arguments, tag=tag))

    def record(self, ref: RemoteRef, method: ShardFunction, *arguments: object, tag: str = "") -> Call:
        """As `mutate`, but only for the lineage: a shard makes the call only if it is rebuilt."""
        lineage = _lineage(ref.rows, method, (ref, *arguments))
        lineage.sources.remove(ref.lineage)  # a cycle would delay its release
        if self.can_lose_shards:
            number = next(self._numbers)
            self._lineages[number] = ref.lineage.mutations[tag or number] = lineage
        return lineage.call

    def release(self, key: Key) -> None:
        self._to_release.append(key)

    def flush(self) -> Iterator[Any]:
        """Send what is waiting. The answers are the last call's."""
        # One at a time, since the garbage collector may add to the list meanwhile.
        request = Request(self._waiting, [self._to_release.pop() for _ in range(len(self._to_release))])
        self._waiting = []
        self._released.update(request.released)
        return self._send(request)

    def _replay(self, latest: Request) -> Request:
        """What brings a new shard to where the others are after the latest request."""
        calls = [lineage.call for _, lineage in sorted(self._lineages.items())]
        if not calls or calls[-1] is not latest.calls[-1]:
            calls.append(latest.calls[-1])
        return Request(calls, list(self._released))

    @abc.abstractmethod
    def _send(self, request: Request) -> Iterator[Any]: ...

    @abc.abstractmethod
    def close(self) -> None: ...


def _lineage(
    rows: RemoteRef | None, function: ShardFunction, arguments: tuple[object, ...], result: Key | None = None
) -> _Lineage:
    sources = [] if rows is None else [rows.lineage]

    def to_key(argument: object) -> object:
        if isinstance(ref := getattr(argument, "ref", argument), RemoteRef):
            sources.append(ref.lineage)
            return ref.key
        return POOL if isinstance(argument, ThreadPool) else argument

    call = Call(function, substituted(arguments, to_key), rows.key if rows else None, result)
    return _Lineage(call, sources)


def substituted(value: object, substitute: Callable[[object], object]) -> Any:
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
