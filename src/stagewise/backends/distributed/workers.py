"""Shards on a Dask cluster. Each is an actor, which the scheduler frees if the client goes away."""

import asyncio
import contextlib
import dataclasses
import logging
import pickle
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import dask
import distributed
from dask.delayed import Delayed
from distributed import Future

from stagewise.backends.distributed.executor import (
    Executor,
    Partition,
    ReplyBuffer,
    Request,
    Shard,
    ShardFunction,
    in_groups,
)
from stagewise.backends.distributed.partitions import query_ends, with_whole_queries
from stagewise.runtime.thread_pool import ThreadPool, thread_count
from stagewise.version import __version__

_MAX_LOSSES_IN_A_ROW = 3
_POLL_SECONDS = 0.1
_SLOW_POLL_SECONDS = 0.25
_SECONDS_TO_NOTICE = 5.0  # for the scheduler to see that a worker has gone
_PATIENCE_SECONDS = 60.0
_MAX_ROWS_PER_SHARD = 2**30


class ShardActor:
    def __init__(
        self, positions: list[int], partitions: list[Partition], n_jobs: int | None, version: str
    ) -> None:
        if version != __version__:
            raise RuntimeError(
                f"A worker has stagewise {__version__}, and the client {version}. Install one on all."
            )
        offered = distributed.get_worker().state.nthreads
        pool = ThreadPool(thread_count(n_jobs, offered) if n_jobs else offered).__enter__()
        weakref.finalize(self, pool.__exit__)
        self._shard = Shard(dict(zip(positions, partitions, strict=True)), pool, ReplyBuffer())
        self._served = 0

    def serve(self, message: bytes, number: int) -> "_Reply | None":
        """None from an actor that the scheduler has made afresh, which has missed the earlier requests."""
        if number != self._served:
            return None
        self._served += 1
        try:
            return _Reply(self._shard.serve(pickle.loads(message)))
        except Exception as error:
            return _Reply([], error.with_traceback(None))


@dataclasses.dataclass
class _Reply:
    answers: list[Any]
    error: Exception | None = None


@dataclasses.dataclass(eq=False)
class _ActorHandle:
    address: str
    positions: list[int]
    future: Future
    served: int = 0  # requests


class WorkerExecutor(Executor):
    can_lose_shards = True

    def __init__(self, partitions: Sequence[Delayed], n_jobs: int | None, has_queries: bool) -> None:
        self._client = _current_client()
        self._n_jobs = n_jobs
        self._cluster = DaskCluster(self._client)
        if has_queries:
            try:
                _, ends = self._cluster.compute(query_ends, partitions)
                partitions = with_whole_queries(partitions, ends, dask.delayed)
            except BaseException:
                self._cluster.close()
                raise
        super().__init__(len(partitions))
        self._delayed = partitions
        self._handles: list[_ActorHandle] = []
        self._is_closed = False
        self._unplaced = list(range(len(partitions)))  # those that no actor has

    def _send(self, request: Request) -> Iterator[Any]:
        answers = self._exchange(self._handles, request)
        for _ in range(_MAX_LOSSES_IN_A_ROW):
            if self._unplaced:
                partitions = {position: self._delayed[position] for position in self._unplaced}
                handles = self._cluster.start_actors(partitions, self._n_jobs)
                self._handles += handles
                self._unplaced = []
                answers += self._exchange(handles, self._replay(request))
        if self._unplaced:
            raise RuntimeError(
                f"Workers were lost {_MAX_LOSSES_IN_A_ROW} times at one step of the fit. Their logs say "
                "why; if they ran out of memory, add workers or give each more."
            )
        return iter(answers)

    def _exchange(self, handles: list[_ActorHandle], request: Request) -> list[Any]:
        """The answers of the shards that are still there. The others' partitions become unplaced."""
        replies = self._client.sync(self._ask_all, handles, cloudpickle.dumps(request)) if handles else []
        for handle, reply in zip(list(handles), replies, strict=True):
            if reply is None:
                self._give_up(handle)
            elif reply.error is not None:
                raise reply.error
        return [answer for reply in replies if reply is not None for answer in reply.answers]

    async def _ask_all(self, handles: list[_ActorHandle], message: bytes) -> list[_Reply | None]:
        tasks = [asyncio.ensure_future(self._ask(handle, message)) for handle in handles]
        while (await asyncio.wait(tasks, timeout=_POLL_SECONDS))[1]:
            for handle, task in zip(handles, tasks, strict=True):
                if self._is_closed or handle.future.status != "finished":
                    task.cancel()  # the scheduler drops a silent worker
        return [None if task.cancelled() else task.result() for task in tasks]

    async def _ask(self, handle: _ActorHandle, message: bytes) -> _Reply | None:
        """As `distributed.Actor` calls a method, but never by way of the scheduler."""
        arguments = [message, handle.served]
        handle.served += 1
        try:
            reply = await self._client.rpc(handle.address).actor_execute(
                actor=handle.future.key, function="serve", args=arguments
            )
        except (OSError, KeyError):  # the worker has gone, or no longer has the actor
            return None
        return reply["result"] if reply["status"] == "OK" else _Reply([], reply["exception"])

    def _give_up(self, handle: _ActorHandle) -> None:
        deadline = time.monotonic() + _SECONDS_TO_NOTICE
        while handle.future.status == "finished" and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 10)
        if handle.future.status == "finished":
            self._cluster.unreachable.add(handle.address)
        logging.getLogger("stagewise").warning(f"stagewise: lost {handle.address}; rebuilding its rows.")
        self._cluster.release([handle.future])
        self._handles.remove(handle)
        self._unplaced = sorted(self._unplaced + handle.positions)

    def close(self) -> None:
        self._is_closed = True
        self._cluster.close()


