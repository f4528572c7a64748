"""A thread pool that shares out the tasks of a kernel without returning to Python.

`parallel_for` posts a job in `job_queue`, an array that the helper threads watch from compiled code, so a
job costs about a microsecond where Python's pool takes fifty. The caller works through the tasks too and
never waits for a helper to start, so a busy machine or a fork cannot stall it.

A helper that finds no job for a millisecond or so sleeps on a semaphore, until the next job is posted.
"""

import functools
import os
import threading
from typing import Any, Self

import numpy as np
import threadpoolctl
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stagewise.runtime.compiler import compile_for_linking, emit_call
from stagewise.runtime.intrinsics import I64, atomic_add, atomic_load, atomic_swap, yield_processor
from stagewise.runtime.jit import Array, inline, kernel, out_of_line

# Positions in `job_queue`. What different threads write is kept a cache line or two apart.
# After the threads' queues comes a slot for each, which holds its semaphore while it sleeps.
# The job number is odd while a job is open.
_JOB = 0
_FUNCTION = 1
_ARGUMENTS = 2
_STOPPED = 3
_THREADS = 16
_BUSY_THREADS = 32
_QUEUES = 48
_QUEUE_STEP = 16
_SPINS_BEFORE_YIELDING = 2000
_SPINS_BEFORE_SLEEPING = 6000
_TASK = ir.FunctionType(ir.VoidType(), [I64, I64, I64])

# The semaphores are CPython's own thread locks, which exist on every platform, need no GIL, and may be
# released by any thread. A post lets one wait return, and must not be repeated before that wait.
_new_semaphore = types.ExternalFunction("PyThread_allocate_lock", types.intp())
_wait_for_semaphore = types.ExternalFunction("PyThread_acquire_lock", types.int32(types.intp, types.int32))
_post_semaphore = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))
_free_semaphore = types.ExternalFunction("PyThread_free_lock", types.void(types.intp))
_BLOCKING = 1


def thread_count(n_jobs: int | None, useful: int) -> int:
    """Resolve `n_jobs` as scikit-learn spells it, for a job that can keep `useful` threads busy."""
    if useful <= 1:
        return 1
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, useful)
    import joblib  # it is slow to import, and one row needs no threads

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


def one_blas_thread() -> Any:
    """A context for matrix products, which more threads would sum in another order."""
    return _blas_pools().limit(limits=1)


@functools.cache
def _blas_pools() -> Any:
    """Finding them takes milliseconds. SciPy has a library of its own, which must be loaded by then."""
    import scipy.linalg  # noqa: F401

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class ThreadPool:
    """The calling thread and its helper threads, which live as long as the outermost `with` block."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.job_queue = np.zeros(_QUEUES + threads * (_QUEUE_STEP + 1), np.int64)
        self.job_queue[_THREADS] = threads
        self._helpers: list[threading.Thread] = []
        self._open_blocks = 0

    def __enter__(self) -> Self:
        if self._open_blocks:
            self._open_blocks += 1
            return self
        self.job_queue[_STOPPED] = 0
        if self.threads > 1:
            # Compile on this thread, where Ctrl-C can interrupt it. A stopped queue is served at once.
            spare_queue = ThreadPool(1).job_queue
            _stop(spare_queue)
            _serve(spare_queue, 0)
        self._open_blocks = 1
        try:
            for thread in range(1, self.threads):
                name = f"stagewise-{thread}"
                helper = threading.Thread(target=_serve, args=(self.job_queue, thread), name=name)
                helper.start()
                self._helpers.append(helper)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._open_blocks -= 1
        if self._open_blocks:
            return
        if self.threads > 1:
            _stop(self.job_queue)
        while self._helpers:
            self._helpers.pop().join()


@inline
def pool_size(job_queue: Array) -> int:
    return job_queue[_THREADS]


@inline
def wait_a_moment(spins: int) -> int:
    """One turn of a waiting loop; returns the new count of turns."""
    if spins > _SPINS_BEFORE_YIELDING:
        yield_processor()
    return spins + 1


@intrinsic
def _call_task(_: Any, function: Any, arguments: Any, index: Any, thread: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], _TASK.as_pointer()), args[1:])

    return types.void(*[types.int64] * 4), emit


@inline
def _take_tasks(job_queue: Array, thread: int) -> None:
    """Empty this thread's own queue, which keeps its data in its cache, then help with the others."""
    threads = job_queue[_THREADS]
    for turn in range(thread, thread + threads):
        queue = _QUEUES + _QUEUE_STEP * (turn if turn < threads else turn - threads)
        while atomic_load(job_queue, queue) < job_queue[queue + 1]:
            index = atomic_add(job_queue, queue, 1)
            if index < job_queue[queue + 1]:
                _call_task(job_queue[_FUNCTION], job_queue[_ARGUMENTS], index, thread)


