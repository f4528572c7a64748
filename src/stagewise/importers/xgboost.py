"""XGBoost's JSON model, as its `save_model` writes it."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.data.encodings import Empty, Encoding, Ordered
from stagewise.data.schema import ImportQuirks
from stagewise.data.thresholds import last_rounding_to
from stagewise.importers.imported import Columns, Imported, Objective, RawTree, UnsupportedError, build_model
from stagewise.links import IDENTITY, LOG, LOGIT, SEPARATE_LOGITS, SOFTMAX, SORTED, Link
from stagewise.losses import Quantile, Tweedie
from stagewise.model.forest import EVERY_OUTPUT
from stagewise.model.model import Model
from stagewise.model.xgboost_format import INTEGER_TYPES, labels_from_attributes
from stagewise.runtime.jit import Array

_PLAIN = Objective("regression", IDENTITY)
_OBJECTIVES = {
    **dict.fromkeys(["reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:expectileerror"], _PLAIN),
    **dict.fromkeys(["reg:quantileerror", "binary:logitraw"], _PLAIN),
    "reg:absoluteerror": Objective("regression", IDENTITY, "absolute_error"),
    "reg:pseudohubererror": Objective("regression", IDENTITY, "huber"),
    "reg:logistic": Objective("regression", SEPARATE_LOGITS),
    "count:poisson": Objective("regression", LOG, "poisson"),
    "reg:gamma": Objective("regression", LOG, "gamma"),
    **dict.fromkeys(["reg:tweedie", "survival:cox", "survival:aft"], Objective("regression", LOG)),
    "binary:logistic": Objective("classification", LOGIT),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Objective("classification", SOFTMAX)),
    **dict.fromkeys(["rank:ndcg", "rank:map", "rank:pairwise"], Objective("ranking", IDENTITY)),
}
_FIRST_WITH_WHOLE_NAMES = [3, 4]  # earlier versions count a name's characters, and store that many bytes
_FIRST_WITH_RAW_BASE = [1, 3, 1]  # before it, the base_score of binary:logitraw is a probability
_EARLY_STOPPING = (
    "has best_iteration={}, so stagewise uses the first {} of its {} trees, as XGBoost's scikit-learn "
    "classes do. XGBoost's Booster.predict uses them all. For its predictions, call "
    "booster.set_attr(best_iteration=None) before saving."
)


def read_xgboost(content: bytes) -> Imported:
    document = json.loads(content)
    learner = document["learner"]
    sizes = learner["learner_model_param"]
    attributes = learner.get("attributes", {})
    wrapper = json.loads(attributes.get("scikit_learn", "{}"))  # before 2.0, all the estimator's fields
    missing = wrapper.get("missing")
    if missing is not None and not np.isnan(missing):
        raise UnsupportedError(f"missing={missing}")
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise UnsupportedError(f"the booster {booster['name']!r}")
    forest = booster.get("gbtree", booster)["model"]
    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    objective = _objective(learner["objective"], outputs)
    dart_weights = booster.get("weight_drop", forest.get("weight_drop"))
    factors = _float32s(dart_weights or [1] * len(forest["trees"]))
    trees = [_tree(*fields) for fields in zip(forest["trees"], forest["tree_info"], factors, strict=True)]
    if not trees or outputs > max(len(trees), trees[0].values.shape[1]):
        raise ValueError("it has too few trees")
    remarks = []
    if "best_iteration" in attributes:
        rounds = int(attributes["best_iteration"]) + 1
        best_trees = _trees_in(rounds, forest, outputs, attributes | wrapper)
        if best_trees < len(trees):
            remarks.append(_EARLY_STOPPING.format(rounds - 1, best_trees, len(trees)))
        trees = trees[:best_trees]
    levels = _quantile_levels(learner["objective"])
    if levels != sorted(levels):
        remarks.append(f"lists the quantiles {levels}. stagewise predicts them in rising order.")

    stored = np.broadcast_to(_float32s(sizes["base_score"].strip("[]").split(",")), outputs)
    version = document["version"]
    is_old_logitraw = learner["objective"]["name"] == "binary:logitraw" and version < _FIRST_WITH_RAW_BASE
    base_score = _base_score(stored, LOGIT if is_old_logitraw else objective.link)
    model = build_model(trees, _columns(learner, forest, version), objective, base_score)
    model = _with_labels(model, attributes, wrapper)
    return Imported("XGBoost", model, objective, model.base_score, _category_dtypes(forest), remarks)


def _with_labels(model: Model, attributes: dict[str, str], wrapper: dict[str, Any]) -> Model:
    """With the class labels that the file records, if it does."""
    if model.classes is None or model.link is SEPARATE_LOGITS:
        return model
    labels = np.array(wrapper["classes_"]) if "classes_" in wrapper else labels_from_attributes(attributes)
    if labels is None or labels.shape != model.classes.shape:  # a fit may lack some of its num_class
        return model
    return dataclasses.replace(model, classes=labels)


def _quantile_levels(fields: dict[str, Any]) -> list[float]:
    if fields["name"] != "reg:quantileerror":
        return []
    return list(map(float, fields["quantile_loss_param"]["quantile_alpha"].strip("[]()").split(",")))


def _objective(fields: dict[str, Any], outputs: int) -> Objective:
    name = fields["name"]
    if name not in _OBJECTIVES:
        raise UnsupportedError(f"the objective {name!r}")
    if name == "reg:expectileerror" and outputs > 1:
        raise UnsupportedError("several expectiles (reg:expectileerror)")
    if name == "reg:tweedie":
        power = float(fields["tweedie_regression_param"]["tweedie_variance_power"])
        return Objective("regression", LOG, Tweedie(power) if power > 1 else "poisson")
    if name == "reg:quantileerror":
        levels = sorted(_quantile_levels(fields))
        if len(levels) == outputs > 1:
            return Objective("regression", SORTED, Quantile(levels))
        return Objective("regression", IDENTITY, Quantile(levels[0]))
    return _OBJECTIVES[name]


def _base_score(stored: Array, link: Link) -> Array:
    """The base score is stored as a prediction, except under softmax."""
    if link in (LOGIT, SEPARATE_LOGITS):  # XGBoost's float32 odds are coarse near 1, so do as it does
        return -np.log(1 / np.clip(stored, 1e-6, 1 - 1e-6).astype(np.float32) - 1).astype(float)
    return np.log(stored) if link is LOG else stored.copy()


def _trees_in(rounds: int, forest: dict[str, Any], outputs: int, notes: dict[str, Any]) -> int:
    """How many trees the best rounds have. `notes` are the attributes, and the estimator's fields."""
    if rounds < 1:
        raise ValueError("its best_iteration is negative")
    if "iteration_indptr" in forest:
        return int(forest["iteration_indptr"][rounds])
    if "num_parallel_tree" in forest["gbtree_model_param"]:  # from 1.6
        return rounds * outputs * int(forest["gbtree_model_param"]["num_parallel_tree"])
    if outputs > 1:  # a round lists all of one class's trees before the next class's
        return rounds * outputs * forest["tree_info"].index(1)
    return int(notes.get("best_ntree_limit", rounds))


