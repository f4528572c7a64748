"""The lessons of `docs/tutorial.md`, on the data and with the settings of `examples/tutorial.py`."""

from dataclasses import replace
from typing import NamedTuple

from stagewise.playground.settings import Settings


class Preset(NamedTuple):
    section: str
    title: str
    lesson: str
    settings: Settings
    round_number: int = 1  # at which it opens
    shows_error_rate: bool = True  # in place of the loss, for classes


_TEN_POINTS = Settings(problem="ten_points", method="discrete", n_estimators=3, learning_rate=1, max_depth=1)
_SPHERE = Settings(problem="sphere", method="discrete", n_estimators=400, learning_rate=1, max_depth=1)
_THREE_TREES = Settings(n_estimators=3, learning_rate=1, max_depth=2, line_search="learner")
_SIGNS = replace(_THREE_TREES, problem="signs", loss="log_loss", line_search="leaf")
_ONE_TREE = Settings(method="newton", n_estimators=1, learning_rate=1, max_depth=6, reg_lambda=0)

_START = "Start here"
_ADABOOST = "AdaBoost"
_FRIEDMAN = "Friedman's gradient boosting"
_NEWTON = "Newton trees"
_FAILURES = "Where boosting goes wrong"

PRESETS = {
    "start": Preset(
        _START,
        "Watch it learn",
        "Boosting builds a model as a sum. Each round looks at what the fit still gets wrong, fits a small "
        "learner to that, and adds it. Press Play, or drag the round. Then change any setting.",
        Settings(n_estimators=50, learning_rate=0.3, max_depth=2),
    ),
    "moons": Preset(
        _START,
        "Classes in a plane",
        "One stump can only cut the plane in two. AdaBoost moves weight to the rows near the boundary, and "
        "the vote of many stumps bends around the moons. Press Play.",
        Settings(problem="moons", method="discrete", learning_rate=1, max_depth=1),
    ),
    "by_hand": Preset(
        _ADABOOST,
        "AdaBoost by hand",
        "Step through three rounds. Each stump gets three points wrong, and those gain weight, so the errors "
        "are 3/10, 3/14 and 3/22. No stump separates the points, but the vote of all three does.",
        _TEN_POINTS,
    ),
    "exponential_loss": Preset(
        _ADABOOST,
        "Exponential loss",
        "A row's weight is its exponential loss. Each round multiplies the mean loss by "
        "2 √(error (1 \N{MINUS SIGN} error)), giving 0.917, 0.752 and 0.516. Switch the curve to the error "
        "rate, which the loss bounds from above.",
        _TEN_POINTS,
        shows_error_rate=False,
    ),
    "four_adaboosts": Preset(
        _ADABOOST,
        "Four AdaBoosts",
        "The label says whether a point is outside a sphere. After 400 stumps, discrete AdaBoost's test "
        "error is 13.7%. Change the method: real and gentle AdaBoost reach 5.7% and LogitBoost 5.4%, because "
        "each of their leaves says how confident it is.",
        _SPHERE,
        round_number=400,
    ),
    "squared": Preset(
        _FRIEDMAN,
        "Squared loss",
        "The fit starts at the mean, and the pseudo-residuals are the ordinary residuals. Each tree is "
        "already their least-squares fit, so every step is 1.",
        _THREE_TREES,
    ),
    "quantile": Preset(
        _FRIEDMAN,
        "The 0.75 quantile",
        "The pseudo-residuals take two values: 0.75 above the fit, and \N{MINUS SIGN}0.25 below it. They "
        "give the direction, and the line search gives the distance.",
        replace(_THREE_TREES, loss="quantile", alpha=0.75),
    ),
    "classes": Preset(
        _FRIEDMAN,
        "Classes",
        "The score is the log-odds. A pseudo-residual is the label (0 or 1) minus the predicted probability, "
        "so it shrinks as the model becomes sure of a row.",
        _SIGNS,
    ),
    "weights": Preset(
        _FRIEDMAN,
        "Weights",
        "Rows on the right weigh more, and the second tree makes two of its splits there. Set the row "
        "weights to equal, and it makes all three on the left.",
        replace(_SIGNS, weights="right"),
        round_number=2,
    ),
    "lines": Preset(
        _FRIEDMAN,
        "Lines as learners",
        "Each round adds a straight line in the one feature that fits the residuals best. Features enter the "
        "model in order of usefulness, much as in the lasso. Press Play to see them arrive.",
        Settings(problem="diabetes", learner="linear", n_estimators=150),
    ),
    "splines": Preset(
        _FRIEDMAN,
        "Splines as learners",
        "Each round adds a smooth curve in the one feature that fits best, so the model is a sum of curves, "
        "one for each feature. Try it on the noisy cosine too.",
        Settings(problem="diabetes", learner="spline"),
    ),
    "no_penalty": Preset(
        _NEWTON,
        "No penalty",
        "A Newton tree chooses its splits and its leaf values by one formula, from the gradients and "
        "Hessians. With no penalty, one tree of depth 6 has 61 leaves and overfits the noise.",
        _ONE_TREE,
    ),
    "reg_lambda": Preset(
        _NEWTON,
        "The L2 penalty",
        "reg_lambda = 30 acts as 30 more rows at zero in every leaf. The values shrink, and small leaves are "
        "not worth making: there are 15, where no penalty gives 61.",
        replace(_ONE_TREE, reg_lambda=30),
    ),
    "reg_alpha": Preset(
        _NEWTON,
        "The L1 penalty",
        "reg_alpha = 15 shrinks each leaf's sum of gradients towards zero by 15. A leaf with weak evidence "
        "gets exactly zero, and the tree has 11 leaves.",
        replace(_ONE_TREE, reg_alpha=15),
    ),
    "gamma": Preset(
        _NEWTON,
        "A minimum gain",
        "gamma = 1 refuses a split that gains less than 1. That leaves 12 leaves, and does not shrink their "
        "values.",
        replace(_ONE_TREE, gamma=1),
    ),
    "min_child_weight": Preset(
        _NEWTON,
        "A minimum leaf size",
        "min_child_weight = 40 forbids a leaf whose Hessians add up to under 40. Under squared loss that is "
        "one of fewer than 40 rows, so the tree has 7 leaves.",
        replace(_ONE_TREE, min_child_weight=40),
    ),
    "wrong_labels": Preset(
        _FAILURES,
        "Wrong labels",
        "15% of the training labels are flipped. They end up with 36% of real AdaBoost's weight, and its "
        "test error rises from 14.3% at its best to 15.6%. Change the method to LogitBoost, which ends at "
        "14.6%.",
        replace(_SPHERE, method="real", outliers=0.15),
        round_number=400,
    ),
    "outliers": Preset(
        _FAILURES,
        "Outliers",
        "Under squared error the outliers have the largest pseudo-residuals, so the trees chase them. Change "
        "the loss to Huber's, which caps them, and the fit stays near the cosine.",
        Settings(outliers=0.05),
        round_number=100,
    ),
    "too_many_rounds": Preset(
        _FAILURES,
        "Too many rounds",
        "The training loss keeps falling, but the test loss is lowest at round 38, at 0.213. By round 1,000 "
        "it is 0.264, and the fit follows the noise. Drag the round back to compare.",
        Settings(n_estimators=1000),
        round_number=1000,
    ),
    "extreme_quantile": Preset(
        _FAILURES,
        "Extreme quantiles",
        "Of 100 rows, about one lies above the 0.99 quantile. The rest have the same pseudo-residual, so the "
        "trees have almost nothing to learn from, and the fit is nearly flat. Try 0.75, or more rows.",
        Settings(rows=100, loss="quantile", alpha=0.99, n_estimators=1000),
        round_number=1000,
    ),
}
