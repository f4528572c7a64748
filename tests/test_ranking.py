import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

import stagewise as sw
from stagewise.dataset import Dataset
from stagewise.losses import LambdaMART, RankBoost
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.metrics.orders import mean_average_precision, ndcg
from stagewise.runtime.thread_pool import ThreadPool
from tables import HASTY, labels_from, numbers

X, SIGNAL = numbers(1200)
RNG = np.random.default_rng(0)
GRADES, QUERIES = labels_from(SIGNAL + RNG.normal(size=1200), 4), RNG.integers(0, 25, 1200)
SCORES = RNG.normal(size=1200)


def differentiate(loss, scores=SCORES):
    fit = GradientBuffers.at_constant(Dataset(GRADES.astype(float), keys=QUERIES), np.zeros(1))
    fit.raw_scores[0] = scores
    return loss.differentiate(fit, Workspace.of(ThreadPool(1))) / len(scores), fit


def test_metrics_are_scikit_learns():
    each = [(GRADES[query == QUERIES], SCORES[query == QUERIES]) for query in range(25)]
    expected = np.mean([ndcg_score([2**y - 1], [s], k=10) for y, s in each])
    assert ndcg(GRADES, SCORES, QUERIES, None, 10) == pytest.approx(expected)
    assert 1 - differentiate(LambdaMART())[0] == pytest.approx(expected)
    precision = np.mean([average_precision_score(y > 0, s) for y, s in each])
    assert mean_average_precision(GRADES, SCORES, QUERIES, None) == pytest.approx(precision)


def test_lambdas_are_those_of_every_pair():
    rows, fit = np.flatnonzero(QUERIES == 3), differentiate(LambdaMART(4))[1]
    gains, scores = 2.0 ** GRADES[rows] - 1, SCORES[rows]
    discounts = 1 / np.log2(np.arange(len(rows)) + 2) * (np.arange(len(rows)) < 12)
    own, leads = discounts[np.argsort(np.argsort(-scores))], scores[:, None] - scores
    change = (
        np.maximum(gains[:, None] - gains, 0)
        * np.abs(own[:, None] - own)
        / (np.sort(gains)[::-1] @ discounts)
    )
    wrong = 1 / (1 + np.exp(leads))
    pulls = change / (0.01 + np.abs(leads)) * wrong
    pulls *= np.log2(1 + 2 * pulls.sum()) / (2 * pulls.sum())
    np.testing.assert_allclose(fit.gradients[0, rows], pulls.sum(0) - pulls.sum(1), atol=1e-6)
    curvatures = pulls * (1 - wrong)
    np.testing.assert_allclose(fit.hessians[0, rows], curvatures.sum(0) + curvatures.sum(1), atol=1e-6)


def test_rankboost_is_the_mean_over_pairs():
    value, fit = differentiate(RankBoost())
    means = []
    for rows in (np.flatnonzero(query == QUERIES) for query in range(25)):
        is_pair = GRADES[rows, None] > GRADES[rows]
        pairs = is_pair * np.exp(SCORES[rows] - SCORES[rows, None]) / is_pair.sum()
        means.append(pairs.sum())
        np.testing.assert_allclose(
            fit.gradients[0, rows], len(rows) * (pairs.sum(0) - pairs.sum(1)), atol=1e-5
        )
        np.testing.assert_allclose(
            fit.hessians[0, rows], len(rows) * (pairs.sum(0) + pairs.sum(1)), atol=1e-5
        )
    assert value == pytest.approx(np.mean(means))


def test_ids_may_be_of_any_type():
    expected = sw.BoostRanker(**HASTY).fit(X, GRADES, qid=QUERIES).predict(X)
    for ids in ([f"q{7 * each % 25}" for each in QUERIES], -QUERIES / 2, QUERIES.astype("M8[D]")):
        np.testing.assert_array_equal(sw.BoostRanker(**HASTY).fit(X, GRADES, qid=ids).predict(X), expected)


@pytest.mark.parametrize("loss", ["lambdamart", "rankboost"])
def test_one_long_query(loss):
    """Its ten billion pairs would not be visited in the suite's time."""
    X, signal = numbers(150_000, 2)
    grades, queries = labels_from(signal, 3), np.zeros(150_000)
    model = sw.BoostRanker(loss=loss, n_estimators=5, max_depth=2).fit(X, grades, qid=queries)
    assert model.score(X, grades, qid=queries) > 0.9


def test_validation_is_by_query_and_stops_at_the_highest():
    held = QUERIES < 8
    model = sw.BoostRanker(eval_metric=["map", "ndcg@3"], learning_rate=0.3, effort="low")
    model.fit(
        X[~held], GRADES[~held], qid=QUERIES[~held], X_val=X[held], y_val=GRADES[held], qid_val=QUERIES[held]
    )
    assert max(model.history_["ndcg@3"]) == pytest.approx(
        ndcg(GRADES[held], model.predict(X[held]), QUERIES[held], None, 3)
    )


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (GRADES, {}, "qid=ids"),
        (GRADES - 1, {"qid": QUERIES}, "from 0 to 31.*rankboost"),
        (GRADES, {"qid": np.arange(1200)}, "No query has two rows"),
        (GRADES, {"qid": np.zeros(1200)}, "one group or query"),
        (GRADES, {"qid": [None, *QUERIES[1:]]}, "qid is missing"),
        (GRADES, {"qid": QUERIES, "sample_weight": 1 + GRADES}, "differs within a query"),
        (GRADES, {"qid": QUERIES, "X_val": X, "y_val": GRADES}, "qid_val"),
    ],
)
def test_bad_input(y, arguments, message):
    with pytest.raises(ValueError, match=message):
        sw.BoostRanker().fit(X, y, **arguments)
