"""Giving a model more levels of a category, so that resuming can learn them."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from stagewise.data.encodings import Categories
from stagewise.model.curves import Curves
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.bitsets import packed
from stagewise.runtime.jit import Array


def with_levels(model: Model, new_levels: Mapping[int, Sequence[str]]) -> Model:
    """The same function: each new level of the columns at these positions goes where a missing value does."""
    encodings = dict(model.schema.encodings)
    old_codes = {}  # for each level, its code so far, or -1 if it is new
    for position, levels in new_levels.items():
        old = encodings[position]
        assert isinstance(old, Categories)
        encodings[position] = new = dataclasses.replace(old, levels=tuple(sorted([*old.levels, *levels])))
        old_codes[position] = np.array([old.positions.get(level, -1) for level in new.levels])
    terms: Forest | Curves
    if isinstance(model.terms, Forest):
        terms = _widened_sets(model.terms, model.level_counts(), old_codes)
    else:
        assert isinstance(model.terms, Curves)
        terms = _widened_bases(model.terms, old_codes)
    schema = dataclasses.replace(model.schema, encodings=encodings)
    return dataclasses.replace(model, schema=schema, terms=terms)


def _widened_sets(forest: Forest, level_counts: Array, old_codes: Mapping[int, Array]) -> Forest:
    sets = [np.empty(0, np.uint32)]
    for node, goes_right in forest.goes_right(level_counts):
        codes = old_codes.get(int(forest.nodes["column"][node]))
        if codes is not None:
            goes_right = goes_right[np.append(0, codes + 1)]
        sets.append(packed(goes_right))
    return dataclasses.replace(forest, right_sets=np.concatenate(sets))


def _widened_bases(curves: Curves, old_codes: Mapping[int, Array]) -> Curves:
    terms = []
    for term in curves.terms:
        codes = old_codes.get(curves.bases[term.basis].column)
        if codes is not None:
            # The intercept comes first, and the coefficient of a missing value last.
            places = [0, *np.where(codes < 0, -1, codes + 1), -1]
            term = term._replace(coefficients=term.coefficients[places])
        terms.append(term)
    bases = [
        dataclasses.replace(basis, knots=[0, len(old_codes[basis.column]) - 1])
        if basis.column in old_codes
        else basis
        for basis in curves.bases
    ]
    return Curves(bases, terms)
