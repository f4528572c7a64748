"""What the estimators named after scikit-learn's share."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.estimators.base import Estimator
from stagewise.estimators.parameters import is_auto
from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.runtime.jit import Array
from stagewise.tree.settings import TreeSettings


class Classic(Estimator):
    _VALUES_PER_THREAD = 500_000  # much of a round is on one thread, while the others would spin
    _AUTO_DEPTH: ClassVar[int] = 3
    estimator: Any
    max_depth: Any
    max_leaf_nodes: int | None

    @property
    @on_a_snapshot
    def estimators_(self) -> list[Any]:
        """Each round's fitted `estimator`, or tree as an array of nodes; a list, if each class has one."""
        check_is_fitted(self)
        terms = [self.model_.terms[index] for index in range(len(self.model_.terms))]
        size = len(terms) // self.n_estimators_
        return terms if size == 1 else [terms[first : first + size] for first in range(0, len(terms), size)]

    @on_a_snapshot
    def _reported(self, name: str, absent: str = "") -> Array:
        check_is_fitted(self)
        if name not in self._facts.by_round:
            raise AttributeError(absent)
        return np.array(self._facts.by_round[name])

    def _trees(self) -> TreeSettings:
        depth, leaves = self.max_depth, self.max_leaf_nodes
        if is_auto(depth):
            depth = None if leaves else self._AUTO_DEPTH
        return TreeSettings("leafwise", depth and int(depth), leaves and int(leaves))
