"""Typical scripts for XGBoost and LightGBM, of the kinds that their tutorials teach.

Each takes the module that a user would import, and a table. It returns its loss on held-out rows.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from sklearn import metrics
from sklearn.model_selection import GridSearchCV

QUERY_ROWS = 20


class Rows(NamedTuple):
    X: np.ndarray
    frame: pd.DataFrame  # with two categories, and missing values
    sparse: Any
    amount: np.ndarray
    label: np.ndarray
    rare_label: np.ndarray
    grade: np.ndarray  # five classes
    exposure: np.ndarray
    claims: np.ndarray


class Table(NamedTuple):
    train: Rows
    valid: Rows
    test: Rows


def _rows(count: int, seed: int) -> Rows:
    count -= count % QUERY_ROWS
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 30))
    shop = rng.integers(0, 40, count)
    signal = np.sin(X[:, :8]).sum(axis=1) / 2 + X[:, 0] * X[:, 8] / 2 + (X[:, 9] > 0.5) + np.cos(shop) / 3
    amount = signal + rng.normal(size=count)
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.03, np.nan, X)).add_prefix("x")
    frame["shop"] = pd.Categorical.from_codes(shop, [f"shop {number}" for number in range(40)])
    frame["channel"] = pd.Categorical.from_codes(rng.integers(0, 3, count), ["phone", "store", "web"])
    sparse = scipy.sparse.csr_matrix(np.where(X > 0.5, X, 0))
    exposure = rng.uniform(0.2, 1, count)
    claims = rng.poisson(exposure * np.exp(signal / 2 - 1))
    grade = np.digitize(amount, [-1, 0, 1, 2])
    return Rows(X, frame, sparse, amount, (amount > 0.3) * 1, (amount > 2.7) * 1, grade, exposure, claims)


def table(rows: int, test_rows: int) -> Table:
    return Table(_rows(rows, 0), _rows(rows // 4, 1), _rows(test_rows, 2))


Script = Callable[[Any, Rows, Rows, Rows], float]
SCRIPTS: dict[str, list[Script]] = {"xgboost": [], "lightgbm": []}


def xgboost_script(script: Script) -> Script:
    SCRIPTS["xgboost"].append(script)
    return script


def lightgbm_script(script: Script) -> Script:
    SCRIPTS["lightgbm"].append(script)
    return script


def _ranking_loss(rows: Rows, scores: np.ndarray) -> float:
    gains = 2.0 ** rows.grade.reshape(-1, QUERY_ROWS) - 1
    return 1 - metrics.ndcg_score(gains, scores.reshape(-1, QUERY_ROWS), k=10)


def _query_sizes(rows: Rows) -> list[int]:
    return [QUERY_ROWS] * (len(rows.X) // QUERY_ROWS)


def _logistic_derivatives(scores: np.ndarray, data: Any) -> tuple[np.ndarray, np.ndarray]:
    probabilities = scipy.special.expit(scores)
    return probabilities - data.get_label(), probabilities * (1 - probabilities)


@xgboost_script
def default_classifier(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = xgb.XGBClassifier().fit(train.X, train.label)
    return metrics.log_loss(test.label, model.predict_proba(test.X))


@xgboost_script
def regressor_stopping_early(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = xgb.XGBRegressor(
        n_estimators=1000, learning_rate=0.1, subsample=0.8, colsample_bytree=0.8, early_stopping_rounds=20
    )
    model.fit(
        train.X, train.amount, eval_set=[(train.X, train.amount), (valid.X, valid.amount)], verbose=False
    )
    assert model.best_score == min(model.evals_result()["validation_1"]["rmse"])
    return metrics.root_mean_squared_error(test.amount, model.predict(test.X))


@xgboost_script
def train_with_watchlist(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    dtrain = xgb.DMatrix(train.X, label=train.label)
    evals = [(dtrain, "train"), (xgb.DMatrix(valid.X, label=valid.label), "eval")]
    params = {"objective": "binary:logistic", "eta": 0.1, "max_depth": 5, "eval_metric": ["logloss", "auc"]}
    booster = xgb.train(params, dtrain, 300, evals=evals, early_stopping_rounds=20, verbose_eval=False)
    probabilities = booster.predict(xgb.DMatrix(test.X), iteration_range=(0, booster.best_iteration + 1))
    return metrics.log_loss(test.label, probabilities)


@xgboost_script
def softprob(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    params = {"objective": "multi:softprob", "num_class": 5, "max_depth": 4}
    booster = xgb.train(params, xgb.DMatrix(train.X, train.grade), num_boost_round=50)
    return metrics.log_loss(test.grade, booster.predict(xgb.DMatrix(test.X)))


@xgboost_script
def cross_validated_rounds(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    dtrain = xgb.DMatrix(train.X, train.amount)
    params = {"eta": 0.2, "max_depth": 4, "min_child_weight": 5, "alpha": 1}
    results = xgb.cv(params, dtrain, 200, nfold=3, metrics="rmse", early_stopping_rounds=10, seed=1)
    booster = xgb.train(params, dtrain, int(results["test-rmse-mean"].idxmin()) + 1)
    return metrics.root_mean_squared_error(test.amount, booster.predict(xgb.DMatrix(test.X)))


@xgboost_script
def categories_saved_and_loaded(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = xgb.XGBRegressor(tree_method="hist", enable_categorical=True, learning_rate=0.1, max_depth=4)
    with tempfile.TemporaryDirectory() as folder:
        model.fit(train.frame, train.amount).save_model(Path(folder, "model.json"))
        loaded = xgb.XGBRegressor()
        loaded.load_model(Path(folder, "model.json"))
    return metrics.root_mean_squared_error(test.amount, loaded.predict(test.frame))


@xgboost_script
def custom_objective(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    def error_rate(margins: np.ndarray, data: Any) -> tuple[str, float]:
        return "my-error", float(np.mean((margins > 0) != data.get_label()))

    booster = xgb.train(
        {"eta": 0.1, "base_score": 0, "disable_default_eval_metric": 1},
        xgb.DMatrix(train.X, train.label),
        100,
        evals=[(xgb.DMatrix(valid.X, valid.label), "valid")],
        obj=_logistic_derivatives,
        custom_metric=error_rate,
        verbose_eval=False,
    )
    return metrics.log_loss(test.label, scipy.special.expit(booster.predict(xgb.DMatrix(test.X))))


@xgboost_script
def claims_with_base_margin(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = xgb.XGBRegressor(objective="count:poisson", max_depth=4, learning_rate=0.1, n_estimators=200)
    model.fit(train.X, train.claims, base_margin=np.log(train.exposure))
    return metrics.mean_poisson_deviance(
        test.claims, model.predict(test.X, base_margin=np.log(test.exposure))
    )


@xgboost_script
def rare_class_on_sparse_rows(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = xgb.XGBClassifier(scale_pos_weight=5, max_delta_step=1, learning_rate=0.1, max_depth=4, gamma=1)
    model.fit(train.sparse, train.rare_label)
    return metrics.log_loss(test.rare_label, model.predict_proba(test.sparse))


@xgboost_script
def ranker(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = xgb.XGBRanker(objective="rank:ndcg", learning_rate=0.1, max_depth=4)
    model.fit(train.X, train.grade, qid=np.arange(len(train.X)) // QUERY_ROWS)
    return _ranking_loss(test, model.predict(test.X))


@xgboost_script
def quantile(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.9, "learning_rate": 0.1, "max_depth": 5}
    booster = xgb.train(params, xgb.QuantileDMatrix(train.X, train.amount), 150)
    return metrics.mean_pinball_loss(test.amount, booster.inplace_predict(test.X), alpha=0.9)


@xgboost_script
def grid_search(xgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    grid = {"max_depth": [3, 5], "reg_lambda": [1, 10]}
    search = GridSearchCV(xgb.XGBRegressor(n_estimators=60, learning_rate=0.2), grid, cv=2)
    return metrics.root_mean_squared_error(test.amount, search.fit(train.X, train.amount).predict(test.X))


@lightgbm_script
def default_multiclass(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    names = np.array(list("abcde"))
    model = lgb.LGBMClassifier(n_estimators=50, verbose=-1).fit(train.X, names[train.grade])
    return metrics.log_loss(names[test.grade], model.predict_proba(test.X))


@lightgbm_script
def regressor_with_callbacks(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = lgb.LGBMRegressor(n_estimators=1000, verbose=-1)
    callbacks = [lgb.early_stopping(20, verbose=False), lgb.log_evaluation(0)]
    model.fit(
        train.X, train.amount, eval_set=[(valid.X, valid.amount)], eval_metric="l1", callbacks=callbacks
    )
    assert (
        model.best_score_["valid_0"]["l1"] == model.evals_result_["valid_0"]["l1"][model.best_iteration_ - 1]
    )
    return metrics.root_mean_squared_error(test.amount, model.predict(test.X))


@lightgbm_script
def train_with_bagging(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    data = lgb.Dataset(train.X, train.label)
    params = {
        "objective": "binary",
        "metric": ["auc", "binary_logloss"],
        "learning_rate": 0.05,
        "verbose": -1,
    }
    params |= {"feature_fraction": 0.9, "bagging_fraction": 0.8, "bagging_freq": 5}
    valid_sets = [lgb.Dataset(valid.X, valid.label, reference=data)]
    booster = lgb.train(params, data, 300, valid_sets, callbacks=[lgb.early_stopping(20, verbose=False)])
    return metrics.log_loss(test.label, booster.predict(test.X, num_iteration=booster.best_iteration))


@lightgbm_script
def cross_validated_booster(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    params = {"objective": "binary", "num_leaves": 15, "lambda_l2": 1, "verbosity": -1}
    callbacks = [lgb.early_stopping(10, verbose=False)]
    results = lgb.cv(
        params, lgb.Dataset(train.X, train.label), 200, nfold=3, callbacks=callbacks, return_cvbooster=True
    )
    assert len(results["valid binary_logloss-mean"]) == results["cvbooster"].best_iteration
    return metrics.log_loss(test.label, np.mean(results["cvbooster"].predict(test.X), axis=0))


@lightgbm_script
def categories_in_a_model_file(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    data = lgb.Dataset(train.frame, train.amount, categorical_feature=["shop", "channel"])
    with tempfile.TemporaryDirectory() as folder:
        lgb.train({"objective": "regression", "verbose": -1}, data).save_model(Path(folder, "model.txt"))
        loaded = lgb.Booster(model_file=Path(folder, "model.txt"))
    return metrics.root_mean_squared_error(test.amount, loaded.predict(test.frame))


@lightgbm_script
def custom_objective_and_metric(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    def accuracy(scores: np.ndarray, data: Any) -> tuple[str, float, bool]:
        return "accuracy", float(np.mean((scores > 0) == data.get_label())), True

    data = lgb.Dataset(train.X, train.label)
    params = {"objective": _logistic_derivatives, "verbose": -1}
    booster = lgb.train(params, data, 100, [data.create_valid(valid.X, valid.label)], feval=accuracy)
    return metrics.log_loss(test.label, scipy.special.expit(booster.predict(test.X)))


@lightgbm_script
def claims_with_init_score(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    data = lgb.Dataset(train.X, train.claims, init_score=np.log(train.exposure))
    booster = lgb.train(
        {"objective": "poisson", "num_leaves": 15, "min_data_in_leaf": 50, "verbose": -1}, data, 200
    )
    return metrics.mean_poisson_deviance(test.claims, test.exposure * booster.predict(test.X))


@lightgbm_script
def continued_with_decay(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    data = lgb.Dataset(train.X, train.amount, weight=train.exposure, free_raw_data=False)
    params = {"objective": "l2", "verbose": -1}
    decay = lgb.reset_parameter(learning_rate=lambda number: 0.1 * 0.99**number)
    booster = lgb.train(params, data, 80, init_model=lgb.train(params, data, 40), callbacks=[decay])
    return metrics.root_mean_squared_error(test.amount, booster.predict(test.X))


@lightgbm_script
def balanced_classes_on_sparse_rows(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = lgb.LGBMClassifier(class_weight="balanced", num_leaves=15, min_child_samples=50, verbose=-1)
    return metrics.log_loss(
        test.rare_label, model.fit(train.sparse, train.rare_label).predict_proba(test.sparse)
    )


@lightgbm_script
def lambdarank(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = lgb.LGBMRanker(num_leaves=15, verbose=-1)
    evaluation = {
        "eval_set": [(valid.X, valid.grade)],
        "eval_group": [_query_sizes(valid)],
        "eval_at": [5, 10],
    }
    model.fit(train.X, train.grade, group=_query_sizes(train), **evaluation)
    return _ranking_loss(test, model.predict(test.X))


@lightgbm_script
def median(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    model = lgb.LGBMRegressor(objective="mae", n_estimators=150, verbose=-1).fit(train.X, train.amount)
    return metrics.mean_absolute_error(test.amount, model.predict(test.X))


@lightgbm_script
def monotone_tweedie(lgb: Any, train: Rows, valid: Rows, test: Rows) -> float:
    signs = [0] * 9 + [1] + [0] * 20
    model = lgb.LGBMRegressor(
        objective="tweedie", tweedie_variance_power=1.3, monotone_constraints=signs, verbose=-1
    )
    model.set_params(num_leaves=15, learning_rate=0.05).fit(train.X, train.claims)
    return metrics.mean_tweedie_deviance(test.claims, model.predict(test.X), power=1.3)
