"""The settings, the values that each may take, and which of them go together."""

import dataclasses
from typing import Any

from stagewise.playground.problems import PROBLEMS, Problem

ADABOOST_CLASSIFIERS = ("discrete", "real", "gentle", "logit")
_REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile")
_CLASSIFICATION_LOSSES = ("log_loss", "exponential")
_R2_LOSSES = ("linear", "square", "exponential")
_PENALTIES = (0, 0.1, 0.3, 1, 3, 10, 15, 30, 40, 100)

# Settings are written into a script that is then run, so none may have a value that is not listed here.
VALUES: dict[str, tuple[Any, ...]] = {
    "problem": tuple(PROBLEMS),
    "rows": (30, 50, 100, 200, 300, 500, 1000),
    "noise": (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 1),
    "outliers": (0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3),
    "weights": ("equal", "right", "high"),
    "method": (*ADABOOST_CLASSIFIERS, "r2", "friedman", "newton"),
    "loss": tuple(dict.fromkeys(_REGRESSION_LOSSES + _CLASSIFICATION_LOSSES + _R2_LOSSES)),
    "alpha": (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99),
    "learner": ("tree", "linear", "spline"),
    "line_search": ("leaf", "learner", "none"),
    "n_estimators": (1, 2, 3, 5, 10, 20, 30, 50, 100, 150, 200, 400, 1000),
    "learning_rate": (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1),
    "max_depth": (1, 2, 3, 4, 5, 6),
    "subsample": (0.3, 0.5, 0.7, 0.9, 1),
    "colsample": (0.1, 0.3, 0.5, 1),
    "reg_lambda": _PENALTIES,
    "reg_alpha": _PENALTIES,
    "gamma": _PENALTIES,
    "min_child_weight": _PENALTIES,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    problem: str = "cosine"
    rows: int = 300
    noise: float = 0.2
    outliers: float = 0  # each training row's chance of a wild target, or of a flipped label
    weights: str = "equal"
    method: str = "friedman"
    loss: str = "squared_error"
    alpha: float = 0.9
    learner: str = "tree"
    line_search: str = "leaf"
    n_estimators: int = 100
    learning_rate: float = 0.1
    max_depth: int = 3
    subsample: float = 1
    colsample: float = 1  # the share of the features that each split chooses among
    reg_lambda: float = 1
    reg_alpha: float = 0
    gamma: float = 0
    min_child_weight: float = 0.1

    def __post_init__(self) -> None:
        for name, values in VALUES.items():
            if getattr(self, name) not in values:
                raise ValueError(f"{name} must be one of {values}, not {getattr(self, name)!r}.")

    @property
    def data(self) -> Problem:
        return PROBLEMS[self.problem]

    @property
    def samples_rows(self) -> bool:
        return _may_sample_rows(self) and self.subsample < 1

    @property
    def has_trees(self) -> bool:
        return self.method != "friedman" or self.learner == "tree"


def available(settings: Settings) -> dict[str, tuple[Any, ...]]:
    """The settings that have an effect beside the others, and the values that each may take there."""
    is_gradient_boosting = settings.method in ("friedman", "newton")
    losses = _losses(settings)
    has_effect = {
        "rows": settings.data.fixed_rows is None,
        "noise": settings.data.fixed_rows is None,
        "loss": bool(losses),
        "alpha": settings.loss in losses and settings.loss in ("huber", "quantile"),
        "learner": settings.method == "friedman",
        "line_search": settings.method == "friedman" and settings.has_trees,
        "max_depth": settings.has_trees,
        "subsample": _may_sample_rows(settings),
        "colsample": is_gradient_boosting and settings.has_trees and len(settings.data.feature_names) > 1,
        "reg_lambda": settings.method == "newton",
        "reg_alpha": settings.method == "newton",
        "gamma": settings.method == "newton",
        "min_child_weight": settings.method == "newton",
    }
    rounds = tuple(count for count in VALUES["n_estimators"] if count <= max_rounds(settings))
    narrowed = VALUES | {"loss": losses, "n_estimators": rounds}
    return {name: values for name, values in narrowed.items() if has_effect.get(name, True)}


def adjusted(settings: Settings) -> Settings:
    """With a loss that suits the problem and the method, and no more rounds than `max_rounds`."""
    losses = _losses(settings)
    if losses and settings.loss not in losses:
        settings = dataclasses.replace(settings, loss=losses[0])
    return dataclasses.replace(settings, n_estimators=min(settings.n_estimators, max_rounds(settings)))


def conflict(settings: Settings) -> str | None:
    """Why the method cannot fit the problem, if it cannot."""
    if settings.method in ADABOOST_CLASSIFIERS and settings.data.task == "regression":
        return (
            "This AdaBoost votes between classes, but the problem's target is a number. Choose a problem "
            "with classes, or a method for numbers: AdaBoost.R2, Friedman's gradient boosting or Newton "
            "trees."
        )
    if settings.method == "r2" and settings.data.task == "classification":
        return (
            "AdaBoost.R2 predicts a number, but the problem has classes. "
            "Choose another method, or the noisy cosine."
        )
    return None


def max_rounds(settings: Settings) -> int:
    """As many as leave the page time to redraw in half a second. `benchmarks/playground.py` checks them."""
    rows = settings.data.fixed_rows or settings.rows
    if settings.method == "r2":  # each round's prediction is a median over all the rounds before it
        return 50
    if not settings.has_trees and settings.samples_rows:  # each round solves every feature's system again
        return 50 if len(settings.data.feature_names) <= 2 else 20
    if settings.method == "friedman" and (not settings.has_trees or settings.line_search == "learner"):
        return 150 if rows <= 500 else 50  # a line search evaluates the loss many times
    if settings.max_depth > 3:
        return 200 if rows <= 1000 else 100
    if rows > 1000:
        return 400 if settings.max_depth == 1 else 200
    # The tutorial has two lessons of 1,000 rounds, and there is time for little more than those.
    max_rows = {"squared_error": 300, "quantile": 100}.get(settings.loss, 0)
    return 1000 if settings.problem == "cosine" and rows <= max_rows else 400


def _may_sample_rows(settings: Settings) -> bool:
    """A sample of the ten points could be empty."""
    return settings.method in ("friedman", "newton") and settings.problem != "ten_points"


def _losses(settings: Settings) -> tuple[str, ...]:
    if settings.method in ADABOOST_CLASSIFIERS:  # the algorithm fixes it
        return ()
    if settings.method == "r2":
        return _R2_LOSSES
    return _REGRESSION_LOSSES if settings.data.task == "regression" else _CLASSIFICATION_LOSSES
