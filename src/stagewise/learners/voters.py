"""AdaBoost's own learner: a classification tree on weighted rows."""

import dataclasses

import numpy as np

from stagewise.learners.trees import tree_term
from stagewise.losses.exponential import VoteLoss
from stagewise.model.forest import Forest, Term
from stagewise.model.votes import vote
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.gain import penalties_in
from stagewise.tree.groups import sum_by_group
from stagewise.tree.grower import Grower
from stagewise.tree.nodes import Tree
from stagewise.tree.quantize import SHARED_BITS, Units
from stagewise.tree.rows import LocalRows
from stagewise.tree.settings import TreeSettings


@dataclasses.dataclass
class VotingTree:
    tree: Tree
    units: Units
    rows: LocalRows
    leaves: Array  # [training row]
    votes: Array  # [node, output]
    error: float  # the share of the weight that it misclassifies

    def scale(self, factor: float) -> None:
        self.votes *= factor

    def add_to(self, rows: LocalRows) -> None:
        leaves = self.leaves if rows is self.rows else rows.leaves(self.tree)
        for scores, votes in zip(rows.fit.scores, self.votes.T, strict=True):
            scores += votes.take(leaves, mode="clip")

    def terms(self) -> list[Term]:
        """The same splits for each output."""
        terms = []
        for output, votes in enumerate(self.votes.T):
            self.tree.nodes["value"] = votes
            terms.append(tree_term(self.tree, self.units, self.rows.binning, output))
        return terms


class TreeVoter:
    """Splits by Gini impurity, which is least squares on each class's indicator.

    A discrete stump for two classes instead minimises the weighted error, as AdaBoost's derivation asks.
    """

    assemble = Forest.of

    def __init__(
        self, rows: LocalRows, classes: int, algorithm: str, settings: TreeSettings, team: Team
    ) -> None:
        self._rows, self._classes, self._algorithm, self._settings = (
            rows,
            max(2, classes),
            algorithm,
            settings,
        )
        self._grower = Grower(rows, settings, team, self._classes if classes > 2 else 1)
        self._by_error = (
            algorithm == "discrete"
            and classes <= 2
            and 2 in (settings.max_leaves, 1 + (settings.max_depth or 0))
        )
        self._takes_turns = classes > 2 and rows.binning.columns["categorical"].any()
        self._labels = rows.target.astype(np.int64)
        # A row's word is its weight times this: its label in the high half, and 1 in the low.
        labels = 2 * self._labels[None] - 1 if classes <= 2 else self._labels == np.arange(classes)[:, None]
        self._patterns = (labels.astype(np.int64) << 32) + 1

    def fit(self, round_number: int, output: int) -> VotingTree:
        rows, classes = self._rows, self._classes
        weights = VoteLoss().row_weights(rows.fit)[0]
        scale = 2.0**SHARED_BITS
        # Categories are ordered by the first plane's class, so the classes take turns at being first.
        patterns = np.roll(self._patterns, round_number, axis=0) if self._takes_turns else self._patterns
        sums = rows.plant_words(patterns * (weights * scale + 0.5).astype(np.int64))
        units = Units(scale, scale, 1, *sums, scale * float(np.square(weights).sum()))
        tree = self._grower.grow(units, penalties_in(units, self._settings, self._by_error), 0)

        leaves, nodes = rows.leaves(tree), len(tree.nodes)
        totals = sum_by_group(leaves * classes + self._labels, nodes * classes, weights).reshape(
            nodes, classes
        )
        error = float(np.sort(totals, axis=1)[:, :-1].sum())
        totals += (
            0.5 / rows.count if self._algorithm == "real" else 1e-300
        )  # a pure leaf has no finite log-odds
        votes = vote(self._algorithm, totals / totals.sum(axis=1, keepdims=True))
        return VotingTree(tree, units, rows, leaves, votes * (tree.nodes["left"] == 0)[:, None], error)
