"""How this table's columns differ from those of training, by the population stability index (PSI)."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import PercentFormatter

from stagewise.data.column_summaries import ColumnSummary, band_shares
from stagewise.data.encodings import NUMBER, Categories
from stagewise.data.matrix import by_column
from stagewise.data.schema import Schema
from stagewise.explain.columns import cell_text, codes_at, decoded
from stagewise.features.calendar import DAY
from stagewise.files.reading import abridged
from stagewise.plot.canvas import BLUE, GREY, plain
from stagewise.report.blocks import HALF, WHOLE, Block, Section, Table, chart
from stagewise.report.scored_data import ScoredData
from stagewise.report.verdicts import percent
from stagewise.runtime.jit import Array

_TITLE = "Drift"
_LEAST_LISTED = 0.02
_MODERATE = 0.1  # the usual limits in credit scoring
_LARGE = 0.25
_MIN_IMPORTANCE = 0.05  # for a warning at the top of the page
_MAX_LISTED = 10
_MAX_CHARTS = 4


class Drift(NamedTuple):
    name: str
    bands: list[str]
    training: Array  # the share of the rows in each band
    here: Array
    psi: float
    importance: float  # the column's share


def drifts(data: ScoredData) -> list[Drift]:
    """Of the columns that the model uses and has summaries of: the most drift times importance first."""
    model = data.estimator.model_
    encoded = by_column(data.encoded)
    # As in training, since a column that has gone missing no longer moves the scores here.
    width = model.schema.width
    importances = getattr(data.estimator, "feature_importances_", np.full(width, 1 / width))
    found = []
    for summary in model.info.summaries:
        column = summary["column"]
        if importances[column] > 0:
            training = np.array(summary["shares"])
            here = band_shares(summary, codes_at(model.schema, encoded, column))
            psi = stability_index(training, summary["rows"], here, len(data))
            bands = _band_names(model.schema, summary)
            found.append(Drift(model.schema.name_of(column), bands, training, here, psi, importances[column]))
    return sorted(found, key=lambda drift: (drift.psi * drift.importance, drift.importance), reverse=True)


def stability_index(first: Array, first_rows: int, second: Array, second_rows: int) -> float:
    """The PSI, less its mean and two standard deviations under no drift, from the chi-squared law."""
    is_used = first + second > 0
    # Half a row keeps the logarithm of an empty band finite.
    floor = 0.5 / min(first_rows, second_rows)
    ratios = np.maximum(second[is_used], floor) / np.maximum(first[is_used], floor)
    freedom = is_used.sum() - 1
    by_chance = (freedom + 2 * np.sqrt(2 * freedom)) * (1 / first_rows + 1 / second_rows)
    return max(0.0, float(((second - first)[is_used] * np.log(ratios)).sum() - by_chance))


def drift_warning(found: list[Drift]) -> str:
    names = [drift.name for drift in found if drift.psi >= _LARGE and drift.importance >= _MIN_IMPORTANCE]
    return f"These rows differ greatly from the training rows in {abridged(names, 3)}." if names else ""


def drift_section(data: ScoredData, found: list[Drift]) -> Section:
    if not data.estimator.model_.info.summaries:
        return Section(
            _TITLE, "This model keeps no summary of its training columns to compare these with.", []
        )
    if not found:
        return Section(_TITLE, "The model uses no column that can be compared with training.", [])
    moved = [drift for drift in found if drift.psi >= _MODERATE]
    if not moved:
        lead = (
            f"None of the {len(found):,} columns that were compared differs much between this table "
            "and training."
        )
        return Section(
            _TITLE, lead, [_table(found)] if any(drift.psi >= _LEAST_LISTED for drift in found) else []
        )
    lead = f"Since training, there is drift in {len(moved):,} of the {len(found):,} columns compared. "
    lead += "Predictions are less reliable where training had few rows."
    blocks: list[Block] = [_table(found)]
    for drift in moved[:_MAX_CHARTS]:
        blocks.append(
            chart(drift.name, "The share of the rows in each band.", functools.partial(_draw, drift), HALF)
        )
    return Section(_TITLE, lead, blocks)


def _table(found: list[Drift]) -> Table:
    rows = []
    for drift in [drift for drift in found if drift.psi >= _LEAST_LISTED][:_MAX_LISTED]:
        band = int(np.abs(drift.here - drift.training).argmax())
        size = "large" if drift.psi >= _LARGE else "moderate" if drift.psi >= _MODERATE else "small"
        shares = (drift.training[band], drift.here[band])
        rows.append(
            [
                drift.name,
                size,
                drift.bands[band],
                *map(percent, shares),
                f"{drift.psi:.2f}",
                percent(drift.importance),
            ]
        )
    header = ["column", "drift", "band that changed most", "in training", "here", "PSI", "importance"]
    note = (
        "In order of drift times importance in training. PSI is the population stability index, less "
        "what chance explains."
    )
    return Table("What has changed", note, header, rows, 3, width=WHOLE)


def _band_names(schema: Schema, summary: ColumnSummary) -> list[str]:
    column = summary["column"]
    if "codes" in summary:
        levels = decoded(schema, column, np.array(summary["codes"], float))
        return [*map(cell_text, levels), "the other levels", "missing or new"]
    edges = np.array(summary["edges"])
    encoding = schema.encodings.get(column, NUMBER)
    if encoding.kind == "boolean" and len(edges):
        return ["False", "True", "missing"]
    if encoding.kind == "date":
        edges = (
            np.round(edges / DAY) * DAY if np.diff(edges).min(initial=np.inf) > 2 * DAY else np.round(edges)
        )
    # An ordered category's edge lies between two codes, and is shown as the lower one's level.
    texts = [
        cell_text(edge)
        for edge in decoded(schema, column, np.floor(edges) if isinstance(encoding, Categories) else edges)
    ]
    if not texts:
        return ["any value", "missing"]
    inner = (f"{low} to {high}" for low, high in itertools.pairwise(texts))
    return [f"up to {texts[0]}", *inner, f"over {texts[-1]}", "missing"]


def _draw(drift: Drift, ax: Any) -> None:
    shown = np.flatnonzero(drift.training + drift.here)
    y = -np.arange(len(shown))
    ax.barh(y + 0.2, drift.training[shown], 0.4, color=GREY, label="training")
    ax.barh(y - 0.2, drift.here[shown], 0.4, color=BLUE, label="here")
    ax.set_yticks(y, [plain(drift.bands[band], 36) for band in shown], fontsize="small")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend()
