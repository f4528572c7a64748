"""`stagewise.compat.lightgbm` against LightGBM. With few distinct values, both must grow the same trees."""

import pickle

import lightgbm
import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.base import clone

import stagewise.compat.lightgbm as lgb
from stagewise.compat.settings import main_name, with_main_names
from tables import labels_from, mixed, numbers

X, Y = numbers(3000, levels=20)
Y = Y + np.random.default_rng(1).normal(size=len(Y))
LABELS = (Y > 3) * 1
GRADES = labels_from(Y, 3)
COUNTS = np.random.default_rng(2).poisson(np.exp(Y / 4))
WEIGHTS = np.random.default_rng(3).uniform(2, 5, len(Y))
BASE = {"num_leaves": 6, "num_threads": 1, "verbose": -1}
FRAME, AMOUNTS = mixed(1500)
CODES = np.arange(len(FRAME)) % 5
AMOUNTS = AMOUNTS + 2 * (CODES == 0) - 3 * (CODES == 3)
FRAME = FRAME.assign(**{"floor code": CODES - 1, "size": pd.Categorical(CODES * 10 % 7)})
FRAME = FRAME.astype({"shop": "category", "street": "category"})


def both(params, y, rounds=5, data=X, **rows):
    return [
        module.train(BASE | params, module.Dataset(data, y, **rows), rounds) for module in (lgb, lightgbm)
    ]


def assert_close(ours, theirs, tolerance=2e-3):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"metric": "l1,rmse,mape,r2"}, Y),
        # Stumps: under a penalty, LightGBM never again tries a feature that had no gain in a node's parent.
        ({"lambda_l2": 50, "lambda_l1": 20, "boost_from_average": False, "num_leaves": 2}, Y),
        ({"min_gain_to_split": 8000, "num_leaves": 2}, Y),
        ({"max_delta_step": 1.5, "max_depth": 2}, Y),
        ({"min_data_in_leaf": 700}, Y),
        ({"monotone_constraints": [0, -1, 0, 0], "interaction_constraints": [[0, 1], [2]]}, Y),
        ({"bagging_fraction": 0.5}, Y),
        ({"objective": "huber", "alpha": 2}, Y),
        ({"objective": "fair", "fair_c": 5}, Y),
        ({"objective": "binary", "metric": ["auc", "binary_error", "average_precision", "binary"]}, LABELS),
        ({"objective": "binary", "is_unbalance": True}, LABELS),
        ({"objective": "binary", "scale_pos_weight": 3}, 2 * LABELS - 1),
        ({"objective": "xentropy"}, scipy.special.expit(Y - 2)),
        ({"objective": "multiclass", "num_class": 3, "metric": ["multi_error", "multi_logloss"]}, GRADES),
        ({"objective": "multiclass", "num_class": 2}, LABELS),
        ({"objective": "poisson"}, COUNTS),
        ({"objective": "tweedie", "tweedie_variance_power": 1.3}, COUNTS),
        ({"objective": "gamma", "metric": ["gamma", "gamma_deviance"]}, COUNTS + 1),
    ],
)
def test_the_same_model_and_history(params, y, weight):
    boosters = []
    histories = []
    for module in (lgb, lightgbm):
        training = module.Dataset(X, y, weight=weight)
        sets = [training, training.create_valid(X[:999], y[:999], weight=WEIGHTS[:999])]
        histories.append(history := {})
        boosters.append(
            module.train(BASE | params, training, 4, sets, callbacks=[module.record_evaluation(history)])
        )
    ours, theirs = boosters
    assert_close(ours.predict(X), theirs.predict(X))
    assert_close(ours.predict(X, raw_score=True), theirs.predict(X, raw_score=True))
    np.testing.assert_array_equal(ours.feature_importance(), theirs.feature_importance())
    assert_close(ours.feature_importance("gain"), theirs.feature_importance("gain"))
    for name, by_metric in histories[1].items():
        assert list(histories[0][name]) == list(by_metric)
        np.testing.assert_allclose(list(histories[0][name].values()), list(by_metric.values()), rtol=2e-3)


