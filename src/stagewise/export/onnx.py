"""A model as an ONNX graph: encodings, derived columns, trees and the link. It computes in doubles."""

import functools

import numpy as np

from stagewise.export.graph import Graph
from stagewise.export.onnx_columns import Inputs
from stagewise.export.onnx_derived import derived_values
from stagewise.export.onnx_trees import Ensemble
from stagewise.model.baseline import SURVIVAL_LINKS
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array


def onnx_bytes(model: Model) -> bytes:
    if not isinstance(forest := model.terms, Forest):
        raise ValueError(
            "to_onnx is for tree models, and this model has other learners. Leave estimator unset."
        )
    op, outputs = Graph(model.schema.names or ()), len(model.start)
    trees = Ensemble(op, forest, model.level_counts(), *_table(op, model, forest))
    if model.median_weights is None:
        sums = trees.sums(outputs)
    else:
        sums = _weighted_median(op, trees.each(np.arange(len(forest))), model.median_weights)
    scores = op("Add", sums, model.start)
    if model.needs_offset:
        width = 1 if model.link == "sorted" else outputs
        scores = op("Add", scores, op.input(op.unused("offset"), np.float64, width))
    _write_outputs(op, model, scores)
    return op.finish()


def _table(op: Graph, model: Model, forest: Forest) -> tuple[str, Array]:
    """A matrix with the columns that the trees test, and each column's place in it."""
    inputs, schema, level_counts = Inputs(op, model.schema), model.schema, model.level_counts()
    blocks: list[tuple[str, int]] = []  # for each derived column: its block, and its place there

    @functools.cache
    def column(position: int) -> str:
        return (
            inputs.encoded(position)
            if position < schema.width
            else op.column(*blocks[position - schema.width])
        )

    for each in model.derived:
        block = derived_values(op, each, list(map(column, each.columns)))
        blocks += [(block, place) for place in range(each.width)]
    tested = np.unique(forest.nodes["column"][forest.nodes["left"] > 0]).tolist() or [0]
    parts, places = [inputs.numbers] if inputs.numbers else [], np.arange(len(level_counts))
    if inputs.numbers:  # the plain columns are in place already
        tested = [each for each in tested if each in schema.encodings or each >= schema.width]
    places[tested] = len(parts) * schema.width + np.arange(len(tested))
    for position in tested:
        values = column(position)
        parts.append(values if level_counts[position] < 0 else op("Add", op.filled(values, -1), 1.0))
    return op.side_by_side(parts), places


def _sorted(op: Graph, values: str, width: int) -> list[str]:
    """Each row in rising order, and where its values came from."""
    return op.several("TopK", [values, [width]], 2, {"largest": 0})


def _weighted_median(op: Graph, values: str, weights: Array) -> str:
    rising, order = _sorted(op, values, len(weights))
    totals = op("CumSum", op("Gather", weights, order), 1)
    is_short = op("Less", totals, op("Div", op.column(totals, len(weights) - 1), 2.0))
    return op("GatherElements", rising, op("ReduceSum", op.cast(is_short, np.int64), [1]), axis=1)


def _linked(op: Graph, link: str, scores: str, outputs: int) -> str:
    def logistic(values: str) -> str:
        return op("Reciprocal", op("Add", op("Exp", op("Neg", values)), 1.0))

    match link:
        case "exp":
            return op("Exp", scores)
        case "sorted":
            return _sorted(op, scores, outputs)[0]
        case "probabilities":
            return logistic(scores)
        case "logistic" | "half_logistic":
            return logistic(op("Mul", scores, np.array([-1.0, 1.0]) * (1 if link == "logistic" else 2)))
        case "softmax":
            return op("Softmax", scores, axis=1)
    assert link in ("identity", *SURVIVAL_LINKS)
    return scores


def _write_outputs(op: Graph, model: Model, scores: str) -> None:
    """Shaped as `predict` and `predict_proba` shape theirs."""
    outputs, classes = len(model.start), model.classes
    values = _linked(op, model.link, scores, outputs)
    if model.floor is not None:
        values = op("Max", values, model.floor)
    if classes is None:
        widths = [outputs] if outputs > 1 or model.link == "sorted" else []
        op.output("prediction", values if widths else op("Squeeze", values, [1]), np.float64, widths)
        return
    if len(classes) == 1:
        values = op("Expand", 1.0, op("Shape", scores))
    if model.link == "probabilities":
        op.output("prediction", op.cast(op("Greater", scores, 0.0), np.int64), np.int64, [outputs])
    else:
        labels = _labels(classes)
        op.output(
            "prediction", op("Gather", labels, op("ArgMax", values, axis=1, keepdims=0)), labels.dtype, []
        )
    op.output("probabilities", values, np.float64, [len(classes)])


def _labels(classes: Array) -> Array:
    """Numbers and booleans as they are; anything else as text."""
    plain = np.array(classes.tolist()) if classes.dtype == object else classes
    return plain if plain.dtype.kind in "biuf" else np.array(plain.astype(str).tolist(), object)
