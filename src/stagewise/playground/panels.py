"""What the four charts show in a round, as arrays. `charts.py` chooses the colours and draws them."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
from scipy.stats import norm

from stagewise.playground.fit import Fit
from stagewise.playground.problems import SPHERE_RADIUS
from stagewise.runtime.jit import Array

Role = Literal["row", "positive", "negative", "left out", "fit", "previous", "learner", "test", "guide"]
Interval = tuple[float, float]

_LINE_POINTS = 600
_MESH_SIDE = 100
_MAX_DOT_DIAMETER = 34  # pixels


class Dots(NamedTuple):
    role: Role
    label: str  # for the legend; empty to leave it out
    x: Array
    y: Array
    diameters: Array
    is_outlier: Array


class Line(NamedTuple):
    role: Role
    label: str
    x: Array
    y: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    x_range: Interval
    y_range: Interval
    dots: tuple[Dots, ...] = ()
    lines: tuple[Line, ...] = ()
    shading: Array | None = None  # [y, x] over both ranges, from -1 to 1 as it favours either class
    note: str = ""  # follows the legend


class RoundPanels(NamedTuple):
    residuals: Panel  # or the rows' weights, for the methods that have no pseudo-residuals
    learner: Panel
    fit: Panel


def round_panels(fit: Fit, round_number: int) -> RoundPanels:
    if fit.settings.data.layout == "plane":
        return _in_the_plane(fit, round_number)
    return _along_an_axis(fit, round_number)


def curves_panel(fit: Fit, round_number: int, shows_error_rate: bool) -> Panel:
    curves = fit.error_rate if shows_error_rate and fit.error_rate else fit.loss
    rounds = np.arange(1.0, fit.n_rounds + 1)
    named_curves: list[tuple[Role, str, Array]] = [("fit", "training", curves.train)]
    note = "This problem has no test rows."
    if curves.test is not None:
        named_curves.append(("test", "test", curves.test))
        lowest = format(curves.test.min(), ".1%" if curves is fit.error_rate else ".3f")
        note = f"Best on test: {lowest}, in round {curves.test.argmin() + 1}."
    # Exponential loss on test rows can grow by hundreds of powers of ten, which would flatten the rest.
    top = 1.1 * max(min(values.max(), 3 * values[0]) for _, _, values in named_curves) or 1.0
    lines = [Line("guide", "", np.full(2, float(round_number)), np.array([0, top]))]
    dots = []
    for role, label, values in named_curves:
        visible = np.minimum(values, 2 * top)
        lines.append(Line(role, label, rounds, visible))
        now = [round_number - 1]
        dots.append(Dots(role, "", rounds[now], visible[now], np.full(1, 9.0), np.zeros(1, bool)))
    return Panel(
        title="Training and test curves",
        x_label="round (log scale)",
        y_label=curves.metric,
        x_range=(0.9, 1.1 * max(fit.n_rounds, 2)),
        y_range=(-0.03 * top, top),
        dots=tuple(dots),
        lines=tuple(lines),
        note=note,
    )


def _in_the_plane(fit: Fit, round_number: int) -> RoundPanels:
    snapshot = fit.snapshot(round_number)
    x0, x1 = fit.X.T
    blank = Panel(title="", x_label="x0", y_label="x1", x_range=_span(x0), y_range=_span(x1))
    mesh = np.meshgrid(_cell_centres(blank.x_range), _cell_centres(blank.y_range))
    mesh_rows = np.column_stack([coordinates.ravel() for coordinates in mesh])
    after = fit.scores_after(round_number, mesh_rows)
    change = after - fit.scores_after(round_number - 1, mesh_rows)
    largest_change = np.abs(change).max()
    rows = _rows(fit, x0, x1, _diameters(fit.sample_weights))

    if snapshot.residuals is None:
        title = f"The rows' weights in round {round_number:,}"
        note = "A dot's area is its weight."
        emphasis = snapshot.weights
    else:
        title = f"The pseudo-residuals in round {round_number:,}"
        note = "A dot's area is the residual's size."
        emphasis = np.abs(snapshot.residuals) * fit.sample_weights
    emphasised_rows = _rows(fit, x0, x1, _diameters(emphasis), is_left_out=_is_left_out(fit, round_number))
    return RoundPanels(
        residuals=dataclasses.replace(blank, title=title, dots=emphasised_rows, note=note),
        learner=dataclasses.replace(
            blank,
            title="The new learner, as added",
            dots=tuple(dots._replace(label="") for dots in emphasised_rows),
            shading=(change / (largest_change or 1)).reshape(_MESH_SIDE, _MESH_SIDE),
            note=f"It moves the score by at most {largest_change:.2g}, towards the shaded class.",
        ),
        fit=dataclasses.replace(
            blank,
            title=f"The fit after round {round_number:,}",
            dots=rows,
            # This is twice the probability of +1, less one.
            shading=np.tanh(after / fit.model.score_factor_ / 2).reshape(_MESH_SIDE, _MESH_SIDE),
            note="Darker shading is more confident.",
        ),
    )


def _along_an_axis(fit: Fit, round_number: int) -> RoundPanels:
    problem = fit.settings.data
    feature = fit.chosen_feature(round_number)
    x = fit.X[:, feature]
    blank = _blank_panel(x, problem.feature_names[feature])
    if problem.layout == "line":
        residuals = _residuals_along(blank, fit, round_number, x)
        return RoundPanels(residuals, *_learner_and_fit_as_lines(blank, fit, round_number))

    # With other features at work, neither the learner nor the fit is a function of the horizontal axis.
    snapshot = fit.snapshot(round_number)
    change = Dots("learner", "", x, snapshot.change, _diameters(np.ones(len(x))), np.zeros(len(x), bool))
    learner = dataclasses.replace(
        _blank_learner_panel(blank, fit, snapshot.change), dots=(change,), note="A dot for each training row."
    )
    if problem.layout == "radius":
        radii = np.linalg.norm(fit.X, axis=1)
        by_radius = _blank_panel(radii, "distance from the centre")
        residuals = _residuals_along(by_radius, fit, round_number, radii)
        return RoundPanels(residuals, learner, _scores_by_radius(by_radius, fit, round_number, radii))
    residuals = _residuals_along(blank, fit, round_number, x)
    return RoundPanels(residuals, learner, _predictions_by_target(fit, round_number))


def _blank_panel(x: Array, x_label: str) -> Panel:
    return Panel(title="", x_label=x_label, y_label="", x_range=_span(x, margin=0.02), y_range=(0, 1))


def _residuals_along(blank: Panel, fit: Fit, round_number: int, x: Array) -> Panel:
    snapshot = fit.snapshot(round_number)
    if snapshot.residuals is None:
        weights = snapshot.weights * len(x)
        return dataclasses.replace(
            blank,
            title=f"The rows' weights in round {round_number:,}",
            y_label="weight ÷ mean weight",
            y_range=_span(weights, 0),
            dots=_rows(fit, x, weights, _diameters(snapshot.weights)),
        )
    diameters = _diameters(fit.sample_weights)
    return dataclasses.replace(
        blank,
        title=f"The pseudo-residuals in round {round_number:,}",
        y_label="negative gradient",
        y_range=_span(snapshot.residuals, fit.snapshot(1).residuals, 0),  # so that they are seen to shrink
        dots=_rows(fit, x, snapshot.residuals, diameters, is_left_out=_is_left_out(fit, round_number)),
        lines=(_zero_line(blank),),
    )


def _learner_and_fit_as_lines(blank: Panel, fit: Fit, round_number: int) -> tuple[Panel, Panel]:
    x = fit.X[:, 0]
    grid = np.linspace(*blank.x_range, _LINE_POINTS)
    after = fit.scores_after(round_number, grid[:, None])
    if fit.settings.method == "r2":  # it has no base score, and a learner is not a difference of two fits
        order = np.argsort(x)
        change = Line("learner", "", x[order], fit.snapshot(round_number).change[order])
        lines = [Line("fit", "fit", grid, after)]
    else:
        before = fit.scores_after(round_number - 1, grid[:, None])
        change = Line("learner", "", grid, after - before)
        lines = [Line("previous", "a round ago", grid, before), Line("fit", "fit", grid, after)]
    is_regression = fit.settings.data.task == "regression"
    guide = _true_curve(fit, grid) if is_regression else _zero_line(blank)
    learner_panel = _blank_learner_panel(blank, fit, change.y)
    fit_panel = dataclasses.replace(
        blank,
        title=f"The fit after round {round_number:,}",
        y_label="y" if is_regression else "label, and score",
        y_range=_span(fit.y, after, guide.y),
        dots=_rows(fit, x, fit.y, _diameters(fit.sample_weights)),
        lines=(guide, *lines),
    )
    return dataclasses.replace(learner_panel, lines=(*learner_panel.lines, change)), fit_panel


def _blank_learner_panel(blank: Panel, fit: Fit, change: Array) -> Panel:
    is_added = fit.settings.method != "r2"
    return dataclasses.replace(
        blank,
        title="The new learner, as added" if is_added else "The new learner",
        y_label="change in the score" if is_added else "its prediction",
        y_range=_span(change, fit.snapshot(1).change, 0),  # so that later learners are seen to be smaller
        lines=(_zero_line(blank),),
    )


def _scores_by_radius(blank: Panel, fit: Fit, round_number: int, radii: Array) -> Panel:
    scores = fit.snapshot(round_number).scores
    y_range = _span(scores, 0)
    boundary = Line("guide", "the sphere", np.full(2, SPHERE_RADIUS), np.array(y_range))
    return dataclasses.replace(
        blank,
        title=f"The fit after round {round_number:,}",
        y_label="score (above 0 predicts +1)",
        y_range=y_range,
        dots=_rows(fit, radii, scores, _diameters(fit.sample_weights)),
        lines=(_zero_line(blank), boundary),
    )


def _predictions_by_target(fit: Fit, round_number: int) -> Panel:
    predictions = fit.snapshot(round_number).scores
    both_ranges = _span(fit.y, predictions)
    return Panel(
        title=f"The fit after round {round_number:,}",
        x_label="target",
        y_label="prediction",
        x_range=both_ranges,
        y_range=both_ranges,
        dots=_rows(fit, fit.y, predictions, _diameters(fit.sample_weights)),
        lines=(Line("guide", "a perfect fit", np.array(both_ranges), np.array(both_ranges)),),
    )


def _true_curve(fit: Fit, grid: Array) -> Line:
    settings = fit.settings
    if settings.loss != "quantile":
        return Line("guide", "the cosine", grid, np.cos(grid))
    quantile = np.cos(grid) + settings.noise * norm.ppf(settings.alpha)
    return Line("guide", f"the true {settings.alpha} quantile", grid, quantile)


def _zero_line(panel: Panel) -> Line:
    return Line("guide", "", np.array(panel.x_range), np.zeros(2))


def _rows(
    fit: Fit, x: Array, y: Array, diameters: Array, is_left_out: Array | None = None
) -> tuple[Dots, ...]:
    """The training rows, grouped by class."""
    is_used = np.ones(len(x), bool) if is_left_out is None else ~is_left_out
    groups: list[tuple[Role, str, Array]] = [("left out", "not sampled", ~is_used)]
    if fit.settings.data.task == "regression":
        groups.append(("row", "training rows", is_used))
    else:
        groups.append(("positive", "+1", is_used & (fit.y > 0)))
        groups.append(("negative", "\N{MINUS SIGN}1", is_used & (fit.y < 0)))
    return tuple(
        Dots(role, label, x[rows], y[rows], diameters[rows], fit.is_outlier[rows])
        for role, label, rows in groups
        if rows.any()
    )


def _is_left_out(fit: Fit, round_number: int) -> Array:
    return fit.snapshot(round_number).weights == 0


def _diameters(weights: Array) -> Array:
    """Areas in proportion to the weights, within what can be seen. The fewer the rows, the larger."""
    mean_diameter = np.clip(90 / np.sqrt(len(weights)), 3, 14)
    diameters = mean_diameter * np.sqrt(weights / (weights.mean() or 1))
    return np.clip(diameters, 1.5, _MAX_DOT_DIAMETER)


def _span(*values: Array | float, margin: float = 0.08) -> Interval:
    low = float(min(np.min(part) for part in values))
    high = float(max(np.max(part) for part in values))
    padding = margin * (high - low) if high - low > 1e-9 else 1.0
    return low - padding, high + padding


def _cell_centres(interval: Interval) -> Array:
    edges = np.linspace(*interval, _MESH_SIDE + 1)
    return (edges[:-1] + edges[1:]) / 2
