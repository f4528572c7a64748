"""`stagewise.compat.xgboost` against XGBoost. With few distinct values, both must grow the same trees."""

import inspect
import pickle
import re

import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest
import scipy
import xgboost
from packaging.version import Version
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error

import stagewise.compat.xgboost as xgb
from stagewise.data import binning
from tables import labels_from, mixed, numbers

X, Y = numbers(3000, levels=20)
Y = Y + np.random.default_rng(1).normal(size=len(Y))
LABELS = labels_from(Y, 2)
GRADES = labels_from(Y, 3)
COUNTS = np.random.default_rng(2).poisson(np.exp(Y / 4))
WEIGHTS = np.random.default_rng(3).uniform(2, 5, len(Y))
BASE = {"max_depth": 3, "nthread": 1, "min_child_weight": 20}
FRAME, AMOUNTS = mixed(1500)
FRAME = FRAME.drop(columns="street").astype({"shop": "category"})


def both(params, y, rounds=5, data=X, train=None, **rows):
    """Each module, with its booster and its training matrix."""
    for module in (xgb, xgboost):
        matrix = module.DMatrix(data, y, **rows)
        yield module.train(BASE | params, matrix, rounds, **(train or {})), matrix


def assert_close(ours, theirs, tolerance=2e-3):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({}, Y),
        ({"lambda": 50, "alpha": 20, "gamma": 100, "base_score": 1.0}, Y),
        ({"max_delta_step": 0.8}, Y),
        ({"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0}, Y),
        ({"monotone_constraints": "(0,-1)", "interaction_constraints": "[[0,1],[2,3]]"}, Y),
        ({}, np.column_stack([Y, Y**2])),
        ({"objective": "binary:logistic"}, LABELS),
        ({"objective": "binary:logistic", "scale_pos_weight": 3, "base_score": 0.4}, LABELS),
        ({"objective": "binary:logitraw", "base_score": 0.4}, LABELS),
        ({"objective": "reg:logistic"}, scipy.special.expit(Y - 2)),
        ({"objective": "multi:softprob", "num_class": 3, "gamma": 5}, GRADES),
        ({"objective": "multi:softprob", "num_class": 2}, LABELS),
        ({"objective": "count:poisson"}, COUNTS),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1.3}, COUNTS),
        ({"objective": "reg:gamma"}, COUNTS + 1),
        ({"objective": "reg:absoluteerror", "lambda": 30}, Y),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.8, "base_score": 3}, Y),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9], "base_score": 3}, Y),
        ({"objective": "reg:squaredlogerror", "base_score": 2}, COUNTS),
        ({"objective": "reg:pseudohubererror", "huber_slope": 3, "base_score": 2}, Y),
    ],
)
def test_the_same_model_and_default_metric(params, y, weight):
    is_smoothed = params.get("objective") in ("reg:absoluteerror", "reg:quantileerror")
    if is_smoothed and Version(xgboost.__version__) < Version("3.4"):
        pytest.skip("We follow XGBoost 3.4's steps for this objective, and 3.2 takes others.")
    (ours, our_rows), (theirs, their_rows) = both(params, y, weight=weight)
    assert_close(ours.predict(our_rows), theirs.predict(their_rows))
    assert_close(ours.predict(our_rows, output_margin=True), theirs.predict(their_rows, output_margin=True))
    our_name, our_score = ours.eval(our_rows).split(":")
    their_name, their_score = theirs.eval(their_rows).split(":")
    assert our_name == their_name
    if params.get("objective") != "binary:logitraw":  # where XGBoost takes the margins for probabilities
        assert float(our_score) == pytest.approx(float(their_score), rel=1e-3)
    for kind in ("weight", "gain", "cover", "total_gain", "total_cover"):
        assert ours.get_score(importance_type=kind) == pytest.approx(
            theirs.get_score(importance_type=kind), rel=5e-3
        )


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"eval_metric": ["mae", "rmse", "mphe", "rmsle", "mape"]}, COUNTS + 1),
        ({"objective": "binary:logistic", "eval_metric": ["logloss", "error", "error@0.7", "auc"]}, LABELS),
        ({"objective": "binary:logistic", "scale_pos_weight": 4, "base_score": 0.5}, LABELS),
        (
            {"objective": "multi:softprob", "num_class": 3, "eval_metric": ["merror", "mlogloss", "auc"]},
            GRADES,
        ),
        ({"objective": "reg:gamma", "eval_metric": ["gamma-nloglik", "gamma-deviance"]}, COUNTS + 1),
    ],
)
def test_the_same_history(params, y):
    histories = []
    for module in (xgb, xgboost):
        training = module.DMatrix(X[:2000], y[:2000], weight=WEIGHTS[:2000])
        evals = [(training, "train"), (module.DMatrix(X[2000:], y[2000:], weight=WEIGHTS[2000:]), "valid")]
        histories.append(history := {})
        module.train(BASE | params, training, 4, evals=evals, evals_result=history, verbose_eval=False)
    ours, theirs = histories
    for name, by_metric in theirs.items():
        assert list(ours[name]) == list(by_metric)
        np.testing.assert_allclose(list(ours[name].values()), list(by_metric.values()), rtol=2e-3)


