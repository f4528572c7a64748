"""`stagewise train`, on rows in memory or on Parquet files that are read in batches or by a cluster."""

import argparse
import collections
import contextlib
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from stagewise import load
from stagewise.cli.evaluate import print_scores
from stagewise.cli.files import check_output, print_messages, read_file, scan_if_large
from stagewise.cli.main import COLUMN_LISTS
from stagewise.cli.rows import (
    choose_features,
    find_targets,
    given_roles,
    inferred_rows,
    model_roles,
    partitioned_rows,
    rows_for,
)
from stagewise.cli.settings import (
    new_estimator,
    read_constraints,
    read_parameters,
    settle_task,
    with_parameters,
)
from stagewise.data.cells import PLAIN
from stagewise.data.encodings import NUMBER, Categories
from stagewise.data.schema import Schema
from stagewise.estimators.preparation import scoring_split
from stagewise.explain.summary import describe_diagnostics
from stagewise.files.cells import notation_of
from stagewise.files.formats import SUFFIXES
from stagewise.files.libsvm import with_dense_features
from stagewise.files.reading import DataFile, LabelledRows, abridged
from stagewise.losses import Custom, Loss
from stagewise.runtime.cache import working_clock
from stagewise.runtime.extras import require_extra
from stagewise.runtime.jit import Array

_HELD_OUT_SHARE = 0.2
_TIME_SHARE_FOR_SCORE = 0.3
_MAX_NUMBERS_LISTED = 40


def run(arguments: argparse.Namespace) -> None:
    parameters = read_parameters(arguments)
    roles = given_roles(arguments)
    output = arguments.output
    check_output(output, *arguments.data)
    if set(map(str.lower, output.suffixes[-2:])) & {*SUFFIXES, ".xls", ".ods", ".txt"}:
        raise ValueError(f"-o {output} is named like a table, but train writes a model. End it in .sw.")
    resumed = load(arguments.resume) if arguments.resume else None
    file = scan_if_large(arguments) or read_file(arguments, resumed)
    is_in_memory = file.partitions is None
    names = find_targets(file, arguments.target)
    if any(getattr(arguments, flag) for flag in COLUMN_LISTS):
        file = with_dense_features(file)
    size = f" and {len(file.columns)} columns"
    if file.matrix is not None:
        size = f", with {file.matrix.nnz:,} sparse entries,"
    verb, preposition = ("Read", "from") if is_in_memory else ("Found", "in")
    print(f"{verb} {file.rows:,} rows{size} {preposition} {file.path}.")
    print_messages(file)

    if resumed is not None:
        roles = model_roles(resumed, arguments)
    estimator, rows = _estimator_and_rows(arguments, parameters, resumed, file, names, roles)
    if "exposure" in roles and not _may_have_log_link(estimator.get_loss()):
        raise ValueError(
            "--exposure multiplies the prediction, so it needs --loss poisson, gamma or tweedie, "
            "or a distribution of amounts or counts."
        )

    # A fit that holds out no rows by itself is scored by a second fit, which takes some of the time.
    limit = estimator.time_limit
    needs_refit = is_in_memory and resumed is None and estimator.n_estimators is not None
    estimator.set_params(time_limit=limit and limit * (1 - _TIME_SHARE_FOR_SCORE * needs_refit))
    estimator.column_roles = roles | {"target": names}
    if is_in_memory:
        estimator.column_roles["habits"] = file.reading.conventions()
    began = working_clock()
    with _connected(arguments.scheduler):
        estimator.fit(rows.features, rows.target, **rows.metadata)
    seconds = working_clock() - began
    if resumed is None and isinstance(rows.features, pa.Table):
        _record_notations(estimator, file, rows.features)
    estimator.target_name_ = names[0]
    if resumed is not None:
        estimator.set_params(warm_start=False)
    estimator.save(output)  # now, so that a closed pipe or a failure in scoring cannot lose the fit
    _print_columns(estimator.model_.schema, estimator.model_.text_columns)
    print(f"Fitted {estimator.n_estimators_:,} rounds to {len(rows.target):,} rows in {seconds:.1f} s.")

    if needs_refit:
        settled = {"early_stopping_rounds": None} if "early_stopping_rounds" in parameters else {}
        refit = clone(estimator).set_params(**estimator.chosen_params_, **settled, callbacks=None)
        refit.set_params(time_limit=limit and limit * _TIME_SHARE_FOR_SCORE)
        _print_refit_scores(refit, rows, names, estimator.diagnostics_)
    elif resumed is None or not is_in_memory:
        print(estimator.summary())
        if is_in_memory:
            held_out, raw_scores = estimator.held_out_ or (np.zeros(0, bool), None)
            _print_held_out_scores(estimator, rows, names, held_out, raw_scores)
    first_index = file.reading.found.get("first_index", 0)
    _print_top_columns(estimator.model_.schema, estimator.feature_importances_, first_index)
    print(f"Saved {output}.")


