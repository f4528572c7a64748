"""Opening a file of any format, whole or in batches."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from stagewise.files.delimited import read_delimited
from stagewise.files.libsvm import read_libsvm
from stagewise.files.reading import DataFile, Options, Purpose, Reading
from stagewise.files.records import read_arff, read_json, read_parquet
from stagewise.files.sheets import read_sheet
from stagewise.files.source import STANDARD_INPUT, first_bytes, open_bytes, open_text
from stagewise.runtime.locations import without_secrets

_BINARY = {"parquet": read_parquet, "excel": read_sheet}
_TEXT = {"csv": read_delimited, "jsonl": read_json, "arff": read_arff, "libsvm": read_libsvm}
_MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
SUFFIXES = {
    **{f".{name}": name for name in ("csv", "parquet", "jsonl", "arff", "libsvm")},
    **{".tsv": "csv", ".xlsx": "excel", ".json": "jsonl", ".ndjson": "jsonl", ".svm": "libsvm"},
}
_FIRST_LINES = {
    "jsonl": r"\s*(\[\s*)?\{\s*[\"}]",
    "arff": r"(?i)(\s*%.*\n)*\s*@relation\s",
    "libsvm": r"(\s*(#.*|[-+.\d]+ *)\n)*\s*[-+.\de]+([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#|\n|$)",
}
_OPTIONS_OF = {
    "parquet": set(),
    "excel": {"sheet", "skip_rows", "skip_footer", "no_header"},
    "csv": {"separator", "no_quotes", "skip_rows", "skip_footer", "no_header"},
    "libsvm": {"first_index"},
}


def read_batches(
    path: str | os.PathLike[str],
    options: Options,
    purpose: Purpose,
    in_training: Mapping[str, Any] | None = None,
) -> Iterator[DataFile]:
    """At least one batch. `path` may be a URI, or `-` for standard input."""
    name = os.fspath(path)
    shown = "standard input" if name == STANDARD_INPUT else without_secrets(name)
    reading = Reading(shown, options, in_training or {}, purpose)
    cells = purpose.batch_cells
    suffixes = [each for each in Path(shown.lower()).suffixes if each not in (".gz", ".bz2", ".xz")]
    with open_bytes(name, reading) as stream:
        kind = options.format or _MAGIC.get(first_bytes(stream, 4)) or SUFFIXES.get("".join(suffixes[-1:]))
        if kind in _BINARY:
            _check_options(kind, reading)
            yield from _BINARY[kind](stream, reading, cells)
            return
        with open_text(stream, reading) as text:
            kind = kind or _format_by_first_lines(text)
            _check_options(kind, reading)
            yield from _TEXT[kind](text, reading, cells)


def _format_by_first_lines(text: TextIO) -> str:
    start = text.read(2**16)
    text.seek(0)
    start = start.rpartition(" ")[0] if len(start) == 2**16 else start  # not half an entry
    return next((kind for kind, pattern in _FIRST_LINES.items() if re.match(pattern, start)), "csv")


def _check_options(kind: str, reading: Reading) -> None:
    """An option about layout that is ignored would leave the user believing in rows that were not read."""
    for name in sorted(set().union(*_OPTIONS_OF.values()) - _OPTIONS_OF.get(kind, set())):
        if getattr(reading.options, name) is not getattr(Options(), name):
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} does not apply to {reading.name}, which is read as {kind}.")
