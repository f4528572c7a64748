"""Excel and OpenDocument workbooks, through calamine."""

import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

import python_calamine as calamine

from stagewise.data.schema import suggestion
from stagewise.files.grid import batches_of
from stagewise.files.objects import column_of
from stagewise.files.reading import DataFile, Reading


def read_sheet(stream: BinaryIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    """Always in one batch: the library holds a whole sheet in any case."""
    try:
        with calamine.CalamineWorkbook.from_filelike(stream) as book:
            rows = _chosen_sheet(book, reading).to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise ValueError(
            f"{reading.name} is not a readable workbook ({error}). If it is an archive, unpack it first."
        ) from error
    numbered = enumerate(([_plain(cell) for cell in row] for row in rows), start=1)
    return batches_of(itertools.islice(numbered, reading.options.skip_rows, None), reading, None, _to_columns)


def _chosen_sheet(book: Any, reading: Reading) -> Any:
    if (wanted := reading.options.sheet) is not None:
        if wanted not in book.sheet_names:
            hint = suggestion(str(wanted), book.sheet_names) or f" It has {_listed(book.sheet_names)}."
            raise ValueError(f"{reading.name} has no sheet named {wanted!r}.{hint}")
        return book.get_sheet_by_name(wanted, load_merged_cells=False)
    sheets = [
        sheet
        for each in book.sheets_metadata
        if (each.typ, each.visible) == (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        and (sheet := book.get_sheet_by_name(each.name, load_merged_cells=False)).height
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
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return cell.value if isinstance(cell, calamine.CellError) else cell


def _to_columns(rows: list[list[Any]], width: int) -> list[Any]:
    return [column_of([row[position] for row in rows]) for position in range(width)]
