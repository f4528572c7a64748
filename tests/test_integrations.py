"""Optuna, MLflow and scikit-learn's scorers, each the real package."""

import mlflow
import numpy as np
import optuna
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import stagewise as sw
import stagewise.compat.lightgbm as lgb
import stagewise.compat.xgboost as xgb
from stagewise.integrations.mlflow import load_model, log_model
from stagewise.integrations.optuna import PruningCallback
from tables import HASTY, labels_from, mixed

FRAME, Y = mixed(1200)
LABELS = labels_from(Y, 2)
VALIDATION = {"X_val": FRAME[900:], "y_val": LABELS[900:]}


def test_optuna_hears_the_chosen_metric_and_prunes():
    histories = []

    def objective(trial):
        callbacks = [PruningCallback(trial, "auc")]
        depth = trial.suggest_int("max_depth", 1, 6)
        model = sw.BoostClassifier(
            n_estimators=8, max_depth=depth, eval_metric=["auc", "error"], callbacks=callbacks
        )
        histories.append(clone(model).fit(FRAME[:900], LABELS[:900], **VALIDATION).history_["auc"])
        return histories[-1][-1]

    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=3))
    for depth in (5, 1):
        study.enqueue_trial({"max_depth": depth})
    study.optimize(objective, n_trials=2)
    complete, pruned = study.trials
    assert list(complete.intermediate_values.values()) == histories[0]
    assert (pruned.state, pruned.last_step) == (optuna.trial.TrialState.PRUNED, 3)


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_automatic_fit_reports_its_first_booster():
    study = optuna.create_study()
    rounds = []
    sw.BoostRegressor(**HASTY, callbacks=[PruningCallback(study.ask()), rounds.append]).fit(FRAME, Y)
    reported = list(study.trials[0].intermediate_values.values())
    assert reported == [latest.validation_loss for latest in rounds[: len(reported)]]
    assert rounds[len(reported)].number == 1


@pytest.mark.parametrize(
    ("metric", "rows", "message"),
    [(None, VALIDATION, "direction='maximize'"), ("f1", VALIDATION, "no metric 'f1'"), (None, {}, "X_val")],
)
def test_a_study_that_could_not_work_is_refused(metric, rows, message):
    callback = PruningCallback(optuna.create_study().ask(), metric)
    with pytest.raises(ValueError, match=message):
        sw.BoostClassifier(n_estimators=2, eval_metric="auc", callbacks=[callback]).fit(FRAME, LABELS, **rows)


def test_each_fit_of_a_trial_is_reported():
    study = optuna.create_study()
    model = sw.BoostClassifier(n_estimators=3, callbacks=[PruningCallback(study.ask())])
    losses = []
    for rows in (400, 900):
        losses += clone(model).fit(FRAME[:rows], LABELS[:rows], **VALIDATION).history_["validation"]
    assert study.trials[0].intermediate_values == dict(enumerate(losses, 1))


def test_the_compat_modules_refuse_our_pruning_callback():
    callbacks = [PruningCallback(optuna.create_study().ask())]
    with pytest.raises(TypeError, match="own estimators"):
        lgb.train({}, lgb.Dataset(FRAME, Y), callbacks=callbacks)
    with pytest.raises(TypeError, match="own estimators"):
        xgb.train({}, xgb.DMatrix(FRAME, Y), callbacks=callbacks)


def test_mlflow_keeps_the_model_with_no_pickle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    model = sw.BoostClassifier(n_estimators=5).fit(FRAME, np.where(LABELS, "yes", "no"))
    with mlflow.start_run():
        uri = log_model(model, input_example=FRAME.dropna()[:3]).model_uri
    np.testing.assert_array_equal(load_model(uri).predict_proba(FRAME), model.predict_proba(FRAME))
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(uri).predict(FRAME), model.predict(FRAME))
    assert len(list(tmp_path.rglob("*.sw"))) == 1
    assert not list(tmp_path.rglob("*.pkl"))
    assert mlflow.models.get_model_info(uri).signature.inputs.input_names() == list(FRAME)

    frame = FRAME.astype({"shop": "category"})[::-1]
    model = lgb.LGBMClassifier(n_estimators=5).fit(frame, np.where(LABELS, "yes", "no"))
    with mlflow.start_run():
        logged = log_model(model, artifact_path="switched", input_example=frame[:3])
    assert logged.name == "switched"
    np.testing.assert_array_equal(
        mlflow.pyfunc.load_model(logged.model_uri).predict(frame), model.predict(frame)
    )


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_named_scorers_see_the_offset(convert):
    years = np.random.default_rng(0).uniform(0.1, 9, len(Y))
    claims = np.random.default_rng(1).poisson(years * np.exp(Y / 9))
    booster = sw.BoostRegressor(loss="poisson", n_estimators=9)
    expected = []
    for train, test in KFold(2).split(Y):
        booster.fit(FRAME.iloc[train], claims[train], offset=np.log(years[train]))
        expected.append(
            -mean_poisson_deviance(claims[test], booster.predict(FRAME.iloc[test], np.log(years[test])))
        )
    model = sw.OffsetFromColumn(booster, "years", log=True)
    scores = cross_val_score(
        model, convert(FRAME.assign(years=years)), claims, cv=2, scoring="neg_mean_poisson_deviance"
    )
    np.testing.assert_allclose(scores, expected)
    with pytest.raises(ValueError, match="'years' is an exposure"):
        model.fit(FRAME.assign(years=years - 1), claims)


def test_a_grid_search_of_a_classifier_with_an_offset_in_an_array():
    X = FRAME[list("abcd")].fillna(0).to_numpy()
    model = sw.OffsetFromColumn(sw.BoostClassifier(n_estimators=5), 1)
    search = GridSearchCV(model, {"estimator__max_depth": [1, 3]}, scoring="neg_log_loss", cv=2).fit(
        X, LABELS
    )
    inner = search.best_estimator_.estimator_
    assert inner.n_features_in_ == 3
    assert search.score(X, LABELS) == -log_loss(LABELS, inner.predict_proba(X[:, [0, 2, 3]], X[:, 1]))
