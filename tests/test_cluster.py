"""Fits on real worker processes give the bits of the local fit, whatever the partitions and the faults."""

import math
import os
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import stagewise as sw
from partitioned import FEATURES, as_dask, assert_same_bits, whole_table
from stagewise.backends.distributed import workers
from stagewise.backends.distributed.state import ShardState
from structured import daily, found
from tables import HASTY, numbers

TABLE = whole_table()
SAMPLING = {"subsample": 0.7, "colsample_bynode": 0.6, "n_estimators": 4}


@pytest.fixture(scope="module")
def cluster():
    # Without the profiler and with slow clocks, idle workers cost little.
    quiet = {"worker.profile.enabled": False, "admin.tick.interval": "1s", "scheduler.work-stealing": False}
    with (
        dask.config.set({f"distributed.{name}": value for name, value in quiet.items()}),
        LocalCluster(
            n_workers=3, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    yield cluster
    wait_until(
        lambda: (
            not any(
                cluster.run(
                    lambda dask_worker: len(dask_worker.data) + len(dask_worker.state.actors)
                ).values()
            )
        )
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def use_workers(monkeypatch, count):
    every = workers.DaskCluster._workers
    monkeypatch.setattr(workers.DaskCluster, "_workers", lambda self: dict([*every(self).items()][:count]))


def fit(estimator, table, y="y", **roles):
    return estimator.fit(table[FEATURES], table[y], **{role: table[name] for role, name in roles.items()})


def test_workers_find_the_same_entities_and_dates(client, monkeypatch):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", 1000)
    monkeypatch.setattr("stagewise.auto.search._MAX_ROUNDS", 2)
    monkeypatch.setattr("stagewise.auto.folds._ENOUGH_GROUPS", 1)
    monkeypatch.setattr("stagewise.auto.folds._ENOUGH_HELD_OUT", 1)
    X, y = daily(100, per_day=40)
    table = X.assign(shop=[f"s{row % 40}" for row in range(4000)], y=y + 3 * np.sin(np.arange(4000) % 40))
    ours, local = (
        sw.BoostRegressor(**HASTY).fit(rows.drop(columns="y"), rows["y"])
        for rows in (as_dask(table, 5), table)
    )
    assert found(ours) == ["entities", "time order"]
    assert_same_bits(ours, local)


def test_the_scheduler_sees_a_fit_as_work_until_it_ends(client):
    def idle_workers():
        return client.run_on_scheduler(
            lambda dask_scheduler: [
                address for address, worker in dask_scheduler.workers.items() if not worker.processing
            ]
        )

    seen = []
    model = sw.BoostRegressor(n_estimators=2, callbacks=[lambda _: seen.append(idle_workers())])
    fit(model, as_dask(TABLE, 17))
    assert seen == [[], []]
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.long_running)).values()))


@pytest.mark.parametrize("count, partitions", [(1, 2), (2, 5), (3, 17), (3, 2)])
def test_any_workers_and_partitions(client, monkeypatch, count, partitions):
    use_workers(monkeypatch, count)
    ours, local = (fit(sw.BoostRegressor(**SAMPLING), each) for each in (as_dask(TABLE, partitions), TABLE))
    assert_same_bits(ours, local)
    assert (ours.target_name_, list(ours.feature_names_in_)) == ("y", FEATURES)


def test_classes_weights_and_early_stopping(client):
    def fitted(train, held_out):
        estimator = sw.BoostClassifier(
            n_estimators=30, learning_rate=1.5, early_stopping_rounds=2, max_depth=3, class_weight="balanced"
        )
        validation = {
            "X_val": held_out[FEATURES],
            "y_val": held_out.label,
            "sample_weight_val": held_out.weight,
        }
        return estimator.fit(train[FEATURES], train.label, train.weight, **validation)

    held_out = whole_table(700, seed=1)
    local = fitted(TABLE, held_out)
    assert local.n_estimators_ < 28 and "rare" in local.classes_
    assert_same_bits(fitted(as_dask(TABLE, 6), as_dask(held_out, 2)), local)


def test_queries_that_run_over_partitions(client):
    ours, local = (
        fit(sw.BoostRanker(n_estimators=2, max_depth=3, subsample=0.7), each, "count", qid="query")
        for each in (as_dask(TABLE, [0, 60, 60, 70, 100, 1234, 3000]), TABLE)
    )
    assert_same_bits(ours, local)


