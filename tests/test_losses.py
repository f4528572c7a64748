import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import huber, log_softmax

from stagewise import losses
from stagewise.losses.averages import weighted_quantile
from stagewise.losses.classification import VoteLoss
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import kernel
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.thread_pool import ThreadPool

ROWS = 700
CASES = {
    "squared": (losses.SquaredError(), 1, lambda y, F: (F[0] - y) ** 2 / 2),
    "absolute": (losses.AbsoluteError(), 1, lambda y, F: np.abs(y - F[0])),
    "quantile": (losses.Quantile(0.8), 1, lambda y, F: np.maximum(0.8 * (y - F[0]), 0.2 * (F[0] - y))),
    "huber": (losses.Huber(deltas=(1.5,)), 1, lambda y, F: huber(1.5, y - F[0])),
    "tukey": (
        losses.Tukey(deltas=(3.0,)),
        1,
        lambda y, F: 1.5 * (1 - np.maximum(0, 1 - (y - F[0]) ** 2 / 9) ** 3),
    ),
    "logistic": (losses.LogLoss(), 1, lambda y, F: np.logaddexp(0, F[0]) - y * F[0]),
    "multinomial": (losses.LogLoss(), 4, lambda y, F: -log_softmax(F, axis=0)[y, np.arange(len(y))]),
    "exponential": (losses.Exponential(), 1, lambda y, F: np.exp(-(2.0 * y - 1) * F[0])),
}


def sample(name):
    rng, (loss, outputs, _) = np.random.default_rng(0), CASES[name]
    y = rng.exponential(size=ROWS) if loss.power else rng.integers(0, max(2, outputs), ROWS).astype(np.uint8)
    return y, rng.uniform(0.1, 2, ROWS).astype(np.float32), rng.normal(0, 2, (outputs, ROWS))


def evaluate(loss, y, weights, scores):
    buffers = GradientBuffers.at(y, weights, scores)
    return loss.differentiate(buffers, Workspace.of(ThreadPool(1))), buffers


@pytest.mark.parametrize("name", CASES)
def test_value_and_derivatives_match_finite_differences(name):
    loss, outputs, value = CASES[name]
    y, weights, scores = sample(name)
    total, buffers = evaluate(loss, y, weights, scores)
    assert total == pytest.approx(value(y, scores) @ weights, rel=1e-6)
    for output, step in enumerate(1e-4 * np.eye(outputs)[:, :, None]):
        below, at, above = value(y, scores - step), value(y, scores), value(y, scores + step)
        slope, curvature = (above - below) / 2e-4, (above - 2 * at + below) / 1e-8
        if name in ("huber", "tukey"):  # the curvature of the touching parabola
            curvature = slope / (scores[0] - y)
        np.testing.assert_allclose(buffers.gradients[output], slope, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(buffers.hessians[output], curvature, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_weighted", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_best_constant_is_the_minimum(name, is_weighted):
    loss, outputs, value = CASES[name]
    y, weights, _ = sample(name)

    def total(constant):
        return np.average(
            value(y, np.repeat(constant[:, None], ROWS, axis=1)), weights=weights if is_weighted else None
        )

    least = minimize(total, np.ones(outputs), method="Powell", options={"xtol": 1e-10, "ftol": 1e-13}).fun
    assert total(loss.best_constant(y, weights[: ROWS * is_weighted], outputs)) == pytest.approx(
        least, rel=1e-8
    )


def test_robust_losses_take_their_delta_from_the_residuals():
    y, _, scores = sample("huber")
    buffers, sizes = GradientBuffers.at(y, np.empty(0, np.float32), scores), np.abs(y - scores[0])
    assert losses.Huber(0.8).adapted(buffers).deltas[0] == pytest.approx(
        np.quantile(sizes, 0.8, method="averaged_inverted_cdf")
    )
    assert losses.Tukey().adapted(buffers).deltas[0] == pytest.approx(4.685 * 1.4826 * np.median(sizes))


@given(
    st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 4)), min_size=1, max_size=12),
    st.sampled_from([0.1, 0.5, 0.75]),
)
def test_weighted_quantiles_are_those_of_repeated_rows(rows, level):
    values, weights = np.array(rows).T
    repeated = np.repeat(values, weights).astype(float)
    expected = np.quantile(repeated, level, method="averaged_inverted_cdf")
    assert weighted_quantile(values.astype(float), weights, level) == expected
    assert weighted_quantile(repeated, weights[:0], level) == expected


@pytest.mark.parametrize("name", ["logistic", "multinomial"])
def test_adaboosts_loss_is_the_multiclass_exponential(name):
    y, weights, scores = sample(name)
    full = np.vstack([-scores / 2, scores / 2]) if len(scores) == 1 else scores - scores.mean(axis=0)
    classes = len(full)
    coding = np.where(np.arange(classes)[:, None] == y, 1, -1 / (classes - 1))
    expected = np.exp(-(coding * (classes - 1) * full).sum(axis=0) / classes) @ weights
    assert evaluate(VoteLoss(), y, weights, scores)[0] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["logistic", "multinomial"])
def test_extreme_scores_stay_finite(name):
    loss, _, value = CASES[name]
    y, weights, scores = sample(name)
    total, buffers = evaluate(loss, y, weights, scores * 1e4)
    assert total == pytest.approx(value(y, scores * 1e4) @ weights, rel=1e-6)
    assert np.abs(buffers.gradients).max() <= 1
    assert buffers.hessians.min() >= 0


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
