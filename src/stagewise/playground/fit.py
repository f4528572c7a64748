"""Runs the script for some settings, and keeps what is needed to show any round without fitting again."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from stagewise.playground.script import script
from stagewise.playground.settings import Settings
from stagewise.runtime.jit import Array


class Curves(NamedTuple):
    """A metric after each round."""

    metric: str
    train: Array
    test: Array | None


@dataclasses.dataclass(frozen=True)
class Fit:
    """Rounds count from 1. Scores are on the scale of `decision_function`, or of a regressor's `predict`."""

    settings: Settings
    script: str
    model: Any
    X: Array
    y: Array
    sample_weights: Array
    is_outlier: Array
    loss: Curves
    error_rate: Curves | None  # for classes

    @property
    def n_rounds(self) -> int:
        """AdaBoost may stop before `n_estimators`."""
        return len(self.model.trace_)

    def snapshot(self, round_number: int) -> Any:
        return self.model.trace_[round_number - 1]

    def scores_after(self, round_number: int, X: Array) -> Array:
        """Round 0 gives the base score. Unlike `staged_predict`, this does not stop at every round."""
        model = self.model.model_
        if round_number == 0:
            raw_scores = np.tile(model.base_score, (len(X), 1))
        else:
            [raw_scores] = model.scores_after([round_number], model.encode(X), n_jobs=1)
        return raw_scores[:, 0] * self.model.score_factor_

    def chosen_feature(self, round_number: int) -> int:
        """That of a line or a spline, or of a tree's first split."""
        if self.settings.has_trees:
            return max(0, int(self.snapshot(round_number).learner["column"][0]))
        return int(self.model.selected_[round_number - 1])


def fit(settings: Settings) -> Fit:
    """The settings must be `adjusted`, and have no `conflict`."""
    text = script(settings)
    variables: dict[str, Any] = {}
    exec(compile(text, "<playground>", "exec"), variables)  # it holds only values from `settings.VALUES`
    model = variables["model"]
    y = variables["y"]
    sample_weights = variables.get("weights", np.ones(len(y)))
    X_test = variables.get("X_test")
    y_test = variables.get("y_test")
    if settings.method == "r2":
        loss = _rmse_of_median(model, y, sample_weights, X_test, y_test)
    else:
        test_loss = None if X_test is None else np.array(model.history_["validation"])
        loss = Curves(model.metric_, np.array(model.history_["train"]), test_loss)
    return Fit(
        settings=settings,
        script=text,
        model=model,
        X=variables["X"],
        y=y,
        sample_weights=sample_weights,
        is_outlier=variables.get("is_outlier", np.zeros(len(y), bool)),
        loss=loss,
        error_rate=_error_rate(model, y, X_test, y_test) if model.task == "classification" else None,
    )


def _rmse_of_median(model: Any, y: Array, weights: Array, X_test: Array | None, y_test: Any) -> Curves:
    """AdaBoost.R2's `history_` is of each learner alone, and not of the model so far."""
    train = np.sqrt([np.average((snapshot.scores - y) ** 2, weights=weights) for snapshot in model.trace_])
    if X_test is None:
        return Curves("RMSE", train, None)
    test = np.sqrt([np.mean((predictions - y_test) ** 2) for predictions in model.staged_predict(X_test)])
    return Curves("RMSE", train, test)


def _error_rate(model: Any, y: Array, X_test: Array | None, y_test: Any) -> Curves:
    train = _share_wrong((snapshot.scores for snapshot in model.trace_), y)
    test = None if X_test is None else _share_wrong(model.staged_decision_function(X_test), y_test)
    return Curves("error rate", train, test)


def _share_wrong(scores_by_round: Iterable[Array], labels: Array) -> Array:
    is_positive = labels > 0
    counts = [np.count_nonzero((scores > 0) != is_positive) for scores in scores_by_round]
    return np.array(counts) / len(labels)
