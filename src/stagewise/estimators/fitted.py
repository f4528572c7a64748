"""What every fitted estimator can do. The work is in `model/`, `explain/` and `export/`."""

import copy
import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from stagewise.backends.cuda.access import gpu_raw_scores
from stagewise.backends.distributed.access import by_partition, is_partitioned
from stagewise.data.matrix import EncodedTable, is_on_gpu, to_host
from stagewise.data.table import in_column_order, open_table, warn_of_other_row_order
from stagewise.data.targets import (
    class_codes,
    finite_numbers,
    label_indicators,
    read_columns,
    read_vector,
    read_weights,
)
from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.parameters import check_parameter, parameters_to_json
from stagewise.explain.columns import position_in
from stagewise.explain.contributions import shap_values
from stagewise.explain.effects import (
    PartialDependence,
    grid_for,
    interaction_table,
    with_columns,
)
from stagewise.explain.explanation import Explanation
from stagewise.explain.nodes import leaf_indices, node_table
from stagewise.explain.summary import describe_fit
from stagewise.explain.words import TextRows
from stagewise.export.xgboost import xgboost_json
from stagewise.families import family_of
from stagewise.links import HALF_LOGIT, SORTED
from stagewise.losses.base import Loss, TaskKind
from stagewise.losses.distribution import Distribution
from stagewise.losses.quantile import Quantile
from stagewise.metrics.distributions import distribution_metrics
from stagewise.metrics.named import Truth
from stagewise.model.file import write_model
from stagewise.model.model import Model
from stagewise.runtime.extras import require_extra
from stagewise.runtime.files import replacing
from stagewise.runtime.jit import Array, Function, is_ours
from stagewise.version import __version__

if TYPE_CHECKING:
    from stagewise.report.page import Report

_MAX_PAIRED_COLUMNS = 12


def on_a_snapshot(method: Function) -> Function:
    """Run a method on a shallow copy of its estimator, so that another thread's refit cannot reach it."""

    @functools.wraps(method)
    def on_the_copy(self: Any, *arguments: Any, **named: Any) -> Any:
        # `copy.copy` is slower, but only it knows of a subclass's slots.
        snapshot = copy.copy(self) if getattr(self, "__slots__", ()) else object.__new__(type(self))
        snapshot.__dict__ = self.__dict__.copy()
        return method(snapshot, *arguments, **named)

    return cast(Function, on_the_copy)


def takes_partitions(method: Function) -> Function:
    """Let a method of `X` and `offset` that returns an array take a table in partitions."""

    @functools.wraps(method)
    def anywhere(self: Any, X: Any, offset: Any = None) -> Any:
        if is_partitioned(X):
            return by_partition(functools.partial(_in_a_list, anywhere), copy.copy(self), X, offset)[0]
        return method(self, X, offset)

    return cast(Function, anywhere)


def _in_a_list(method: Callable[..., Array], *arguments: Any) -> list[Array]:
    return [method(*arguments)]


def _explanation_arrays(estimator: "FittedMethods", X: Any, offset: Any) -> list[Array]:
    explanation = estimator.explain(X, offset)
    return [explanation.values, explanation.base_values, explanation.data.astype(np.float64)]


