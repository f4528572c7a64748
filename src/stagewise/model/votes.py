"""AdaBoost's votes: what a learner's class probabilities add to the raw scores.

Discrete, real and gentle AdaBoost follow Friedman, Hastie and Tibshirani (2000); AdaBoost.R2, Drucker (1997).
"""

import numpy as np

from stagewise.runtime.jit import Array


def vote(algorithm: str, probabilities: Array) -> Array:
    """From [group, class] to [group, output]. Two classes share one output, the log-odds."""
    classes = probabilities.shape[1]
    if algorithm == "discrete":
        scores = np.eye(classes)[probabilities.argmax(axis=1)]
    elif algorithm == "real":
        scores = np.log(probabilities)
        scores -= scores.mean(axis=1, keepdims=True)
    else:  # gentle: one Newton step, which for two classes is twice the weighted mean label
        scores = classes * probabilities - 1
    return scores[:, 1:] - scores[:, :1] if classes == 2 else scores


def weighted_median(predictions: Array, weights: Array) -> Array:
    """AdaBoost.R2's prediction, from [row, learner]."""
    order = np.argsort(predictions, axis=1)
    totals = np.cumsum(weights[order], axis=1)
    middle = (totals >= totals[:, -1:] / 2).argmax(axis=1)[:, None]
    return np.take_along_axis(predictions, np.take_along_axis(order, middle, axis=1), axis=1)
