"""Using a classifier to flag rows: precision and recall, lift and gains, and a table of thresholds."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import PercentFormatter

from stagewise.explain.columns import number_for_people
from stagewise.plot.canvas import GREY, plain
from stagewise.report.blocks import WHOLE, Block, Table, chart
from stagewise.report.gains import TOP_SHARE, Gains
from stagewise.report.verdicts import percent
from stagewise.runtime.jit import Array

_FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7)
_MAX_CURVES = 8
_SHARES = np.linspace(0.01, 1, 199)


class PositiveClass(NamedTuple):
    """A class, or one of several labels, that some of the rows have and some lack."""

    name: str
    is_positive: Array
    probabilities: Array
    gains: Gains
    auc: float

    @property
    def rate(self) -> float:
        return self.gains.caught[-1] / self.gains.flagged[-1]

    @property
    def lift(self) -> float:
        return float(self.gains.recall_at(TOP_SHARE) / TOP_SHARE)


def threshold_table(positive: PositiveClass, counted: str) -> Table:
    gains = positive.gains
    places = (gains.flagged / gains.flagged[-1]).searchsorted(_FLAGGED_SHARES)
    # The counts are those of the threshold as it is printed, so that a reader can apply it.
    thresholds = {0.5, *map(_rounded_down, gains.thresholds[places])}
    rows = []
    for threshold in sorted(thresholds, reverse=True):
        flagged, caught = gains.at(threshold)
        if flagged:
            counts = (flagged, caught, gains.caught[-1] - caught, flagged - caught)
            shares = (flagged / gains.flagged[-1], caught / flagged, caught / gains.caught[-1])
            rows.append([f"{threshold:.12g}", *map(number_for_people, counts), *map(percent, shares)])
        if caught == gains.caught[-1]:  # a lower threshold would only add false alarms
            break
    header = [
        "threshold",
        "flagged",
        "caught",
        "missed",
        "false alarms",
        "share flagged",
        "precision",
        "recall",
    ]
    note = (
        f"{counted} that are flagged if their probability of {positive.name} is at least the threshold. "
        "Precision is the share of the flagged that are right, and recall the share of all cases "
        "that are caught."
    )
    return Table("Choosing a threshold", note, header, rows, width=WHOLE)


def threshold_charts(positives: Sequence[PositiveClass]) -> list[Block]:
    which = which_of(positives, _MAX_CURVES)
    positives = positives[:_MAX_CURVES]
    subject = f"rows with {positives[0].name}" if len(positives) == 1 else "rows of each class"
    charts = {
        "Gains": (f"How many of the {subject} are among those rated highest.", _draw_gains),
        "Lift": ("How many times the usual rate the flagged rows have.", _draw_lift),
        "Precision and recall": ("Catching more means flagging more wrongly.", _draw_precision),
    }
    return [
        chart(
            title,
            f"{which}{note} The dashed line is chance.",
            functools.partial(_with_legend, draw, positives),
        )
        for title, (note, draw) in charts.items()
    ]


def which_of(positives: Sequence[PositiveClass], most: int) -> str:
    """A sentence, if not all are shown."""
    return f"These are the {most} rarest of {len(positives):,}. " if len(positives) > most else ""


def _rounded_down(probability: float) -> float:
    """Keeping two significant digits of p, or of 1 - p."""
    gap = max(min(probability, 1 - probability), 1e-10)
    decimals = 1 - int(np.floor(np.log10(gap)))
    return float(np.floor(probability * 10**decimals) / 10**decimals)


def _with_legend(draw: Any, positives: Sequence[PositiveClass], ax: Any) -> None:
    draw(positives, ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    if len(positives) > 1:
        ax.legend(fontsize="small")


def _draw_chance(ax: Any, heights: Sequence[float]) -> None:
    ax.plot([0, 1], heights, color=GREY, linewidth=1, linestyle="--", zorder=0)


def _draw_gains(positives: Sequence[PositiveClass], ax: Any) -> None:
    shares = np.append(0, _SHARES)
    for positive in positives:
        ax.plot(shares, positive.gains.recall_at(shares), label=plain(positive.name, 20))
    _draw_chance(ax, [0, 1])
    ax.set(xlabel="rows flagged", ylabel="cases caught")
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_lift(positives: Sequence[PositiveClass], ax: Any) -> None:
    for positive in positives:
        ax.plot(_SHARES, positive.gains.recall_at(_SHARES) / _SHARES, label=plain(positive.name, 20))
    _draw_chance(ax, [1, 1])
    ax.set(xlabel="rows flagged", ylabel="lift", ylim=(0, None))


def _draw_precision(positives: Sequence[PositiveClass], ax: Any) -> None:
    for positive in positives:
        _, flagged, caught = positive.gains
        shown = np.unique((caught / caught[-1]).searchsorted(_SHARES))
        ax.plot(caught[shown] / caught[-1], caught[shown] / flagged[shown], label=plain(positive.name, 20))
    if len(positives) == 1:
        _draw_chance(ax, [positives[0].rate] * 2)
    ax.set(xlabel="recall", ylabel="precision", xlim=(-0.02, 1.02), ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
