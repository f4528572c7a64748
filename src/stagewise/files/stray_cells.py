"""Refusing an .xlsx sheet with a stray cell far from its table, before calamine loads it.

calamine takes 32 bytes for every cell between the first and the last, and shows the range only afterwards.
"""

import re
import zipfile
import zlib
from typing import IO, BinaryIO
from xml.etree import ElementTree

from stagewise.files.reading import Reading

_MAX_SPARSE_CELLS = 10**7
_MIN_FILLED_SHARE = 0.1
_CHUNK_BYTES = 2**20
_OVERLAP_BYTES = 256  # so that no cell is lost between chunks; to count a few twice does no harm
# To search is five times as fast as to parse the XML, which would take longer than calamine's whole reading.
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,7})"[^<>/]*><[^/]')


def refuse_stray_cell(stream: BinaryIO, sheet_name: str, reading: Reading) -> None:
    try:
        with zipfile.ZipFile(stream) as archive, archive.open(_sheet_path(archive, sheet_name)) as sheet:
            last_column, last_row, filled = _used_range(sheet)
    except (zipfile.BadZipFile, ElementTree.ParseError, KeyError, RuntimeError, EOFError, zlib.error):
        return  # another kind of workbook, or a damaged one, which calamine will report
    cells = _column_number(last_column) * last_row
    if cells > _MAX_SPARSE_CELLS and filled < _MIN_FILLED_SHARE * cells:
        raise ValueError(
            f"The sheet {sheet_name!r} of {reading.name} reaches to column {last_column} and row {last_row}, "
            f"but over {1 - _MIN_FILLED_SHARE:.0%} of those cells are empty. The limit for such a sheet is "
            f"{_MAX_SPARSE_CELLS:,} cells. Delete any stray cell far from the table, or name "
            "another sheet with --sheet."
        )


def _sheet_path(archive: zipfile.ZipFile, sheet_name: str) -> str:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind(".//{*}sheet")}
    attributes = {_local_name(key): value for key, value in sheets[sheet_name].items()}
    targets = {each.get("Id"): each.attrib["Target"] for each in relationships}
    return "xl/" + targets[attributes["id"]].removeprefix("/").removeprefix("xl/")


def _used_range(sheet: IO[bytes]) -> tuple[str, int, int]:
    """The last column and row that have a value, and the number of values. Nothing for a small sheet."""
    content = sheet.read(_CHUNK_BYTES)
    # A large dimension settles nothing, as it counts cells that have only a style. Some programs state none.
    corner = _DIMENSION.search(content)
    if corner and _column_number(corner[1].decode()) * int(corner[2]) <= _MAX_SPARSE_CELLS:
        return "", 0, 0
    columns: set[bytes] = set()
    last_row = 0
    filled = 0
    while content:
        references = _FILLED_CELL.findall(content)
        columns.update(column for column, _ in references)
        last_row = max(last_row, max((int(row) for _, row in references), default=0))
        filled += len(references)
        more = sheet.read(_CHUNK_BYTES)
        content = more and content[-_OVERLAP_BYTES:] + more
    return max(map(bytes.decode, columns), key=_column_number, default=""), last_row, filled


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _local_name(name: str) -> str:
    return name.rpartition("}")[2]
