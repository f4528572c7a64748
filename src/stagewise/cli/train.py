"""`stagewise train`."""

import argparse
import collections
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import clone, is_classifier

from stagewise.auto.folds import held_out_rows
from stagewise.boosting.problem import Boundaries
from stagewise.cli.cells import Spelling
from stagewise.cli.files import DataFile, check_output, read_file
from stagewise.cli.main import PARAMETERS
from stagewise.cli.scores import print_scores
from stagewise.cli.tables import labelled_rows
from stagewise.data.encodings import NUMBER, Categories
from stagewise.data.schema import Schema
from stagewise.data.targets import finite_numbers
from stagewise.data.text import as_text
from stagewise.estimators.loading import KINDS
from stagewise.estimators.parameters import check_parameter
from stagewise.learners import Linear, Spline
from stagewise.learners.base import random_key
from stagewise.runtime.cache import working_clock
from stagewise.runtime.jit import Array

_MOST_INTEGER_CLASSES = 10
_MOST_LISTED = 12
_HELD_OUT_SHARE = 0.2
_COMPONENTWISE = {"linear": Linear, "spline": Spline}
_TIME_SHARE_FOR_SCORE = 0.3


def run(arguments: argparse.Namespace) -> None:
    parameters = {name: getattr(arguments, name) for name in PARAMETERS if name in arguments}
    for name, value in parameters.items():
        check_parameter(name, value, may_be_none=True)
    check_output(arguments.output, arguments.data)
    file = read_file(arguments.data, arguments.skip_rows)
    name, categorical = file.find(arguments.target), [file.find(each) for each in arguments.categorical]
    features, target = _typed_columns(file, name, categorical, arguments)
    print(
        f"Read {file.rows:,} rows and {len(file.columns)} columns from {file.path}.", *file.remarks, sep="\n"
    )
    features, target = labelled_rows(features, target, name)
    task, target = _settle_task(target, name, arguments.task, name in categorical)

    time_limit = parameters.pop("time_limit", None)
    estimator = _new_estimator(arguments.method, task, parameters).set_params(
        categorical_features=[each for each in categorical if each in features.column_names] or None,
        time_limit=time_limit and time_limit * (1 - _TIME_SHARE_FOR_SCORE),
    )
    began = working_clock()
    estimator.fit(features, target)
    seconds, estimator.target_name_ = working_clock() - began, name
    _print_columns(estimator.model_.schema)
    print(f"Fitted {estimator.n_estimators_:,} rounds to {len(target):,} rows in {seconds:.1f} s.")

    settled = {"early_stopping_rounds": None} if "early_stopping_rounds" in parameters else {}
    twin = clone(estimator).set_params(**estimator.chosen_params_, **settled)
    twin.set_params(time_limit=time_limit and time_limit * _TIME_SHARE_FOR_SCORE)
    _print_held_out_scores(twin, features, target, name)
    _print_top_columns(features.column_names, estimator.feature_importances_)
    estimator.save(arguments.output)
    print(f"Saved {arguments.output}.")


def _new_estimator(method: str, task: str, parameters: dict[str, Any]) -> Any:
    learner = _COMPONENTWISE.get(method)
    kind = KINDS["gradient" if learner else method][task == "classification"]
    estimator = kind(estimator=learner()) if learner else kind()
    if unknown := [name for name in parameters if name not in estimator.get_params()]:
        raise ValueError(
            f"--{unknown[0].replace('_', '-')} is not a setting of --method {method} for {task}."
        )
    if method == "newton" and parameters.get("loss") not in (None, "squared_error", "log_loss"):
        raise ValueError(f"--method newton has no loss {parameters['loss']!r}; try --method gradient.")
    if "alpha" in parameters and parameters.get("loss") not in ("quantile", "huber"):
        raise ValueError("--alpha needs --loss quantile or --loss huber.")
    holds_out = "validation_fraction" in estimator.get_params() or (
        method == "newton" and "n_estimators" not in parameters
    )
    if "early_stopping_rounds" in parameters and not holds_out:
        raise ValueError(
            "--early-stopping-rounds needs held-out rows, which adaboost and --n-estimators do without."
        )
    return estimator.set_params(**parameters)


