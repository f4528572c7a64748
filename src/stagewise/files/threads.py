"""Working on several blocks of a file at once. Arrow and NumPy release the GIL."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa

_MAX_THREADS = 8  # each holds a block, and more would only wait for the one thread that reads the file


def map_in_threads(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """As `itertools.starmap`, a few calls ahead. Results and errors come in the order of the file."""
    threads = min(pa.cpu_count(), _MAX_THREADS)
    pool = ThreadPoolExecutor(threads, "stagewise")
    pending: collections.deque[Future[Any]] = collections.deque()
    try:
        for future in _submitted(pool, function, calls):
            pending.append(future)
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # After an error the garbage collector may run this on any thread, where to wait could deadlock.
        pool.shutdown(wait=False, cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]
) -> Iterator[Future[Any]]:
    try:
        for arguments in calls:
            yield pool.submit(function, *arguments)
    except Exception as error:
        failure: Future[Any] = Future()
        failure.set_exception(error)
        yield failure
