"""A fitted estimator in other programs' formats."""

import importlib.util
import os
from typing import Any, Literal

from sklearn.utils.validation import check_is_fitted

from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.export.xgboost import xgboost_json
from stagewise.runtime.files import replacing


class Shipping:
    """`docs/shipping.md` describes both formats."""

    @on_a_snapshot
    def to_onnx(self: Any, path: str | os.PathLike[str]) -> None:
        """Write an ONNX graph that takes the caller's columns, and whose first output is the prediction."""
        check_is_fitted(self)
        if importlib.util.find_spec("onnx") is None:
            raise ModuleNotFoundError("to_onnx needs onnx: install stagewise with its extra `onnx`.")
        from stagewise.export.onnx import onnx_bytes

        content = onnx_bytes(self.model_)
        with replacing(path) as file:
            file.write(content)

    @on_a_snapshot
    def to_xgboost(
        self: Any, path: str | os.PathLike[str], *, missing: Literal["gap", "zero"] | None = None
    ) -> None:
        """Write XGBoost's JSON model, or raise ValueError naming what that format cannot hold.

        XGBoost cannot tell NaN from an absent sparse entry. `missing` says which of the two they both
        stand for; by default, zero if the model was fitted on a sparse matrix.
        """
        check_is_fitted(self)
        if missing not in (None, "gap", "zero"):
            raise ValueError(f"missing must be 'gap', 'zero' or None, not {missing!r}.")
        if missing is None and self._facts.sparse == "with gaps":
            raise ValueError(
                "XGBoost's format cannot tell NaN from an absent sparse entry, and this model was fitted on "
                "both. Pass missing='gap' to serve dense rows, or missing='zero' for sparse rows with no NaN."
            )
        is_zero = missing == "zero" if missing else self._facts.sparse is not None
        loss = None if self.model_.classes is not None or self.loss == "custom" else self._loss()
        category_dtypes = self._facts.category_dtypes or {}
        content = xgboost_json(self.model_, loss, self._KIND == "ranking", is_zero, category_dtypes)
        with replacing(path) as file:
            file.write(content)
