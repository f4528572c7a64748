"""Threads that share the tasks of a kernel without returning to Python.

A kernel calls `spread(board, count, task, args)`, which runs `task(index, thread, *args)` for every
index. It posts the job on a board, an array that the helper threads watch from compiled code, so a
job costs about a microsecond where a thread pool takes fifty. The caller works through the tasks
too and never waits for a helper to turn up, so a busy machine or a fork cannot stall it.

A helper that finds no job for a millisecond or so sleeps on a semaphore, until the next job is posted.
"""

import functools
import os
import threading
from typing import Any, Self

import joblib
import numpy as np
import threadpoolctl
from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.intrinsics import (
    I64,
    atomic_add,
    atomic_load,
    atomic_swap,
    operation,
    yield_processor,
)
from stagewise.runtime.jit import Array, inline, kernel
from stagewise.runtime.linking import compile_for_linking, emit_call
from stagewise.runtime.semaphores import free_semaphore, new_semaphore, post_semaphore, wait_for_semaphore

# Positions on the board. What different threads write is kept a cache line or two apart.
# After the threads' queues comes a slot for each, which holds its semaphore while it sleeps.
_JOB, _FUNCTION, _ARGUMENTS, _DISMISSED = 0, 1, 2, 3  # the job number is odd while a job is open
_THREADS, _AT_WORK, _QUEUES, _QUEUE_STEP = 16, 32, 48, 16
_SPINS_BEFORE_YIELDING = 2000
_SPINS_BEFORE_SLEEPING = 6000
_TASK = ir.FunctionType(ir.VoidType(), [I64, I64, I64])


def thread_count(n_jobs: int | None, useful: int) -> int:
    """Resolve `n_jobs` as scikit-learn spells it, for a job that can keep `useful` threads busy."""
    if useful <= 1:
        return 1
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, useful)
    available = joblib.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if limit.isdigit() and int(limit) > 0:
        available = min(available, int(limit))
    available = min([available, *(pool["num_threads"] for pool in _openmp_pools().info())])
    return max(1, min(available + 1 + (n_jobs or -1), useful))


@functools.cache
def _openmp_pools() -> Any:
    """`threadpool_limits` sets the size of these, and scikit-learn has loaded one."""
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


class Team:
    """The calling thread and its helpers, which live as long as the `with` block."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.board = np.zeros(_QUEUES + threads * (_QUEUE_STEP + 1), np.int64)
        self.board[_THREADS] = threads
        self._helpers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        if self.threads > 1:
            # Compile on this thread, where Ctrl-C can interrupt it. A dismissed board is served at once.
            spare_board = Team(1).board
            _dismiss(spare_board)
            _serve(spare_board, 0)
        try:
            for thread in range(1, self.threads):
                helper = threading.Thread(
                    target=_serve, args=(self.board, thread), name=f"stagewise-{thread}"
                )
                helper.start()
                self._helpers.append(helper)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.threads > 1:
            _dismiss(self.board)
        for helper in self._helpers:
            helper.join()


@inline
def threads_of(board: Array) -> int:
    return board[_THREADS]


@inline
def wait_a_moment(spins: int) -> int:
    """One turn of a waiting loop; returns the new count of turns."""
    if spins > _SPINS_BEFORE_YIELDING:
        yield_processor()
    return spins + 1


@operation
def _call_task(_: Any, function: Any, arguments: Any, index: Any, thread: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], _TASK.as_pointer()), args[1:])

    return types.void(*[types.int64] * 4), emit


@inline
def _take_tasks(board: Array, thread: int) -> None:
    """Empty this thread's own queue, which keeps its data in its cache, then help with the others."""
    threads = board[_THREADS]
    for turn in range(thread, thread + threads):
        queue = _QUEUES + _QUEUE_STEP * (turn if turn < threads else turn - threads)
        while atomic_load(board, queue) < board[queue + 1]:
            index = atomic_add(board, queue, 1)
            if index < board[queue + 1]:
                _call_task(board[_FUNCTION], board[_ARGUMENTS], index, thread)


@inline
def _sleeper_slot(board: Array, thread: int) -> int:
    return _QUEUES + _QUEUE_STEP * board[_THREADS] + thread


