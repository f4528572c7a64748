"""Excel and OpenDocument workbooks, through calamine."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import python_calamine as calamine

from stagewise.data.schema import suggestion
from stagewise.files.grid import Block, find_table
from stagewise.files.reading import DataFile, Reading, listed, named_columns
from stagewise.files.records import column_of, is_whole

_MAX_SPARSE_CELLS = 10**7
_MIN_FILLED_SHARE = 0.1
_CHUNK_BYTES = 2**20
_OVERLAP_BYTES = 256  # so that no cell is lost between chunks; to count a few twice does no harm
# To search is five times as fast as to parse the XML, which would take longer than calamine's whole reading.
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,7})"[^<>/]*><[^/]')


def read_sheet(stream: BinaryIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    """Always in one batch: the library holds a whole sheet in any case."""
    try:
        with calamine.CalamineWorkbook.from_filelike(stream) as book:
            block = _block_of(_chosen_sheet(book, stream, reading))
    except calamine.CalamineError as error:
        remedy = "If it is an archive, unpack it first."
        # calamine opens an .ods file by loading it, and then reports any fault as an unknown format.
        if "limit" in str(error) or reading.name.lower().endswith(".ods"):
            remedy = "If a stray cell far from the table takes a sheet past 100 million cells, delete it."
        raise ValueError(f"{reading.name} is not a readable workbook ({error}). {remedy}") from error
    names, blocks = find_table(iter([block[reading.options.skip_rows :]]), reading)
    [body] = blocks
    columns = [column_of(column.tolist()) for column in body.columns]
    yield DataFile(reading, named_columns(names, columns, reading), len(body))


def _block_of(sheet: Any) -> Block:
    """One stray cell can make a sheet of millions, so nothing is done for each cell of an empty row."""
    _, last_column = sheet.end or (0, 0)
    width = last_column + 1
    filled = {}
    for position, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        if row.count("") < len(row) and any(str(cell).strip() for cell in row):
            filled[position] = [_plain(cell) for cell in row]
    height = max(filled, default=0) + 1
    cells = np.full((height, width), "", object)
    is_empty = np.ones(height, bool)
    for position, row in filled.items():
        cells[position, width - len(row) :] = row  # the library leaves out empty columns on the left
        is_empty[position] = False
    return Block(list(cells.T), np.arange(1, height + 1), np.full(height, width), is_empty)


def _chosen_sheet(book: Any, stream: BinaryIO, reading: Reading) -> Any:
    def load(name: str) -> Any:
        _refuse_stray_cell(stream, name, reading)
        return book.get_sheet_by_name(name, load_merged_cells=False)

    if (wanted := reading.options.sheet) is not None:
        if wanted not in book.sheet_names:
            hint = suggestion(str(wanted), book.sheet_names) or f" It has {listed(book.sheet_names)}."
            raise ValueError(f"{reading.name} has no sheet named {wanted!r}.{hint}")
        return load(wanted)
    sheets = [
        sheet
        for info in book.sheets_metadata
        if (info.typ, info.visible) == (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        and (sheet := load(info.name)).height
    ]
    if not sheets:
        raise ValueError(f"{reading.name} is empty.")
    chosen = next((sheet for sheet in sheets if min(sheet.height, sheet.width) > 1), sheets[0])
    if others := [sheet.name for sheet in sheets if sheet is not chosen]:
        reading.warn("sheet", f"Read the sheet {chosen.name!r}, not {listed(others)}; --sheet overrides.")
    return chosen


def _plain(cell: Any) -> Any:
    """An error as the text that a CSV would have, and a year in a header as 2024, not 2024.0."""
    if isinstance(cell, float):
        return int(cell) if is_whole(cell) else cell
    return cell.value if isinstance(cell, calamine.CellError) else cell


def _refuse_stray_cell(stream: BinaryIO, sheet_name: str, reading: Reading) -> None:
    """calamine takes 32 bytes for every cell in a sheet's range, and shows the range only afterwards."""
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
    attributes = {key.rpartition("}")[2]: value for key, value in sheets[sheet_name].items()}
    targets = {link.get("Id"): link.attrib["Target"] for link in relationships}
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
