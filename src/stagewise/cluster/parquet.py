"""Parquet files as a table that is read a batch at a time."""

import dataclasses
import functools
import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from stagewise.cluster.access import joined
from stagewise.cluster.shard import Partition, in_groups
from stagewise.data.schema import suggestion
from stagewise.data.table import Table

_BATCH_ROWS = 2**18


@dataclasses.dataclass(frozen=True, eq=False)
class ParquetTable:
    """Some columns of Parquet files. `table["name"]` is one column, for `y` or the weights."""

    columns: list[str]
    on_cluster: bool
    _schema: Any = dataclasses.field(repr=False)
    _batches: list[tuple[Any, int]] = dataclasses.field(repr=False)  # some row groups, and their rows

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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        columns = joined(self.batches()).columns
        return np.asarray(columns[0] if self.name else np.transpose(columns), dtype)

    def batches(self) -> list[Table]:
        """Each reads a column only when asked for it."""
        return [
            Table(
                (rows, len(self.columns)),
                functools.partial(_read, groups, self._schema, self.columns),
                self.columns,
            )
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

    `fit` and `predict` read it a batch at a time. The files of a folder or a glob are taken in the order
    of their names, with numbers by value. In a folder, subfolders named `column=value` give a column.
    With `on_cluster`, `fit` has the current Dask cluster's workers read the files, at the same paths.
    """
    dataset = _open_dataset(source)
    files = list(dataset.get_fragments())
    if isinstance(source, str | os.PathLike):
        files.sort(key=lambda file: natural_order(file.path))
    stored = [file.physical_schema for file in files]
    try:
        schema = pa.unify_schemas([*stored, dataset.schema], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"The files of {source} disagree on a column's type: {error}") from None
    batches = []
    for file in files:
        rows = [group.num_rows for group in file.row_groups]
        for groups in in_groups(range(len(rows)), rows, _BATCH_ROWS):
            batches.append((file.subset(row_group_ids=groups), sum(rows[group] for group in groups)))
    if not batches:
        raise ValueError(f"The files of {source} have no rows.")
    index = (stored[0].pandas_metadata or {}).get("index_columns", [])  # pandas' row labels are no column
    return ParquetTable([name for name in schema.names if name not in index], on_cluster, schema, batches)


def partitions_of(arguments: Mapping[str, Any]) -> list[Partition]:
    """A partition for each batch of the first argument."""
    table_name, table = next(iter(arguments.items()))
    rows = [batch.rows for batch in table.batches()]
    pieces: dict[str, list[Any]] = {}
    for name, values in arguments.items():
        if isinstance(values, ParquetTable):
            pieces[name] = values.batches()
        elif np.isscalar(values):
            pieces[name] = [values] * len(rows)
        else:
            raise TypeError(
                f"{table_name} is read from Parquet files, so {name} must be a column of them, such as "
                f"table['name'], not a {type(values).__name__}."
            )
        if isinstance(values, ParquetTable) and [batch.rows for batch in pieces[name]] != rows:
            raise ValueError(f"{name} and {table_name} must come from the same files.")
    return [dict(zip(pieces, own, strict=True)) for own in zip(*pieces.values(), strict=True)]


def _read(groups: Any, schema: Any, columns: list[str], position: int) -> Any:
    return groups.to_table(schema, [columns[position]], use_threads=False)[0]


def _open_dataset(source: Any) -> Any:
    """Its paths are absolute, since a worker may be in another folder."""
    if not isinstance(source, str | os.PathLike):
        dataset = pyarrow.dataset.dataset([str(Path(each).absolute()) for each in source], format="parquet")
    elif Path(source).is_dir():
        dataset = pyarrow.dataset.dataset(Path(source).absolute(), format="parquet", partitioning="hive")
    else:
        paths = [source] if Path(source).exists() else glob.glob(os.fspath(source), recursive=True)  # noqa: PTH207
        dataset = _open_dataset(paths) if paths else None
    if dataset is None or not dataset.files:
        raise FileNotFoundError(f"There are no Parquet files at {source}.")
    return dataset


def natural_order(path: str) -> list[Any]:
    """A key that puts part-2 before part-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]
