"""A table as bins on the GPU. The layout is the CPU's, except that a row's tile is always four words."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from stagewise.cuda.block import threads_of
from stagewise.cuda.launch import device_kernel
from stagewise.cuda.memory import empty, fetch, matrix_on_device, to_device
from stagewise.data.binned import TILE_COLUMNS, bin_panels, take_entries
from stagewise.data.binning import Binning
from stagewise.data.matrix import dense
from stagewise.data.resident import is_on_gpu
from stagewise.runtime.jit import Array, Record, inline

TILE_WORDS = TILE_COLUMNS // 8
_VALUES_PER_UPLOAD = 2**26


class DeviceBinned(NamedTuple):
    by_column: Any
    by_row: Any  # [tile, row, word]: eight columns' bins to a word, the first in its lowest byte
    entry_starts: Any
    entries: Any

    def take(self, rows: Array) -> "DeviceBinned":
        panels = take_entries(fetch(self.entry_starts), fetch(self.entries), rows)
        taken = _allocate(len(self.by_column), len(rows), panels)
        _take_rows.over(len(rows), self, to_device(rows), taken)()
        return taken


def bin_on_device(binning: Binning, encoded: Any) -> DeviceBinned:
    """Bin a dense array, a CuPy array or a CSC matrix."""
    columns, rows = binning.byte_columns(), encoded.shape[0]
    binned = _allocate(len(columns), rows, bin_panels(binning, encoded))
    if scipy.sparse.issparse(encoded):
        encoded = encoded[:, columns["source"]].tocsr()
        columns["source"] = np.arange(len(columns))
    rulers = to_device(columns), to_device(binning.edges)
    step = rows if is_on_gpu(encoded) else max(1, _VALUES_PER_UPLOAD // max(1, encoded.shape[1]))
    for first in range(0, rows if len(columns) else 0, step):
        matrix = matrix_on_device(dense(encoded[first : first + step]))
        _bin_rows.over(len(matrix), matrix, first, *rulers, binned)()
    return binned


def _allocate(columns: int, rows: int, panels: tuple[Array, Array]) -> DeviceBinned:
    by_row = empty((-(-columns // TILE_COLUMNS), rows, TILE_WORDS), np.int64)
    return DeviceBinned(empty((columns, rows), np.uint8), by_row, *map(to_device, panels))


@inline
def _bin_of(value: float, column: Record, edges: Array) -> int:
    if value != value:
        return 0
    low, high = 0, column.bins - 2
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if edges[column.first_edge + middle] < value else (low, middle)
    return low + 1


@device_kernel(threads=256)
def _bin_rows(matrix: Array, first: int, columns: Array, edges: Array, binned: DeviceBinned) -> None:
    for row in threads_of(len(matrix)):
        for word in range(len(binned.by_row) * TILE_WORDS):
            bins = np.int64(0)
            for byte in range(8 * word, min(8 * word + 8, len(columns))):
                bin = _bin_of(matrix[row, columns[byte].source], columns[byte], edges)
                binned.by_column[byte, first + row] = bin
                bins |= np.int64(bin) << (8 * (byte & 7))
            binned.by_row[word // TILE_WORDS, first + row, word % TILE_WORDS] = bins


@device_kernel(threads=256)
def _take_rows(binned: DeviceBinned, rows: Array, taken: DeviceBinned) -> None:
    for row in threads_of(len(rows)):
        for byte in range(len(binned.by_column)):
            taken.by_column[byte, row] = binned.by_column[byte, rows[row]]
        for tile in range(len(binned.by_row)):
            for word in range(TILE_WORDS):
                taken.by_row[tile, row, word] = binned.by_row[tile, rows[row], word]
