"""Work that must not be lost or mixed, and costs that must not outgrow the job."""

import contextlib
import inspect
import json
import os
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy
from sklearn.metrics import root_mean_squared_log_error
from threadpoolctl import threadpool_limits

import stagewise as sw
from stagewise.data.schema import Schema
from stagewise.model import file
from stagewise.runtime.thread_pool import thread_count
from tables import labels_from, numbers

X, Y = numbers(600)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_a_refit_in_the_middle_of_a_prediction_does_not_reach_it(method, monkeypatch):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = sw.BoostClassifier(n_estimators=5).fit(frame, Y > 2)
    expected = getattr(model, method)(frame)
    encode = Schema.encode

    def encode_and_refit(*arguments, **named):
        monkeypatch.undo()
        model.fit(frame[list("dcba")], labels_from(Y, 3))
        return encode(*arguments, **named)

    monkeypatch.setattr(Schema, "encode", encode_and_refit)
    np.testing.assert_array_equal(getattr(model, method)(frame), expected)
    assert len(model.classes_) == 3


NOT_OF_THE_MODEL = ("set_params", "set_model", "get_loss", "holds_out_rows")


@pytest.mark.parametrize(
    ("kind", "settings", "others"),
    [
        (sw.BoostRegressor, {}, {}),
        (sw.BoostClassifier, {}, {}),
        (sw.BoostRanker, {}, {"qid": np.arange(600) // 10}),
        (sw.BoostSurvival, {}, {"event": np.ones(600)}),
        (sw.GradientBoostingRegressor, {"estimator": sw.learners.Linear(), "subsample": 0.5}, {}),
        (sw.GradientBoostingClassifier, {}, {}),
        (sw.AdditiveRegressor, {"loss": sw.losses.Distribution()}, {}),
        (sw.AdaBoostRegressor, {}, {}),
        (sw.AdaBoostClassifier, {}, {}),
    ],
)
def test_every_public_method_reads_the_fitted_state_in_one_step(kind, settings, others, tmp_path):
    """A refit could fall between two reads."""
    reads = []

    class Watched(kind):
        def __getattribute__(self, name):
            if self is model and name in fitted_state:
                reads.append(name)
            return super().__getattribute__(name)

    model = None
    y = 1 + (Y > 2)
    fitted = Watched(n_estimators=2, **settings).fit(X, y, **others)
    fitted_state = vars(fitted).keys() - vars(kind()).keys() | {"__dict__"}
    model = fitted
    values = {
        "X": X,
        "y": y,
        "time": y,
        "times": [1],
        "row": X[0],
        "column": 0,
        "table": "rows",
        "path": tmp_path / "m",
    } | others
    read_twice = {}
    for name in [*(name for name in dir(kind) if name[0] != "_" and name != "fit"), "_summary_html"]:
        member = inspect.getattr_static(kind, name)
        function = member.fget if isinstance(member, property) else member
        if name in NOT_OF_THE_MODEL or not getattr(function, "__module__", "").startswith("stagewise."):
            continue
        if name.endswith("_distribution") and "loss" not in settings:
            continue
        parameters = inspect.signature(function).parameters
        reads.clear()
        with contextlib.suppress(AttributeError, ValueError):  # some are only for trees, or only for lines
            function(
                model, **{parameter: values[parameter] for parameter in parameters if parameter in values}
            )
        assert reads, name
        if len(reads) > 1:
            read_twice[name] = list(reads)
    assert read_twice == {}


def test_a_refit_does_not_overwrite_the_searchs_checkpoint(tmp_path):
    searched = []

    def interrupt(latest):
        if latest.phase == "search":
            searched.append(latest.number)
        elif latest.number == 11:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.BoostRegressor(callbacks=[sw.Checkpoint(tmp_path / "model.sw", every=10), interrupt]).fit(X, Y)
    assert sw.load(tmp_path / "model.sw").n_estimators_ == searched[-1] // 10 * 10 > 10


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.arange(3000), "3,000 classes in only 3,000 rows"), (np.arange(33_000) // 3, "the limit is 10,000")],
)
def test_too_many_classes_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        sw.BoostClassifier(n_estimators=1, max_depth=1).fit(labels[:, None], labels)


def test_the_start_of_many_classes_with_offsets_matches_their_totals():
    rng = np.random.default_rng(0)
    labels, weights, offset = labels_from(Y, 40), rng.uniform(0.5, 2, 600), rng.normal(0, 2, (600, 40))
    model = sw.BoostClassifier(n_estimators=1).fit(X, labels, weights, offset=offset)
    expected_totals = weights @ scipy.special.softmax(model.model_.base_score + offset, axis=1)
    np.testing.assert_allclose(expected_totals, np.bincount(labels, weights), rtol=1e-4)


@pytest.mark.parametrize("header", [b"", json.dumps({"lengths": {"start": 2**40}}).encode() + b"\n"])
def test_a_model_file_that_inflates_is_refused_without_being_held(header, tmp_path):
    packer = zlib.compressobj(9)
    parts = [packer.compress(header), *(packer.compress(bytes(2**24)) for _ in range(12)), packer.flush()]
    (tmp_path / "model.sw").write_bytes(file.seal(b"".join(parts)))
    tracemalloc.start()
    with pytest.raises(ValueError, match="its length allows"):
        sw.load(tmp_path / "model.sw")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26 + 2**24


def test_arrays_beyond_the_first_inflation_are_read_whole(tmp_path, monkeypatch):
    model = sw.BoostRegressor(n_estimators=50).fit(X, Y)
    model.save(tmp_path / "model.sw")
    monkeypatch.setattr(file, "_ALWAYS_INFLATED", 0)
    monkeypatch.setattr(file, "_MAX_HEADER_INFLATION", 1)
    np.testing.assert_array_equal(sw.load(tmp_path / "model.sw").predict(X), model.predict(X))


def test_threadpool_limits_are_obeyed_unless_n_jobs_is_set(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(3):
        assert (thread_count(None, 100), thread_count(5, 100)) == (3, 5)


def test_it_works_where_the_caller_has_turned_numba_off():
    program = (
        "import numba, numpy as np, stagewise as sw\n"
        "X = np.arange(40.0)[:, None]\n"
        "loss = sw.losses.Custom(lambda y, f: (y - f) ** 2)\n"
        "assert sw.BoostRegressor(n_estimators=50, loss=loss).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9\n"
        "assert numba.njit(plain := lambda: 1) is plain"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)


def test_the_widest_integers_of_polars_are_numbers():
    values = np.arange(300) % 9
    narrow = pl.DataFrame({"v": values})
    wide = narrow.cast(pl.Int128)
    predictions = [
        sw.BoostRegressor(n_estimators=3).fit(table, values).predict(table) for table in (narrow, wide)
    ]
    np.testing.assert_array_equal(*predictions)


def test_rmsle_is_a_metric():
    y = np.exp(Y)
    model = sw.BoostRegressor(n_estimators=3, eval_metric="rmsle").fit(X, y, X_val=X, y_val=y)
    assert model.history_["rmsle"][-1] == pytest.approx(root_mean_squared_log_error(y, model.predict(X)))


def test_curves_of_trees_point_to_partial_dependence():
    with pytest.raises(ValueError, match="partial_dependence"):
        sw.plot.curves(sw.BoostRegressor(n_estimators=1).fit(X, Y))
