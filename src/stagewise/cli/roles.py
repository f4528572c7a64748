"""The columns that are not features: targets, weights, offsets, queries, events and holdout keys."""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.main import ROLES
from stagewise.data.targets import finite_numbers
from stagewise.files.cells import as_codes, decoded, infer
from stagewise.files.libsvm import LABEL
from stagewise.files.reading import DataFile
from stagewise.runtime.jit import Array


class Labelled(NamedTuple):
    features: Any
    target: Array
    others: dict[str, Array]  # by the names that `fit` gives them
    positions: Array  # among the file's rows

    def take(self, mask: Array) -> "Labelled":
        others = {name: values[mask] for name, values in self.others.items()}
        return Labelled(_rows_of(self.features, mask), self.target[mask], others, self.positions[mask])


def _rows_of(features: Any, mask: Array) -> Any:
    return features.filter(mask) if isinstance(features, pa.Table) else features[mask]


def given_roles(arguments: argparse.Namespace) -> dict[str, str]:
    roles = {role: name for role in ROLES if (name := getattr(arguments, role, None))}
    if roles.keys() >= {"offset", "exposure"}:
        raise ValueError(
            "--exposure is an offset, by its logarithm. Pass only one of --offset and --exposure."
        )
    return roles


def model_roles(estimator: Any, arguments: argparse.Namespace) -> dict[str, str]:
    """The columns that the model was trained with, unless others are named. It has checked for an offset."""
    given, saved = given_roles(arguments), estimator._facts.roles or {}
    replaced = {"offset", "exposure"} if given.keys() & {"offset", "exposure"} else set()
    roles = {role: name for role, name in saved.items() if role in vars(arguments).keys() - replaced} | given
    roles.pop("target", None)
    if estimator.model_.needs_offset and roles.keys().isdisjoint({"offset", "exposure"}):
        raise ValueError("The model was fitted with an offset. Name its column with --offset or --exposure.")
    return roles


def target_names(estimator: Any) -> list[str]:
    return (estimator._facts.roles or {}).get("target") or list(filter(None, [estimator.target_name_]))


def find_targets(file: DataFile, wanted: list[str] | None) -> list[str]:
    """LIBSVM has no names, and one target."""
    if file.matrix is not None and len(wanted or ()) < 2:
        return [LABEL]
    if not wanted:
        raise ValueError("Name the column to predict with --target COLUMN.")
    return list(dict.fromkeys(map(file.find, wanted)))


def read_roles(roles: dict[str, str], file: DataFile, kept: Any = None) -> dict[str, Array]:
    """The arguments of `fit` or `predict` that the columns give."""
    arguments = {}
    for role, wanted in roles.items():
        name = file.find(wanted)
        column = as_codes(file, name) if role in ("qid", "groups") else infer(file, name)
        column = column if kept is None else column.filter(kept)
        values = to_numpy(column)
        if gaps := column.null_count:
            flag = role.replace("_", "-")
            raise ValueError(f"The --{flag} column {name!r} is missing in {gaps:,} rows. Drop or fill them.")
        if role in ("weight", "offset", "exposure", "event"):
            values = finite_numbers(values, f"The --{role} column {name!r}")
        if role == "exposure":
            if (values <= 0).any():
                raise ValueError(f"The --exposure column {name!r} must be above 0, but has {values.min():g}.")
            values = np.log(values)
        arguments[{"weight": "sample_weight", "exposure": "offset"}.get(role, role)] = values
    return arguments


def labelled_rows(features: Any, targets: dict[str, Any], roles: dict[str, str], file: DataFile) -> Labelled:
    """Leave out the rows that have no target, and say how many; and those that have no weight."""
    present, named = pa.array(np.ones(file.rows, bool)), " or ".join(map(repr, targets))
    for column in targets.values():
        present = pc.and_not(present, pc.is_null(decoded(column), nan_is_null=True))
    if present.true_count == 0:
        raise ValueError(f"There are no rows with a value in the target column {named}.")
    if present.false_count:
        print(
            f"Left out {present.false_count:,} of {file.rows:,} rows, "
            f"whose {named} is blank or spelt as a gap, such as NA."
        )
        features = _rows_of(features, to_numpy(present))
    columns = [to_numpy(column.filter(present)) for column in targets.values()]
    if len(columns) > 1:
        columns = [
            np.column_stack([finite_numbers(*each) for each in zip(columns, map(repr, targets), strict=True)])
        ]
    rows = Labelled(features, columns[0], read_roles(roles, file, present), np.flatnonzero(to_numpy(present)))
    weights = rows.others.get("sample_weight")
    return rows if weights is None or weights.all() or not weights.any() else rows.take(weights != 0)


def to_numpy(column: Any) -> Array:
    return np.asarray(decoded(column))
