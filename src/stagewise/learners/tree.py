"""Regression trees as the base learner: XGBoost's Newton trees, or Friedman's least-squares ones."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from stagewise.backends.base import Gradients, TrainingState
from stagewise.backends.cpu import in_memory
from stagewise.data.binning import Binning
from stagewise.dataset import Dataset
from stagewise.model.forest import EVERY_OUTPUT, MODEL_NODE, Forest, TreeTerm
from stagewise.runtime.bitsets import words_for
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array, kernel
from stagewise.tree.gain import split_params_in
from stagewise.tree.leaves import HESSIAN_FLOOR, newton_values, set_newton_values, set_reweighted_values
from stagewise.tree.nodes import Tree, level_order
from stagewise.tree.params import TreeParams
from stagewise.tree.quantization import Quantization, count_mask_for, needs_two_words

Criterion = Literal["newton", "least_squares", "reweighted"]
_HESSIAN_FLOORS = {"newton": 0.0, "least_squares": 1.0, "reweighted": HESSIAN_FLOOR}
_NO_SETS = np.empty(0, np.uint32)


class TreeLearner:
    """Grows one tree for one output, by one of three criteria.

    "newton" uses both derivatives. "least_squares" takes every Hessian as 1, so a leaf holds its mean
    pseudo-residual. "reweighted" is for losses whose Hessians fade with the residual: it splits with a
    floor under them, so that no row counts for nothing, and then steps by the true ones.
    """

    assemble = Forest.of

    def __init__(
        self,
        dataset: Dataset,
        params: TreeParams,
        criterion: Criterion = "newton",
    ) -> None:
        self._params = params
        self._criterion = criterion
        counts_rows = params.min_samples_leaf > 1 and not params.estimates_leaf_rows
        self._count_mask = count_mask_for(dataset.n_rows) if counts_rows else 0
        self._words_per_bin = 2 if self._count_mask or needs_two_words(dataset.weights, dataset.n_rows) else 1

    def fit(self, gradients: Gradients) -> "FittedTree":
        state = gradients.state
        if self._count_mask:
            gradients = gradients._replace(count_mask=self._count_mask)
        hessian_floor = _HESSIAN_FLOORS[self._criterion]
        quantization = state.quantize_gradients(gradients, hessian_floor, self._words_per_bin)
        if quantization.is_too_coarse and quantization.words_per_bin == 1:
            quantization = state.quantize_gradients(gradients, hessian_floor, 2)

        split_params = split_params_in(quantization, self._params, count_mask=self._count_mask)
        seed = derive_seed("columns", gradients.seed, gradients.round_number, gradients.output)
        tree = state.grow_tree(self._params, quantization, split_params, seed)

        if self._criterion == "reweighted":
            set_reweighted_values(
                tree.nodes, state.leaf_hessians(tree, gradients.output), split_params, quantization
            )
        else:
            set_newton_values(
                tree.nodes, split_params, quantization.hessian_scale / quantization.gradient_scale
            )
        if (limit := self._params.leaf_limit) < math.inf:
            values = tree.nodes["value"]
            np.minimum(np.maximum(values, -limit), limit, out=values)
        return FittedTree(tree, quantization, gradients.output, state)


@dataclasses.dataclass
class FittedTree:
    tree: Tree
    quantization: Quantization
    output: int
    state: TrainingState  # that it was grown on

    @functools.cached_property
    def leaves(self) -> Array:
        """Each training row's leaf."""
        return in_memory(self.state).leaves(self.tree)

    def training_predictions(self) -> Array:
        return self.tree.nodes["value"].take(self.leaves)

    def scale(self, factor: float) -> None:
        self.tree.nodes["value"] *= factor

    def add_to(self, state: TrainingState) -> None:
        if state is self.state and "leaves" in vars(self):  # a step rule has already sent the rows down
            in_memory(state).buffers.raw_scores[self.output] += self.training_predictions()
        else:
            state.add_tree(self.tree, self.output)

    def terms(self) -> list[TreeTerm]:
        return [tree_term(self.tree, self.quantization, self.state.dataset.binning, self.output)]


