"""Running trees over a matrix, a block of rows at a time.

Each distinct test is answered once for the block, as a bit for each row. A *sweep* then takes all the
rows down a tree at once, by operations on those bits. Where a tree is too large for that, or the rows too
few, a *walk* takes each row the rest of the way down its own path.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.matrix import Matrix
from stagewise.model.probing import probe_dense, probe_sparse
from stagewise.model.program import Probes, Trees
from stagewise.model.sweeps import LABELS, Sweeps
from stagewise.runtime.bitsets import contains
from stagewise.runtime.intrinsics import skip
from stagewise.runtime.jit import Array, Record, inline, kernel, span
from stagewise.runtime.team import spread
from stagewise.runtime.vectors import (
    LANES,
    WORD,
    WORDS,
    add_where,
    aligned_bytes,
    bits_at_least,
    bits_from,
    in_both,
    in_either,
    in_one,
    lanes_of,
    load_bits,
    store,
)

_FEWEST_ROWS_TO_SWEEP = 12
_STEPS_PER_TURN = 2
_TOGETHER = 8  # trees whose leaves are added in one pass over the sums


class Tour(NamedTuple):
    """Some of the trees."""

    trees: Array  # in the order in which to add them
    questions: Array  # that their sweeps ask


class Scratch(NamedTuple):
    """Room for one block, for each thread."""

    bins: Array  # [number probe, row], flat; then a spare row, for a set's answers
    levels: Array  # [category probe, row], flat
    answers: Array  # [question]: the bits of the rows that go right
    reach: Array  # [label]: the bits of its rows; then [batch]: of those that went right
    labels: Array  # [tree, row], flat; then each batch's step
    tables: Array  # [tree, label], flat
    places: Array  # the node that each row is at, then the rows still on their way
    sums: Array  # [output, row], flat


def new_scratch(probes: Probes, sweeps: Sweeps, outputs: int, threads: int) -> Scratch:
    return Scratch(
        aligned_bytes(threads, LANES * (len(probes.number_columns) + 1)),
        np.zeros((threads, LANES * len(probes.category_columns)), np.uint32),
        aligned_bytes(threads, LANES // 8 * (len(sweeps.questions) + 1)).view(np.uint64),
        aligned_bytes(threads, LANES // 8 * 2 * LABELS).view(np.uint64),
        aligned_bytes(threads, LANES * _TOGETHER + LABELS),
        np.empty((threads, _TOGETHER * LABELS)),
        np.empty((threads, 2 * LANES), np.uint32),
        np.zeros((threads, outputs * LANES)),
    )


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
def _answer(asked: Array, tests: Array, right_sets: Array, bins: Array, levels: Array, out: Array) -> None:
    for index in span(0, len(asked)):
        question = asked[index]
        test, spare = tests[question], len(bins) - LANES
        if test.set_start >= 0:
            _test_levels(test, right_sets, levels, bins[spare:])
        codes, shift, least = test.codes if test.set_start < 0 else spare, test.shift, test.least
        for word in range(WORDS):
            out[np.uint64(question * WORDS + word)] = bits_at_least(bins, codes + word * WORD, shift, least)


@inline
def _sweep(splits: Array, answers: Array, reach: Array, steps: Array, out: Array) -> None:
    """Label each row with the node that these splits take it to."""
    store(reach, 0, bits_from(-1))
    went_right, batches = bits_from(0), 0
    for index in span(0, len(splits)):
        split = splits[index]
        left_start, right_start, step = split.label * WORDS, split.right_label * WORDS, split.step
        here = load_bits(reach, left_start)
        right = in_both(here, load_bits(answers, split.question * WORDS))
        store(reach, left_start, in_one(here, right))
        store(reach, right_start, right)
        went_right = in_either(went_right, right)
        if step:
            store(reach, (LABELS + batches) * WORDS, went_right)
            steps[np.uint64(batches)], went_right, batches = step, bits_from(0), batches + 1
    labels = lanes_of(0)
    for batch in range(batches):
        labels = add_where(reach, (LABELS + batch) * WORDS, labels, steps[np.uint64(batch)])
    store(out, 0, labels)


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
def _are_alike(trees: Array, outputs: Array, is_whole: Array) -> bool:
    """Whether the first few trees are swept whole, and add to one and the same output."""
    if len(trees) < _TOGETHER:
        return False
    for each in range(_TOGETHER):
        if not is_whole[trees[each]] or outputs[trees[each]] != max(0, outputs[trees[0]]):
            return False
    return True


@inline
def _add_together(
    trees: Array, sweeps: Sweeps, tables: Array, labels: Array, rows: int, totals: Array
) -> None:
    """Side by side, the tables need only one register. Four rows' sums are under way at once."""
    for each in range(_TOGETHER):
        table, values = tables[each * LABELS :], sweeps.table_values[sweeps.table_starts[trees[each]] :]
        for label in span(0, sweeps.table_starts[trees[each] + 1] - sweeps.table_starts[trees[each]]):
            table[label] = values[label]
    for row in range(0, rows, 4):
        own, sums = skip(labels, row), skip(totals, row)
        a, b, c, d = sums[0], sums[1], sums[2], sums[3]
        for each in range(_TOGETHER):
            first, at = each * LABELS, each * LANES
            a, b = a + tables[first + own[at]], b + tables[first + own[at + 1]]
            c, d = c + tables[first + own[at + 2]], d + tables[first + own[at + 3]]
        sums[0], sums[1], sums[2], sums[3] = a, b, c, d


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
    extent: tuple[int, int],
    program: tuple[Probes, Trees, Sweeps],
    tour: Tour,
    scratch: Scratch,
    out: Array,
) -> None:
    (probes, trees, sweeps), first = program, extent[0] + block * LANES
    rows = min(LANES, extent[1] - first)
    bins, levels, sums = scratch.bins[thread], scratch.levels[thread], scratch.sums[thread]
    answers, reach = scratch.answers[thread], scratch.reach[thread]
    labels, places = scratch.labels[thread], scratch.places[thread]
    if len(matrix.row_starts):
        probe_sparse(matrix, first, rows, probes, bins, levels)
    else:
        probe_dense(matrix, first, rows, probes, bins, levels)
    is_sweeping = rows >= _FEWEST_ROWS_TO_SWEEP
    if is_sweeping:
        _answer(tour.questions, sweeps.questions, trees.right_sets, bins, levels, answers)
    # A tree for one output adds to `sums`, by output; a tree for all adds to `own`, by row.
    own, is_in_sums, waiting = out[first : first + rows], False, tour.trees
    while len(waiting):
        tree, count = waiting[0], 1
        if is_sweeping and _are_alike(waiting, trees.outputs, sweeps.is_whole):
            count = _TOGETHER
        output, start, table = trees.outputs[tree], trees.starts[tree], sweeps.table_starts[tree]
        if is_in_sums != (output >= 0):
            is_in_sums = output >= 0
            _transpose(own, sums, is_in_sums)
        for each in range(count if is_sweeping else 0):
            splits = sweeps.splits[sweeps.starts[waiting[each]] : sweeps.starts[waiting[each] + 1]]
            _sweep(splits, answers, reach, labels[_TOGETHER * LANES :], labels[each * LANES :])
        if count > 1:
            _add_together(waiting, sweeps, scratch.tables[thread], labels, rows, sums[output * LANES :])
        elif is_sweeping and sweeps.is_whole[tree]:
            _add_leaves(output, sums, own, sweeps.table_values[table:], labels, trees.vectors)
        else:
            for row in span(0, rows):
                places[row] = sweeps.table_nodes[np.uint64(table + labels[row])] if is_sweeping else 0
            _walk(trees.tests[start:], trees.right_sets, bins, levels, rows, places)
            _add_leaves(output, sums, own, trees.values[start:], places, trees.vectors)
        waiting = waiting[count:]
    if is_in_sums:
        _transpose(own, sums, False)


@kernel
def add_trees(
    board: Array,
    matrix: Matrix,
    extent: tuple[int, int],
    program: tuple[Probes, Trees, Sweeps],
    tour: Tour,
    scratch: Scratch,
    out: Array,
) -> None:
    """Add trees' values to the rows of `out` from `extent[0]` up to `extent[1]`."""
    blocks = -((extent[0] - extent[1]) // LANES)
    spread(board, blocks, _score_block, (matrix, extent, program, tour, scratch, out))
