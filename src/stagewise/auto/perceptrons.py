"""Multilayer perceptrons in training: backpropagation and Adam, in float32."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from stagewise.runtime.jit import Array, kernel, span

_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.95
_DECIMALS = 5


class Perceptrons:
    """Networks of one shape, which are trained side by side. Every array's first axis is the network."""

    def __init__(self, n_networks: int, widths: Sequence[int], random: np.random.Generator) -> None:
        layers = list(itertools.pairwise(widths))
        shapes = [*layers, *((1, units) for _, units in layers), (widths[0], 1)]
        stops = np.cumsum([n_networks * math.prod(shape) for shape in shapes])

        def parts_of(flat: Array) -> tuple[list[Array], list[Array], Array]:
            """Views of the weights, the biases, and a learnt scale for each input."""
            pieces = zip(np.split(flat, stops[:-1]), shapes, strict=True)
            *parts, scales = (piece.reshape(n_networks, *shape) for piece, shape in pieces)
            return parts[: len(layers)], parts[len(layers) :], scales

        # Adam treats every parameter alike, so it works on flat arrays.
        self._parameters, self._gradient, self._mean, self._mean_square = np.zeros((4, stops[-1]), np.float32)
        self._all_weights = self._parameters[: stops[len(layers) - 1]]
        self._weights, self._biases, self._scales = parts_of(self._parameters)
        self._weight_gradients, self._bias_gradients, self._scale_gradients = parts_of(self._gradient)
        for weights in self._weights[:-1]:
            weights[:] = random.normal(0, weights.shape[1] ** -0.5, weights.shape)
        self._biases[0][:] = random.normal(0, 0.5, self._biases[0].shape)
        self._scales[:] = 1

    def forward(self, inputs: Array) -> Array:
        """It keeps each layer's input and the activations' derivatives, for `backward`."""
        self._layer_inputs = [inputs]
        self._derivatives = []
        hidden_weights = [self._weights[0] * self._scales, *self._weights[1:-1]]
        for weights, biases in zip(hidden_weights, self._biases, strict=False):
            values = self._layer_inputs[-1] @ weights
            derivatives = np.empty_like(values)
            _activate(biases, values, derivatives)
            self._layer_inputs.append(values)
            self._derivatives.append(derivatives)
        return self._layer_inputs[-1] @ self._weights[-1] + self._biases[-1]

    def backward(self, gradients: Array) -> None:
        """From the loss's gradients by the outputs, to those by the parameters."""
        ones = np.ones((1, gradients.shape[1]), np.float32)  # a product with these is the fastest sum
        for layer in reversed(range(len(self._weights))):
            np.matmul(self._layer_inputs[layer].swapaxes(1, 2), gradients, out=self._weight_gradients[layer])
            np.matmul(ones, gradients, out=self._bias_gradients[layer])
            if layer:
                # NumPy's product is slow with a transposed right side, or one of a single row.
                transposed = np.ascontiguousarray(self._weights[layer].swapaxes(1, 2))
                gradients = gradients @ transposed if gradients.shape[2] > 1 else gradients * transposed
                gradients *= self._derivatives[layer - 1]
        # So far, the first layer's are by its weights times the scales.
        self._scale_gradients[:, :, 0] = np.einsum("niu,niu->ni", self._weight_gradients[0], self._weights[0])
        self._weight_gradients[0] *= self._scales

    def update(self, rate: float, decay: float) -> None:
        """AdamW (Loshchilov and Hutter, 2019). The warm-up stands in for its correction of bias."""
        self._all_weights *= np.float32(1 - rate * decay)
        _adam_step(self._parameters, self._gradient, self._mean, self._mean_square, np.float32(rate))

    def as_lists(self) -> list[list[list[list[float]]]]:
        """As a `Network` keeps them: their sum is these networks' mean."""
        n_networks = len(self._scales)
        layers = zip(self._weights, self._biases, strict=True)
        matrices = [np.concatenate(layer, axis=1, dtype=float) for layer in layers]
        matrices[0][:, :-1] *= self._scales
        matrices[-1] /= n_networks
        return [
            [matrix[index].round(_DECIMALS).tolist() for matrix in matrices] for index in range(n_networks)
        ]


@kernel
def _activate(biases: Array, values: Array, derivatives: Array) -> None:
    """Add the biases, and apply `features.network.activation` in place and in float32."""
    n_networks, n_rows, width = values.shape
    for network in range(n_networks):
        for row in span(0, n_rows):
            for unit in span(0, width):
                values[network, row, unit] += biases[network, 0, unit]
    half = np.float32(0.5)
    flat_values = values.flat
    flat_derivatives = derivatives.flat
    for index in span(0, values.size):
        total = flat_values[index]
        inverse_root = np.float32(1) / np.sqrt(total * total + np.float32(2))
        sigmoid = half + half * total * inverse_root
        flat_values[index] = total * sigmoid
        flat_derivatives[index] = sigmoid + total * inverse_root * inverse_root * inverse_root


@kernel
def _adam_step(
    parameters: Array, gradients: Array, means: Array, mean_squares: Array, rate: np.float32
) -> None:
    for index in span(0, len(parameters)):
        gradient = gradients[index]
        means[index] += np.float32(1 - _MOMENTUM) * (gradient - means[index])
        mean_squares[index] += np.float32(1 - _SQUARES_MOMENTUM) * (gradient * gradient - mean_squares[index])
        parameters[index] -= rate * means[index] / (np.sqrt(mean_squares[index]) + np.float32(1e-6))
