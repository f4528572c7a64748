"""The same trees in another of stagewise's estimators, so that it predicts as the caller's class does."""

import copy
import dataclasses
from typing import Any

import numpy as np

from stagewise import BoostClassifier, BoostRegressor
from stagewise.estimators.supplied_loss import SuppliedLoss
from stagewise.links import LOGIT, SEPARATE_LOGITS, SOFTMAX, Link
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array


def with_model(estimator: Any, **changes: Any) -> Any:
    return copy.copy(estimator).set_model(dataclasses.replace(estimator.model_, **changes))


def as_regressor(estimator: Any, link: Link | None = None) -> Any:
    """A classifier's regressor predicts the probabilities, unless `link` says otherwise."""
    model = estimator.model_
    if model.classes is None and link in (None, model.link):
        return estimator
    link = link or (SEPARATE_LOGITS if model.link is LOGIT else model.link)
    regressor = _with_parameters_of(estimator, BoostRegressor(loss=SuppliedLoss(link, model.n_outputs)))
    return regressor.set_model(dataclasses.replace(model, link=link, classes=None))


def as_classifier(estimator: Any, classes: Array) -> Any:
    """For a model that predicts probabilities. `classes` has the label of each class number."""
    model = estimator.model_
    if model.link not in (LOGIT, SEPARATE_LOGITS, SOFTMAX):
        raise ValueError(
            "This classifier's objective gives no probabilities, so none of stagewise's classifiers predicts "
            "as it does. For its raw scores, call to_stagewise on its booster."
        )
    if model.link is SOFTMAX and model.n_outputs == 2:
        model = _with_one_output(model)
    if model.n_outputs == 1:
        model = dataclasses.replace(model, link=LOGIT)
    if model.link is SEPARATE_LOGITS:  # several labels a row, which are known by their positions
        classes = np.arange(model.n_outputs)
    elif len(classes) != max(2, model.n_outputs):
        raise ValueError(
            f"The model has {max(2, model.n_outputs)} classes, but y had labels for {len(classes)}. "
            "For numbered classes, call to_stagewise on its booster."
        )
    if estimator.task != "classification":
        estimator = _with_parameters_of(estimator, BoostClassifier())
    return copy.copy(estimator).set_model(dataclasses.replace(model, classes=classes))


def with_two_outputs(estimator: Any) -> Any:
    """Our readers make one score of a softmax over two classes, from its trees in turn. This undoes that."""
    model = estimator.model_
    outputs = np.arange(len(model.terms)) % 2
    pair = with_model(
        estimator,
        terms=dataclasses.replace(_first_class_negated(model.terms), tree_outputs=outputs),
        base_score=model.base_score * [-0.5, 0.5],
        rounds=model.rounds // 2,
    )
    return as_regressor(pair, SOFTMAX)


def _with_one_output(model: Model) -> Model:
    """A softmax over two classes, as the second's score less the first's."""
    assert isinstance(model.terms, Forest)
    outputs = np.zeros_like(model.terms.tree_outputs)
    return dataclasses.replace(
        model,
        terms=dataclasses.replace(_first_class_negated(model.terms), tree_outputs=outputs),
        base_score=np.diff(model.base_score),
        rounds=2 * model.rounds,
        info=model.info._replace(constant=np.diff(model.base_score).tolist()),
    )


def _first_class_negated(forest: Forest) -> Forest:
    """The two classes' trees come in turn."""
    nodes = forest.copied_nodes()
    nodes["value"] *= forest.per_node(np.resize([-1, 1], len(forest)))
    return dataclasses.replace(forest, nodes=nodes)


def _with_parameters_of(source: Any, target: Any) -> Any:
    shared = (source.get_params(deep=False).keys() & target.get_params(deep=False).keys()) - {"loss"}
    return target.set_params(**{name: getattr(source, name) for name in shared})
