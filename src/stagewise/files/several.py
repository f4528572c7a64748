"""Several files as one table: those that a glob matches, or a folder of Parquet files."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from stagewise.cluster.access import joined
from stagewise.cluster.parquet import scan_parquet
from stagewise.files.formats import read_batches
from stagewise.files.reading import DataFile, Options, Purpose, Reading
from stagewise.runtime.locations import expand, is_folder, without_secrets


def matching(patterns: Sequence[str]) -> list[str]:
    """Each path or URI, or the files that its wildcards match."""
    locations = []
    for pattern in patterns:
        if not (found := expand(pattern)):
            raise ValueError(f"No file matches {without_secrets(pattern)}.")
        locations += found
    return locations


def described(paths: Sequence[str]) -> str:
    return without_secrets(paths[0]) + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


def read_several(
    paths: Sequence[str], options: Options, purpose: Purpose, in_training: Mapping[str, Any] | None
) -> Iterator[DataFile]:
    """As `read_batches`. With no limit on the cells, all the files make one batch."""
    batches = _each_batch(paths, options, purpose, in_training)
    return batches if purpose.batch_cells else iter([_joined(list(batches), described(paths))])


def _each_batch(
    paths: Sequence[str], options: Options, purpose: Purpose, in_training: Mapping[str, Any] | None
) -> Iterator[DataFile]:
    earlier: Reading | None = None
    for path in paths:
        for file in (
            _read_folder(path, options)
            if is_folder(path)
            else read_batches(path, options, purpose, in_training)
        ):
            if earlier is not None and earlier is not file.reading:  # the last reading speaks for all
                for remark in earlier.new_remarks():
                    file.reading.remark(remark, remark)
            earlier = file.reading
            yield file


def _read_folder(folder: str, options: Options) -> Iterator[DataFile]:
    reading, before = Reading(without_secrets(folder), options, {}), 0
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