def test_arrays_beyond_the_sample_for_edges(client):
    X, y = numbers(140_000, 3, gaps=0.01)
    X[:, 2] = np.round(X[:, 2] * 3)
    X[[5, 77_777, 139_000], 2] = 10, 11, 12
    ours, local = (
        sw.BoostRegressor(**SAMPLING).fit(*each)
        for each in [(as_dask(X, 5), da.from_array(y, 50_000)), (X, y)]
    )
    assert_same_bits(ours, local)
    assert ours.target_name_ is None
    lazy = ours.predict(as_dask(X[:1000], 4))
    assert lazy.shape == (1000,) and np.array_equal(lazy.compute(), local.predict(X[:1000]))


def test_a_custom_loss_and_a_workers_own_threads(client):
    address = min(client.nthreads())

    def set_threads(count, dask_worker):
        dask_worker.state.nthreads = count

    client.run(set_threads, 2, workers=[address])
    loss = sw.losses.Custom(lambda y, mu: mu - y * math.log(mu), link="log")
    try:
        ours, local = (
            fit(sw.BoostRegressor(loss=loss, **SAMPLING), each, "count", offset="offset")
            for each in (as_dask(TABLE, 4), TABLE)
        )
    finally:
        client.run(set_threads, 1, workers=[address])
    assert_same_bits(ours, local)


def test_predictions_are_lazy(client):
    model = fit(sw.BoostClassifier(n_estimators=3), TABLE, "label")
    frame = as_dask(TABLE, 4)
    for method in (model.predict, model.predict_proba, model.decision_function):
        assert np.array_equal(method(frame).compute(), method(TABLE))
    assert model.score(frame, frame.label) == model.score(TABLE, TABLE.label)
    lazy, eager = model.explain(frame), model.explain(TABLE)
    assert all(
        map(np.array_equal, dask.compute(lazy.values, lazy.base_values), (eager.values, eager.base_values))
    )
    unread = model.predict(frame.map_partitions(lambda part: 1 / 0, meta=frame._meta))
    with pytest.raises(ZeroDivisionError):
        unread.compute()
    with pytest.raises(ValueError, match=r"missing columns.*'shop'"):
        model.predict(frame.drop(columns="shop"))
    with pytest.raises(TypeError, match="in memory"):
        model.staged_predict(frame)


