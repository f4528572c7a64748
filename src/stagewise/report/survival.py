"""How a survival model's curves stand to what happened."""

from typing import Any

import numpy as np

from stagewise.data.targets import finite_numbers, read_events
from stagewise.explain.columns import number_for_people
from stagewise.model.baseline import StepHazard
from stagewise.plot.canvas import BLUE, GREY, RED, plain
from stagewise.report.blocks import Block, chart, draw_diagonal
from stagewise.report.scored_data import RowError, ScoredData, equal_groups, group_means, largest
from stagewise.report.verdicts import STANDARD_ERRORS, Verdict, brief, percent
from stagewise.runtime.jit import Array

_GROUPS = 8
_ROWS_PER_GROUP = 30
_POINTS = 120
_SMALL_GAP = 0.03
_ROWS_AT_ONCE = 64
_COLOURS = {"low risk": BLUE, "lower risk": BLUE, "high risk": RED, "higher risk": RED}
_RISKS = {1: ["all rows"], 2: ["lower risk", "higher risk"], 3: ["low risk", "middle risk", "high risk"]}


def verdict(data: ScoredData) -> Verdict:
    if not _outcomes(data)[1].any():
        return Verdict(
            ["No row here had the event, so they cannot show whether the model ranks risks well."], []
        )
    concordance = data.metrics["concordance"].model
    sentences = [
        "Of two rows, the model gives the higher risk to the one whose event comes first "
        f"{percent(concordance)} of the time, where chance would give 50%."
    ]
    time = _median_time(data)
    survival = data.estimator.model_.baseline.survival(data.predictions, time)[:, 0]
    expected = 1 - np.average(survival, weights=data.weights)
    seen = 1 - _observed(data, np.ones(len(data), bool), time)[0]
    tolerance = max(_SMALL_GAP, STANDARD_ERRORS * np.sqrt(seen * (1 - seen) / len(data)))
    bias = (
        ""
        if abs(expected - seen) <= tolerance
        else f", so its risks run {'high' if expected > seen else 'low'}"
    )
    sentences.append(
        f"By time {brief(time[0])} it expects the event for {percent(expected)} of the rows, and it came for "
        f"{percent(seen)}{bias}."
    )
    groups = equal_groups(data.predictions, 3)
    if groups.any():
        low, high = (1 - _observed(data, groups == group, time)[0] for group in (0, groups.max()))
        sentences.append(
            f"It came for {percent(high)} of the highest-risk group, and {percent(low)} of the lowest."
        )
    return Verdict(sentences, [data.headline("concordance")])


def diagnostics(data: ScoredData) -> list[Block]:
    times, _ = _outcomes(data)
    risks = data.predictions
    baseline = data.estimator.model_.baseline
    median_time = _median_time(data)

    def draw_curves(ax: Any) -> None:
        groups = equal_groups(risks, 3)
        for group, name in enumerate(_RISKS[int(groups.max()) + 1]):
            rows = groups == group
            grid = np.linspace(0, times[rows].max(), _POINTS)
            (line,) = ax.step(
                grid, _observed(data, rows, grid), where="post", label=name, color=_COLOURS.get(name, GREY)
            )
            sample = np.flatnonzero(rows)[:: 1 + rows.sum() // 5000]
            expected = np.average(
                baseline.survival(risks[sample], grid), axis=0, weights=data.weights[sample]
            )
            ax.plot(grid, expected, color=line.get_color(), linestyle="--", linewidth=1)
        ax.set(xlabel=plain(data.targets[0]), ylabel="share with no event yet", ylim=(0, 1.02))
        ax.legend()

    def draw_calibration(ax: Any) -> None:
        groups = equal_groups(risks, min(_GROUPS, 1 + len(data) // _ROWS_PER_GROUP))
        expected = group_means(groups, baseline.survival(risks, median_time)[:, 0], data.weights)
        ax.plot(
            expected,
            [_observed(data, groups == group, median_time)[0] for group in range(len(expected))],
            marker="o",
        )
        ax.set(xlabel="predicted", ylabel="seen", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        draw_diagonal(ax)

    note = "Solid lines are what happened; dashed ones are the predictions."
    curves = chart("Survival by risk", note, draw_curves)
    note = f"The share with no event by {number_for_people(median_time[0])}, in groups of like risk."
    return [curves, chart("Calibration", note, draw_calibration)]


def worst_errors(data: ScoredData, most: int) -> tuple[str, list[RowError]]:
    times, events = _outcomes(data)
    baseline = data.estimator.model_.baseline
    # Before the first event that the model saw, it gives every row a probability of 0 for one.
    first = baseline.times[0] if isinstance(baseline, StepHazard) else times.min(where=times > 0, initial=1)
    survival = np.empty(len(data))
    for start in range(0, len(data), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        survival[rows] = baseline.survival(data.predictions[rows], np.maximum(times[rows], first)).diagonal()
    hazards = -np.log(np.clip(survival, 1e-300, 1 - 1e-9))
    deviances = hazards - events * (1 + np.log(hazards))
    return "The rows whose event came much sooner or later than the model expected.", [
        RowError(
            row,
            f"{'event at' if events[row] else 'no event by'} {number_for_people(times[row])}",
            f"a {1 - survival[row]:.1%} probability of one by then",
        )
        for row in largest(deviances, most)
    ]


def _outcomes(data: ScoredData) -> tuple[Array, Array]:
    return finite_numbers(data.rows.target, "The target"), read_events(data.rows.metadata["event"], "event")


def _median_time(data: ScoredData) -> Array:
    times, events = _outcomes(data)
    return np.median(times[events] if events.any() else times, keepdims=True)


def _observed(data: ScoredData, rows: Array, grid: Array) -> Array:
    """The survival curve of Kaplan and Meier (1958)."""
    times, events = _outcomes(data)
    hazard = StepHazard.learn(times[rows], events[rows], data.weights[rows], np.zeros(rows.sum()))
    return hazard.survival(np.zeros(1), grid)[0]