@inline
def _sleeper_slot(job_queue: Array, thread: int) -> int:
    return _QUEUES + _QUEUE_STEP * job_queue[_THREADS] + thread


@inline
def _wake(job_queue: Array, thread: int) -> bool:
    """Wake a helper, and say if it was asleep. Only the thread that empties its slot posts its semaphore."""
    slot = _sleeper_slot(job_queue, thread)
    if not atomic_load(job_queue, slot):  # a read leaves the cache line shared, and a swap would not
        return False
    semaphore = atomic_swap(job_queue, slot, 0)
    if semaphore:
        _post_semaphore(semaphore)
    return semaphore != 0


@inline
def _wake_one(job_queue: Array) -> None:
    """Waking a thread takes microseconds, so the caller wakes one helper, and that one wakes the rest."""
    for thread in range(1, job_queue[_THREADS]):
        if _wake(job_queue, thread):
            return


@inline
def _wake_all(job_queue: Array) -> None:
    for thread in range(1, job_queue[_THREADS]):
        _wake(job_queue, thread)


@inline
def _sleep(job_queue: Array, thread: int, semaphore: int, last_job: int) -> None:
    """Block until the job number moves on from `last_job`, or the pool is stopped."""
    atomic_swap(job_queue, _sleeper_slot(job_queue, thread), semaphore)
    # Look again, since whoever changed the job queue just before the slot was filled has woken no one.
    if atomic_load(job_queue, _JOB) != last_job or atomic_load(job_queue, _STOPPED):
        _wake(job_queue, thread)
    _wait_for_semaphore(semaphore, _BLOCKING)
    if atomic_load(job_queue, _JOB) & 1:  # no use in waking the rest for a job that is over
        _wake_all(job_queue)


@kernel
def _stop(job_queue: Array) -> None:
    atomic_swap(job_queue, _STOPPED, 1)
    _wake_all(job_queue)


@kernel
def _serve(job_queue: Array, thread: int) -> None:
    """A helper thread's main loop."""
    semaphore = _new_semaphore()
    if not semaphore:  # out of memory; the other threads take this one's tasks
        return
    _wait_for_semaphore(semaphore, _BLOCKING)  # a new lock is free, as if it had been posted
    spins = 0
    last_job = 0
    while not atomic_load(job_queue, _STOPPED):
        job = atomic_load(job_queue, _JOB)
        if job & 1 and job != last_job:
            # Register, then look again: the job's arguments are gone once it is closed and no one is at work.
            atomic_add(job_queue, _BUSY_THREADS, 1)
            if atomic_load(job_queue, _JOB) == job:
                _take_tasks(job_queue, thread)
            atomic_add(job_queue, _BUSY_THREADS, -1)
            spins = 0
            last_job = job
        if spins < _SPINS_BEFORE_SLEEPING:
            spins = wait_a_moment(spins)
        else:
            _sleep(job_queue, thread, semaphore, job)
            spins = 0
    _free_semaphore(semaphore)


@out_of_line
def _run_job(job_queue: Array, count: int, function: int, arguments: int) -> None:
    threads = job_queue[_THREADS]
    if threads == 1 or count == 1:
        for index in range(count):
            _call_task(function, arguments, index, 0)
        return
    for thread in range(threads):
        job_queue[_QUEUES + _QUEUE_STEP * thread] = count * thread // threads
        job_queue[_QUEUES + _QUEUE_STEP * thread + 1] = count * (thread + 1) // threads
    job_queue[_FUNCTION] = function
    job_queue[_ARGUMENTS] = arguments
    atomic_add(job_queue, _JOB, 1)
    _wake_one(job_queue)
    _take_tasks(job_queue, 0)
    atomic_add(job_queue, _JOB, 1)
    spins = 0
    while atomic_load(job_queue, _BUSY_THREADS):
        spins = wait_a_moment(spins)


@intrinsic
def parallel_for(_: Any, job_queue: Any, count: Any, task: Any, args: Any) -> Any:
    """Run `task(index, thread, *args)` for each index below `count`, and wait for all of them."""
    compiled = compile_for_linking(task.typing_key, (types.int64, types.int64, *map(types.unliteral, args)))
    run_job = compile_for_linking(_run_job, (job_queue, *[types.int64] * 3))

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

    return types.void(job_queue, types.int64, task, args), emit


@inline
def lock(states: Array, index: int) -> int:
    """Wait for the lock `states[index]`, and return the value that its last holder left."""
    spins = 0
    while True:
        previous = atomic_swap(states, index, -1)
        if previous != -1:
            return previous
        spins = wait_a_moment(spins)


@inline
def unlock(states: Array, index: int) -> None:
    """Release the lock, leaving 1 to say that it has been held."""
    atomic_swap(states, index, 1)
