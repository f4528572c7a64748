"""`stagewise train` on Parquet files that are never read whole, but in batches or by a cluster."""

import argparse
import contextlib
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.auto.candidates import is_vast
from stagewise.cli.columns import print_columns, print_top_columns
from stagewise.cli.roles import find_targets, given_roles, model_roles
from stagewise.cli.settings import (
    MOST_INTEGER_CLASSES,
    apply_parameters,
    new_estimator,
    read_constraints,
    read_parameters,
)
from stagewise.cluster.access import check_dask
from stagewise.cluster.parquet import ParquetTable, scan_parquet
from stagewise.estimators.loading import load
from stagewise.files.cells import decoded
from stagewise.files.reading import DataFile, Options, Reading
from stagewise.files.several import described, matching
from stagewise.runtime.cache import working_clock
from stagewise.runtime.locations import is_folder, without_secrets

_MOST_LABELS = 1000


def open_large(arguments: argparse.Namespace) -> ParquetTable | None:
    """The data, if it is for a cluster, or is several Parquet files with millions of rows."""
    paths = matching(arguments.data)
    is_one_folder = len(paths) == 1 and is_folder(paths[0])
    have_suffix = all(without_secrets(path).endswith(".parquet") for path in paths)
    is_parquet = is_one_folder or arguments.format == "parquet" or have_suffix
    if arguments.scheduler and not is_parquet:
        raise ValueError("--scheduler needs Parquet files, which the workers read for themselves.")
    if not (arguments.scheduler or (is_parquet and (is_one_folder or len(paths) > 1))):
        return None
    table = scan_parquet(paths[0] if is_one_folder else paths, on_cluster=bool(arguments.scheduler))
    is_large = arguments.method == "newton" and is_vast(len(table))
    return table if arguments.scheduler or is_large else None


def train_in_partitions(arguments: argparse.Namespace, table: ParquetTable, task: str | None) -> None:
    """`task` is what the flags ask for."""
    parameters, roles = read_parameters(arguments), given_roles(arguments)
    file = DataFile(
        Reading(described(matching(arguments.data)), Options(), {}), dict.fromkeys(table.columns), len(table)
    )
    names = find_targets(file, arguments.target)
    print(f"Found {file.rows:,} rows and {len(file.columns)} columns in {file.path}.")
    if arguments.resume:
        estimator, parameters["warm_start"] = load(arguments.resume), True
        roles, owner = model_roles(estimator, arguments), f"the model in {arguments.resume}"
    else:
        categorical = [file.find(each) for each in arguments.categorical]
        task = task or ("classification" if names[0] in categorical else _inferred_task(table[names]))
        print(f"Task: {task}; --task overrides.", flush=True)
        estimator, owner = new_estimator(arguments.method, task), f"--method {arguments.method} for {task}"
    if "exposure" in roles:
        raise ValueError(
            "--exposure needs the rows in memory. Store its logarithm, and pass that as --offset."
        )
    others = {{"weight": "sample_weight"}.get(role, role): file.find(name) for role, name in roles.items()}
    if both := set(others.values()) & set(names):
        raise ValueError(f"{min(both)!r} is the target, so it cannot have another role too.")
    features = table.drop([*names, *others.values(), *map(file.find, arguments.drop)])
    if not arguments.resume:
        parameters["categorical_features"] = [
            each for each in categorical if each in features.columns
        ] or None
    apply_parameters(estimator, parameters | read_constraints(arguments, file), owner)

    estimator._roles, began = roles | {"target": names}, working_clock()
    with _connected(arguments.scheduler):
        estimator.fit(features, table[names], **{role: table[name] for role, name in others.items()})
    seconds, estimator.target_name_ = working_clock() - began, names[0]
    print_columns(estimator.model_.schema)
    print(f"Fitted {estimator.n_estimators_:,} rounds to {file.rows:,} rows in {seconds:.1f} s.")
    print(estimator.summary())
    print_top_columns(estimator.model_.schema, estimator.feature_importances_, 0)
    estimator.set_params(warm_start=False).save(arguments.output)
    print(f"Saved {arguments.output}.")


def _connected(address: str | None) -> Any:
    if address is None:
        return contextlib.nullcontext()
    check_dask()
    import distributed

    return distributed.Client(address)


def _inferred_task(targets: ParquetTable) -> str:
    """Labels, or a few whole numbers, are classes. It reads only as far as it must."""
    seen: set[Any] = set()
    for batch in targets.batches():
        for position in range(batch.width):
            values = decoded(batch.source(position).combine_chunks()).drop_null().unique()
            kind = values.type
            seen.update(values[: _MOST_LABELS + 1].to_pylist())
            if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
                are_classes = seen <= {0, 1} if batch.width > 1 else len(seen) <= MOST_INTEGER_CLASSES
                if not are_classes or np.any([each % 1 != 0 for each in seen]):
                    return "regression"
            elif len(seen) > _MOST_LABELS:
                raise ValueError(
                    f"The target {targets.columns[position]!r} has over {_MOST_LABELS:,} different labels, "
                    "like an id. If they really are classes, pass --task classification."
                )
    return "classification"
