"""Parquet files as a table that is read a batch at a time."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
from numpy.typing import DTypeLike
from pyarrow.dataset import Fragment

from stagewise.backends.distributed.access import joined
from stagewise.backends.distributed.executor import Partition, in_groups
from stagewise.data.schema import suggestion
from stagewise.data.table import Table
from stagewise.runtime.jit import Array
from stagewise.runtime.locations import expand, file_system_of, natural_order, without_secrets

_BATCH_ROWS = 2**18
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclasses.dataclass(frozen=True, eq=False)
class ParquetTable:
    """Some columns of Parquet files. `table["name"]` is one column, for `y` or the weights."""

    columns: list[str]
    on_cluster: bool
    _schema: pa.Schema = dataclasses.field(repr=False)
    _batches: list[tuple[Fragment, int]] = dataclasses.field(repr=False)  # row groups, and their rows

    def __len__(self) -> int:
        return sum(rows for _, rows in self._batches)

    @property
    def name(self) -> str | None:
        return self.columns[0] if len(self.columns) == 1 else None

    def __getitem__(self, columns: str | Sequence[str]) -> Self:
        return dataclasses.replace(self, columns=self._known(columns))

    def drop(self, columns: str | Sequence[str]) -> Self:
        dropped = self._known(columns)
        return self[[name for name in self.columns if name not in dropped]]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        columns = joined(self.batches()).columns
        return np.asarray(columns[0] if self.name else np.transpose(columns), dtype)

    def batches(self) -> list[Table]:
        """Each reads a column only when asked for it."""
        read = functools.partial(_read, self._schema, self.columns)
        return [
            Table((rows, len(self.columns)), functools.partial(read, groups), self.columns)
            for groups, rows in self._batches
        ]

    def _known(self, columns: str | Sequence[str]) -> list[str]:
        names = [columns] if isinstance(columns, str) else list(columns)
        for name in names:
            if name not in self.columns:
                raise KeyError(f"The files have no column {name!r}.{suggestion(str(name), self.columns)}")
        return names


def scan_parquet(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], *, on_cluster: bool = False
) -> ParquetTable:
    """A folder of Parquet files, a glob, a file or a list of files, as a table too large to read at once.

    Each is a path, or a URI that Arrow knows, such as `s3://bucket/orders`.
    `fit` and `predict` read it a batch at a time. The files of a folder or a glob are taken in the order
    of their names, with numbers by value. In a folder, subfolders named `column=value` give a column.
    With `on_cluster`, `fit` has the current Dask cluster's workers read the files, at the same paths.
    """
    if isinstance(source, str | os.PathLike):
        shown = without_secrets(os.fspath(source))
        dataset = _open_dataset(os.fspath(source))
    else:
        locations = [os.fspath(location) for location in source]
        shown = str(list(map(without_secrets, locations)))
        dataset = _open_files(locations)
    if not dataset.files:
        raise FileNotFoundError(f"There are no Parquet files at {shown}.")
    files = list(dataset.get_fragments())
    if isinstance(source, str | os.PathLike):
        files.sort(key=lambda file: natural_order(file.path))
    stored = [file.physical_schema for file in files]
    try:
        schema = pa.unify_schemas([*stored, dataset.schema], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"The files of {shown} disagree on a column's type: {error}") from None
    batches = []
    for file in files:
        rows = [group.num_rows for group in file.row_groups]
        for groups in in_groups(range(len(rows)), rows, _BATCH_ROWS):
            batches.append((file.subset(row_group_ids=groups), sum(rows[group] for group in groups)))
    if not batches:
        raise ValueError(f"The files of {shown} have no rows.")
    index = {name for file_schema in stored for name in index_columns(file_schema)}
    return ParquetTable([name for name in schema.names if name not in index], on_cluster, schema, batches)


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas or Dask stored the row labels. A range is stored as no column."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in index if isinstance(name, str)]


def partitions_of(arguments: Mapping[str, Any]) -> list[Partition]:
    """A partition for each batch of the first argument."""
    table_name, table = next(iter(arguments.items()))
    rows = [batch.rows for batch in table.batches()]
    pieces: dict[str, list[Any]] = {}
    for name, values in arguments.items():
        if isinstance(values, ParquetTable):
            pieces[name] = values.batches()
            if [batch.rows for batch in pieces[name]] != rows:
                raise ValueError(f"{name} and {table_name} must come from the same files.")
        elif np.isscalar(values):
            pieces[name] = [values] * len(rows)
        else:
            raise TypeError(
                f"{table_name} is read from Parquet files, so {name} must be a column of them, such as "
                f"table['name'], not a {type(values).__name__}."
            )
    return [dict(zip(pieces, values, strict=True)) for values in zip(*pieces.values(), strict=True)]


def _read(schema: pa.Schema, columns: list[str], groups: Fragment, position: int) -> pa.ChunkedArray:
    return groups.to_table(schema, [columns[position]], use_threads=False)[0]


def _open_dataset(location: str) -> pyarrow.dataset.Dataset:
    locations = expand(location)
    if locations != [location]:
        return _open_files(locations)
    file_system, path = file_system_of(location)
    kind = file_system.get_file_info(path).type
    if kind != pyarrow.fs.FileType.Directory:
        return _open_files(locations if kind == pyarrow.fs.FileType.File else [])
    open_files = functools.partial(pyarrow.dataset.dataset, format="parquet", filesystem=file_system)
    dataset = open_files(path)
    keys = _partition_keys([file.removeprefix(path) for file in dataset.files], dataset.schema)
    partitioning = pyarrow.dataset.partitioning(keys, flavor="hive")
    return open_files(dataset.files, partitioning=partitioning, partition_base_dir=path)


def _open_files(locations: Sequence[str]) -> pyarrow.dataset.Dataset:
    if not locations:
        return pyarrow.dataset.dataset([], format="parquet")
    file_systems, paths = zip(*map(file_system_of, locations), strict=True)
    if not all(file_systems[0].equals(other) for other in file_systems if other is not file_systems[0]):
        raise ValueError("The Parquet files must all be on one file system.")
    return pyarrow.dataset.dataset(list(paths), format="parquet", filesystem=file_systems[0])


def _partition_keys(paths: Sequence[str], stored: pa.Schema) -> pa.Schema:
    """The columns that only the folders' names give. Arrow's own inference would read 00501 as 501."""
    values: dict[str, set[str]] = {}
    for path in paths:
        for folder in path.split("/")[:-1]:
            key, has_value, value = map(unquote, folder.partition("="))
            if has_value and key not in stored.names:  # polars also writes the keys into the files
                values.setdefault(key, set()).add(value)
    return pa.schema({key: _type_of_key(texts - {_HIVE_NULL}) for key, texts in values.items()})


def _type_of_key(texts: set[str]) -> pa.DataType:
    """Integers if they would be written the same again, and fit 32 bits; otherwise text."""
    try:
        are_integers = all(str(int(text)) == text and abs(int(text)) < 2**31 for text in texts)
    except ValueError:
        return pa.string()
    return pa.int32() if are_integers else pa.string()
