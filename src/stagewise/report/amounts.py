"""Actual against expected, as actuaries judge a mean: by decile, by factor, and as a lift curve."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from stagewise.explain.columns import cell_text, codes_at, decoded
from stagewise.plot.canvas import BLUE, GREY, RED, lay_out_x, plain
from stagewise.report.blocks import HALF, THIRD, WHOLE, Block, Table, chart, draw_diagonal, show_percentages
from stagewise.report.gains import Gains
from stagewise.report.scored_data import ScoredData, equal_groups, group_means, largest
from stagewise.report.verdicts import brief
from stagewise.runtime.jit import Array

_GROUPS = 10
_ROWS_PER_GROUP = 10
_MAX_FACTORS = 6


class Rates(NamedTuple):
    """For each row, per unit of exposure. With no exposure, they are its target and its prediction."""

    actual: Array
    expected: Array
    exposures: Array  # times the weights
    unit: str  # words to follow a rate

    def means(self, groups: Array) -> tuple[Array, Array]:
        return group_means(groups, self.actual, self.exposures), group_means(
            groups, self.expected, self.exposures
        )

    def gains(self) -> Gains:
        return Gains.of(self.expected, self.exposures, self.actual * self.exposures)

    def deciles(self) -> Array:
        return equal_groups(
            self.expected, min(_GROUPS, 1 + len(self.actual) // _ROWS_PER_GROUP), self.exposures
        )


def rates_of(data: ScoredData, actual: Array) -> Rates:
    model = data.estimator.model_
    offset = data.rows.metadata.get("offset")
    if offset is None or not model.link.is_multiplicative:
        return Rates(actual, data.predictions, data.weights, "")
    exposures = np.exp(model.read_offset(offset, len(data))[:, 0])
    return Rates(
        actual / exposures, data.predictions / exposures, data.weights * exposures, " per unit of exposure"
    )


def amount_blocks(data: ScoredData, rates: Rates) -> list[Block]:
    label = plain(data.targets[0]) + rates.unit
    note = "Rows are in up to ten groups, by their prediction. The lines should agree, and rise steeply."
    blocks: list[Block] = [
        chart("Actual against expected, by decile", note, functools.partial(_draw_deciles, rates, label))
    ]
    if rates.actual.min() >= 0 and rates.actual.any():
        note = "How much of the total is in the rows predicted highest. The dashed line is chance."
        blocks.append(chart("Gains", note, functools.partial(_draw_gains, rates, plain(data.targets[0]))))
    blocks.append(_decile_table(rates)._replace(width=WHOLE if len(blocks) > 1 else HALF))
    model = data.estimator.model_
    columns = [
        column for column in largest(data.importances, 2 * _MAX_FACTORS) if column not in model.text_columns
    ]
    present = (
        column for column in columns if np.isfinite(codes_at(model.schema, data.encoded, column)).any()
    )
    for column in itertools.islice(present, _MAX_FACTORS):
        draw = functools.partial(_draw_factor, data, rates, column)
        blocks.append(chart(f"By {model.schema.name_of(column)}", "Actual against expected.", draw, THIRD, 3))
    return blocks


def _decile_table(rates: Rates) -> Table:
    groups = rates.deciles()
    rows = [
        [
            str(number),
            brief(exposure),
            brief(actual),
            brief(expected),
            f"{actual / expected:.2f}" if expected > 0 else "",
        ]
        for number, (exposure, actual, expected) in enumerate(
            zip(np.bincount(groups, rates.exposures), *rates.means(groups), strict=True), 1
        )
    ]
    header = ["decile", "exposure" if rates.unit else "rows", "actual", "expected", "ratio"]
    return Table(
        "The deciles",
        f"Means{rates.unit}. A ratio above 1 means that the model predicts too little.",
        header,
        rows,
    )


def _draw_means(ax: Any, x: Array, means: Any, is_joined: bool = True) -> None:
    actual, expected = means
    style = {"markersize": 4, "linestyle": "-" if is_joined else ""}
    ax.plot(x, actual, color=RED, marker="o", label="actual", **style)
    ax.plot(x, expected, color=BLUE, marker="s", label="expected", **style)
    ax.legend(fontsize="small")


def _draw_deciles(rates: Rates, label: str, ax: Any) -> None:
    groups = rates.deciles()
    numbers = np.arange(1, groups.max() + 2)
    _draw_means(ax, numbers, rates.means(groups))
    ax.set(xlabel="decile of the prediction", ylabel=label, xticks=numbers)


def _draw_gains(rates: Rates, name: str, ax: Any) -> None:
    shares = np.linspace(0, 1, 201)
    ax.plot(shares, rates.gains().recall_at(shares), label="the model")
    best = rates._replace(expected=rates.actual).gains().recall_at(shares)
    ax.plot(shares, best, color=GREY, linestyle=":", label="with hindsight")
    ax.set(xlabel=f"share of the {'exposure' if rates.unit else 'rows'}", ylabel=f"share of {name}")
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    show_percentages(ax)
    draw_diagonal(ax)
    ax.legend()


def _draw_factor(data: ScoredData, rates: Rates, column: int, ax: Any) -> None:
    """A number is in groups of equal exposure. Of many categories, those with the most exposure are shown."""
    schema = data.estimator.model_.schema
    codes = codes_at(schema, data.encoded, column)
    is_category = decoded(schema, column, codes[:1]).dtype == object
    is_finite = np.isfinite(codes)
    if is_category:
        values, groups = np.unique(codes, return_inverse=True)
        shown = largest(np.bincount(groups, rates.exposures), _GROUPS)
    else:
        groups = np.zeros(len(codes), int)
        groups[is_finite] = equal_groups(codes[is_finite], _GROUPS, rates.exposures[is_finite])
        groups[~is_finite] = groups.max() + 1
        values = group_means(groups, np.where(is_finite, codes, np.nan), rates.exposures)
        shown = np.flatnonzero(np.isfinite(values)).tolist()
    means = np.array(rates.means(groups))
    x, _ = lay_out_x(ax, decoded(schema, column, values[shown]))
    _draw_means(ax, x, means[:, shown], not is_category)
    if not (is_category or is_finite.all()):
        for mean, colour in zip(means[:, -1], (RED, BLUE), strict=True):
            ax.axhline(mean, color=colour, linestyle=":", linewidth=1)
        ax.set_title(f"dotted: {cell_text(np.nan)}", fontsize="small")
    ax.set_xlabel(plain(schema.name_of(column)))
