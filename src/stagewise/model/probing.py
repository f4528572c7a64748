"""From a block of rows to their probes' codes: [probe, row], flat."""

import numpy as np

from stagewise.data.matrix import Matrix, value_at
from stagewise.data.rulers import bin_column, bin_of
from stagewise.model.program import Probes
from stagewise.runtime.jit import Array, inline, span
from stagewise.runtime.vectors import LANES

_ROWS_PER_PROBING = 64  # so few that their cache lines last from one column to the next


@inline
def level_code(value: float) -> int:
    return int(value) + 1 if value == value else 0


@inline
def probe_dense(matrix: Matrix, first: int, rows: int, probes: Probes, bins: Array, levels: Array) -> None:
    for part in range(0, rows, _ROWS_PER_PROBING):
        for probe in range(len(probes.number_columns)):
            out = bins[probe * LANES + part : probe * LANES + min(rows, part + _ROWS_PER_PROBING)]
            bin_column(matrix, probes.number_columns[probe], first + part, probes.rulers, probe, out)
    for probe in range(len(probes.category_columns)):
        for row in range(rows):
            position = (first + row) * matrix.row_step + probes.category_columns[probe] * matrix.column_step
            levels[probe * LANES + row] = level_code(value_at(matrix.singles, matrix.doubles, position))


@inline
def _probe_entries(
    matrix: Matrix,
    values: Array,
    marks: Array,
    first: int,
    rows: int,
    probes: Probes,
    bins: Array,
    levels: Array,
) -> None:
    numbers, starts = len(probes.number_columns), probes.rulers.starts
    for row in range(rows):
        for entry in span(matrix.row_starts[first + row], matrix.row_starts[first + row + 1]):
            column, value = matrix.columns[entry], values[entry]
            probe = np.int64(probes.first_probe[np.uint64(column)])
            if probe >= numbers:
                levels[(probe - numbers) * LANES + row] = level_code(value)
            while 0 <= probe < numbers and probes.number_columns[probe] == column:
                bins[np.uint64(probe * LANES + row)] = bin_of(marks, starts[probe], value)
                probe += 1


@inline
def probe_sparse(matrix: Matrix, first: int, rows: int, probes: Probes, bins: Array, levels: Array) -> None:
    for probe in range(len(probes.number_columns)):
        absent_bin = bin_of(probes.rulers.doubles, probes.rulers.starts[probe], probes.absent)
        for position in span(probe * LANES, probe * LANES + rows):
            bins[position] = absent_bin
    for position in span(0, len(levels)):
        levels[position] = level_code(probes.absent)
    if len(matrix.singles):
        _probe_entries(matrix, matrix.singles, probes.rulers.singles, first, rows, probes, bins, levels)
    else:
        _probe_entries(matrix, matrix.doubles, probes.rulers.doubles, first, rows, probes, bins, levels)
