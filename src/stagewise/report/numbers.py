"""How a regressor's predictions stand to the truth."""

import functools
from typing import Any

import numpy as np

from stagewise.data.targets import finite_numbers
from stagewise.explain.columns import number_for_people
from stagewise.plot.canvas import BLUE, GREY, RED, plain
from stagewise.report.blocks import Block, chart
from stagewise.report.case import MOST_DOTS, Case, Miss, equal_groups, group_means, largest
from stagewise.runtime.jit import Array

_MOST_OUTPUTS, _GROUPS, _ROWS_PER_GROUP = 4, 15, 20
_DOTS = {"s": 9, "linewidths": 0, "alpha": 0.45, "rasterized": True}


def checks(case: Case) -> list[Block]:
    actual, predicted = _columns(case)
    if case.estimator.model_.link == "sorted":
        return [
            chart(
                "The band and the truth",
                "Rows in the order of their predictions. Red ones fell outside the outer quantiles.",
                functools.partial(_draw_band, case, actual[:, 0], predicted),
            ),
            chart(
                "Calibration",
                "Each quantile should have its own share of the rows at or below it.",
                functools.partial(_draw_coverage, case, actual[:, 0], predicted),
            ),
        ]
    blocks: list[Block] = []
    for name, *pair in list(zip(case.targets, actual.T, predicted.T, strict=True))[:_MOST_OUTPUTS]:
        of = f": {name}" * (len(case.targets) > 1)
        blocks += [
            chart(
                f"Actual against predicted{of}",
                "A perfect model would put every row on the diagonal.",
                functools.partial(_draw_pairs, case, name, *pair),
            ),
            chart(
                f"Residuals{of}",
                "What was left over. A line that strays from zero shows where predictions run high or low.",
                functools.partial(_draw_residuals, case, *pair),
            ),
        ]
    return blocks


def misses(case: Case, most: int) -> tuple[str, list[Miss]]:
    actual, predicted = _columns(case)
    if case.estimator.model_.link == "sorted":
        beyond = np.maximum(predicted[:, 0] - actual[:, 0], actual[:, 0] - predicted[:, -1])
        return "The rows farthest outside their band.", [
            Miss(
                row,
                number_for_people(actual[row, 0]),
                " to ".join(map(number_for_people, predicted[row, [0, -1]])),
                0 if actual[row, 0] < predicted[row, 0] else predicted.shape[1] - 1,
            )
            for row in largest(beyond, most)
        ]
    spreads = np.abs(actual - np.median(actual, axis=0)).mean(axis=0)
    sizes, found = np.abs(actual - predicted) / np.where(spreads > 0, spreads, 1), []
    for row in largest(sizes.max(axis=1), most):
        output = int(sizes[row].argmax())
        of = f"{case.targets[output]} " * (len(case.targets) > 1)
        shown = (number_for_people(each[row, output]) for each in (actual, predicted))
        found.append(Miss(row, of + next(shown), next(shown), output))
    return "The rows whose predictions were farthest from the truth.", found


def draw_diagonal(ax: Any) -> None:
    limits = [*ax.get_xlim(), *ax.get_ylim()]
    ax.plot(ends := (min(limits), max(limits)), ends, color=GREY, linewidth=1, linestyle="--", zorder=0)


def _columns(case: Case) -> tuple[Array, Array]:
    actual = finite_numbers(case.rows.target, "The target")
    return actual.reshape(len(case), -1), case.predictions.reshape(len(case), -1)


def _draw_pairs(case: Case, name: str, actual: Array, predicted: Array, ax: Any) -> None:
    shown = case.some(MOST_DOTS)
    ax.scatter(predicted[shown], actual[shown], color=BLUE, **_DOTS)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    draw_diagonal(ax)
    ax.set(xlabel="predicted", ylabel=f"actual {plain(name)}", **limits)


def _draw_residuals(case: Case, actual: Array, predicted: Array, ax: Any) -> None:
    shown, residuals = case.some(MOST_DOTS), actual - predicted
    groups = equal_groups(predicted, min(_GROUPS, 1 + len(case) // _ROWS_PER_GROUP))
    ax.axhline(0, color=GREY, linewidth=1, linestyle="--")
    ax.scatter(predicted[shown], residuals[shown], color=BLUE, **_DOTS)
    means = (group_means(groups, each, case.weights) for each in (predicted, residuals))
    ax.plot(*means, color=RED, marker=".", label="mean")
    ax.set(xlabel="predicted", ylabel="actual less predicted")
    ax.legend()


def _draw_band(case: Case, actual: Array, predicted: Array, ax: Any) -> None:
    shown = case.some(400)
    shown = shown[predicted[shown].mean(axis=1).argsort()]
    actual = actual[shown]
    low = predicted[shown, 0]
    high = predicted[shown, -1]
    places = np.arange(len(shown))
    ax.fill_between(places, low, high, color=BLUE, alpha=0.22, linewidth=0, step="mid")
    ax.scatter(places, actual, 9, np.where((actual < low) | (actual > high), RED, BLUE), linewidths=0)
    ax.set(xlabel=f"{len(shown):,} rows", ylabel=plain(case.targets[0]), xticks=[])


def _draw_coverage(case: Case, actual: Array, predicted: Array, ax: Any) -> None:
    shares = np.average(actual[:, None] <= predicted, axis=0, weights=case.weights)
    ax.plot(case.estimator._output_names(), shares, marker="o")
    ax.set(xlabel="quantile", ylabel="share of rows at or below it", xlim=(0, 1), ylim=(0, 1))
    draw_diagonal(ax)
