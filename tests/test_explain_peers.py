"""SHAP values, against XGBoost's and LightGBM's for the same trees."""

import lightgbm
import numpy as np
import pytest
import scipy.sparse
import xgboost

import stagewise as sw
from tables import labels_from, mixed, numbers

FRAME, Y = mixed(500)


def assert_equal_contributions(explanation, theirs):
    """The other libraries put the outputs before the columns, and the base value after them."""
    ours = np.concatenate([explanation.values, explanation.base_values[:, None]], axis=1)
    np.testing.assert_allclose(np.moveaxis(ours, 1, -1), theirs, atol=2e-5)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_xgboost_explains_our_export_as_we_do(classes, tmp_path):
    X, y = numbers(500, 6, gaps=0.1)
    model = (sw.BoostClassifier if classes else sw.BoostRegressor)(n_estimators=8, max_depth=7)
    model.fit(X, labels_from(y, classes) if classes else y).to_xgboost(tmp_path / "model.json")
    theirs = xgboost.Booster(model_file=tmp_path / "model.json")
    assert_equal_contributions(model.explain(X), theirs.predict(xgboost.DMatrix(X), pred_contribs=True))


def test_we_explain_xgboosts_model_of_sparse_rows_as_it_does(tmp_path):
    """To XGBoost an absent entry is a gap, and a stored zero is not."""
    X, y = numbers(300, 5, levels=6)
    sparse = scipy.sparse.csr_array(np.where(X < -0.5, 0, X + 1))
    sparse.data -= 1
    theirs = xgboost.train({"nthread": 1}, matrix := xgboost.DMatrix(sparse, y), 5)
    theirs.save_model(tmp_path / "model.json")
    model = sw.load(tmp_path / "model.json")
    assert_equal_contributions(model.explain(sparse), theirs.predict(matrix, pred_contribs=True))
    dense = np.where(X < -0.5, np.nan, X)
    np.testing.assert_array_equal(model.apply(sparse), model.apply(dense))
    np.testing.assert_array_equal(*(model.partial_dependence(each, 1).individual for each in (sparse, dense)))


def test_we_explain_lightgbms_model_of_categories_as_it_does(tmp_path):
    frame = FRAME.astype({"shop": "category"}).drop(columns="street")
    settings = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    theirs = lightgbm.train(settings, lightgbm.Dataset(frame, Y), 5).save_model(tmp_path / "model.txt")
    explanation = sw.load(tmp_path / "model.txt").explain(frame)
    assert_equal_contributions(explanation, theirs.predict(frame, pred_contrib=True))
