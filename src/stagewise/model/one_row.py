"""Scoring one row, where the cost of a call matters as much as the trees.

Every split, on a number or a category, tests one bit: that of its probe's code in its own set. The sets
of numbers are all windows on one run of zeros followed by ones. So a step has no branch, and the trees
take their steps in turn, which lets their loads overlap.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.data.rulers import bin_of
from stagewise.model.derived import Derived
from stagewise.model.deriving import derive, plan_deriving
from stagewise.model.forest import Forest
from stagewise.model.probing import level_code
from stagewise.model.program import lay_out_trees
from stagewise.model.votes import weighted_median
from stagewise.runtime.jit import Array, inline, kernel, span, unchecked
from stagewise.runtime.team import Team
from stagewise.runtime.vectors import LANES

_FORK = np.dtype(
    [
        ("set_start", np.uint64),  # in bits
        ("left", np.uint32),  # among all trees' nodes; a leaf leads to itself
        ("code", np.uint32),  # which of the row's codes it tests
    ]
)
_BINS = 256
_ZEROS_THEN_ONES = np.repeat(np.array([0, 2**32 - 1], np.uint32), _BINS // 32)
_STEPS_PER_TURN = 3


class _Walks(NamedTuple):
    number_columns: Array
    ruler_starts: Array
    rulers: Array
    category_columns: Array
    forks: Array
    sets: Array
    roots: Array
    outputs: Array
    values: Array
    vectors: Array
    start: Array


class RowScorer:
    """Nothing in it changes after it is made, so any number of threads may use it at once."""

    def __init__(
        self,
        forest: Forest,
        level_counts: Array,
        derived: Sequence[Derived],
        start: Array,
        median_weights: Array | None,
    ) -> None:
        self.width, self._start, self._median_weights = len(level_counts), start, median_weights
        if median_weights is not None:  # each tree is then an output of its own
            forest, start = (
                dataclasses.replace(forest, tree_outputs=np.arange(len(forest))),
                np.zeros(len(forest)),
            )
        self._walks = walks = _lay_out_walks(forest, level_counts, start)
        self._shape = (1, len(start))
        self._room = 3 * len(forest) + 1 + 2 * len(walks.number_columns) + len(walks.category_columns)
        self._score = unchecked(_score_row, walks, np.empty(0), np.empty(0, np.uint32), np.empty((0, 0)))
        self._derive = None
        if derived:
            own_width = self.width - sum(each.width for each in derived)
            self._plan = (Team(1).board, plan_deriving(derived, own_width))
            self._derive = unchecked(derive, *self._plan, np.empty((0, 0)))

    def scores(self, values: Array) -> Array:
        """[1, output], from `width` contiguous doubles: an encoded row, then room for its derived columns."""
        if self._derive:
            self._derive(*self._plan, values.reshape(-1, 1))
        sums = np.zeros(self._shape)
        self._score(self._walks, values, np.empty(self._room, np.uint32), sums)
        return (
            sums
            if self._median_weights is None
            else weighted_median(sums, self._median_weights) + self._start
        )


def _lay_out_walks(forest: Forest, level_counts: Array, start: Array) -> _Walks:
    """The codes are: 0, for leaves; each number probe's, unshifted and shifted; each category probe's."""
    probes, trees = lay_out_trees(forest, level_counts)
    tests, roots, forks = trees.tests, trees.starts[:-1], np.empty(len(trees.tests), _FORK)
    is_set, probe = tests["set_start"] >= 0, tests["codes"] // LANES
    forks["set_start"] = np.where(is_set, 2 * _BINS + 32 * tests["set_start"], _BINS - tests["least"])
    forks["left"] = tests["left"] + np.repeat(roots, np.diff(trees.starts))
    code = 1 + np.where(is_set, 2 * len(probes.number_columns) + probe, 2 * probe + tests["shift"])
    forks["code"] = np.where(forest.nodes["left"] > 0, code, 0)
    return _Walks(
        probes.number_columns,
        probes.rulers.starts,
        probes.rulers.doubles,
        probes.category_columns,
        forks,
        np.concatenate([_ZEROS_THEN_ONES, trees.right_sets]),
        roots.astype(np.uint32),
        trees.outputs,
        trees.values,
        trees.vectors,
        np.array(start, float),
    )


@inline
def _probe(walks: _Walks, values: Array, codes: Array) -> None:
    codes[0], numbers = 0, len(walks.number_columns)
    for probe in range(numbers):
        code = bin_of(walks.rulers, walks.ruler_starts[probe], values[np.uint64(walks.number_columns[probe])])
        codes[1 + 2 * probe], codes[2 + 2 * probe] = code, np.uint8(code - 1)
    for probe in range(len(walks.category_columns)):
        codes[1 + 2 * numbers + probe] = level_code(values[walks.category_columns[probe]])


@inline
def _walk(walks: _Walks, codes: Array, leaves: Array, moving: Array, places: Array) -> None:
    """`moving` lists the trees that are not yet at a leaf, and `places` the nodes that those are at."""
    forks, sets, count = walks.forks, walks.sets, len(walks.roots)
    for tree in span(0, count):
        moving[tree], places[tree] = tree, walks.roots[tree]
    while count:
        for _ in range(_STEPS_PER_TURN):
            for position in span(0, count):
                fork = forks[places[position]]
                bit = fork.set_start + codes[fork.code]
                places[position] = fork.left + ((sets[bit >> np.uint64(5)] >> (bit & np.uint64(31))) & 1)
        still = 0
        for position in span(0, count):
            tree, place = moving[position], places[position]
            leaves[tree], moving[np.uint64(still)], places[np.uint64(still)] = place, tree, place
            still += forks[place].left != place
        count = still


@inline
def _add_leaves(walks: _Walks, leaves: Array, sums: Array) -> None:
    if len(sums) == 1 and len(walks.vectors) == 0:
        total = 0.0  # in a register, each addition waits half as long for the last
        for tree in span(0, len(leaves)):
            total += walks.values[leaves[tree]]
        sums[0] = total
        return
    for tree in span(0, len(leaves)):
        value, output = walks.values[leaves[tree]], walks.outputs[tree]
        if output >= 0:
            sums[np.uint64(output)] += value
        else:
            vector = walks.vectors[int(value) * len(sums) :]
            for each in span(0, len(sums)):
                sums[each] += vector[each]


@kernel
def _score_row(walks: _Walks, values: Array, room: Array, out: Array) -> None:
    trees, sums = len(walks.roots), out[0]
    leaves, codes = room[:trees], room[3 * trees :]
    _probe(walks, values, codes)
    _walk(walks, codes, leaves, room[trees:], room[2 * trees :])
    _add_leaves(walks, leaves, sums)
    for each in span(0, len(sums)):
        sums[each] += walks.start[each]
