"""What leaves a compat model, and what changes under it, must agree with it or be refused by name."""

import json
import re

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy
import xgboost
from sklearn.base import clone

import stagewise as sw
import stagewise.compat.lightgbm as lgb
import stagewise.compat.xgboost as xgb

RNG = np.random.default_rng(0)
X = RNG.integers(0, 10, (600, 4)).astype(float)
Y = X[:, 0] + X[:, 1] / 2 + RNG.normal(size=len(X))
FRAME = pd.DataFrame(X, columns=["a", "b b", "c", "d"])
LABELS = (Y > 7) * 1
GRADES = np.digitize(Y, [5, 9])
MARGINS = RNG.uniform(0, 1, len(X))
CODES = X[:, 0].astype(int)
XGB = {"nthread": 1, "max_depth": 2}
LGB = {"num_threads": 1, "num_leaves": 4, "verbose": -1}
SMALL = {"n_estimators": 3, "n_jobs": 1, "max_depth": 2}


def train_xgb(params, y=Y, module=xgb, data=X, **options):
    return module.train(XGB | params, module.DMatrix(data, y), 3, **options)


def train_lgb(params, y=Y, module=lgb, data=X, **options):
    return module.train(LGB | params, module.Dataset(data, y), 3, **options)


def assert_close(ours, theirs, tolerance=1e-5):
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("suffix", [".sw", ".json"])
def test_the_offset_of_to_stagewise_is_the_base_margin(suffix, tmp_path):
    model = xgb.XGBRegressor(objective="count:poisson", **SMALL).fit(X, np.abs(Y), base_margin=MARGINS)
    expected = model.predict(X, base_margin=MARGINS)
    model.save_model(tmp_path / f"m{suffix}")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / f"m{suffix}")
    assert_close(loaded.predict(X), model.predict(X))
    converted = [model.to_stagewise(), loaded.to_stagewise()]
    for estimator in converted + ([sw.load(tmp_path / "m.sw")] if suffix == ".sw" else []):
        assert_close(estimator.predict(X, MARGINS), expected)
        with pytest.raises(ValueError, match="needs one to predict"):
            estimator.predict(X)


def test_a_missing_marker_is_kept_or_refused(tmp_path):
    marked = np.where(X == 8, -999, X)
    model = xgb.XGBRegressor(missing=-999, **SMALL).fit(marked, Y)
    model.save_model(tmp_path / "m.json")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / "m.json")
    assert_close(loaded.predict(marked), model.predict(marked))
    theirs = xgboost.XGBRegressor(missing=-999, n_jobs=1)
    theirs.load_model(tmp_path / "m.json")
    assert_close(theirs.predict(marked), model.predict(marked))
    for call in (
        model.to_stagewise,
        loaded.get_booster().to_stagewise,
        lambda: model.save_model(tmp_path / "m.sw"),
        lambda: sw.load(tmp_path / "m.json"),
    ):
        with pytest.raises(ValueError, match="missing=-999"):
            call()


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (xgb.XGBRegressor(objective="binary:logistic"), LABELS),
        (xgb.XGBRegressor(objective="binary:logistic"), np.column_stack([LABELS, GRADES == 1])),
        (xgb.XGBRegressor(objective="binary:logitraw"), LABELS),
        (xgb.XGBRegressor(objective="reg:logistic"), LABELS),
        (xgb.XGBRegressor(objective="multi:softprob", num_class=3), GRADES),
        (xgb.XGBClassifier(objective="binary:logitraw"), LABELS),
        (xgb.XGBClassifier(objective="multi:softprob", num_class=2), LABELS),
        (lgb.LGBMRegressor(objective="binary"), LABELS),
        (lgb.LGBMClassifier(), np.where(LABELS, "yes", "no")),
        (lgb.LGBMClassifier(), np.array(["low", "mid", "high"])[GRADES]),
        (lgb.LGBMClassifier(objective="cross_entropy"), np.where(LABELS, "yes", "no")),
        (lgb.LGBMClassifier(objective="multiclass", num_class=2), np.where(LABELS, "yes", "no")),
    ],
)
def test_to_stagewise_predicts_as_the_class_does(model, y, tmp_path):
    model.set_params(**SMALL).fit(FRAME, y)
    model.to_stagewise().save(tmp_path / "m.sw")
    converted = sw.load(tmp_path / "m.sw")
    scores = duckdb.connect().register("t", FRAME).execute(converted.to_sql("t")).df()
    for predictions in (converted.predict(FRAME), scores.filter(regex="^prediction").squeeze()):
        if hasattr(model, "predict_proba"):
            np.testing.assert_array_equal(predictions, model.predict(FRAME))
            assert_close(converted.predict_proba(FRAME), model.predict_proba(FRAME))
        else:
            assert_close(predictions, model.predict(FRAME))