def _current_client() -> distributed.Client:
    with contextlib.suppress(ValueError):
        client = distributed.get_client()
        if not client.asynchronous:
            return client
    raise RuntimeError(
        "This table is for a Dask cluster, and there is no client. Make a blocking dask.distributed.Client "
        "first, or read the table into memory."
    )


class DaskCluster:
    """Starts the actors. It holds all of a fit's futures, so that none outlives the fit in a traceback."""

    def __init__(self, client: distributed.Client) -> None:
        self._client = client
        self._futures: list[Future] = []
        self._computed: list[Future] = []  # needed only until the actors have their partitions
        self._occupied: set[str] = set()
        self.unreachable: set[str] = set()

    def compute(
        self, function: ShardFunction, partitions: Sequence[Delayed]
    ) -> tuple[list[Future], list[Any]]:
        """The partitions' futures, and the function's result for each."""
        computed = self._hold(self._client.compute(list(partitions)))
        results = self._hold(self._client.map(function, computed, pure=False))
        self._computed += computed + results
        self._wait(results, {})
        return computed, self._client.gather(results)

    def start_actors(self, partitions: dict[int, Delayed], n_jobs: int | None) -> list[_ActorHandle]:
        """For these partitions, by position. If an actor's worker was lost, its future is not finished."""
        computed, rows = self.compute(_count_rows, list(partitions.values()))
        positions = list(partitions)
        who_has = self._client.who_has(computed)
        holders = [who_has.get(future.key, ()) for future in computed]
        handles = []
        for address, indices in share_out(rows, holders, self._workers()):
            shard = {positions[index]: computed[index] for index in indices}
            arguments = (list(shard), list(shard.values()), n_jobs, __version__)
            future = self._client.submit(ShardActor, *arguments, actor=True, workers=[address], pure=False)
            handles.append(_ActorHandle(address, list(shard), future))
            self._hold([future])
        addresses: dict[object, str] = {handle.future.key: handle.address for handle in handles}
        self._wait([handle.future for handle in handles], addresses)
        self.release(self._computed)
        # A scheduler counts only tasks as work. Without these it would shut down, or scale the workers away.
        for address in set(addresses.values()) - self._occupied:
            self._occupied.add(address)
            self._hold([self._client.submit(_stay_busy, workers=[address], pure=False)])
        return handles

    def release(self, futures: list[Future]) -> None:
        for future in futures:
            future.release()

    def close(self) -> None:
        self.release(self._futures)

    def _hold(self, futures: list[Future]) -> list[Future]:
        self._futures += futures
        return futures

    def _wait(self, futures: list[Any], addresses: dict[object, str]) -> None:
        """Until each is done, or its worker is gone. A task's error is raised."""
        while futures:
            try:
                distributed.wait(futures, timeout=_SLOW_POLL_SECONDS)
            except TimeoutError:
                workers = self._workers()
                lost = {key for key, address in addresses.items() if address not in workers}
                futures = [future for future in futures if future.key not in lost]
            for future in futures:
                if future.status in ("error", "cancelled"):
                    future.result()
            futures = [future for future in futures if future.status != "finished"]

    def _workers(self) -> dict[str, int]:
        """The threads of each worker that can take work. If none can, it waits a while for one."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            if self._client.status != "running":
                raise RuntimeError("The connection to the Dask scheduler was lost.")
            known = self._client.scheduler_info(n_workers=-1)["workers"]
            if known and known.keys() <= self.unreachable:
                raise RuntimeError(
                    f"This process cannot reach the workers, such as {min(known)}. It talks to them "
                    "directly, so run it on their network."
                )
            usable = sorted(known.keys() - self.unreachable)
            if running := [address for address in usable if known[address]["status"] == "running"]:
                return {address: known[address]["nthreads"] for address in running}
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"No worker has been able to take work for {_PATIENCE_SECONDS:.0f} seconds: there are "
                    "none, or all are paused for lack of memory. Add workers."
                )
            time.sleep(_SLOW_POLL_SECONDS)


def share_out(
    rows: Sequence[int], holders: Sequence[Sequence[str]], threads: dict[str, int]
) -> list[tuple[str, list[int]]]:
    """Each shard's worker and partitions. A partition leaves its holder only to even out the load."""
    fair = sum(rows) / sum(threads.values())
    room = {address: fair * count for address, count in threads.items()}
    assigned: dict[str, list[int]] = {address: [] for address in threads}
    moving = []
    for index in sorted(range(len(rows)), key=lambda index: -rows[index]):
        holder = max(room.keys() & holders[index], key=room.__getitem__, default=None)
        if holder is None or (assigned[holder] and room[holder] < rows[index] / 2):
            moving.append(index)
        else:
            assigned[holder].append(index)
            room[holder] -= rows[index]
    for index in moving:
        address = max(room, key=room.__getitem__)
        assigned[address].append(index)
        room[address] -= rows[index]
    return [
        (address, shard)
        for address, indices in assigned.items()
        for shard in in_groups(sorted(indices), rows, _MAX_ROWS_PER_SHARD)
    ]


def _stay_busy() -> None:
    """A task that takes none of the worker's threads. It ends when its future or its client goes."""
    task = distributed.get_worker().state.tasks[distributed.worker.thread_state.key]
    distributed.secede()
    while task.state in ("executing", "long-running") and distributed.get_worker().status.name != "closed":
        time.sleep(_SLOW_POLL_SECONDS)


def _count_rows(partition: Partition) -> int:
    return partition["X" if "X" in partition else "X_val"].shape[0]