def _typed_columns(
    file: DataFile, name: str, categorical: list[str], arguments: argparse.Namespace
) -> tuple[Any, Any]:
    dropped = {file.find(each) for each in arguments.drop} - {name}
    columns = {each: column for each, column in file.columns.items() if each not in dropped}
    if len(columns) == 1:
        raise ValueError(f"{file.path} has no columns to learn from, besides the target {name!r}.")
    if file.is_text:
        spelling = Spelling(arguments.decimal_comma, arguments.date_format)
        for each, raw in columns.items():
            _refuse_total_row(raw, each)
            columns[each] = _as_codes(raw) if each in categorical else spelling.infer(raw, each)
        is_number = pa.types.is_integer(columns[name].type) or pa.types.is_floating(columns[name].type)
        if not is_number and name not in categorical:
            columns[name] = as_text(file.columns[name])  # labels come back as the file spells them
    target = columns.pop(name)
    return pa.table(columns), target


def _as_codes(raw: Any) -> Any:
    """Only a blank is a gap, since NA may be a code."""
    codes = pc.utf8_trim_whitespace(raw)
    return pc.if_else(pc.equal(codes, ""), None, codes)


def _refuse_total_row(raw: Any, name: str) -> None:
    last = raw[-1].as_py() if len(raw) else None
    if (
        last
        and re.fullmatch(r"\s*(grand )?(totals?|sum):?\s*", last, re.I)
        and raw.index(last).as_py() == len(raw) - 1
    ):
        raise ValueError(
            f"The last row looks like a total, not data: {name!r} is {last!r} only there. Remove it."
        )


def _settle_task(target: Array, name: str, task: str | None, is_coded: bool) -> tuple[str, Array]:
    """Say what the task is and why. Returns it, and the target in the type that suits it."""
    described = f"The target {name!r}"
    if target.dtype.kind == "f" or (target.dtype.kind == "O" and not isinstance(target[0], str)):
        target = finite_numbers(target, described)
        if (target == np.floor(target)).all() and np.abs(target).max() < 2**53:
            target = target.astype(np.int64)
    distinct = len(set(target.tolist()))
    if distinct == 1:
        raise ValueError(
            f"{described} has one value only, {target.tolist()[0]!r}, so there is nothing to learn."
        )
    holds = {"f": "numbers", "i": "whole numbers", "u": "whole numbers"}.get(target.dtype.kind, "labels")
    is_few = holds == "whole numbers" and distinct <= max(2, min(_MOST_INTEGER_CLASSES, len(target) // 2))
    chosen = task or ("classification" if holds == "labels" or is_few or is_coded else "regression")
    if chosen == "regression":
        target = finite_numbers(target, described)
    elif task is None and distinct > max(_MOST_LISTED, len(target) // 2):
        raise ValueError(
            f"{described} has {distinct:,} different labels in {len(target):,} rows, like an id. "
            "If they really are classes, pass --task classification."
        )
    reason = "as asked" if task else f"inferred: {name!r} has {distinct:,} distinct {holds}; --task overrides"
    print(f"Task: {chosen} ({reason}).", flush=True)
    return chosen, target


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _print_columns(schema: Schema) -> None:
    by_kind = collections.defaultdict(list)
    for position, name in enumerate(schema.names or ()):
        encoding = schema.encodings.get(position, NUMBER)
        if not isinstance(encoding, Categories):
            by_kind[encoding.kind].append(_shown(name))
        elif encoding.levels:
            by_kind["category"].append(f"{_shown(name)} ({len(encoding.levels):,})")
        else:
            by_kind["id (unused)"].append(_shown(name))
    print("Columns:")
    for kind, names in by_kind.items():
        more = f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
        print(f"  {kind}: {', '.join(names[:_MOST_LISTED])}{more}")


def _print_held_out_scores(twin: Any, features: Any, target: Array, name: str) -> None:
    classes = np.unique(target, return_inverse=True)[1] if is_classifier(twin) else None
    held_out = held_out_rows(
        len(target), classes, Boundaries(), _HELD_OUT_SHARE, random_key("score", twin.random_state)
    )
    if not held_out.any():
        print("There are too few rows to hold any out for a score.")
        return
    twin.fit(features.filter(~held_out), target[~held_out])
    print(f"Held-out score, on {held_out.sum():,} rows, of the same settings fitted to the other rows:")
    print_scores(twin, features.filter(held_out), target[held_out], name)


def _print_top_columns(names: list[str], importances: Array) -> None:
    top = [position for position in np.argsort(-importances, kind="stable")[:8] if importances[position] > 0]
    print("Top columns, by share of gain:" if top else "No column was worth a split.")
    for position in top:
        print(f"  {importances[position]:6.1%}  {_shown(names[position])}")