def test_an_ordinary_fit_refuses_a_supplied_loss():
    with pytest.raises(ValueError, match="no derivatives of its own"):
        clone(train_lgb({"objective": "huber"}).to_stagewise()).fit(X, Y)


@pytest.mark.parametrize("kind", [xgb.XGBRegressor, lgb.LGBMRegressor])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("names", [list("qwertyuiopa"), list(range(11, 0, -1))], ids=["text", "numbers"])
def test_an_array_holds_the_codes_of_a_category_column(kind, ordered, names, tmp_path):
    frame = FRAME.assign(a=pd.Categorical.from_codes(CODES, names, ordered))
    model = kind(**SMALL).fit(frame, Y)
    expected = model.predict(frame)
    assert expected.std() > 0.3
    assert_close(model.predict(X), expected)
    model.to_stagewise().save(tmp_path / "m.sw")
    converted = sw.load(tmp_path / "m.sw")
    assert_close(converted.predict(frame), expected)
    assert_close([converted.predict_one(X[0]), converted.predict_one(frame.iloc[0])], expected[0])
    scores = duckdb.connect().register("t", frame.astype({"a": object})).execute(converted.to_sql("t")).df()
    assert_close(scores["prediction"], expected)
    if kind is xgb.XGBRegressor:
        theirs = xgboost.Booster(XGB, model_file=model.get_booster().save_raw()).inplace_predict
    else:
        theirs = lightgbm.Booster(model_str=model.booster_.model_to_string()).predict
    assert_close(theirs(X), expected)
    assert_close(theirs(frame), expected)


def test_the_code_minus_one_is_missing_to_lightgbm():
    codes = np.where(RNG.random(len(X)) < 0.2, -1, CODES)
    frame = FRAME.assign(a=pd.Categorical.from_codes(codes, list("qwertyuiop")))
    booster = lgb.train(LGB, lgb.Dataset(frame, np.where(codes < 0, 9 * np.sin(X[:, 1]), Y)), 30)
    assert_close(booster.predict(np.column_stack([codes, X[:, 1:]])), booster.predict(frame))


@pytest.mark.parametrize("listed", ["auto", ["a"], ["c"]])
def test_lightgbm_splits_ordered_categories_as_numbers(listed):
    frame = FRAME.assign(a=pd.Categorical.from_codes(CODES, list("qwertyuiop"), ordered=True))
    ours, theirs = (
        module.train(
            LGB | {"num_leaves": 2}, module.Dataset(frame, CODES % 2 * 9, categorical_feature=listed), 1
        )
        for module in (lgb, lightgbm)
    )
    assert ("num_cat=0" in ours.model_to_string()) == ("num_cat=0" in theirs.model_to_string())


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
def test_a_missing_value_that_training_never_saw(convert):
    is_missing = np.random.default_rng(1).random(X.shape) < 0.3
    rows = X + 1  # to XGBoost, an absent zero would be missing
    new = convert(np.where(is_missing, np.nan, rows))
    results = []
    for module in (xgb, xgboost):
        history = {}
        options = {"evals": [(module.DMatrix(new, Y), "new")], "evals_result": history, "verbose_eval": False}
        booster = train_xgb({}, Y, module, convert(rows), **options)
        results.append([*booster.inplace_predict(new), *history["new"]["rmse"]])
    assert_close(*results, 2e-3)
    rows = X - [2, 7, 0, 0]
    new = convert(np.where(is_missing, np.nan, rows))
    results = []
    for module in (lgb, lightgbm):
        booster = train_lgb({}, Y, module, convert(rows), valid_sets=[module.Dataset(new, Y)])
        results.append([*booster.predict(new), booster.best_score["valid_0"]["l2"]])
    assert_close(*results, 2e-3)


