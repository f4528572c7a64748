"""What each reader gives back."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stagewise.data.encodings import Encoding
from stagewise.data.schema import Habits, Schema
from stagewise.foreign.trees import RawTree, arrange, coded_columns
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_MOST_COLUMNS = 2**26


class UnsupportedError(Exception):
    """The file is sound, but uses the feature that the message names."""


class Objective(NamedTuple):
    task: Literal["regression", "classification", "ranking"]
    link: str
    loss: Any = None  # ours, if it is not the task's default


class Columns(NamedTuple):
    width: int
    names: list[str] | None
    categories: Mapping[int, Sequence[object]]  # by position, the name of each code
    others: Mapping[int, Encoding]  # for the columns that turn out not to be categories
    habits: Habits


class Imported(NamedTuple):
    maker: str
    model: Model
    objective: Objective
    constant: Array  # the scores that it started from
    category_dtypes: dict[str, str] | None = None  # as in the estimator's facts
    remarks: Sequence[str] = ()  # warnings for the caller, each to follow the file's name


def build_model(trees: Sequence[RawTree], columns: Columns, objective: Objective, start: Array) -> Model:
    """Checks all that prediction trusts."""
    if columns.width > _MOST_COLUMNS:
        raise UnsupportedError(f"more than {_MOST_COLUMNS:,} columns")
    coded, outputs, link, classes = coded_columns(trees, columns.categories), len(start), objective.link, None
    encodings, names = {**columns.others, **coded}, columns.names
    if not all(0 <= position < columns.width for position in encodings) or (
        names is not None and not (len(names) == len(set(names)) == columns.width)
    ):
        raise ValueError("its columns do not match their number")
    if not np.isfinite(start).all():
        raise ValueError("its base score is out of range")
    if objective.task == "classification":
        link = "probabilities" if link == "logistic" and outputs > 1 else link
        classes = np.arange(max(2, outputs))
    if link == "softmax" and outputs < 2:
        raise ValueError("it has too few classes")
    if link == "softmax" and outputs == 2:  # two classes share one score here: the second's less the first's
        if any(tree.output not in (0, 1) for tree in trees):
            raise UnsupportedError("a softmax over two classes with vector leaves")
        trees = [tree._replace(values=tree.values * (2 * tree.output - 1), output=0) for tree in trees]
        link, outputs, start = "logistic", 1, np.diff(start)
    schema = Schema(columns.width, names and list(map(str, names)), encodings, columns.habits)
    forest = arrange(trees, coded, outputs, columns.habits.zero_is_gap)
    forest.check(schema.level_counts(), outputs)
    return Model(schema, start, forest, len(forest.round_starts(outputs)) - 1, link, classes)
