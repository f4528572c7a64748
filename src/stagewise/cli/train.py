"""`stagewise train`."""

import argparse
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from stagewise.cli.columns import print_columns, print_top_columns
from stagewise.cli.files import check_output, print_remarks, read_file
from stagewise.cli.main import COLUMN_LISTS
from stagewise.cli.partitions import open_large, train_in_partitions
from stagewise.cli.roles import Labelled, find_targets, given_roles, labelled_rows, model_roles
from stagewise.cli.scores import print_scores
from stagewise.cli.settings import (
    MOST_INTEGER_CLASSES,
    apply_parameters,
    new_estimator,
    read_constraints,
    read_parameters,
)
from stagewise.cli.tables import rows_for
from stagewise.data.cells import PLAIN
from stagewise.data.targets import finite_numbers
from stagewise.estimators.holdout import split_for_scoring
from stagewise.estimators.inputs import Given
from stagewise.estimators.loading import load
from stagewise.estimators.parameters import NAMED_LOSSES
from stagewise.estimators.summary import describe_diagnostics
from stagewise.files.cells import as_codes, as_labels, infer, notation_of
from stagewise.files.formats import SUFFIXES
from stagewise.files.libsvm import sparse_features, with_dense_features
from stagewise.files.reading import DataFile, quoted
from stagewise.losses import Custom, Loss
from stagewise.runtime.cache import working_clock
from stagewise.runtime.jit import Array

_FEW_CLASSES = 12
_HELD_OUT_SHARE = 0.2
_TIME_SHARE_FOR_SCORE = 0.3

_TASKS_BY_ROLE = {"qid": "ranking", "event": "survival"}


def run(arguments: argparse.Namespace) -> None:
    parameters, roles = read_parameters(arguments), given_roles(arguments)
    check_output(arguments.output, *arguments.data)
    if {each.lower() for each in arguments.output.suffixes[-2:]} & {*SUFFIXES, ".xls", ".ods", ".txt"}:
        raise ValueError(
            f"-o {arguments.output} is named like a table, but train writes a model. End it in .sw."
        )
    if (large := open_large(arguments)) is not None:
        return train_in_partitions(arguments, large, _asked_task(arguments, roles))
    estimator = load(arguments.resume) if arguments.resume else None
    file = read_file(arguments, estimator)
    names = find_targets(file, arguments.target)
    if any(getattr(arguments, flag) for flag in COLUMN_LISTS):
        file = with_dense_features(file)
    sparse = "" if file.matrix is None else f", with {file.matrix.nnz:,} sparse entries,"
    columns = sparse or f" and {len(file.columns)} columns"
    print(f"Read {file.rows:,} rows{columns} from {file.path}.")
    print_remarks(file)
    if estimator is not None:
        roles, described = model_roles(estimator, arguments), f"the model in {arguments.resume}"
        rows, parameters["warm_start"] = rows_for(estimator.model_, names, roles, file), True
        print_remarks(file)
    else:
        categorical = [file.find(each) for each in arguments.categorical]
        rows = _typed_rows(file, names, roles, categorical, arguments.drop)
        print_remarks(file)
        task, target = _settle_task(
            rows.target, names, _asked_task(arguments, roles), names[0] in categorical
        )
        estimator, rows = new_estimator(arguments.method, task), rows._replace(target=target)
        named = [each for each in categorical if each in rows.features.column_names]
        parameters["categorical_features"] = named or None
        described = f"--method {arguments.method} for {task}"
    apply_parameters(estimator, parameters | read_constraints(arguments, file), described)
    if "exposure" in roles and not _may_have_log_link(estimator._loss()):
        raise ValueError(
            "--exposure multiplies the prediction, so it needs --loss poisson, gamma or tweedie."
        )

    # A fit that holds out no rows by itself is scored by a twin, which takes some of the time.
    limit, needs_twin = estimator.time_limit, estimator.n_estimators is not None and not arguments.resume
    estimator.set_params(time_limit=limit and limit * (1 - _TIME_SHARE_FOR_SCORE * needs_twin))
    estimator._roles = roles | {"target": names, "habits": file.reading.habits()}
    began = working_clock()
    estimator.fit(rows.features, rows.target, **rows.others)
    seconds, estimator.target_name_ = working_clock() - began, names[0]
    if not arguments.resume and file.matrix is None:
        _record_notations(estimator, file, rows.features)
    print_columns(estimator.model_.schema)
    print(f"Fitted {estimator.n_estimators_:,} rounds to {len(rows.target):,} rows in {seconds:.1f} s.")

    shown = ", ".join(map(repr, names))
    if needs_twin:
        settled = {"early_stopping_rounds": None} if "early_stopping_rounds" in parameters else {}
        twin = clone(estimator).set_params(**estimator.chosen_params_, **settled, callbacks=None)
        twin.set_params(time_limit=limit and limit * _TIME_SHARE_FOR_SCORE)
        _print_twin_scores(twin, rows, shown, estimator.diagnostics_)
    elif not arguments.resume:
        print(estimator.summary())
        _print_held_out_scores(estimator, rows, shown, *estimator._held_out)
    first_index = file.reading.found.get("first_index", 0)
    print_top_columns(estimator.model_.schema, estimator.feature_importances_, first_index)
    if arguments.resume:
        estimator.set_params(warm_start=False)
    estimator.save(arguments.output)
    print(f"Saved {arguments.output}.")