class FittedMethods(BaseEstimator):
    """A model that was fitted with an `offset` needs one wherever it is given an `X`."""

    task: ClassVar[TaskKind]
    """`"regression"`, `"classification"`, `"ranking"` or `"survival"`."""
    binary_score_factor: ClassVar[float] = 1.0  # from a two-class model's raw score to `decision_function`

    model_: Model
    n_jobs: int | None
    # Set with `model_`, by `set_model`.
    chosen_params_: dict[str, Any]
    classes_: Array
    diagnostics_: list[dict[str, Any]]
    history_: dict[str, list[float]]
    metric_: str
    n_estimators_: int
    n_features_in_: int
    search_: dict[str, Any] | None
    target_name_: str | None

    def get_loss(self) -> Loss:
        """The loss that the parameters name, as an object."""
        raise NotImplementedError

    def set_model(self, model: Model) -> Self:
        """Make this estimator a fitted one, with that model."""
        info = model.info
        fitted: dict[str, Any] = {
            "model_": model,
            "target_name_": info.target_name,
            "history_": info.history,
            "metric_": info.metric,
            "chosen_params_": info.chosen_params,
            "search_": info.search,
            "diagnostics_": list(info.diagnostics),
            "n_estimators_": model.rounds,
            "n_features_in_": model.schema.width,
        }
        if info.has_text_names:
            fitted["feature_names_in_"] = np.array(model.schema.names, object)
        if model.classes is not None:
            fitted["classes_"] = model.classes
        self.__dict__.update(fitted)  # in one step, since other threads may be predicting
        for stale in {"feature_names_in_", "trace_"} - fitted.keys():
            self.__dict__.pop(stale, None)
        return self

    @on_a_snapshot
    @takes_partitions
    def predict(self, X: Any, offset: Any = None) -> Array:
        """A value, or the likeliest class, for each row; a column for each output, if there are several."""
        return self._fitted_model().predict_from_scores(self.raw_scores(X, offset))

    def predict_one(self, row: Any, offset: Any = None) -> Any:
        """`predict` for one row, in microseconds. It takes a dict, a list or a 1-D array."""
        model = self._whole_model()
        return model.predict_from_scores(model.row_scores(row, offset, type(self).__name__))[0]

    @on_a_snapshot
    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """The predictions after each round."""
        return map(self._fitted_model().predict_from_scores, self._staged_scores(X, offset))

    @on_a_snapshot
    def raw_scores(self, X: Any, offset: Any = None) -> Array:
        """[row, output]: the base score, the terms and any offset, added up, before the link."""
        if (scores := self._fitted_model().only_row_scores(X, offset)) is not None:
            return scores
        encoded = self._encode(X)
        if offset is not None:
            warn_of_other_row_order(X, {"offset": offset})
        offsets = self.model_.read_offset(offset, encoded.shape[0])
        scores = gpu_raw_scores(self.model_, encoded) if is_on_gpu(encoded) else None
        if scores is None:
            scores = self.model_.score_encoded(to_host(encoded), self.n_jobs)
        return scores if offset is None else scores + offsets

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain of all terms."""
        return self._fitted_model().importances()

    def feature_importances(self, kind: Literal["gain", "split", "cover"] = "gain") -> Array:
        """Each column's share of the gain, of the number of splits, or of their cover (sum of Hessians)."""
        return self._fitted_model().importances(kind)

    @property
    def score_factor_(self) -> float:
        """From the raw scores to those that `decision_function` and explanations show."""
        return self.binary_score_factor if self._fitted_model().n_outputs == 1 else 1.0

    @property
    def output_names_(self) -> list[Any] | None:
        """Of a model with several outputs: its quantiles' levels, its parameters, targets or classes."""
        model = self._fitted_model()
        targets = (model.info.roles or {}).get("target", ())
        if model.n_outputs == 1:
            return None
        if model.link is SORTED and isinstance(loss := self.get_loss(), Quantile):
            return list(loss.levels)
        if family := family_of(model.link):
            return [parameter.score_name for parameter in family.parameters]
        if len(targets) == model.n_outputs:
            return list(targets)
        return list(range(model.n_outputs)) if model.classes is None else model.classes.tolist()

    @on_a_snapshot
    def summary(self) -> str:
        """What was noticed, tried and kept, and the estimated loss on each kind of new row."""
        return describe_fit(type(self).__name__, self._fitted_model())

    @on_a_snapshot
    def report(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        qid: Any = None,
        event: Any = None,
    ) -> "Report":
        """A page on how good the model is on these rows, and why. A notebook shows it; it has `save`.

        A ranker needs `qid`. A survival model needs `event`, with the times as `y`.
        """
        self._whole_model()
        require_extra("The report", "plot", "matplotlib")
        from stagewise.estimators.reporting import report_for

        return report_for(
            self, FitArguments(X, y, sample_weight, {"offset": offset, "qid": qid, "event": event})
        )

    @on_a_snapshot
    def explain(self, X: Any, offset: Any = None) -> Explanation:
        """SHAP values, in the columns that the model was fitted to.

        With the base values they add up to the raw score: a classifier's `decision_function`, and for
        the others `predict`, or its logarithm under a log link. Of a Dask collection, they are lazy.
        """
        model = self._fitted_model()
        labels = (model.schema, self.output_names_, self._score_name())
        if is_partitioned(X):
            values, base, data = by_partition(_explanation_arrays, copy.copy(self), X, offset)
            return Explanation(values, base, data, *labels)
        encoded = to_host(self._encode(X))
        offsets = model.read_offset(offset, encoded.shape[0])
        values, base = shap_values(model, encoded, self.n_jobs)
        base = base + offsets
        if model.link is SORTED:  # where quantiles cross, `predict` swaps them, so their parts go too
            order = model.score_encoded(encoded, self.n_jobs).argsort(axis=1, kind="stable")
            values = np.take_along_axis(values, order[:, None], 2)
            base = np.take_along_axis(base, order, 1)
        if model.n_outputs == 1:
            values = values[:, :, 0] * self.score_factor_
            base = base[:, 0] * self.score_factor_
        if not model.text_columns:
            return Explanation(values, base, encoded.copy(), *labels)
        texts = model.schema.read_texts(open_table(X), model.text_columns)
        text_rows = TextRows(model, encoded, texts, self.score_factor_ * np.eye(model.n_outputs))
        return Explanation(values, base, encoded[:, : model.schema.width], *labels, text_rows)

    @on_a_snapshot
    def partial_dependence(
        self,
        X: Any,
        column: str | int,
        values: int | Sequence[Any] | Array = 30,
        *,
        scale: Literal["prediction", "score"] = "prediction",
        offset: Any = None,
        sample_weight: Any = None,
    ) -> PartialDependence:
        """Each row's prediction, and their mean, as `column` takes each of `values`, or so many of its own.

        A classifier's prediction is a probability here: of the second of two classes, or of each of more.
        """
        encoded = self._encode_some(X)
        model = self._whole_model()
        position = position_in(model.schema, column)
        offsets = model.read_offset(offset, encoded.shape[0])
        weights = read_weights(sample_weight, "sample_weight", encoded.shape[0])
        if scale not in ("prediction", "score"):
            raise ValueError(f"scale must be 'prediction' or 'score', not {scale!r}.")
        if isinstance(values, numbers.Integral) and int(values) < 2:
            raise ValueError(f"values must be a count of at least 2, or a list of values, not {values}.")
        shown, settings = grid_for(model, open_table(X), encoded, position, values)

        def predict(changed: EncodedTable) -> Array:
            scores = model.score_encoded(changed, self.n_jobs) + offsets
            if scale == "score" and model.link is not SORTED:
                return scores * self.score_factor_
            return model.inverse_link(scores).reshape(len(scores), -1)[:, -model.n_outputs :]

        curves = np.stack([predict(with_columns(encoded, setting)) for setting in settings], axis=1)
        has_one_output = curves.shape[2] == 1
        curves = curves[:, :, 0] if has_one_output else curves
        mean = np.average(curves, axis=0, weights=weights)
        label = self._score_name() if scale == "score" else self._prediction_name()
        return PartialDependence(
            model.schema.name_of(position),
            shown,
            curves,
            mean,
            None if has_one_output else self.output_names_,
            label,
        )

    @on_a_snapshot
    def interactions(self, X: Any, columns: Sequence[str | int] | None = None) -> Any:
        """An Arrow table of pairs of columns, strongest first: by default, pairs of the 12 that gained most.

        A strength is in the raw score's units. It is 0 where the two columns' effects simply add.
        """
        encoded = self._encode_some(X)
        model = self._whole_model()
        if isinstance(columns, str):
            raise TypeError(f"columns must be a list of columns, not the one name {columns!r}.")
        if columns is not None:
            positions = list({position_in(model.schema, column) for column in columns})
        elif model.schema.width <= _MAX_PAIRED_COLUMNS:
            positions = list(range(model.schema.width))
        elif hasattr(self, "feature_importances_"):
            positions = np.argsort(-self.feature_importances_, kind="stable")[:_MAX_PAIRED_COLUMNS].tolist()
        else:
            raise ValueError("This model cannot rank its columns, so list those to pair in columns=.")

        def score(changed: EncodedTable) -> Array:
            return model.score_encoded(changed, self.n_jobs) * self.score_factor_

        return interaction_table(score, model, encoded, sorted(positions))

    @on_a_snapshot
    def apply(self, X: Any) -> Array:
        """[row, tree]: the leaf that the row reaches, as its `node` in `trees_table`."""
        return leaf_indices(self._fitted_model(), to_host(self._encode(X)), self.n_jobs)

    @on_a_snapshot
    def trees_table(self) -> Any:
        """An Arrow table with a row for each node of each tree."""
        return node_table(self._fitted_model(), self.score_factor_)

    @on_a_snapshot
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `stagewise.load`. An existing file is replaced whole or not at all."""
        model = self._whole_model()
        model = dataclasses.replace(model, info=model.info._replace(target_name=self.target_name_))
        kind = self._library_class()
        parameters = parameters_to_json({name: getattr(self, name) for name in kind().get_params()})
        write_model(path, model, {"class": kind.__name__, "saved_by": __version__, "parameters": parameters})

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX graph that takes the caller's columns, and whose first output is the prediction."""
        model = self._whole_model()
        require_extra("to_onnx", "onnx", "onnx")
        from stagewise.export.onnx import onnx_bytes

        content = onnx_bytes(model)
        with replacing(path) as file:
            file.write(content)

    @on_a_snapshot
    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        keep: Sequence[str] = (),
        offset: str | Sequence[str] | None = None,
    ) -> str:
        """One `SELECT` that scores a table. Its last column is the prediction, or the last probability.

        `table` is a name, such as `"sales.orders"`, or a list of its parts. The columns in `keep`, such as
        a key, come first in the result. `offset` names the column that has it, or one for each output.
        """
        model = self._whole_model()
        require_extra("to_sql", "sql", "sqlglot")
        from stagewise.export.sql import sql_query

        return sql_query(model, table, dialect, keep, offset, self.output_names_)

    def to_xgboost(
        self, path: str | os.PathLike[str], *, missing: Literal["gap", "zero"] | None = None
    ) -> None:
        """Write XGBoost's JSON model, or raise ValueError naming what that format cannot hold.

        XGBoost cannot tell NaN from an absent sparse entry. `missing` says whether both stand for a missing
        value (`"gap"`) or for zero; by default, for zero if the model was fitted on a sparse matrix.
        """
        model = self._whole_model()
        if missing not in (None, "gap", "zero"):
            raise ValueError(f"missing must be 'gap', 'zero' or None, not {missing!r}.")
        if missing is None and model.info.sparse == "with gaps":
            raise ValueError(
                "XGBoost's format cannot tell NaN from an absent sparse entry, and this model was fitted on "
                "both. Pass missing='gap' to serve dense rows, or missing='zero' for sparse rows with no NaN."
            )
        is_zero = missing == "zero" if missing else model.info.sparse is not None
        loss = None if model.classes is not None or self.loss == "custom" else self.get_loss()
        content = xgboost_json(model, loss, self.task == "ranking", is_zero, model.info.category_dtypes or {})
        with replacing(path) as file:
            file.write(content)

    @property
    def _repr_html_(self) -> Any:
        """A fitted model's summary, wherever scikit-learn would draw its diagram."""
        diagram = super()._repr_html_  # absent if the user has asked for text
        return self._summary_html if hasattr(self, "model_") else diagram

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    @on_a_snapshot
    def _summary_html(self) -> str:
        from stagewise.explain.markup import summary_html  # only a notebook need import the templates

        importances = getattr(self, "feature_importances_", np.zeros(0))
        return summary_html(type(self).__name__, self.target_name_, self.model_, importances)

    def _library_class(self) -> type[Any]:
        """This estimator's class, or the one of ours that it is derived from."""
        return next(filter(is_ours, type(self).__mro__))

    def _fitted_model(self) -> Model:
        model = getattr(self, "model_", None)
        if model is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return model

    def _whole_model(self) -> Model:
        """For saving and export. A subclass refuses if its predictions need more than the model."""
        return self._fitted_model()

    def _encode(self, X: Any) -> EncodedTable:
        model = self._fitted_model()
        check_parameter("n_jobs", self.n_jobs, may_be_none=True)
        if is_partitioned(X):
            raise TypeError("This method needs X in memory, not in partitions. Pass a part of it, computed.")
        return model.encode(X, owner=type(self).__name__)

    def _encode_some(self, X: Any) -> EncodedTable:
        encoded = to_host(self._encode(X))
        if not encoded.shape[0]:
            raise ValueError("X has no rows, so there is nothing to average over.")
        return encoded

    def _staged_scores(self, X: Any, offset: Any) -> Iterator[Array]:
        encoded = to_host(self._encode(X))
        model = self.model_
        offsets = model.read_offset(offset, encoded.shape[0])
        return (
            scores + offsets
            for scores in model.scores_after(range(1, model.rounds + 1), encoded, self.n_jobs)
        )

    def _score_name(self) -> str:
        model = self.model_
        name = model.link.score_name if self.score_factor_ == 1 else HALF_LOGIT.score_name
        if name and model.classes is not None and model.n_outputs == 1:
            return f"{name} of {model.classes[-1]}"
        return name or self._prediction_name()

    def _prediction_name(self) -> str:
        classes = self.model_.classes
        if classes is not None:
            return f"probability of {classes[-1]}" if self.model_.n_outputs == 1 else "probability"
        return {"ranking": "ranking score", "survival": "risk"}.get(self.task, "prediction")


