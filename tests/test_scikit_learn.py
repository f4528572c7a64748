import numpy as np
import pytest
from sklearn import ensemble
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import stagewise as sw
from tables import HASTY, mixed, numbers

REASON = (
    "Holdouts, row sampling, bin edges and default penalties count rows, so a weight of 2 is not two rows."
)
NOT_REPEATS = {f"check_sample_weight_equivalence_on_{kind}_data": REASON for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [
        kind(**each)
        for kind in (sw.BoostRegressor, sw.BoostClassifier)
        for each in (HASTY, {"n_estimators": 20})
    ]
    + [
        sw.AdditiveClassifier(early_stopping_rounds=3),
        sw.AdditiveRegressor(early_stopping_rounds=3),
        sw.AdaBoostClassifier(),
        sw.AdaBoostRegressor(),
        sw.GradientBoostingClassifier(),
        sw.GradientBoostingRegressor(),
    ],
    expected_failed_checks=lambda _: NOT_REPEATS,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_in_two_processes():
    X, y = numbers()
    pipeline = make_pipeline(StandardScaler(), sw.BoostRegressor(n_estimators=40))
    search = GridSearchCV(pipeline, {"boostregressor__max_depth": np.array([1, 4])}, n_jobs=2, cv=3).fit(X, y)
    assert search.best_params_ == {"boostregressor__max_depth": 4}
    assert search.best_score_ > 0.95


def test_names_are_forgotten_on_refitting_to_an_array():
    frame, y = mixed(200)
    model = sw.BoostRegressor(n_estimators=2).fit(frame, y)
    assert model.feature_names_in_.tolist() == frame.columns.tolist()
    assert not hasattr(model.fit(*numbers()), "feature_names_in_")


@pytest.mark.parametrize("method", ["AdaBoost", "GradientBoosting"])
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_the_defaults_are_scikit_learns(method, task):
    ours, theirs = (getattr(home, method + task)().get_params() for home in (sw, ensemble))
    shared = (ours.keys() & theirs.keys()) - {"random_state", "verbose", "algorithm", "criterion"}
    assert len(shared) >= 3
    assert {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}
