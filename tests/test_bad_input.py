"""Bad input is refused by name, before any round is grown."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

import stagewise as sw
from tables import mixed

FRAME, Y = mixed(100)
LABELS = np.where(Y > 5, "yes", "no").astype(object)


def spoil(values, bad):
    values = np.array(values)
    values[3] = bad
    return values


def must_not_run(_):
    raise AssertionError("a round was grown")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": spoil(Y, np.nan)}, "y is missing .* in 1 of 100"),
        ({"y": spoil(Y, np.inf)}, "infinite"),
        ({"y": np.ma.masked_greater(Y, 5)}, "y is missing"),
        ({"y": pd.Series(spoil(Y, np.nan)).astype("Float64")}, "y is missing"),
        ({"y": LABELS}, "y must be numeric"),
        ({"y": np.arange(100).astype("M8[D]")}, "y must be numeric"),
        ({"y": Y[1:]}, "y has 99 values"),
        ({"y": np.c_[Y, Y][:, :, None]}, "y should be a 1d"),
        ({"y": None}, "y is None"),
        ({"sample_weight": spoil(Y**2, -1)}, "sample_weight has negative"),
        ({"sample_weight": spoil(Y**2, np.nan)}, "sample_weight is missing"),
        ({"sample_weight": 0 * Y}, "sample_weight is all zero"),
        ({"sample_weight": spoil(Y**2, 1e30)}, "sample_weight .* too large"),
        ({"sample_weight": [1, 2]}, "sample_weight has 2 values"),
        ({"X": FRAME[:0], "y": Y[:0]}, "no rows"),
        ({"X": FRAME[[]]}, "no columns"),
        ({"X": FRAME[["a", "a"]]}, "2 columns named 'a'"),
        ({"X": Y}, "must be 2-D"),
        ({"X": [[1, 2], [3]], "y": [1, 2]}, "equal length"),
        ({"X": "data.csv"}, "not str"),
        ({"X": pl.from_pandas(FRAME).lazy()}, "lazy"),
        ({"X": FRAME.assign(b=[[1]] * 100)}, "'b' holds a list"),
        ({"X": FRAME.assign(b=1j)}, "'b' holds a complex"),
        ({"X": FRAME.assign(b=spoil(Y.astype(object), "ask"))}, "'b' mixes numbers .* 'ask'"),
        ({"X": scipy.sparse.csr_array(([1.0], [7], [0] + [1] * 100), (100, 2))}, "ind"),
        ({"X": FRAME.assign(b=[pd.Timestamp("2024")] * 99 + [5])}, "'b' mixes dates"),
        ({"X": FRAME.assign(b=spoil(Y.astype(str), "see note"))}, "'b' mixes numbers .* 'see note'"),
        (
            {"X": FRAME.assign(b=spoil(np.arange(100).astype("M8[D]").astype(str), "soon"))},
            "'b' mixes dates .* 'soon'",
        ),
        ({"X_val": FRAME}, "y_val is None"),
        ({"y_val": Y}, "needs X_val"),
        ({"X_val": FRAME.drop(columns="shop"), "y_val": Y}, "X_val is missing .*'shop'"),
        ({"X_val": FRAME, "y_val": spoil(Y, np.nan)}, "y_val is missing"),
    ],
)
def test_data(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        sw.BoostRegressor(callbacks=[must_not_run]).fit(**{"X": FRAME, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": spoil(LABELS, None)}, "y is missing"),
        ({"y": spoil(LABELS, pd.NA)}, "y is missing"),
        ({"y": spoil(LABELS, np.nan).tolist()}, "y is missing"),
        ({"y": spoil(LABELS, 1)}, "mix int and str"),
        ({"y": Y}, "continuous"),
        ({"X_val": FRAME, "y_val": spoil(LABELS, "maybe")}, "y_val has the label 'maybe'"),
    ],
)
def test_labels(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        sw.BoostClassifier(callbacks=[must_not_run]).fit(**{"X": FRAME, "y": LABELS} | arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {"lerning_rate": 0.1},
        *({"n_estimators": bad} for bad in (0, 1.5, True)),
        *({"learning_rate": bad} for bad in (0, np.nan, "fast")),
        *({"max_depth": bad} for bad in (0, -1, "deep")),
        *({"categorical_features": bad} for bad in ("shop", ["shpo"], [6], [True])),
        {"max_leaves": 1},
        {"max_bin": 65_536},
        {"growth": "lossguide"},
        {"loss": "log_loss"},
        {"reg_lambda": -1},
        {"subsample": 0},
        {"colsample_bynode": 1.5},
        {"time_limit": 0},
        {"n_jobs": 0},
        {"random_state": -1},
        {"callbacks": print},
        {"early_stopping_rounds": 5, "n_estimators": 9},
        {"max_depth": None, "growth": "symmetric"},
    ],
    ids=str,
)
def test_parameters(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        sw.BoostRegressor(**{"callbacks": [must_not_run]} | settings).fit(FRAME, Y)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (FRAME.rename(columns={"shop": "Shop"}), "missing columns .*'shop'.* Did you mean 'Shop'"),
        (FRAME.assign(a="high"), "'a' held numbers"),
        (FRAME.assign(a=pd.Timestamp("2024")), "'a' held numbers"),
        (FRAME.assign(shop=3), "'shop' held text"),
        (FRAME.assign(street=7), "'street' held text such as '007'"),
        (np.zeros((2, 3)), "3 features"),
    ],
)
def test_prediction(X, cause):
    model = sw.BoostRegressor(n_estimators=2).fit(FRAME.assign(street=["007", "12"] * 50), Y)
    with pytest.raises((ValueError, TypeError), match=cause):
        model.predict(X)


def test_an_unfitted_model(tmp_path):
    for use in (
        lambda m: m.predict(FRAME),
        lambda m: m.staged_predict(FRAME),
        lambda m: m.save(tmp_path / "m"),
    ):
        for kind in (sw.BoostRegressor, sw.BoostClassifier):
            with pytest.raises(NotFittedError):
                use(kind())


@pytest.mark.parametrize("rounds", [400, None])
def test_a_fit_that_diverges_says_so(rounds):
    with pytest.raises(ValueError, match="learning_rate"):
        sw.BoostRegressor(n_estimators=rounds, learning_rate=50).fit(FRAME, Y)