class TreeForEachOutput:
    """Newton trees whose penalties differ between the outputs."""

    assemble = Forest.of

    def __init__(self, dataset: Dataset, params: Sequence[TreeParams]) -> None:
        self._learners = [TreeLearner(dataset, output_params) for output_params in params]

    def fit(self, gradients: Gradients) -> FittedTree:
        return self._learners[gradients.output].fit(gradients)


class MultiOutputTreeLearner:
    """One tree for all the classes, with a vector in each leaf (SketchBoost: Iosipoi and Vakhrushev, 2022).

    The tree is grown on a random mixture of the classes' gradients, a new one each round, so a round costs
    one tree however many classes there are. Each leaf then takes Newton's step for every class.
    """

    assemble = Forest.of

    def __init__(self, dataset: Dataset, params: TreeParams, n_outputs: int) -> None:
        unlimited = dataclasses.replace(params, max_delta_step=0.0, max_leaf_value=math.inf)
        self._tree_learner = TreeLearner(dataset, unlimited)
        self._params = params
        self._n_outputs = n_outputs

    def fit(self, gradients: Gradients) -> "MultiOutputTree":
        mixture = row_uniforms(
            derive_seed("mixture", gradients.seed, gradients.round_number), self._n_outputs
        )
        mixture -= mixture.mean()
        gradients.state.mix_outputs(mixture / np.sqrt(np.square(mixture).mean()))
        grown = self._tree_learner.fit(gradients._replace(output=self._n_outputs))
        sums = np.ascontiguousarray(gradients.state.leaf_sums(grown.tree))
        newton_values(sums.reshape(2, -1), self._params.reg_alpha, self._params.reg_lambda, 1e-12)
        limit = self._params.leaf_limit
        return MultiOutputTree(grown, np.minimum(np.maximum(sums[0], -limit), limit))


@dataclasses.dataclass
class MultiOutputTree:
    grown: FittedTree
    vectors: Array  # [node, output]

    def training_predictions(self) -> Array:
        return self.vectors[self.grown.leaves]

    def scale(self, factor: float) -> None:
        self.vectors *= factor

    def add_to(self, state: TrainingState) -> None:
        state.add_vectors(self.grown.tree, self.vectors)

    def terms(self) -> list[TreeTerm]:
        [term] = self.grown.terms()
        term.nodes["value"] = 0
        leaves = level_order(self.grown.tree.nodes)[term.nodes["left"] == 0]
        return [term._replace(output=EVERY_OUTPUT, vectors=self.vectors[leaves].ravel())]


def tree_term(tree: Tree, quantization: Quantization, binning: Binning, output: int) -> TreeTerm:
    """The tree as the model keeps it: on the table's columns, with thresholds in place of bins."""
    order = level_order(tree.nodes)
    nodes = np.zeros(len(order), MODEL_NODE)
    scales = (quantization.gradient_scale, quantization.hessian_scale)
    _to_model_nodes(tree.nodes, order, binning.features, binning.edges, scales, nodes)
    if not tree.right_sets.size:
        return TreeTerm(nodes, _NO_SETS, output)
    features = binning.features[tree.nodes["feature"][order]]
    words = np.where(features["categorical"] & (nodes["left"] > 0), words_for(features["bins"]), 0)
    return TreeTerm(
        nodes, tree.right_sets[order][np.arange(tree.right_sets.shape[1]) < words[:, None]], output
    )


@kernel
def _to_model_nodes(
    grown: Array, order: Array, features: Array, edges: Array, scales: tuple[float, float], nodes: Array
) -> None:
    gradient_scale, hessian_scale = scales
    next_left = 1
    for index in range(len(grown)):
        source = grown[order[index]]
        node = nodes[index]
        node.value = source.value
        node.weight = source.sum_hessian / hessian_scale
        if source.left:
            feature = features[source.feature]
            node.left = next_left
            next_left += 2
            node.missing_left = source.missing_left
            node.column = feature.column
            node.gain = source.gain / gradient_scale * hessian_scale / gradient_scale
            node.threshold = 0.0 if feature.categorical else edges[feature.first_edge + source.bin - 1]
