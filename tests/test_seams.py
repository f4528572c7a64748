"""A loss of two parameters, and a feature transform, are each one file, as CONTRIBUTING.md shows them."""

import inspect
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import stagewise as sw
from stagewise import links, serving
from stagewise.features.base import TRANSFORM_KINDS

PAGE = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text()
_, GAUSSIAN, RADIUS = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (4000, 3))


def run_file(source, folder):
    (folder / "new.py").write_text(source)
    return runpy.run_path(folder / "new.py", run_name="new")


def test_a_gaussian_loss_learns_the_mean_and_the_spread(tmp_path, monkeypatch):
    truth = np.column_stack([10 + 3 * (X[:, 0] > 0), np.where(X[:, 1] > 0, 2.0, 0.5)])
    y = RNG.normal(*truth.T)
    loss = run_file(GAUSSIAN, tmp_path)["Gaussian"]()
    for settings in ({"n_estimators": 100, "max_depth": 2}, {"effort": "low"}):
        model = sw.BoostRegressor(loss=loss, **settings).fit(X, y, np.ones(len(y)))
        np.testing.assert_allclose(model.model_.base_score, [y.mean(), np.log(y.std())], atol=0.1)
        predicted = np.column_stack([model.predict(X), np.exp(model.raw_scores(X)[:, 1])])
        assert np.median(np.abs(predicted / truth - 1), axis=0).max() < 0.1
    assert model.score(X, y) > 0.45
    explanation = model.explain(X[:5])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model.raw_scores(X[:5])
    )

    model.save(tmp_path / "m.sw")
    np.testing.assert_array_equal(serving.load(tmp_path / "m.sw").predict_one(X[0]), model.predict(X)[0])
    with pytest.raises(ValueError, match="link 'gaussian'"):
        model.to_onnx(tmp_path / "m.onnx")
    monkeypatch.delitem(links._LINKS, "gaussian")
    with pytest.raises(ValueError, match=r"m.sw\. The model's link 'gaussian' is unknown; import the module"):
        sw.load(tmp_path / "m.sw")


def test_the_command_trains_and_scores_a_gaussian_loss(run, tmp_path):
    y = RNG.normal(10 + 3 * (X[:, 0] > 0))
    np.savetxt("t.csv", np.column_stack([X, y]), delimiter=",", header="a,b,c,y", comments="")
    (tmp_path / "loss.py").write_text(GAUSSIAN + "loss = Gaussian()")
    train = "train t.csv --target y --loss loss.py:loss --n-estimators 50 -o m.sw"
    assert run(*train.split())[0] == 0
    rmse = np.sqrt(np.mean((sw.load("m.sw").model_.predict(dict(zip("abc", X.T, strict=True))) - y) ** 2))
    assert f"{rmse:.5g}" in run("evaluate", "m.sw", "t.csv")[1]
    assert run("report", "m.sw", "t.csv", "-o", "r.html")[0] == 0


def test_a_new_feature_transform_is_tried_saved_and_explained(tmp_path, request):
    y = np.cos(15 * np.hypot(X[:, 0], X[:, 1])) + RNG.normal(0, 0.05, len(X))
    settings = {"learning_rate": 0.3, "early_stopping_rounds": 5}
    before = sw.BoostRegressor(**settings).fit(X[:1000], y[:1000])
    request.addfinalizer(lambda: TRANSFORM_KINDS.pop("radius", None))
    run_file(RADIUS, tmp_path)
    model = sw.BoostRegressor(**settings).fit(X[:1000], y[:1000])
    assert "distance from the centre of column" in " ".join(model.search_["derived"])
    assert 1 - model.score(X[1000:], y[1000:]) < 0.8 * (1 - before.score(X[1000:], y[1000:]))

    explanation = model.explain(X[:50])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model.predict(X[:50])
    )
    assert model.feature_importances_[:2].min() > 0.3
    model.save(tmp_path / "m.sw")
    assert serving.load(tmp_path / "m.sw").predict_one(X[0]) == model.predict(X)[0]
    with pytest.raises(ValueError, match="feature transform 'radius'"):
        model.to_onnx(tmp_path / "m.onnx")
    del TRANSFORM_KINDS["radius"]
    with pytest.raises(ValueError, match="'radius' is unknown; import the module"):
        sw.load(tmp_path / "m.sw")


@pytest.mark.parametrize(
    ("kind", "sibling", "differences"),
    [
        (sw.BoostRegressor, sw.BoostRanker, {"alpha"}),
        (sw.BoostClassifier, sw.BoostRanker, {"class_weight"}),
        (sw.BoostSurvival, sw.BoostRanker, {"estimator"}),
        (sw.GradientBoostingClassifier, sw.GradientBoostingRegressor, {"loss"}),
    ],
)
def test_a_constructor_spells_out_the_same_parameters_as_its_sibling(kind, sibling, differences):
    parameters, others = (inspect.signature(estimator).parameters for estimator in (kind, sibling))
    assert {name for name in parameters | others if parameters.get(name) != others.get(name)} == differences
    assert all(f"{name}:" in inspect.getsource(kind.__init__) for name in parameters)


def test_a_link_is_itself_after_pickling():
    assert pickle.loads(pickle.dumps(links.SOFTMAX)) is links.SOFTMAX


def test_several_targets_are_not_scored_against_one():
    model = sw.BoostRegressor(n_estimators=2).fit(X, X[:, :2])
    with pytest.raises(ValueError, match="different number of output"):
        model.score(X, X[:, 0])


def test_a_subclass_may_keep_a_parameter_outside_its_dict():
    class Rising(sw.BoostRegressor):
        monotone_constraints = property(lambda self: [1, 0, 0], lambda self, value: None)

    assert np.ptp(Rising(n_estimators=3).fit(X, -X[:, 0]).predict(np.eye(3)[0] * X[:, :1]).round(9)) < 0.05