def _record_notations(estimator: Any, file: DataFile, features: Any) -> None:
    """So that the model reads the same text in the same way when it comes in a frame or a row."""
    notations = {name: notation_of(file, name, features[name]) for name in features.column_names}
    schema = estimator.model_.schema.with_notations(
        {name: each for name, each in notations.items() if each != PLAIN}
    )
    estimator.model_ = dataclasses.replace(estimator.model_, schema=schema)


def _may_have_log_link(loss: Loss) -> bool:
    return isinstance(loss, Custom) or loss.inverse_link(1) == "exp"


def _asked_task(arguments: argparse.Namespace, roles: dict[str, str]) -> str | None:
    """What the flags ask for, if anything."""
    asked = [task for role, task in _TASKS_BY_ROLE.items() if role in roles]
    if arguments.task:
        asked.append(arguments.task)
    if len(asked) > 1:
        raise ValueError(
            f"The flags ask for both {asked[0]} and {asked[1]}. Pass one of --qid, --event and --task."
        )
    loss = NAMED_LOSSES.get(getattr(arguments, "loss", ""))
    for role, task in _TASKS_BY_ROLE.items():
        if loss and loss.task == task and role not in roles:
            raise ValueError(f"--loss {loss.name} needs --{role} COLUMN.")
    is_numeric = arguments.method != "adaboost" and loss and loss.task == "regression"
    return asked[0] if asked else "regression" if is_numeric else None


def _typed_rows(
    file: DataFile, names: list[str], roles: dict[str, str], categorical: list[str], drop: list[str]
) -> Labelled:
    others = {file.find(each) for each in roles.values()}
    if both := others & set(names):
        raise ValueError(f"{min(both)!r} is the target, so it cannot have another role too.")
    others -= {file.find(roles["time_order"])} if "time_order" in roles else set()  # it is a feature too
    unused = others | {file.find(each) for each in drop} - set(names)
    asked_for = {*names, *categorical, *map(file.find, [*roles.values(), *drop])}
    used = [each for each in file.without_index(asked_for) if each not in unused]
    if len(used) == len(names) and file.matrix is None:
        raise ValueError(f"{file.path} has no columns to learn from, besides the target {names[0]!r}.")
    columns = {each: (as_codes if each in categorical else infer)(file, each) for each in used}
    name = names[0]
    is_number = pa.types.is_integer(columns[name].type) or pa.types.is_floating(columns[name].type)
    if len(names) == 1 and not is_number and name not in categorical:
        columns[name] = as_labels(file, name)  # they come back as the file spells them
    targets = {name: columns.pop(name) for name in names}
    if file.matrix is None:
        return labelled_rows(pa.table(columns), targets, roles, file)
    if columns:
        file.reading.doubt("qid", "Left out the lines' qid. To learn a ranking, pass --qid qid.")
    return labelled_rows(sparse_features(file), targets, roles, file)


def _settle_task(target: Array, names: list[str], task: str | None, is_coded: bool) -> tuple[str, Array]:
    """Say what the task is and why. Returns it, and the target in the type that suits it."""
    name = names[0]
    described = f"The target {name!r}"
    if target.ndim == 2:
        chosen = task or ("classification" if np.isin(target, (0, 1)).all() else "regression")
        print(f"Task: {chosen}, with {len(names)} outputs.", flush=True)
        return chosen, target
    if target.dtype.kind == "f" or (target.dtype.kind == "O" and not isinstance(target[0], str)):
        target = finite_numbers(target, described)
        if (target == np.floor(target)).all() and np.abs(target).max() < 2**53:
            target = target.astype(np.int64)
    distinct = len(set(target.tolist()))
    if distinct == 1:
        raise ValueError(
            f"{described} has one value only, {quoted(target.tolist()[0])}, so there is nothing to learn."
        )
    holds = {"f": "numbers", "i": "whole numbers", "u": "whole numbers"}.get(target.dtype.kind, "labels")
    is_few = holds == "whole numbers" and distinct <= max(2, min(MOST_INTEGER_CLASSES, len(target) // 2))
    chosen = task or ("classification" if holds == "labels" or is_few or is_coded else "regression")
    if chosen != "classification":
        target = finite_numbers(target, described)
    elif task is None and distinct > max(_FEW_CLASSES, len(target) // 2):
        raise ValueError(
            f"{described} has {distinct:,} different labels in {len(target):,} rows, like an id. "
            "If they really are classes, pass --task classification."
        )
    reason = "as asked" if task else f"inferred: {name!r} has {distinct:,} distinct {holds}; --task overrides"
    print(f"Task: {chosen} ({reason}).", flush=True)
    return chosen, target


def _print_twin_scores(twin: Any, rows: Labelled, name: str, noticed: list[dict[str, Any]]) -> None:
    others = dict(rows.others)
    given = Given(rows.features, rows.target, others.pop("sample_weight", None), others)
    train, held_out, diagnostics = split_for_scoring(twin, given, _HELD_OUT_SHARE)
    # A fit that stops early has found the same structure, and says what its model does about it.
    if not twin._validates_itself(has_validation=False):
        noticed = [*diagnostics, *noticed]
    for paragraph in describe_diagnostics(noticed):
        print(paragraph)
    if held_out.any():
        rest = rows.take(train)
        twin.fit(rest.features, rest.target, **rest.others)
    _print_held_out_scores(twin, rows, name, held_out, None)


def _print_held_out_scores(
    estimator: Any, rows: Labelled, name: str, held_out: Array, scores: Array | None
) -> None:
    if not held_out.any():
        print("There are too few rows to hold any out for a score.")
        return
    print(f"Held-out score, on {held_out.sum():,} rows, of the same settings fitted to the other rows:")
    print_scores(estimator, rows.take(held_out), name, scores)
