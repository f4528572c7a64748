"""What the estimators of gradient boosting and AdaBoost share."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.boosting.params import BoosterParams
from stagewise.estimators.base import Estimator
from stagewise.estimators.fitted import on_a_snapshot
from stagewise.estimators.parameters import is_auto
from stagewise.runtime.jit import Array


class Classic(Estimator):
    _VALUES_PER_THREAD = 500_000  # much of a round is on one thread, while the others would spin
    _AUTO_DEPTH: ClassVar[int] = 3
    estimator: Any
    learning_rate: float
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
        if name not in self.model_.info.by_round:
            raise AttributeError(absent)
        return np.array(self.model_.info.by_round[name])

    def _shared_params(self, seed: int) -> BoosterParams:
        max_depth = self.max_depth
        if is_auto(max_depth):
            max_depth = None if self.max_leaf_nodes else self._AUTO_DEPTH
        return BoosterParams(
            n_estimators=self.n_estimators,
            learning_rate=float(self.learning_rate),
            seed=seed,
            estimator=self.estimator,
            growth="leafwise",
            max_depth=max_depth and int(max_depth),
            max_leaves=self.max_leaf_nodes and int(self.max_leaf_nodes),
        )