@inline
def _wake(board: Array, thread: int) -> bool:
    """Wake a helper, and say if it was asleep. Only the thread that empties its slot posts its semaphore."""
    slot = _sleeper_slot(board, thread)
    if not atomic_load(board, slot):  # a read leaves the cache line shared, and a swap would not
        return False
    semaphore = atomic_swap(board, slot, 0)
    if semaphore:
        post_semaphore(semaphore)
    return semaphore != 0


@inline
def _wake_one(board: Array) -> None:
    """Waking a thread takes microseconds, so the caller wakes one helper, and that one wakes the rest."""
    for thread in range(1, board[_THREADS]):
        if _wake(board, thread):
            return


@inline
def _wake_all(board: Array) -> None:
    for thread in range(1, board[_THREADS]):
        _wake(board, thread)


@inline
def _sleep(board: Array, thread: int, semaphore: int, last_job: int) -> None:
    """Block until the job number moves on from `last_job`, or the team is dismissed."""
    atomic_swap(board, _sleeper_slot(board, thread), semaphore)
    # Look again, since whoever changed the board just before the slot was filled has woken no one.
    if atomic_load(board, _JOB) != last_job or atomic_load(board, _DISMISSED):
        _wake(board, thread)
    wait_for_semaphore(semaphore)
    if atomic_load(board, _JOB) & 1:  # no use in waking the rest for a job that is over
        _wake_all(board)


@kernel
def _dismiss(board: Array) -> None:
    atomic_swap(board, _DISMISSED, 1)
    _wake_all(board)


@kernel
def _serve(board: Array, thread: int) -> None:
    """A helper's whole life."""
    semaphore = new_semaphore()
    if not semaphore:  # out of memory; the other threads take this one's tasks
        return
    spins, done = 0, 0
    while not atomic_load(board, _DISMISSED):
        job = atomic_load(board, _JOB)
        if job & 1 and job != done:
            # Sign in, then look again: the job's arguments are gone once it is closed and no one is at work.
            atomic_add(board, _AT_WORK, 1)
            if atomic_load(board, _JOB) == job:
                _take_tasks(board, thread)
            atomic_add(board, _AT_WORK, -1)
            spins, done = 0, job
        if spins < _SPINS_BEFORE_SLEEPING:
            spins = wait_a_moment(spins)
        else:
            _sleep(board, thread, semaphore, job)
            spins = 0
    free_semaphore(semaphore)


def _run_job(board: Array, count: int, function: int, arguments: int) -> None:
    threads = board[_THREADS]
    if threads == 1 or count == 1:
        for index in range(count):
            _call_task(function, arguments, index, 0)
        return
    for thread in range(threads):
        board[_QUEUES + _QUEUE_STEP * thread] = count * thread // threads
        board[_QUEUES + _QUEUE_STEP * thread + 1] = count * (thread + 1) // threads
    board[_FUNCTION], board[_ARGUMENTS] = function, arguments
    atomic_add(board, _JOB, 1)
    _wake_one(board)
    _take_tasks(board, 0)
    atomic_add(board, _JOB, 1)
    spins = 0
    while atomic_load(board, _AT_WORK):
        spins = wait_a_moment(spins)


@operation
def spread(_: Any, board: Any, count: Any, task: Any, args: Any) -> Any:
    """Run `task(index, thread, *args)` for each index below `count`, and wait for all of them."""
    compiled = compile_for_linking(task.typing_key, (types.int64, types.int64, *map(types.unliteral, args)))
    run_job = compile_for_linking(_run_job, (board, *[types.int64] * 3))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        packed = cgutils.alloca_once_value(builder, values[3])
        entry = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
        entry.linkage = "internal"
        body = ir.IRBuilder(entry.append_basic_block())
        unpacked = cgutils.unpack_tuple(body, body.load(body.inttoptr(entry.args[0], packed.type)))
        emit_call(context, body, compiled, [*entry.args[1:], *unpacked])
        body.ret_void()
        addresses = [builder.ptrtoint(entry, I64), builder.ptrtoint(packed, I64)]
        emit_call(context, builder, run_job, [*values[:2], *addresses])

    return types.void(board, types.int64, task, args), emit


@inline
def lock(states: Array, index: int) -> int:
    """Wait for the lock `states[index]`, and return the value that its last holder left."""
    spins = 0
    while True:
        left = atomic_swap(states, index, -1)
        if left != -1:
            return left
        spins = wait_a_moment(spins)


@inline
def unlock(states: Array, index: int) -> None:
    """Release the lock, leaving 1 to say that it has been held."""
    atomic_swap(states, index, 1)