def _float32s(numbers: Sequence[Any]) -> Array:
    """The file spells each float32 briefly, so the nearest double is not yet its value."""
    return np.fromiter(numbers, float).astype(np.float32).astype(float)


def _tree(tree: dict[str, Any], output: int, factor: float) -> RawTree:
    left, right, column, missing_left = (
        np.fromiter(tree[key], np.int64)
        for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    conditions = _float32s(tree["split_conditions"])
    width = int(tree["tree_param"]["size_leaf_vector"])
    if width <= 1:
        values = np.where(left == -1, conditions, 0)[:, None]
    elif "leaf_weights" in tree:  # a leaf's right child is then its index among these
        values = _float32s(tree["leaf_weights"]).reshape(-1, width)[np.where(left == -1, right, 0)]
        output = EVERY_OUTPUT
    else:
        raise UnsupportedError("multi_output_tree in the layout of XGBoost before 3.2")
    codes = np.fromiter(tree.get("categories", ()), np.int64)
    sets = {}
    parts = (tree.get(f"categories_{key}", ()) for key in ("nodes", "segments", "sizes"))
    for node, first, size in zip(*parts, strict=True):
        if not 0 <= first <= first + size <= len(codes):
            raise ValueError("a split's categories are outside their list")
        sets[node] = codes[first : first + size]
    kinds = np.fromiter(tree.get("split_type", [0] * len(left)), np.int64)
    sets = {node: sets[node] for node in np.flatnonzero((kinds == 1) & (left != -1)).tolist()}
    # XGBoost rounds a value to float32, and sends it left if it is then below the condition.
    thresholds = last_rounding_to(np.nextafter(conditions.astype(np.float32), np.float32(-np.inf)))
    thresholds[list(sets)] = 0
    is_never = (conditions == -np.inf) & (kinds == 0) & (left != -1)
    return RawTree(
        np.where(is_never, right, left),  # nothing is below -inf, so the sides change places
        np.where(is_never, left, right),
        column,
        np.where(is_never, np.inf, thresholds),
        (missing_left != 0) != is_never,
        _float32s(tree["sum_hessian"]),
        _float32s(tree["loss_changes"]),
        values * factor,
        sets,
        members_left=False,
        output=output,
    )


def _columns(learner: dict[str, Any], forest: dict[str, Any], version: list[int]) -> Columns:
    categories: dict[int, Sequence[object]] = {}
    for position, stored in enumerate(forest.get("cats", {}).get("enc", ())):
        if stored.get("offsets"):
            text = np.fromiter(stored["values"], np.int64).astype(np.uint8).tobytes()
            if not text.isascii() and version < _FIRST_WITH_WHOLE_NAMES:
                raise UnsupportedError("category names outside ASCII, which XGBoost before 3.4 cut short")
            categories[position] = [text[a:b].decode() for a, b in itertools.pairwise(stored["offsets"])]
        elif stored["values"]:
            categories[position] = np.fromiter(stored["values"], np.int64).tolist()
    # A category that has neither names nor splits may hold anything.
    by_type: dict[str, Encoding] = {"c": Empty(), "i": Ordered("boolean")}
    types = enumerate(learner.get("feature_types", ()))
    return Columns(
        int(learner["learner_model_param"]["num_feature"]),
        learner.get("feature_names") or None,
        categories,
        {position: by_type[kind] for position, kind in types if kind in by_type},
        ImportQuirks(absent_is_missing=True, categories_as_codes=True),
    )


def _category_dtypes(forest: dict[str, Any]) -> dict[str, str]:
    """By position, the NumPy type of each column's categories, where they are integers."""
    dtypes = {number: name for name, number in INTEGER_TYPES.items()}
    columns = enumerate(forest.get("cats", {}).get("enc", ()))
    return {str(position): dtypes[stored["type"]] for position, stored in columns if "type" in stored}
