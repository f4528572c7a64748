"""From a file's columns to the arguments of `fit` and `predict`.

A role is what a column does if it is neither a target nor a feature: weight, offset, query, event and so on.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.main import ROLES
from stagewise.data.cells import Kind
from stagewise.data.encodings import NUMBER, Categories, Ordered
from stagewise.data.targets import finite_numbers
from stagewise.files.cells import as_codes, as_labels, as_levels, convert, decoded, infer
from stagewise.files.libsvm import LABEL, sparse_features, with_dense_features
from stagewise.files.reading import DataFile, LabelledRows, filter_rows
from stagewise.links import SORTED
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_FIT_ARGUMENTS = {"weight": "sample_weight", "exposure": "offset"}
_KIND_OF_LABELS: dict[str, Kind] = {"b": "boolean", "M": "date", "O": "text", "U": "text", "S": "text"}


def given_roles(arguments: argparse.Namespace) -> dict[str, str]:
    roles = {role: name for role in ROLES if (name := getattr(arguments, role, None))}
    if roles.keys() >= {"offset", "exposure"}:
        raise ValueError(
            "--exposure is an offset, by its logarithm. Pass only one of --offset and --exposure."
        )
    return roles


def model_roles(estimator: Any, arguments: argparse.Namespace) -> dict[str, str]:
    """The columns that the model was trained with, unless others are named. It has checked for an offset."""
    given = given_roles(arguments)
    saved = estimator.model_.info.roles or {}
    replaced = {"offset", "exposure"} if given.keys() & {"offset", "exposure"} else set()
    roles = {role: name for role, name in saved.items() if role in vars(arguments).keys() - replaced} | given
    roles.pop("target", None)
    if estimator.model_.needs_offset and roles.keys().isdisjoint({"offset", "exposure"}):
        raise ValueError("The model was fitted with an offset. Name its column with --offset or --exposure.")
    return roles


def target_names(estimator: Any) -> list[str]:
    return (estimator.model_.info.roles or {}).get("target") or list(filter(None, [estimator.target_name_]))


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
        if n_missing := column.null_count:
            flag = role.replace("_", "-")
            raise ValueError(
                f"The --{flag} column {name!r} is missing in {n_missing:,} rows. Drop or fill them."
            )
        if role in ("weight", "offset", "exposure", "event"):
            values = finite_numbers(values, f"The --{role} column {name!r}")
        if role == "exposure":
            if (values <= 0).any():
                raise ValueError(f"The --exposure column {name!r} must be above 0, but has {values.min():g}.")
            values = np.log(values)
        arguments[_FIT_ARGUMENTS.get(role, role)] = values
    return arguments


def labelled_rows(
    features: Any, targets: dict[str, Any], roles: dict[str, str], file: DataFile
) -> LabelledRows:
    """Leave out the rows that have no target, and say how many; and those that have no weight."""
    present = pa.array(np.ones(file.rows, bool))
    named = " or ".join(map(repr, targets))
    for column in targets.values():
        present = pc.and_not(present, pc.is_null(decoded(column), nan_is_null=True))
    if present.true_count == 0:
        raise ValueError(f"There are no rows with a value in the target column {named}.")
    if present.false_count:
        print(
            f"Left out {present.false_count:,} of {file.rows:,} rows, "
            f"whose {named} is blank or spelt as a missing value, such as NA."
        )
        features = filter_rows(features, to_numpy(present))
    columns = [to_numpy(column.filter(present)) for column in targets.values()]
    target = columns[0]
    if len(columns) > 1:
        target = np.column_stack(list(map(finite_numbers, columns, map(repr, targets))))
    rows = LabelledRows(features, target, read_roles(roles, file, present), np.flatnonzero(to_numpy(present)))
    weights = rows.metadata.get("sample_weight")
    return rows if weights is None or weights.all() or not weights.any() else rows.take(weights != 0)


def to_numpy(column: Any) -> Array:
    return np.asarray(decoded(column))


def features_for(model: Model, file: DataFile, others: Sequence[str], ids: Sequence[str] = ()) -> Any:
    """The model's columns, read as they were in training, so that a code such as 007 stays a code."""
    schema = model.schema
    if file.matrix is not None and schema.names is None:
        return sparse_features(file, schema.width)
    file = with_dense_features(file, schema.names)
    names = schema.names_among(file.columns) or [
        name for name in file.columns if name not in others and name not in file.index
    ]
    if schema.names is None and len(names) != schema.width:
        names = [name for name in names if name not in ids]
    if len(names) != schema.width:
        raise ValueError(
            f"The model was trained on {schema.width} unnamed columns, which are matched by position, "
            f"but {file.path} has {len(names)}."
        )
    columns: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for position, name in enumerate(names):
        source = file.find(name)
        encoding = schema.encodings.get(position, NUMBER)
        if sources.setdefault(source, name) != name:
            raise ValueError(
                f"The model needs both {sources[source]!r} and {name!r}, but {file.path} has one."
            )
        if isinstance(encoding, Categories):
            columns[name] = as_levels(file, source, encoding, position in model.text_columns)
        elif isinstance(encoding, Ordered):
            columns[name] = convert(file, source, encoding.kind, encoding.notation)
        else:
            columns[name] = pa.nulls(file.rows)
    return pa.table(columns)


