"""Predicted distributions, against SciPy's densities, finite differences and generated data."""

import functools
import io

import numba
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.integrate
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
import stagewise.serving
from stagewise.families import FAMILIES
from stagewise.losses import Distribution
from tables import HASTY
from test_to_onnx import OPTIONS
from test_to_sql import assert_scores_rightly

every_family = pytest.mark.parametrize("family", FAMILIES)
# From raw scores, written here without the library.
ORACLES = {
    "normal": lambda a, b, _: scipy.stats.norm(a, np.exp(b)),
    "lognormal": lambda a, b, _: scipy.stats.lognorm(np.exp(b), scale=np.exp(a)),
    "student_t": lambda a, b, c: scipy.stats.t(1 + np.exp(c), a, np.exp(b)),
    "gamma": lambda a, b, _: scipy.stats.gamma(np.exp(b), scale=np.exp(a - b)),
    "negative_binomial": lambda a, b, _: scipy.stats.nbinom(np.exp(b), 1 / (1 + np.exp(a - b))),
}


@functools.cache
def compiled(family):
    formula = FAMILIES[family].formula
    return numba.njit(lambda y, first, second, third: formula(y, first, second, third))


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "logpmf") else distribution.logpdf(y)


def generated(family, rows, seed=0):
    """The location follows the first column, and the spread the second."""
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, 3))
    spread = 1.5 + X[:, 1] if family in ("gamma", "negative_binomial") else 0.6 * X[:, 1] - 1
    truth = ORACLES[family](2 + np.sin(2 * X[:, 0]), spread, 1.2)
    return X, truth.rvs(random_state=seed + 10), truth


def fitted(family, X, y, settings=HASTY, **arguments):
    return sw.BoostRegressor(loss=Distribution(family), **settings).fit(X, y, **arguments)


@every_family
@given(scores=st.tuples(*[st.floats(-1.5, 3)] * 3), level=st.floats(0.02, 0.98))
def test_the_loss_is_scipys_and_the_gradients_are_its_slopes(family, scores, level):
    y = float(ORACLES[family](*scores).ppf(level))
    loss, gradients, _ = compiled(family)(y, *scores)
    assert loss == pytest.approx(-log_density(ORACLES[family](*scores), y), rel=1e-6, abs=1e-6)
    for gradient, shift in zip(gradients, 1e-5 * np.eye(3), strict=True):
        below, above = (log_density(ORACLES[family](*scores + sign * shift), y) for sign in (-1, 1))
        assert gradient == pytest.approx((below - above) / 2e-5, rel=1e-4, abs=1e-5)


@every_family
def test_the_information_is_the_variance_of_the_gradients(family):
    scores = (5.0, 0.7, 1.0)
    values = ORACLES[family](*scores).ppf((np.arange(5000) + 0.5) / 5000)
    terms = [compiled(family)(y, *scores) for y in values.tolist()]
    variances = np.mean([np.square(gradients) for _, gradients, _ in terms], axis=0)
    np.testing.assert_allclose(terms[0][2], variances, rtol=0.05)


@every_family
@pytest.mark.parametrize("level", [0.1, 0.7])
def test_crps_is_the_integral_that_defines_it(family, level):
    scores = np.array([1.3, -0.2, 0.9])
    truth = ORACLES[family](*scores)
    y = truth.ppf(level)
    if family == "negative_binomial":
        counts = np.arange(1000)
        expected = np.square(truth.cdf(counts) - (counts >= y)).sum()
    else:
        expected = scipy.integrate.quad(lambda x: truth.cdf(x) ** 2, truth.support()[0], y)[0]
        expected += scipy.integrate.quad(lambda x: truth.sf(x) ** 2, y, np.inf)[0]
    definition = FAMILIES[family]
    values = definition.values(scores[None, : len(definition.parameters)])
    assert definition.crps(np.array([y]), *values) == pytest.approx(expected, rel=1e-5)


