"""Refusing an .xlsx sheet with a stray cell far from its table, before calamine loads it.

calamine takes 32 bytes for every cell between the first and the last, and shows the range only afterwards.
"""

import re
import zipfile
from typing import IO, BinaryIO
from xml.etree import ElementTree

from stagewise.files.reading import Reading

_MAX_SPARSE_CELLS = 10**7
_MIN_FILLED_SHARE = 0.1
_REFERENCE = re.compile(r"([A-Z]{1,3})(\d{1,7})")


def refuse_stray_cell(stream: BinaryIO, sheet_name: str, reading: Reading) -> None:
    try:
        with zipfile.ZipFile(stream) as archive, archive.open(_sheet_path(archive, sheet_name)) as sheet:
            last_column, last_row, filled = _used_range(sheet)
    except (zipfile.BadZipFile, ElementTree.ParseError, KeyError, RuntimeError):
        return  # another kind of workbook, or a damaged one, which calamine will report
    cells = _column_number(last_column) * last_row
    if cells > _MAX_SPARSE_CELLS and filled < _MIN_FILLED_SHARE * cells:
        raise ValueError(
            f"The sheet {sheet_name!r} of {reading.name} reaches to column {last_column} and row {last_row}, "
            f"but only {filled:,} of those cells are filled. The limit for a sheet so empty is "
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
    columns = set()
    last_row = 0
    filled = 0
    for _, element in ElementTree.iterparse(sheet):
        if element.tag.endswith("dimension") and _is_small(element.get("ref", "")):
            break
        # The stated dimension cannot settle the opposite, as it counts cells that have only a style.
        if element.tag.endswith("row"):
            references = " ".join(cell.get("r", "") for cell in element if len(cell))
            for column, row in _REFERENCE.findall(references):
                columns.add(column)
                last_row = max(last_row, int(row))
                filled += 1
            element.clear()
    return max(columns, key=_column_number, default=""), last_row, filled


def _is_small(dimension: str) -> bool:
    """Some programs state A1 for any sheet, so only a range is believed."""
    corner = _REFERENCE.fullmatch(dimension.partition(":")[2])
    return corner is not None and _column_number(corner[1]) * int(corner[2]) <= _MAX_SPARSE_CELLS


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _local_name(name: str) -> str:
    return name.rpartition("}")[2]