def test_absent_entries_and_the_missing_marker_are_missing():
    zeroed = np.where(np.random.default_rng(0).random(X.shape) < 0.3, 0, X + 2)
    sparse = scipy.sparse.csr_matrix(zeroed)
    y = Y + 3 * (zeroed[:, 2] == 0) + zeroed[:, 2]
    (ours, our_rows), (theirs, their_rows) = both({}, y, data=sparse)
    assert_close(ours.predict(our_rows), theirs.predict(their_rows))
    for data in (zeroed, pd.DataFrame(zeroed)):
        (marked, rows), _ = both({}, y, data=data, missing=0)
        assert_close(marked.predict(rows), theirs.predict(their_rows))


def test_a_base_margin_replaces_the_base_score():
    margins = X[:, 2] / 2
    (ours, our_rows), (theirs, their_rows) = both(
        {"objective": "count:poisson", "base_score": 2}, COUNTS, base_margin=margins
    )
    assert_close(ours.predict(our_rows), theirs.predict(their_rows))
    assert_close(ours.inplace_predict(X), theirs.inplace_predict(X))
    assert_close(
        ours.inplace_predict(X, base_margin=-margins), theirs.inplace_predict(X, base_margin=-margins)
    )
    assert_close(ours.predict(our_rows, pred_contribs=True), theirs.predict(their_rows, pred_contribs=True))


@pytest.mark.parametrize(("params", "y"), [({}, Y), ({"objective": "multi:softmax", "num_class": 3}, GRADES)])
@pytest.mark.parametrize(
    "options",
    [{}, {"iteration_range": (1, 3)}, {"pred_contribs": True}, {"strict_shape": True}, {"pred_leaf": True}],
)
def test_each_kind_of_prediction(params, y, options):
    (ours, our_rows), (theirs, their_rows) = both(params, y)
    assert_close(ours.predict(our_rows, **options), theirs.predict(their_rows, **options))


def test_a_custom_objective_and_metric():
    def derivatives(margins, data):
        probabilities = scipy.special.softmax(margins, axis=1)
        return probabilities - np.eye(3)[data.get_label().astype(int)], probabilities * (1 - probabilities)

    def spread(margins, _):
        return "spread", float(margins.std())

    results = []
    for module in (xgb, xgboost):
        rows = module.DMatrix(X, GRADES, weight=WEIGHTS)
        options = {"evals": [(rows, "train")], "evals_result": (history := {}), "verbose_eval": False}
        booster = module.train(
            BASE | {"num_class": 3}, rows, 3, obj=derivatives, custom_metric=spread, **options
        )
        results.append((booster.predict(rows, output_margin=True), np.array(history["train"]["spread"])))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def test_early_stopping_and_the_callbacks(capsys):
    results = []
    for module in (xgb, xgboost):
        callbacks = [
            module.callback.LearningRateScheduler(lambda epoch: 0.9 / (1 + epoch / 50)),
            module.callback.EarlyStopping(
                rounds=3, metric_name="mae", data_name="valid", save_best=True, min_delta=1e-3
            ),
        ]
        training = module.DMatrix(X[:2000], Y[:2000])
        evals = [(module.DMatrix(X[2000:], Y[2000:]), "valid"), (training, "train")]
        params = BASE | {"eval_metric": ["mae", "rmse"]}
        booster = module.train(params, training, 99, evals=evals, callbacks=callbacks, verbose_eval=2)
        labels = [line.split(":")[0] for line in capsys.readouterr().out.splitlines()]
        results.append(
            (booster.best_iteration, booster.num_boosted_rounds(), round(booster.best_score, 3), labels)
        )
    assert results[0] == results[1]
    assert 2 < results[0][0] < 50


