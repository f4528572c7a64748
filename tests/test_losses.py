import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax

from stagewise.losses import LogLoss, SquaredError
from stagewise.losses.base import BLOCK_ROWS, Fit
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import kernel
from stagewise.runtime.sums import EXPONENTS, order_free_sum, tally_total
from stagewise.runtime.team import Team

ROWS = 700
CASES = {
    "squared": (SquaredError(), 1, lambda y, F: (F[0] - y) ** 2 / 2),
    "logistic": (LogLoss(), 1, lambda y, F: np.logaddexp(0, F[0]) - y * F[0]),
    "multinomial": (LogLoss(), 4, lambda y, F: -log_softmax(F, axis=0)[y, np.arange(len(y))]),
}


def sample(name):
    rng, outputs = np.random.default_rng(0), CASES[name][1]
    y = (
        rng.normal(size=ROWS)
        if name == "squared"
        else rng.integers(0, max(2, outputs), ROWS).astype(np.uint8)
    )
    return y, rng.uniform(0.1, 2, ROWS).astype(np.float32), rng.normal(0, 3, (outputs, ROWS))


def evaluate(loss, y, weights, scores):
    fit = Fit(y, weights, scores, *np.empty((2, *scores.shape), np.float32))
    tallies = np.zeros((1, EXPONENTS), np.int64)
    loss.evaluation(len(scores))(Team(1).board, fit, np.empty((1, 3, BLOCK_ROWS)), tallies)
    return tally_total(tallies), fit


@pytest.mark.parametrize("name", CASES)
def test_value_and_derivatives_match_finite_differences(name):
    loss, outputs, value = CASES[name]
    y, weights, scores = sample(name)
    total, fit = evaluate(loss, y, weights, scores)
    assert total == pytest.approx(value(y, scores) @ weights, rel=1e-6)
    for output, step in enumerate(1e-3 * np.eye(outputs)[:, :, None]):
        below, at, above = value(y, scores - step), value(y, scores), value(y, scores + step)
        np.testing.assert_allclose(fit.gradients[output], (above - below) / 2e-3, atol=1e-5)
        np.testing.assert_allclose(fit.hessians[output], (above - 2 * at + below) / 1e-6, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_best_constant_is_the_minimum(name):
    loss, outputs, value = CASES[name]
    y, weights, _ = sample(name)

    def total(constant):
        return value(y, np.repeat(constant[:, None], ROWS, axis=1)) @ weights

    assert total(loss.best_constant(y, weights, outputs)) == pytest.approx(
        minimize(total, np.zeros(outputs)).fun, rel=1e-9
    )


@pytest.mark.parametrize("name", ["logistic", "multinomial"])
def test_extreme_scores_stay_finite(name):
    loss, _, value = CASES[name]
    y, weights, scores = sample(name)
    total, fit = evaluate(loss, y, weights, scores * 1e4)
    assert total == pytest.approx(value(y, scores * 1e4) @ weights, rel=1e-6)
    assert np.abs(fit.gradients).max() <= 1
    assert fit.hessians.min() >= 0


@kernel
def exp_and_log(x, y):
    return exp(x), log(y)


@given(st.floats(-700, 700), st.floats(1e-300, 1e300) | st.floats(0.5, 2))
def test_exp_and_log_are_accurate(x, y):
    np.testing.assert_allclose(exp_and_log(x, y), (np.exp(x), np.log(y)), rtol=1e-12)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=50), st.randoms())
def test_sums_ignore_order(values, random):
    total = order_free_sum(np.array(values))
    assert total == order_free_sum(np.array(random.sample(values, len(values))))
    assert total == pytest.approx(sum(values), abs=1e-13 * max(map(abs, values)))
