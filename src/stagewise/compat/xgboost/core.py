"""`Booster`."""

import contextlib
import copy
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagewise.compat.booster import (
    BaseBooster,
    CustomObjective,
    Setup,
    by_position,
    contributions,
    read_original_model,
)
from stagewise.compat.conversion import as_regressor, with_model, with_two_outputs
from stagewise.compat.data import Data
from stagewise.compat.metrics import Metric
from stagewise.compat.objectives import Objective, with_positive_weight
from stagewise.compat.settings import refusal, warn_of_unused
from stagewise.compat.xgboost import dumps, settings
from stagewise.compat.xgboost.config import get_config
from stagewise.compat.xgboost.data import DMatrix, QuantileDMatrix, as_float32, missing_marker
from stagewise.data.table import open_table
from stagewise.estimators.link_functions import to_raw_score
from stagewise.estimators.stepwise import StepwiseOptions
from stagewise.export.xgboost import document_bytes, xgboost_document
from stagewise.export.xgboost_objectives import LAYOUTS, objective_from_json, settings_for
from stagewise.links import IDENTITY, LOG, LOGIT, SEPARATE_LOGITS
from stagewise.runtime.jit import Array
from stagewise.runtime.warning import warn_caller

__all__ = ["Booster", "DMatrix", "QuantileDMatrix", "XGBoostError"]

XGBoostError = ValueError
CustomMetric = Callable[[Array, DMatrix], Any]  # it gives a name and a value, or a list of those
Params = Mapping[str, Any] | Iterable[tuple[str, Any]]
_REWEIGHED_OBJECTIVES = [name for name, layout in LAYOUTS.items() if layout.parameter == "scale_pos_weight"]
_IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


