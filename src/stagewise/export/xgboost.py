"""A model as XGBoost's JSON: its trees, its objective, and its columns' names, types and category codes."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import scipy

from stagewise.data.encodings import Categories, Coded, Ordered
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.data.thresholds import last_rounding_to
from stagewise.export.xgboost_objectives import LAYOUTS, objective_to_json, settings_for
from stagewise.links import HALF_LOGIT, LOG, LOGIT, SOFTMAX, Link
from stagewise.model.forest import EVERY_OUTPUT, Forest
from stagewise.model.model import Model
from stagewise.model.xgboost_format import INTEGER_TYPES, labels_to_attributes
from stagewise.runtime.jit import Array, is_ours
from stagewise.runtime.shards import Sharded

_VERSION = [3, 4, 0]
_NO_PARENT = 2**31 - 1
_FLOAT32 = np.finfo(np.float32)
_ROUNDS_TO_INFINITY = 1e39  # JSON has no infinity
# By link: the scores that a float32 base_score holds well, and the ways from a score to it and back.
_BASES: dict[Link, tuple[float, Any, Any]] = {
    LOG: (10.0, np.exp, np.log),
    LOGIT: (3.0, scipy.special.expit, scipy.special.logit),
}
_MAX_CODES = 2**24  # XGBoost keeps a code in a float32
_MAX_LISTED_CODES = 2**16


class _Columns:
    """XGBoost takes a plain number for a code, and recodes a table's categories by their stored names.

    So that both work, a category that is a small whole number is its own code.
    """

    def __init__(self, schema: Schema, used: Array) -> None:
        self._schema = schema
        self.names = schema.names or []
        self._codes: dict[int, Array] = {}
        self._names: dict[int, list[Any]] = {}
        if name := next((name for name in self.names if re.search(r"[\[\]<\x00-\x1f]", name)), None):
            raise _refusal(f"the column name {name!r}, with [, ], < or a control character", "Rename it.")
        for position, encoding in schema.encodings.items():
            described = f"column {self.names[position]!r}" if self.names else f"column {position}"
            if isinstance(encoding, Categories) and encoding.is_ordered:
                if position in used:
                    raise _refusal(
                        f"thresholds on the ordered categories of {described}",
                        "Fit on their codes, or use to_onnx.",
                    )
            elif isinstance(encoding, Categories):
                if not self._assign_codes(position, encoding) and position in used:
                    raise _refusal(
                        f"the categories of {described}: they must be text, or whole numbers "
                        f"(in an array, from 0 to {_MAX_CODES - 1:,})"
                    )
            elif encoding.kind in ("date", "duration") and position in used:
                raise _refusal(
                    f"the {encoding.kind}s in {described}", "Fit on them as numbers, or use to_onnx."
                )
        kinds = ["c" if position in self._codes else "float" for position in range(schema.width)]
        self.types = kinds if self._codes or self.names else []

    def _assign_codes(self, position: int, encoding: Categories) -> bool:
        """False if XGBoost has no such categories."""
        levels = encoding.levels[:-1] if isinstance(encoding, Coded) else encoding.levels
        is_whole = encoding.source == "number" and all(re.fullmatch(r"-?\d{1,18}", level) for level in levels)
        if not (is_whole or encoding.source == "text"):
            return False
        names: list[Any] = list(map(int, levels) if is_whole else levels)
        max_code = _MAX_LISTED_CODES if self.names else _MAX_CODES
        if isinstance(encoding, Coded):
            codes = list(encoding.codes)
            names = names * encoding.is_named
        elif is_whole and all(0 <= name < max_code for name in names):
            codes = names
            names = list(range(max(names, default=0) + 1)) if self.names else []
        elif is_whole and not self.names:
            return False
        else:
            codes = list(range(len(names)))
        self._codes[position] = np.array(codes, int)
        self._names[position] = names
        return True

    def split(self, position: int, goes_right: Array, absent_is_zero: bool) -> tuple[list[int], bool, bool]:
        """The codes that XGBoost sends right; whether the sides swap; whether missing goes to our left.

        XGBoost sends an unknown code left, so that must be the side of our unknown categories.
        """
        encoding = self._schema.encodings[position]
        codes = self._codes[position]
        unknown = goes_right[-1 if isinstance(encoding, Coded) else 0]
        levels = goes_right[1 : len(codes) + 1]
        missing = goes_right[0]
        if absent_is_zero:
            missing = levels[codes == 0][0] if 0 in codes else unknown
        return sorted(codes[levels != unknown].tolist()), bool(unknown), not missing

    def names_of_codes(self, category_dtypes: Mapping[str, str]) -> dict[str, Any]:
        """Text is stored as Arrow does, but in signed bytes. XGBoost finds a name by its sorted position."""
        stored: list[dict[str, Any]] = []
        order: list[int] = []
        segments = [0] * any(self._names.values())
        for position in range(self._schema.width if segments else 0):
            names = self._names.get(position, [])
            if names and isinstance(names[0], int):
                dtype = category_dtypes.get(str(position), "int64")
                stored.append({"type": INTEGER_TYPES[dtype], "values": names})
            else:
                names = [np.frombuffer(name.encode(), np.int8).tolist() for name in names]
                offsets = np.cumsum([0, *map(len, names)]).tolist() if names else []
                stored.append({"offsets": offsets, "values": [byte for name in names for byte in name]})
            order += sorted(range(len(names)), key=names.__getitem__)
            segments.append(len(order))
        return {"enc": stored, "feature_segments": segments, "sorted_idx": order}


def xgboost_json(
    model: Model, loss: Any, is_ranker: bool, absent_is_zero: bool, category_dtypes: Mapping[str, str]
) -> bytes:
    """With `absent_is_zero`, what XGBoost calls missing goes wherever a zero does."""
    objective = settings_for(model, loss, is_ranker)
    return document_bytes(xgboost_document(model, objective, absent_is_zero, category_dtypes))


def document_bytes(document: Mapping[str, Any]) -> bytes:
    """XGBoost's parser does not undo escapes of Unicode."""
    return json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def xgboost_document(
    model: Model, objective: Mapping[str, Any], absent_is_zero: bool, category_dtypes: Mapping[str, str]
) -> dict[str, Any]:
    """`objective` has XGBoost's settings: the objective's name, and any of its parameters."""
    forest = _plain_forest(model)
    outputs = model.n_outputs
    columns = _Columns(model.schema, forest.nodes["column"][forest.is_split])
    factor = 2.0 if model.link is HALF_LOGIT else 1.0
    # Every version takes one base score for all outputs. The first trees carry the rest of ours.
    base_link = LAYOUTS[objective["objective"]].base_link
    limit, to_base, to_score = _BASES.get(base_link, (np.inf, float, float))
    base = _as_float32(to_base(np.clip(factor * model.base_score.mean(keepdims=True), -limit, limit).item()))
    remainders = factor * model.base_score - to_score(float(np.float32(base)))
    trees = []
    tree_outputs = []
    for index, (tree, values, output) in enumerate(_trees(model, forest, columns, absent_is_zero)):
        values = factor * values + (remainders[output] if index < outputs else 0)
        is_leaf = np.array(tree["left_children"]) < 0
        conditions = np.where(is_leaf, _as_float32(values), tree["split_conditions"]).tolist()
        tree = tree | {"id": index, "base_weights": _as_float32(values), "split_conditions": conditions}
        trees.append(tree)
        tree_outputs.append(output)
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
                "tree_info": tree_outputs,
                "trees": trees,
            },
        },
        "learner_model_param": {
            "base_score": str(base),
            "boost_from_average": "0",
            "num_class": str(outputs if model.link is SOFTMAX else 0),
            "num_feature": str(model.schema.width),
            "num_target": str(1 if model.link is SOFTMAX else outputs),
        },
        "objective": objective_to_json(objective),
    }
    return {"learner": learner, "version": _VERSION}


