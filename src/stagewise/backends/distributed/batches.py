"""Out-of-core training: the client serves its own shards in turn, and may keep their arrays on disk."""

import contextlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from stagewise.backends.distributed.executor import (
    Executor,
    Partition,
    ReplyBuffer,
    Request,
    Shard,
    in_groups,
)
from stagewise.backends.distributed.partitions import query_ends, with_whole_queries
from stagewise.runtime.thread_pool import ThreadPool, thread_count

_MIN_SHARD_ROWS = 2**20
_MAX_SHARDS = 32
_MIN_BYTES_ON_DISK = 2**16
_MAX_VALUES_IN_MEMORY = 2**27  # each takes two bytes of bins


class _SpillStore:
    """Arrays in temporary files that have no names, so that nothing is left behind however the fit ends.

    Each mapped file holds a file descriptor, so arrays share files, and each file doubles the room.
    """

    def __init__(self) -> None:
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._file: IO[bytes] | None = None
        self._mapping: mmap.mmap | None = None
        self._used = 0  # bytes of the newest file

    def store(self, array: object) -> object:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or array.nbytes < _MIN_BYTES_ON_DISK:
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

    def release_pages(self) -> None:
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


class BatchExecutor(Executor):
    def __init__(self, partitions: Sequence[Partition], n_jobs: int | None, has_queries: bool) -> None:
        if has_queries:
            ends = list(map(query_ends, partitions))
            partitions = with_whole_queries(partitions, ends, lambda function: function)
        super().__init__(len(partitions))
        tables = [next(iter(partition.values())) for partition in partitions]
        rows = [table.rows for table in tables]
        values = sum(table.rows * table.width for table in tables)
        self._pool = ThreadPool(thread_count(n_jobs, values // 10_000)).__enter__()
        self._spilled = _SpillStore()
        spill = self._spilled.store if values > _MAX_VALUES_IN_MEMORY else None
        self._shards = []
        reply_buffer = ReplyBuffer()
        for group in in_groups(range(len(rows)), rows, max(_MIN_SHARD_ROWS, sum(rows) // _MAX_SHARDS)):
            shard = {position: partitions[position] for position in group}
            self._shards.append(Shard(shard, self._pool, reply_buffer, spill))

    def _send(self, request: Request) -> Iterator[Any]:
        for shard in self._shards:
            answers = shard.serve(request)
            self._spilled.release_pages()
            yield from answers
        pa.default_memory_pool().release_unused()

    def close(self) -> None:
        self._pool.__exit__()
        self._shards.clear()
        self._spilled.close()
