"""SHAP values: a model's raw scores, divided into a base value and a part for each of the caller's columns.

A row is explained by the booster that serves it, and not by what it would get beyond a gate.

A derived feature's SHAP value goes back to the columns that it was worked out from. Each first gets its own
effect: how far its value, in place of a typical one, moves the model along the derived feature. So in
`a + b`, a high `a` gains and a low `b` loses. What is left is divided by the transform's `column_shares`.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.data.design import column_of
from stagewise.explain.nodes import boosters_reached, forest_of
from stagewise.explain.paths import BLOCK, Paths, in_blocks, mean_scores, trace_paths
from stagewise.explain.treeshap import main_effect_quadrature, shapley_quadrature, tree_shap, visits_per_row
from stagewise.features.base import Response
from stagewise.features.pipeline import with_outputs
from stagewise.model.curves import Curves
from stagewise.model.estimators import EstimatorTerms
from stagewise.model.forest import Forest
from stagewise.model.gates import subtree_roots
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool, thread_count

_WORK_PER_THREAD = 2**19
_VALUES_AT_ONCE = 2**21
_POINTS = 2 * BLOCK - 2  # with infinity and NaN, two blocks of rows


def why_not_additive(model: Model) -> str | None:
    if model.median_weights is not None:
        return "AdaBoostRegressor predicts a weighted median of its learners, not their sum"
    if isinstance(model.terms, EstimatorTerms):
        return f"its learners are another library's {type(model.terms[0]).__name__} estimators"
    return None


def shap_values(model: Model, encoded: Any, n_jobs: int | None) -> tuple[Array, Array]:
    """[row, column, output], and the base, [row, output]."""
    if reason := why_not_additive(model):
        raise ValueError(
            f"This model's score cannot be divided among its columns, because {reason}. "
            "partial_dependence and interactions work with any model."
        )
    values = np.zeros((encoded.shape[0], model.schema.width, model.n_outputs))
    base = np.tile(model.base_score, (len(values), 1))
    if isinstance(model.terms, Curves):
        return values, base + _fill_from_curves(model.terms, encoded, values)
    assert isinstance(model.terms, Forest)
    if model.gating is None:
        return values, base + _fill_from_trees(model, model.terms, encoded, values, n_jobs)
    for rows, forest in _forests_by_regime(model, encoded, n_jobs):
        parts = values[rows]
        base[rows] += _fill_from_trees(model, forest, encoded[rows], parts, n_jobs)
        values[rows] = parts
    return values, base


def _fill_from_curves(curves: Curves, encoded: Any, values: Array) -> Array:
    """The model is a sum of one function of each column, so each is its column's part."""
    base = np.zeros(values.shape[2])
    encoded = curves.prepare(encoded)
    for (index, output), coefficients in curves.totals(range(len(curves))).items() if len(values) else ():
        basis = curves.bases[index]
        base[output] += coefficients[0]
        values[:, basis.column, output] += basis.evaluate(column_of(encoded, basis.column)) @ coefficients[1:]
    return base


