"""We run XGBoost's and LightGBM's models, with those libraries as the oracles."""

import pickle
import re
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

import stagewise as sw
from probes import assert_alike, on_thresholds, outcome
from tables import labels_from, mixed, numbers

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore:.*best_iteration")
X, Y = numbers(gaps=0.1)
X[:, 2] = np.where(X[:, 2] > -0.5, X[:, 2], 0)
X[:, 3] = np.where(np.abs(X[:, 3]) > 0.4, X[:, 3].round(1), 0)
Y += 2 * (X[:, 2] == 0) + (X[:, 3] < 0)
CODES = np.c_[X, np.array([0, 40, 2, 3, np.nan, 7])[labels_from(np.sin(3 * Y), 6)]]
AMOUNT, THREE, QUERIES = np.abs(Y) + 0.1, labels_from(Y, 3), {"group": [20] * 30}


def xgb(kind="Regressor", **settings):
    return getattr(xgboost, f"XGB{kind}")(**{"n_estimators": 6, "max_depth": 4, "n_jobs": 1} | settings)


def lgb(kind="Regressor", **settings):
    usual = {"n_estimators": 6, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5, "min_child_samples": 5}
    return getattr(lightgbm, f"LGBM{kind}")(**usual | settings)


@pytest.fixture
def load(tmp_path):
    def through_both_files(theirs):
        getattr(theirs, "booster_", theirs).save_model(tmp_path / "theirs.json")
        sw.load(tmp_path / "theirs.json").save(tmp_path / "ours.sw")
        return pickle.loads(pickle.dumps(sw.load(tmp_path / "ours.sw")))

    return through_both_files


MODELS = {
    **{
        name: (xgb(objective=name), AMOUNT, {})
        for name in (
            *("reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror", "reg:pseudohubererror"),
            *("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"),
        )
    },
    "reg:logistic": (xgb(objective="reg:logistic"), AMOUNT / 20, {}),
    "binary:logitraw": (xgb(objective="binary:logitraw"), Y > 4, {}),
    "quantiles": (xgb(objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55]), Y, {}),
    "binary:logistic": (xgb("Classifier"), Y > 4, {}),
    "multi:softprob": (xgb("Classifier"), np.digitize(Y, [0, 2]), {}),
    "multi:softmax": (xgb("Classifier", objective="multi:softmax"), THREE, {}),
    "softmax of two": (xgb("Classifier", objective="multi:softprob", num_class=2), Y > 4, {}),
    "labels": (xgb("Classifier"), np.c_[Y > 1, Y < 3], {}),
    "constant labels": (xgb("Classifier"), np.c_[Y > 1, Y > 99, Y < 99], {}),
    "targets": (xgb(), np.c_[Y, AMOUNT], {}),
    "vector leaves": (xgb("Classifier", multi_strategy="multi_output_tree"), THREE, {}),
    "rank:ndcg": (xgb("Ranker"), THREE, QUERIES),
    "xgboost's dart": (xgb(booster="dart", rate_drop=0.5), Y, {}),
    "xgboost's forest": (xgb("Classifier", num_parallel_tree=3, subsample=0.5), THREE, {}),
    "pruned": (xgb(tree_method="exact", gamma=8), Y, {}),
    "best_iteration": (
        xgb("Classifier", n_estimators=30, learning_rate=1, early_stopping_rounds=4, num_parallel_tree=2),
        THREE,
        {"eval_set": [(X[:99] + 0.1, THREE[:99])], "verbose": False},
    ),
    **{
        name: (lgb(objective=name), AMOUNT, {})
        for name in ("regression", "l1", "huber", "fair", "mape", "quantile", "poisson", "gamma", "tweedie")
    },
    "cross_entropy": (lgb(objective="cross_entropy"), AMOUNT / 20, {}),
    "own objective": (lgb(objective=lambda y, scores: (scores - y, np.ones(len(y)))), Y, {}),
    "binary": (lgb("Classifier", sigmoid=0.7), Y > 4, {}),
    "multiclass": (lgb("Classifier"), THREE, {}),
    "lambdarank": (lgb("Ranker"), THREE, QUERIES),
    "lightgbm's dart": (lgb(boosting_type="dart", drop_rate=0.5, skip_drop=0), Y, {}),
    "lightgbm's forest": (lgb("Classifier", boosting_type="rf", subsample=0.6, subsample_freq=1), THREE, {}),
    "zero_as_missing": (lgb(zero_as_missing=True), Y, {}),
    "use_missing": (lgb(use_missing=False), Y, {}),
    "no splits": (lgb(min_child_samples=500), Y, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_gaps_infinities_thresholds_and_sparse_rows(name, load):
    theirs, y, others = MODELS[name]
    ours = load(theirs.fit(X, y, **others))
    assert type(ours).__name__.removeprefix("Boost") in type(theirs).__name__
    sparse = scipy.sparse.csr_matrix(X)
    sparse.data[::7] = 0  # a stored zero is not an absent one
    for rows in (np.vstack([X, on_thresholds(ours, X)]), sparse, sparse[:3]):
        assert_alike(outcome(ours, rows), outcome(theirs, rows))
    if hasattr(theirs, "classes_") and name != "softmax of two":
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("theirs", "others"),
    [
        (xgb(feature_types=[*"qqqqc"], enable_categorical=True), {}),
        (xgb(feature_types=[*"qqqqc"], enable_categorical=True, max_cat_to_onehot=99), {}),
        (lgb(), {"categorical_feature": [4]}),
        (lgb(zero_as_missing=True), {"categorical_feature": [4]}),
    ],
)
def test_categories_by_code(theirs, others, load):
    ours, rows = load(theirs.fit(CODES, Y + 5 * np.isin(CODES[:, 4], [0, 40]), **others)), CODES.copy()
    assert ours.feature_importances_[4] > 0
    rows[:200, 4] = np.resize([1, -3, 41, 9999, 2.5, np.inf], 200)
    sparse = scipy.sparse.csr_matrix(rows)
    sparse.data[::7] = 0
    for each in (rows, sparse):
        assert_alike(ours.predict(each), theirs.predict(each))
    with pytest.raises(TypeError, match="not their names"):
        ours.predict(pd.DataFrame(CODES).astype({4: "category"}))


