"""From the arguments of an estimator's `report` to the page."""

from typing import Any

import numpy as np

from stagewise.backends.distributed.access import is_partitioned
from stagewise.data.matrix import to_host
from stagewise.data.table import column_names, open_table
from stagewise.estimators.arguments import FitArguments
from stagewise.files.reading import LabelledRows
from stagewise.report.page import Report, Source, make_report

_ARGUMENTS_BY_TASK = {"ranking": "qid", "survival": "event"}


def report_for(estimator: Any, arguments: FitArguments) -> Report:
    if is_partitioned(arguments.X):
        raise TypeError("report needs X in memory, not in partitions. Pass a part of it, computed.")
    for task, name in _ARGUMENTS_BY_TASK.items():
        is_given = arguments.others[name] is not None
        if estimator.task == task and not is_given:
            raise ValueError(f"A {task} model's report needs {name}=.")
        if estimator.task != task and is_given:
            raise ValueError(f"{name}= is only for a {task} model.")
    info = estimator.model_.info
    aligned = arguments.aligned(info.target_columns, "y")
    table = open_table(to_host(arguments.X))
    offset = aligned.others["offset"]
    given = {**aligned.others, "offset": np.full(table.rows, offset) if np.isscalar(offset) else offset}
    features, y, weights, others, _ = aligned._replace(X=table, others=given).read(estimator)

    positions = np.arange(table.rows) if features.kept is None else features.kept
    if weights is not None:
        others = {**others, "sample_weight": weights}
    if y.ndim == 2:
        names = (
            info.target_columns or column_names(arguments.y) or [f"y{index}" for index in range(y.shape[1])]
        )
    else:
        names = [arguments.target_name() or estimator.target_name_ or "y"]
    rows = LabelledRows(features, y, dict(others), positions)
    return make_report(estimator, rows, names, Source(type(estimator).__name__, None, table.rows))
