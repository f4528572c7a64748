"""What a fitted estimator knows besides its model. The model file keeps it, under these names."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from stagewise.data.table import Table


class Facts(NamedTuple):
    history: dict[str, list[float]]
    metric: str
    chosen_params: dict[str, Any]
    has_text_names: bool  # scikit-learn shows names only if all are text
    target_name: str | None
    constant: list[float]  # the scores of the best constant model
    by_round: dict[str, list[float]]  # whatever else the method reports
    scale: Sequence[Any] = ()  # the target's exponent and origin in training
    roles: dict[str, Any] | None = None  # the columns that the command read offsets, queries and so on from
    search: dict[str, Any] | None = None  # what an automatic fit tried and kept
    sparse: str | None = None  # if it was fitted on a sparse matrix: "full", or "with gaps" if that held NaN
    maker: str | None = None  # the library whose model this is, if it was imported
    fingerprint: dict[str, Any] | None = None  # of the latest fit's rows, so that a report can know them
    target_columns: list[str] | None = None  # if y was a table of several
    diagnostics: Sequence[dict[str, Any]] = ()
    category_dtypes: dict[str, str] | None = None  # by position, of integer categories, for `to_xgboost`

    @classmethod
    def of_input(cls, table: Table, target_name: str | None, settled: dict[str, Any]) -> Self:
        """Those that are known before the first round."""
        has_text_names = table.labels is not None and all(isinstance(label, str) for label in table.labels)
        sparse = None
        if scipy.sparse.issparse(table.numbers):
            sparse = "with gaps" if np.isnan(table.numbers.data).any() else "full"
        return cls({}, "", settled, has_text_names, target_name, [], {}, sparse=sparse)

    def after(self, earlier: Self, rounds: int) -> Self:
        """These, as the sequel to an earlier fit of so many rounds."""
        return self._replace(
            history=_joined(earlier.history, self.history, rounds),
            by_round=_joined(earlier.by_round, self.by_round, rounds),
            has_text_names=earlier.has_text_names,
            roles=self.roles or earlier.roles,
        )


def _joined(
    earlier: dict[str, list[float]], later: dict[str, list[float]], rounds: int
) -> dict[str, list[float]]:
    """Each round's figures, with NaN for the earlier rounds that lack one."""
    return {
        name: [*earlier.get(name, []), *[math.nan] * rounds][:rounds] + each for name, each in later.items()
    }
