"""What the search for structure finds, and what it must not."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.utils import shuffle

import stagewise as sw
from stagewise.auto.folds import holdouts, inner_folds, rows_of
from stagewise.dataset import Dataset
from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.preparation import prepare_dataset
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.neighbours import nearest_neighbours
from stagewise.structure.search import find_structure
from structured import customers, daily, found, repeated, snapshots
from tables import CLASSIFICATION, REGRESSION

FRAME, Y = customers(800)
RNG = np.random.default_rng(0)


def structure_of(X, y):
    estimator = sw.BoostRegressor() if y.dtype.kind == "f" else sw.BoostClassifier()
    pool = ThreadPool(1)
    task, dataset = prepare_dataset(estimator, FitArguments(X, y, None, {}).read(estimator), None, None, pool)
    return find_structure(task, dataset, pool)


def share_kept_together(groups, originals):
    order = np.argsort(originals, kind="stable")
    is_copy = np.diff(originals[order]) == 0
    return np.mean(np.diff(groups[order])[is_copy] == 0)


def blanked(frame):
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05)


TWICE = RNG.permutation(np.arange(1600) // 2)
A_FIFTH = RNG.permutation(np.r_[:800, :160])
UNEVEN = RNG.permutation(np.repeat(np.arange(800), RNG.geometric(0.35, 800)))
REPEATS = {
    "each row twice": (TWICE, repeated(FRAME, TWICE)),
    "a fifth repeated": (A_FIFTH, repeated(FRAME, A_FIFTH)),
    "copies with a row number": (A_FIFTH, repeated(FRAME, A_FIFTH).assign(row=np.arange(960.0))),
    "copies with a name each": (TWICE, repeated(FRAME, TWICE).assign(name=np.arange(1600).astype(str))),
    "every number wobbles": (UNEVEN, repeated(FRAME, UNEVEN, wobble=0.01)),
    "one feature is drawn afresh": (UNEVEN, repeated(FRAME, UNEVEN, 0.005).assign(z=RNG.random(len(UNEVEN)))),
    "cells are blanked": (UNEVEN, blanked(repeated(FRAME, UNEVEN))),
    "sparse": (TWICE, scipy.sparse.csr_array(repeated(FRAME, TWICE, 0.005).drop(columns="plan"))),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("form", REPEATS)
@pytest.mark.parametrize("y", [Y, Y > 0.5], ids=["numbers", "classes"])
def test_copies_are_grouped_with_their_originals(form, y):
    originals, X = REPEATS[form]
    structure = structure_of(X, y[originals])
    repeats = structure.entities or structure.copies
    assert share_kept_together(repeats.groups, originals) > 0.93
    assert 560 < repeats.group_count < 900
    assert structure.times is None


def test_near_copies_are_found_among_many_rows(rng):
    frame, y = customers(30_000)
    frame["z"] = rng.normal(size=30_000)
    originals = rng.permutation(60_000) // 2
    structure = structure_of(repeated(frame, originals, wobble=0.002), y[originals])
    assert share_kept_together(structure.entities.groups, originals) > 0.98


@pytest.mark.parametrize(("columns", "density"), [(60, 0.1), (200, 0.05), (3000, 0.005)])
def test_copies_are_found_among_zeros(columns, density, rng):
    X = scipy.sparse.random_array((500, columns), density=density, rng=rng).tocsr()
    originals = rng.permutation(1000) // 2
    assert share_kept_together(structure_of(X[originals], Y[originals]).copies.groups, originals) == 1


def test_a_row_with_no_id_goes_with_the_entity_that_has_its_attributes(rng):
    originals = rng.permutation(2000) // 10
    moving = {f"z{number}": rng.normal(size=2000) for number in range(12)}
    ids = pd.Series(originals.astype(str)).mask(rng.random(2000) < 0.4)
    X = repeated(FRAME, originals).assign(**moving, customer=ids)
    entities = structure_of(X, Y[originals] + rng.normal(size=2000)).entities
    assert share_kept_together(entities.groups, originals) == 1 and entities.group_count == 200


@pytest.mark.parametrize("spelling", [str, int])
def test_an_id_is_found_though_most_features_and_the_target_move(spelling, rng):
    originals = rng.permutation(4000) // 5
    moving = {f"z{number}": rng.normal(size=4000) for number in range(12)}
    X = repeated(FRAME.round(), originals).assign(**moving)
    X.insert(0, "customer", list(map(spelling, originals)))
    entities = structure_of(X, Y[originals] + rng.normal(size=4000)).entities
    assert entities.id_position == 0 and entities.group_count == 800
    assert share_kept_together(entities.groups, originals) == 1


def clean_tables():
    rng = np.random.default_rng(0)
    yield "customers", FRAME, Y
    yield "separable classes", *datasets.make_blobs(600, centers=12, n_features=5, random_state=0)
    for loader in (
        datasets.load_iris,
        datasets.load_wine,
        datasets.load_diabetes,
        datasets.load_breast_cancer,
    ):
        yield loader.__name__, *loader(return_X_y=True)
    yield "digits", *shuffle(*datasets.load_digits(return_X_y=True), n_samples=1347, random_state=0)
    for columns, levels in ((3, 4), (10, 2), (5, 10), (2, 60)):
        X = rng.integers(0, levels, (3000, columns))
        yield f"{columns} discrete features", X, X.sum(axis=1) + rng.normal(size=3000)
        yield f"{columns} discrete features, no noise", X, X.sum(axis=1) % 2
    one_hot = pd.get_dummies(pd.DataFrame(rng.integers(0, 4, (3000, 5))).astype(str))
    yield "one-hot", one_hot, one_hot.to_numpy()[:, ::3].sum(axis=1) % 2
    x = np.sort(rng.random((3000, 1)), axis=0)
    yield "sorted by a feature", x, np.sin(6 * x[:, 0]) + rng.normal(0, 0.3, 3000)
    yield "sorted by the target", FRAME.iloc[Y.argsort()].assign(row=np.arange(800)), np.sort(Y)
    frame, y = customers(3000)
    town = np.sort(rng.zipf(1.3, 3000) % 150)
    towns = frame.assign(town=town.astype(str), county=(town // 10).astype(str))
    yield "sorted by town", towns, y + rng.normal(size=150)[town]
    yield "a date that does not matter", frame.assign(date=pd.date_range("2020", periods=3000)), y
    day = np.tile(np.arange(300), 10)
    yield (
        "a whole number with a smooth effect",
        *shuffle(frame.assign(day=day), y + 2 * np.sin(day / 30), random_state=0),
    )
    yield "a constant target", frame, np.ones(3000)
    prices = np.round(frame["income"], -2)
    yield "a number and its powers", frame.assign(income=prices, log=np.log(prices), square=prices**2), y


@pytest.mark.parametrize(
    ("name", "X", "y"), clean_tables(), ids=lambda value: value if isinstance(value, str) else ""
)
def test_nothing_is_found_in_independent_rows(name, X, y):
    structure = structure_of(X, y)
    assert (structure.copies, structure.entities, structure.times) == (None, None, None)


def test_a_clean_table_gives_the_model_that_independence_would():
    default, told = (
        sw.BoostRegressor(assume_independent=flag, effort="low").fit(FRAME, Y) for flag in (0, 1)
    )
    assert default.diagnostics_ == []
    np.testing.assert_array_equal(default.predict(FRAME), told.predict(FRAME))


@pytest.mark.parametrize("order", ["rising", "falling", "by plan", "shuffled"])
def test_a_date_that_the_target_follows_is_the_time(order, rng):
    frame, y = daily(200)
    frame.insert(0, "born", pd.Timestamp("1960") + pd.to_timedelta(rng.integers(0, 9000, 2000), "D"))
    rows = {
        "rising": np.arange(2000),
        "falling": np.arange(2000)[::-1],
        "by plan": np.argsort(frame["plan"].to_numpy(), kind="stable"),
        "shuffled": rng.permutation(2000),
    }[order]
    times = structure_of(frame.iloc[rows], y[rows]).times
    assert frame.columns[times.gate.position] == "date" and times.is_sorted == (order != "shuffled")
    np.testing.assert_array_equal(times.ranks, rows // 10)


@pytest.mark.parametrize("period", [1, 1 / 12])
def test_a_rising_counter_is_the_time(period):
    frame, y = customers(2000)
    month = np.arange(2000) // 20
    times = structure_of(frame.assign(time=2000 + period * month), y + month / 30).times
    assert times.gate.position == 4 and times.gate.last == pytest.approx(2000 + 99 * period)


def test_a_timestamp_may_have_the_newest_first():
    frame, y = customers(2000)
    times = structure_of(frame.assign(time=1.7e9 - 60 * np.arange(2000)), y + np.arange(2000) / 500).times
    np.testing.assert_array_equal(times.ranks, np.arange(2000)[::-1])


def test_the_order_of_the_rows_may_be_the_only_clock():
    frame, y = daily(200)
    times = structure_of(frame.drop(columns="date"), y).times
    assert times.gate is None
    np.testing.assert_array_equal(times.ranks, np.arange(2000))


def test_what_the_caller_declares_wins(rng):
    X, y = snapshots(200)
    y += rng.normal(size=800)
    model = sw.BoostRegressor(effort="low")
    assert found(model.fit(X, y)) == ["entities"]
    assert found(model.fit(X, y, groups=X["plan"])) == []
    assert [estimate["rows"] for estimate in model.search_["estimates"]] == ["new groups"]
    assert found(model.fit(X, y, time_order=X["age"])) == []
    model.fit(X, y, groups=X["customer"], time_order=X["balance"])
    assert [estimate["rows"] for estimate in model.search_["estimates"]] == ["new groups at later times"]
    assert found(model.fit(X, y, X_val=X[:50], y_val=y[:50])) == []
    assert found(model.set_params(assume_independent=True).fit(X, y)) == []


@pytest.mark.parametrize("y", [Y, np.digitize(Y, [0, 1])], ids=["numbers", "classes"])
def test_a_feature_that_gives_the_target_away_is_named(y, rng):
    X = FRAME.assign(refund=np.exp(y) + rng.normal(0, 1e-3, 800), constant=1)
    kind = sw.BoostRegressor if y.dtype.kind == "f" else sw.BoostClassifier
    model = kind(effort="low").fit(X, y)
    columns = {diagnostic["kind"]: diagnostic["columns"] for diagnostic in model.diagnostics_}
    assert columns["possible leak"] == ["refund"] and "constant" in columns["unused columns"]
    assert "'refund' alone all but gives the target away" in model.summary()


@given(st.integers(2, 1200), st.integers(1, 5), st.integers(0, 99))
def test_nearest_neighbours_are_those_of_a_naive_search(rows, features, seed):
    steps = np.random.default_rng(seed).integers(0, 60, (rows, features))
    queries = np.arange(0, rows, 7)
    count = min(5, rows - 1)
    neighbours = nearest_neighbours(((steps + 0.5) / 32.5).astype(np.float32), queries, count, ThreadPool(1))
    distances = np.minimum(np.abs(steps[queries, None] - steps), 16).sum(axis=2)
    distances[np.arange(len(queries)), queries] = 10_000
    np.testing.assert_array_equal(neighbours, distances.argsort(axis=1, kind="stable")[:, :count])


def test_groups_that_last_are_held_out_at_their_latest():
    groups, times = np.divmod(np.arange(2000), 10)
    splits = list(map(rows_of, holdouts(Dataset(groups, groups=groups, times=times), REGRESSION, 0)))
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == np.flatnonzero(times >= 8).tolist()
    for train, held_out in splits:
        assert set(groups[train]).isdisjoint(groups[held_out]) and times[train].max() < 8


def test_held_out_groups_have_their_share_of_a_rare_class():
    groups = np.arange(3000) // 3
    classes = (groups % 50 == 0).astype(int)
    assert [
        classes[held_out].sum()
        for _, held_out in holdouts(Dataset(classes, groups=groups), CLASSIFICATION, 0)
    ] == [12] * 5


@pytest.mark.parametrize("role", ["groups", "times"])
def test_inner_folds_divide_no_group_and_no_time(role, rng):
    codes = rng.integers(0, 300, 3000)
    folds = inner_folds(Dataset(codes, **{role: codes}), 0)
    assert len(set(zip(codes, folds, strict=True))) == 300 and len(set(folds)) == 16
