"""Running a program over a matrix, a block of rows at a time.

A *sweep* applies a tree's splits to all the rows at once, with vector compares. Where a tree is too
large for that, or the rows too few, a *walk* takes each row the rest of the way down its own path.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix, value_at
from stagewise.data.rulers import bin_column, bin_of
from stagewise.model.program import Probes, Program
from stagewise.runtime.bitsets import contains
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import spread
from stagewise.runtime.vectors import (
    LANES,
    add_where_zero,
    aligned_bytes,
    lanes_of,
    load_lanes,
    shortfall_where,
    store_lanes,
)

_FEWEST_ROWS_TO_SWEEP = 16
_STEPS_PER_TURN = 2
_ROWS_PER_PROBING = 64  # so few that their cache lines last from one column to the next


class Scratch(NamedTuple):
    """Room for one block, for each thread."""

    bins: Array  # [number probe, row], flat; then a spare row, for a set's answers
    levels: Array  # [category probe, row], flat
    labels: Array
    places: Array  # the node that each row is at, then the rows still on their way
    sums: Array  # [output, row], flat


def new_scratch(probes: Probes, outputs: int, threads: int) -> Scratch:
    return Scratch(
        aligned_bytes(threads, LANES * (len(probes.number_columns) + 1)),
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
    for part in range(0, rows, _ROWS_PER_PROBING):
        for probe in range(len(probes.number_columns)):
            out = bins[probe * LANES + part : probe * LANES + min(rows, part + _ROWS_PER_PROBING)]
            bin_column(matrix, probes.number_columns[probe], first + part, probes.rulers, probe, out)
    for probe in range(len(probes.category_columns)):
        for row in range(rows):
            position = (first + row) * matrix.row_step + probes.category_columns[probe] * matrix.column_step
            levels[probe * LANES + row] = _level_code(value_at(matrix.singles, matrix.doubles, position))


@inline
def _probe_sparse(matrix: Matrix, first: int, rows: int, probes: Probes, bins: Array, levels: Array) -> None:
    numbers = len(probes.number_columns)
    for probe in range(numbers):
        absent_bin = bin_of(probes.rulers.doubles, probes.rulers.starts[probe], probes.absent)
        for position in span(probe * LANES, probe * LANES + rows):
            bins[position] = absent_bin
    for position in span(0, len(levels)):
        levels[position] = _level_code(probes.absent)
    for row in range(rows):
        for entry in span(matrix.row_starts[first + row], matrix.row_starts[first + row + 1]):
            column, value = matrix.columns[entry], value_at(matrix.singles, matrix.doubles, entry)
            probe = np.int64(probes.first_probe[column])  # type: ignore[assignment]
            if probe >= numbers:
                levels[(probe - numbers) * LANES + row] = _level_code(value)
            while 0 <= probe < numbers and probes.number_columns[probe] == column:
                bins[probe * LANES + row] = bin_of(probes.rulers.doubles, probes.rulers.starts[probe], value)
                probe += 1


@inline
def _test_levels(test: Record, right_sets: Array, levels: Array, out: Array) -> None:
    codes, start = levels[test.codes :], test.set_start
    if test.is_small_set:
        word = right_sets[start]
        for row in span(0, LANES):
            out[row] = np.uint32(word >> (codes[row] & 31)) & 1
    else:
        for row in span(0, LANES):
            out[row] = contains(right_sets, start, codes[row])


@inline
def _sweep(tests: Array, right_sets: Array, bins: Array, levels: Array, out: Array) -> None:
    """Label each row with the node that these splits take it to."""
    labels, shortfall = lanes_of(0), lanes_of(1)  # a row that falls short by nothing goes right
    for index in span(0, len(tests)):
        test, spare = tests[index], len(bins) - LANES
        if test.set_start >= 0:
            _test_levels(test, right_sets, levels, bins[spare:])
        codes = load_lanes(bins, test.codes if test.set_start < 0 else spare, test.shift)
        shortfall = shortfall_where(labels, test.label, codes, test.least, shortfall)
        if test.step:
            labels, shortfall = add_where_zero(labels, test.step, shortfall), lanes_of(1)
    store_lanes(out, 0, labels)


@inline
def _walk(tests: Array, right_sets: Array, bins: Array, levels: Array, rows: int, places: Array) -> None:
    """Take each row from its place to a leaf. The rows take turns, so that their loads overlap."""
    moving, count = places[LANES:], 0
    for row in span(0, rows):
        moving[np.uint64(count)] = row
        count += tests[places[row]].left != places[row]
    while count:
        still = 0
        for position in span(0, count):
            row = moving[position]
            place = np.uint64(places[row])
            for _ in range(_STEPS_PER_TURN):
                test = tests[place]
                if test.set_start < 0:
                    place = np.uint64(
                        test.left + (np.uint8(bins[test.codes + row] - test.shift) >= test.least)
                    )
                else:
                    place = np.uint64(
                        test.left + contains(right_sets, test.set_start, levels[test.codes + row])
                    )
            places[row], moving[np.uint64(still)] = place, row
            still += tests[place].left != place
        count = still


@inline
def _add_leaves(output: int, sums: Array, own: Array, values: Array, leaves: Array, vectors: Array) -> None:
    rows, outputs = own.shape
    if output >= 0:
        totals = sums[output * LANES :]
        for row in span(0, rows):
            totals[row] += values[leaves[row]]
        return
    for row in span(0, rows):
        totals, vector = own[row], vectors[int(values[leaves[row]]) * outputs :]
        for each in span(0, outputs):
            totals[each] += vector[each]


@inline
def _transpose(own: Array, sums: Array, into_sums: bool) -> None:
    for output in range(own.shape[1]):
        for row in range(len(own)):
            if into_sums:
                sums[output * LANES + row] = own[row, output]
            else:
                own[row, output] = sums[output * LANES + row]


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
    rows = min(LANES, stop_row - first)
    bins, levels, sums = scratch.bins[thread], scratch.levels[thread], scratch.sums[thread]
    labels, places = scratch.labels[thread], scratch.places[thread]
    if len(matrix.row_starts):
        _probe_sparse(matrix, first, rows, probes, bins, levels)
    else:
        _probe_dense(matrix, first, rows, probes, bins, levels)
    # A tree for one output adds to `sums`, by output; a tree for all adds to `own`, by row.
    own, is_in_sums = out[first : first + rows], False
    for tree in range(first_tree, stop_tree):
        start, stop, table = (
            program.tree_starts[tree],
            program.tree_starts[tree + 1],
            program.table_starts[tree],
        )
        output = program.tree_outputs[tree]
        if is_in_sums != (output >= 0):
            is_in_sums = output >= 0
            _transpose(own, sums, is_in_sums)
        swept = program.swept_splits[tree] if rows >= _FEWEST_ROWS_TO_SWEEP else 0
        _sweep(program.sweep_tests[start : start + swept], program.right_sets, bins, levels, labels)
        if 2 * swept + 1 == stop - start:
            _add_leaves(output, sums, own, program.table_values[table:], labels, program.vectors)
        else:
            for row in span(0, rows):
                places[row] = program.table_nodes[np.uint64(table + labels[row])] if swept else 0
            _walk(program.tests[start:], program.right_sets, bins, levels, rows, places)
            _add_leaves(output, sums, own, program.values[start:], places, program.vectors)
    if is_in_sums:
        _transpose(own, sums, False)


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
    """Add trees' values to rows of `out`. The extent is (first row, stop row, first tree, stop tree)."""
    spread(
        board,
        -((extent[0] - extent[1]) // LANES),
        _score_block,
        (matrix, probes, program, extent, scratch, out),
    )