def _fill_from_trees(model: Model, forest: Forest, encoded: Any, values: Array, n_jobs: int | None) -> Array:
    rows, width, outputs = values.shape
    category_counts = model.category_counts()
    paths = trace_paths(forest, category_counts, also=len(category_counts) if model.transforms else 0)
    rules = shapley_quadrature(paths)
    columns = paths.columns[paths.columns < width]
    useful = min(rows * visits_per_row(paths, outputs) // _WORK_PER_THREAD, -(-rows // BLOCK))
    with ThreadPool(thread_count(n_jobs, useful)) as pool:
        responses = _with_indirect(model, _responses(paths, width, outputs, pool)) if model.transforms else {}
        step = pool.threads * BLOCK
        step *= max(1, _VALUES_AT_ONCE // (step * len(paths.columns) * outputs))
        for first in range(0, rows, step):
            table = model.schema.dense(model.with_derived(encoded[first : first + step])[:, paths.columns])
            shap = tree_shap(paths, rules, in_blocks(table), outputs, pool)[:, :, : len(table)]
            _move_to_columns(model, responses, shap, table)
            values[first : first + step, columns] = shap[: len(columns)].transpose(2, 0, 1)
    return mean_scores(paths, outputs)


def _forests_by_regime(model: Model, encoded: Any, n_jobs: int | None) -> Iterator[tuple[Array, Forest]]:
    """The rows that each booster serves, and the forest with no cover on the far side of their gates."""
    forest = forest_of(model)
    assert model.gating is not None
    reached = boosters_reached(model, encoded, n_jobs)
    for booster in np.unique(reached).tolist():
        root = subtree_roots(model.gating.gates)[booster]
        sibling = root + 1 if root % 2 else root - 1
        far_sides = [*range(1, min(root, sibling), 2), sibling]
        nodes = forest.copied_nodes()
        nodes["weight"][forest.tree_starts[: model.gating.trees, None] + far_sides] = 0
        yield np.flatnonzero(reached == booster), dataclasses.replace(forest, nodes=nodes)


def _responses(paths: Paths, width: int, outputs: int, pool: ThreadPool) -> dict[int, Response]:
    """The main effect of each derived feature that has a split. `paths.columns` has every feature."""
    splits = paths.steps[(paths.steps["left"] > 0) & (paths.steps["probability"] > 0)]  # none beyond a gate
    used = np.unique(splits["column"][splits["column"] >= width]).tolist()
    grid = np.zeros((_POINTS + 2, len(paths.columns)))
    for feature in used:
        thresholds = splits["threshold"][splits["column"] == feature]
        grid[:, feature] = (
            *np.quantile(thresholds, np.linspace(0, 1, _POINTS), method="nearest"),
            np.inf,
            np.nan,
        )
    effects = tree_shap(paths, main_effect_quadrature(paths), in_blocks(grid), outputs, pool)
    return {feature: _step_function(grid[:-1, feature], effects[feature]) for feature in used}


def _with_indirect(model: Model, responses: dict[int, Response]) -> dict[int, Response]:
    """A derived feature of several columns also moves the model through any network that reads it."""
    placed = list(with_outputs(model.transforms, model.schema.width))
    combined = {
        feature
        for transform, part in placed
        if len(transform.columns) > 1
        for feature in range(part.start, part.stop)
    }
    parts = {feature: [response] for feature, response in responses.items()}
    for transform, features in placed:
        for output, feature in enumerate(range(features.start, features.stop)):
            for position, column in enumerate(transform.columns):
                if feature in responses and column in combined:
                    indirect = transform.response_to_input(position, output, responses[feature])
                    if indirect is not None:
                        parts.setdefault(column, []).append(indirect)
    return {feature: functools.partial(_total_response, several) for feature, several in parts.items()}


def _total_response(responses: list[Response], values: Array) -> Array:
    return np.sum([response(values) for response in responses], axis=0)


def _move_to_columns(model: Model, responses: dict[int, Response], values: Array, table: Array) -> None:
    """Of [feature, output, row] SHAP values. Last to first, since a transform may read earlier ones."""
    for transform, features in reversed(list(with_outputs(model.transforms, model.schema.width))):
        shares = transform.column_shares()
        for output, feature in enumerate(range(features.start, features.stop)):
            rest = values[feature]
            if feature in responses and len(transform.columns) > 1:
                with np.errstate(all="ignore"):
                    effects = transform.column_effects(output, table, responses[feature])
                    for column, effect in zip(transform.columns, effects, strict=False):
                        values[column] += effect
                        rest -= effect
            for column, share in zip(transform.columns, shares[:, output], strict=True):
                values[column] += share * rest


def _step_function(edges: Array, heights: Array) -> Response:
    """The last edge is infinity, and NaN sorts after it."""
    return lambda values: heights.take(edges.searchsorted(values), axis=1)
