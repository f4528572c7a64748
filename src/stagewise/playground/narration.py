"""What a round did, in a few sentences."""

import numpy as np

from stagewise.playground.fit import Fit

_LEAF_RULES = {
    "real": "Each leaf adds half of its weighted log-odds",
    "gentle": "Each leaf adds its weighted mean label",
    "logit": "Each leaf takes a Newton step on the log loss",
    "newton": "Each leaf adds \N{MINUS SIGN}G / (H + λ), from its sums of gradients and Hessians",
}


def narrate(fit: Fit, round_number: int) -> str:
    parts = (_learner, _step, _loss, _outliers, _features, _early_stop)
    return " ".join(sentence for part in parts if (sentence := part(fit, round_number)))


def _learner(fit: Fit, round_number: int) -> str:
    snapshot = fit.snapshot(round_number)
    if fit.settings.method == "r2":
        target = "a resample that favours the rows of high weight"
    elif snapshot.residuals is None:
        target = "the weighted rows"
    elif fit.settings.method == "newton":
        target = "the gradients and Hessians"
    else:
        target = "the pseudo-residuals"
    if fit.settings.samples_rows:
        target += f" of {np.count_nonzero(snapshot.weights):,} of the {len(fit.y):,} rows"
    return f"Round {round_number:,} fitted {_learner_name(fit, round_number)} to {target}."


def _learner_name(fit: Fit, round_number: int) -> str:
    feature = fit.settings.data.feature_names[fit.chosen_feature(round_number)]
    if not fit.settings.has_trees:
        return f"a {'straight line' if fit.settings.learner == 'linear' else 'spline'} in {feature}"
    nodes = fit.snapshot(round_number).learner
    n_leaves = np.count_nonzero(nodes["left"] == 0)
    if n_leaves == 1:
        return "a tree with no split"
    if n_leaves == 2:
        return f"a stump, split at {feature} = {nodes['threshold'][0]:.3g},"
    return f"a tree of {n_leaves} leaves"


def _step(fit: Fit, round_number: int) -> str:
    settings = fit.settings
    step = fit.snapshot(round_number).step
    if settings.method == "r2":
        error = fit.model.estimator_errors_[round_number - 1]
        vote = fit.model.estimator_weights_[round_number - 1]
        return f"Its mean loss is {error:.3f}, so it has weight {vote:.3f} in the median of the learners."
    if settings.method == "discrete":
        error = fit.model.estimator_errors_[round_number - 1]
        if error == 0:
            return "It makes no mistake, so it gets a vote large enough to decide alone."
        rule = f"Its weighted error is {error:.3f}, so its vote is \N{GREEK SMALL LETTER ALPHA} = {step:.3f}"
        rule += ". The score moves by half of that"
    elif settings.method == "newton" and settings.loss in ("absolute_error", "huber", "quantile"):
        rule = "Each leaf takes a Newton step, on parabolas that bound this loss from above"
    elif settings.method == "newton" and settings.reg_alpha:
        rule = f"{_LEAF_RULES['newton']}, with G first moved {settings.reg_alpha:g} towards zero"
    elif settings.method in _LEAF_RULES:
        rule = _LEAF_RULES[settings.method]
    elif settings.loss == "squared_error":
        rule = "Under squared error the step is 1"
    elif settings.has_trees and settings.line_search == "leaf":
        is_regression = settings.data.task == "regression"
        rule = "A line search sets each leaf's value" if is_regression else "Each leaf takes a Newton step"
    elif settings.has_trees and settings.line_search == "none":
        rule = "With no line search, the step is 1"
    else:
        rule = f"The line search gives a step of {step:.3g}"
    if settings.learning_rate == 1:
        return f"{rule}."
    return f"{rule}, and the learning rate multiplies that by {settings.learning_rate}."


def _loss(fit: Fit, round_number: int) -> str:
    now = _number(fit.loss.train[round_number - 1])
    if round_number == 1:
        change = f"is now {now}"
    elif (before := _number(fit.loss.train[round_number - 2])) == now:
        change = f"stayed near {now}"
    else:
        change = f"{'fell' if float(now) < float(before) else 'rose'} from {before} to {now}"
    sentence = f"The training {fit.loss.metric} {change}"
    if fit.error_rate is not None:
        n_wrong = round(fit.error_rate.train[round_number - 1] * len(fit.y))
        sentence += f", with {n_wrong:,} of the {len(fit.y):,} rows misclassified"
    if fit.loss.test is not None and fit.error_rate is None:
        sentence += f", and on test rows it is {_number(fit.loss.test[round_number - 1])}"
    if fit.error_rate is not None and fit.error_rate.test is not None:
        sentence += f"; the test error is {fit.error_rate.test[round_number - 1]:.1%}"
    return f"{sentence}."


def _outliers(fit: Fit, round_number: int) -> str:
    snapshot = fit.snapshot(round_number)
    if snapshot.residuals is not None or not fit.is_outlier.any():
        return ""
    name = "outliers" if fit.settings.data.task == "regression" else "flipped labels"
    share = snapshot.weights[fit.is_outlier].sum()
    return f"The {name} are {fit.is_outlier.mean():.0%} of the rows, and have {share:.0%} of the weight."


def _features(fit: Fit, round_number: int) -> str:
    names = fit.settings.data.feature_names
    if fit.settings.has_trees or len(names) == 1:
        return ""
    entered = dict.fromkeys(names[feature] for feature in fit.model.selected_[:round_number])
    return f"The features so far, in order of entry: {', '.join(entered)}."


def _early_stop(fit: Fit, round_number: int) -> str:
    if round_number < fit.n_rounds or fit.n_rounds == fit.settings.n_estimators:
        return ""
    if fit.model.estimator_errors_[-1] == 0:
        return "AdaBoost stops here, with nothing left to correct."
    return "AdaBoost stops here, because another learner's weighted error would be 1/2 or more."


def _number(value: float) -> str:
    return f"{value:.3f}" if 0.01 <= value < 1e5 else f"{value:.3g}"
