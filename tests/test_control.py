"""Early stopping, history, callbacks, time, progress and the automatic fit."""

import io
import itertools
import sys
import threading

import numpy as np
import pytest
from sklearn.metrics import log_loss

import stagewise as sw
from stagewise.auto.folds import holdouts, rows_of
from stagewise.boosting import monitor
from stagewise.dataset import Dataset
from tables import CLASSIFICATION, labels_from, mixed, numbers, rmse


@pytest.fixture
def noisy():
    X, y = numbers(900)
    y = y + np.random.default_rng(1).normal(0, 2, 900)
    return {"X": X[:600], "y": y[:600], "X_val": X[600:], "y_val": y[600:]}


@pytest.fixture
def ticking(monkeypatch):
    """A clock that gains a second whenever it is read, which is about once a round."""
    clock = itertools.count().__next__
    monkeypatch.setattr(monitor, "working_clock", clock)
    monkeypatch.setattr("stagewise.auto.search.working_clock", clock)
    monkeypatch.setattr("stagewise.estimators.base.working_clock", clock)


def test_early_stopping_keeps_the_best_round(noisy):
    model = sw.BoostRegressor(n_estimators=500, early_stopping_rounds=7).fit(**noisy)
    curve = model.history_["validation"]
    assert model.n_estimators_ == np.argmin(curve) + 1 == len(curve) - 7
    plain = sw.BoostRegressor(n_estimators=model.n_estimators_).fit(noisy["X"], noisy["y"])
    np.testing.assert_array_equal(model.predict(noisy["X_val"]), plain.predict(noisy["X_val"]))


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_history_is_the_weighted_loss_of_each_stage(classes):
    frame, y = mixed(3000)
    y, weights = (
        labels_from(y, classes) if classes else 1000 * y,
        np.random.default_rng(0).uniform(1, 3, 3000),
    )
    model = (sw.BoostClassifier if classes else sw.BoostRegressor)(n_estimators=5, subsample=0.5)
    model.fit(
        frame[:2000],
        y[:2000],
        weights[:2000],
        X_val=frame[2000:].iloc[:, ::-1],
        y_val=y[2000:],
        sample_weight_val=weights[2000:],
    )
    for name, part in {"train": slice(2000), "validation": slice(2000, None)}.items():
        if classes:
            expected = [
                log_loss(y[part], p, sample_weight=weights[part])
                for p in model.staged_predict_proba(frame[part])
            ]
        else:
            expected = [
                np.average((y[part] - p) ** 2, weights=weights[part]) ** 0.5
                for p in model.staged_predict(frame[part])
            ]
        np.testing.assert_allclose(model.history_[name], expected, rtol=1e-6)


def test_callbacks_see_each_round_and_may_stop(noisy):
    seen = []
    model = sw.BoostRegressor(n_estimators=50, callbacks=[lambda now: now.number == 4, seen.append]).fit(
        **noisy
    )
    assert [now.number for now in seen] == [1, 2, 3, 4]
    assert [now.validation_loss for now in seen] == model.history_["validation"]
    assert model.n_estimators_ == 4


@pytest.mark.parametrize("rounds", [10**9, None])
def test_time_limit_stops_in_time(rounds, ticking):
    X, y = numbers(20_000)
    seen = []
    model = sw.BoostRegressor(n_estimators=rounds, time_limit=100, callbacks=[seen.append]).fit(X, y)
    assert 75 < seen[-1].seconds <= 100
    assert model.score(X, y) > 0.8


def test_a_refit_cut_short_gives_way_to_the_search():
    X, y = numbers()
    model = sw.BoostRegressor(effort="low", callbacks=[lambda now: now.phase == "refit"]).fit(X, y)
    assert model.n_estimators_ == np.argmin(model.history_["validation"]) + 1


def test_an_interrupted_fit_keeps_the_old_model_and_no_threads():
    def interrupt(_):
        raise KeyboardInterrupt

    X, y = numbers(20_000)
    model = sw.BoostRegressor(n_estimators=3, n_jobs=3).fit(X, y)
    expected = model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[interrupt]).fit(X[:, :3], -y)
    np.testing.assert_array_equal(model.predict(X), expected)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("stagewise")]


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "is_long", "is_shown"),
    [
        (None, True, True, True),
        (None, True, False, False),
        (None, False, True, False),
        (False, True, True, False),
        (True, False, False, True),
    ],
)
def test_progress_bar(verbose, is_terminal, is_long, is_shown, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(monitor, "_SECONDS_BEFORE_BAR", 0 if is_long else 1e6)
    sw.BoostRegressor(n_estimators=3, verbose=verbose).fit(*numbers())
    assert ("rounds" in screen.getvalue()) == is_shown


def test_low_effort_refits_what_it_chose_on_all_rows():
    frame, y = mixed()
    model = sw.BoostRegressor(effort="low", max_depth=3, reg_lambda=7, early_stopping_rounds=3).fit(frame, y)
    assert (
        model.chosen_params_.items()
        >= {"max_depth": 3, "reg_lambda": 7, "n_estimators": model.n_estimators_}.items()
    )
    np.testing.assert_array_equal(
        sw.BoostRegressor(**model.chosen_params_).fit(frame, y).predict(frame), model.predict(frame)
    )


def test_low_effort_never_trains_on_the_validation_rows(noisy):
    model = sw.BoostRegressor(effort="low").fit(**noisy)
    again = sw.BoostRegressor(**model.chosen_params_).fit(noisy["X"], noisy["y"])
    np.testing.assert_array_equal(model.predict(noisy["X_val"]), again.predict(noisy["X_val"]))
    assert rmse(model.predict(noisy["X_val"]), noisy["y_val"]) == pytest.approx(
        min(model.history_["validation"])
    )


def test_the_automatic_fit_does_not_learn_noise():
    X, _ = numbers(2000)
    y = np.random.default_rng(5).normal(size=2000)
    assert sw.BoostRegressor().fit(X, y).predict(X).std() < 0.1


def test_holdouts_are_disjoint_and_leave_every_class_to_train_on():
    classes = np.repeat([0, 1, 2, 3], [200, 50, 2, 1])
    splits = list(map(rows_of, holdouts(Dataset(classes), CLASSIFICATION, 3)))
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(range(252))
    for train, held_out in splits:
        assert sorted([*train, *held_out]) == list(range(253))
        assert set(classes[train]) == {0, 1, 2, 3}
