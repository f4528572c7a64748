"""The sections on why: what matters, how it acts, and what went into the worst errors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise import plot
from stagewise.data.schema import names_of
from stagewise.explain.columns import number_for_people
from stagewise.explain.contributions import why_not_additive
from stagewise.explain.explanation import Explanation
from stagewise.model.forest import Forest
from stagewise.plot.canvas import plain
from stagewise.report.blocks import THIRD, WHOLE, Block, Section, Table, chart
from stagewise.report.case import Case, Miss, largest
from stagewise.runtime.jit import Array

_MOST_COLUMNS, _MOST_EFFECTS, _MOST_SWARMS, _MOST_PAIRS = 12, 6, 3, 8
_FEWEST_ROWS, _MOST_ROWS, _ROWS_FOR_EFFECTS = 20, 2000, 400
_MOST_VISITS, _MOST_VALUES = 2**32, 2**24  # of one row to one node, and of SHAP values: seconds, and 128 MB
_NEGLIGIBLE = 1e-6  # of the scores' spread


def column_sections(case: Case) -> list[Section]:
    estimator = case.estimator
    if reason := why_not_additive(estimator.model_):
        sizes = estimator.feature_importances_
        lead = f"The score cannot be divided among the columns, because {reason}."
        blocks: list[Block] = [
            chart(
                "Share of gain",
                "What each column's splits gained in training.",
                _drawing(plot.importances, estimator),
            )
        ]
    else:
        rows = case.at(some := case.some(_affordable_rows(estimator.model_)))
        explanation = estimator.explain(rows.features, rows.others.get("offset"))
        sizes = explanation.importances(case.weights[some])
        lead = f"How far each column moves the model's raw score, by its SHAP values on {len(some):,} rows."
        blocks = _shap_charts(explanation, sizes) if sizes.any() else []
    if not (top := largest(sizes, _MOST_COLUMNS)):
        return [Section("What matters", "No column changes the prediction for these rows.", [])]
    return [Section("What matters", lead, blocks), _effects(case, top)]


def errors_section(case: Case, lead: str, misses: list[Miss], numbers: Array) -> Section:
    """`numbers` are the rows' in the file."""
    title = "The worst errors"
    if not misses:
        return Section(title, "The model made no errors on these rows.", [])
    if why_not_additive(case.estimator.model_):
        rows = [[f"{numbers[miss.row]:,}", miss.actual, miss.predicted] for miss in misses]
        return Section(title, lead, [Table("Rows", "", ["row", "actual", "predicted"], rows, 3)])
    kept = case.at(positions := sorted(miss.row for miss in misses))
    explanation = case.estimator.explain(kept.features, kept.others.get("offset"))
    charts = [
        chart(
            f"Row {numbers[miss.row]:,}",
            f"Actual: {miss.actual}. Predicted: {miss.predicted}.",
            _drawing(plot.waterfall, _at_fault(explanation[positions.index(miss.row)], miss), most=7),
            height=1.3 + 0.25 * min(7, explanation.schema.width),
        )
        for miss in misses
    ]
    return Section(
        title,
        f"{lead} Each chart starts from the base value at the bottom: red columns raised the score, and blue "
        "ones lowered it. Rows count from 1, below the header.",
        charts,
    )


def _drawing(function: Callable[..., Any], subject: Any, **settings: Any) -> Callable[[Any], Any]:
    return lambda ax: function(subject, ax=ax, **settings)


def _affordable_rows(model: Any) -> int:
    outputs, visits = len(model.start), 1
    if isinstance(model.terms, Forest):
        visits = len(model.terms.nodes) + 2 * len(model.terms.vectors)
    rows = min(_MOST_VISITS // visits, _MOST_VALUES // (model.schema.width * outputs))
    return int(np.clip(rows, _FEWEST_ROWS, _MOST_ROWS))


def _shap_charts(explanation: Explanation, sizes: Array) -> list[Block]:
    top, names = largest(sizes, _MOST_COLUMNS)[::-1], explanation.feature_names
    height, labels = 1.3 + 0.27 * max(4, len(top)), explanation.output_names or [None]
    spreads = np.atleast_1d(np.abs(explanation.values).sum(axis=(0, 1)))

    def draw_sizes(ax: Any) -> None:
        bars = ax.barh(range(len(top)), sizes[top], 0.66, tick_label=[plain(names[each], 28) for each in top])
        ax.bar_label(bars, map(number_for_people, sizes[top]), padding=3, fontsize="small")
        ax.set(xlabel=f"mean size of the effect on: {plain(explanation.scale)}", ylim=(-0.6, len(top) - 0.4))
        ax.margins(x=0.15)

    swarms = (
        chart(
            "Row by row" + f": {labels[output]}" * (len(labels) > 1),
            "A dot right of the line raised its score. Grey: a category or gap.",
            _drawing(plot.beeswarm, explanation, most=len(top), label=labels[output]),
            height=height,
        )
        for output in sorted(largest(spreads, _MOST_SWARMS))
    )
    return [chart("Importance", "The columns that move the score most.", draw_sizes, height=height), *swarms]


def _effects(case: Case, top: list[int]) -> Section:
    estimator, rows = case.estimator, case.at(some := case.some(_ROWS_FOR_EFFECTS))
    schema = estimator.model_.schema
    given = {"offset": rows.others.get("offset"), "sample_weight": case.weights[some]}
    names, has_levels, blocks = names_of(schema), schema.level_counts() >= 0, list[Block]()
    for position in top[:_MOST_EFFECTS]:
        effect = estimator.partial_dependence(
            rows.features, names[position], 10 if has_levels[position] else 30, **given
        )
        blocks.append(
            chart(names[position], "", _drawing(plot.partial_dependence, effect, curves=40), THIRD, 3)
        )
    pairs = estimator.interactions(
        rows.features, [names[position] for position in top[:_MOST_PAIRS]]
    ).to_pylist()
    pairs = [pair for pair in pairs[:_MOST_PAIRS] if pair["strength"] > _NEGLIGIBLE * np.ptp(case.scores)]
    if pairs:
        blocks.append(
            Table(
                "Columns that act together",
                "How much one column's effect depends on the other, in the units of the raw score.",
                ["column", "with", "strength"],
                [[pair["first"], pair["second"], number_for_people(pair["strength"])] for pair in pairs],
                2,
                [[pair["strength"] / pairs[0]["strength"]] for pair in pairs],
                WHOLE,
            )
        )
    lead = "What the model predicts as one column is changed and the rest are held. "
    lead += "Grey lines are single rows. " * (len(estimator.model_.start) == 1)
    return Section("Effects", lead + "These describe the model, and need not be causes.", blocks)


def _at_fault(explanation: Explanation, miss: Miss) -> Explanation:
    """The score that went wrong. Among several classes, that is a rival's lead over the true one."""
    if (names := explanation.output_names) is None:
        return explanation
    own = explanation.of(names[miss.output])
    if miss.against is None:
        return own
    rival = explanation.of(names[miss.against])
    return dataclasses.replace(
        own,
        values=own.values - rival.values,
        base_values=own.base_values - rival.base_values,
        scale=f"lead of {names[miss.output]} over {names[miss.against]}",
    )