@pytest.mark.parametrize(("setter", "values"), [("set_label", Y + 100), ("set_weight", 1 + 9 * LABELS)])
def test_a_change_between_updates_takes_effect(setter, values):
    results = []
    for module in (xgb, xgboost):
        rows = module.DMatrix(X, Y)
        held_out = module.DMatrix(X, Y)
        booster = module.Booster(XGB, [rows, held_out])
        for iteration in range(3):
            booster.update(rows, iteration)
            booster.eval(held_out)
            getattr(held_out if iteration else rows, setter)(values)
        results.append([*booster.inplace_predict(X), float(booster.eval(held_out).split(":")[1])])
    assert_close(*results, 2e-3)
    first = train_lgb({})
    rows = lgb.Dataset(X, Y)
    booster = lgb.Booster(LGB, rows)
    for iteration in range(6):
        if iteration == 3:
            getattr(rows, setter)(values)
        booster.update()
    fresh = getattr(lgb.Dataset(X, Y), setter)(values)
    assert_close(booster.predict(X), lgb.train(LGB, fresh, 3, init_model=first).predict(X))


def test_a_later_base_margin_and_feature_types_take_effect():
    rows = xgb.DMatrix(X, Y)
    booster = xgb.Booster(XGB)
    booster.update(rows, 0)
    expected = xgb.train(XGB, xgb.DMatrix(X, Y, base_margin=MARGINS), 1, xgb_model=booster)
    rows.set_base_margin(MARGINS)
    booster.update(rows, 1)
    assert_close(booster.predict(rows), expected.predict(rows))
    rows.feature_types = ["c"] * 4
    assert "{" in xgb.train(XGB, rows, 1).get_dump()[0]


@pytest.mark.parametrize("suffix", [".json", ".sw"])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:pseudohubererror", "huber_slope": 3, "base_score": 1},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.25},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.25, 0.75]},
        {"objective": "count:poisson", "max_delta_step": 0.5},
        {"objective": "binary:logitraw", "scale_pos_weight": 3},
    ],
)
def test_xgboosts_file_keeps_the_objective(params, suffix, tmp_path):
    booster = train_xgb(params, LABELS)
    booster.save_model(tmp_path / f"m{suffix}")
    resumed = train_xgb({}, LABELS, xgb_model=tmp_path / f"m{suffix}")
    assert_close(resumed.inplace_predict(X), train_xgb(params, LABELS, xgb_model=booster).inplace_predict(X))
    opened = xgboost.Booster(XGB, model_file=resumed.save_raw())
    assert_close(opened.inplace_predict(X), resumed.inplace_predict(X))
    ours, theirs = (json.loads(model.save_config()) for model in (opened, train_xgb(params, LABELS, xgboost)))
    assert ours["learner"]["objective"] == theirs["learner"]["objective"]


def test_lightgbms_file_keeps_alpha_the_names_and_the_counts(tmp_path):
    train_lgb({"objective": "quantile", "alpha": 0.3}, data=FRAME).save_model(tmp_path / "m.txt")
    assert "[alpha: 0.3]" in lgb.Booster(model_file=tmp_path / "m.txt").model_to_string()
    assert '"b b"' in sw.load(tmp_path / "m.txt").to_sql("t")
    for params in ({}, {"max_depth": 2}, {"num_leaves": 2}):
        boosters = [train_lgb({"objective": "binary"} | params, LABELS, module) for module in (lgb, lightgbm)]
        ours, theirs = (
            [sorted(line.split()) for line in re.findall(r"_count=(.*)", booster.model_to_string())]
            for booster in boosters
        )
        assert ours == theirs
        assert_close(*(booster.predict(X, pred_contrib=True) for booster in boosters), 2e-3)


def test_intervals_go_only_to_our_format(tmp_path):
    frame = FRAME.assign(a=pd.cut(Y, 4))
    booster = train_lgb({}, data=frame)
    with pytest.raises(ValueError, match=r"column 'a'.*\.sw"):
        booster.save_model(tmp_path / "m.txt")
    booster.save_model(tmp_path / "m.sw")
    assert_close(lgb.Booster(model_file=tmp_path / "m.sw").predict(frame), booster.predict(frame))
    assert booster.predict(frame).std() > 0.3