def _plain_forest(model: Model) -> Forest:
    if not isinstance(forest := model.terms, Forest):
        raise ValueError("XGBoost's format holds only trees, and this model has other learners.")
    if model.link.is_distribution:
        raise _refusal("a distribution")
    if not is_ours(model.link.inverse):
        raise _refusal(f"the link {model.link.name!r}", "Serve the model with stagewise.")
    if model.text_columns:
        raise _refusal("features of text", "Fit with text_features=[] and n_estimators set.")
    if model.transforms:
        raise _refusal("the automatic fit's derived columns", "Fit with n_estimators set, or use to_onnx.")
    if model.median_weights is not None:
        raise _refusal("AdaBoost.R2's weighted median")
    if model.needs_offset:
        raise _refusal("a model's need of an offset, so XGBoost would predict without one")
    if model.classes is not None and len(model.classes) == 1:
        raise _refusal("a classifier of one class")
    if model.schema.quirks.zero_is_missing:
        raise _refusal("zero_as_missing")
    largest = np.abs(np.concatenate([forest.nodes["value"], forest.vectors, model.base_score])).max()
    if largest > _FLOAT32.max / 4 or 0 < largest < _FLOAT32.tiny / _FLOAT32.eps:
        raise _refusal(
            f"values of the size of {largest:.3g} in float32", "Rescale the target, or use to_onnx."
        )
    return forest


def _as_float32(numbers: Any) -> Any:
    """Rounded to float32, as the doubles with the shortest spellings that XGBoost reads back to that."""
    with np.errstate(over="ignore"):
        float64s = np.asarray(numbers, np.float32).astype(str).astype(float)
    return np.clip(float64s, -_ROUNDS_TO_INFINITY, _ROUNDS_TO_INFINITY).tolist()


