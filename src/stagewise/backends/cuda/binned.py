"""A table as bins on the GPU. Besides the CPU's arrays, it has them by row, in tiles of 32 features."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from stagewise.backends.cuda.block import threads_of
from stagewise.backends.cuda.launch import device_kernel
from stagewise.backends.cuda.memory import DeviceArray, empty, fetch, matrix_on_device, to_device
from stagewise.data.binned import bin_sparse_groups, take_entries
from stagewise.data.binning import Binning
from stagewise.data.matrix import EncodedTable, dense, is_on_gpu
from stagewise.runtime.jit import Array, Record, inline

TILE_FEATURES = 32
TILE_WORDS = TILE_FEATURES // 8
_VALUES_PER_UPLOAD = 2**26


class DeviceBinned(NamedTuple):
    by_feature: DeviceArray
    by_row: DeviceArray  # [tile, row, word]: eight features' bins to a word, the first in its lowest byte
    entry_starts: DeviceArray
    entries: DeviceArray

    def take(self, rows: Array) -> "DeviceBinned":
        sparse_groups = take_entries(fetch(self.entry_starts), fetch(self.entries), rows)
        taken = _allocate(len(self.by_feature), len(rows), sparse_groups)
        _take_rows.over(len(rows), self, to_device(rows), taken)()
        return taken


def bin_on_device(binning: Binning, X: EncodedTable) -> DeviceBinned:
    """Bin a dense array, a CuPy array or a CSC matrix."""
    features = binning.dense_features()
    rows = X.shape[0]
    binned = _allocate(len(features), rows, bin_sparse_groups(binning, X))
    if scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X[:, features["column"]])
        features["column"] = np.arange(len(features))
    thresholds = to_device(features), to_device(binning.edges)
    step = rows if is_on_gpu(X) else max(1, _VALUES_PER_UPLOAD // max(1, X.shape[1]))
    for first in range(0, rows if len(features) else 0, step):
        matrix = matrix_on_device(dense(X[first : first + step], binning.params.absent))
        _bin_rows.over(len(matrix), matrix, first, *thresholds, binned)()
    return binned


def _allocate(features: int, rows: int, sparse_groups: tuple[Array, Array]) -> DeviceBinned:
    by_row = empty((-(-features // TILE_FEATURES), rows, TILE_WORDS), np.int64)
    return DeviceBinned(empty((features, rows), np.uint8), by_row, *map(to_device, sparse_groups))


@inline
def _bin_of(value: float, feature: Record, edges: Array) -> int:
    if value != value:  # missing
        return 0
    low = 0
    high = feature.bins - 2
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if edges[feature.first_edge + middle] < value else (low, middle)
    return low + 1


@device_kernel(threads=256)
def _bin_rows(matrix: Array, first: int, features: Array, edges: Array, binned: DeviceBinned) -> None:
    for row in threads_of(len(matrix)):
        for word in range(len(binned.by_row) * TILE_WORDS):
            bins = np.int64(0)
            for byte in range(8 * word, min(8 * word + 8, len(features))):
                bin = _bin_of(matrix[row, features[byte].column], features[byte], edges)
                binned.by_feature[byte, first + row] = bin
                bins |= np.int64(bin) << (8 * (byte & 7))
            binned.by_row[word // TILE_WORDS, first + row, word % TILE_WORDS] = bins


@device_kernel(threads=256)
def _take_rows(binned: DeviceBinned, rows: Array, taken: DeviceBinned) -> None:
    for row in threads_of(len(rows)):
        for byte in range(len(binned.by_feature)):
            taken.by_feature[byte, row] = binned.by_feature[byte, rows[row]]
        for tile in range(len(binned.by_row)):
            for word in range(TILE_WORDS):
                taken.by_row[tile, row, word] = binned.by_row[tile, rows[row], word]
