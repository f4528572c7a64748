"""Why a fitted estimator predicts what it does. `docs/explaining.md` describes each method."""

import copy
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stagewise.cluster.access import by_partition, is_partitioned
from stagewise.data.resident import to_host
from stagewise.data.schema import names_of
from stagewise.data.targets import read_weights
from stagewise.estimators.snapshot import on_a_snapshot
from stagewise.explain import effects
from stagewise.explain.columns import position_in
from stagewise.explain.contributions import contributions
from stagewise.explain.explanation import Explanation
from stagewise.explain.leaves import leaves_of
from stagewise.explain.nodes import node_table
from stagewise.runtime.jit import Array

_MOST_PAIRED, _MOST_SHOWN = 12, 6
_SCORE_NAMES = {
    "exp": "log of the prediction",
    "sorted": "quantile",
    "logistic": "log-odds",
    "half_logistic": "half the log-odds",
    "probabilities": "log-odds",
    "softmax": "class score",
}


def _explained(estimator: Any, X: Any, offset: Any) -> list[Array]:
    explanation = estimator.explain(X, offset)
    return [explanation.values, explanation.base_values, explanation.data.astype(np.float64)]


class Explaining:
    @on_a_snapshot
    def explain(self: Any, X: Any, offset: Any = None) -> Explanation:
        """SHAP values, in the columns that the model was fitted to.

        With the base values they add up to the raw score: a classifier's `decision_function`, and for
        the others `predict`, or its logarithm under a log link. Of a Dask collection, they are lazy.
        """
        if is_partitioned(X):
            values, base, data = by_partition(_explained, copy.copy(self), X, offset)
            return Explanation(
                values, base, data, self.model_.schema, self._output_names(), self._score_name()
            )
        encoded = to_host(self._encode(X))
        model, offset = self.model_, self._offset(offset, encoded.shape[0])
        values, base = contributions(model, encoded, self.n_jobs)
        base += 0 if offset is None else offset
        if model.link == "sorted":  # where quantiles cross, `predict` swaps them, so their parts go too
            order = model.scores(encoded, self.n_jobs).argsort(axis=1, kind="stable")
            values, base = np.take_along_axis(values, order[:, None], 2), np.take_along_axis(base, order, 1)
        if len(model.start) == 1:
            values, base = values[:, :, 0], base[:, 0]
        if (factor := self._score_factor()) != 1:
            values, base = values * factor, base * factor
        return Explanation(
            values, base, encoded.copy(), model.schema, self._output_names(), self._score_name()
        )

    @on_a_snapshot
    def partial_dependence(
        self: Any,
        X: Any,
        column: str | int,
        values: int | Sequence[Any] | Array = 30,
        *,
        scale: Literal["prediction", "score"] = "prediction",
        offset: Any = None,
        sample_weight: Any = None,
    ) -> effects.PartialDependence:
        """Each row's prediction, and their mean, as `column` takes each of `values`, or so many of its own.

        A classifier's prediction is a probability here: of the second of two classes, or of each of more.
        """
        encoded, model = self._some_rows(X), self.model_
        position, offset = position_in(model.schema, column), self._offset(offset, encoded.shape[0])
        weights = read_weights(sample_weight, "sample_weight", encoded.shape[0])
        if scale not in ("prediction", "score"):
            raise ValueError(f"scale must be 'prediction' or 'score', not {scale!r}.")
        if not isinstance(values, numbers.Integral):
            codes = effects.given_values(model.schema, position, values)
        elif int(values) < 2:
            raise ValueError(f"values must be a count of at least 2, or a list of values, not {values}.")
        else:
            codes = effects.usual_values(model.schema, position, encoded, int(values))

        def predict(changed: Any) -> Array:
            scores = model.scores(changed, self.n_jobs) + (0 if offset is None else offset)
            if scale == "score" and model.link != "sorted":
                return scores * self._score_factor()
            return model.predictions(scores).reshape(len(scores), -1)[:, -len(model.start) :]

        shown, curves = effects.curves_along(predict, model.schema, encoded, position, codes)
        curves = curves[:, :, 0] if len(model.start) == 1 else curves
        return effects.PartialDependence(
            names_of(model.schema)[position],
            shown,
            curves,
            np.average(curves, axis=0, weights=weights),
            self._output_names(),
            self._score_name() if scale == "score" else self._prediction_name(),
        )

    @on_a_snapshot
    def interactions(self: Any, X: Any, columns: Sequence[str | int] | None = None) -> Any:
        """An Arrow table of pairs of columns, strongest first: by default, pairs of the 12 that gained most.

        A strength is in the raw score's units. It is 0 where the two columns' effects simply add.
        """
        encoded, model = self._some_rows(X), self.model_
        if isinstance(columns, str):
            raise TypeError(f"columns must be a list of columns, not the one name {columns!r}.")
        if columns is not None:
            positions = list(dict.fromkeys(position_in(model.schema, each) for each in columns))
        elif model.schema.width <= _MOST_PAIRED:
            positions = list(range(model.schema.width))
        elif hasattr(self, "feature_importances_"):
            positions = np.argsort(-self.feature_importances_, kind="stable")[:_MOST_PAIRED].tolist()
        else:
            raise ValueError("This model cannot rank its columns, so list those to pair in columns=.")

        def score(changed: Any) -> Array:
            return model.scores(changed, self.n_jobs) * self._score_factor()

        return effects.interaction_table(score, model.schema, encoded, sorted(positions))

    @on_a_snapshot
    def apply(self: Any, X: Any) -> Array:
        """[row, tree]: the leaf that the row reaches, as its `node` in `trees_table`."""
        encoded = to_host(self._encode(X))
        return leaves_of(self.model_, encoded, self.n_jobs)

    @on_a_snapshot
    def trees_table(self: Any) -> Any:
        """An Arrow table with a row for each node of each tree."""
        check_is_fitted(self)
        return node_table(self.model_, self._score_factor())

    @property
    def _repr_html_(self: Any) -> Any:
        """A fitted model's summary, wherever scikit-learn would draw its diagram."""
        diagram = super()._repr_html_  # type: ignore[misc]  # absent if the user has asked for text
        return self._summary_html if hasattr(self, "model_") else diagram

    def _repr_mimebundle_(self: Any, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    @on_a_snapshot
    def _summary_html(self: Any) -> str:
        from stagewise.explain.markup import summary_html  # only a notebook need import the templates

        model, shares = self.model_, getattr(self, "feature_importances_", np.zeros(0))
        names, kinds = names_of(model.schema), {"train": "Training", "validation": "Validation"}
        return summary_html(
            kind=type(self).__name__,
            target=self.target_name_,
            rounds=model.rounds,
            width=model.schema.width,
            classes=None if model.classes is None else len(model.classes),
            metric=self.metric_,
            search=self.search_,
            diagnostics=self.diagnostics_,
            losses={kinds[key]: self.history_[key][-1] for key in kinds if self.history_.get(key)},
            columns=[
                (names[position], shares[position])
                for position in np.argsort(-shares, kind="stable")[:_MOST_SHOWN]
                if shares[position] > 0
            ],
        )

    def _some_rows(self: Any, X: Any) -> Any:
        encoded = to_host(self._encode(X))
        if not encoded.shape[0]:
            raise ValueError("X has no rows, so there is nothing to average over.")
        return encoded

    def _score_factor(self: Any) -> float:
        return self._factor_for(len(self.model_.start))

    def _output_names(self: Any) -> list[Any] | None:
        model, targets = self.model_, (self._facts.roles or {}).get("target", ())
        if len(model.start) == 1:
            return None
        if model.link == "sorted":
            return list(self._loss().levels)
        if len(targets) == len(model.start):
            return list(targets)
        return list(range(len(model.start))) if model.classes is None else model.classes.tolist()

    def _score_name(self: Any) -> str:
        model = self.model_
        name = _SCORE_NAMES.get(model.link) if self._score_factor() == 1 else "half the log-odds"
        if name and model.classes is not None and len(model.start) == 1:
            return f"{name} of {model.classes[-1]}"
        return name or self._prediction_name()

    def _prediction_name(self: Any) -> str:
        if self._KIND == "classification":
            return "probability" + f" of {self.model_.classes[-1]}" * (len(self.model_.start) == 1)
        return {"ranking": "ranking score", "survival": "risk"}.get(self._KIND, "prediction")
