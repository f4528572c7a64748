"""The command's input and output files."""

import argparse
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagewise.files.reading import DataFile, Options, Purpose
from stagewise.files.several import matching, read_several
from stagewise.files.source import STANDARD_INPUT
from stagewise.runtime.locations import local_path


def read_data(arguments: argparse.Namespace, estimator: Any, purpose: Purpose) -> Iterator[DataFile]:
    """The data file in batches. What it leaves open is read as the estimator's training file was."""
    options = Options(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)})
    habits = estimator and (estimator._facts.roles or {}).get("habits")
    return read_several(matching(arguments.data), options, purpose, habits)


def read_file(arguments: argparse.Namespace, estimator: Any = None) -> DataFile:
    [file] = read_data(arguments, estimator, Purpose())
    return file


def print_remarks(file: DataFile, stream: Any = None) -> None:
    for remark in file.reading.new_remarks():
        print(remark, file=stream)


def check_output(output: Path, *patterns: str | Path) -> None:
    """Refuse, before any work, a path that cannot be written or would destroy an input."""
    locations = ["/dev/stdin" if each == STANDARD_INPUT else each for each in matching([*map(str, patterns)])]
    inputs = [path for path in map(local_path, locations) if path is not None]
    if output.is_dir():
        raise ValueError(f"The output {output} is a folder; give a file name.")
    if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
        raise ValueError(
            f"The output {output} is also an input, and would be destroyed. Choose another name."
        )
    if any(each.is_dir() and each.resolve() in output.resolve().parents for each in inputs):
        raise ValueError(f"The output {output} is in the input's folder, and would be read as part of it.")
    folder = output.resolve().parent
    if not output.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write {output}: {folder} is not a folder that can be written to.")
