"""AdaBoost's own learner: a classification tree on weighted rows."""

import dataclasses

import numpy as np

from stagewise.learners.trees import tree_term
from stagewise.losses.exponential import VoteLoss
from stagewise.model.forest import Forest, Term
from stagewise.model.votes import vote
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.class_rows import ClassRows
from stagewise.tree.gain import penalties_in
from stagewise.tree.groups import add_by_group, sum_by_group
from stagewise.tree.grower import grow
from stagewise.tree.nodes import Tree
from stagewise.tree.quantize import Units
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
        add_by_group(rows.fit.scores, leaves, np.ascontiguousarray(self.votes.T))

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
        self._rows, self._classes = rows, max(2, classes)
        self._algorithm, self._settings = algorithm, settings
        self._class_rows = ClassRows(rows, self._classes, team)
        self._bench = self._class_rows.bench(settings)
        is_stump = settings.max_depth == 1 or settings.max_leaves == 2
        self._by_error = algorithm == "discrete" and classes <= 2 and is_stump

    def fit(self, round_number: int, output: int) -> VotingTree:
        rows, classes = self._rows, self._classes
        weights = VoteLoss().row_weights(rows.fit)[0]
        units = self._class_rows.plant_weights(weights, lead=round_number % classes)
        tree = grow(self._bench, units, penalties_in(units, self._settings, self._by_error), 0)

        leaves = self._class_rows.leaves(tree)
        totals = sum_by_group(leaves * classes + rows.target, len(tree.nodes) * classes, weights)
        totals = totals.reshape(-1, classes)
        error = float(np.sort(totals, axis=1)[:, :-1].sum())
        # A pure leaf has no finite log-odds.
        totals += 0.5 / rows.count if self._algorithm == "real" else 1e-300
        votes = vote(self._algorithm, totals / totals.sum(axis=1, keepdims=True))
        return VotingTree(tree, units, rows, leaves, votes * (tree.nodes["left"] == 0)[:, None], error)
