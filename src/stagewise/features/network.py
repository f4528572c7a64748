"""Small neural networks (multilayer perceptrons), as features. `auto/network.py` trains them.

Trees follow a smooth function of many columns slowly, and their errors are unlike a network's. So a booster
that starts from a network adds more to a blend than another kind of tree would.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.features.base import FeatureTransform, Response, compiled, rank_among
from stagewise.features.ridge import effects_of_terms
from stagewise.runtime.intrinsics import stack_doubles
from stagewise.runtime.jit import Array, inline, span

MAX_WIDTH = 256  # of any layer, the inputs and outputs included
_CLOSE = 1e-6  # between two sums this close, a difference quotient would be mostly rounding


@inline
def activation(sums: Any) -> Any:
    """A smooth rectifier like SiLU, with an algebraic sigmoid, which every processor rounds alike.

    Python may also call it, with an array.
    """
    return sums * (0.5 + 0.5 * sums / np.sqrt(sums * sums + 2))


@inline
def _scale_inputs(parameters: Array, columns: Array, table: Array, row: int, inputs: Array) -> int:
    """Returns the number of parameters that it read."""
    position = 0
    for index in range(len(columns)):
        n_knots = int(parameters[position])
        knots = parameters[position + 2 : position + 2 + n_knots]
        heights = parameters[position + 2 + n_knots :]
        value = table[columns[index], row]
        knot = min(max(rank_among(knots, value), 1), n_knots - 1)
        share = min(max((value - knots[knot - 1]) / (knots[knot] - knots[knot - 1]), 0.0), 1.0)
        height = heights[knot - 1] + share * (heights[knot] - heights[knot - 1])
        inputs[index] = height if value == value else parameters[position + 1]
        position += 2 + 2 * n_knots
    return position


@inline
def _apply_layer(matrix: Array, values: Array, sums: Array) -> int:
    """Input by input, so that one row gets the bits that many do. Returns the size of the matrix."""
    width = len(sums)
    biases = matrix[len(values) * width :]
    for unit in span(0, width):
        sums[unit] = biases[unit]
    in_fours = len(values) // 4 * 4  # which spares three in four of the loads and stores of the sums
    for first in range(0, in_fours, 4):
        for unit in span(0, width):
            total = sums[unit]
            for offset in range(4):
                total += (
                    values[np.uint64(first + offset)] * matrix[np.uint64((first + offset) * width) + unit]
                )
            sums[unit] = total
    for index in range(in_fours, len(values)):
        weights = matrix[index * width :]
        value = values[index]
        for unit in span(0, width):
            sums[unit] += value * weights[unit]
    return (len(values) + 1) * width


@inline
def forward(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    n_networks = int(parameters[0])
    depth = int(parameters[1])
    width = int(parameters[2])
    inputs = stack_doubles(MAX_WIDTH)[: len(columns)]
    hidden = stack_doubles(MAX_WIDTH)[:width]
    sums = stack_doubles(MAX_WIDTH)
    for row in range(start, stop):
        position = 3 + _scale_inputs(parameters[3:], columns, table, row, inputs)
        for network in range(n_networks):
            for layer in range(depth):
                position += _apply_layer(parameters[position:], hidden if layer else inputs, sums[:width])
                for unit in span(0, width):
                    hidden[unit] = activation(sums[unit])
            position += _apply_layer(parameters[position:], hidden, sums[: len(out)])
            for output in range(len(out)):
                out[output, row] = sums[output] + (out[output, row] if network else 0.0)


class InputScaling(NamedTuple):
    """From a column to one input of mean 0: a broken line, which is level beyond its ends."""

    knots: Sequence[float]  # rising
    heights: Sequence[float]
    missing: float  # the input for a missing value

    def apply(self, values: Array) -> Array:
        return np.where(np.isnan(values), self.missing, np.interp(values, self.knots, self.heights))


@dataclasses.dataclass(frozen=True)
class Network(FeatureTransform):
    """The sum of one or more networks of one shape."""

    scalings: Sequence[Sequence[Any]]  # of `InputScaling`, for each of `columns`, in which one may recur
    networks: Sequence[Sequence[Any]]  # [network, layer, input, unit]; the last input's row has the biases
    shares: Sequence[Sequence[float]]  # [column, output], of its variation in training

    kind = "network"
    evaluator = compiled(forward)

    def describe(self, names: Sequence[str]) -> str:
        return f"a neural network of {len(set(names))} features"

    @property
    def n_outputs(self) -> int:
        return len(self.shares[0])

    def parameters(self) -> Array:
        layers = self.networks[0]
        shape = [len(self.networks), len(layers) - 1, len(layers[0][0])]
        scalings = ([len(knots), missing, *knots, *heights] for knots, heights, missing in self.scalings)
        matrices = (np.ravel(matrix) for network in self.networks for matrix in network)
        return np.concatenate([shape, *scalings, *matrices], dtype=float)

    def is_well_formed(self) -> bool:
        layers = self.networks[0]
        widths = [len(self.columns), *[len(layers[0][0])] * (len(layers) - 1), self.n_outputs]
        shapes = [(inputs + 1, units) for inputs, units in itertools.pairwise(widths)]
        return (
            len(layers) > 1
            and 0 < min(widths) <= max(widths) <= MAX_WIDTH
            and all(list(map(np.shape, network)) == shapes for network in self.networks)
            and np.shape(self.shares) == (len(self.columns), self.n_outputs)
            and len(self.scalings) == len(self.columns)
            and all(len(knots) == len(heights) >= 2 for knots, heights, _ in self.scalings)
        )

    def column_shares(self) -> Array:
        return np.array(self.shares)

    def column_effects(self, output: int, X: Array, response: Response) -> Iterable[Array]:
        inputs = zip(self.columns, self.scalings, strict=True)
        scaled = np.column_stack([InputScaling(*scaling).apply(X[:, column]) for column, scaling in inputs])
        [terms] = input_contributions(self.networks, scaled, [output])
        intercept = self._intercepts[output]
        return effects_of_terms(list(terms.T), lambda sums: response(sums + intercept))

    def response_to_input(self, position: int, output: int, response: Response) -> Response:
        """With the other inputs at their means."""
        knots, heights, missing = self.scalings[position]
        inputs = np.zeros((len(knots) + 1, len(self.columns)))
        inputs[:, position] = [*heights, missing]
        values = (
            self._intercepts[output] + input_contributions(self.networks, inputs, [output])[0, :, position]
        )
        along_input = InputScaling(knots, values[:-1], values[-1])
        return lambda column_values: response(along_input.apply(column_values))

    @functools.cached_property
    def _intercepts(self) -> Array:
        """The outputs where every input is 0."""
        at_zero = dataclasses.replace(self, scalings=[InputScaling([0, 1], [0, 0], 0)] * len(self.columns))
        return at_zero.transform_columns([0.0] * len(self.columns))[:, 0]


def input_contributions(networks: Sequence[Sequence[Any]], inputs: Array, outputs: Sequence[int]) -> Array:
    """[output, row, input]: what each input adds, by DeepLIFT's rescale rule (Shrikumar et al., 2017).

    It is backpropagation with difference quotients, from inputs of 0, in place of derivatives. So the
    contributions add up to exactly the change in the output.
    """
    slopes = np.zeros((len(outputs), *inputs.shape))
    for network in networks:
        *hidden_layers, last_layer = map(np.array, network)
        values = np.vstack([np.zeros(inputs.shape[1]), inputs])
        quotients = []
        for matrix in hidden_layers:
            sums = values @ matrix[:-1] + matrix[-1]
            values = activation(sums)
            steps = np.where(np.abs(sums[1:] - sums[0]) < _CLOSE, _CLOSE, sums[1:] - sums[0])
            quotients.append((activation(sums[0] + steps) - values[0]) / steps)
        multipliers = last_layer[:-1].T[outputs, None]
        for matrix, quotient in zip(hidden_layers[::-1], quotients[::-1], strict=True):
            multipliers = (multipliers * quotient) @ matrix[:-1].T
        slopes += multipliers
    return slopes * inputs
