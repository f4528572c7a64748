"""What the estimators named after scikit-learn's share."""

from typing import Any, ClassVar

from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from stagewise.estimators.base import Estimator
from stagewise.estimators.parameters import is_auto
from stagewise.learners.componentwise import Componentwise
from stagewise.tree.settings import TreeSettings


class Classic(Estimator):
    _VALUES_PER_THREAD = 500_000  # much of a round is on one thread, while the others would spin
    _AUTO_DEPTH: ClassVar[int] = 3
    estimator: Any
    max_depth: Any
    max_leaf_nodes: int | None

    @property
    def estimators_(self) -> list[Any]:
        """Each round's fitted `estimator`, or tree as an array of nodes; a list, if each class has one."""
        check_is_fitted(self)
        terms = [self.model_.terms[index] for index in range(len(self.model_.terms))]
        size = len(terms) // self.n_estimators_
        return terms if size == 1 else [terms[first : first + size] for first in range(0, len(terms), size)]

    def _check_estimator(self, kind: str) -> None:
        estimator, is_kind = self.estimator, is_regressor if kind == "regressor" else is_classifier
        if isinstance(estimator, Componentwise) and kind == "regressor":
            estimator.check()
        elif isinstance(estimator, type):
            raise TypeError(f"estimator must be an instance, not a class: write {estimator.__name__}().")
        elif estimator is not None and not (hasattr(estimator, "__sklearn_tags__") and is_kind(estimator)):
            raise TypeError(
                f"The estimator for {type(self).__name__} must be a scikit-learn {kind}, "
                f"and {type(estimator).__name__} is not."
            )

    def _trees(self) -> TreeSettings:
        depth, leaves = self.max_depth, self.max_leaf_nodes
        if is_auto(depth):
            depth = None if leaves else self._AUTO_DEPTH
        return TreeSettings("leafwise", depth and int(depth), leaves and int(leaves))
