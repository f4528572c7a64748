"""How a column's training values were distributed, so that a later table can be compared with them.

A summary holds no row: only the shares of the rows in up to twenty bands, whose edges lie between values.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from stagewise.data.binning import sampled_rows
from stagewise.data.matrix import to_host
from stagewise.data.schema import Schema
from stagewise.runtime.jit import Array

MAX_SUMMARIES = 100
_SAMPLE_ROWS = 2000
_BANDS = 10
_MIN_BAND_ROWS = 10

# Its `column`, the number of `rows` behind it, and their `shares`. A number has `edges`, and a share for each
# band. A category has `codes`, and a share for each and for the others. The last share is of missing values.
ColumnSummary = dict[str, Any]


def sample_to_summarise(encoded: Any) -> Any:
    return to_host(sampled_rows(encoded, _SAMPLE_ROWS / encoded.shape[0]))


def summarise(sample: Any, schema: Schema, columns: Iterable[int]) -> list[ColumnSummary]:
    columns = list(columns)
    category_counts = schema.category_counts()
    by_column = np.sort(schema.dense(sample[:, columns]).T.astype(float), axis=1)
    summaries = []
    for column, rising in zip(columns, by_column, strict=True):
        present = rising[: rising.searchsorted(np.nan)]
        bands = {"edges": _edges(present)} if category_counts[column] < 0 else {"codes": _commonest(present)}
        summary = {"column": column, "rows": len(rising), **bands}
        summaries.append(summary | {"shares": band_shares(summary, rising).tolist()})
    return summaries


def band_shares(summary: ColumnSummary, values: Array) -> Array:
    """Of these encoded values, in the summary's bands."""
    if "edges" in summary:
        last = len(summary["edges"])
        bands = np.searchsorted(summary["edges"], values)
    else:
        last = len(summary["codes"])
        bands = np.where(np.isin(values, summary["codes"]), np.searchsorted(summary["codes"], values), last)
    bands[np.isnan(values)] = last + 1
    return np.bincount(bands, minlength=last + 2) / len(values)


def _edges(rising: Array) -> list[float]:
    """Near the deciles. A value that many rows share has an edge on each side of it."""
    count = min(_BANDS, len(rising) // _MIN_BAND_ROWS)
    if count < 2:
        return []
    quantiles = rising[np.arange(1, count) * len(rising) // count]
    firsts = rising.searchsorted(quantiles, "left")
    stops = rising.searchsorted(quantiles, "right")
    cuts = np.union1d(firsts[stops - firsts >= _MIN_BAND_ROWS], stops)
    kept = [0]
    for cut in cuts.tolist():
        if kept[-1] + _MIN_BAND_ROWS <= cut <= len(rising) - _MIN_BAND_ROWS:
            kept.append(cut)
    below = rising[np.array(kept[1:], int) - 1]
    above = rising[kept[1:]]
    # A round number in the gap, since its exact middle would give one value away to whoever knows the other.
    with np.errstate(all="ignore"):
        units = 10 ** np.floor(np.log10(above / 2 - below / 2))
        edges = np.round((below / 2 + above / 2) / units) * units
    return edges[np.isfinite(edges)].tolist()


def _commonest(codes: Array) -> list[int]:
    counts = np.bincount(codes.astype(np.intp))
    commonest = np.argsort(-counts, kind="stable")[:_BANDS]
    return sorted(commonest[counts[commonest] >= _MIN_BAND_ROWS].tolist())
