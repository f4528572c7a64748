"""The playground without a browser: its scripts, its lessons, and what a round shows."""

import dataclasses
import re
from dataclasses import replace

import numpy as np
import pytest
from bokeh.document import Document
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.linear_model import lars_path
from sklearn.metrics import log_loss, mean_pinball_loss, root_mean_squared_error

from stagewise.playground.fit import fit
from stagewise.playground.narration import narrate
from stagewise.playground.page import Page
from stagewise.playground.panels import curves_panel, round_panels
from stagewise.playground.presets import PRESETS
from stagewise.playground.script import script
from stagewise.playground.settings import VALUES, Settings, adjusted, available, conflict

ANY_SETTINGS = st.builds(Settings, **{name: st.sampled_from(values) for name, values in VALUES.items()})


def lesson(name, **changes):
    return fit(replace(PRESETS[name].settings, **changes))


def pasted(text):
    variables = {}
    exec(text, variables)
    return variables


def scores(model, X):
    return model.decision_function(X) if model.task == "classification" else model.predict(X)


def line(panel, role):
    [found] = [line for line in panel.lines if line.role == role]
    return found


def all_dots(panel, field):
    return np.concatenate([getattr(dots, field) for dots in panel.dots])


def assert_says(name, *figures):
    assert [figure for figure in figures if figure not in PRESETS[name].lesson] == []


@pytest.mark.parametrize("name", PRESETS)
def test_a_presets_script_reproduces_the_fit_that_is_drawn(name):
    preset = PRESETS[name]
    assert adjusted(preset.settings) == preset.settings
    shown = fit(preset.settings)
    panel = round_panels(shown, preset.round_number).fit
    rounds = f"n_estimators={preset.round_number},"
    variables = pasted(re.sub(r"n_estimators=\d+,", rounds, shown.script))
    model = variables["model"]

    layout = preset.settings.data.layout
    if layout == "line":
        curve = line(panel, "fit")
        assert np.allclose(curve.y, scores(model, curve.x[:, None]))
    elif layout == "plane":
        x0 = np.linspace(*panel.x_range, 2 * panel.shading.shape[1] + 1)[1::2]
        x1 = np.linspace(*panel.y_range, 2 * panel.shading.shape[0] + 1)[1::2]
        probabilities = model.predict_proba([[first, second] for second in x1 for first in x0])[:, 1]
        assert np.allclose(panel.shading.ravel(), 2 * probabilities - 1)
    else:
        assert np.allclose(np.sort(all_dots(panel, "y")), np.sort(scores(model, variables["X"])), atol=1e-4)


def test_ten_points_give_the_errors_and_losses_worked_by_hand():
    shown = lesson("by_hand")
    errors = np.array([3 / 10, 3 / 14, 3 / 22])
    for round_number, error in enumerate(errors, 1):
        assert f"weighted error is {error:.3f}" in narrate(shown, round_number)
        assert f"= {np.log((1 - error) / error):.3f}" in narrate(shown, round_number)
    assert "x1 = 6.5" in narrate(shown, 3)
    assert shown.error_rate.train.tolist() == [0.3, 0.3, 0]
    losses = np.cumprod(2 * np.sqrt(errors * (1 - errors)))
    assert np.allclose(line(curves_panel(lesson("exponential_loss"), 1, False), "fit").y, losses)
    assert_says("exponential_loss", *(f"{loss:.3f}" for loss in losses))

    areas = np.sort(all_dots(round_panels(shown, 2).residuals, "diameters")) ** 2
    assert np.allclose(areas / areas.sum(), [1 / 14] * 7 + [1 / 6] * 3)


def test_confident_leaves_beat_discrete_votes_on_the_sphere():
    tutorial = {"discrete": "13.7%", "real": "5.7%", "gentle": "5.7%", "logit": "5.4%"}
    for method, error in tutorial.items():
        assert f"the test error is {error}" in narrate(lesson("four_adaboosts", method=method), 400)
        assert_says("four_adaboosts", error)


def test_wrong_labels_take_adaboosts_weight():
    shown = lesson("wrong_labels")
    assert "15% of the rows, and have 36% of the weight" in narrate(shown, 400)
    errors = [shown.error_rate.test.min(), shown.error_rate.test[-1]]
    errors.append(lesson("wrong_labels", method="logit").error_rate.test[-1])
    assert [f"{error:.1%}" for error in errors] == ["14.3%", "15.6%", "14.6%"]
    assert_says("wrong_labels", "36%", "14.3%", "15.6%", "14.6%")


def test_the_pseudo_residuals_drawn_are_each_losss_negative_gradient():
    def drawn(shown):
        return np.sort(all_dots(round_panels(shown, 1).residuals, "y"))

    squared = lesson("squared")
    assert np.allclose(drawn(squared), np.sort(squared.y - squared.y.mean()), atol=1e-6)
    assert set(drawn(lesson("quantile"))) == {-0.25, 0.75}
    classes = lesson("classes")
    labels = classes.y > 0
    assert np.allclose(drawn(classes), np.sort(labels - labels.mean()), atol=1e-6)


def test_the_new_learner_is_what_the_round_added():
    shown = lesson("quantile")
    panels = round_panels(shown, 2)
    learner = line(panels.learner, "learner")
    first, second, _ = shown.model.staged_predict(learner.x[:, None])
    assert np.allclose(learner.y, second - first)
    assert np.allclose(line(panels.fit, "previous").y, first)
    assert np.allclose(line(round_panels(lesson("classes"), 1).fit, "previous").y, -0.43, atol=0.005)


def test_weights_move_the_second_trees_splits_to_the_right():
    for weights, on_the_right in (("right", 2), ("equal", 0)):
        nodes = lesson("weights", weights=weights).snapshot(2).learner
        assert np.count_nonzero(nodes["threshold"][nodes["left"] > 0] > 0) == on_the_right


