"""`stagewise.read_table`."""

import os
import re
from collections.abc import Sequence

import pyarrow as pa

from stagewise.files.cells import as_codes, infer
from stagewise.files.formats import read_batches
from stagewise.files.libsvm import with_dense_features
from stagewise.files.reading import Options, Purpose
from stagewise.runtime.warning import warn_caller

_FLAG = re.compile(r"(?<= )--([a-z]+(?:-[a-z]+)*)(?: (\d+|%[^\s,]*\w|'[^']*'))?")
_SWITCHES = ("no_quotes", "no_header", "decimal_comma", "decimal_point")


def read_table(
    path: str | os.PathLike[str],
    *,
    categorical: Sequence[str] = (),
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    no_quotes: bool = False,
    sheet: str | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    no_header: bool = False,
    decimal_comma: bool = False,
    decimal_point: bool = False,
    date_format: str | None = None,
    first_index: int | None = None,
) -> pa.Table:
    """Read CSV, Parquet, Excel, JSON Lines, ARFF or LIBSVM as an Arrow table.

    `path` may be a URI that Arrow knows, such as `s3://bucket/sales.csv`, or `-` for standard input.
    Layout, encoding and types are found from the file. Where it is ambiguous, a ValueError names the argument
    that settles it. A guessed encoding, and any content that is left out, gives a warning.
    The columns in `categorical` are kept as the file spells them.
    """
    settings = {name: value for name, value in locals().items() if name not in ("path", "categorical")}
    try:
        categorical = [categorical] if isinstance(categorical, str) else list(categorical)
        [file] = read_batches(path, Options(**settings), Purpose(text_columns=categorical))
        file = with_dense_features(file)
        codes = set(map(file.find, categorical))
        columns = {
            name: as_codes(file, name).dictionary_encode() if name in codes else infer(file, name)
            for name in file.without_index(codes)
        }
    except ValueError as error:
        raise ValueError(_in_python(str(error))) from error.__cause__
    for subject, message in file.reading.messages.items():
        if subject in file.reading.warning_subjects:
            warn_caller(f"{file.path}: {_in_python(message)}")
    return pa.table(columns)


def _in_python(message: str) -> str:
    """With the command's flags spelt as arguments."""

    def argument(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        value = flag[2]
        if value is None:
            return f"{name}=True" if name in _SWITCHES else f"{name}=..."
        if name == "categorical":
            return f"{name}=[{value}]"
        return f"{name}={value if value.isdigit() else repr(value)}"

    return _FLAG.sub(argument, f" {message}")[1:]
