"""A model of lines or splines in an ONNX graph."""

import numpy as np

from stagewise.export.graph import Graph
from stagewise.export.onnx_features import Inputs
from stagewise.model.curves import Basis, Curves
from stagewise.runtime.jit import Array


def curve_sums(op: Graph, inputs: Inputs, curves: Curves, n_outputs: int) -> str:
    """[row, output]."""
    terms: list[list[str]] = [[] for _ in range(n_outputs)]
    for (index, output), coefficients in curves.totals(range(len(curves))).items():
        basis = curves.bases[index]
        terms[output].append(_curve(op, basis, coefficients, inputs.encoded(basis.column)))
    return op.side_by_side(list(map(op.total, terms)))


def _curve(op: Graph, basis: Basis, coefficients: Array, column: str) -> str:
    curve = basis.polynomials(coefficients)
    low = float(basis.knots[0])
    high = float(basis.knots[-1])
    is_line = basis.kind == "line"  # which goes on beyond the training range
    values = op("Where", op("Equal", column, -np.inf) if is_line else op("Less", column, low), low, column)
    values = op(
        "Where", op("Equal", column, np.inf) if is_line else op("Greater", column, high), high, values
    )
    piece = op.count_below(curve.edges, values)
    distance = op("Div", op("Sub", values, op("Gather", curve.origins, piece)), curve.unit)
    highest, *others = (op("Gather", factors, piece) for factors in curve.coefficients)
    total = highest
    for factor in others:  # Horner's rule
        total = op("Add", op("Mul", total, distance), factor)
    return op("Where", op("IsNaN", column), curve.of_missing, total)
