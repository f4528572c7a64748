"""A forest as XGBoost's JSON model."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy

from stagewise.data.encodings import Ordered
from stagewise.data.singles import last_rounding_to
from stagewise.export.xgboost_columns import XGBoostColumns, refusal
from stagewise.losses import Gamma, Quantile, Tweedie
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.model.model import Model
from stagewise.model.xgboost_format import labels_to_attributes
from stagewise.runtime.jit import Array

_VERSION = [3, 4, 0]
_NO_PARENT = 2**31 - 1
_SINGLE = np.finfo(np.float32)
_ROUNDS_TO_INFINITY = 1e39  # JSON has no infinity
# By link: the scores that a float32 base_score holds well, and the ways from a score to it and back.
_BASES: dict[str, tuple[float, Any, Any]] = {
    "exp": (10.0, np.exp, np.log),
    **dict.fromkeys(
        ["logistic", "half_logistic", "probabilities"], (3.0, scipy.special.expit, scipy.special.logit)
    ),
}


def xgboost_json(
    model: Model, loss: Any, is_ranker: bool, absent_is_zero: bool, category_dtypes: Mapping[str, str]
) -> bytes:
    """With `absent_is_zero`, what XGBoost calls missing goes wherever a zero does."""
    forest, outputs = _plain_forest(model), len(model.start)
    columns = XGBoostColumns(model.schema, forest.nodes["column"][forest.nodes["left"] > 0])
    factor = 2.0 if model.link == "half_logistic" else 1.0
    # Every version takes one base score for all outputs. The first trees carry the rest of the start.
    limit, to_base, to_score = _BASES.get(model.link, (np.inf, float, float))
    base = _spelt(to_base(np.clip(factor * model.start.mean(keepdims=True), -limit, limit).item()))
    rests = factor * model.start - to_score(float(np.float32(base)))
    trees, owners = [], []
    for index, (tree, values, output) in enumerate(_trees(model, forest, columns, absent_is_zero)):
        values = factor * values + (rests[output] if index < outputs else 0)
        is_leaf = np.array(tree["left_children"]) < 0
        conditions = np.where(is_leaf, _spelt(values), tree["split_conditions"]).tolist()
        trees.append(tree | {"id": index, "base_weights": _spelt(values), "split_conditions": conditions})
        owners.append(output)
    learner = {
        "attributes": {} if model.classes is None else labels_to_attributes(model.classes),
        "feature_names": columns.names,
        "feature_types": columns.types,
        "gradient_booster": {
            "name": "gbtree",
            "model": {
                "cats": columns.names_of_codes(category_dtypes),
                "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
                "iteration_indptr": list(range(0, len(trees) + 1, outputs)),
                "tree_info": owners,
                "trees": trees,
            },
        },
        "learner_model_param": {
            "base_score": str(base),
            "boost_from_average": "0",
            "num_class": str(outputs if model.link == "softmax" else 0),
            "num_feature": str(model.schema.width),
            "num_target": str(1 if model.link == "softmax" else outputs),
        },
        "objective": _objective(model, loss, is_ranker),
    }
    # XGBoost's parser does not undo \u escapes.
    document = {"learner": learner, "version": _VERSION}
    return json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def _plain_forest(model: Model) -> Forest:
    if not isinstance(forest := model.terms, Forest):
        raise ValueError("XGBoost's format holds only trees, and this model has other learners.")
    if model.derived:
        raise refusal("the automatic fit's derived columns", "Fit with n_estimators set, or use to_onnx.")
    if model.median_weights is not None:
        raise refusal("AdaBoost.R2's weighted median")
    if model.needs_offset:
        raise refusal("a model's need of an offset, so XGBoost would predict without one")
    if model.classes is not None and len(model.classes) == 1:
        raise refusal("a classifier of one class")
    if model.schema.habits.zero_is_gap:
        raise refusal("zero_as_missing")
    largest = max(
        np.abs(each).max(initial=0) for each in (forest.nodes["value"], forest.vectors, model.start)
    )
    if largest > _SINGLE.max / 4 or 0 < largest < _SINGLE.tiny / _SINGLE.eps:
        raise refusal(
            f"values of the size of {largest:.3g} in float32", "Rescale the target, or use to_onnx."
        )
    return forest


def _spelt(numbers: Any) -> Any:
    """Rounded to float32, as the doubles with the shortest spellings that XGBoost reads back to that."""
    with np.errstate(over="ignore"):
        doubles = np.asarray(numbers, np.float32).astype(str).astype(float)
    return np.clip(doubles, -_ROUNDS_TO_INFINITY, _ROUNDS_TO_INFINITY).tolist()


def _conditions(model: Model, splits: Array) -> Array:
    """XGBoost rounds a value to float32, and sends it left if it is then below the condition."""
    with np.errstate(over="ignore", under="ignore"):
        singles = splits["threshold"].astype(np.float32)
        moved = splits[last_rounding_to(singles) != splits["threshold"]]
        conditions = np.nextafter(singles, np.float32(np.inf))
    encodings = model.schema.encodings.items()
    ranked_columns = [at for at, each in encodings if isinstance(each, Ordered) and each.steps]
    ranked = splits[np.isin(splits["column"], ranked_columns)]
    if len(moved) or len(ranked):
        column = (moved if len(moved) else ranked)["column"][0]
        name = repr(model.schema.names[column]) if model.schema.names else column
        raise refusal(
            f"a threshold on column {name}, which float32 would move across training values",
            "Shift that column nearer to zero, or convert it to float32, and fit again; or use to_onnx.",
        )
    return conditions


def _trees(
    model: Model, forest: Forest, columns: XGBoostColumns, absent_is_zero: bool
) -> Iterator[tuple[dict[str, Any], Array, int]]:
    """Each tree's shape, its nodes' values and its output. A tree of vectors is repeated for each output."""
    nodes, level_counts = forest.nodes, model.schema.level_counts()
    is_set = forest.set_words(level_counts) > 0
    is_number, conditions = (nodes["left"] > 0) & ~is_set, np.zeros(len(nodes))
    conditions[is_number] = _conditions(model, nodes[is_number])
    missing_left = nodes["threshold"] >= 0 if absent_is_zero else nodes["missing_left"].copy()
    # No condition sends infinity left, but one sends everything right. Sets, too, may need the sides swapped.
    is_swapped, sets = is_number & (nodes["threshold"] == np.inf), {}
    conditions[is_swapped] = -np.inf
    for node, goes_right in forest.goes_right(level_counts):
        column = nodes["column"][node]
        sets[node], is_swapped[node], missing_left[node] = columns.split(column, goes_right, absent_is_zero)
    missing_left = (missing_left != is_swapped) & (nodes["left"] > 0)
    vectors, leaf_numbers = forest.vectors.reshape(-1, len(model.start)), forest.leaf_numbers()

    for index, output in enumerate(forest.tree_outputs.tolist()):
        first, own = forest.tree_starts[index], slice(*forest.tree_starts[index : index + 2])
        order, left = _in_level_order(nodes["left"][own], is_swapped[own])
        chosen, parents = first + order, np.full(len(order), _NO_PARENT)
        parents[1:] = np.repeat(np.flatnonzero(left > 0), 2)
        codes = [sets[node] for node in chosen[is_set[chosen]].tolist()]
        sizes = np.array([len(each) for each in codes], int)
        shape = {
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(model.schema.width),
                "num_nodes": str(len(order)),
                "size_leaf_vector": "1",
            },
            "left_children": left.tolist(),
            "right_children": (left + (left > 0)).tolist(),
            "parents": parents.tolist(),
            "split_indices": nodes["column"][chosen].tolist(),
            "split_conditions": _spelt(conditions[chosen]),
            "split_type": is_set[chosen].astype(int).tolist(),
            "default_left": missing_left[chosen].astype(int).tolist(),
            "sum_hessian": _spelt(nodes["weight"][chosen]),
            "loss_changes": _spelt(np.minimum(nodes["gain"][chosen], _SINGLE.max)),
            "categories": [code for each in codes for code in each],
            "categories_nodes": np.flatnonzero(is_set[chosen]).tolist(),
            "categories_segments": (np.cumsum(sizes) - sizes).tolist(),
            "categories_sizes": sizes.tolist(),
        }
        if output != EVERY_OUTPUT:
            yield shape, nodes["value"][chosen], output
            continue
        values = np.where(left < 0, vectors[np.where(left < 0, leaf_numbers[chosen], 0).astype(int)].T, 0)
        yield from ((shape, own, each) for each, own in enumerate(values))


def _in_level_order(lefts: Array, is_swapped: Array) -> tuple[Array, Array]:
    """Each node's old number, and its new left child or -1. XGBoost needs the right child to follow that."""
    levels = [np.zeros(1, int)]
    while len(splits := levels[-1][lefts[levels[-1]] > 0]):
        levels.append((lefts[splits, None] + (np.arange(2) ^ is_swapped[splits, None])).ravel())
    order = np.concatenate(levels)
    return order, np.where(lefts[order] > 0, 2 * np.cumsum(lefts[order] > 0) - 1, -1)


def _objective(model: Model, loss: Any, is_ranker: bool) -> dict[str, Any]:
    """One with the model's link, which is all that prediction uses."""
    plain = {"reg_loss_param": {"scale_pos_weight": "1"}}
    if model.link == "softmax":
        return {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(len(model.start))}}
    if model.link in ("logistic", "half_logistic", "probabilities"):
        return {"name": "reg:logistic" if model.classes is None else "binary:logistic", **plain}
    if isinstance(loss, Quantile) and (model.link == "sorted" or len(model.start) == 1):
        levels = json.dumps(loss.levels)
        return {"name": "reg:quantileerror", "quantile_loss_param": {"quantile_alpha": levels}}
    if is_ranker and model.link != "exp":
        return {"name": "rank:ndcg", "lambdarank_param": {}}
    if model.link != "exp":
        return {"name": "reg:squarederror", **plain}
    if isinstance(loss, Tweedie):
        power = {"tweedie_variance_power": str(loss.variance_power)}
        return {"name": "reg:tweedie", "tweedie_regression_param": power}
    if isinstance(loss, Gamma):
        return {"name": "reg:gamma", **plain}
    return {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}, **plain}