def _conditions(model: Model, splits: Array) -> Array:
    """XGBoost rounds a value to float32, and sends it left if it is then below the condition."""
    with np.errstate(over="ignore", under="ignore"):
        float32s = splits["threshold"].astype(np.float32)
        moved = splits[last_rounding_to(float32s) != splits["threshold"]]
        conditions = np.nextafter(float32s, np.float32(np.inf))
    encodings = model.schema.encodings.items()
    ranked_columns = [column for column, kind in encodings if isinstance(kind, Ordered) and kind.steps]
    ranked = splits[np.isin(splits["column"], ranked_columns)]
    if len(moved) or len(ranked):
        column = (moved if len(moved) else ranked)["column"][0]
        name = repr(model.schema.names[column]) if model.schema.names else column
        raise _refusal(
            f"a threshold on column {name}, which float32 would move across training values",
            "Shift that column nearer to zero, or convert it to float32, and fit again; or use to_onnx.",
        )
    return conditions


def _trees(
    model: Model, forest: Forest, columns: _Columns, absent_is_zero: bool
) -> Iterator[tuple[dict[str, Any], Array, int]]:
    """Each tree's shape, its nodes' values and its output. A tree of vectors is repeated for each output."""
    nodes = forest.nodes
    category_counts = model.schema.category_counts()
    is_set = forest.set_words(category_counts) > 0
    is_numeric = forest.is_split & ~is_set
    conditions = np.zeros(len(nodes))
    conditions[is_numeric] = _conditions(model, nodes[is_numeric])
    missing_left = nodes["threshold"] >= 0 if absent_is_zero else nodes["missing_left"].copy()
    # No condition sends infinity left, but one sends everything right. Sets, too, may need the sides swapped.
    is_swapped = is_numeric & (nodes["threshold"] == np.inf)
    conditions[is_swapped] = -np.inf
    sets = {}
    for node, goes_right in forest.goes_right(category_counts):
        column = nodes["column"][node]
        sets[node], is_swapped[node], missing_left[node] = columns.split(column, goes_right, absent_is_zero)
    missing_left = (missing_left != is_swapped) & forest.is_split
    vectors = forest.vectors.reshape(-1, model.n_outputs)
    leaf_numbers = forest.leaf_numbers()

    for index, output in enumerate(forest.tree_outputs.tolist()):
        extent = slice(*forest.tree_starts[index : index + 2])
        order, left = _in_level_order(nodes["left"][extent], is_swapped[extent])
        chosen = extent.start + order
        parents = np.full(len(order), _NO_PARENT)
        parents[1:] = np.repeat(np.flatnonzero(left > 0), 2)
        codes = [sets[node] for node in chosen[is_set[chosen]].tolist()]
        sizes = np.array(list(map(len, codes)), int)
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
            "split_conditions": _as_float32(conditions[chosen]),
            "split_type": is_set[chosen].astype(int).tolist(),
            "default_left": missing_left[chosen].astype(int).tolist(),
            "sum_hessian": _as_float32(nodes["weight"][chosen]),
            "loss_changes": _as_float32(np.minimum(nodes["gain"][chosen], _FLOAT32.max)),
            "categories": list(itertools.chain(*codes)),
            "categories_nodes": np.flatnonzero(is_set[chosen]).tolist(),
            "categories_segments": (np.cumsum(sizes) - sizes).tolist(),
            "categories_sizes": sizes.tolist(),
        }
        if output != EVERY_OUTPUT:
            yield shape, nodes["value"][chosen], output
            continue
        values = np.where(left < 0, vectors[np.where(left < 0, leaf_numbers[chosen], 0).astype(int)].T, 0)
        yield from zip(itertools.repeat(shape), values, itertools.count())


def _in_level_order(lefts: Array, is_swapped: Array) -> tuple[Array, Array]:
    """Each node's old number, and its new left child or -1. XGBoost needs the right child to follow that."""
    levels = [np.zeros(1, int)]
    while len(splits := levels[-1][lefts[levels[-1]] > 0]):
        levels.append((lefts[splits, None] + (np.arange(2) ^ is_swapped[splits, None])).ravel())
    order = np.concatenate(levels)
    return order, np.where(lefts[order] > 0, 2 * np.cumsum(lefts[order] > 0) - 1, -1)


def _refusal(what: str, remedy: str = "Use to_onnx.") -> ValueError:
    return ValueError(f"XGBoost's format cannot hold {what}. {remedy}")


def category_dtypes(table: Table, schema: Schema) -> dict[str, str]:
    """By position, the integer type of each of a training table's categorical columns that has one.

    XGBoost refuses a table whose categories have another type than the model's, even a narrower one.
    """
    if table.labels is None or isinstance(table, Sharded):
        return {}
    dtypes = {}
    for position, encoding in schema.encodings.items():
        if isinstance(encoding, Categories) and encoding.source == "number":
            dtype = _dtype_of_values(table.source(position))
            if dtype in INTEGER_TYPES:
                dtypes[str(position)] = dtype
    return dtypes


def _dtype_of_values(column: Any) -> str:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return str(column.type.value_type if pa.types.is_dictionary(column.type) else column.type)
    if nw.dependencies.is_pandas_series(column) and column.dtype == "category":
        column = column.cat.categories
    # The nullable and Arrow-backed types of pandas name the NumPy type that they stand for.
    return str(getattr(column.dtype, "numpy_dtype", column.dtype))
