import functools
import math
from math import log

import numpy as np
import pytest
import scipy.special
import scipy.stats
from sklearn.tree import DecisionTreeRegressor

import stagewise as sw
from stagewise.losses import Custom
from stagewise.losses.autodiff import trace
from tables import numbers, rmse

X, SIGNAL = numbers(1500)
COUNTS = np.random.default_rng(0).poisson(np.exp(SIGNAL / 3))
WEIGHTS = 1.0 + np.arange(1500) % 4


def poisson(y, mu):
    return mu - y * log(mu)


def softplus(x):
    return math.log1p(math.exp(x))


def piecewise(y, f, width=0.5):
    import math

    error = float(abs(y - f))
    for _ in range(2):
        error = min(error, 3.0)
    if error < width:
        return error**2 / 2
    elif y > 1 and not f > y:
        return 0
    return math.sqrt(error) * max(f, 0.3)


class Scaled:
    scale = 3.0

    def __call__(self, y, f):
        return math.log(math.cosh((y - f) / self.scale))


FUNCTIONS = [
    poisson,
    piecewise,
    functools.partial(piecewise, width=1.1),
    Scaled(),
    lambda y, f: softplus(f) ** 1.5 - y / f + 2**f + f**y + (y - f) ** -2,
    lambda y, f: (
        np.where(y > f, np.float64(0.9), -0.1) * np.square(y - f) + np.maximum(f, 1) + np.clip(f, 1, 2) ** 3
    ),
    lambda y, f: math.tanh(f) * math.atan(y * f) + math.erf(f) + math.sin(f) * np.cos(f) + math.lgamma(y + 1),
    lambda y, f: (y > f) * np.logaddexp(y, f) + math.hypot(y, f) + scipy.special.expit(-f) + math.log(f, 2),
]


@pytest.mark.parametrize("link", ["identity", "log", "logit"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_match_finite_differences(function, link):
    names = {"math": math, "exp": math.exp, "log": math.log, "sqrt": math.sqrt}
    exec("\n    ".join(["def traced(y, score):", *trace(Custom(function, link)._differentiate)]), names)
    inverse = {"identity": float, "log": math.exp, "logit": scipy.special.expit}[link]
    for y, score in np.random.default_rng(0).uniform(0.2, 2.5, (20, 2)).tolist():
        below, at, above = (function(y, inverse(score + step)) for step in (-1e-5, 0, 1e-5))
        value, slope, curvature = names["traced"](y, score)
        assert value == pytest.approx(at)
        assert slope == pytest.approx((above - below) / 2e-5, rel=1e-4, abs=1e-6)
        assert curvature == pytest.approx(
            (above - 2 * at + below) / 1e-10, rel=1e-3, abs=1e-4 * (1 + abs(at))
        )


@pytest.mark.parametrize(
    "derivatives",
    [
        {},
        {"gradient": lambda y, mu: 1 - y / mu},
        {"gradient": lambda y, mu: 1 - y / mu, "hessian": lambda y, mu: y / mu**2},
    ],
)
def test_poisson_matches_the_built_in(derivatives):
    offset = np.linspace(-1, 1, 1500)
    ours, theirs = (
        sw.BoostRegressor(loss=loss, n_estimators=20, max_depth=3)
        .fit(X, COUNTS, WEIGHTS, offset=offset)
        .predict(X, offset)
        for loss in ("poisson", Custom(poisson, "log", **derivatives))
    )
    np.testing.assert_allclose(theirs, ours, rtol=1e-4)


def test_log_loss_matches_the_built_in():
    loss = Custom(lambda y, p: -math.log(p if y else 1 - p), link="logit")
    settings = {"n_estimators": 10, "max_depth": 3, "reg_lambda": 1, "min_child_weight": 1}
    ours, theirs = (
        sw.BoostClassifier(loss=each, **settings).fit(X, COUNTS > 1) for each in ("log_loss", loss)
    )
    np.testing.assert_allclose(theirs.predict_proba(X), ours.predict_proba(X), rtol=1e-4)


@pytest.mark.parametrize("learner", [None, sw.learners.Linear(), DecisionTreeRegressor(max_depth=2)])
def test_it_works_with_any_learner(learner):
    ours, theirs = (
        sw.GradientBoostingRegressor(loss=loss, estimator=learner, n_estimators=10)
        .fit(X, COUNTS, WEIGHTS)
        .predict(X)
        for loss in ("poisson", Custom(poisson, "log"))
    )
    assert rmse(ours, COUNTS) < 0.9 * COUNTS.std()
    np.testing.assert_allclose(theirs, ours, rtol=1e-3)


@pytest.mark.parametrize(
    "function", [lambda y, f: abs(y - f), lambda y, f: math.log(1 + ((y - f) / 300) ** 2), Scaled()]
)
def test_flat_or_negative_curvature_takes_safe_steps(function):
    y = 1e6 + 1000 * SIGNAL
    assert sw.BoostRegressor(loss=Custom(function), n_estimators=120).fit(X, y).score(X, y) > 0.98


def test_what_the_function_reads_is_read_again_at_each_fit():
    level = [0.2]
    loss = Custom(lambda y, f: level[0] * (y - f) if y > f else (1 - level[0]) * (f - y))
    for level[0] in (0.2, 0.7):
        base_score = sw.BoostRegressor(loss=loss, n_estimators=1).fit(X, SIGNAL).model_.base_score[0]
        assert np.mean(base_score >= SIGNAL) == pytest.approx(level[0], abs=0.002)


def forever(y, f):
    while f > y:
        f = f / 2
    return f


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, f: scipy.stats.norm.logpdf(y, f), "cannot be compiled.*two numbers"),
        (lambda y, f: math.gamma(f), "cannot be compiled.*ordinary number"),
        (lambda y, f: np.mean((y - f) ** 2), "calls mean"),
        (lambda y, f: (f - y, 1), "tuple"),
        (lambda y: y, "positional argument"),
        (lambda y, f: math.lgamma(f), "gradient="),
        (forever, "loop"),
        (lambda y, f: math.log(-1 - f * f), "link='log'"),
        (lambda y, f: y - f, "no minimum"),
    ],
)
def test_what_cannot_be_used_is_explained(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sw.BoostRegressor(loss=Custom(function), n_estimators=2).fit(X, COUNTS)
