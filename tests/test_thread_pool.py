"""Helper threads sleep while there is no job, and wake for the next."""

import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

from stagewise.runtime.intrinsics import atomic_add, atomic_load, yield_processor
from stagewise.runtime.jit import inline, uncached_kernel
from stagewise.runtime.thread_pool import ThreadPool, parallel_for

pytestmark = pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="reads Linux's thread states")


@inline
def wait_for_the_others(index, thread, arrived, threads_of_tasks, patience):
    threads_of_tasks[index] = thread
    atomic_add(arrived, 0, 1)
    for _ in range(patience):
        if atomic_load(arrived, 0) == len(threads_of_tasks):
            break
        yield_processor()


@uncached_kernel
def run_tasks(job_queue, arrived, threads_of_tasks, patience):
    parallel_for(job_queue, len(threads_of_tasks), wait_for_the_others, (arrived, threads_of_tasks, patience))


def threads_that_came(pool, patience=20_000_000):
    """No task ends before all have begun, so each needs a thread of its own."""
    threads_of_tasks = np.full(pool.threads, -1)
    run_tasks(pool.job_queue, np.zeros(1, np.int64), threads_of_tasks, patience)
    return sorted(threads_of_tasks.tolist())


def scheduling(pool):
    """Each helper's state, and how often it has left a processor."""
    statuses = [Path(f"/proc/self/task/{helper.native_id}/status").read_text() for helper in pool._helpers]
    return [re.findall(r"(?:State|ctxt_switches):\s+(\w+)", status) for status in statuses]


def wait_until_asleep(pool):
    earlier = None
    for _ in range(2000):
        latest = scheduling(pool)
        if latest == earlier and all(state == "S" for state, *_ in latest):
            return latest
        earlier = latest
        time.sleep(0.01)
    raise AssertionError("The helpers never slept.")


def test_idle_helpers_stay_asleep_until_there_is_a_job():
    with ThreadPool(4) as pool:
        for _ in range(2):
            asleep = wait_until_asleep(pool)
            time.sleep(0.2)
            assert scheduling(pool) == asleep
            assert threads_that_came(pool) == [0, 1, 2, 3]
        wait_until_asleep(pool)
    assert not any(helper.is_alive() for helper in pool._helpers)


def test_no_job_is_missed_by_a_helper_that_is_falling_asleep():
    with ThreadPool(3) as pool:
        for pause in np.random.default_rng(0).uniform(0, 0.004, 200):
            time.sleep(pause)
            assert threads_that_came(pool) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_finishes_without_the_sleeping_helpers():
    with ThreadPool(3) as pool:
        threads_that_came(pool)
        wait_until_asleep(pool)
        child = os.fork()
        if child == 0:
            try:
                came = [threads_that_came(pool, patience=0) for _ in range(3)]
                pool.__exit__()
                os._exit(int(came != [[0, 0, 0]] * 3))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert threads_that_came(pool) == [0, 1, 2]
