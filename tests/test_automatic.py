"""The automatic fit: its derived columns, its blend, and its account of itself."""

import itertools
import types

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import stagewise as sw
from stagewise.auto.candidates import choose_candidates
from stagewise.auto.screening import screened
from stagewise.dataset import Dataset
from stagewise.features.arithmetic import Arithmetic
from stagewise.features.base import FitContext, GradientPairs
from stagewise.features.calendar import Calendar
from stagewise.features.target_encoding import TargetEncoding
from tables import HASTY, REGRESSION, labels_from, mixed, numbers, raw_scores, rmse


@pytest.fixture(scope="module")
def shops():
    """A target made of a ratio, a weekday and a category of many levels; a blend of its first half."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "spent": rng.uniform(1, 9, 6000),
            "visits": rng.uniform(1, 9, 6000),
            "day": np.datetime64("2020-01-01") + rng.integers(0, 2000, 6000),
            "shop": rng.integers(0, 200, 6000),
        }
    )
    y = np.sin(3 * frame["spent"] / frame["visits"]) + (frame["day"].dt.day_of_week > 4)
    y = (y + rng.normal(size=200)[frame["shop"]] + rng.normal(0, 0.3, 6000)).to_numpy()
    frame["shop"] = frame["shop"].map("s{}".format)
    return frame, y, sw.BoostRegressor(learning_rate=0.2).fit(frame[:3000], y[:3000])


def test_the_blend_beats_one_booster_and_estimates_its_own_loss(shops):
    frame, y, blend = shops
    single = sw.BoostRegressor(learning_rate=0.2, effort="low").fit(frame[:3000], y[:3000])
    loss = rmse(blend.predict(frame[3000:]), y[3000:])
    assert loss < 0.8 * rmse(single.predict(frame[3000:]), y[3000:])
    assert blend.search_["loss"] == pytest.approx(loss, rel=0.15)
    assert {"day of week of day", "target encoding of shop"} <= set(blend.search_["derived"])
    assert {"spent / visits", "visits / spent"} & set(blend.search_["derived"])
    assert all(each["name"] in blend.summary() for each in blend.search_["candidates"])
    assert blend.feature_importances_.sum() == pytest.approx(1)


def test_a_blend_is_saved_whole_and_predicts_each_row_alike(shops, tmp_path):
    frame, _, blend = shops
    blend.save(tmp_path / "m.sw")
    loaded, new = sw.load(tmp_path / "m.sw"), frame[3000:3040].copy()
    new.loc[3000, "shop"], new.loc[3001, "day"], new.loc[3002, "visits"] = "unseen", None, np.nan
    assert loaded.summary() == blend.summary()
    assert [loaded.predict(new[row : row + 1])[0] for row in range(40)] == blend.predict(new).tolist()


def test_a_blend_refuses_to_resume(shops, tmp_path):
    frame, y, blend = shops
    blend.save(tmp_path / "m.sw")
    with pytest.raises(ValueError, match=r"blend.*effort='low'"):
        sw.load(tmp_path / "m.sw").set_params(warm_start=True, n_estimators=9000).fit(frame, y)


def test_calendar_parts_are_pandas():
    times = pd.to_datetime(np.random.default_rng(0).integers(-(2**31), 2**32, 500), unit="s")
    seconds = times.as_unit("s").asi8[:, None].astype(float)
    parts = {
        "day of week": times.day_of_week,
        "day of month": times.day - 1,
        "day of year": times.day_of_year - 1,
    }
    for part, expected in parts.items():
        assert Calendar([0], part).transform(seconds)[0].tolist() == expected.tolist()


def test_a_rows_target_encoding_comes_from_the_other_folds(monkeypatch):
    rng = np.random.default_rng(0)
    table, folds = rng.integers(0, 9, (200, 1)).astype(float), np.arange(200) % 4
    pairs = GradientPairs(rng.normal(size=(1, 200)), rng.uniform(0.5, 2, (1, 200)))
    everyone = np.arange(200)
    context = FitContext(
        table, np.array([9]), [0], [], [], False, pairs, folds, True, everyone, everyone, pairs, np.ones(1)
    )
    monkeypatch.setattr("stagewise.features.target_encoding._PRIORS", (4.0,))
    [proposal] = TargetEncoding.propose(context, [])
    encoding, cross_fitted = proposal.cross_fit(table, everyone)
    for row in range(200):
        alike = table[:, 0] == table[row, 0]
        other_folds = alike & (folds != folds[row])
        for step, rows in ((cross_fitted[0, row], other_folds), (encoding.transform(table)[0, row], alike)):
            expected = pairs.negative_gradients[0, rows].sum() / (pairs.hessians[0, rows].sum() + 4)
            assert step == pytest.approx(expected, abs=1e-6)
        assert cross_fitted[1, row] == np.count_nonzero(other_folds)


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize("rows_to_an_id", [1, 3])
def test_noise_with_an_id_column_gives_the_constant(classes, rows_to_an_id):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(6000, 4)), columns=list("abcd"))
    frame["id"], y = rng.permutation(np.arange(6000) // rows_to_an_id).astype(str), rng.normal(size=6000)
    frame["id"] = "c" + frame["id"]
    if classes:
        y = labels_from(y, classes)
        model = sw.BoostClassifier().fit(frame[:3000], y[:3000])
        assert log_loss(y[3000:], model.predict_proba(frame[3000:])) < 1.01 * np.log(classes)
    else:
        model = sw.BoostRegressor().fit(frame[:3000], y[:3000])
        assert rmse(model.predict(frame[3000:]), y[3000:]) < 1.01 * y[3000:].std()


def test_the_validation_rows_are_scored_as_new_ones_and_never_learnt():
    frame, y = mixed(1500)
    y[1000:] += 2 * np.random.default_rng(0).normal(size=500)
    model = sw.BoostRegressor(**HASTY).fit(frame[:1000], y[:1000], X_val=frame[1000:], y_val=y[1000:])
    assert model.search_["loss"] == pytest.approx(rmse(model.predict(frame[1000:]), y[1000:]))
    assert model.search_["loss"] > 1.9


def test_groups_keep_the_estimate_honest():
    """Each group's rows share a target, and their columns tell only which group they are in."""
    rng = np.random.default_rng(0)
    groups = np.arange(1200) // 6
    frame, y = pd.DataFrame({"x": rng.normal(size=200)[groups], "g": groups}), rng.normal(size=200)[groups]
    model = sw.BoostRegressor(**HASTY, categorical_features=["g"])
    assert model.fit(frame, y, groups=groups).search_["loss"] > 0.9
    assert model.fit(frame, y).search_["loss"] > 0.9
    assert model.set_params(assume_independent=True).fit(frame, y).search_["loss"] < 0.5


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("effort", ["normal", "high"])
def test_every_candidate_obeys_what_is_set(classes, effort):
    X, y = numbers(400)
    settings = {"max_depth": 2, "reg_lambda": 7.0, "subsample": 0.6, "learning_rate": 0.5}
    model = sw.BoostClassifier(effort=effort, early_stopping_rounds=2, **settings).fit(
        X, labels_from(y, classes)
    )
    for candidate in model.search_["candidates"]:
        assert candidate["parameters"].items() >= settings.items()
    assert np.diff(model.model_.terms.tree_starts).max() <= 7