@pytest.mark.parametrize("stratified", [False, True])
def test_cv_has_the_same_folds(stratified):
    params = BASE | {"objective": "binary:logistic", "eta": 1}
    options = {
        "nfold": 4,
        "stratified": stratified,
        "metrics": ["auc", "logloss"],
        "early_stopping_rounds": 2,
        "seed": 3,
    }
    ours, theirs = (module.cv(params, module.DMatrix(X, LABELS), 30, **options) for module in (xgb, xgboost))
    pd.testing.assert_frame_equal(ours, theirs, atol=5e-4)
    assert len(ours) < 30


def test_a_matrix_is_binned_once(monkeypatch):
    learnt = []
    learn = binning.Binning.learn
    monkeypatch.setattr(binning.Binning, "learn", lambda *arguments: learnt.append(1) or learn(*arguments))
    rows = xgb.DMatrix(X, Y)
    first = xgb.train({"max_depth": 2}, rows, 2)
    xgb.train({"max_depth": 4, "subsample": 0.5}, rows, 2)
    xgb.cv({}, rows, 2)
    assert len(learnt) == 1
    coarse = xgb.train({"max_depth": 2, "max_bin": 3}, rows, 2)
    assert len(learnt) == 2
    assert not np.allclose(coarse.predict(rows), first.predict(rows))


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({}, AMOUNTS),
        ({"objective": "binary:logitraw"}, labels_from(AMOUNTS, 2)),
        ({"objective": "multi:softmax", "num_class": 3}, labels_from(AMOUNTS, 3)),
        ({"objective": "multi:softprob", "num_class": 2}, labels_from(AMOUNTS, 2)),
        ({"objective": "reg:tweedie"}, np.abs(AMOUNTS)),
    ],
)
def test_each_opens_the_others_files(params, y, tmp_path):
    (ours, our_rows), (theirs, their_rows) = both(params, y, data=FRAME, enable_categorical=True)
    for name, booster, rows in (
        ("ours.json", ours, our_rows),
        ("ours.sw", ours, our_rows),
        ("theirs.json", theirs, their_rows),
    ):
        booster.set_attr(best_iteration="2", note="kept")
        booster.save_model(tmp_path / name)
        for module, other_rows in [(xgb, our_rows), (xgboost, their_rows)][: 1 + name.endswith("json")]:
            loaded = module.Booster(model_file=tmp_path / name)
            assert_close(loaded.predict(other_rows), booster.predict(rows), 1e-5)
            assert (loaded.best_iteration, loaded.attr("note"), loaded.num_boosted_rounds()) == (2, "kept", 5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(our_rows), ours.predict(our_rows))


def test_training_goes_on_from_either_makers_model(tmp_path):
    (whole, rows), _ = both({}, Y, rounds=6)
    for half, _ in both({}, Y, rounds=3):
        half.save_model(tmp_path / "half.json")
        resumed = xgb.train(BASE, rows, 3, xgb_model=tmp_path / "half.json")
        assert_close(resumed.predict(rows), whole.predict(rows))
        assert resumed.get_score(importance_type="gain") == pytest.approx(
            whole.get_score(importance_type="gain"), 1e-2
        )