class Regressor(RegressorMixin, FittedMethods):
    task = "regression"

    @on_a_snapshot
    def predict_distribution(self, X: Any, offset: Any = None) -> Any:
        """Under `losses.Distribution`: a frozen `scipy.stats` distribution, with parameters for each row."""
        return self._fitted_model().family.distribution(self.raw_scores(X, offset))

    @on_a_snapshot
    def score_distribution(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> dict[str, float]:
        """The mean log likelihood and CRPS, and the shares of the rows in the 50% and 90% intervals."""
        family = self._fitted_model().family
        scores = self.raw_scores(X, offset)
        warn_of_other_row_order(X, {"y": y, "sample_weight": sample_weight})
        target = finite_numbers(read_vector(y, "y", len(scores)), "y")
        Distribution(family.name).check_target(target, "y")
        truth = Truth(target, read_weights(sample_weight, "sample_weight", len(scores)))
        return {metric.name: metric.measure(truth, scores) for metric in distribution_metrics(family)}

    @on_a_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R²; for several quantiles, the mean share of the constants' pinball loss that is removed."""
        warn_of_other_row_order(X, {"y": y, "sample_weight": sample_weight})
        return self._score_of(np.asarray(self.predict(X, offset)), y, sample_weight)

    def _score_of(self, predictions: Array, y: Any, sample_weight: Any) -> float:
        y = in_column_order(y, self.model_.info.target_columns, "y")
        if self.model_.link is SORTED and isinstance(loss := self.get_loss(), Quantile):
            pairs = zip(predictions.T, loss.levels, strict=True)
            d2_score = functools.partial(sklearn.metrics.d2_pinball_score, y, sample_weight=sample_weight)
            return float(np.mean([d2_score(quantile, alpha=level) for quantile, level in pairs]))
        return float(sklearn.metrics.r2_score(y, predictions, sample_weight=sample_weight))


class Classifier(ClassifierMixin, FittedMethods):
    task = "classification"

    @on_a_snapshot
    @takes_partitions
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """One column for each of `classes_`; for a 2-D `y`, each label's own probability."""
        return self._fitted_model().inverse_link(self.raw_scores(X, offset))

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset))

    @property
    @on_a_snapshot
    def n_classes_(self) -> int:
        self._fitted_model()
        return len(self.classes_)

    def predict_proba_one(self, row: Any, offset: Any = None) -> Array:
        """`predict_proba` for one row."""
        model = self._whole_model()
        return model.inverse_link(model.row_scores(row, offset, type(self).__name__))[0]

    @on_a_snapshot
    @takes_partitions
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The score of the second of two classes, or a score for each of more."""
        return self._decisions(self.raw_scores(X, offset))

    @on_a_snapshot
    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """The probabilities after each round."""
        return map(self._fitted_model().inverse_link, self._staged_scores(X, offset))

    @on_a_snapshot
    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """The scores after each round."""
        return map(self._decisions, self._staged_scores(X, offset))

    @on_a_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows predicted rightly. scikit-learn's own refuses some labels that `fit` takes."""
        warn_of_other_row_order(X, {"y": y, "sample_weight": sample_weight})
        return self._score_of(np.asarray(self.predict(X, offset)), y, sample_weight)

    def _score_of(self, predictions: Array, y: Any, sample_weight: Any) -> float:
        if predictions.ndim == 2:
            y = in_column_order(y, self.model_.info.target_columns, "y")
            labels = label_indicators(read_columns(y, "y", len(predictions)), "y")
            is_right = (predictions == labels).all(axis=1)
        else:
            labels = read_vector(y, "y", len(predictions))
            if np.issubdtype(labels.dtype, np.number) != np.issubdtype(predictions.dtype, np.number):
                class_codes(labels, self.classes_, "y")  # says so if they are of another kind
            is_right = predictions == labels
        weights = read_weights(sample_weight, "sample_weight", len(is_right))
        return float(np.average(is_right, weights=weights))

    def _decisions(self, scores: Array) -> Array:
        return scores[:, 0] * self.score_factor_ if scores.shape[1] == 1 else scores
