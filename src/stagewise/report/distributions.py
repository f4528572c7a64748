"""Whether a predicted distribution's intervals hold as many rows as they should."""

import functools
from typing import Any

import numpy as np

from stagewise.metrics.distributions import coverage, shares_above
from stagewise.metrics.named import Truth
from stagewise.report.blocks import Block, Table, chart, draw_diagonal, show_percentages
from stagewise.report.scored_data import ScoredData, equal_groups
from stagewise.report.verdicts import STANDARD_ERRORS, Headline, Verdict, against_baseline, brief, percent
from stagewise.runtime.jit import Array

_WIDTHS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MAX_ROWS = 20_000
_GROUPS = 5
_SMALL_GAP = 0.03


def verdict(data: ScoredData, actual: Array) -> Verdict:
    crps = data.metrics["CRPS"]
    half, most = (data.metrics[f"in {width}% interval"].model for width in (50, 90))
    family = data.estimator.model_.family
    [above] = shares_above(family, [0.95], Truth(actual, data.weights), data.scores)
    too_low = above - 0.05
    words = intervals_in_words(data, 0.9, too_low, 0.9 - most - too_low)
    sentences = [
        f"The error of the predicted distributions (CRPS) is {brief(crps.model)}, which is "
        f"{against_baseline(crps.model, crps.constant)}.",
        f"Their 90% intervals hold {percent(most)} of the rows, so they {words}.",
    ]
    intervals = [
        Headline("in the 90% interval", percent(most), "should be 90%"),
        Headline("in the 50% interval", percent(half), "should be 50%"),
    ]
    return Verdict(sentences, [data.headline("CRPS"), data.headline("log likelihood"), *intervals])


def intervals_in_words(data: ScoredData, wanted: float, too_low: float, too_high: float) -> str:
    """From the shares of the rows that the intervals missed on each side, beyond those that they should."""
    tolerance = max(_SMALL_GAP, STANDARD_ERRORS * np.sqrt(wanted * (1 - wanted) / len(data)))
    if too_low * too_high <= 0 and abs(too_low - too_high) > 2 * tolerance:
        return "sit too low" if too_low > too_high else "sit too high"
    if abs(too_low + too_high) <= tolerance:
        return "are about the right width"
    return "are too narrow" if too_low + too_high > 0 else "are too wide"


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
    show_percentages(ax)
    draw_diagonal(ax)
