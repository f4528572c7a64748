"""Helper threads sleep while there is no job, and wake for the next."""

import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

from stagewise.runtime.intrinsics import atomic_add, atomic_load, yield_processor
from stagewise.runtime.jit import inline, uncached_kernel
from stagewise.runtime.team import Team, spread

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
def run_tasks(board, arrived, threads_of_tasks, patience):
    spread(board, len(threads_of_tasks), wait_for_the_others, (arrived, threads_of_tasks, patience))


def threads_that_came(team, patience=20_000_000):
    """No task ends before all have begun, so each needs a thread of its own."""
    threads_of_tasks = np.full(team.threads, -1)
    run_tasks(team.board, np.zeros(1, np.int64), threads_of_tasks, patience)
    return sorted(threads_of_tasks.tolist())


def scheduling(team):
    """Each helper's state, and how often it has left a processor."""
    statuses = [Path(f"/proc/self/task/{helper.native_id}/status").read_text() for helper in team._helpers]
    return [re.findall(r"(?:State|ctxt_switches):\s+(\w+)", status) for status in statuses]


def wait_until_asleep(team):
    earlier = None
    for _ in range(2000):
        latest = scheduling(team)
        if latest == earlier and all(state == "S" for state, *_ in latest):
            return latest
        earlier = latest
        time.sleep(0.01)
    raise AssertionError("The helpers never slept.")


def test_idle_helpers_stay_asleep_until_there_is_a_job():
    with Team(4) as team:
        for _ in range(2):
            asleep = wait_until_asleep(team)
            time.sleep(0.2)
            assert scheduling(team) == asleep
            assert threads_that_came(team) == [0, 1, 2, 3]
        wait_until_asleep(team)
    assert not any(helper.is_alive() for helper in team._helpers)


def test_no_job_is_missed_by_a_helper_that_is_falling_asleep():
    with Team(3) as team:
        for pause in np.random.default_rng(0).uniform(0, 0.004, 200):
            time.sleep(pause)
            assert threads_that_came(team) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_finishes_without_the_sleeping_helpers():
    with Team(3) as team:
        threads_that_came(team)
        wait_until_asleep(team)
        child = os.fork()
        if child == 0:
            try:
                came = [threads_that_came(team, patience=0) for _ in range(3)]
                team.__exit__()
                os._exit(int(came != [[0, 0, 0]] * 3))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert threads_that_came(team) == [0, 1, 2]