def test_traffic_does_not_grow_with_the_rows(client, monkeypatch):
    exchange, sizes = workers.WorkerExecutor._exchange, []

    def counting(self, handles, request):
        answers = exchange(self, handles, request)
        sizes.append(dask.sizeof.sizeof(answers))
        return answers

    monkeypatch.setattr(workers.WorkerExecutor, "_exchange", counting)
    last_rounds, marks = [], []
    for rows in (4_000, 40_000):
        X, y = numbers(rows)
        estimator = sw.BoostClassifier(
            n_estimators=3, max_depth=2, callbacks=[lambda _: marks.append(len(sizes))]
        )
        estimator.fit(as_dask(X, [0, rows // 2, rows]), as_dask(y + X[:, 2] * 4 > 2, [0, rows // 2, rows]))
        last_rounds.append(sizes[marks[-2] : marks[-1]])
    assert last_rounds[0] == last_rounds[1]
    assert len(last_rounds[0]) == 3  # a trip for each level, and one for the loss


def test_failures_leave_the_cluster_free(client):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as interrupted:
        fit(sw.BoostRegressor(n_estimators=5, callbacks=[interrupt]), as_dask(TABLE, 3))
    with pytest.raises(ValueError, match="y is missing") as refused:
        fit(sw.BoostRegressor(n_estimators=5), as_dask(TABLE, 3), "a")
    with pytest.raises(ZeroDivisionError) as failed:
        fit(
            sw.BoostRegressor(n_estimators=5),
            as_dask(TABLE, 3).map_partitions(lambda _: 1 / 0, meta=TABLE[:0]),
        )
    wait_until(lambda: not any(client.has_what().values()))
    assert interrupted.tb and refused.tb and failed.tb  # which hold the fit's frames


def test_arguments_that_do_not_match(client):
    frame, estimator = as_dask(TABLE, 3), sw.BoostRegressor(n_estimators=2)
    for y, error, message in [
        (TABLE.y, TypeError, "y must be one too"),
        (as_dask(TABLE, 2).y, ValueError, "y has 2 partitions, but X has 3"),
        (as_dask(TABLE, [0, 5, 9, 3000]).y, ValueError, "A partition of y has"),
    ]:
        with pytest.raises(error, match=message):
            estimator.fit(frame[FEATURES], y)
    with pytest.raises(ValueError, match="X has no rows"):
        fit(estimator, frame[frame.y > 1e9])


def test_the_command_trains_on_a_scheduler(client, run):
    TABLE[:1000].to_parquet("part-2.parquet")
    TABLE[1000:].to_parquet("part-10.parquet")
    dropped = [f"--drop={name}" for name in TABLE.columns.difference([*FEATURES, "label", "weight"])]
    words = ["train", "part-*.parquet", "--target=label", "--weight=weight", "--n-estimators=2", "-o", "m.sw"]
    status, _, errors = run(*words, *dropped, "--scheduler", client.scheduler.address)
    assert status == 0, errors
    local = fit(sw.BoostClassifier(n_estimators=2), TABLE, "label", sample_weight="weight")
    assert_same_bits(sw.load("m.sw"), local)


def drop_a_shard(executor):
    """As if its worker had been restarted, at no cost."""
    handle = executor._handles[0]
    executor._cluster.release([handle.future])
    executor._handles.remove(handle)
    executor._unplaced += handle.positions


def test_a_shard_can_be_rebuilt_at_every_step(client, monkeypatch):
    def fitted(table):
        estimator = sw.BoostRegressor(
            loss=sw.losses.Quantile([0.2, 0.7]), max_depth=2, n_estimators=2, subsample=0.7
        )
        return fit(estimator, table)

    send, seen = workers.WorkerExecutor._send, []

    def losing(self, request):
        function = request.calls[-1].function
        seen.append(function)
        if self._handles and seen.count(function) == (3 if function in vars(ShardState).values() else 1):
            drop_a_shard(self)
        return send(self, request)

    monkeypatch.setattr(workers.WorkerExecutor, "_send", losing)
    assert_same_bits(fitted(as_dask(TABLE, 2)), fitted(TABLE))
    assert seen.count(ShardState.build) >= 3


@pytest.mark.parametrize("large_rows", [1000, 10_000], ids=["distributed", "gathered"])
def test_the_automatic_fit(client, monkeypatch, large_rows):
    monkeypatch.setattr("stagewise.dataset.LARGE_ROWS", large_rows)
    monkeypatch.setattr("stagewise.auto.folds._ENOUGH_HELD_OUT", 100)
    send, seen = workers.WorkerExecutor._send, []

    def losing(self, request):
        seen.append(request.calls[-1].function)
        if seen[-1] is ShardState.sum_leaves and seen.count(seen[-1]) in (2, 4):
            drop_a_shard(self)
        return send(self, request)

    monkeypatch.setattr(workers.WorkerExecutor, "_send", losing)
    ours, local = (
        fit(sw.BoostClassifier(max_leaves=4, callbacks=[lambda latest: latest.number == 2]), each, "label")
        for each in (as_dask(TABLE, 3), TABLE)
    )
    assert_same_bits(ours, local)
    assert seen.count(ShardState.sum_leaves) == (4 if large_rows < len(TABLE) else 0)


def test_partitions_that_change_are_noticed(client, monkeypatch):
    send = workers.WorkerExecutor._send

    def losing(self, request):
        if request.calls[-1].function is ShardState.build:
            drop_a_shard(self)
        return send(self, request)

    monkeypatch.setattr(workers.WorkerExecutor, "_send", losing)
    unsteady = as_dask(TABLE, 2).map_partitions(lambda part: part.sample(frac=1), meta=TABLE[:0])
    with pytest.raises(RuntimeError, match="came out differently"):
        fit(sw.BoostRegressor(n_estimators=2), unsteady)


def test_a_hopeless_fit_ends(client, monkeypatch):
    async def lose(*_):
        return None

    with monkeypatch.context() as patch:
        patch.setattr(workers.WorkerExecutor, "_ask", lose)
        patch.setattr(workers, "_SECONDS_TO_NOTICE", 0)
        with pytest.raises(RuntimeError, match=r"cannot reach the workers|lost 3 times"):
            fit(sw.BoostRegressor(n_estimators=2), as_dask(TABLE, 3))
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(client, "scheduler_info", lambda **_: {"workers": {}})
    with pytest.raises(RuntimeError, match="No worker has been able"):
        fit(sw.BoostRegressor(n_estimators=2), as_dask(TABLE, 3))


def test_a_worker_killed_in_mid_tree(client, monkeypatch, caplog):
    send, builds, pids = workers.WorkerExecutor._send, [], client.run(os.getpid)

    def killing(self, request):
        builds.extend(call for call in request.calls if call.function is ShardState.build)
        if len(builds) == 23 and pids:
            os.kill(pids[self._handles[0].address], signal.SIGKILL)
            pids.clear()
        return send(self, request)

    monkeypatch.setattr(workers.WorkerExecutor, "_send", killing)
    ours, local = (
        fit(sw.BoostClassifier(**SAMPLING), each, "label", sample_weight="weight")
        for each in (as_dask(TABLE, 9), TABLE)
    )
    assert "rebuilding" in caplog.text
    assert_same_bits(ours, local)
