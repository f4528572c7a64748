"""The command's input and output files."""

import argparse
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagewise import scan_parquet
from stagewise.dataset import is_large
from stagewise.files.formats import described, matching, read_several
from stagewise.files.reading import DataFile, Options, Purpose, Reading
from stagewise.files.source import STANDARD_INPUT
from stagewise.runtime.locations import is_folder, local_path, without_secrets


def read_data(arguments: argparse.Namespace, estimator: Any, purpose: Purpose) -> Iterator[DataFile]:
    """The data file in batches. What it leaves open is read as the estimator's training file was."""
    options = Options(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)})
    conventions = estimator and (estimator.model_.info.roles or {}).get("habits")
    return read_several(matching(arguments.data), options, purpose, conventions)


def read_file(arguments: argparse.Namespace, estimator: Any) -> DataFile:
    [file] = read_data(arguments, estimator, Purpose())
    return file


def print_messages(file: DataFile, stream: Any = None) -> None:
    for message in file.reading.new_messages():
        print(message, file=stream)


def check_output(output: Path, *patterns: str | Path) -> None:
    """Refuse, before any work, a path that cannot be written or would destroy an input."""
    locations = ["/dev/stdin" if path == STANDARD_INPUT else path for path in matching([*map(str, patterns)])]
    inputs = [path for path in map(local_path, locations) if path is not None]
    if output.is_dir():
        raise ValueError(f"The output {output} is a folder; give a file name.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(
            f"The output {output} is also an input, and would be destroyed. Choose another name."
        )
    if any(path.is_dir() and path.resolve() in output.resolve().parents for path in inputs):
        raise ValueError(f"The output {output} is in the input's folder, and would be read as part of it.")
    folder = output.resolve().parent
    if not output.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write {output}: {folder} is not a folder that can be written to.")


def scan_if_large(arguments: argparse.Namespace) -> DataFile | None:
    """The data, unread, if it is for a cluster, or is several Parquet files with millions of rows."""
    paths = matching(arguments.data)
    is_one_folder = len(paths) == 1 and is_folder(paths[0])
    have_suffix = all(without_secrets(path).endswith(".parquet") for path in paths)
    is_parquet = is_one_folder or arguments.format == "parquet" or have_suffix
    if arguments.scheduler and not is_parquet:
        raise ValueError("--scheduler needs Parquet files, which the workers read for themselves.")
    if not (arguments.scheduler or (is_parquet and (is_one_folder or len(paths) > 1))):
        return None
    table = scan_parquet(paths[0] if is_one_folder else paths, on_cluster=bool(arguments.scheduler))
    if not (arguments.scheduler or (arguments.method == "newton" and is_large(len(table)))):
        return None
    reading = Reading(described(paths), Options(), {})
    return DataFile(reading, dict.fromkeys(table.columns), len(table), partitions=table)