def test_lines_enter_as_in_the_lasso():
    shown = lesson("lines")
    _, entries, _ = lars_path(shown.X - shown.X.mean(axis=0), shown.y, method="lasso", max_iter=4)
    names = [load_diabetes().feature_names[feature] for feature in entries]
    assert len(names) == 4
    assert f"in order of entry: {', '.join(names)}" in narrate(shown, 150)
    assert round_panels(shown, 1).residuals.x_label == "bmi"


@pytest.mark.parametrize(
    ("name", "leaves"),
    [("no_penalty", 61), ("reg_lambda", 15), ("reg_alpha", 11), ("gamma", 12), ("min_child_weight", 7)],
)
def test_each_penalty_leaves_the_tutorials_tree(name, leaves):
    assert f"a tree of {leaves} leaves" in narrate(lesson(name), 1)
    assert_says(name, str(leaves))


def test_hubers_loss_resists_the_outliers():
    def distance_from_the_cosine(shown):
        curve = line(round_panels(shown, 100).fit, "fit")
        return root_mean_squared_error(np.cos(curve.x), curve.y)

    chasing = distance_from_the_cosine(lesson("outliers"))
    assert distance_from_the_cosine(lesson("outliers", loss="huber")) < 0.6 * chasing


def test_the_test_loss_turns_up_with_too_many_rounds():
    panel = curves_panel(lesson("too_many_rounds"), 1000, False)
    assert panel.note == "Best on test: 0.213, in round 38."
    assert f"{line(panel, 'test').y[-1]:.3f}" == "0.264"
    assert (np.diff(line(panel, "fit").y) <= 0).all()
    assert_says("too_many_rounds", "38", "0.213", "0.264")


def test_an_extreme_quantile_on_few_rows_is_nearly_flat():
    def spread(**changes):
        return np.std(line(round_panels(lesson("extreme_quantile", **changes), 1000).fit, "fit").y)

    assert spread() < 0.3 < 0.6 < spread(alpha=0.75)  # the cosine's is 0.68


@pytest.mark.parametrize(
    ("changes", "metric"),
    [
        ({"method": "r2", "loss": "linear"}, root_mean_squared_error),
        ({"loss": "quantile"}, lambda *pair, **named: mean_pinball_loss(*pair, alpha=0.9, **named)),
        ({"problem": "moons", "method": "newton", "loss": "log_loss"}, log_loss),
    ],
)
def test_the_curves_are_scikit_learns_metrics(changes, metric):
    shown = fit(Settings(n_estimators=5, weights="right", outliers=0.1, **changes))
    variables = pasted(shown.script)
    predict = getattr(variables["model"], "predict_proba", variables["model"].predict)
    train = metric(variables["y"], predict(variables["X"]), sample_weight=variables["weights"])
    test = metric(variables["y_test"], predict(variables["X_test"]))
    assert np.allclose([shown.loss.train[-1], shown.loss.test[-1]], [train, test], rtol=1e-4)


@pytest.mark.filterwarnings("error")
@given(ANY_SETTINGS, st.floats(0, 1))
def test_any_settings_give_a_picture_or_a_reason(chosen, progress):
    chosen = adjusted(chosen)
    if reason := conflict(chosen):
        assert "AdaBoost" in reason and "Choose" in reason
        return
    shown = fit(chosen)
    round_number = 1 + round(progress * (shown.n_rounds - 1))
    assert not re.search(r"\b(nan|inf|None)\b", narrate(shown, round_number))
    for panel in (*round_panels(shown, round_number), curves_panel(shown, round_number, False)):
        assert np.isfinite([panel.x_range, panel.y_range]).all()
        assert panel.x_range[0] < panel.x_range[1] and panel.y_range[0] < panel.y_range[1]
        assert all(np.isfinite([marks.x, marks.y]).all() for marks in panel.dots + panel.lines)
        assert panel.shading is None or np.abs(panel.shading).max() <= 1


@given(ANY_SETTINGS)
def test_a_setting_is_offered_exactly_when_it_changes_the_script(chosen):
    chosen = adjusted(chosen)
    offered = available(chosen)
    for name, values in VALUES.items():
        scripts = {script(replace(chosen, **{name: value})) for value in offered.get(name, values)}
        assert len(scripts) == len(offered.get(name, ["the same"])), name


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(Settings)])
def test_no_free_text_reaches_the_script(name):
    with pytest.raises(ValueError, match=f"{name} must be one of"):
        Settings(**{name: "print(1)"})


def test_only_a_change_of_settings_fits_again_and_a_drag_fits_once(monkeypatch):
    fitted = []
    monkeypatch.setattr("stagewise.playground.page.fit", lambda chosen: fitted.append(chosen) or fit(chosen))
    document = Document()
    Page(document)

    def drag(name, *values):
        for value in values:
            document.get_model_by_name(name).value = value
        for pending in document.session_callbacks:
            pending.callback()

    drag("round", 5, 6, 7)
    assert document.get_model_by_name("narration").text.startswith("Round 7 ")
    assert len(fitted) == 1
    drag("max_depth", "3", "4", "5")
    assert [chosen.max_depth for chosen in fitted] == [2, 5]


def test_a_fit_that_the_library_refuses_leaves_no_stale_picture(monkeypatch):
    document = Document()
    Page(document)
    monkeypatch.setattr(
        "stagewise.playground.fit.script", lambda chosen: script(chosen).replace("=0.3", "=-1")
    )
    document.get_model_by_name("max_depth").value = "3"
    [pending] = document.session_callbacks
    pending.callback()
    assert "learning_rate" in document.get_model_by_name("conflict").text
    assert not document.get_model_by_name("fit_chart").visible
