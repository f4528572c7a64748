"""AdaBoost's own learner: a classification tree (Breiman et al., 1984) on weighted rows."""

import dataclasses

import numpy as np

from stagewise.backends.base import Gradients, TrainingState
from stagewise.backends.cpu import ClassState, CpuState, in_memory
from stagewise.learners.tree import tree_term
from stagewise.losses.classification import VoteLoss
from stagewise.model.forest import Forest, TreeTerm
from stagewise.model.votes import vote
from stagewise.runtime.jit import Array
from stagewise.tree.gain import split_params_in
from stagewise.tree.leaves import add_by_leaf, sum_by_leaf
from stagewise.tree.nodes import Tree
from stagewise.tree.params import TreeParams
from stagewise.tree.quantization import Quantization


class VotingTreeLearner:
    """Splits by Gini impurity, which is least squares on each class's indicator.

    A discrete stump for two classes instead minimises the weighted error, as AdaBoost's derivation asks.
    """

    assemble = Forest.of

    def __init__(self, state: CpuState, params: TreeParams, n_classes: int, algorithm: str) -> None:
        self._n_classes = max(2, n_classes)
        self._class_state = ClassState(state.dataset, self._n_classes, state.pool)
        self._params = params
        self._algorithm = algorithm
        self._by_error = algorithm == "discrete" and n_classes <= 2 and params.grows_stumps

    def fit(self, gradients: Gradients) -> "VotingTree":
        state = in_memory(gradients.state)
        weights = VoteLoss().row_weights(state.buffers)[0]
        quantization = self._class_state.quantize_weights(weights, gradients.round_number % self._n_classes)
        split_params = split_params_in(quantization, self._params, self._by_error)
        tree = self._class_state.grow_tree(self._params, quantization, split_params, 0)

        leaves = self._class_state.leaves(tree)
        cells = leaves * self._n_classes + state.buffers.target
        totals = sum_by_leaf(cells, len(tree.nodes) * self._n_classes, weights).reshape(-1, self._n_classes)
        error = float(np.sort(totals, axis=1)[:, :-1].sum())
        # A pure leaf has no finite log-odds.
        totals += 0.5 / len(leaves) if self._algorithm == "real" else 1e-300
        votes = vote(self._algorithm, totals / totals.sum(axis=1, keepdims=True))
        return VotingTree(
            tree, quantization, state, leaves, votes * (tree.nodes["left"] == 0)[:, None], error
        )


@dataclasses.dataclass
class VotingTree:
    tree: Tree
    quantization: Quantization
    state: CpuState
    leaves: Array  # [training row]
    votes: Array  # [node, output]
    error: float  # the share of the weight that it misclassifies

    def training_predictions(self) -> Array:
        return self.votes[self.leaves]

    def scale(self, factor: float) -> None:
        self.votes *= factor

    def add_to(self, state: TrainingState) -> None:
        leaves = self.leaves if state is self.state else in_memory(state).leaves(self.tree)
        add_by_leaf(in_memory(state).buffers.raw_scores, leaves, np.ascontiguousarray(self.votes.T))

    def terms(self) -> list[TreeTerm]:
        """The same splits for each output."""
        terms = []
        for output, votes in enumerate(self.votes.T):
            self.tree.nodes["value"] = votes
            terms.append(tree_term(self.tree, self.quantization, self.state.dataset.binning, output))
        return terms
