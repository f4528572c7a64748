"""Training the neural networks that a booster starts from, on the task's own loss, by minibatch AdamW.

The recipe owes much to RealMLP (Holzmüller et al., 2024). There is no early stopping: the pilot model says
how noisy the table is, and that sets the number of steps and the weight decay.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stagewise.auto.initial_term import InitialModel
from stagewise.auto.perceptrons import Perceptrons
from stagewise.dataset import Dataset
from stagewise.features.base import FeatureTransform, Proposal, Tier
from stagewise.features.network import InputScaling, Network, input_contributions
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.runtime.cache import working_clock
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool, one_blas_thread
from stagewise.structure.sample import every_nth

_DEPTH = 3  # hidden layers
_MIN_BATCH = 64
_MAX_BATCH = 256
_MAX_EPOCHS = 150
_LEARNING_RATE = 0.03
_WARM_UP = 0.1  # of the steps; the rate then falls to 0
_DECAY_ROWS = 2000  # the weight decay is this over the rows, as a prior's strength would be
_MAX_DECAY = 10.0
_USUAL_UNEXPLAINED_SHARE = 0.3
_MAX_GRADIENT = 1e4  # beside a typical one of 1
_SHRINKAGE = 0.85  # leaves the trees something to learn where the network has overfitted
_MIN_STEPS_FACTOR = 0.5  # for a noisy table
_MAX_STEPS_FACTOR = 2.5  # for a clean one
_DECAY_POWER = 0.25  # of the relative noise
_JITTER_FACTOR = 15  # times the inputs over the rows gives its standard deviation
_MAX_JITTER = 0.7
_JITTER_PLACES = 1024
_TAIL = 0.001
_ROWS_FOR_SHARES = 256


class NetworkParams(NamedTuple):
    """For a table of usual noise. A cleaner one is trained for longer."""

    n_networks: int
    width: int
    epochs: int
    min_steps: int
    max_steps: int


SMALL_NETWORK = NetworkParams(n_networks=1, width=32, epochs=12, min_steps=200, max_steps=6000)
LARGE_NETWORKS = NetworkParams(n_networks=3, width=64, epochs=20, min_steps=300, max_steps=12_000)


class NetworkModel(InitialModel):
    def __init__(
        self,
        loss: Loss,
        constant: GradientBuffers,
        inputs: tuple[list[int], list[InputScaling]],
        unexplained_share: float,
        params: NetworkParams,
        seed: int,
        deadline: float,
    ) -> None:
        """`constant` has every row at the base score. `unexplained_share` is of the variance, after the
        pilot model."""
        self._constant = constant
        self._loss = loss.for_newton_trees().adapted(constant)
        self._columns, self._scalings = inputs
        self._relative_noise = max(unexplained_share, 1e-6) / _USUAL_UNEXPLAINED_SHARE
        self._params = params
        self._seed = seed
        self._deadline = deadline
        self._workspace = Workspace.of(ThreadPool(1))  # a batch is too small to share out
        self._targets = constant.target.reshape(-1, constant.raw_scores.shape[1])

        self._units = np.ones((len(constant.raw_scores), 1))  # of the raw scores, for an output of 1
        if loss.is_in_target_units:
            residuals = constant.residuals()
            bounds = np.quantile(residuals, [_TAIL, 1 - _TAIL], axis=1, keepdims=True)
            self._units = residuals.clip(*bounds).std(axis=1, keepdims=True)
        self._loss.differentiate(constant, self._workspace)
        sizes = np.abs(constant.gradients * constant.weights_or_ones())
        self._row_factors = constant.weights_or_ones() / (sizes.mean() or 1)

    def propose(self, derived: Array) -> list[Proposal]:
        return [Proposal(len(self._units), self._fit, Tier.INITIAL)] if self._columns else []

    def heights(self, values: Array, steps: Array, training: Dataset, base_score: Array) -> Array:
        return _SHRINKAGE * self._units * values

    def _fit(self, X: Array, rows: Array) -> tuple[FeatureTransform, Array]:
        """The rows' own values are not cross-fitted: no tree splits on them, and the booster's trees are
        fitted to what the network leaves, as they are to what earlier trees leave."""
        inputs = np.empty((len(rows), len(self._columns)), np.float32)
        for index, (column, scaling) in enumerate(zip(self._columns, self._scalings, strict=True)):
            inputs[:, index] = scaling.apply(X[:, column][rows])
        with one_blas_thread():
            networks = self._train(inputs, rows).as_lists()
            some_inputs = every_nth(inputs, _ROWS_FOR_SHARES)
            variances = input_contributions(networks, some_inputs, range(len(self._units))).var(axis=1).T
        variances += 1e-300
        network = Network(
            self._columns,
            list(map(list, self._scalings)),
            networks,
            (variances / variances.sum(axis=0)).tolist(),
        )
        return network, network.transform_columns([X[:, column][rows] for column in self._columns])

    def _train(self, inputs: Array, rows: Array) -> Perceptrons:
        params = self._params
        n_rows = len(rows)
        batch_size = min(max(n_rows // 16, _MIN_BATCH), _MAX_BATCH)
        steps = np.clip(params.epochs * n_rows / batch_size, params.min_steps, params.max_steps)
        steps *= np.clip(1 / math.sqrt(self._relative_noise), _MIN_STEPS_FACTOR, _MAX_STEPS_FACTOR)
        n_steps = math.ceil(min(steps, _MAX_EPOCHS * n_rows / batch_size))
        decay = min(_DECAY_ROWS / n_rows * self._relative_noise**_DECAY_POWER, _MAX_DECAY)

        random = np.random.default_rng(self._seed)
        n_inputs = inputs.shape[1]
        perceptrons = Perceptrons(
            params.n_networks, [n_inputs, *[params.width] * _DEPTH, len(self._units)], random
        )
        batches = _batches(params.n_networks, n_rows, batch_size, random)
        # Jitter on the inputs keeps a network with few rows for each input from learning them by heart.
        # Each batch takes it from a random place in one array, which is quicker than drawing it afresh.
        jitter = random.standard_normal(
            (_JITTER_PLACES + params.n_networks * batch_size, n_inputs), np.float32
        )
        jitter *= min(_JITTER_FACTOR * n_inputs / n_rows, _MAX_JITTER) * math.sqrt(
            min(1, self._relative_noise)
        )
        for step in range(n_steps):
            if working_clock() > self._deadline:
                break
            batch = next(batches)
            first = random.integers(_JITTER_PLACES)
            batch_inputs = inputs.take(batch.ravel(), axis=0) + jitter[first : first + batch.size]
            outputs = perceptrons.forward(batch_inputs.reshape(*batch.shape, n_inputs))
            perceptrons.backward(self._gradients(rows[batch.ravel()], outputs))
            schedule = min((step + 1) / _WARM_UP, (n_steps - step) / (1 - _WARM_UP)) / n_steps
            perceptrons.update(_LEARNING_RATE * schedule, decay)
        return perceptrons

    def _gradients(self, rows: Array, outputs: Array) -> Array:
        """Of the loss, in the [network, row, output] shape of the outputs."""
        scores = self._constant.raw_scores.take(rows, axis=1)
        scores += self._units * outputs.reshape(len(rows), -1).T
        buffers = GradientBuffers.at(
            self._targets.take(rows, axis=1).ravel(), self._constant.weights[:0], scores
        )
        self._loss.tally(buffers, self._workspace)
        gradients = np.fmin(
            np.fmax(buffers.gradients * self._row_factors[rows], -_MAX_GRADIENT), _MAX_GRADIENT
        )
        return gradients.T.astype(np.float32, order="C").reshape(outputs.shape)


def _batches(n_networks: int, n_rows: int, size: int, random: np.random.Generator) -> Iterator[Array]:
    """[network, row of a batch], for epoch after epoch. Each network has its own order."""
    while True:
        orders = np.array([random.permutation(n_rows) for _ in range(n_networks)])
        for first in range(0, max(1, n_rows - size + 1), size):
            yield orders[:, first : first + size]