def test_the_trees_as_text_and_as_a_table():
    (ours, _), (theirs, _) = both({"max_depth": 2}, Y, rounds=2, feature_names=list("abcd"))
    columns = ["ID", "Feature", "Yes", "No", "Gain", "Cover"]
    pd.testing.assert_frame_equal(
        ours.trees_to_dataframe()[columns], theirs.trees_to_dataframe()[columns], rtol=1e-3, check_dtype=False
    )
    our_text, their_text = (
        re.sub(r"(<|leaf=|missing=)[-\d.e]+", "", booster.get_dump()[0]) for booster in (ours, theirs)
    )
    assert our_text == their_text
    axes = xgb.plot_importance(ours, max_num_features=2)
    assert [bar.get_width() for bar in axes.patches] == sorted(theirs.get_fscore().values())[-2:]
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize(
    ("name", "y"), [("XGBRegressor", Y), ("XGBClassifier", LABELS), ("XGBClassifier", GRADES)]
)
def test_the_scikit_learn_classes(name, y):
    frame = pd.DataFrame(X, columns=list("abcd"))
    models = []
    for module in (xgb, xgboost):
        model = getattr(module, name)(
            max_depth=3, early_stopping_rounds=2, eta=0.9, min_child_weight=20, n_jobs=1
        )
        model = clone(model.set_params(min_split_loss=1))
        models.append(model.fit(frame[:2000], y[:2000], eval_set=[(frame[2000:], y[2000:])], verbose=False))
    ours, theirs = models
    assert ours.get_params().keys() == theirs.get_params().keys()
    assert ours.best_iteration == theirs.best_iteration < 90
    assert list(ours.feature_names_in_) == list("abcd")
    for method in {"predict", "predict_proba", "apply"} & set(dir(theirs)):
        assert_close(getattr(ours, method)(frame), getattr(theirs, method)(frame))
    assert_close(ours.feature_importances_, theirs.feature_importances_)
    np.testing.assert_array_equal(ours.predict(frame[list("dcba")]), ours.predict(X))
    np.testing.assert_allclose(ours.to_stagewise().predict(frame), ours.predict(frame), rtol=1e-6)


def test_functions_in_the_scikit_learn_classes():
    def squared_error(y, scores, sample_weight):
        return (scores - y) * sample_weight, sample_weight

    settings = {
        "objective": squared_error,
        "eval_metric": mean_absolute_error,
        "n_estimators": 3,
        "max_depth": 3,
    }
    ours, theirs = (
        module.XGBRegressor(**settings, n_jobs=1).fit(
            X, Y, sample_weight=WEIGHTS, eval_set=[(X, Y)], verbose=False
        )
        for module in (xgb, xgboost)
    )
    assert_close(*(pd.DataFrame(model.evals_result()["validation_0"]).to_numpy() for model in (ours, theirs)))


def test_all_that_cannot_be_honoured_is_in_one_error():
    params = {
        "booster": "dart",
        "tree_method": "exact",
        "objective": "survival:cox",
        "eval_metric": "pre@3",
        "eta": 1,
    }
    with pytest.raises(ValueError, match="cannot honour") as caught:
        xgb.train(params, xgb.DMatrix(X, Y))
    assert [name for name in params if f"{name}=" not in str(caught.value)] == ["eta"]
    with pytest.warns(UserWarning, match="'max_dept' is unknown.*Did you mean 'max_depth'"):
        xgb.train({"max_dept": 3}, xgb.DMatrix(X, Y), 1)


@pytest.mark.filterwarnings("error")
def test_every_parameter_of_their_classes_is_known():
    names = inspect.signature(xgboost.XGBModel).parameters
    assert list(inspect.signature(xgb.XGBModel).parameters) == list(names)
    defaults = {
        "booster": "gbtree",
        "tree_method": "hist",
        "device": "cpu",
        "verbosity": 0,
        "num_parallel_tree": 1,
    }
    assert xgb.XGBRegressor(n_estimators=1, validate_parameters=True, **defaults).fit(X, Y).score(X, Y) > 0.2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xgb.train({"eta": -1}, xgb.DMatrix(X, Y)), "eta must be"),
        (lambda: xgb.train({"objective": "multi:softmax"}, xgb.DMatrix(X, GRADES)), "needs num_class"),
        (lambda: xgb.train({"num_class": 2}, xgb.DMatrix(X, GRADES)), "from 0 to 1"),
        (lambda: xgb.train({"objective": "binary:logistic"}, xgb.DMatrix(X, Y)), "labels from 0 to 1"),
        (lambda: xgb.train({"objective": "rank:ndcg"}, xgb.DMatrix(X, GRADES)), "each row's query"),
        (lambda: xgb.train({}, xgb.DMatrix(X)), "has no label"),
        (lambda: xgb.train({}, xgb.DMatrix(X, Y), obj=lambda *_: (Y * np.nan, Y)), "hold NaN"),
        (lambda: xgb.train({}, xgb.DMatrix(X, Y), early_stopping_rounds=2), "needs an evaluation set"),
        (lambda: xgb.DMatrix(X, Y[:5]), "label has 5 values"),
        (lambda: xgb.DMatrix(X, Y, feature_weights=[1, 2, 3, 4]), "feature_weights"),
        (lambda: xgb.XGBClassifier().fit(X, GRADES + 1), "must be 0, 1 and so on"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
