"""A crew of one: this process, which takes the shards in turn and may keep their arrays on disk."""

import contextlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from stagewise.cluster.crew import Crew
from stagewise.cluster.queries import ends_of, with_whole_queries
from stagewise.cluster.shard import Outbox, Partition, Request, Shard, in_groups, substituted
from stagewise.runtime.team import Team, thread_count

_FEWEST_SHARD_ROWS, _MOST_SHARDS = 2**20, 32
_FEWEST_BYTES_ON_DISK = 2**16
_MOST_VALUES_IN_MEMORY = 2**27  # each takes two bytes of bins


class _SpillStore:
    """Arrays in temporary files that have no names, so that nothing is left behind however the fit ends.

    Each mapped file holds a file descriptor, so arrays share files, and each file doubles the room.
    """

    def __init__(self) -> None:
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._file: IO[bytes] | None = None
        self._mapping: mmap.mmap | None = None
        self._used = 0  # bytes of the newest file

    def store(self, value: Any) -> Any:
        return substituted(value, self._store_array)

    def _store_array(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or array.nbytes < _FEWEST_BYTES_ON_DISK:
            return array
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        if self._mapping is None or self._used + size > len(self._mapping):
            self._open_file(size)
        assert self._file is not None and self._mapping is not None
        # On a full disk a write raises an error, where a store to the mapping would end the process.
        self._file.seek(self._used)
        self._file.write(np.ascontiguousarray(array).view(np.uint8).data)
        self._file.flush()
        stored = np.frombuffer(self._mapping, array.dtype, array.size, self._used)
        weakref.finalize(stored, _free_pages, self._mapping, self._used, size, os.getpid()).atexit = False
        self._used += size
        return stored.reshape(array.shape)

    def _open_file(self, size: int) -> None:
        """The file is sparse: it takes room on the disk only as it is written."""
        self.close()
        size = max(size, sum(map(len, self._maps)))
        self._file = tempfile.TemporaryFile(prefix="stagewise-")  # noqa: SIM115 (`close` closes it)
        self._file.truncate(size)
        self._mapping = mmap.mmap(self._file.fileno(), size)
        self._maps.add(self._mapping)
        self._used = 0

    def put_back(self) -> None:
        """Leave the pages to the system's file cache, which keeps as many as there is room for."""
        for mapping in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():
            mapping.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """A file lasts as long as any array in it."""
        if self._file is not None:
            self._file.close()
        self._file = self._mapping = None


def _free_pages(mapping: mmap.mmap, start: int, size: int, owner: int) -> None:
    """Give a dead array's room back to the disk, where the system can. A forked child shares the file."""
    if hasattr(mmap, "MADV_REMOVE") and os.getpid() == owner:
        with contextlib.suppress(OSError):
            mapping.madvise(mmap.MADV_REMOVE, start, size)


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
        self._spilled = _SpillStore()
        store = self._spilled.store if values > _MOST_VALUES_IN_MEMORY else lambda value: value
        self._shards, outbox = [], Outbox()
        for group in in_groups(range(len(rows)), rows, max(_FEWEST_SHARD_ROWS, sum(rows) // _MOST_SHARDS)):
            self._shards.append(Shard({at: partitions[at] for at in group}, self._team, store, outbox))

    def _send(self, request: Request) -> Iterator[Any]:
        for shard in self._shards:
            answers = shard.serve(request)
            self._spilled.put_back()
            yield from answers
        pa.default_memory_pool().release_unused()

    def close(self) -> None:
        self._team.__exit__()
        self._shards.clear()
        self._spilled.close()
