import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import stagewise as sw
from tables import labels_from, mixed, numbers

matplotlib.use("Agg")
FRAME, Y = mixed(400)
FRAME = FRAME.rename(columns={"a": r"$\oops$", "b": "_b"})


@pytest.fixture(autouse=True)
def every_figure_draws():
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO(), dpi=30)
    plt.close("all")


def test_learning_curves_and_importances():
    model = sw.BoostRegressor(n_estimators=9).fit(FRAME, Y, X_val=FRAME[:50], y_val=Y[:50])
    ax = sw.plot.learning_curves(model)
    assert {line.get_label(): line.get_ydata().tolist() for line in ax.lines} == model.history_
    given = plt.subplots()[1]
    assert sw.plot.importances(model, most=3, ax=given) is given
    assert [bar.get_width() for bar in given.patches] == sorted(model.feature_importances_)[-3:]


def test_losses():
    residual, margin = sw.plot.losses()
    x, y = residual.lines[0].get_data()
    np.testing.assert_allclose(y, x**2 / 2, rtol=1e-6)
    np.testing.assert_allclose(margin.lines[1].get_ydata(), np.log2(1 + np.exp(-2 * x)), rtol=1e-6)


@pytest.mark.parametrize("kind", [sw.GradientBoostingRegressor, sw.BoostRegressor, sw.AdaBoostRegressor])
def test_rounds(kind):
    X, y = numbers(100)
    X = X[:, :1]
    model = kind(n_estimators=4, trace=True).fit(X, y)
    axes = sw.plot.rounds(model, X, y, rounds=[1, 4])
    assert axes.shape == (2, 3)
    np.testing.assert_allclose(axes[1, 2].lines[0].get_ydata(), model.predict(np.sort(X, axis=0)))


def test_rounds_of_one_class_among_many():
    y = labels_from(Y, 3)
    model = sw.GradientBoostingClassifier(n_estimators=2, trace=True).fit(FRAME, y)
    dots = sw.plot.rounds(model, FRAME, y, column="c", label=2)[0, 0].collections[0].get_offsets()
    assert set(dots[:, 1].compressed().round(1)) == {-0.3, 0.7}
    with pytest.raises(ValueError, match="label must be"):
        sw.plot.rounds(model, FRAME, y)


def test_point_weights():
    X, y = numbers(60, 2)
    y = labels_from(y, 3)
    model = sw.AdaBoostClassifier(n_estimators=6, trace=True).fit(X, y)
    axes = sw.plot.point_weights(model, X, y)
    sizes = np.concatenate([dots.get_sizes() for dots in axes[-1].collections[-3:]])
    assert np.corrcoef(sizes, model.trace_[5].weights[np.argsort(y, kind="stable")])[0, 1] == pytest.approx(1)
    with pytest.raises(ValueError, match="trace=True"):
        sw.plot.point_weights(model.set_params(trace=False).fit(X, y), X, y)