def rows_for(model: Model, names: list[str], roles: dict[str, str], file: DataFile) -> LabelledRows:
    """A file's labelled rows, read as they were in training. `names` are the targets'."""
    is_multiclass = model.classes is not None and not model.is_multilabel
    is_one_column = is_multiclass or model.link is SORTED or model.link.is_distribution
    if len(names) != (wanted := 1 if is_one_column else model.n_outputs):
        raise ValueError(f"The model needs {wanted} --target columns, not {len(names)}.")
    targets = {}
    for name in names:
        if model.classes is None:
            targets[name] = convert(file, name, "number")
        elif is_one_column:
            kind = _KIND_OF_LABELS.get(model.classes.dtype.kind, "number")
            labels = Categories(tuple(model.classes.astype(str).tolist()), kind, is_exact=True)
            targets[name] = as_levels(file, name, labels)
        else:
            targets[name] = infer(file, name)
    features = features_for(model, file, [*names, *roles.values()])
    return labelled_rows(features, targets, roles, file)


def choose_features(
    file: DataFile, names: list[str], roles: dict[str, str], categorical: list[str], drop: list[str]
) -> list[str]:
    """The columns to learn from. `names` are the targets'."""
    role_columns = {role: file.find(name) for role, name in roles.items()}
    if both := set(role_columns.values()) & set(names):
        raise ValueError(f"{min(both)!r} is the target, so it cannot have another role too.")
    dropped = {*names, *map(file.find, drop)}
    candidates = file.without_index({*dropped, *role_columns.values(), *categorical})
    dropped |= set(role_columns.values()) - {role_columns.get("time_order")}  # time is a feature too
    features = [name for name in candidates if name not in dropped]
    if not features and file.matrix is None:
        raise ValueError(f"{file.path} has no columns to learn from, besides the target {names[0]!r}.")
    return features


def inferred_rows(
    file: DataFile, features: list[str], names: list[str], roles: dict[str, str], categorical: list[str]
) -> LabelledRows:
    """A file's labelled rows for a new model, with the types that their cells suggest."""
    used = {*features, *names}
    # In the file's order, since one column's spelling may settle a later one's.
    columns = {
        name: (as_codes if name in categorical else infer)(file, name)
        for name in file.columns
        if name in used
    }
    name = names[0]
    is_number = pa.types.is_integer(columns[name].type) or pa.types.is_floating(columns[name].type)
    if len(names) == 1 and not is_number and name not in categorical:
        columns[name] = as_labels(file, name)  # they come back as the file spells them
    targets = {name: columns.pop(name) for name in names}
    if file.matrix is None:
        return labelled_rows(pa.table(columns), targets, roles, file)
    if columns:
        file.reading.warn("qid", "Left out the lines' qid. To learn a ranking, pass --qid qid.")
    return labelled_rows(sparse_features(file), targets, roles, file)


def partitioned_rows(
    file: DataFile, features: list[str], names: list[str], roles: dict[str, str]
) -> LabelledRows:
    """Columns of Parquet files, which `fit` reads in batches."""
    if "exposure" in roles:
        raise ValueError(
            "--exposure needs the rows in memory. Store its logarithm, and pass that as --offset."
        )
    table = file.partitions
    metadata = {_FIT_ARGUMENTS.get(role, role): table[file.find(name)] for role, name in roles.items()}
    return LabelledRows(table[features], table[names], metadata, positions=np.empty(0))
