import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import stagewise as sw
from stagewise.dataset import Dataset
from stagewise.losses import AFT, Cox
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.metrics.orders import concordance
from stagewise.runtime.thread_pool import ThreadPool
from tables import HASTY

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 3))
FAILURE, END = 20 * RNG.weibull(1.5, 900) * np.exp(-X @ [0.6, -0.4, 0]), RNG.uniform(0, 60, 900)
TIME, EVENT = np.ceil(np.minimum(FAILURE, END)), FAILURE < END
WEIGHTS = RNG.uniform(0.5, 2, 900).astype(np.float32)


def breslow(scores):
    at_risk = (TIME[:, None] <= TIME) @ (WEIGHTS * np.exp(scores))
    return -(WEIGHTS * EVENT) @ (scores - np.log(at_risk))


def likelihood(law):
    return lambda scores: (
        -WEIGHTS @ np.where(EVENT, law.logpdf(z := (np.log(TIME) + scores) / 0.8), law.logsf(z))
    )


@pytest.mark.parametrize(
    ("loss", "oracle"),
    [
        (Cox(), breslow),
        (AFT("log_logistic", 0.8), likelihood(scipy.stats.logistic)),
        (AFT("weibull", 0.8), likelihood(scipy.stats.gumbel_l)),
    ],
)
def test_value_and_gradient(loss, oracle):
    keys = np.unique(TIME, return_inverse=True)[1]
    fit = GradientBuffers.at_constant(Dataset(np.where(EVENT, TIME, -TIME), WEIGHTS, keys=keys), np.zeros(1))
    scores = fit.raw_scores[0] = X[:, 0] - 3
    assert loss.differentiate(fit, Workspace.of(ThreadPool(1))) == pytest.approx(oracle(scores), rel=1e-6)
    for row, step in enumerate(1e-3 * np.eye(900)[:12]):
        below, at, above = (oracle(scores + each) / WEIGHTS[row] for each in (-step, 0, step))
        assert fit.gradients[0, row] == pytest.approx((above - below) / 2e-3, abs=1e-4)
        assert fit.hessians[0, row] == pytest.approx((above - 2 * at + below) / 1e-6, rel=0.1, abs=1e-3)


@pytest.mark.parametrize("distribution", ["weibull", "log_logistic"])
def test_one_mistyped_time_does_not_stop_aft_from_learning(distribution):
    model = sw.BoostSurvival(loss=AFT(distribution), n_estimators=30, max_depth=2)
    clean = model.fit(X, TIME, event=EVENT).score(X, TIME, event=EVENT)
    mistyped = np.where(np.arange(900) == EVENT.argmax(), 1e12, TIME)
    assert model.fit(X, mistyped, event=EVENT).score(X, TIME, event=EVENT) > clean - 0.02


def test_coxboost_reaches_the_linear_cox_model():
    expected = scipy.optimize.minimize(lambda slopes: breslow(X @ slopes), np.zeros(3)).x
    model = sw.BoostSurvival(estimator=sw.learners.Linear(), n_estimators=40, learning_rate=0.8)
    np.testing.assert_allclose(model.fit(X, TIME, WEIGHTS, event=EVENT).coef_, expected, atol=2e-3)


@pytest.mark.parametrize("loss", ["cox", "aft", AFT("weibull")])
def test_curves_agree_with_kaplan_meier_on_average(loss, tmp_path):
    times, oracle = (
        [0, 3, 10, 20, 40],
        scipy.stats.ecdf(scipy.stats.CensoredData.right_censored(TIME, ~EVENT)).sf,
    )
    model = sw.BoostSurvival(loss=loss, **HASTY).fit(X, TIME, event=EVENT)
    curves = model.predict_survival(X, times)
    np.testing.assert_allclose(curves.mean(axis=0), oracle.evaluate(times), atol=0.04)
    assert (np.diff(curves, axis=1) <= 0).all()
    assert (np.diff(curves[model.predict(X).argsort()], axis=0) <= 0).all()
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(sw.load(tmp_path / "m").predict_survival(X, times), curves)


def test_with_nothing_to_split_on_the_curve_is_kaplan_meiers():
    model = sw.BoostSurvival(n_estimators=1).fit(np.ones((900, 1)), TIME, event=EVENT)
    oracle = scipy.stats.ecdf(scipy.stats.CensoredData.right_censored(TIME, ~EVENT)).sf
    np.testing.assert_allclose(
        model.predict_survival([[1]], oracle.quantiles)[0], oracle.probabilities, atol=1e-9
    )


@given(
    st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3), st.integers(1, 3)), min_size=1)
)
def test_concordance_counts_every_comparable_pair(rows):
    time, event, risk, weight = map(np.array, zip(*rows, strict=True))
    first = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    pairs, right = first * np.outer(weight, weight), (np.sign(risk[:, None] - risk) + 1) / 2
    assert concordance(time, event, risk, weight) == pytest.approx(
        (pairs * right).sum() / pairs.sum() if first.any() else 0.5
    )


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_a_time_of_zero_is_allowed(loss):
    assert (
        sw.BoostSurvival(loss=loss, n_estimators=20).fit(X, TIME - 1, event=EVENT).score(X, TIME, event=EVENT)
        > 0.7
    )


@pytest.mark.parametrize(
    ("settings", "time", "event", "message"),
    [
        ({}, TIME, None, "event=e"),
        ({}, TIME - 5, EVENT, "negative values, such as -4"),
        ({}, TIME, 0 * EVENT, "no events"),
        ({}, TIME, 1 + EVENT, "has the value 2"),
        (
            {"estimator": sw.learners.Linear(), "max_depth": 2},
            TIME,
            EVENT,
            "max_depth is for the built-in trees",
        ),
    ],
)
def test_bad_input(settings, time, event, message):
    with pytest.raises(ValueError, match=message):
        sw.BoostSurvival(**settings).fit(X, time, event=event)
