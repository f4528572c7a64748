"""CSV and Parquet files as Arrow columns. A CSV's cells stay text here; `cells` gives them types."""

import collections
import dataclasses
import glob
import os
import re
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet

from stagewise.data.schema import suggestion

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_TITLE_HINT = " If there are lines above the header, pass --skip-rows."


@dataclasses.dataclass(frozen=True)
class DataFile:
    path: Path
    columns: dict[str, Any]
    rows: int
    is_text: bool
    remarks: list[str]  # on whatever was left out

    def find(self, name: str) -> str:
        """The name under which the file has a column. A CSV's names have lost their outer spaces."""
        found = name if name in self.columns else name.strip()
        if found not in self.columns:
            listed = ", ".join(map(repr, list(self.columns)[:8])) + ", ..." * (len(self.columns) > 8)
            hint = (
                suggestion(name, list(self.columns))
                or f" Its header has {listed}." + _TITLE_HINT * self.is_text
            )
            raise ValueError(f"{self.path} has no column named {name!r}.{hint}")
        return found


def read_file(path: Path, skip_rows: int) -> DataFile:
    if path.is_fifo():
        raise ValueError(f"{path} is a pipe, which cannot be read twice. Save the table as a file.")
    with path.open("rb") as file:
        magic = file.read(4)
    if not magic:
        raise ValueError(f"{path} is empty.")
    if magic[:2] in (b"\xff\xfe", b"\xfe\xff"):
        raise ValueError(f"{path} is UTF-16, not UTF-8. Save it as UTF-8 CSV.")
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path} is a spreadsheet or an archive. Save the table as CSV or Parquet.")
    is_text = magic != b"PAR1" and path.suffix != ".parquet"
    names, table = _read_csv(path, skip_rows) if is_text else _read_parquet(path)
    for name, count in collections.Counter(names).items():
        if name and count > 1:
            raise ValueError(f"{path} has {count} columns named {name!r}; column names must be unique.")
    columns, remarks = {}, []
    for position, (name, column) in enumerate(zip(names, table.columns, strict=True), start=1):
        if name and not _PANDAS_INDEX.fullmatch(name):
            columns[name] = column.combine_chunks()
        elif column.null_count < len(column):
            remarks.append(f"Left out column {position}, which has no name.")
    return DataFile(path, columns, table.num_rows, is_text, remarks)


def _read_parquet(path: Path) -> tuple[list[str], Any]:
    try:
        table = pyarrow.parquet.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
    return table.column_names, table


def _read_csv(path: Path, skip_rows: int) -> tuple[list[str], Any]:
    """DuckDB finds the separator leniently and then reads strictly, so that no row is dropped."""
    source = {"path": glob.escape(str(path.absolute())), "skip": skip_rows}
    rules = """$path, skip = $skip, header = false, quote = '"', escape = '"', comment = ''"""
    sniff = f"SELECT Delimiter, Columns FROM sniff_csv({rules}, ignore_errors = true, strict_mode = false)"
    as_found = "delim = $delim, columns = $columns, auto_detect = false, hive_partitioning = false"
    read = f"FROM read_csv({rules}, {as_found})"
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false; SET arrow_large_buffer_size = true")
            [(separator, found)] = database.execute(sniff, source).fetchall()
            layout = {"delim": separator, "columns": {column["name"]: "VARCHAR" for column in found}}
            table = database.sql(read, params=source | layout).to_arrow_table()
    except duckdb.Error as error:
        cause = re.split(r"Possible (?:fixes|Solution)|The search space|\n\s*file =", str(error))[0]
        cause = re.sub(r"Original Line: .*|^[^:]*: ", "", cause).strip()
        if "unicode" in cause.lower():
            raise ValueError(f"{path} is not UTF-8. Save it as UTF-8 CSV.") from error
        if "state machine" in cause:
            cause = "Its line endings are mixed, or it has a stray quote"
        raise ValueError(
            f"{path} is not a regular UTF-8 CSV file. {cause.rstrip('.')}.{_TITLE_HINT}"
        ) from error
    if table.num_rows == 0:
        raise ValueError(f"{path} is empty.")
    return [(column[0].as_py() or "").strip() for column in table.columns], table.slice(1)


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse, before any work, a path that cannot be written or would destroy an input."""
    if output.is_dir():
        raise ValueError(f"The output {output} is a folder; give a file name.")
    if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
        raise ValueError(
            f"The output {output} is also an input, and would be destroyed. Choose another name."
        )
    folder = output.resolve().parent
    if not output.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write {output}: {folder} is not a folder that can be written to.")
