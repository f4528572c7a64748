"""Gradient boosting's `estimators_`, which also reads as scikit-learn's array of trees."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import sklearn

from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array


class Stages(list[Any]):
    """A list with an entry for each round. With two indices, it is a [round, class] array of estimators."""

    def __init__(self, rounds: Iterable[Any], owner: Any) -> None:
        super().__init__(rounds)
        self._owner = owner
        self.shape = (len(self), owner.model_.n_outputs)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, tuple):
            return super().__getitem__(index)
        numbers = np.arange(len(self._owner.model_.terms)).reshape(self.shape)
        return np.frompyfunc(functools.partial(_as_estimator, self._owner), 1, 1)(numbers[index])

    @property
    def flat(self) -> Any:
        return self.ravel().flat

    def ravel(self) -> Array:
        return self[:, :].ravel()


def _as_estimator(owner: Any, index: int) -> Any:
    model = owner.model_
    if not isinstance(model.terms, Forest):
        return model.terms[index]
    nodes = model.terms[index]
    is_split = nodes["left"] > 0
    if encoded := set(nodes["column"][is_split].tolist()) & model.schema.encodings.keys():
        raise ValueError(
            f"This tree splits {model.schema.name_of(min(encoded))!r}, which is not plain numbers, so "
            "scikit-learn's tree cannot hold it. Use trees_table()."
        )
    names = ("max_leaf_nodes", "min_samples_split", "min_samples_leaf", "min_impurity_decrease", "ccp_alpha")
    # scikit-learn has no public way to build a tree, so we alter what a stump gives to pickle.
    estimator = sklearn.tree.DecisionTreeRegressor().fit(np.repeat([[0], [1]], model.schema.width, 1), [0, 1])
    tree_class, arguments, stump = estimator.tree_.__reduce__()
    state = _tree_state(nodes, stump["nodes"], _learning_rate(owner, index // model.n_outputs))
    estimator.tree_ = tree_class(*arguments)
    estimator.tree_.__setstate__(stump | state)
    depth = max(1, state["max_depth"])  # a warm start may have changed the owner's limit since
    return estimator.set_params(max_depth=depth, **{name: getattr(owner, name) for name in names})


def _learning_rate(owner: Any, round_number: int) -> float:
    """A warm start may have changed it since. An older model file has no record of it."""
    rates = owner.model_.info.by_round.get("learning_rate", ())
    is_recorded = round_number < len(rates) and not np.isnan(rates[round_number])
    return rates[round_number] if is_recorded else owner.learning_rate


def _tree_state(nodes: Array, stump_nodes: Array, learning_rate: float) -> dict[str, Any]:
    is_split = nodes["left"] > 0
    theirs = stump_nodes[np.where(is_split, 0, 1)]  # each starts as the stump's root, or as its first leaf
    theirs["left_child"][is_split] = nodes["left"][is_split]
    theirs["right_child"][is_split] = nodes["left"][is_split] + 1
    theirs["feature"][is_split] = nodes["column"][is_split]
    theirs["threshold"][is_split] = nodes["threshold"][is_split]
    theirs["missing_go_to_left"] = nodes["missing_left"]
    theirs["impurity"] = np.nan  # training never computes it
    theirs["weighted_n_node_samples"] = nodes["weight"]
    theirs["n_node_samples"] = np.rint(nodes["weight"])
    depths = np.zeros(len(nodes), int)
    for parent in np.flatnonzero(is_split):
        left = nodes["left"][parent]
        depths[left : left + 2] = depths[parent] + 1
    values = (nodes["value"] / learning_rate).reshape(-1, 1, 1)
    return {"max_depth": int(depths.max()), "node_count": len(nodes), "nodes": theirs, "values": values}
