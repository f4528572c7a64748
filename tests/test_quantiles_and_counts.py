import numpy as np
import pytest
import xgboost
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_gamma_deviance, mean_pinball_loss, mean_tweedie_deviance

import stagewise as sw
from stagewise.losses import Quantile, Tweedie
from tables import numbers, rmse


def spreading(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (rows, 5))
    return X, 3 * X[:, 0] + np.exp(3 * X[:, 1]) * rng.normal(size=rows)


def test_the_band_covers_new_rows_and_follows_the_spread():
    (X, y), (new_X, new_y) = spreading(4000, 0), spreading(20_000, 1)
    low, middle, high = sw.BoostRegressor(loss=Quantile([0.05, 0.5, 0.95])).fit(X, y).predict(new_X).T
    assert ((low <= middle) & (middle <= high)).all()
    assert 0.88 <= np.mean((low <= new_y) & (new_y <= high)) <= 0.92
    truth = 3 * new_X[:, 0] + np.exp(3 * new_X[:, 1]) * 1.645
    assert mean_pinball_loss(new_y, high, alpha=0.95) < 1.08 * mean_pinball_loss(new_y, truth, alpha=0.95)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_leaves_settle_on_weighted_quantiles(level):
    rng = np.random.default_rng(0)
    group, weights = np.arange(3000) % 2, rng.uniform(0.1, 2, 3000)
    y = rng.exponential(1 + 9 * group)
    model = sw.BoostRegressor(loss="quantile", alpha=level, n_estimators=200).fit(group[:, None], y, weights)
    for each, predicted in enumerate(model.predict([[0], [1]])):
        assert np.average(y[group == each] <= predicted, weights=weights[group == each]) == pytest.approx(
            level,
            abs=0.005 if each else 0.025,  # the corner is rounded at a scale that suits the wider group
        )


def test_mostly_tied_targets_do_not_stall_the_median():
    X, _ = numbers(3000)
    y = np.where(X[:, 0] > 0.8, 50 + 20 * X[:, 1], 0.0)
    assert rmse(sw.BoostRegressor(loss="absolute_error", n_estimators=150).fit(X, y).predict(X), y) < 1.5


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "tukey"])
def test_wild_targets_hardly_matter(loss):
    X, y = numbers(4000)
    wild = y + 1e5 * (np.random.default_rng(1).random(4000) < 0.05)
    model = sw.BoostRegressor(loss=loss, learning_rate=0.3, early_stopping_rounds=5)
    assert rmse(model.fit(X[:3000], wild[:3000]).predict(X[3000:]), y[3000:]) < 0.45


@pytest.mark.parametrize("effort", ["low", None])
def test_tukey_finds_a_distant_group(effort):
    X, y = numbers(3000)
    y += 300 * (X[:, 2] > 0.6)
    assert sw.BoostRegressor(loss="tukey", effort=effort).fit(X, y).score(X, y) > 0.98


def claims(rows=6000):
    rng = np.random.default_rng(0)
    X, exposure = rng.integers(0, 2, (rows, 2)).astype(float), rng.uniform(0.01, 1, rows)
    return X, rng.poisson(exposure * np.exp(X @ [0.7, -0.4] - 1)), exposure


def test_poisson_stumps_with_an_offset_reach_the_glm():
    X, y, exposure = claims()
    model = sw.BoostRegressor(loss="poisson", n_estimators=60, max_depth=1, learning_rate=0.5)
    model.fit(X, y, offset=np.log(exposure))
    assert model.model_.base_score[0] == pytest.approx(np.log(y.sum() / exposure.sum()), abs=1e-6)
    glm = PoissonRegressor(alpha=0, tol=1e-9).fit(X, y / exposure, exposure)
    np.testing.assert_allclose(
        model.predict(X, offset=np.log(exposure)), glm.predict(X) * exposure, rtol=2e-3
    )
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


@pytest.mark.parametrize("loss", ["poisson", Tweedie(1.6)])
@pytest.mark.parametrize(("effort", "error"), [("low", 1e-5), ("normal", 0.01)])
def test_the_automatic_fit_keeps_the_total(loss, effort, error):
    """A blend is balanced on cross-fitted columns, so its total on the same rows is only close."""
    X, y, exposure = claims()
    model = sw.BoostRegressor(loss=loss, effort=effort).fit(X, y, offset=np.log(exposure))
    assert model.predict(X, offset=np.log(exposure)).sum() == pytest.approx(y.sum(), rel=error)


def test_validation_counts_its_offset():
    X, y, exposure = claims()
    offset = np.log(exposure)
    model = sw.BoostRegressor(loss=Tweedie(1.4), n_estimators=5, eval_metric="mae")
    model.fit(
        X[:4000], y[:4000], offset=offset[:4000], X_val=X[4000:], y_val=y[4000:], offset_val=offset[4000:]
    )
    predicted = model.predict(X[4000:], offset=offset[4000:])
    assert model.history_["validation"][-1] == pytest.approx(
        mean_tweedie_deviance(y[4000:], predicted, power=1.4)
    )
    assert model.history_["mae"][-1] == pytest.approx(np.abs(y[4000:] - predicted).mean())
    with pytest.raises(ValueError, match="both offset and offset_val"):
        model.fit(X, y, offset=offset, X_val=X, y_val=y)


def test_gamma_trees_are_xgboosts():
    X, signal = numbers(levels=12)
    y = np.random.default_rng(0).gamma(5, np.exp(signal / 8))
    settings = {
        "n_estimators": 5,
        "max_depth": 3,
        "learning_rate": 0.3,
        "reg_lambda": 1,
        "min_child_weight": 20,
    }
    ours = sw.BoostRegressor(loss="gamma", **settings).fit(X, y)
    theirs = xgboost.XGBRegressor(objective="reg:gamma", base_score=y.mean(), **settings).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-4)
    assert ours.history_["train"][-1] == pytest.approx(mean_gamma_deviance(y, ours.predict(X)), rel=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_an_offset_is_as_good_as_subtracting_it(loss):
    X, y = numbers()
    offset = np.arange(len(y)) % 7 * 100.0
    model = sw.BoostRegressor(loss=loss, n_estimators=3)
    expected = model.fit(X, y).predict(X) + offset
    np.testing.assert_allclose(
        model.fit(X, y + offset, offset=offset).predict(X, offset), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -2, 3], "negative values, such as -2.*squared_error"),
        ("tweedie", [0, 0, 0], "all are 0"),
        ("gamma", [1, 0, 3], "1 zeros.*tweedie"),
        ("poisson", [1, 1e20, 3], "Change its units"),
        (Quantile([0.1, 0.9]), np.ones((3, 2)), "1-D y"),
    ],
)
def test_a_target_outside_the_domain_is_named(loss, y, message):
    with pytest.raises(ValueError, match=message):
        sw.BoostRegressor(loss=loss).fit([[1], [2], [3]], y)


@pytest.mark.parametrize("make", [lambda: Quantile([0.9, 0.1]), lambda: Quantile([]), lambda: Tweedie(2)])
def test_a_loss_checks_its_parameters(make):
    with pytest.raises(ValueError, match="must be"):
        make()
