"""A model of plain trees as LightGBM's text, for `stagewise.compat.lightgbm`."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.encodings import Categories, Coded, Ordered
from stagewise.data.schema import Schema
from stagewise.model.forest import Forest, TreeTerm
from stagewise.model.model import Model
from stagewise.runtime.bitsets import packed
from stagewise.runtime.jit import Array

_LARGEST_THRESHOLD = 1e300  # LightGBM's own stand-in for infinity
_MAX_CODE = 2**24
# The parts of a split's decision_type.
_IS_SET = 1
_DEFAULT_LEFT = 2
_ZERO_IS_MISSING = 4
_NAN_IS_MISSING = 8


class _Codes(NamedTuple):
    """LightGBM knows a category by a code: its number, or its position among a pandas column's categories."""

    codes: Array
    positions: Array  # of each code among our levels, from 1; 0 counts as missing
    names: Sequence[Any] | None


def lightgbm_text(
    model: Model,
    objective: str | None,
    parameters: Mapping[str, Any],
    category_names: Mapping[int, Sequence[Any] | None],
) -> str:
    """The model's covers must be numbers of rows.

    `category_names` has the categories of the training frame's columns of that type, by position; or None
    where JSON cannot hold them.
    """
    forest = model.terms
    assert isinstance(forest, Forest) and not model.transforms
    schema = model.schema
    codes = _codes_by_column(schema, set(forest.nodes["column"][forest.is_split].tolist()), category_names)
    category_counts = model.category_counts()
    blocks = []
    for index, tree in enumerate(forest.trees(category_counts, model.n_outputs)):
        bias = model.base_score[tree.output] if index < model.n_outputs else 0.0  # it has no base score
        fields = _tree_fields(tree, bias, schema, category_counts, codes)
        blocks.append(_lines({"Tree": index, **fields}) + "\n\n")

    categorical = [column for column in codes if category_counts[column] >= 0]
    infos = [
        ":".join(map(str, [-1, *codes[column].codes])) if column in categorical else "none"
        for column in range(schema.width)
    ]
    header = {
        "version": "v4",
        "num_class": model.n_outputs,
        "num_tree_per_iteration": model.n_outputs,
        "label_index": 0,
        "max_feature_idx": schema.width - 1,
        **({"objective": objective} if objective else {}),
        "feature_names": feature_names(schema),
        "feature_infos": infos,
        "tree_sizes": list(map(len, blocks)),
    }
    settings = {**parameters, "categorical_feature": ",".join(map(str, categorical))}
    named = {column: coded.names for column, coded in codes.items() if coded.names is not None}
    return "".join(
        [
            f"tree\n{_lines(header)}\n",
            *blocks,
            "end of trees\n\nparameters:\n",
            *(f"[{name}: {value}]\n" for name, value in settings.items()),
            "\nend of parameters\n\n",
            # These two lines are for our reader. LightGBM skips them.
            f"column_names:{json.dumps(schema.names)}\n" if schema.names else "",
            f"pandas_columns:{json.dumps(list(named))}\n",
            f"pandas_categorical:{json.dumps(list(named.values()) if schema.names else None)}\n",
        ]
    )


def feature_names(schema: Schema) -> list[str]:
    """As LightGBM spells them."""
    if schema.names is None:
        return [f"Column_{position}" for position in range(schema.width)]
    return [re.sub(r"\s", "_", name) for name in schema.names]


def _lines(fields: Mapping[str, Any]) -> str:
    texts = (" ".join(map(str, np.ravel(values).tolist())) for values in fields.values())
    return "".join(f"{name}={text}\n" for name, text in zip(fields, texts, strict=True))