def test_stumps_give_an_additive_model():
    X, y = numbers(500, 3)
    model = sw.BoostRegressor(max_depth=1, **HASTY).fit(X, y + X[:, 0] * X[:, 1])
    corners = np.array([[a, b, 0] for a in (-0.5, 0.5) for b in (-0.5, 0.5)])
    assert model.predict(corners) @ [1, -1, -1, 1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("classes", [0, 4])
def test_one_blend_on_any_number_of_threads(classes):
    frame, y = mixed(12_000)
    kind, y = (sw.BoostClassifier, labels_from(y, classes)) if classes else (sw.BoostRegressor, y)
    one, three = (kind(**HASTY, n_jobs=threads).fit(frame, y) for threads in (1, 3))
    assert one.model_.transforms
    assert np.array_equal(raw_scores(one, frame), raw_scores(three, frame))


@pytest.mark.parametrize(("rows", "columns", "classes"), [(20, 3, 2), (100, 1000, 2), (1500, 3, 100)])
def test_odd_shapes_give_a_sensible_model(rows, columns, classes):
    X = np.random.default_rng(0).uniform(size=(rows + 500, columns))
    y = (X[:, 0] * classes).astype(int)
    model = sw.BoostClassifier(**HASTY).fit(X[:rows], y[:rows])
    assert log_loss(y[rows:], model.predict_proba(X[rows:]), labels=model.classes_) < 0.75 * np.log(classes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "drift", [np.arange(1000) / 20, 10.0 * (np.arange(1000) >= 850)], ids=["trend", "jump"]
)
def test_drift_in_the_latest_rows_is_learnt_and_not_stretched(drift, seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 1000))
    X, y = np.column_stack([np.arange(1000), x]), drift + x + noise
    errors = sw.BoostRegressor(learning_rate=0.2).fit(X, y, time_order=X[:, 0]).predict(X) - y
    assert [errors[:50].mean(), errors[-50:].mean()] == pytest.approx([0, 0], abs=0.6)


def test_drift_in_the_validation_rows_does_not_stretch_the_model():
    X = np.column_stack([np.arange(1000), np.random.default_rng(0).normal(size=1000)])
    y = X @ [0.05, 3]
    model = sw.BoostRegressor(learning_rate=0.2).fit(X[:800], y[:800], X_val=X[800:], y_val=y[800:])
    assert (model.predict(X[:50]) - y[:50]).mean() == pytest.approx(0, abs=1)


def test_the_last_checkpoint_is_the_finished_model(tmp_path):
    X, y = numbers()
    model = sw.BoostRegressor(**HASTY, loss="quantile", callbacks=[sw.Checkpoint(tmp_path / "m.sw", 7)]).fit(
        X, y
    )
    assert np.array_equal(sw.load(tmp_path / "m.sw").predict(X), model.predict(X))


