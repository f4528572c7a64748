"""A model as an ONNX graph: encodings, derived features, trees and the link. It computes in doubles."""

import functools

import numpy as np

from stagewise.export.graph import Graph
from stagewise.export.onnx_curves import curve_sums
from stagewise.export.onnx_features import Inputs, derived_values
from stagewise.export.onnx_trees import Ensemble
from stagewise.families import Family, family_of
from stagewise.links import IDENTITY, LOGIT, SEPARATE_LOGITS, SORTED, SURVIVAL_LINKS, Link
from stagewise.model.curves import Curves
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.jit import Array


def onnx_bytes(model: Model) -> bytes:
    op = Graph(model.schema.names or ())
    outputs = model.n_outputs
    sums = _sums(op, model)
    scores = op("Add", sums, model.base_score)
    if model.needs_offset:
        is_for_first = model.link.offsets == "first output"
        offset = op.input(
            op.unused("offset"), np.float64, 1 if model.link is SORTED or is_for_first else outputs
        )
        scores = op("Add", scores, op("Mul", offset, np.eye(outputs)[0]) if is_for_first else offset)
    if family := family_of(model.link):
        _write_distribution(op, family, scores)
    else:
        _write_outputs(op, model, scores)
    return op.finish()


def _sums(op: Graph, model: Model) -> str:
    """Of the terms, [row, output]."""
    terms = model.terms
    if isinstance(terms, Curves) and model.median_weights is None:
        return curve_sums(op, Inputs(op, model.schema), terms, model.n_outputs)
    if not isinstance(terms, Forest):
        raise ValueError(
            "to_onnx is for trees and for sums of lines or splines, and this model is neither. "
            "Leave estimator unset."
        )
    trees = Ensemble(op, terms, model.category_counts(), *_table(op, model, terms))
    if model.median_weights is None:
        return trees.sums(model.n_outputs)
    return _weighted_median(op, trees.by_tree(np.arange(len(terms))), model.median_weights)


def _table(op: Graph, model: Model, forest: Forest) -> tuple[str, Array]:
    """A matrix with the features that the trees split, and each feature's position in it."""
    inputs = Inputs(op, model.schema)
    schema = model.schema
    category_counts = model.category_counts()
    blocks: list[tuple[str, int]] = []  # for each derived feature: its block, and its position there

    @functools.cache
    def column(position: int) -> str:
        if position < schema.width:
            return inputs.encoded(position)
        return op.column(*blocks[position - schema.width])

    for transform in model.transforms:
        block = derived_values(op, transform, list(map(column, transform.columns)))
        blocks += [(block, output) for output in range(transform.n_outputs)]
    used = np.unique(forest.nodes["column"][forest.is_split]).tolist() or [0]
    parts = [inputs.numbers] if inputs.numbers else []
    positions = np.arange(len(category_counts))
    if inputs.numbers:  # the plain columns are in place already
        used = [feature for feature in used if feature in schema.encodings or feature >= schema.width]
    positions[used] = len(parts) * schema.width + np.arange(len(used))
    for position in used:
        values = column(position)
        parts.append(values if category_counts[position] < 0 else op("Add", op.filled(values, -1), 1.0))
    return op.side_by_side(parts), positions


def _sorted(op: Graph, values: str, width: int) -> list[str]:
    """Each row in rising order, and where its values came from."""
    return op.several("TopK", [values, [width]], 2, {"largest": 0})


def _weighted_median(op: Graph, values: str, weights: Array) -> str:
    rising, order = _sorted(op, values, len(weights))
    totals = op("CumSum", op("Gather", weights, order), 1)
    is_short = op("Less", totals, op("Div", op.column(totals, len(weights) - 1), 2.0))
    return op("GatherElements", rising, op("ReduceSum", op.cast(is_short, np.int64), [1]), axis=1)


def _linked(op: Graph, link: Link, scores: str, outputs: int) -> str:
    def logistic(values: str) -> str:
        return op("Reciprocal", op("Add", op("Exp", op("Neg", values)), 1.0))

    match link.name:
        case "exp":
            return op("Exp", scores)
        case "sorted":
            return _sorted(op, scores, outputs)[0]
        case "probabilities":
            return logistic(scores)
        case "logistic" | "half_logistic":
            return logistic(op("Mul", scores, np.array([-1.0, 1.0]) * (1 if link is LOGIT else 2)))
        case "softmax":
            return op("Softmax", scores, axis=1)
    if link not in (IDENTITY, *SURVIVAL_LINKS):
        raise ValueError(f"ONNX export does not know the link {link.name!r}. Serve the model with stagewise.")
    return scores


def _write_outputs(op: Graph, model: Model, scores: str) -> None:
    """Shaped as `predict` and `predict_proba` shape theirs."""
    outputs = model.n_outputs
    classes = model.classes
    values = _linked(op, model.link, scores, outputs)
    if model.floor is not None:
        values = op("Max", values, model.floor)
    if classes is None:
        widths = [outputs] if outputs > 1 or model.link is SORTED else []
        op.output("prediction", values if widths else op("Squeeze", values, [1]), np.float64, widths)
        return
    if len(classes) == 1:
        values = op("Expand", 1.0, op("Shape", scores))
    if model.link is SEPARATE_LOGITS:
        op.output("prediction", op.cast(op("Greater", scores, 0.0), np.int64), np.int64, [outputs])
    else:
        labels = _labels(classes)
        likeliest = op("ArgMax", values, axis=1, keepdims=0)
        op.output("prediction", op("Gather", labels, likeliest), labels.dtype, [])
    op.output("probabilities", values, np.float64, [len(classes)])


def _write_distribution(op: Graph, family: Family, scores: str) -> None:
    """Its mean, and then its parameters."""
    values = [
        op.column(scores, output)
        if minimum is None
        else op("Add", op("Exp", op.column(scores, output)), minimum)
        for output, (_, minimum) in enumerate(family.parameters)
    ]
    mean = values[0]
    if family.is_of_logarithm:
        mean = op("Exp", op("Add", mean, op("Div", op("Mul", values[1], values[1]), 2.0)))
    op.output("prediction", op("Squeeze", mean, [1]), np.float64, [])
    op.output("parameters", op.side_by_side(values), np.float64, [len(values)])


def _labels(classes: Array) -> Array:
    """Numbers and booleans as they are; anything else as text."""
    plain = np.array(classes.tolist()) if classes.dtype == object else classes
    return plain if plain.dtype.kind in "biuf" else np.array(plain.astype(str).tolist(), object)