@pytest.mark.parametrize(("params", "y"), [({}, Y), ({"objective": "multiclass", "num_class": 3}, GRADES)])
def test_each_kind_of_prediction(params, y):
    ours, theirs = both(params, y)
    for rounds in ({"num_iteration": 2}, {"start_iteration": 2}, {"start_iteration": 1, "num_iteration": 99}):
        assert_close(ours.predict(X, **rounds), theirs.predict(X, **rounds))
    our_leaves, their_leaves = (booster.predict(X, pred_leaf=True) for booster in (ours, theirs))
    assert set(our_leaves[:, -1]) == set(their_leaves[:, -1])
    assert len(set(zip(our_leaves[:, -1], their_leaves[:, -1], strict=True))) == 6
    contributions = ours.predict(X, pred_contrib=True)
    assert_close(contributions, theirs.predict(X, pred_contrib=True), 0.1 if params else 2e-3)
    totals = contributions.reshape(len(X), -1, 5).sum(axis=2)
    np.testing.assert_allclose(totals.squeeze(), ours.predict(X, raw_score=True))


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("params", [{"objective": "l1"}, {"objective": "quantile", "alpha": 0.8}])
def test_leaves_are_refitted_to_quantiles(params, weight):
    ours, theirs = both(params | {"lambda_l2": 40, "num_leaves": 2}, 10 * Y, rounds=9, weight=weight)
    assert np.abs(ours.predict(X) - theirs.predict(X)).max() < 0.1  # LightGBM interpolates between two rows
    assert_close(ours.feature_importance("gain"), theirs.feature_importance("gain"), 0.02)


def test_the_percentage_error_of_large_labels_is_no_worse():
    y = 1e6 * np.exp(Y / 4)
    ours, theirs = (
        np.abs(booster.predict(X) / y - 1).mean() for booster in both({"objective": "mape"}, y, 60)
    )
    assert ours <= theirs


def test_an_init_score_is_not_in_the_predictions():
    ours, theirs = both({"objective": "multiclass", "num_class": 3}, GRADES, init_score=X[:, :3].T.ravel())
    assert_close(ours.predict(X, raw_score=True), theirs.predict(X, raw_score=True))


def test_a_sample_of_rows_lasts_for_bagging_freq_rounds():
    booster = lgb.train({"bagging_fraction": 0.5, "bagging_freq": 3}, lgb.Dataset(X, Y), 6)
    forest = booster.to_stagewise().model_.terms
    covers = forest.nodes["weight"][forest.tree_starts[:-1]].round()
    assert len(set(covers[:3])) == len(set(covers[3:])) == 1 < len(set(covers))


def test_early_stopping_with_a_custom_objective_and_metric(capsys):
    def derivatives(scores, data):
        return scores - data.get_label(), np.ones(len(scores))

    def closeness(scores, data):
        return "closeness", -np.abs(scores - data.get_label()).mean(), True

    results = []
    for module in (lgb, lightgbm):
        training = module.Dataset(X[:2000], Y[:2000])
        sets = [module.Dataset(X[2000:], Y[2000:]), training]
        callbacks = [module.early_stopping(3, verbose=False), module.log_evaluation(4)]
        callbacks.append(module.reset_parameter(learning_rate=lambda number: 0.9 / (1 + number / 50)))
        params = BASE | {"objective": derivatives, "metric": "l2"}
        booster = module.train(params, training, 99, sets, ["held", "seen"], closeness, callbacks=callbacks)
        lines = [line.split(":")[0] for line in capsys.readouterr().out.splitlines()]
        scores = pd.DataFrame(booster.best_score).round(3).to_dict()
        results.append((booster.best_iteration, booster.num_trees(), scores, lines))
    assert results[0] == results[1]
    assert 2 < results[0][0] < 50


@pytest.mark.parametrize("stratified", [False, True])
def test_cv_has_the_same_folds(stratified):
    params = BASE | {"objective": "binary", "learning_rate": 0.8, "early_stopping_round": 2, "num_leaves": 4}
    options = {"nfold": 4, "stratified": stratified, "seed": 3, "eval_train_metric": True}
    ours, theirs = (module.cv(params, module.Dataset(X, LABELS), 30, **options) for module in (lgb, lightgbm))
    pd.testing.assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(theirs), atol=5e-4)
    assert len(ours["valid binary_logloss-mean"]) < 30


def test_ranking_metrics():
    rng = np.random.default_rng(0)
    results = []
    start = rng.normal(size=len(X))  # so that no scores tie
    for module in (lgb, lightgbm):
        rows = module.Dataset(X, GRADES, group=[15] * 200, init_score=start)
        params = BASE | {"objective": "lambdarank", "metric": ["ndcg", "map"], "eval_at": [3, 10]}
        results.append(pd.DataFrame(module.train(params, rows, 3, [rows]).best_score))
    pd.testing.assert_frame_equal(*results, atol=5e-3)


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"num_leaves": 20}, AMOUNTS),
        ({"objective": "binary"}, labels_from(AMOUNTS, 2)),
        ({"objective": "multiclass", "num_class": 3}, labels_from(AMOUNTS, 3)),
        ({"objective": "multiclass", "num_class": 2}, labels_from(AMOUNTS, 2)),
        ({"objective": "tweedie"}, np.abs(AMOUNTS)),
        ({"min_gain_to_split": 1e9}, AMOUNTS),
    ],
)
def test_lightgbm_opens_our_files(params, y, tmp_path):
    rows = lgb.Dataset(FRAME, y, categorical_feature=["shop", "street", "size", "floor code"])
    ours = lgb.train(BASE | params, rows, 8)
    new = FRAME.assign(
        shop=FRAME["shop"].cat.rename_categories({"u": "new"}), **{"floor code": CODES * 2 - 1}
    )
    ours.save_model(tmp_path / "m.txt").save_model(tmp_path / "m.sw")
    theirs = lightgbm.Booster(model_file=tmp_path / "m.txt")
    reloaded = [lgb.Booster(model_file=tmp_path / name) for name in ("m.txt", "m.sw")]
    again = lightgbm.Booster(model_str=reloaded[0].model_to_string())
    for loaded in (theirs, again, *reloaded, pickle.loads(pickle.dumps(ours))):
        assert_close(loaded.predict(new, num_threads=1), ours.predict(new), 1e-9)
    assert_close(
        theirs.predict(new, pred_contrib=True, num_threads=1), ours.predict(new, pred_contrib=True), 1e-5
    )
    assert theirs.feature_name() == ours.feature_name()


