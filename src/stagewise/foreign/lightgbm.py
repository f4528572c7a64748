"""LightGBM's text model, as its `save_model` writes it. That leaves out the rounds after the best."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.data.schema import NEAR_ZERO, Habits
from stagewise.foreign.imported import Columns, Imported, Objective, UnsupportedError, build_model
from stagewise.foreign.lightgbm_categories import owners_of_lists
from stagewise.foreign.trees import RawTree
from stagewise.losses import Quantile, Tweedie
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array

_OBJECTIVES = {
    **dict.fromkeys(
        ["regression", "fair", "mape", "quantile", "custom"], Objective("regression", "identity")
    ),
    "regression_l1": Objective("regression", "identity", "absolute_error"),
    "huber": Objective("regression", "identity", "huber"),
    **{name: Objective("regression", "exp", name) for name in ("poisson", "gamma", "tweedie")},
    **dict.fromkeys(["cross_entropy", "xentropy"], Objective("regression", "probabilities")),
    "binary": Objective("classification", "logistic"),
    "multiclass": Objective("classification", "softmax"),
    **dict.fromkeys(["lambdarank", "rank_xendcg"], Objective("ranking", "identity")),
}
# A split's decision_type is two flags, and then what counts as missing there.
_IS_SET, _DEFAULT_LEFT = 1, 2
_NOTHING, _ZERO, _NAN = range(3)


def read_lightgbm(content: bytes) -> Imported:
    text, tail = _trees_and_tail(content.decode().replace("\r\n", "\n"))
    header, *blocks = (_fields(block.split("\n"), "=") for block in text.split("\nTree="))
    if "version" not in header:
        raise UnsupportedError("the format of LightGBM 2.0.10 and earlier, which has no version line")
    if header["version"] not in ("v2", "v3", "v4"):
        raise UnsupportedError(f"the format version {header['version']!r}")
    if "\nparameters:\n" in tail and "\nend of parameters\n" not in tail:
        raise ValueError("it ends before its parameters do")
    settings = _fields([line.strip("[]") for line in tail.split("\n") if line.startswith("[")], ": ")
    if "\nparser:\n" in tail:
        raise UnsupportedError("a parser of its own (parser_config_file)")
    outputs = int(header["num_tree_per_iteration"])
    if not 0 < outputs <= len(blocks) or len(header.get("tree_sizes", "").split()) not in (0, len(blocks)):
        raise ValueError("its trees do not match its header")
    objective, factor = _objective(header.get("objective", "custom"), settings)
    if "average_output" in header and header["version"] == "v2" and objective.link != "identity":
        # Up to 2.2.2 the leaves are averaged as predictions, and from 2.2.3 as scores. Both write v2.
        raise UnsupportedError(f"a random forest with the objective {header['objective']!r} in the format v2")
    averaged = len(blocks) // outputs if "average_output" in header else 1  # a random forest
    trees = [_tree(block, index % outputs, factor / averaged) for index, block in enumerate(blocks)]
    kinds = np.concatenate([_numbers(block, "decision_type", int) for block in blocks])
    missing = set((kinds[kinds & _IS_SET == 0] >> 2).tolist())
    if missing >= {_ZERO, _NAN}:
        raise UnsupportedError("zero_as_missing in some trees but not in others")
    if missing - {_NOTHING, _ZERO, _NAN}:
        raise ValueError("a split's decision_type is out of range")
    habits = Habits(zero_is_gap=_ZERO in missing, underscores=True, categories_as_codes=True)
    columns = _columns(header, settings, tail, habits)
    model = build_model(trees, columns, objective, np.zeros(outputs))
    forest = model.terms
    assert isinstance(forest, Forest)
    firsts = forest.nodes["value"][forest.tree_starts[:outputs]] * averaged  # the start is in the first trees
    return Imported("LightGBM", model, objective, firsts.reshape(len(model.start), -1).sum(axis=1))


def _trees_and_tail(text: str) -> tuple[str, str]:
    """The header with the trees, and what follows them."""
    # Before 2.2 no line ends the trees, so the heading after them shows that the file was not cut short.
    for end_line in ("\nend of trees\n", "\nfeature importances:\n"):
        trees, found, tail = text.partition(end_line)
        if found:
            return trees, tail
    raise ValueError("it ends before its trees do")


def _fields(lines: Sequence[str], separator: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition(separator) for line in lines)}


def _numbers(fields: dict[str, str], key: str, kind: Any = float) -> Array:
    return np.array(fields.get(key, "").split(), np.int64 if kind is int else kind)


def _objective(line: str, settings: dict[str, str]) -> tuple[Objective, float]:
    """Also what the scores are multiplied by before the link."""
    name, *words = line.split()
    options = _fields(words, ":")
    if name not in _OBJECTIVES:
        raise UnsupportedError(f"the objective {name!r}")
    if unknown := options.keys() - {"sigmoid", "num_class"}:
        raise UnsupportedError("reg_sqrt" if "sqrt" in unknown else f"the objective {line!r}")
    objective = _OBJECTIVES[name]
    if name == "quantile" and "alpha" in settings:
        objective = objective._replace(loss=Quantile(float(settings["alpha"])))
    if name == "tweedie":
        power = float(settings.get("tweedie_variance_power", 1.5))
        objective = objective._replace(loss=Tweedie(power) if power > 1 else "poisson")
    return objective, float(options.get("sigmoid", 1))


def _tree(fields: dict[str, str], output: int, factor: float) -> RawTree:
    """The splits are numbered first, and then the leaves."""
    if fields.get("is_linear", "0") != "0":
        raise UnsupportedError("linear leaves (linear_tree)")
    values, kinds, thresholds = (
        _numbers(fields, *each) for each in (["leaf_value"], ["decision_type", int], ["threshold"])
    )
    if not int(fields["num_leaves"]) == len(values) == len(kinds) + 1:
        raise ValueError("a tree does not match its num_leaves")

    def padded(splits: Array, filler: int = 0) -> Array:
        return np.append(splits, np.full(len(values), filler, splits.dtype))

    # Leaf i is written as ~i.
    left, right = (
        padded(np.where(each < 0, len(kinds) + ~each, each), -1)
        for each in (_numbers(fields, f"{side}_child", int) for side in ("left", "right"))
    )
    is_set, sets = kinds & _IS_SET != 0, {}
    words, bounds = _numbers(fields, "cat_threshold", np.uint32), _numbers(fields, "cat_boundaries", int)
    for node in np.flatnonzero(is_set).tolist():
        which = int(thresholds[node])
        if not (0 <= which < len(bounds) - 1 and 0 <= bounds[which] <= bounds[which + 1] <= len(words)):
            raise ValueError("a split's categories are outside their list")
        own = words[bounds[which] : bounds[which + 1]]
        sets[node] = np.flatnonzero(np.unpackbits(own.view(np.uint8), bitorder="little"))
    # Where nothing counts as missing, NaN counts as zero. At a categorical split it goes right.
    missing_left = np.where(kinds >> 2 == _NOTHING, thresholds >= 0, kinds & _DEFAULT_LEFT != 0) & ~is_set
    around_zero = np.where(thresholds < 0, np.nextafter(-NEAR_ZERO, -1), NEAR_ZERO)
    counts = np.append(_numbers(fields, "internal_count"), _numbers(fields, "leaf_count"))
    return RawTree(
        left,
        right,
        padded(_numbers(fields, "split_feature", int)),
        padded(np.where(np.abs(thresholds) <= NEAR_ZERO, around_zero, thresholds)),
        padded(missing_left),
        counts if len(kinds) or counts.any() else np.ones(1),  # LightGBM's own SHAP weighs by rows
        padded(_numbers(fields, "split_gain")),
        np.append(np.zeros(len(kinds)), values * factor)[:, None],
        sets,
        members_left=True,
        output=output,
    )


def _columns(header: dict[str, str], settings: dict[str, str], tail: str, habits: Habits) -> Columns:
    width = int(header["max_feature_idx"]) + 1
    names = header["feature_names"].split(" ")
    ranges = header["feature_infos"].split(" ")
    if not len(names) == len(ranges) == width:
        raise ValueError("its columns do not match their number")
    lists = json.loads(tail.partition("\npandas_categorical:")[2] or "null") or []
    declared = settings.get("categorical_feature", "").split(",")
    owners = owners_of_lists(lists, ranges, {int(each) for each in declared if each.isdecimal()})
    is_unnamed = names == [f"Column_{position}" for position in range(width)]
    return Columns(width, None if is_unnamed else names, dict(zip(owners, lists, strict=True)), {}, habits)
