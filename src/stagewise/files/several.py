"""Several files as one table: those that a glob matches, or a folder of Parquet files."""

import dataclasses
import glob
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from stagewise.cluster.access import joined
from stagewise.cluster.parquet import natural_order, scan_parquet
from stagewise.files.formats import read_batches
from stagewise.files.reading import DataFile, Options, Reading


def matching(patterns: Sequence[Path]) -> list[Path]:
    """Each path, or if there is none of that name and it has wildcards, what it matches."""
    paths = []
    for pattern in patterns:
        if pattern.exists() or not glob.has_magic(str(pattern)):
            paths.append(pattern)
        elif found := glob.glob(str(pattern), recursive=True):  # noqa: PTH207 (it may be absolute)
            paths += [path for path in map(Path, sorted(found, key=natural_order)) if not path.is_dir()]
        else:
            raise ValueError(f"No file matches {pattern}.")
    return paths


def described(paths: Sequence[Path]) -> str:
    return str(paths[0]) + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


def read_several(
    paths: Sequence[Path], options: Options, cells: int | None, in_training: Mapping[str, Any] | None
) -> Iterator[DataFile]:
    """As `read_batches`. With no limit on the cells, all the files make one batch."""
    batches = _each_batch(paths, options, cells, in_training)
    return batches if cells else iter([_joined(list(batches), described(paths))])


def _each_batch(
    paths: Sequence[Path], options: Options, cells: int | None, in_training: Mapping[str, Any] | None
) -> Iterator[DataFile]:
    earlier: Reading | None = None
    for path in paths:
        for file in (
            _read_folder(path, options) if path.is_dir() else read_batches(path, options, cells, in_training)
        ):
            if earlier is not None and earlier is not file.reading:  # the last reading speaks for all
                for remark in earlier.new_remarks():
                    file.reading.remark(remark, remark)
            earlier = file.reading
            yield file


def _read_folder(folder: Path, options: Options) -> Iterator[DataFile]:
    reading, before = Reading(str(folder), options, {}), 0
    for batch in scan_parquet(folder).batches():
        table = joined([batch])
        yield DataFile(reading, _columns_of(table), batch.rows, is_text=False, rows_before=before)
        before += batch.rows


def _joined(files: list[DataFile], name: str) -> DataFile:
    """Text is joined as it is, so that a column gets its type once, from all of it."""
    first, last = files[0], files[-1]
    if len(files) == 1:
        return first
    for file in files:
        if file.matrix is not None:
            raise ValueError(f"{file.path} is in LIBSVM format, which is read one file at a time. Join them.")
        if odd := file.columns.keys() ^ first.columns.keys():
            raise ValueError(f"Only one of {first.path} and {file.path} has the column {min(odd)!r}.")
        if file.is_text != first.is_text:
            raise ValueError(f"{first.path} and {file.path} are in different formats.")
    try:
        table = pa.concat_tables([pa.table(file.columns) for file in files], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"{name} disagree on a column's type: {error}") from error
    last.reading.name = name
    return dataclasses.replace(last, columns=_columns_of(table), rows=len(table), rows_before=0)


def _columns_of(table: Any) -> dict[str, Any]:
    return {name: table[name].combine_chunks() for name in table.column_names}