@pytest.mark.parametrize("theirs", [xgb(enable_categorical=True), lgb()])
def test_categories_by_name(theirs, load, run):
    frame, y = mixed(900)
    frame = frame.rename(columns={"a": "the a"}).assign(size=10 - labels_from(np.sin(y), 4) * 3, big=y > 9)
    is_cut_short = isinstance(theirs, xgboost.XGBModel) and Version(xgboost.__version__) < Version("3.4")
    frame["shop"] = frame["shop"].replace({"u": "ue" if is_cut_short else "ü", "v": "(other)"})
    typed = frame.astype(dict.fromkeys(["shop", "street", "size"], "category"))
    typed["shop"] = typed["shop"].cat.reorder_categories(typed["shop"].cat.categories[::-1])
    ours = load(theirs.fit(typed, y))
    assert_alike(ours.predict(frame[frame.columns[::-1]]), theirs.predict(typed))
    codes = typed.apply(lambda each: each.cat.codes.replace(-1, np.nan) if each.dtype == "category" else each)
    assert_alike(ours.predict(codes.to_numpy(float)), theirs.predict(typed))
    typed.loc[:, "shop"] = np.nan
    assert_alike(ours.predict(frame.assign(shop="unseen")), theirs.predict(typed))

    frame.assign(y=y).to_csv("rows.csv", index=False)
    assert run("predict", "theirs.json", "rows.csv", "-o", "out.csv")[0] == 0
    assert_alike(pd.read_csv("out.csv")["prediction"], ours.predict(frame))
    assert "RMSE" in run("evaluate", "theirs.json", "rows.csv", "--target", "y")[1]


def test_lightgbms_ordered_categories_are_told_from_numbers(load):
    grade = pd.Categorical.from_codes(THREE, ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"x": X[:, 0], "grade": grade, "odd": pd.Categorical(np.sin(Y) > 0)})
    theirs = lgb().fit(frame, Y)
    assert_alike(load(theirs).predict(frame), theirs.predict(frame))
    with pytest.raises(ValueError, match="pandas_categorical lists whose columns"):
        load(lgb().fit(frame.assign(x=THREE[::-1]), Y))


def test_an_unused_top_level_gives_its_names_to_no_other_column(load):
    stars = pd.Categorical(1 + labels_from(Y, 4), [1, 2, 3, 4, 5], ordered=True)
    frame = pd.DataFrame({"stars": stars, "x": X[:, 0]})
    theirs = lgb().fit(frame, Y)
    assert_alike(load(theirs).predict(frame), theirs.predict(frame))
    with pytest.raises(ValueError, match="pandas_categorical lists whose columns"):
        load(lgb().fit(frame.assign(weekday=np.arange(len(Y)) % 5), Y))


@given(st.integers(0, 10**6))
def test_lightgbms_category_lists_are_placed_or_refused(load, seed):
    rng, columns = np.random.default_rng(seed), {}
    y = np.zeros(200)
    for name in "abc":
        used, unused = rng.integers(1, 5), rng.choice([0, 0, 1, 6])
        codes = rng.integers(used, size=len(y))
        levels = rng.permutation(used + unused) + rng.integers(2)
        category = pd.Categorical.from_codes(codes, levels, ordered=bool(rng.integers(2)))
        columns[name] = category if rng.random() < 0.6 else codes
        y += rng.normal(size=used)[codes]
    frame = pd.DataFrame(columns).assign(x=rng.normal(size=len(y)))
    declared = "auto" if rng.random() < 0.5 else [name for name in "abc" if rng.random() < 0.5]
    theirs = lgb(zero_as_missing=bool(seed % 2)).fit(frame, y, categorical_feature=declared)
    try:
        predictions = load(theirs).predict(frame)
    except (TypeError, ValueError) as error:
        assert re.search("does not settle|but not their names", str(error))
        # If the categories are just the categorical features, there is only one reading.
        assert declared != "auto" or any(getattr(column, "ordered", False) for column in columns.values())
    else:
        assert_alike(predictions, theirs.predict(frame))