def _codes_by_column(
    schema: Schema, used: set[int], category_names: Mapping[int, Sequence[Any] | None]
) -> dict[int, _Codes]:
    if len(set(feature_names(schema))) < schema.width or "" in feature_names(schema):
        raise _refusal("an empty column name, or two that differ only in spaces and underscores")
    by_column = {}
    for column, encoding in sorted(schema.encodings.items()):
        name = repr(schema.name_of(column))
        if category_names.get(column, ()) is None:
            raise _refusal(f"the categories of column {name}, which are neither text nor numbers")
        if isinstance(encoding, Categories):
            by_column[column] = _codes(encoding, category_names.get(column), name)
        elif (
            column in used
            and isinstance(encoding, Ordered)
            and (encoding.kind in ("date", "duration") or encoding.steps)
        ):
            raise _refusal(f"the dates, durations or very large integers in column {name}")
    return by_column


def _codes(encoding: Categories, names: Sequence[Any] | None, column_name: str) -> _Codes:
    if isinstance(encoding, Coded):
        if encoding.is_named and names is None:
            names = [
                level if encoding.source == "text" else json.loads(level) for level in encoding.levels[:-1]
            ]
        return _Codes(np.array(encoding.codes, int), np.arange(1, len(encoding.levels)), names)
    positions = np.arange(1, len(encoding.levels) + 1)
    if encoding.source == "text":
        return _Codes(positions - 1, positions, encoding.levels)
    if not all(level.isdecimal() and int(level) < _MAX_CODE for level in encoding.levels):
        raise _refusal(
            f"the categories of column {column_name}, which are neither text nor small whole numbers"
        )
    return _Codes(np.array(encoding.levels, int), positions, None)


def _tree_fields(
    tree: TreeTerm, bias: float, schema: Schema, category_counts: Array, codes: Mapping[int, _Codes]
) -> dict[str, Any]:
    nodes = tree.nodes
    is_split = nodes["left"] > 0
    leaves_so_far = np.cumsum(~is_split, dtype=np.int64)
    numbers = np.where(is_split, np.cumsum(is_split) - 1, -leaves_so_far)  # leaf i is written as ~i
    children = nodes["left"][:, None] + np.arange(2)
    thresholds = nodes["threshold"].clip(-_LARGEST_THRESHOLD, _LARGEST_THRESHOLD).astype(object)
    missing_type = _ZERO_IS_MISSING if schema.quirks.zero_is_missing else _NAN_IS_MISSING
    decision_types = missing_type + _DEFAULT_LEFT * nodes["missing_left"]

    # A set's members go left, and all else right, so the sides change places if missing values go left here.
    bitsets: list[Array] = []
    for node, goes_right in Forest.of([tree]).goes_right(category_counts):
        column = codes[nodes["column"][node]]
        members = column.codes[goes_right[column.positions] != goes_right[0]]
        if not goes_right[0]:
            children[node] = children[node, ::-1]
        thresholds[node] = len(bitsets)
        decision_types[node] = _IS_SET + _NAN_IS_MISSING
        bitsets.append(packed(np.bincount(members, minlength=1) > 0))

    counts = np.rint(nodes["weight"]).astype(int)
    fields = {
        "num_leaves": np.count_nonzero(~is_split),
        "num_cat": len(bitsets),
        "split_feature": nodes["column"][is_split],
        "split_gain": nodes["gain"][is_split],
        "threshold": thresholds[is_split],
        "decision_type": decision_types[is_split],
        "left_child": numbers[children[is_split, 0]],
        "right_child": numbers[children[is_split, 1]],
    }
    for kind, is_chosen in (("leaf", ~is_split), ("internal", is_split)):
        fields[f"{kind}_value"] = nodes["value"][is_chosen] + bias
        fields[f"{kind}_count"] = counts[is_chosen]
    if bitsets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, bitsets)])
        fields["cat_threshold"] = np.concatenate(bitsets)
    return fields | {"is_linear": 0, "shrinkage": 1}


def _refusal(what: str) -> ValueError:
    return ValueError(f"LightGBM's format cannot hold {what}. Save to a name that ends in .sw.")
