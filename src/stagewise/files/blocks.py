"""A run of rows from a CSV file or a sheet, held by columns.

A block is the unit of parsing: a `TextBlock` becomes a `Block`. A batch (`DataFile`) is what a caller gets.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

Row = tuple[int, list[Any]]  # its line in the file, and its cells


@dataclasses.dataclass(frozen=True)
class Block:
    """The columns are Arrow or NumPy arrays. A row that is short has "" in the columns that it lacks."""

    columns: list[Any]
    lines: NDArray[np.int64]  # where each row starts in the file, from 1
    widths: NDArray[np.int64]  # each row's number of cells; a blank line has none
    is_empty: NDArray[np.bool_]  # the row has nothing but spaces

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Block":
        columns = [column[rows] for column in self.columns]
        return Block(columns, self.lines[rows], self.widths[rows], self.is_empty[rows])

    def take(self, rows: NDArray[np.intp]) -> "Block":
        columns = [column.take(rows) for column in self.columns]
        return Block(columns, self.lines[rows], self.widths[rows], self.is_empty[rows])

    def rows(self) -> list[Row]:
        """As Python objects, which is slow: it is for the few rows at either end of a table."""
        by_row = zip(*(np.asarray(column).tolist() for column in self.columns), strict=True)
        numbered = zip(self.lines.tolist(), self.widths.tolist(), by_row, strict=True)
        return [(line, list(cells[:width])) for line, width, cells in numbered]
