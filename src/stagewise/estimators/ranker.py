"""Learning to rank."""

from typing import Any, Self

import numpy as np

from stagewise.boosting.problem import by_first_row
from stagewise.data.targets import TargetScale, finite_numbers, id_codes, read_vector, read_weights
from stagewise.estimators.alignment import warn_of_other_row_order
from stagewise.estimators.inputs import Given, Inputs
from stagewise.estimators.newton import Boost
from stagewise.estimators.peers import suggesting
from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.estimators.targets import Predictor
from stagewise.losses import LambdaMART
from stagewise.metrics.orders import ndcg
from stagewise.runtime.jit import Array


class BoostRanker(Predictor, Boost):
    """Newton trees that score rows so that, within a query, the more relevant come higher.

    The fit is automatic unless `n_estimators` is set. `docs/parameters.md` describes each parameter.
    """

    _KIND = "ranking"
    _DEFAULT_LOSS = "lambdamart"

    @suggesting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        offset: Any = None,
        groups: Any = None,
        time_order: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """`y` is each row's relevance, and `qid` its query: ids of any type, in any order."""
        if qid is None:
            raise ValueError("BoostRanker needs each row's query: call fit(X, y, qid=ids).")
        others = {"qid": qid, "offset": offset, "groups": groups, "time_order": time_order}
        return self._fit(
            Given(X, y, sample_weight, others),
            Given(X_val, y_val, sample_weight_val, {"qid": qid_val, "offset": offset_val}),
        )

    @on_a_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any, offset: Any = None) -> float:
        """NDCG over each query's first 10 rows, or the loss's `k`."""
        scores = np.asarray(self.predict(X, offset))
        warn_of_other_row_order(X, {"y": y, "sample_weight": sample_weight, "qid": qid})
        relevance, queries = (read_vector(*each, len(scores)) for each in ((y, "y"), (qid, "qid")))
        weights = read_weights(sample_weight, "sample_weight", len(scores))
        k = getattr(self.loss, "k", LambdaMART.k)
        return ndcg(finite_numbers(relevance, "y"), scores, id_codes(queries, "qid"), weights, k)

    def _learn_target(self, inputs: Inputs) -> tuple[None, TargetScale]:
        return None, TargetScale()

    def _encode_target(self, inputs: Inputs, classes: Any, scale: TargetScale) -> Array:
        return finite_numbers(inputs.target, f"y{inputs.suffix}")

    def _keys(self, inputs: Inputs) -> Array:
        queries = id_codes(inputs.others["qid"], f"qid{inputs.suffix}")
        if inputs.weights is not None and (inputs.weights != by_first_row(inputs.weights, queries)).any():
            raise ValueError(
                f"sample_weight{inputs.suffix} differs within a query. A ranker weighs whole queries, so "
                "give all of a query's rows the same weight."
            )
        if not inputs.suffix and (inputs.target == by_first_row(inputs.target, queries)).all():
            raise ValueError(
                "No query has two rows of different relevance, so there is no order. Check qid and y."
            )
        return queries