def test_the_checkpoint_of_a_default_fit_resumes(tmp_path):
    frame, y = mixed(500)
    sw.BoostRegressor(**HASTY, callbacks=[sw.Checkpoint(tmp_path / "m.sw", 1)]).fit(frame, y)
    loaded = sw.load(tmp_path / "m.sw").set_params(
        warm_start=True, n_estimators=90, early_stopping_rounds=None
    )
    assert loaded.fit(frame, y).n_estimators_ == 90


@pytest.mark.parametrize(("most_cells", "growth"), [(2**18, "symmetric"), (100, "depthwise")])
def test_derived_features_get_symmetric_trees_if_their_histograms_fit(most_cells, growth, monkeypatch):
    monkeypatch.setattr("stagewise.auto.candidates._MAX_SYMMETRIC_CELLS", most_cells)
    frame, y = mixed(3000)
    model = sw.BoostRegressor(**HASTY).fit(frame[:2000], y[:2000])
    growths = {each["name"]: each["parameters"]["growth"] for each in model.search_["candidates"]}
    assert growths["derived features"] == growth
    assert model.score(frame[2000:], y[2000:]) > 0.8


def test_the_recipe_has_no_cliff():
    """From each size to one 5% larger: the same candidates, with much the same settings and training rows."""
    task = types.SimpleNamespace(
        **vars(REGRESSION), n_outputs=1, is_multiclass=False, median_weight=1, mean_hessian=1
    )
    earlier = None
    for rows in np.geomspace(1000, 30_000_000, 210).astype(int).tolist():
        dataset = Dataset(np.broadcast_to(0.0, rows))
        candidates = [each.for_refit() for each in choose_candidates(task, dataset, {}, "normal")]
        settings = {
            each.name: (each.params.learning_rate, each.params.max_leaves or 1) for each in candidates
        }
        for name, (rate, leaves) in (earlier or {}).items():
            assert settings[name][0] == pytest.approx(rate, rel=0.2)
            assert settings[name][1] == pytest.approx(leaves, rel=0.05, abs=1)
        assert earlier is None or settings.keys() == earlier.keys()
        earlier = settings


def test_a_search_with_long_steps_is_refitted_with_short_ones():
    X, y = numbers()
    told = sw.BoostRegressor(learning_rate=0.3).fit(X, y)
    assert {each["parameters"]["learning_rate"] for each in told.search_["candidates"]} == {0.3}
    assert told.chosen_params_["learning_rate"] == 0.3
    model = sw.BoostRegressor().fit(X, y)
    lead = max(model.search_["candidates"], key=lambda each: each["weight"])
    assert model.chosen_params_["learning_rate"] == lead["parameters"]["learning_rate"]
    assert lead["rounds"] > np.argmin(model.history_["validation"]) * 2


def test_a_feature_that_only_copies_a_column_is_not_derived():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"length": rng.uniform(30, 60, 1000), "year": rng.integers(2007, 2010, 1000)})
    y = np.sin(frame["length"] / 3) + (frame["year"] == 2008) + rng.normal(0, 0.1, 1000)
    derived = sw.BoostRegressor(**HASTY).fit(frame, y).search_["derived"]
    assert not {f"{a} {sign} {b}" for a, b in itertools.permutations(frame) for sign in "*/"} & set(derived)


def test_derived_features_that_trees_hardly_use_are_dropped():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 9, (3000, 6)), columns=["debt", "income", *"abcd"])
    y = np.tanh(frame["debt"] / frame["income"] - 1) + rng.normal(0, 0.02, 3000)
    derived = sw.BoostRegressor().fit(frame, y).search_["derived"]
    formulas = [each for each in derived if len(each.split()) == 3]
    assert formulas and all(set(each.split()[::2]) == {"debt", "income"} for each in formulas)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_rare_class_does_not_throw_a_leaf_far_out(classes):
    X, _ = numbers(3000)
    y = np.where(X[:, 0] > 0.98, classes - 1, (X[:, 1] > 0) * (classes - 2))
    first_trees = []

    def keep_the_first_tree(latest):
        first_trees.append(latest.estimator().model_.terms)
        return True

    sw.BoostClassifier(learning_rate=1.0, callbacks=[keep_the_first_tree]).fit(X, y)
    leaves = first_trees[0].vectors if classes > 2 else first_trees[0].nodes["value"]
    assert 1 < np.abs(leaves).max() <= 2


def test_screening_drops_a_formula_that_trees_hardly_use(monkeypatch):
    X, _ = numbers(2000, 3)
    offered = [Arithmetic([0, 1], "-"), Arithmetic([2, 2], "-")]
    monkeypatch.setattr(Arithmetic, "propose", lambda *_: [each.as_proposal() for each in offered])
    kept = []
    monkeypatch.setattr(
        "stagewise.auto.feature_generator.screened", lambda *given: kept.extend(screened(*given)) or kept
    )
    sw.BoostRegressor(**HASTY).fit(X, np.sign(X[:, 0] - X[:, 1]))
    assert [proposal.cross_fit(X, [0])[0] for proposal in kept] == offered[:1]
