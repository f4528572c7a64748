"""A model's scores, divided into a base and a part for each of the caller's columns."""

from typing import Any

import numpy as np

from stagewise.data.design import column_of
from stagewise.explain.paths import BLOCK, in_blocks, mean_scores, trace_paths
from stagewise.explain.regimes import forests_by_regime
from stagewise.explain.sharing import Sharing
from stagewise.explain.treeshap import credits_of, shapley_rules, visits_per_row
from stagewise.model.curves import Curves
from stagewise.model.derived import extended
from stagewise.model.foreign import Foreign
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team, thread_count

_WORK_PER_THREAD, _CREDITS_AT_ONCE = 2**19, 2**21


def why_not_additive(model: Model) -> str | None:
    if model.median_weights is not None:
        return "AdaBoostRegressor predicts a weighted median of its learners, not their sum"
    if isinstance(model.terms, Foreign):
        return f"its learners are another library's {type(model.terms[0]).__name__} estimators"
    return None


def contributions(model: Model, encoded: Any, n_jobs: int | None) -> tuple[Array, Array]:
    """[row, column, output], and the base, [row, output]."""
    if reason := why_not_additive(model):
        raise ValueError(
            f"This model's score cannot be divided among its columns, because {reason}. "
            "partial_dependence and interactions work with any model."
        )
    values = np.zeros((encoded.shape[0], model.schema.width, len(model.start)))
    base = np.tile(model.start, (len(values), 1))
    if isinstance(model.terms, Curves):
        return values, base + _fill_from_curves(model.terms, encoded, values)
    assert isinstance(model.terms, Forest)
    if model.gating is None:
        return values, base + _fill_from_trees(model, model.terms, encoded, values, n_jobs)
    for rows, forest in forests_by_regime(model, encoded, n_jobs):
        parts = values[rows]
        base[rows] += _fill_from_trees(model, forest, encoded[rows], parts, n_jobs)
        values[rows] = parts
    return values, base


def _fill_from_curves(curves: Curves, encoded: Any, values: Array) -> Array:
    """The model is a sum of one function of each column, so each is its column's part."""
    base, encoded = np.zeros(values.shape[2]), curves.prepare(encoded)
    for (index, output), coefficients in curves.totals(range(len(curves))).items() if len(values) else ():
        basis = curves.bases[index]
        base[output] += coefficients[0]
        values[:, basis.column, output] += basis.evaluate(column_of(encoded, basis.column)) @ coefficients[1:]
    return base


def _fill_from_trees(model: Model, forest: Forest, encoded: Any, values: Array, n_jobs: int | None) -> Array:
    (rows, width, outputs), level_counts = values.shape, model.level_counts()
    paths = trace_paths(forest, level_counts, also=len(level_counts) if model.derived else 0)
    rules, own = shapley_rules(paths), paths.columns[paths.columns < width]
    useful = min(rows * visits_per_row(paths, outputs) // _WORK_PER_THREAD, -(-rows // BLOCK))
    with Team(thread_count(n_jobs, useful)) as team:
        sharing = Sharing.of(model.derived, paths, outputs, team) if model.derived else None
        step = team.threads * BLOCK
        step *= max(1, _CREDITS_AT_ONCE // (step * len(paths.columns) * outputs))
        for first in range(0, rows, step):
            table = model.schema.dense(
                extended(encoded[first : first + step], model.derived)[:, paths.columns]
            )
            credits = credits_of(paths, rules, in_blocks(table), outputs, team)[:, :, : len(table)]
            if sharing:
                sharing.hand_back(credits, table)
            values[first : first + step, own] = credits[: len(own)].transpose(2, 0, 1)
    return mean_scores(paths, outputs)
