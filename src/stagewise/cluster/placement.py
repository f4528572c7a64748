"""Computing partitions on a Dask cluster, and making an actor of each worker's."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import distributed

from stagewise.cluster.shard import in_groups

_POLL_SECONDS, _PATIENCE_SECONDS = 0.25, 60.0
_MOST_ROWS_PER_SHARD = 2**30


class Placer:
    """It holds every future that a fit makes, so that none outlives the fit in a traceback."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._futures: list[Any] = []
        self._surveyed: list[Any] = []
        self._occupied: set[str] = set()
        self.unreachable: set[str] = set()

    def survey(self, function: Callable[..., Any], partitions: Sequence[Any]) -> list[Any]:
        """The function's result for each partition. They stay computed until some have been placed."""
        return self._compute(function, partitions)[1]

    def _compute(
        self, function: Callable[..., Any], partitions: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        computed = self._hold(self._client.compute(list(partitions)))
        results = self._hold(self._client.map(function, computed, pure=False))
        self._surveyed += computed + results
        self._wait(results, {})
        return computed, self._client.gather(results)

    def place(
        self, partitions: dict[int, Any], actor: type, *arguments: Any
    ) -> list[tuple[str, list[int], Any]]:
        """Each new actor's address, partitions and future. One whose worker was lost is not finished."""
        computed, rows = self._compute(_count_rows, list(partitions.values()))
        positions, holders = list(partitions), self._client.who_has(computed)
        shares = share_out(rows, [holders.get(each.key, ()) for each in computed], self._workers())
        placed = []
        for address, own in shares:
            numbers, parts = [positions[each] for each in own], [computed[each] for each in own]
            future = self._client.submit(
                actor, numbers, parts, *arguments, actor=True, workers=[address], pure=False
            )
            placed.append((address, numbers, self._hold([future])[0]))
        self._wait([future for *_, future in placed], {future.key: address for address, _, future in placed})
        self.release(self._surveyed)
        # A scheduler counts only tasks as work. Without these it would shut down, or scale the workers away.
        for address in {address for address, _ in shares} - self._occupied:
            self._occupied.add(address)
            self._hold([self._client.submit(_stay_busy, workers=[address], pure=False)])
        return placed

    def release(self, futures: list[Any]) -> None:
        for future in futures:
            future.release()

    def close(self) -> None:
        self.release(self._futures)

    def _hold(self, futures: list[Any]) -> list[Any]:
        self._futures += futures
        return futures

    def _wait(self, futures: list[Any], addresses: dict[str, str]) -> None:
        """Until each is done, or its worker is gone. A task's error is raised."""
        while futures:
            try:
                distributed.wait(futures, timeout=_POLL_SECONDS)
            except TimeoutError:
                workers = self._workers()
                futures = [
                    each for each in futures if each.key not in addresses or addresses[each.key] in workers
                ]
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
            if running := {at: known[at]["nthreads"] for at in usable if known[at]["status"] == "running"}:
                return running
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"No worker has been able to take work for {_PATIENCE_SECONDS:.0f} seconds: there are "
                    "none, or all are paused for lack of memory. Add workers."
                )
            time.sleep(_POLL_SECONDS)


def share_out(
    rows: Sequence[int], holders: Sequence[Sequence[str]], threads: dict[str, int]
) -> list[tuple[str, list[int]]]:
    """Each shard's worker and partitions. A partition leaves its holder only to even out the load."""
    fair = sum(rows) / sum(threads.values())
    room = {address: fair * count for address, count in threads.items()}
    own: dict[str, list[int]] = {address: [] for address in threads}
    moving = []
    for index in sorted(range(len(rows)), key=lambda index: -rows[index]):
        holder = max(room.keys() & holders[index], key=room.__getitem__, default=None)
        if holder is None or (own[holder] and room[holder] < rows[index] / 2):
            moving.append(index)
        else:
            own[holder].append(index)
            room[holder] -= rows[index]
    for index in moving:
        own[address := max(room, key=room.__getitem__)].append(index)
        room[address] -= rows[index]
    return [
        (address, shard)
        for address, indices in own.items()
        for shard in in_groups(sorted(indices), rows, _MOST_ROWS_PER_SHARD)
    ]


def _stay_busy() -> None:
    """A task that takes none of the worker's threads. It ends when its future or its client goes."""
    task = distributed.get_worker().state.tasks[distributed.worker.thread_state.key]
    distributed.secede()
    while task.state in ("executing", "long-running") and distributed.get_worker().status.name != "closed":
        time.sleep(_POLL_SECONDS)


def _count_rows(partition: dict[str, Any]) -> int:
    return partition["X" if "X" in partition else "X_val"].shape[0]
