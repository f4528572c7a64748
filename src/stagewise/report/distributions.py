"""Whether a predicted distribution's intervals hold as many rows as they should."""

import functools
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from stagewise.metrics.distributions import coverage
from stagewise.metrics.named import Truth
from stagewise.report.blocks import Block, Table, chart, draw_diagonal
from stagewise.report.scored_data import ScoredData, equal_groups
from stagewise.report.verdicts import Headline, Verdict, against_baseline, brief, percent
from stagewise.runtime.jit import Array

_WIDTHS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MAX_ROWS = 20_000
_GROUPS = 5
_SMALL_GAP = 0.03


def verdict(data: ScoredData) -> Verdict:
    crps = data.metrics["CRPS"]
    half, most = (data.metrics[f"in {width}% interval"].model for width in (50, 90))
    sentences = [
        f"The error of the predicted distributions (CRPS) is {brief(crps.model)}, which is "
        f"{against_baseline(crps.model, crps.constant)}.",
        f"Their 90% intervals hold {percent(most)} of the rows, so they {width_in_words(data, most, 0.9)}.",
    ]
    intervals = [
        Headline("in the 90% interval", percent(most), "should be 90%"),
        Headline("in the 50% interval", percent(half), "should be 50%"),
    ]
    return Verdict(sentences, [data.headline("CRPS"), data.headline("log likelihood"), *intervals])


def width_in_words(data: ScoredData, covered: float, wanted: float) -> str:
    if abs(covered - wanted) <= max(_SMALL_GAP, 2.5 * np.sqrt(wanted * (1 - wanted) / len(data))):
        return "are about the right width"
    return "are too wide" if covered > wanted else "are too narrow"


def coverage_blocks(data: ScoredData, actual: Array) -> list[Block]:
    family = data.estimator.model_.family

    def covered(width: float, rows: Array) -> float:
        return coverage(family, width, Truth(actual[rows], data.weights[rows]), data.scores[rows])

    sample = data.sample(_MAX_ROWS)
    low, high = family.distribution(data.scores[sample]).interval(0.9)
    groups = equal_groups(high - low, _GROUPS)
    rows = []
    for group in range(groups.max() + 1):
        members = sample[groups == group]
        shares = (percent(covered(width, members)) for width in (0.5, 0.9))
        rows.append([brief(np.median((high - low)[groups == group])), f"{len(members):,}", *shares])
    header = ["width of the 90% interval", "rows", "in the 50%", "in the 90%"]
    draw = functools.partial(_draw_coverage, [covered(width, sample) for width in _WIDTHS])
    return [
        chart("Coverage", "Below the diagonal, intervals are too narrow. Above it, they are too wide.", draw),
        Table(
            "Coverage by spread", "It should hold both for narrow intervals and for wide ones.", header, rows
        ),
    ]


def _draw_coverage(shares: list[float], ax: Any) -> None:
    ax.plot(_WIDTHS, shares, marker="o")
    ax.set(xlabel="central interval", ylabel="rows inside it", xlim=(0, 1.02), ylim=(0, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    draw_diagonal(ax)
