"""A crew of Dask workers. Each shard is an actor, which the scheduler frees if this process goes away."""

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

from stagewise.cluster.crew import Crew
from stagewise.cluster.placement import Placer
from stagewise.cluster.queries import ends_of, with_whole_queries
from stagewise.cluster.shard import Outbox, Partition, Request, Shard
from stagewise.runtime.team import Team, thread_count
from stagewise.version import __version__

_MOST_LOSSES_IN_A_ROW = 3
_POLL_SECONDS, _SECONDS_TO_NOTICE = 0.1, 5.0


class ShardActor:
    def __init__(
        self, positions: list[int], partitions: list[Partition], n_jobs: int | None, version: str
    ) -> None:
        if version != __version__:
            raise RuntimeError(
                f"A worker has stagewise {__version__}, and the client {version}. Install one on all."
            )
        offered = distributed.get_worker().state.nthreads
        team = Team(thread_count(n_jobs, offered) if n_jobs else offered).__enter__()
        weakref.finalize(self, team.__exit__)
        self._shard = Shard(
            dict(zip(positions, partitions, strict=True)), team, lambda value: value, Outbox()
        )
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
class _Post:
    address: str
    positions: list[int]
    actor: Any  # its future
    served: int = 0


class WorkerCrew(Crew):
    can_lose_shards = True

    def __init__(self, partitions: Sequence[Any], n_jobs: int | None, has_queries: bool) -> None:
        """Each partition is a `dask.delayed` one."""
        self._client, self._n_jobs = _current_client(), n_jobs
        self._placer = Placer(self._client)
        if has_queries:
            try:
                partitions = with_whole_queries(
                    partitions, self._placer.survey(ends_of, partitions), dask.delayed
                )
            except BaseException:
                self._placer.close()
                raise
        super().__init__(len(partitions))
        self._delayed = partitions
        self._posts: list[_Post] = []
        self._is_closed = False
        self._unplaced = list(range(len(partitions)))

    def _send(self, request: Request) -> Iterator[Any]:
        answers = self._exchange(self._posts, request)
        for _ in range(_MOST_LOSSES_IN_A_ROW):
            if self._unplaced:
                answers += self._exchange(self._place(), self._from_scratch(request))
        if self._unplaced:
            raise RuntimeError(
                f"Workers were lost {_MOST_LOSSES_IN_A_ROW} times at one step of the fit. Their logs say "
                "why; if they ran out of memory, add workers or give each more."
            )
        return iter(answers)

    def _place(self) -> list[_Post]:
        placed = self._placer.place(
            {at: self._delayed[at] for at in self._unplaced}, ShardActor, self._n_jobs, __version__
        )
        posts = [_Post(*each) for each in placed]
        self._posts, self._unplaced = self._posts + posts, []
        return posts

    def _exchange(self, posts: list[_Post], request: Request) -> list[Any]:
        """The answers of the shards that are still there. The others' partitions become unplaced."""
        replies = self._client.sync(self._ask_all, posts, cloudpickle.dumps(request)) if posts else []
        for post, reply in zip(list(posts), replies, strict=True):
            if reply is None:
                self._give_up(post)
            elif reply.error is not None:
                raise reply.error
        return [answer for reply in replies if reply is not None for answer in reply.answers]

    async def _ask_all(self, posts: list[_Post], message: bytes) -> list[_Reply | None]:
        tasks = [asyncio.ensure_future(self._ask(post, message)) for post in posts]
        while (await asyncio.wait(tasks, timeout=_POLL_SECONDS))[1]:
            for post, task in zip(posts, tasks, strict=True):
                if self._is_closed or post.actor.status != "finished":  # the scheduler drops a silent worker
                    task.cancel()
        return [None if task.cancelled() else task.result() for task in tasks]

    async def _ask(self, post: _Post, message: bytes) -> _Reply | None:
        """As `distributed.Actor` calls a method, but never by way of the scheduler."""
        arguments, post.served = [message, post.served], post.served + 1
        try:
            reply = await self._client.rpc(post.address).actor_execute(
                actor=post.actor.key, function="serve", args=arguments
            )
        except (OSError, KeyError):  # the worker has gone, or no longer has the actor
            return None
        return reply["result"] if reply["status"] == "OK" else _Reply([], reply["exception"])

    def _give_up(self, post: _Post) -> None:
        deadline = time.monotonic() + _SECONDS_TO_NOTICE
        while post.actor.status == "finished" and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 10)
        if post.actor.status == "finished":
            self._placer.unreachable.add(post.address)
        logging.getLogger("stagewise").warning(f"stagewise: lost {post.address}; rebuilding its rows.")
        self._placer.release([post.actor])
        self._posts.remove(post)
        self._unplaced = sorted(self._unplaced + post.positions)

    def close(self) -> None:
        self._is_closed = True
        self._placer.close()


def _current_client() -> Any:
    with contextlib.suppress(ValueError):
        client = distributed.get_client()
        if not client.asynchronous:
            return client
    raise RuntimeError(
        "This table is for a Dask cluster, and there is no client. Make a blocking dask.distributed.Client "
        "first, or read the table into memory."
    )