def _estimator_and_rows(
    arguments: argparse.Namespace,
    parameters: dict[str, Any],
    resumed: Any,
    file: DataFile,
    names: list[str],
    roles: dict[str, str],
) -> tuple[Any, LabelledRows]:
    text = list(map(file.find, arguments.text))
    if text and arguments.no_text:
        raise ValueError("Pass only one of --text and --no-text.")
    categorical = [] if arguments.resume else list(map(file.find, arguments.categorical))
    if file.partitions is not None:  # in partitions, the column of --time-order is not a feature
        features = choose_features(file, names, roles, categorical, [*arguments.drop, *roles.values()])
        rows = partitioned_rows(file, features, names, roles)
    elif resumed is None:
        features = choose_features(file, names, roles, categorical, arguments.drop)
        rows = inferred_rows(file, features, names, roles, categorical + text)
    else:
        rows = rows_for(resumed.model_, names, roles, file)
    print_messages(file)
    if resumed is not None:
        settings = parameters | {"warm_start": True} | read_constraints(arguments, file)
        return with_parameters(resumed, settings, f"the model in {arguments.resume}"), rows
    task, target = settle_task(arguments, rows.target, names, names[0] in categorical)
    estimator = new_estimator(arguments.method, task)
    declared = [name for name in categorical if name in features]
    settings = parameters | {"categorical_features": declared or None} | read_constraints(arguments, file)
    if text or arguments.no_text:
        settings["text_features"] = text
    owner = f"--method {arguments.method} for {task}"
    return with_parameters(estimator, settings, owner), rows._replace(target=target)


def _connected(address: str | None) -> Any:
    if address is None:
        return contextlib.nullcontext()
    require_extra("A cluster", "dask", "dask", "distributed")
    import distributed

    return distributed.Client(address)


def _record_notations(estimator: Any, file: DataFile, features: Any) -> None:
    """So that the model reads the same text in the same way when it comes in a frame or a row."""
    notations = {name: notation_of(file, name, features[name]) for name in features.column_names}
    unusual = {name: notation for name, notation in notations.items() if notation != PLAIN}
    model = estimator.model_
    estimator.set_model(dataclasses.replace(model, schema=model.schema.with_notations(unusual)))


def _may_have_log_link(loss: Loss) -> bool:
    return isinstance(loss, Custom) or loss.get_link(1).is_multiplicative


def _print_refit_scores(
    refit: Any, rows: LabelledRows, names: list[str], diagnostics: list[dict[str, Any]]
) -> None:
    train, held_out, found = scoring_split(
        refit, rows.features, rows.target, _HELD_OUT_SHARE, **rows.metadata
    )
    # A fit that stops early has found the same structure, and says what its model does about it.
    if not refit.holds_out_rows():
        diagnostics = [*found, *diagnostics]
    for paragraph in describe_diagnostics(diagnostics):
        print(paragraph)
    if held_out.any():
        rest = rows.take(train)
        refit.fit(rest.features, rest.target, **rest.metadata)
    _print_held_out_scores(refit, rows, names, held_out, None)


def _print_held_out_scores(
    estimator: Any, rows: LabelledRows, names: list[str], held_out: Array, raw_scores: Array | None
) -> None:
    if not held_out.any():
        print("There are too few rows to hold any out for a score.")
        return
    print(f"Held-out score, on {held_out.sum():,} rows, of the same settings fitted to the other rows:")
    print_scores(estimator, rows.take(held_out), names, raw_scores)


def _print_columns(schema: Schema, text_columns: list[int]) -> None:
    """Every column by name, except that a long list of plain numbers is shortened."""
    print("Columns:")
    if schema.names is None:
        print(f"  number: {schema.width:,} sparse columns, in which an absent entry is 0")
    by_kind = collections.defaultdict(list)
    for position, name in enumerate(schema.names or ()):
        encoding = schema.encodings.get(position, NUMBER)
        if position in text_columns:
            by_kind["text"].append(_printable(name))
        elif not isinstance(encoding, Categories):
            by_kind[encoding.kind].append(_printable(name))
        elif encoding.levels:
            by_kind["category"].append(f"{_printable(name)} ({len(encoding.levels):,})")
        else:
            by_kind["id (unused)"].append(_printable(name))
    for kind, names in by_kind.items():
        most = _MAX_NUMBERS_LISTED if kind == "number" else len(names)
        print(f"  {kind}: {abridged(names, most)}")


def _print_top_columns(schema: Schema, importances: Array, first_index: int) -> None:
    top = [position for position in np.argsort(-importances, kind="stable")[:8] if importances[position] > 0]
    print("Top columns, by share of gain:" if top else "No column was worth a split.")
    for position in top:
        name = _printable(schema.names[position]) if schema.names else position + first_index
        print(f"  {importances[position]:6.1%}  {name}")


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
