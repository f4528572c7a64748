"""Scores of a predicted distribution. They take the raw scores, since the mean is not enough."""

import functools
from collections.abc import Sequence

import numpy as np

from stagewise.families import Family
from stagewise.metrics.named import Metric, Truth
from stagewise.runtime.jit import Array


def _log_likelihood(family: Family, truth: Truth, scores: Array) -> float:
    return float(np.average(family.log_likelihoods(truth.y, scores), weights=truth.weights))


def _crps(family: Family, truth: Truth, scores: Array) -> float:
    return float(np.average(family.crps(truth.y, *family.values(scores)), weights=truth.weights))


def shares_above(family: Family, levels: Sequence[float], truth: Truth, scores: Array) -> list[float]:
    """The share of the rows above each of these quantiles. A count that spans one is partly above it."""
    distribution = family.distribution(scores)
    top = distribution.cdf(truth.y)
    bottom = distribution.cdf(truth.y - 1) if family.support == "counts" else top
    shares = []
    for level in levels:
        parts = np.maximum(top - level, 0) / np.maximum(top - bottom, 1e-300)
        shares.append(float(np.average(np.where(bottom >= level, 1, parts), weights=truth.weights)))
    return shares


def coverage(family: Family, width: float, truth: Truth, scores: Array) -> float:
    """The share of the rows in the central interval."""
    above_lower, above_upper = shares_above(family, [0.5 - width / 2, 0.5 + width / 2], truth, scores)
    return above_lower - above_upper


def distribution_metrics(family: Family) -> list[Metric]:
    metrics = [
        Metric(
            "log likelihood",
            functools.partial(_log_likelihood, family),
            "How likely the truth was under the predicted distribution. Higher is better.",
            "log_likelihood",
            greater_is_better=True,
        ),
        Metric(
            "CRPS",
            functools.partial(_crps, family),
            "The mean error of the whole distribution, in the target's units. Lower is better.",
            "crps",
        ),
        *(
            Metric(
                f"in {width:.0%} interval",
                functools.partial(coverage, family, width),
                f"The share of rows inside it, which should be {width:g}."
                + (" A count at an end of it is partly inside." if family.support == "counts" else ""),
            )
            for width in (0.5, 0.9)
        ),
    ]
    return [metric._replace(takes_raw_scores=True) for metric in metrics]


def distribution_metric(name: str, family: Family) -> Metric | None:
    """The one that `eval_metric` asks for, under the caller's spelling."""
    matches = (metric for metric in distribution_metrics(family) if name.lower() in metric.spellings.split())
    return next((metric._replace(name=name) for metric in matches), None)
