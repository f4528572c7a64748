"""XGBoost's, LightGBM's and CatBoost's names, and the error that gives ours. See `docs/moving-in.md`."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, Self, TypeVar

from sklearn.base import BaseEstimator

from stagewise.data.schema import suggestion

Method = TypeVar("Method", bound=Callable[..., Any])

THEIR_NAMES = {  # by ours, which is a parameter or an argument of `fit`
    "n_estimators": "num_boost_round num_round num_iterations num_trees iterations",
    "learning_rate": "eta shrinkage_rate",
    "loss": "objective loss_function",
    "alpha": "quantile_alpha",
    "growth": "grow_policy",
    "max_depth": "depth",
    "max_leaves": "num_leaves max_leaf_nodes",
    "max_leaf_nodes": "num_leaves max_leaves",
    "max_bin": "border_count",
    "reg_lambda": "lambda lambda_l2 l2_leaf_reg",
    "reg_alpha": "lambda_l1",
    "gamma": "min_split_loss min_split_gain min_gain_to_split",
    "min_samples_leaf": "min_child_samples min_data_in_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf min_child_samples min_data_in_leaf",
    "subsample": "bagging_fraction",
    "colsample_bytree": "feature_fraction",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "feature_fraction_bynode",
    "categorical_features": "categorical_feature cat_features feature_types",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "early_stopping_rounds": "early_stopping_round od_wait",
    "eval_metric": "metric custom_metric feval",
    "warm_start": "xgb_model init_model",
    "n_jobs": "nthread num_threads thread_count",
    "device": "device_type task_type",
    "random_state": "seed random_seed",
    "verbose": "verbosity verbose_eval logging_level silent",
    "sample_weight": "weight",
    "offset": "base_margin init_score baseline",
    "qid": "group group_id",
    "X_val": "eval_set evals valid_sets eval_X",
    "y_val": "eval_y",
    "sample_weight_val": "sample_weight_eval_set eval_sample_weight",
    "offset_val": "base_margin_eval_set eval_init_score",
    "qid_val": "eval_qid eval_group",
}
ADVICE = {
    name: advice
    for names, advice in {
        "eval_set evals valid_sets": "Its target goes in y_val.",
        "group eval_group": "It takes each row's query, not the queries' sizes.",
        "min_child_samples min_data_in_leaf": "Newton trees count a leaf's Hessians, not its rows. "
        "A row's is 1 under squared error, so the number carries over. Under log loss it is at most 0.25, "
        "and far less for a rare class, so for a classifier try 0.001 to 1.",
        "scale_pos_weight": "Write class_weight={positive_label: weight}.",
        "is_unbalance auto_class_weights": "Write class_weight='balanced'.",
        "xgb_model init_model": "Set it on a fitted or loaded stagewise model, and raise n_estimators.",
        "exposure": "Write offset=np.log(exposure).",
        "tweedie_variance_power": "Write loss=sw.losses.Tweedie(power).",
        "enable_categorical": "Leave it out: text and category columns are always categories.",
        "tree_method": "Leave it out: trees are always grown on histograms.",
        "num_class": "Leave it out: the classes are read from y.",
        "bagging_freq subsample_freq": "Leave it out: subsample draws anew in every round.",
        "booster boosting boosting_type": "Leave it out: there is no dart or random-forest mode.",
        "missing use_missing zero_as_missing nan_mode": "Leave it out, and mark each gap with NaN or None.",
        "use_best_model": "Leave it out: early stopping always keeps the best round.",
    }.items()
    for name in names.split()
}


def _complaint(kind: Any, unknown: str, is_for_fit: bool) -> str:
    parameters, arguments = kind._get_param_names(), list(inspect.signature(kind.fit).parameters)[1:]
    owner = kind.__name__
    opening = f"{owner}.fit has no argument" if is_for_fit else f"Invalid parameter: {owner} has no"
    meant = [unknown, *(ours for ours, theirs in THEIR_NAMES.items() if unknown in theirs.split())]
    ours = next((name for name in meant if name in parameters or name in arguments), None)
    if ours is not None:
        hint = f" Pass {ours!r} to {'fit' if ours in arguments else 'the constructor'}."
    elif len(meant) > 1:
        return (
            f"{opening} {unknown!r}. In stagewise that is {meant[1]!r}, which this estimator does not take."
        )
    else:
        hint = "" if unknown in ADVICE else suggestion(unknown, arguments if is_for_fit else parameters)
    return f"{opening} {unknown!r}.{hint} {ADVICE.get(unknown, '')}".rstrip()


def _first_unknown(given: Iterable[str], known: Collection[str]) -> str | None:
    return next((name for name in given if name not in known), None)


def suggesting(fit: Method) -> Method:
    """A `fit` whose error for an unknown argument suggests ours."""
    known = inspect.signature(fit).parameters

    @functools.wraps(fit)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        if unknown := _first_unknown(named, known):
            raise TypeError(_complaint(type(self), unknown, is_for_fit=True))
        return fit(self, *arguments, **named)

    return checked  # type: ignore[return-value]


class Suggesting(BaseEstimator):
    """The same for the constructor and `set_params`."""

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        known = inspect.signature(cls.__init__).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in known.values())  # a user's subclass may
        if not takes_any and (unknown := _first_unknown(named, known)):
            raise TypeError(_complaint(cls, unknown, is_for_fit=False))
        return super().__new__(cls)

    def set_params(self, **parameters: Any) -> Self:
        outermost = (name.partition("__")[0] for name in parameters)
        if unknown := _first_unknown(outermost, self.get_params(deep=False)):
            raise ValueError(_complaint(type(self), unknown, is_for_fit=False))
        return super().set_params(**parameters)