@pytest.mark.parametrize("maker", [xgb, lgb])
def test_a_categorical_column_is_not_taken_for_its_values(maker, load):
    frame = pd.DataFrame({"x": X[:, 0], "stars": THREE})
    ours = load(maker().fit(frame, Y))
    with pytest.raises(TypeError, match="'stars' is categorical"):
        ours.predict(frame.assign(stars=pd.Categorical(THREE + 1)))


def test_an_ordered_categorys_first_level_is_missing_under_zero_as_missing(load):
    codes = np.arange(len(Y)) % 5
    frame = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, [*"abcde"], ordered=True), "x": X[:, 0]})
    theirs = lgb(zero_as_missing=True).fit(frame, np.where(codes == 0, 4, codes))
    assert_alike(load(theirs).predict(frame), theirs.predict(frame))


def test_rounds_after_the_best_are_remarked_on(tmp_path):
    theirs, y, others = MODELS["best_iteration"]
    booster, path = theirs.fit(X, y, **others).get_booster(), tmp_path / "m.json"
    booster.save_model(path)
    with pytest.warns(UserWarning, match=rf"best_iteration={theirs.best_iteration}.*Booster\.predict"):
        assert_alike(sw.load(path).predict_proba(X), theirs.predict_proba(X))
    for best in (str(booster.num_boosted_rounds() - 1), None):
        booster.set_attr(best_iteration=best)
        booster.save_model(path)
        with warnings.catch_warnings(action="error"):
            assert_alike(sw.load(path).predict_proba(X), booster.predict(xgboost.DMatrix(X)))


def test_the_start_is_xgboosts_for_a_rare_class(load):
    theirs = xgb("Classifier", base_score=0.99999).fit(X, Y > 0)
    assert_alike(load(theirs).decision_function(X), theirs.predict(X, output_margin=True))


def test_covers_are_the_makers(load):
    theirs = lgb().fit(X, Y)
    roots = [tree["value"][0] for tree in map(load(theirs).model_.terms.__getitem__, range(6))]
    assert sum(roots) == pytest.approx(theirs.predict(X, pred_contrib=True)[0, -1])


def test_a_wide_sparse_matrix_stays_sparse(load):
    sparse = scipy.sparse.hstack([scipy.sparse.csr_matrix(X), scipy.sparse.csr_matrix((600, 10**5))]).tocsr()
    theirs = xgb(n_estimators=1, max_depth=2, tree_method="exact").fit(sparse, Y)
    many = scipy.sparse.vstack([sparse] * 500)  # 240 GB if dense
    assert_alike(load(theirs).predict(many), np.tile(theirs.predict(sparse), 500))


@pytest.mark.parametrize(
    ("theirs", "named"),
    [
        (xgboost.XGBRegressor(booster="gblinear", n_estimators=1), "gblinear"),
        (xgb(objective="binary:hinge"), "binary:hinge"),
        (lgb(linear_tree=True), "linear_tree"),
        (lgb(reg_sqrt=True), "reg_sqrt"),
        (lgb(objective="cross_entropy_lambda"), "cross_entropy_lambda"),
        (lgb(objective="multiclassova", num_class=2), "multiclassova"),
    ],
)
def test_an_unsupported_feature_is_named(theirs, named, load):
    with pytest.raises(ValueError, match=f"uses .*{named}"):
        load(theirs.fit(X, Y > 2))


def test_xgboosts_other_files_name_the_remedy(tmp_path):
    booster = xgb().fit(X, Y).get_booster()
    booster.save_model(tmp_path / "m.ubj")
    booster.dump_model(tmp_path / "dump.json", dump_format="json")
    for name in ("m.ubj", "dump.json"):
        with pytest.raises(ValueError, match=r"save_model\('model.json'\)"):
            sw.load(tmp_path / name)


def test_an_import_is_refitted_but_not_resumed(load):
    ours = load(xgb().fit(X, Y))
    assert len(list(ours.staged_predict(X))) == ours.n_estimators_ == 6
    with pytest.raises(ValueError, match="XGBoost's, so only that library"):
        ours.set_params(warm_start=True, n_estimators=9).fit(X, Y)
    sparse = scipy.sparse.csr_matrix(X)
    ours.set_params(warm_start=False).fit(X, Y)
    np.testing.assert_array_equal(ours.predict(sparse), ours.predict(X))
