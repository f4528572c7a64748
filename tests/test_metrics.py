"""The metrics that are spelt out here, against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from stagewise.metrics.named import METRICS, Truth

CASES = st.tuples(st.integers(0, 10**6), st.sampled_from([(60,), (60, 3)]), st.booleans())


def rows_for(seed, shape, is_weighted):
    """Predictions with many ties, and weights with some zeros."""
    rng = np.random.default_rng(seed)
    weights = rng.choice([0, 0.5, 1, 7], 60).astype(np.float32) if is_weighted else None
    return rng.random(shape), rng.random(shape).round(1), weights


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("RMSE", metrics.root_mean_squared_error),
        ("MSE", metrics.mean_squared_error),
        ("MAE", metrics.mean_absolute_error),
    ],
)
@given(case=CASES)
def test_errors(name, oracle, case):
    y, predictions, weights = rows_for(*case)
    expected = oracle(y, predictions, sample_weight=weights)
    assert METRICS[name].measure(Truth(y, weights), predictions) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("AUC", metrics.roc_auc_score),
        ("AP", metrics.average_precision_score),
        ("accuracy", lambda y, p, **named: metrics.accuracy_score(y, p > 0.5, **named)),
        ("error", lambda y, p, **named: metrics.zero_one_loss(y, p > 0.5, **named)),
    ],
)
@given(case=CASES)
def test_one_label_or_several(name, oracle, case):
    y, probabilities, weights = rows_for(*case)
    labels = (y < 0.25 + probabilities / 2).astype(np.uint8)
    expected = oracle(labels, probabilities, sample_weight=weights)
    assert METRICS[name].measure(Truth(labels, weights), probabilities) == pytest.approx(expected)
