"""Running a program over a matrix, a block of rows at a time.

A *sweep* applies every split of a tree to all the rows at once, with vector compares. A *walk*
takes each row down its own path, and suits large trees and few rows. Both give the same bits.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix, value_at
from stagewise.data.rulers import bin_column, bin_of
from stagewise.model.program import Probes, Program
from stagewise.runtime.bitsets import contains
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.team import spread
from stagewise.runtime.vectors import LANES, load_lanes, relabel, store_lanes, zero_lanes

_FEWEST_ROWS_TO_SWEEP = 12


class Scratch(NamedTuple):
    """Room for one block, for each thread."""

    bins: Array  # [number probe, row], flat
    levels: Array  # [category probe, row], flat
    labels: Array
    places: Array  # the node that each row is at, then the rows still on their way
    sums: Array  # [output, row], flat


def new_scratch(probes: Probes, outputs: int, threads: int) -> Scratch:
    return Scratch(
        np.empty((threads, LANES * len(probes.number_columns)), np.uint8),
        np.zeros((threads, LANES * len(probes.category_columns)), np.uint32),
        np.empty((threads, LANES), np.uint8),
        np.empty((threads, 2 * LANES), np.uint32),
        np.empty((threads, outputs * LANES)),
    )


@inline
def _level_code(value: float) -> int:
    return int(value) + 1 if value == value else 0


@inline
def _probe_dense(matrix: Matrix, first: int, rows: int, probes: Probes, bins: Array, levels: Array) -> None:
    for probe in range(len(probes.number_columns)):
        out = bins[probe * LANES : probe * LANES + rows]
        bin_column(
            matrix, probes.number_columns[probe], first, probes.rulers, probes.ruler_starts[probe], out
        )
    for probe in range(len(probes.category_columns)):
        for row in range(rows):
            position = (first + row) * matrix.row_step + probes.category_columns[probe] * matrix.column_step
            levels[probe * LANES + row] = _level_code(value_at(matrix.singles, matrix.doubles, position))


@inline
def _probe_sparse(matrix: Matrix, first: int, rows: int, probes: Probes, bins: Array, levels: Array) -> None:
    numbers = len(probes.number_columns)
    for probe in range(numbers):
        zero_bin = bin_of(probes.rulers, probes.ruler_starts[probe], 0.0)
        for position in span(probe * LANES, probe * LANES + rows):
            bins[position] = zero_bin
    for position in span(0, len(levels)):
        levels[position] = _level_code(0.0)
    for row in range(rows):
        for entry in span(matrix.row_starts[first + row], matrix.row_starts[first + row + 1]):
            column, value = matrix.columns[entry], value_at(matrix.singles, matrix.doubles, entry)
            probe = np.int64(probes.first_probe[column])  # type: ignore[assignment]
            if probe >= numbers:
                levels[(probe - numbers) * LANES + row] = _level_code(value)
            while 0 <= probe < numbers and probes.number_columns[probe] == column:
                bins[probe * LANES + row] = bin_of(probes.rulers, probes.ruler_starts[probe], value)
                probe += 1


@inline
def _sweep(tests: Array, right_sets: Array, bins: Array, levels: Array, out: Array) -> None:
    """Label each row with its leaf."""
    labels = zero_lanes()
    for index in span(0, len(tests)):
        test = tests[index]
        if test.set_start < 0:
            labels = relabel(
                labels, test.label, test.right_label, load_lanes(bins, test.codes, test.shift), test.limit
            )
            continue
        codes, start = levels[test.codes :], test.set_start
        if test.set_words == 1:
            word = right_sets[start]
            for row in span(0, LANES):
                out[row] = np.uint32(word >> (codes[row] & 31)) & 1
        else:
            for row in span(0, LANES):
                out[row] = contains(right_sets, start, codes[row])
        labels = relabel(labels, test.label, test.right_label, load_lanes(out, 0, 0), 0)
    store_lanes(out, 0, labels)


@inline
def _walk(tests: Array, right_sets: Array, bins: Array, levels: Array, rows: int, places: Array) -> None:
    """Find each row's leaf. The rows take a step in turn, so that their loads overlap."""
    moving = places[LANES:]
    for row in span(0, rows):
        places[row], moving[row] = 0, row
    count = rows if tests[0].left else 0
    while count:
        still = 0
        for position in span(0, count):
            row = moving[position]
            test = tests[places[row]]
            if test.set_start < 0:
                right = np.int64(np.uint8(bins[test.codes + row] - test.shift) > test.limit)
            else:
                right = contains(right_sets, test.set_start, levels[test.codes + row])  # type: ignore[assignment]
            places[row], moving[np.uint64(still)] = test.left + right, row
            still += tests[places[row]].left != 0
        count = still


@inline
def _score_block(
    block: int,
    thread: int,
    matrix: Matrix,
    probes: Probes,
    program: Program,
    extent: tuple[int, int, int, int],
    scratch: Scratch,
    out: Array,
) -> None:
    first_row, stop_row, first_tree, stop_tree = extent
    first = first_row + block * LANES
    rows, outputs = min(LANES, stop_row - first), out.shape[1]
    bins, levels, sums = scratch.bins[thread], scratch.levels[thread], scratch.sums[thread]
    labels, places = scratch.labels[thread], scratch.places[thread]
    if len(matrix.row_starts):
        _probe_sparse(matrix, first, rows, probes, bins, levels)
    else:
        _probe_dense(matrix, first, rows, probes, bins, levels)
    for output in range(outputs):
        for row in range(rows):
            sums[output * LANES + row] = out[first + row, output]

    for tree in range(first_tree, stop_tree):
        start, stop = program.tree_starts[tree], program.tree_starts[tree + 1]
        totals = sums[program.tree_outputs[tree] * LANES :]
        if program.is_swept[tree] and rows >= _FEWEST_ROWS_TO_SWEEP:
            _sweep(program.sweep_tests[start : (start + stop) >> 1], program.right_sets, bins, levels, labels)
            values = program.sweep_values[start:]
            for row in span(0, rows):
                totals[row] += values[labels[row]]
        else:
            _walk(program.tests[start:], program.right_sets, bins, levels, rows, places)
            values = program.values[start:]
            for row in span(0, rows):
                totals[row] += values[places[row]]

    for output in range(outputs):
        for row in range(rows):
            out[first + row, output] = sums[output * LANES + row]


@kernel
def add_trees(
    board: Array,
    matrix: Matrix,
    probes: Probes,
    program: Program,
    extent: tuple[int, int, int, int],
    scratch: Scratch,
    out: Array,
) -> None:
    """Add some trees' values to some rows of `out`. The extent is (first row, stop row, first tree, stop tree)."""
    spread(
        board,
        -((extent[0] - extent[1]) // LANES),
        _score_block,
        (matrix, probes, program, extent, scratch, out),
    )
