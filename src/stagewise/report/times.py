"""How a survival model's curves stand to what happened."""

from typing import Any

import numpy as np

from stagewise.data.targets import finite_numbers
from stagewise.estimators.survival import read_events
from stagewise.explain.columns import number_for_people
from stagewise.model.baseline import StepHazard
from stagewise.plot.canvas import plain
from stagewise.report.blocks import Block, chart
from stagewise.report.case import Case, Miss, equal_groups, group_means, largest
from stagewise.report.numbers import draw_diagonal
from stagewise.runtime.jit import Array

_GROUPS, _ROWS_PER_GROUP, _POINTS, _ROWS_AT_ONCE = 8, 30, 120, 64
_RISKS = {1: ["all rows"], 2: ["lower risk", "higher risk"], 3: ["low risk", "middle risk", "high risk"]}


def checks(case: Case) -> list[Block]:
    (times, events), risks, baseline = _outcomes(case), case.predictions, case.estimator.model_.baseline
    middle = np.median(times[events] if events.any() else times, keepdims=True)

    def seen(own: Array, at: Array) -> Array:
        """Kaplan and Meier's estimate."""
        hazard = StepHazard.learn(times[own], events[own], case.weights[own], np.zeros(own.sum()))
        return hazard.survival(np.zeros(1), at)[0]

    def draw_curves(ax: Any) -> None:
        groups = equal_groups(risks, 3)
        for group, name in enumerate(_RISKS[int(groups.max()) + 1]):
            own = groups == group
            at = np.linspace(0, times[own].max(), _POINTS)
            (line,) = ax.step(at, seen(own, at), where="post", label=name)
            some = np.flatnonzero(own)[:: 1 + own.sum() // 5000]
            expected = np.average(baseline.survival(risks[some], at), axis=0, weights=case.weights[some])
            ax.plot(at, expected, color=line.get_color(), linestyle="--", linewidth=1)
        ax.set(xlabel=plain(case.targets[0]), ylabel="share with no event yet", ylim=(0, 1.02))
        ax.legend()

    def draw_calibration(ax: Any) -> None:
        groups = equal_groups(risks, min(_GROUPS, 1 + len(case) // _ROWS_PER_GROUP))
        expected = group_means(groups, baseline.survival(risks, middle)[:, 0], case.weights)
        ax.plot(expected, [seen(groups == group, middle)[0] for group in range(len(expected))], marker="o")
        ax.set(xlabel="predicted", ylabel="seen", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        draw_diagonal(ax)

    return [
        chart(
            "Survival by risk", "Solid lines are what happened; dashed ones are the predictions.", draw_curves
        ),
        chart(
            "Calibration",
            f"The share with no event by {number_for_people(middle[0])}, in groups of like risk.",
            draw_calibration,
        ),
    ]


def misses(case: Case, most: int) -> tuple[str, list[Miss]]:
    (times, events), baseline = _outcomes(case), case.estimator.model_.baseline
    # Before the first event that the model saw, it gives every row no chance at all of one.
    earliest = (
        baseline.times[0] if isinstance(baseline, StepHazard) else times.min(where=times > 0, initial=1)
    )
    survival, at = baseline.survival, np.maximum(times, earliest)
    parts = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(case), _ROWS_AT_ONCE))
    chances = np.concatenate([survival(case.predictions[part], at[part]).diagonal().copy() for part in parts])
    hazards = -np.log(np.clip(chances, 1e-300, 1 - 1e-9))
    deviances = hazards - events * (1 + np.log(hazards))
    return "The rows whose event came much sooner or later than the model expected.", [
        Miss(
            row,
            f"{'event at' if events[row] else 'no event by'} {number_for_people(times[row])}",
            f"a {1 - chances[row]:.1%} chance of one by then",
        )
        for row in largest(deviances, most)
    ]


def _outcomes(case: Case) -> tuple[Array, Array]:
    return finite_numbers(case.rows.target, "The target"), read_events(case.rows.others["event"], "event")
