"""From predictions to raw scores. A model keeps only the inverse of its link."""

import numpy as np
import scipy

from stagewise.links import HALF_LOGIT, IDENTITY, LOG, LOGIT, SEPARATE_LOGITS, SOFTMAX, SORTED, Link
from stagewise.runtime.jit import Array


def to_raw_score(link: Link, predictions: Array, min_probability: float = 1e-6) -> Array:
    """For two classes, the prediction is the probability of the second."""
    if link in (IDENTITY, SORTED):
        return predictions
    if link is LOG:
        return np.log(predictions)
    probabilities = np.clip(predictions, min_probability, 1 - min_probability)
    if link is SOFTMAX:
        return np.log(probabilities)
    if link in (LOGIT, SEPARATE_LOGITS):
        return scipy.special.logit(probabilities)
    if link is HALF_LOGIT:
        return scipy.special.logit(probabilities) / 2
    raise ValueError(f"Under the link {link.name!r}, a prediction cannot be turned into a raw score.")
