"""Excel and OpenDocument workbooks, through calamine."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import python_calamine as calamine

from stagewise.data.schema import suggestion
from stagewise.files.blocks import Block
from stagewise.files.grid import find_table
from stagewise.files.objects import column_of, is_whole
from stagewise.files.reading import DataFile, Reading, named_columns
from stagewise.files.stray_cells import refuse_stray_cell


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
        refuse_stray_cell(stream, name, reading)
        return book.get_sheet_by_name(name, load_merged_cells=False)

    if (wanted := reading.options.sheet) is not None:
        if wanted not in book.sheet_names:
            hint = suggestion(str(wanted), book.sheet_names) or f" It has {_listed(book.sheet_names)}."
            raise ValueError(f"{reading.name} has no sheet named {wanted!r}.{hint}")
        return load(wanted)
    sheets = [
        sheet
        for each in book.sheets_metadata
        if (each.typ, each.visible) == (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        and (sheet := load(each.name)).height
    ]
    if not sheets:
        raise ValueError(f"{reading.name} is empty.")
    chosen = next((sheet for sheet in sheets if min(sheet.height, sheet.width) > 1), sheets[0])
    if others := [sheet.name for sheet in sheets if sheet is not chosen]:
        reading.doubt("sheet", f"Read the sheet {chosen.name!r}, not {_listed(others)}; --sheet overrides.")
    return chosen


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _plain(cell: Any) -> Any:
    """An error as the text that a CSV would have, and a year in a header as 2024, not 2024.0."""
    if isinstance(cell, float):
        return int(cell) if is_whole(cell) else cell
    return cell.value if isinstance(cell, calamine.CellError) else cell
