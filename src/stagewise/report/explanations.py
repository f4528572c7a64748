"""The sections on why: what matters, how it acts, and what went into the worst errors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise import plot
from stagewise.data.schema import names_of
from stagewise.explain.columns import codes_at, decoded, number_for_people
from stagewise.explain.contributions import why_not_additive
from stagewise.explain.explanation import Explanation
from stagewise.plot.canvas import plain
from stagewise.report.blocks import THIRD, WHOLE, Block, Section, Table, chart
from stagewise.report.scored_data import RowError, ScoredData, largest
from stagewise.report.words import word_tables
from stagewise.runtime.jit import Array

_MAX_COLUMNS = 12
_MAX_EFFECTS = 6
_MAX_SWARMS = 3
_MAX_PAIRS = 8
_MAX_LEVELS = 10
_POINTS = 30
_ROWS_FOR_EFFECTS = 400
_NEGLIGIBLE = 1e-6  # of the scores' spread


def column_sections(data: ScoredData) -> list[Section]:
    sizes = data.importances
    blocks: list[Block] = []
    if (explanation := data.explanation) is None:
        lead = (
            "The score cannot be divided among the columns, because "
            f"{why_not_additive(data.estimator.model_)}."
        )
        if hasattr(data.estimator, "feature_importances_"):
            note = "What each column's splits gained in training."
            blocks = [chart("Share of gain", note, _drawing(plot.importances, data.estimator))]
    else:
        lead = (
            "How far each column moves the model's raw score, by its SHAP values on "
            f"{len(explanation):,} rows."
        )
        blocks = [*_shap_charts(explanation, sizes), *word_tables(explanation)] if sizes.any() else []
    if not (top := largest(sizes, _MAX_COLUMNS)):
        return [Section("What matters", "No column changes the prediction for these rows.", [])]
    return [Section("What matters", lead, blocks), _effects(data, top)]


def errors_section(
    data: ScoredData, lead: str, errors: list[RowError], numbers: Array, numbering: str
) -> Section:
    """`numbers` are the rows' in the caller's table, and `numbering` says how they are counted."""
    title = "The worst errors"
    if not errors:
        return Section(title, "The model made no errors on these rows.", [])
    if why_not_additive(data.estimator.model_):
        rows = [[f"{numbers[error.row]:,}", error.actual, error.predicted] for error in errors]
        return Section(title, lead, [Table("Rows", "", ["row", "actual", "predicted"], rows, 3)])
    positions = sorted(error.row for error in errors)
    explanation = data.estimator.explain(*data.take(positions))
    charts = [
        chart(
            f"Row {numbers[error.row]:,}",
            f"Actual: {error.actual}. Predicted: {error.predicted}.",
            _drawing(plot.waterfall, _at_fault(explanation[positions.index(error.row)], error), most=7),
            height=1.3 + 0.25 * min(7, explanation.schema.width),
        )
        for error in errors
    ]
    lead += " Each chart starts from the base value at the bottom: red columns raised the score, and blue"
    return Section(title, f"{lead} ones lowered it. {numbering}", charts)


def _drawing(function: Callable[..., Any], subject: Any, **settings: Any) -> Callable[[Any], Any]:
    return lambda ax: function(subject, ax=ax, **settings)


def _shap_charts(explanation: Explanation, sizes: Array) -> list[Block]:
    top = largest(sizes, _MAX_COLUMNS)[::-1]
    names = [plain(explanation.feature_names[position], 28) for position in top]
    height = 1.3 + 0.27 * max(4, len(top))
    labels = explanation.output_names or [None]
    spreads = np.atleast_1d(np.abs(explanation.values).sum(axis=(0, 1)))

    def draw_sizes(ax: Any) -> None:
        bars = ax.barh(range(len(top)), sizes[top], 0.66, tick_label=names)
        ax.bar_label(bars, map(number_for_people, sizes[top]), padding=3, fontsize="small")
        ax.set(xlabel=f"mean size of the effect on: {plain(explanation.scale)}", ylim=(-0.6, len(top) - 0.4))
        ax.margins(x=0.15)

    swarms = (
        chart(
            "Row by row" + f": {labels[output]}" * (len(labels) > 1),
            "A dot right of the line raised its score. Grey: a category or missing value.",
            _drawing(plot.beeswarm, explanation, most=len(top), label=labels[output]),
            height=height,
        )
        for output in sorted(largest(spreads, _MAX_SWARMS))
    )
    return [chart("Importance", "The columns that move the score most.", draw_sizes, height=height), *swarms]


def _effects(data: ScoredData, top: list[int]) -> Section:
    estimator = data.estimator
    sample = data.sample(_ROWS_FOR_EFFECTS)
    features, offset = data.take(sample)
    schema = estimator.model_.schema
    given = {"offset": offset, "sample_weight": data.weights[sample]}
    names = names_of(schema)
    is_category = schema.category_counts() >= 0
    blocks = list[Block]()
    text_columns = estimator.model_.text_columns  # their words are shown instead
    for position in [position for position in top if position not in text_columns][:_MAX_EFFECTS]:
        name = names[position]
        values = _levels_that_matter(data, position) if is_category[position] else _POINTS
        effect = estimator.partial_dependence(features, name, values, **given)
        blocks.append(chart(name, "", _drawing(plot.partial_dependence, effect, curves=40), THIRD, 3))
    table = estimator.interactions(features, [names[position] for position in top[:_MAX_PAIRS]])
    pairs = [
        pair
        for pair in table.to_pylist()[:_MAX_PAIRS]
        if pair["strength"] > _NEGLIGIBLE * np.ptp(data.scores)
    ]
    if pairs:
        note = "How much one column's effect depends on the other, in the units of the raw score."
        header = ["column", "with", "strength"]
        cells = [[pair["first"], pair["second"], number_for_people(pair["strength"])] for pair in pairs]
        shades = [[pair["strength"] / pairs[0]["strength"]] for pair in pairs]
        blocks.append(Table("Columns that act together", note, header, cells, 2, shades, WHOLE))
    lead = "What the model predicts as one column is changed and the rest are held. "
    lead += "Grey lines are single rows. " * (estimator.model_.n_outputs == 1)
    return Section("Effects", lead + "These describe the model, and need not be causes.", blocks)


def _levels_that_matter(data: ScoredData, position: int) -> list[Any] | int:
    """Those that add most to the variance of the score, and the commonest to compare them with."""
    if (explanation := data.explanation) is None:
        return _MAX_LEVELS
    codes, groups = np.unique(codes_at(explanation.schema, explanation.data, position), return_inverse=True)
    counts = np.bincount(groups)
    by_output = np.atleast_3d(explanation.values)[:, position].T
    by_output = by_output / (np.abs(by_output).max() or 1)
    variances = sum(np.square(np.bincount(groups, values - values.mean())) / counts for values in by_output)
    chosen = dict.fromkeys([counts.argmax(), *np.argsort(-variances, kind="stable")])
    return decoded(explanation.schema, position, codes[list(chosen)[:_MAX_LEVELS]]).tolist()


def _at_fault(explanation: Explanation, error: RowError) -> Explanation:
    """The score that went wrong. Among several classes, that is a rival's lead over the true one."""
    if (names := explanation.output_names) is None:
        return explanation
    explained = explanation.of(names[error.output])
    if error.against is None:
        return explained
    rival = explanation.of(names[error.against])
    text_rows = explained.text_rows
    if text_rows and rival.text_rows:
        text_rows = text_rows._replace(factors=text_rows.factors - rival.text_rows.factors)
    return dataclasses.replace(
        explained,
        values=explained.values - rival.values,
        base_values=explained.base_values - rival.base_values,
        text_rows=text_rows,
        scale=f"lead of {names[error.output]} over {names[error.against]}",
    )
