"""One row at a time, for services. `docs/serving.md` describes it."""

import math
from typing import Any

from sklearn.utils.validation import check_is_fitted

from stagewise.data.row import as_table
from stagewise.runtime.jit import Array


class Serving:
    def _row_scores(self: Any, row: Any, offset: Any) -> Array:
        """[1, output]: what `_scores` gives for a table of this row."""
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        model = self.model_
        scores = model.row_scores(row)
        if scores is None:
            return self._scores(as_table(row), None if offset is None else [offset], checks_names=False)
        if offset is None and not model.needs_offset:
            return scores
        if isinstance(offset, float | int) and math.isfinite(offset) and model.link != "softmax":
            return scores + float(offset)
        return scores + self._offset(None if offset is None else [offset], 1)