def test_training_goes_on_from_either_makers_model(tmp_path):
    whole, _ = both({"objective": "binary"}, LABELS, rounds=6)
    for half in both({"objective": "binary"}, LABELS, rounds=3):
        half.save_model(tmp_path / "half.txt")
        resumed = lgb.train(
            BASE | {"objective": "binary"}, lgb.Dataset(X, LABELS), 3, init_model=tmp_path / "half.txt"
        )
        assert_close(resumed.predict(X), whole.predict(X))
        assert resumed.current_iteration() == 6


@pytest.mark.filterwarnings("ignore:.*eval_set.*")
@pytest.mark.parametrize(
    ("name", "y", "settings"),
    [
        ("LGBMRegressor", Y, {}),
        ("LGBMRegressor", Y, {"objective": lambda y, scores: (scores - y, np.ones(len(y)))}),
        ("LGBMClassifier", np.where(LABELS, "yes", "no"), {"class_weight": {"yes": 2, "no": 1}}),
        ("LGBMClassifier", GRADES * 5, {"class_weight": "balanced"}),
    ],
)
def test_the_scikit_learn_classes(name, y, settings):
    frame = pd.DataFrame(X, columns=["a a", "b", "c", "d"])
    metric = (
        "error"
        if name == "LGBMClassifier"
        else ["mae", lambda y, values: ("bias", abs(np.mean(y - values)), False)]
    )
    models = []
    for module in (lgb, lightgbm):
        model = clone(
            getattr(module, name)(n_estimators=5, **BASE, **settings).set_params(min_data_in_leaf=90)
        )
        models.append(
            model.fit(frame[:2000], y[:2000], eval_set=[(frame[2000:], y[2000:])], eval_metric=metric)
        )
    ours, theirs = models
    assert ours.get_params() == theirs.get_params()
    assert ours.feature_name_ == theirs.feature_name_
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(model.evals_result_["valid_0"]) for model in models), atol=2e-3
    )
    np.testing.assert_array_equal(ours.feature_importances_, theirs.feature_importances_)
    if name == "LGBMClassifier":
        np.testing.assert_array_equal(ours.predict(frame), theirs.predict(frame))
    assert_close(*(getattr(model, "predict_proba", model.predict)(frame) for model in models))
    np.testing.assert_array_equal(ours.predict(frame.iloc[:, ::-1]), ours.predict(X))
    assert len(lgb.plot_metric(ours).lines[0].get_ydata()) == 5
    assert (
        sum(bar.get_width() for bar in lgb.plot_importance(ours).patches) == ours.feature_importances_.sum()
    )
    matplotlib.pyplot.close("all")


def test_all_that_cannot_be_honoured_is_in_one_error():
    params = {
        "boosting": "dart",
        "linear_tree": True,
        "objective": "rank_xendcg",
        "metric": "auc_mu",
        "seed": 1,
    }
    with pytest.raises(ValueError, match="cannot honour") as caught:
        lgb.train(params, lgb.Dataset(X, Y))
    assert [name for name in params if f"{name}=" not in str(caught.value)] == ["seed"]


@pytest.mark.filterwarnings("ignore:.*is unknown")
def test_each_name_stands_for_what_it_does_in_lightgbm():
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    known = {main: names for main, names in aliases.items() if with_main_names("lightgbm", {main: 1})}
    assert len(known) > 90
    for main, names in known.items():
        assert {main_name("lightgbm", name) for name in names} == {main}


def test_their_defaults_are_all_accepted():
    text = both({}, Y, rounds=1)[1].model_to_string()
    settings = dict(line[1:-1].split(": ") for line in text.splitlines() if line.startswith("["))
    with pytest.warns(UserWarning, match="is unknown"):  # those for its command, and for its cluster
        booster = lgb.train({name: value for name, value in settings.items() if value}, lgb.Dataset(X, Y))
    assert_close(booster.predict(X), lightgbm.Booster(model_str=text).predict(X))
