"""The loss in CONTRIBUTING.md works as that page says, from a file outside the package."""

import dataclasses
import importlib.util
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import xgboost

import stagewise as sw
from tables import HASTY, labels_from, numbers

PAGE = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text()
EXAMPLE, _, _ = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)


def imported(source, folder):
    (path := folder / "expectile.py").write_text(source)
    spec = importlib.util.spec_from_file_location("expectile", path)
    sys.modules["expectile"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Expectile


@pytest.fixture(scope="module")
def loss(tmp_path_factory):
    return imported(EXAMPLE, tmp_path_factory.mktemp("loss"))(0.8)


def two_groups():
    rng = np.random.default_rng(0)
    group = np.arange(600) % 2
    return group[:, None], 1e4 * rng.exponential(1 + 9 * group), rng.uniform(0.5, 2, 600)


@pytest.mark.parametrize("kind", [sw.BoostRegressor, sw.GradientBoostingRegressor])
@pytest.mark.parametrize("has_offset", [False, True])
def test_it_finds_scipys_expectiles(loss, kind, has_offset):
    X, y, weights = two_groups()
    offset = np.linspace(0, 1e5, len(y)) * has_offset
    model = kind(loss=loss, n_estimators=40, learning_rate=0.5)
    model.fit(X, y + offset, weights, offset=offset if has_offset else None)
    assert model.model_.base_score[0] == pytest.approx(
        scipy.stats.expectile(y, 0.8, weights=weights), rel=1e-5
    )
    expected = [scipy.stats.expectile(y[each::2], 0.8, weights=weights[each::2]) for each in (0, 1)]
    assert model.predict([[0], [1]], offset=0) == pytest.approx(expected, rel=1e-4)


def test_its_trees_are_xgboosts(loss):
    def derivatives(y, score):
        weight = np.where(score > y, 0.4, 1.6)
        return weight * (score - y), weight

    X, y = numbers(levels=16)
    settings = {"n_estimators": 10, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 1}
    theirs = xgboost.XGBRegressor(objective=derivatives, base_score=scipy.stats.expectile(y, 0.8), **settings)
    ours = sw.BoostRegressor(loss=loss, **settings)
    assert ours.fit(X, y).predict(X) == pytest.approx(theirs.fit(X, y).predict(X), abs=1e-3)


def test_the_automatic_fit_of_two_outputs_is_saved_without_it(loss, tmp_path):
    X, y, _ = two_groups()
    model = sw.BoostRegressor(loss=loss, **HASTY).fit(X, np.column_stack([y, -y]))
    expected = [scipy.stats.expectile(sign * y[1::2], 0.8) for sign in (1, -1)]
    assert model.predict([[1]])[0] == pytest.approx(expected, rel=0.15)
    model.save(tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert loaded.metric_ == "asymmetric RMSE"
    with pytest.raises(ValueError, match="pass it again"):
        loaded.fit(X, y)


def test_an_edited_formula_is_not_served_from_the_cache(loss, tmp_path):
    X, y, _ = two_groups()
    mirrored = imported(EXAMPLE.replace("error > 0", "error < 0"), tmp_path)(0.8)
    for each, level in ((loss, 0.8), (mirrored, 0.2)):
        model = sw.BoostRegressor(loss=each, n_estimators=1).fit(X, y)
        assert model.model_.base_score[0] == pytest.approx(scipy.stats.expectile(y, level), rel=1e-5)


def test_a_loss_with_no_power_still_steps_in_the_targets_units(loss):
    X, y, _ = two_groups()
    unscaled = type("Unscaled", (type(loss),), {"power": 0})(0.8)
    model = sw.GradientBoostingRegressor(loss=unscaled, n_estimators=20, learning_rate=1).fit(X, y)
    assert model.predict([[1]]) == pytest.approx(scipy.stats.expectile(y[1::2], 0.8), rel=1e-4)


def test_a_subclass_of_ours_is_not_saved_as_its_parent(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Cautious(sw.losses.Poisson):
        longest_step: float = 0.01

    X, y, _ = two_groups()
    sw.BoostRegressor(loss=Cautious(), n_estimators=1).fit(X, y).save(tmp_path / "model.sw")
    assert sw.load(tmp_path / "model.sw").loss == "custom"


def test_it_is_refused_where_it_does_not_belong(loss):
    class TwoClasses(sw.losses.LogLoss):
        def inverse_link(self, outputs):
            return "logistic"

    X, y = numbers(60)
    for model, message in (
        (sw.BoostClassifier(loss=loss), "loss must be 'exponential', 'log_loss'"),
        (sw.BoostClassifier(loss=TwoClasses()), "3 classes, so the loss's inverse_link must be 'softmax'"),
        (sw.BoostRegressor(loss=loss, device="cuda"), "needs device='cpu'"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(X, labels_from(y, 3))
