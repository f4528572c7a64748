"""LightGBM's text model, as its `save_model` writes it. That leaves out the rounds after the best."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.schema import NEAR_ZERO, ImportQuirks
from stagewise.importers.imported import Columns, Imported, Objective, RawTree, UnsupportedError, build_model
from stagewise.links import IDENTITY, LOG, LOGIT, SEPARATE_LOGITS, SOFTMAX
from stagewise.losses import Quantile, Tweedie
from stagewise.model.forest import Forest
from stagewise.runtime.jit import Array

_OBJECTIVES = {
    **dict.fromkeys(["regression", "fair", "mape", "quantile", "custom"], Objective("regression", IDENTITY)),
    "regression_l1": Objective("regression", IDENTITY, "absolute_error"),
    "huber": Objective("regression", IDENTITY, "huber"),
    **{name: Objective("regression", LOG, name) for name in ("poisson", "gamma", "tweedie")},
    **dict.fromkeys(["cross_entropy", "xentropy"], Objective("regression", SEPARATE_LOGITS)),
    "binary": Objective("classification", LOGIT),
    "multiclass": Objective("classification", SOFTMAX),
    **dict.fromkeys(["lambdarank", "rank_xendcg"], Objective("ranking", IDENTITY)),
}
# A split's decision_type is two flags, and then what counts as missing there.
_IS_SET = 1
_DEFAULT_LEFT = 2
_NOTHING, _ZERO, _NAN = range(3)
Names = Sequence[object]

_UNSETTLED = (
    "pandas_categorical lists whose columns the file does not settle (without that last line, the model "
    "loads, and takes those columns as integer codes)"
)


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
    if "average_output" in header and header["version"] == "v2" and objective.link is not IDENTITY:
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
    quirks = ImportQuirks(zero_is_missing=_ZERO in missing, underscores=True, categories_as_codes=True)
    columns = _columns(header, settings, tail, quirks)
    model = build_model(trees, columns, objective, np.zeros(outputs))
    forest = model.terms
    assert isinstance(forest, Forest)
    firsts = forest.nodes["value"][forest.tree_starts[:outputs]] * averaged  # they hold the base score
    return Imported("LightGBM", model, objective, firsts.reshape(model.n_outputs, -1).sum(axis=1))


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
    values = _numbers(fields, "leaf_value")
    kinds = _numbers(fields, "decision_type", int)
    thresholds = _numbers(fields, "threshold")
    if not int(fields["num_leaves"]) == len(values) == len(kinds) + 1:
        raise ValueError("a tree does not match its num_leaves")

    def padded(splits: Array, filler: int = 0) -> Array:
        return np.append(splits, np.full(len(values), filler, splits.dtype))

    def children(key: str) -> Array:
        numbers = _numbers(fields, key, int)
        return padded(np.where(numbers < 0, len(kinds) + ~numbers, numbers), -1)  # leaf i is written as ~i

    is_set = kinds & _IS_SET != 0
    sets = {}
    words = _numbers(fields, "cat_threshold", np.uint32)
    bounds = _numbers(fields, "cat_boundaries", int)
    for node in np.flatnonzero(is_set).tolist():
        index = int(thresholds[node])
        if not (0 <= index < len(bounds) - 1 and 0 <= bounds[index] <= bounds[index + 1] <= len(words)):
            raise ValueError("a split's categories are outside their list")
        bitset = words[bounds[index] : bounds[index + 1]]
        sets[node] = np.flatnonzero(np.unpackbits(bitset.view(np.uint8), bitorder="little"))
    # Where nothing counts as missing, NaN counts as zero. At a categorical split it goes right.
    missing_left = np.where(kinds >> 2 == _NOTHING, thresholds >= 0, kinds & _DEFAULT_LEFT != 0) & ~is_set
    around_zero = np.where(thresholds < 0, np.nextafter(-NEAR_ZERO, -1), NEAR_ZERO)
    counts = np.append(_numbers(fields, "internal_count"), _numbers(fields, "leaf_count"))
    return RawTree(
        children("left_child"),
        children("right_child"),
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


def _columns(header: dict[str, str], settings: dict[str, str], tail: str, quirks: ImportQuirks) -> Columns:
    width = int(header["max_feature_idx"]) + 1
    names = header["feature_names"].split(" ")
    ranges = header["feature_infos"].split(" ")
    if not len(names) == len(ranges) == width:
        raise ValueError("its columns do not match their number")
    lists = json.loads(tail.partition("\npandas_categorical:")[2] or "null") or []
    declared = settings.get("categorical_feature", "").split(",")
    if stated := re.search(r"^pandas_columns:(.*)$", tail, re.MULTILINE):  # only our own writer says so
        owners = list(map(int, json.loads(stated[1])))[: len(lists)]
    else:
        owners = _columns_of_lists(lists, ranges, {int(text) for text in declared if text.isdecimal()})
    # Our own writer also keeps the names with their spaces.
    if spelt := re.search(r"^column_names:(.*)$", tail, re.MULTILINE):
        names = json.loads(spelt[1])
    is_unnamed = names == [f"Column_{position}" for position in range(width)]
    return Columns(width, None if is_unnamed else names, dict(zip(owners, lists, strict=True)), {}, quirks)


class _Feature(NamedTuple):
    is_categorical: bool
    codes_needed: float  # 1 more than its highest value; 0 if unused, and infinite if it cannot hold codes


def _columns_of_lists(lists: Sequence[Names], feature_infos: Sequence[str], declared: set[int]) -> list[int]:
    """The column of each list in `pandas_categorical`. `declared` are those in `categorical_feature`.

    The file has a list for every pandas category column, in order, whatever `categorical_feature` said, and
    with categories that no row had. It does not name the columns, so their `feature_infos` must tell: `none`
    if unused, `[low:high]` if split as a number, as an ordered category is, or else the category codes.

    Nearly any column of small counts could be one with unused categories, so the likeliest reading is taken.
    If it is wrong, a column has no list, and prediction refuses it (`ImportQuirks.categories_as_codes`).
    """
    if not lists:
        return []
    features = [_feature(info, position in declared) for position, info in enumerate(feature_infos)]
    # From the likeliest reading to the loosest.
    for fits in (_fits_as_categorical, _fits_with_last_code, _could_fit):
        candidates = _candidates(lists, features, fits)
        if all(candidates):
            break
    if any(len(positions) != 1 for positions in candidates):
        raise UnsupportedError(_UNSETTLED)

    owners = [positions[0] for positions in candidates]
    # With the categories 1 to 5, the ranges [0:4] and [0:3] may be that column and a count, or a count and
    # that column with its 5 unused. The file is the same, and a wrong guess would shift plain numbers.
    for names, owner, possible in zip(lists, owners, _candidates(lists, features, _could_fit), strict=True):
        rivals = [features[position] for position in possible if position != owner]
        has_close_rival = any(_uses_most_codes(names, rival) for rival in rivals)
        if has_close_rival and not features[owner].is_categorical and _could_pass_for_numbers(names):
            raise UnsupportedError(_UNSETTLED)
    return owners


def _feature(info: str, is_declared: bool) -> _Feature:
    if info == "none":
        return _Feature(is_declared, 0)
    values = [float(value) for value in info.strip("[]").split(":")]
    if not info.startswith("["):
        return _Feature(True, max(values) + 1)
    are_codes = all(value >= 0 and value.is_integer() for value in values)
    return _Feature(False, max(values) + 1 if are_codes else float("inf"))


def _could_fit(names: Names, feature: _Feature) -> bool:
    return feature.codes_needed <= len(names)


def _fits_as_categorical(names: Names, feature: _Feature) -> bool:
    return feature.is_categorical and _could_fit(names, feature)


def _fits_with_last_code(names: Names, feature: _Feature) -> bool:
    return _fits_as_categorical(names, feature) or feature.codes_needed == len(names) > 0


def _uses_most_codes(names: Names, feature: _Feature) -> bool:
    """A column of 0 and 1 is far more often a flag, so it does not count."""
    return feature.codes_needed > max(2, len(names) / 2)


def _could_pass_for_numbers(names: Names) -> bool:
    """Whether giving the list to the wrong column would change predictions and raise no error."""
    return not any(isinstance(name, str) for name in names) and list(names) != list(range(len(names)))


def _candidates(
    lists: Sequence[Names], features: Sequence[_Feature], fits: Callable[[Names, _Feature], bool]
) -> list[list[int]]:
    """For each list, the columns that it has in any assignment of all the lists, in order."""

    def first_fits(ordered_lists: Sequence[Names], positions: Sequence[int]) -> list[int]:
        remaining = iter(positions)
        return [
            next((index for index in remaining if fits(names, features[index])), -1)
            for names in ordered_lists
        ]

    earliest = first_fits(lists, range(len(features)))
    if -1 in earliest:
        return [[] for _ in lists]
    latest = first_fits(lists[::-1], range(len(features))[::-1])[::-1]
    return [
        [position for position in range(first, last + 1) if fits(names, features[position])]
        for names, first, last in zip(lists, earliest, latest, strict=True)
    ]