@every_family
def test_intervals_cover_where_the_spread_is_small_and_where_it_is_large(family):
    X, y, _ = generated(family, 5000)
    model = fitted(family, X, y, {"effort": "low"})
    X, y, truth = generated(family, 20_000, seed=1)
    for rows in (X[:, 1] < -0.6, X[:, 1] > 0.6):
        scores = model.score_distribution(X[rows], y[rows])
        assert scores["in 50% interval"] == pytest.approx(0.5, abs=0.05)
        assert scores["in 90% interval"] == pytest.approx(0.9, abs=0.05)
    best = log_density(truth, y).mean()
    assert best - 0.04 < model.score_distribution(X, y)["log likelihood"] < best
    assert model.search_["loss"] == pytest.approx(-best, abs=0.08)
    np.testing.assert_allclose(model.predict_distribution(X).mean(), model.predict(X), rtol=1e-9)


def test_the_spread_comes_from_held_out_residuals():
    """Deep trees on few rows leave training residuals that are far too small."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (6000, 6))
    y = 5 * np.sin(3 * X[:, :4]).prod(axis=1) + 3 * X.sum(axis=1) + rng.normal(0, 0.3, 6000)
    model = fitted("normal", X[:800], y[:800], {"effort": "low"})
    assert model.score_distribution(X[:800], y[:800])["in 90% interval"] > 0.97
    assert model.score_distribution(X[800:], y[800:])["in 90% interval"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("family", ["normal", "lognormal", "student_t", "gamma"])
def test_the_targets_units_do_not_matter(family):
    X, y, _ = generated(family, 1000)
    small, large = (fitted(family, X, y * factor, {"n_estimators": 5}) for factor in (1e-5, 1e6))
    quantiles = [model.predict_distribution(X).ppf(0.8) for model in (small, large)]
    np.testing.assert_allclose(quantiles[1], 1e11 * quantiles[0], rtol=1e-3)


@every_family
def test_resuming_threads_weights_and_offsets(family, tmp_path):
    X, y, _ = generated(family, 1500)
    given = {"sample_weight": 1.0 + (X[:, 2] > 0), "offset": X[:, 2] / 5}
    whole = fitted(family, X, y, {"n_estimators": 8, "n_jobs": 1}, **given)
    fitted(family, X, y, {"n_estimators": 4, "n_jobs": 2}, **given).save(tmp_path / "half.sw")
    resumed = sw.load(tmp_path / "half.sw").set_params(n_estimators=8, warm_start=True).fit(X, y, **given)
    np.testing.assert_array_equal(resumed.raw_scores(X, 0), whole.raw_scores(X, 0))
    np.testing.assert_allclose(whole.raw_scores(X, 2)[:, 0], whole.raw_scores(X, 0)[:, 0] + 2)
    np.testing.assert_array_equal(whole.raw_scores(X, 2)[:, 1:], whole.raw_scores(X, 0)[:, 1:])


@every_family
def test_the_automatic_model_is_the_same_through_every_interface(family, tmp_path):
    X, y, _ = generated(family, 700)
    offset = X[:, 2] / 5
    model = fitted(family, X, y, offset=offset)
    expected = model.predict(X, offset)
    model.save(tmp_path / "m.sw")
    for loaded in (sw.load(tmp_path / "m.sw"), stagewise.serving.load(tmp_path / "m.sw")):
        upper = loaded.predict_distribution(X, offset).ppf(0.9)
        np.testing.assert_array_equal(upper, model.predict_distribution(X, offset).ppf(0.9))
        assert loaded.predict_one(X[3], offset[3]) == pytest.approx(expected[3])
    explanation = model.explain(X[:20], offset[:20])
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.raw_scores(X[:20], offset[:20]), atol=1e-6)
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", OPTIONS)
    means, parameters = session.run(None, {"X": X, "offset": offset[:, None]})
    np.testing.assert_allclose(means, expected, rtol=1e-9)
    np.testing.assert_allclose(FAMILIES[family].frozen(*parameters.T).ppf(0.9), upper, rtol=1e-8)
    frame = pd.DataFrame(X, columns=["x0", "x1", "x2"])
    named = fitted(family, frame, y, {"n_estimators": 5}, offset=offset)
    assert_scores_rightly(named, frame.assign(shift=offset), "duckdb", offset="shift")


def test_validation_rows_a_metric_and_a_monotone_mean():
    X, y, _ = generated("normal", 3000)
    settings = HASTY | {"eval_metric": "crps", "monotone_constraints": {0: 1}}
    model = fitted("normal", X[:2000], y[:2000], settings, X_val=X[2000:], y_val=y[2000:])
    assert model.score_distribution(X[2000:], y[2000:])["in 90% interval"] == pytest.approx(0.9, abs=0.04)
    line = np.column_stack([np.linspace(-1, 1, 200), np.zeros((200, 2))])
    assert np.diff(model.predict(line)).min() >= 0


def test_an_additive_model_has_tables_for_each_parameter():
    X, y, _ = generated("normal", 3000)
    model = sw.AdditiveRegressor(loss=Distribution("normal")).fit(X, y)
    assert set(model.rating_table()["output"].to_pylist()) == {"mean", "log standard_deviation"}
    X, y, truth = generated("normal", 5000, seed=1)
    assert model.score_distribution(X, y)["log likelihood"] > truth.logpdf(y).mean() - 0.02


@pytest.mark.parametrize(
    ("family", "value", "suits"),
    [
        ("gamma", -1, "'normal'"),
        ("lognormal", 0, "'negative_binomial'"),
        ("negative_binomial", 2.5, "'gamma'"),
    ],
)
def test_a_target_out_of_range_names_the_row_and_a_family(family, value, suits):
    y = np.arange(1.0, 101)
    y[37] = value
    with pytest.raises(ValueError, match=rf"row 37\b.*{suits}"):
        fitted(family, np.arange(100.0)[:, None], y, sample_weight=np.arange(100) > 4)


def test_other_models_have_no_distribution():
    X, y, _ = generated("normal", 100)
    with pytest.raises(TypeError, match="Distribution"):
        sw.BoostRegressor(n_estimators=1).fit(X, y).predict_distribution(X)


def test_the_command(run):
    X, y, _ = generated("gamma", 600)
    pd.DataFrame(X, columns=list("abc")).assign(cost=y).to_csv("costs.csv", index=False)
    training = "train costs.csv --target cost --loss distribution --family gamma --effort low -o m.sw"
    status, out, _ = run(*training.split())
    assert status == 0
    assert "CRPS" in out
    predicted = pd.read_csv(io.StringIO(run("predict", "m.sw", "costs.csv", "--quantiles", "0.1,0.9")[1]))
    expected = scipy.stats.gamma.ppf(
        0.9, predicted["shape"], scale=predicted["prediction"] / predicted["shape"]
    )
    np.testing.assert_allclose(predicted["quantile_0.9"], expected)
    assert run("report", "m.sw", "costs.csv", "-o", "page.html")[0] == 0


@pytest.mark.parametrize("kind", [sw.BoostRegressor, sw.AdditiveRegressor])
def test_a_constraint_on_the_mean_leaves_the_spread_free(kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (3000, 1))
    y = rng.normal(5 * X[:, 0], 2 - 1.5 * X[:, 0])
    model = kind(loss=Distribution(), monotone_constraints=[1], learning_rate=0.3).fit(X, y)
    predicted = model.predict_distribution(np.linspace(0.1, 0.9, 50)[:, None])
    assert np.diff(predicted.mean()).min() >= 0
    np.testing.assert_allclose(predicted.std()[[0, -1]], [1.85, 0.65], rtol=0.15)


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_the_spread_allows_for_a_location_that_is_off(family):
    """One huge value drags a mean, and a robust mean lies beside a mass of zeros."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (2000, 2))
    y = rng.gamma(2, 500, 2000) * (X[:, 1] < 0.1)[rng.permutation(2000)]
    if family == "normal":
        y = np.append(1e5, 10 * X[1:, 0] + rng.normal(size=1999))
    assert fitted(family, X, y, {"effort": "low"}).score_distribution(X, y)["in 90% interval"] > 0.8


def test_the_spread_is_not_trained_on_the_validation_rows():
    X, y, _ = generated("normal", 3000)
    model = fitted("normal", X[:1000], y[:1000], {"effort": "low"}, X_val=X[1000:1003], y_val=y[1000:1003])
    assert model.score_distribution(X[1003:], y[1003:])["in 90% interval"] > 0.8
    with pytest.raises(ValueError, match="two stages"):
        model.set_params(warm_start=True, n_estimators=5000).fit(X, y)