def test_tree_asks_the_models_questions():
    rows = np.arange(400)
    frame = pd.DataFrame(
        {"shop": np.array(list("abcd"))[rows % 4], "day": np.datetime64("2024-01-01") + rows // 200 * 2}
    )
    y = 8 * (rows % 4 == 2) + rows // 200
    model = sw.BoostRegressor(n_estimators=2, max_depth=2, learning_rate=0.5, reg_lambda=0).fit(frame, y)
    texts = {text.get_text() for text in sw.plot.tree(model, 1).texts}
    assert {"shop in\nc", "+1.62", "-0.625"} <= texts
    assert any(text.startswith("day\n≤ 2024-01-02T00:0") for text in texts)


@pytest.mark.parametrize("learner", [sw.learners.Linear(), sw.learners.Spline()])
def test_curves_and_paths(learner):
    frame = FRAME.drop(columns=["shop", "street"]) if isinstance(learner, sw.learners.Linear) else FRAME
    model = sw.GradientBoostingRegressor(estimator=learner).fit(frame, Y)
    assert sw.plot.curves(model).size >= 2
    np.testing.assert_array_equal(
        sw.plot.curves(model, ["_b"])[0, 0].lines[1].get_ydata(), model.curve("_b")[1][:-1]
    )
    first = model.selected_[0]
    expected = model.coef_[first] if hasattr(model, "coef_") else np.sum(model.selected_ == first)
    assert sw.plot.paths(model).lines[0].get_ydata()[-1] == expected


def test_rounds_labels_categories_and_dates():
    frame = FRAME.assign(day=(np.datetime64("2024-01-01") + np.arange(400)).astype("M8[s]"))
    frame.loc[3, "day"] = None
    model = sw.BoostRegressor(n_estimators=2, trace=True).fit(frame, Y)
    ticks = sw.plot.rounds(model, frame, Y, column="shop", rounds=2)[0, 0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == list("uvwxyz")
    assert sw.plot.rounds(model, frame, Y, column="day")[0, 2].lines[0].get_xdata()[0] == frame["day"][0]


@pytest.fixture(scope="module")
def explained():
    frame = FRAME.assign(day=(np.datetime64("2024-01-01") + np.arange(400)).astype("M8[s]"), flag=Y > 6)
    model = sw.BoostClassifier(n_estimators=6, max_depth=3).fit(
        frame, np.array(list("pqr"))[labels_from(Y, 3)]
    )
    return model, frame, model.explain(frame)


def test_beeswarm(explained):
    explanation = explained[2]
    top = explanation.of("q").importances().argmax()
    ax = sw.plot.beeswarm(explanation, most=8, label="q")
    np.testing.assert_array_equal(ax.collections[-1].get_offsets()[:, 0], explanation.values[:, top, 1])
    assert ax.get_yticklabels()[-1].get_text() == explanation.feature_names[top]
    with pytest.raises(ValueError, match="label must be one of"):
        sw.plot.beeswarm(explanation)
    with pytest.raises(TypeError, match=r"model\.explain"):
        sw.plot.beeswarm(explained[0])


@pytest.mark.parametrize("most", [1, 3, 8])
def test_a_waterfall_runs_from_the_base_to_the_score(explained, most):
    model, frame, explanation = explained
    ax = sw.plot.waterfall(explanation, 5, most=most, label="r")
    assert len(ax.patches) == most
    assert ax.patches[0].get_x() == pytest.approx(explanation.base_values[5, 2])
    assert ax.patches[-1].get_x() + ax.patches[-1].get_width() == pytest.approx(
        model.decision_function(frame)[5, 2]
    )
    labels = {label.get_text() for label in ax.get_yticklabels()}
    assert labels >= (
        {"day = 2024-01-06", f"shop = {frame['shop'][5]}"} if most == 8 else {f"{9 - most} other columns"}
    )


@pytest.mark.parametrize(
    ("column", "color"), [("_b", None), ("shop", "c"), ("day", "street"), ("flag", "flag")]
)
def test_dependence_shows_every_row(explained, column, color):
    _, frame, explanation = explained
    ax = sw.plot.dependence(explanation, column, color=color, label="p")
    gaps = [line.get_ydata() for line in ax.lines if line.get_label() == "missing"]
    heights = np.concatenate([*(dots.get_offsets()[:, 1] for dots in ax.collections), *gaps])
    assert sorted(heights) == sorted(explanation.values[:, frame.columns.get_loc(column), 0])


@pytest.mark.parametrize("column", [r"$\oops$", "shop", "day"])
def test_partial_dependence(explained, column):
    model, frame, _ = explained
    effect = model.partial_dependence(frame, column, 8)
    ax = sw.plot.partial_dependence(effect, curves=4, label="q")
    assert ax.lines[4].get_label() == "average"
    np.testing.assert_array_equal(ax.lines[4].get_ydata()[:6], effect.average[:6, 1])
    assert [line.get_label() for line in sw.plot.partial_dependence(effect).lines[:3]] == list("pqr")


def test_a_tree_of_several_outputs():
    model = sw.BoostRegressor(n_estimators=2, max_depth=1).fit(FRAME, np.column_stack([Y, -Y]))
    assert sw.plot.tree(model, 3).get_title() == "round 2: the score of 1"
