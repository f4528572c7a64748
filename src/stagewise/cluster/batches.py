"""A crew of one: this process, which takes the shards in turn and may keep their arrays on disk."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.cluster.crew import Crew
from stagewise.cluster.queries import ends_of, with_whole_queries
from stagewise.cluster.shard import Outbox, Partition, Request, Shard, in_groups, substituted
from stagewise.runtime.team import Team, thread_count

_FEWEST_SHARD_ROWS, _MOST_SHARDS = 2**20, 32
_FEWEST_BYTES_ON_DISK = 2**16
_MOST_VALUES_IN_MEMORY = 2**27  # each takes two bytes of bins


class _Shelf:
    """Arrays in temporary files that have no names, so that nothing is left behind however the fit ends."""

    def __init__(self) -> None:
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def store(self, value: Any) -> Any:
        return substituted(value, self._store_array)

    def _store_array(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or array.nbytes < _FEWEST_BYTES_ON_DISK:
            return array
        with tempfile.TemporaryFile(prefix="stagewise-") as file:
            file.write(np.ascontiguousarray(array).view(np.uint8).data)
            file.flush()
            self._maps.add(mapping := mmap.mmap(file.fileno(), 0))
        return np.frombuffer(mapping, array.dtype).reshape(array.shape)

    def put_back(self) -> None:
        """Leave the pages to the system's file cache, which keeps as many as there is room for."""
        for mapping in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():
            mapping.madvise(mmap.MADV_DONTNEED)


class BatchCrew(Crew):
    def __init__(self, partitions: Sequence[Partition], n_jobs: int | None, has_queries: bool) -> None:
        if has_queries:
            partitions = with_whole_queries(
                partitions, [*map(ends_of, partitions)], lambda function: function
            )
        super().__init__(len(partitions))
        tables = [next(iter(partition.values())) for partition in partitions]
        rows, values = [table.rows for table in tables], sum(table.rows * table.width for table in tables)
        self._team = Team(thread_count(n_jobs, values // 10_000)).__enter__()
        self._shards, outbox = [], Outbox()
        for group in in_groups(range(len(rows)), rows, max(_FEWEST_SHARD_ROWS, sum(rows) // _MOST_SHARDS)):
            shelf = _Shelf()
            store = shelf.store if values > _MOST_VALUES_IN_MEMORY else lambda value: value
            self._shards.append(
                (Shard({at: partitions[at] for at in group}, self._team, store, outbox), shelf)
            )

    def _send(self, request: Request) -> Iterator[Any]:
        for shard, shelf in self._shards:
            answers = shard.serve(request)
            shelf.put_back()
            yield from answers
        pa.default_memory_pool().release_unused()

    def close(self) -> None:
        self._team.__exit__()
        self._shards.clear()
