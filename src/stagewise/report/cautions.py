"""Reasons not to take the verdict at its word. They stand beside it, wherever it is shown."""

import numpy as np

from stagewise.data.fingerprint import overlap
from stagewise.explain.columns import number_for_people
from stagewise.report.scored_data import ScoredData

_MIN_ROWS = 50


def training_rows_caution(data: ScoredData) -> str:
    estimator = data.estimator
    fingerprint = estimator.model_.info.fingerprint
    if not fingerprint or not (seen := overlap(fingerprint, data.encoded)).share:
        return ""
    caution = "This is the training data."
    if not seen.is_same:
        caution = (
            f"Roughly {round(seen.share, 1):.0%} of the distinct rows here are also in the training data."
        )
    caution += " The scores flatter the model: expect worse on new rows."
    if estimator.search_:
        estimate = number_for_people(estimator.search_["loss"])
        caution += f" While fitting, it estimated its {estimator.metric_} on those at {estimate}."
    return caution


def few_rows_caution(data: ScoredData) -> str:
    """Unequal weights count as fewer rows."""
    shares = data.weights / data.weights.sum()
    if 1 / np.square(shares).sum() >= _MIN_ROWS - 0.5:
        return ""
    return "These are too few rows to judge a model by: another sample could give very different scores."