class Booster(BaseBooster):
    """A model, which `update` adds a round to. `cache` is not read: each `DMatrix` keeps its own bins."""

    _LIBRARY = "xgboost"
    _LEARNING_RATE = "eta"
    _OBJECTIVE_SETTINGS = (
        *("objective", "num_class", "scale_pos_weight", "huber_slope", "quantile_alpha"),
        *("tweedie_variance_power", "max_delta_step", "lambdarank_num_pair_per_sample"),
    )

    def __init__(
        self, params: Params | None = None, cache: Sequence[DMatrix] = (), model_file: Any = None
    ) -> None:
        super().__init__(as_dict(params or {}))
        # Of the training rows. A model that is to predict by itself must allow for both.
        self._missing: float | None = None
        self._has_base_margin = False
        if threads := get_config()["nthread"]:
            self._settings.setdefault("nthread", threads)
        if isinstance(model_file, Booster):
            self._copy_model_of(model_file)
            self._missing = model_file._missing
            self._settings = model_file._settings | self._settings
        elif model_file is not None:
            given = dict(self._settings)
            self.load_model(model_file)
            self._settings |= given

    def set_param(self, params: Params | str, value: Any = None) -> None:
        self._change_settings({params: value} if isinstance(params, str) else as_dict(params))

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """`iteration` is not read: the booster counts its own rounds."""
        self._add_round(checked(dtrain), fobj)
        self._has_base_margin = dtrain.offset is not None
        if dtrain._missing is not None:
            self._missing = dtrain._missing

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> str:
        scores = self._scores(evals, feval, output_margin).items()
        return "\t".join(
            [f"[{iteration}]", *(f"{name}-{metric}:{score}" for (name, metric), score in scores)]
        )

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> Array:
        """With all the rounds, even after early stopping, unless `iteration_range` says otherwise.

        `training` is not read: it matters only to DART.
        """
        if approx_contribs or pred_interactions:
            name = "approx_contribs" if approx_contribs else "pred_interactions"
            raise refusal(f"{name}=True. Use pred_contribs alone.")
        X = self._aligned(checked(data).cached.table, validate_features)
        estimator = self._with_rounds(self._range(iteration_range))
        offsets = self._offsets(data, estimator.model_.base_score)
        if pred_leaf:
            leaves = estimator.apply(X).astype(np.float32)
            return leaves.reshape(len(leaves), estimator.n_estimators_, -1, 1) if strict_shape else leaves
        if pred_contribs:
            values = contributions(estimator, X)
            values[:, :, -1] += 0 if offsets is None else offsets
            return (values if strict_shape or values.shape[1] > 1 else values[:, 0]).astype(np.float32)
        return self._outputs(self._raw_scores(estimator, X, offsets), output_margin, strict_shape)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        estimator = self._with_rounds(self._range(iteration_range))
        # Every threshold lies where rounding to float32 changes, so only a marker calls for a copy.
        if missing_marker(missing) is not None:
            data = as_float32(data, missing)
        X = self._aligned(data, validate_features)
        margins = None if base_margin is None else np.reshape(base_margin, (open_table(X).rows, -1))
        offsets = _as_offsets(margins, estimator.model_.base_score)
        return self._outputs(self._raw_scores(estimator, X, offsets), predict_type == "margin", strict_shape)

    def get_score(self, fmap: str = "", importance_type: str = "weight") -> dict[str, float]:
        """For each feature that is split on. `"gain"` and `"cover"` are means over its splits."""
        if fmap:
            raise refusal("fmap. Name the features in the DMatrix.")
        if importance_type not in _IMPORTANCE_TYPES:
            raise ValueError(
                f"importance_type must be one of {', '.join(_IMPORTANCE_TYPES)}, not {importance_type!r}."
            )
        rounds = range(self._rounds())
        scores = counts = self._split_totals("split", rounds)
        if importance_type != "weight":
            scores = self._split_totals(importance_type.removeprefix("total_"), rounds)
        if importance_type in ("gain", "cover"):
            scores = scores / np.maximum(counts, 1)
        names = self._shown_names()
        return {names[position]: float(scores[position]) for position in np.flatnonzero(counts)}

    def get_fscore(self, fmap: str = "") -> dict[str, float]:
        return self.get_score(fmap)

    def get_dump(self, *, with_stats: bool = False, dump_format: str = "text") -> list[str]:
        if dump_format != "text":
            raise refusal(f"dump_format={dump_format!r}. Use save_model, or trees_to_dataframe.")
        return dumps.as_texts(self._document(), self._shown_names(), with_stats)

    def dump_model(
        self, fout: str | os.PathLike[str], *, with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        trees = self.get_dump(with_stats=with_stats, dump_format=dump_format)
        Path(fout).write_text(
            "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees)), "utf-8"
        )

    def trees_to_dataframe(self) -> Any:
        return dumps.as_frame(self._document(), self._shown_names())

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """As XGBoost's JSON, which XGBoost opens too; or in stagewise's format, if the name ends in `.sw`."""
        if Path(fname).suffix.lower() == ".ubj":
            warn_caller(
                f"{fname} is written as JSON. To open it in XGBoost itself, give it the suffix .json."
            )
        self._write(fname, range(self._rounds()), lambda: bytes(self.save_raw()))

    def save_raw(self, raw_format: str = "json") -> bytearray:
        if raw_format != "json":
            raise refusal(f"raw_format={raw_format!r}. Use 'json'.")
        return bytearray(document_bytes(self._document()))

    def load_model(self, fname: str | os.PathLike[str] | bytes | bytearray) -> None:
        if isinstance(fname, bytes | bytearray):
            self._adopt(self._read_original_format(bytes(fname), "The buffer"))
        else:
            self._read(fname)

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    def set_attr(self, **attributes: Any) -> None:
        """None removes one."""
        merged = self._attributes | attributes
        self._attributes = {name: str(value) for name, value in merged.items() if value is not None}

    @property
    def best_iteration(self) -> int:
        return int(self._from_early_stopping("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._from_early_stopping("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def feature_names(self) -> list[str] | None:
        return self._model().schema.names

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._rename(names)

    def num_boosted_rounds(self) -> int:
        return self._rounds()

    def num_features(self) -> int:
        return self._model().schema.width

    def copy(self) -> "Booster":
        return copy.copy(self)

    def reset(self) -> "Booster":
        """Let go of the training rows."""
        self._end_training()
        return self

    def __getitem__(self, rounds: int | slice) -> "Booster":
        chosen = range(self._rounds())[rounds]
        part = self.copy()
        part._adopt(self._with_rounds(chosen if isinstance(chosen, range) else range(chosen, chosen + 1)))
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def _check_settings(self, given: Mapping[str, Any]) -> None:
        settings.check_settings(given)

    def _standalone(self, estimator: Any) -> Any:
        if self._missing is not None:
            raise marker_error(self._missing)
        name = settings.objective_name(self._settings)
        if name == "binary:logitraw":
            estimator = as_regressor(estimator, IDENTITY)
        elif name == "reg:logistic":
            estimator = as_regressor(estimator)
        if self._has_base_margin:  # the offset is then the base margin itself
            return with_model(estimator, base_score=np.zeros(estimator.model_.n_outputs), needs_offset=True)
        return copy.copy(estimator)

    def _restore(self, estimator: Any, base_score: Array) -> None:
        self._missing = None
        self._has_base_margin = estimator.model_.needs_offset
        self._adopt(with_model(estimator, base_score=base_score, needs_offset=False))

    def _adopt(self, estimator: Any) -> None:
        is_logitraw = settings.objective_name(self._settings) == "binary:logitraw"
        if is_logitraw and estimator.model_.link is IDENTITY:  # as a file has it; metrics need the link
            estimator = as_regressor(estimator, SEPARATE_LOGITS)
        super()._adopt(estimator)

    def _set_up(self, data: Data, is_custom: bool) -> Setup:
        settings.check_num_class(self._settings)
        name = settings.objective_name(self._settings)
        labels = data.labels()
        objective = self._objective(data)
        weights = data.weights()
        defaults = settings.DEFAULTS | {"max_bin": getattr(data, "max_bin", None) or 256}
        if is_custom:  # which applies the weights itself
            objective = objective.for_custom_derivatives(labels)
            weights = None
        else:
            objective.check(labels)
            if name == "count:poisson":
                defaults["max_delta_step"] = settings.objective_parameter(self._settings, "max_delta_step")
        positive_weight = settings.objective_parameter(self._settings, "scale_pos_weight")
        if name in _REWEIGHED_OBJECTIVES and not is_custom:
            weights = with_positive_weight(weights, labels, positive_weight)
        elif positive_weight != 1:
            warn_of_unused("scale_pos_weight", "custom" if is_custom else name)

        parameters = settings.with_floored_colsample(
            self._our_parameters(defaults, data), data.cached.table.width
        )
        parameters["growth"] = "leafwise" if self._settings.get("grow_policy") == "lossguide" else "depthwise"
        base_score = self._base_score(objective, labels, weights, is_custom)
        options = StepwiseOptions(
            base_score=base_score.tolist(), hessian_factor=objective.hessian_factor, unseen_missing_as=np.inf
        )
        return Setup(objective, parameters, options, weights, self._metrics(data))

    def _objective(self, data: Data) -> Objective:
        return settings.OBJECTIVES[settings.objective_name(self._settings)](self._settings, data.labels())

    def _base_score(
        self, objective: Objective, labels: Array, weights: Array | None, is_custom: bool
    ) -> Array:
        n_outputs = objective.n_outputs(labels)
        given = self._settings.get("base_score", 0.5 if is_custom else None)
        if given is not None:
            scores = np.broadcast_to(given, n_outputs).astype(float)
            is_raw = objective.n_classes or settings.objective_name(self._settings) == "binary:logitraw"
            link = IDENTITY if is_raw else objective.loss.get_link(1)
            if link is LOG and scores.min() <= 0:
                raise refusal(f"base_score={given!r}. With this objective it must be above 0.")
            if link in (LOGIT, SEPARATE_LOGITS) and not 0 <= scores.min() <= scores.max() <= 1:
                raise refusal(f"base_score={given!r}. With this objective it must be from 0 to 1.")
            return to_raw_score(link, scores)
        scores = objective.best_constant(labels, weights)
        return scores - scores.mean() if objective.n_classes else scores

    def _metrics(self, data: Data) -> list[Metric]:
        names = settings.metric_names(self._settings)
        if not names and not self._settings.get("disable_default_eval_metric"):
            names = [self._objective(data).metric]
        return [metric for name in names if (metric := settings.metric_named(name, self._settings))]

    def _offsets(self, data: Data, base_score: Array) -> Array | None:
        return _as_offsets(data.offsets(), base_score)

    def _best_rounds(self) -> int:
        return int(self._attributes.get("best_iteration", self._rounds() - 1)) + 1

    def _scores(
        self, evals: Sequence[tuple[DMatrix, str]], custom_metric: CustomMetric | None, takes_margins: bool
    ) -> dict[tuple[str, str], float]:
        """By the names of the set and the metric."""
        scores: dict[tuple[str, str], float] = {}
        for data, name in evals:
            scores |= {(name, metric.name): score for metric, score in self._evaluate(checked(data))}
            if custom_metric is not None:
                results = custom_metric(self._outputs(self._scores_in_training(data), takes_margins), data)
                pairs = results if isinstance(results, list) else [results]
                scores |= {(name, metric): float(score) for metric, score in pairs}
        return scores

    def _outputs(self, scores: Array, are_margins: bool, strict_shape: bool = False) -> Array:
        name = settings.objective_name(self._settings)
        if are_margins or name == "binary:logitraw":
            values = self._squeezed(scores)
        else:
            values = scores.argmax(axis=1) if name == "multi:softmax" else self._predictions(scores)
        return (values.reshape(len(scores), -1) if strict_shape else values).astype(np.float32)

    def _aligned(self, X: Any, checks_names: bool) -> Any:
        """XGBoost takes columns by position, and refuses other names. A frame's may be in any order here."""
        names = self.feature_names
        if names is None and isinstance(X, np.ndarray):
            return X
        table = open_table(X)
        if names is None or (table.numbers is None and table.names and checks_names):
            return X
        if checks_names and table.names not in (None, names):
            raise ValueError(
                f"feature_names mismatch: the model has {names}, and the data has {table.names}."
            )
        return by_position(table, names)

    def _range(self, iteration_range: tuple[int, int]) -> range:
        return range(iteration_range[0], iteration_range[1] or self._rounds())

    def _shown_names(self) -> list[str]:
        return self.feature_names or [f"f{position}" for position in range(self.num_features())]

    def _from_early_stopping(self, name: str) -> str:
        if name not in self._attributes:
            raise AttributeError(f"{name} is defined only after a fit with early stopping.")
        return self._attributes[name]

    def _document(self) -> dict[str, Any]:
        estimator = self._fitted()
        model = estimator.model_
        objective = self._settings | {"objective": settings.objective_name(self._settings)}
        if objective["objective"] not in LAYOUTS:  # it came with a file, and we only predict by it
            objective = settings_for(model, estimator.loss, estimator.task == "ranking")
        document = xgboost_document(model, objective, False, model.info.category_dtypes or {})
        attributes = document["learner"]["attributes"] = dict(self._attributes)
        if self._missing is not None:  # where XGBoost 1 kept it, so that `stagewise.load` refuses the file
            attributes["scikit_learn"] = json.dumps({"missing": self._missing})
        if self._has_base_margin:
            attributes["has_base_margin"] = "1"
        return document

    def _read_original_format(self, content: bytes, name: str) -> Any:
        attributes = {}
        objective = {}
        with contextlib.suppress(KeyError, TypeError, ValueError):  # the reader will say what is wrong
            document = json.loads(content)
            objective = objective_from_json(document["learner"]["objective"])
            # With the attributes, the reader would drop the rounds after the best.
            attributes = document["learner"].pop("attributes", {})
            content = json.dumps(document).encode()
        estimator = read_original_model("XGBoost", content, name)
        self._missing = missing_marker(json.loads(attributes.pop("scikit_learn", "{}")).get("missing"))
        self._has_base_margin = bool(attributes.pop("has_base_margin", ""))
        self._attributes = attributes
        self._restore_objective(objective)
        is_pair = settings.objective_name(objective).startswith("multi:") and estimator.model_.n_outputs == 1
        return with_two_outputs(estimator) if is_pair else estimator


def _as_offsets(margins: Array | None, base_score: Array) -> Array | None:
    """A base margin takes the place of the base score, where an offset is added to it."""
    return None if margins is None else margins - base_score


def as_dict(params: Params) -> dict[str, Any]:
    """A list of pairs may have several metrics."""
    if isinstance(params, Mapping):
        return dict(params)
    pairs = list(params)
    metrics = [value for name, value in pairs if name == "eval_metric"]
    return dict(pairs) | {"eval_metric": metrics or None}


def checked(data: Any) -> DMatrix:
    if not isinstance(data, DMatrix):
        raise TypeError(f"The data must be a DMatrix of stagewise.compat.xgboost, not {type(data)}.")
    return data


def marker_error(missing: float) -> ValueError:
    return ValueError(
        f"stagewise's own estimators and files take only NaN for a missing value, not missing={missing:g}. "
        "Put NaN in its place, and fit again with no missing=."
    )