def test_xgboosts_cv_shuffles_whole_queries():
    ours, theirs = (
        module.cv(XGB, module.DMatrix(X, Y, group=[10] * 60), 2, seed=4) for module in (xgb, xgboost)
    )
    pd.testing.assert_frame_equal(ours, theirs, atol=2e-3)


SOFTPROB = {"objective": "multi:softprob", "num_class": 3}
MULTICLASS = {"objective": "multiclass", "num_class": 3}


def eval_xgb(params, y):
    return train_xgb(params, y).eval(xgb.DMatrix(X, y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eval_xgb(SOFTPROB | {"eval_metric": "logloss"}, GRADES), "'logloss', with 3 classes"),
        (lambda: eval_xgb(SOFTPROB | {"eval_metric": "error"}, GRADES), "'error', with 3 classes"),
        (lambda: eval_xgb({"eval_metric": "merror"}, LABELS), "needs a multiclass objective"),
        (
            lambda: train_lgb(
                MULTICLASS | {"metric": "binary_error"}, GRADES, valid_sets=lgb.Dataset(X, GRADES)
            ),
            "'binary_error', with 3 classes",
        ),
        (lambda: lgb.LGBMClassifier(objective="binary").fit(X, GRADES), "'binary', with 3 classes"),
        (lambda: train_lgb({"num_class": 3}), "'regression', with 3 classes"),
        (lambda: train_xgb({"objective": "binary:logistic", "num_class": 3}, LABELS), "with 3 classes"),
        (lambda: train_xgb({"objective": "binary:logistic", "base_score": 3}, LABELS), "base_score=3"),
        (lambda: train_xgb({"objective": "count:poisson", "base_score": 0}, LABELS), "base_score=0"),
        (lambda: train_xgb({"scale_pos_weight": -1}), "scale_pos_weight=-1"),
        (lambda: train_xgb({"max_bin": 0}), "max_bin=0"),
        (lambda: train_xgb({"max_depth": -3}), "max_depth=-3"),
        (lambda: train_lgb({"objective": "huber", "alpha": -1}), "alpha=-1"),
        (lambda: train_lgb({"objective": "fair", "fair_c": 0}), "fair_c=0"),
        (lambda: train_lgb({"num_leaves": 0}), "num_leaves=0"),
        (lambda: lgb.LGBMRegressor(subsample_for_bin=9).fit(X, Y), "subsample_for_bin"),
        (lambda: train_lgb({}).add_valid(lgb.Dataset(X, Y), "late"), "keep_training_booster"),
        (lambda: train_lgb({}).predict(X, start_iteration=5), "start_iteration must be below"),
        (lambda: train_xgb({}).inplace_predict(X, predict_type="margins"), "predict_type"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_original_libraries_callbacks_are_refused():
    with pytest.raises(TypeError, match=r"stagewise\.compat\.lightgbm\.callback"):
        train_lgb({}, callbacks=[lightgbm.early_stopping(2)])
    with pytest.raises(TypeError, match=r"stagewise\.compat\.xgboost\.callback"):
        train_xgb({}, callbacks=[xgboost.callback.EarlyStopping(rounds=2)])


def test_a_positive_weight_is_used_as_in_xgboost_or_warned_of():
    params = {"objective": "reg:gamma", "scale_pos_weight": 9, "base_score": 1}
    assert_close(
        *(train_xgb(params, LABELS + 1, module).inplace_predict(X) for module in (xgb, xgboost)), 2e-3
    )
    with pytest.warns(UserWarning, match="scale_pos_weight is not used"):
        train_xgb({"objective": "count:poisson", "scale_pos_weight": 9}, LABELS)
    with pytest.warns(UserWarning, match="is_unbalance is not used"):
        train_lgb(MULTICLASS | {"is_unbalance": True}, GRADES)


def test_valid_spellings_are_taken():
    params = {
        "boosting": "GBDT",
        "objective": "Regression",
        "metric": "L1",
        "interaction_constraints": "[1,2]",
    }
    assert_close(*(train_lgb(params, Y, module).predict(X) for module in (lgb, lightgbm)), 2e-3)
    with xgb.config_context(verbosity=0):
        assert xgb.get_config() == xgboost.get_config() | {"verbosity": 0, "nthread": 0}
        xgb.XGBClassifier(eval_metric="logloss", **SMALL).fit(X, GRADES)  # which is never measured
    assert xgb.get_config()["verbosity"] == 1
