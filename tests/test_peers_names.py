import inspect
from pathlib import Path

import pytest

import stagewise as sw
from stagewise.estimators.translations import TRANSLATIONS
from tables import numbers

X, Y = numbers(30)


@pytest.mark.parametrize(
    ("kind", "name", "hint"),
    [
        (sw.BoostRegressor, "num_leaves", "'max_leaves' to the constructor"),
        (sw.GradientBoostingClassifier, "num_leaves", "'max_leaf_nodes' to the constructor"),
        (sw.BoostClassifier, "scale_pos_weight", "'class_weight' to the constructor"),
        (sw.BoostRanker, "eval_set", "'X_val' to fit. Its target goes in y_val"),
        (sw.BoostRanker, "group", "'qid' to fit"),
        (sw.BoostSurvival, "cat_features", "'categorical_features' to the constructor"),
        (sw.AdaBoostRegressor, "l2_leaf_reg", "'reg_lambda', which this estimator does not take"),
        (sw.BoostRegressor, "tree_method", "Leave it out"),
    ],
)
def test_the_error_for_their_name_gives_ours(kind, name, hint):
    with pytest.raises(TypeError, match=hint):
        kind(**{name: 1})
    with pytest.raises(ValueError, match=hint):
        kind().set_params(**{name: 1})
    with pytest.raises(TypeError, match=hint):
        kind().fit(X, Y, **{name: 1})


def test_a_slip_or_a_name_in_the_wrong_place():
    with pytest.raises(TypeError, match="Did you mean 'max_depth'"):
        sw.BoostRegressor(max_dept=1)
    with pytest.raises(TypeError, match="'early_stopping_rounds' to the constructor"):
        sw.BoostRegressor().fit(X, Y, early_stopping_rounds=5)


def test_a_subclass_may_take_their_names():
    class Mine(sw.BoostRegressor):
        def __init__(self, depth=3, **others):
            self.depth = depth
            super().__init__(max_depth=depth, **others)

    assert Mine(depth=2, n_estimators=1).set_params(depth=4).fit(X, Y).max_depth == 2
    assert "max_depth" in inspect.signature(sw.BoostRegressor).parameters


def test_every_name_is_ours_and_on_the_page():
    kinds = (sw.BoostRegressor, sw.BoostClassifier, sw.BoostRanker, sw.GradientBoostingRegressor)
    ours = {
        name for kind in kinds for each in (kind, kind.fit) for name in inspect.signature(each).parameters
    }
    translated = [translation for translation in TRANSLATIONS if translation.ours]
    assert {translation.ours for translation in translated} <= ours
    page = (Path(__file__).parents[1] / "docs/moving-in.md").read_text()
    names = {
        name
        for row in translated
        for name in (row.ours, *row.xgboost.split()[:1], *row.lightgbm.split()[:1], *row.others.split())
    }
    assert [name for name in names if f"`{name}`" not in page] == []


def test_a_name_of_ours_is_not_given_as_its_own_translation():
    with pytest.raises(TypeError, match="Other estimators of stagewise take it"):
        sw.GradientBoostingRegressor(min_child_weight=5)
