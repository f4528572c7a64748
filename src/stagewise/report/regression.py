"""How a regressor's predictions stand to the truth."""

from functools import partial
from typing import Any

import numpy as np

from stagewise.data.targets import finite_numbers
from stagewise.explain.columns import number_for_people
from stagewise.links import SORTED
from stagewise.plot.canvas import BLUE, GREY, RED, plain
from stagewise.report.blocks import Block, chart, draw_diagonal
from stagewise.report.scored_data import MAX_DOTS, RowError, ScoredData, equal_groups, group_means, largest
from stagewise.runtime.jit import Array

_MAX_OUTPUTS = 4
_GROUPS = 15
_ROWS_PER_GROUP = 20
_DOTS = {"s": 9, "linewidths": 0, "alpha": 0.45, "rasterized": True}


def diagnostics(data: ScoredData) -> list[Block]:
    actual, predicted = _columns(data)
    if data.estimator.model_.link is SORTED:
        note = "Rows in the order of their predictions. Red ones fell outside the outer quantiles."
        band = chart("The band and the truth", note, partial(_draw_band, data, actual[:, 0], predicted))
        note = "Each quantile should have its own share of the rows at or below it."
        return [band, chart("Calibration", note, partial(_draw_coverage, data, actual[:, 0], predicted))]
    blocks: list[Block] = []
    for name, *pair in list(zip(data.targets, actual.T, predicted.T, strict=True))[:_MAX_OUTPUTS]:
        suffix = f": {name}" * (len(data.targets) > 1)
        note = "A perfect model would put every row on the diagonal."
        blocks.append(
            chart(f"Actual against predicted{suffix}", note, partial(_draw_pairs, data, name, *pair))
        )
        note = "What was left over. A line that strays from zero shows where predictions run high or low."
        blocks.append(chart(f"Residuals{suffix}", note, partial(_draw_residuals, data, *pair)))
    return blocks


def worst_errors(data: ScoredData, most: int) -> tuple[str, list[RowError]]:
    actual, predicted = _columns(data)
    found = []
    if data.estimator.model_.link is SORTED:
        beyond = np.maximum(predicted[:, 0] - actual[:, 0], actual[:, 0] - predicted[:, -1])
        for row in largest(beyond, most):
            band = " to ".join(map(number_for_people, predicted[row, [0, -1]]))
            output = 0 if actual[row, 0] < predicted[row, 0] else predicted.shape[1] - 1
            found.append(RowError(row, number_for_people(actual[row, 0]), band, output))
        return "The rows farthest outside their band.", found
    spreads = np.abs(actual - np.median(actual, axis=0)).mean(axis=0)
    sizes = np.abs(actual - predicted) / np.where(spreads > 0, spreads, 1)
    for row in largest(sizes.max(axis=1), most):
        output = int(sizes[row].argmax())
        truth = f"{data.targets[output]} " * (len(data.targets) > 1) + number_for_people(actual[row, output])
        found.append(RowError(row, truth, number_for_people(predicted[row, output]), output))
    return "The rows whose predictions were farthest from the truth.", found


def _columns(data: ScoredData) -> tuple[Array, Array]:
    actual = finite_numbers(data.rows.target, "The target")
    return actual.reshape(len(data), -1), data.predictions.reshape(len(data), -1)


def _draw_pairs(data: ScoredData, name: str, actual: Array, predicted: Array, ax: Any) -> None:
    shown = data.sample(MAX_DOTS)
    ax.scatter(predicted[shown], actual[shown], color=BLUE, **_DOTS)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    draw_diagonal(ax)
    ax.set(xlabel="predicted", ylabel=f"actual {plain(name)}", **limits)


def _draw_residuals(data: ScoredData, actual: Array, predicted: Array, ax: Any) -> None:
    shown = data.sample(MAX_DOTS)
    residuals = actual - predicted
    groups = equal_groups(predicted, min(_GROUPS, 1 + len(data) // _ROWS_PER_GROUP))
    ax.axhline(0, color=GREY, linewidth=1, linestyle="--")
    ax.scatter(predicted[shown], residuals[shown], color=BLUE, **_DOTS)
    means = (group_means(groups, values, data.weights) for values in (predicted, residuals))
    ax.plot(*means, color=RED, marker=".", label="mean")
    ax.set(xlabel="predicted", ylabel="actual less predicted")
    ax.legend()


def _draw_band(data: ScoredData, actual: Array, predicted: Array, ax: Any) -> None:
    shown = data.sample(400)
    shown = shown[predicted[shown].mean(axis=1).argsort()]
    actual = actual[shown]
    low = predicted[shown, 0]
    high = predicted[shown, -1]
    x = np.arange(len(shown))
    ax.fill_between(x, low, high, color=BLUE, alpha=0.22, linewidth=0, step="mid")
    ax.scatter(x, actual, 9, np.where((actual < low) | (actual > high), RED, BLUE), linewidths=0)
    ax.set(xlabel=f"{len(shown):,} rows", ylabel=plain(data.targets[0]), xticks=[])


def _draw_coverage(data: ScoredData, actual: Array, predicted: Array, ax: Any) -> None:
    shares = np.average(actual[:, None] <= predicted, axis=0, weights=data.weights)
    ax.plot(data.estimator.output_names_, shares, marker="o")
    ax.set(xlabel="quantile", ylabel="share of rows at or below it", xlim=(0, 1), ylim=(0, 1))
    draw_diagonal(ax)
