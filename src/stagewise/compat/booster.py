"""What the two `Booster` classes share: a fit in progress, and the model so far."""

import contextlib
import copy
import dataclasses
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stagewise import load
from stagewise.compat.conversion import with_model
from stagewise.compat.data import Data
from stagewise.compat.metrics import Metric
from stagewise.compat.objectives import Objective
from stagewise.compat.settings import main_name, refusal, renamed, with_main_names
from stagewise.data.table import Table
from stagewise.estimators.cached_table import check_feature_names
from stagewise.estimators.loading import adopted
from stagewise.estimators.stepwise import StepwiseFit, StepwiseOptions
from stagewise.estimators.translations import Library
from stagewise.importers.reading import read_foreign
from stagewise.links import LOGIT, SOFTMAX
from stagewise.metrics.named import Truth
from stagewise.model.editing import with_rounds
from stagewise.model.file import is_model_file
from stagewise.model.model import Model
from stagewise.runtime.files import replacing
from stagewise.runtime.jit import Array

CustomObjective = Callable[[Array, Any], tuple[Any, Any]]  # from the raw scores and the training data


class Setup(NamedTuple):
    """What the settings come to, on one training set."""

    objective: Objective
    parameters: dict[str, Any]  # of our estimator
    options: StepwiseOptions
    weights: Array | None  # for training, which may differ from those for the metrics
    metrics: list[Metric]


@dataclasses.dataclass
class _Training:
    fit: StepwiseFit
    data: Data
    version: int  # of the data
    truth: Truth
    setup: Setup
    is_custom: bool
    is_reweighted: bool  # as by `scale_pos_weight`
    # By each set and its version: its number in the fit, and its labels.
    watched: dict[tuple[Data, int], tuple[int, Truth]]


class BaseBooster:
    _LIBRARY: ClassVar[Library]
    _LEARNING_RATE: ClassVar[str]  # its main name
    _OBJECTIVE_SETTINGS: ClassVar[tuple[str, ...]]  # which a model file keeps

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._settings: dict[str, Any] = {}  # by their main names
        self._attributes: dict[str, Any] = {}  # whatever else a model file should keep
        self._training: _Training | None = None
        self._estimator: Any = None  # None while it is behind the fit
        self._sliced: tuple[range, Any] | None = None
        self._threads: contextlib.ExitStack | None = None
        self._change_settings(params)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle has the model, and none of the rows."""
        estimator = self._fitted() if self._rounds() else None
        state = {"_estimator": estimator, "_training": None, "_sliced": None, "_threads": None}
        return vars(self) | state | {"_settings": dict(self._settings), "_attributes": dict(self._attributes)}

    def to_stagewise(self) -> Any:
        """The same model as one of stagewise's own estimators, for `to_sql` and the rest.

        After early stopping it has the rounds up to the best.
        """
        return self._standalone(self._with_rounds(range(self._best_rounds())))

    def _standalone(self, estimator: Any) -> Any:
        """A copy that predicts as this booster does, with no help from it."""
        return copy.copy(estimator)

    def _check_settings(self, settings: Mapping[str, Any]) -> None:
        """Refuse, in one error, all that cannot be honoured."""
        raise NotImplementedError

    def _set_up(self, data: Data, is_custom: bool) -> Setup:
        raise NotImplementedError

    def _metrics(self, data: Data) -> list[Metric]:
        raise NotImplementedError

    def _offsets(self, data: Data, base_score: Array) -> Array | None:
        """What to add to the model's raw scores of these rows, in training."""
        raise NotImplementedError

    def _labels(self, data: Data) -> Array:
        return data.labels()

    def _best_rounds(self) -> int:
        raise NotImplementedError

    def _read_original_format(self, content: bytes, name: str) -> Any:
        """The estimator. It also sets the settings and attributes that the file has."""
        raise NotImplementedError

    # Training.

    def _change_settings(self, params: Mapping[str, Any]) -> None:
        changes = with_main_names(self._LIBRARY, params)
        self._check_settings(self._settings | changes)
        self._settings |= changes
        if changes.keys() - {self._LEARNING_RATE}:  # the next round starts a new fit, from the model so far
            self._end_training()

    def _our_parameters(self, defaults: Mapping[str, Any], data: Data) -> dict[str, Any]:
        return renamed(self._LIBRARY, {**defaults, **self._settings}, data.cached.table.width)

    @contextlib.contextmanager
    def _keeping_threads(self) -> Iterator[None]:
        """Otherwise they would be started anew for each round."""
        try:
            with contextlib.ExitStack() as self._threads:
                yield
        finally:
            self._threads = None

    def _begin_training(self, data: Data, is_custom: bool) -> _Training:
        training = self._training
        is_same_data = training is not None and training.data is data and training.version == data.version
        if training is not None and is_same_data and training.is_custom == is_custom:
            return training
        self._end_training()
        setup = self._set_up(data, is_custom)
        labels = self._labels(data)
        init_model = self._estimator.model_ if self._estimator else None
        base_score = init_model.base_score if init_model else np.asarray(setup.options.base_score)
        fit = StepwiseFit(
            setup.objective.new_estimator(setup.parameters),
            data.cached,
            labels,
            setup.weights,
            offset=self._offsets(data, base_score),
            qid=_queries_for(setup.objective, data),
            classes=setup.objective.classes(labels),
            init_model=init_model,
            options=setup.options,
        )
        if self._threads is not None:
            self._threads.enter_context(fit)
        truth = self._truth(data)
        is_reweighted = not np.array_equal(setup.weights, truth.weights)  # type: ignore[arg-type]
        watched = {(data, data.version): (0, truth)}
        self._training = _Training(fit, data, data.version, truth, setup, is_custom, is_reweighted, watched)
        return self._training

    def _end_training(self) -> None:
        if self._rounds():
            self._fitted()
        self._training = None
        if self._threads is not None:
            self._threads.close()

    def _add_round(self, data: Data, custom_objective: CustomObjective | None) -> None:
        training = self._begin_training(data, custom_objective is not None)
        fit = training.fit
        derivatives: Any = ()
        if custom_objective is not None:
            gradients, hessians = custom_objective(self._squeezed(fit.raw_scores()), data)
            derivatives = (data.by_row(gradients, "the gradient"), data.by_row(hessians, "the Hessian"))
        elif training.setup.objective.derivatives is not None:
            labels = training.truth.y.reshape(data.n_rows, -1)
            derivatives = training.setup.objective.derivatives(labels, fit.raw_scores())
        fit.update(*derivatives, learning_rate=self._settings.get(self._LEARNING_RATE))
        self._estimator = self._sliced = None

    def _truth(self, data: Data) -> Truth:
        """To a ranking metric, rows with no queries are all one."""
        queries = np.zeros(data.n_rows, np.int8) if data.group is None else data.queries()
        return Truth(self._labels(data), data.weights(), queries)

    def _watched(self, training: _Training, data: Data) -> tuple[int, Truth]:
        key = (data, data.version)
        if key not in training.watched:
            truth = self._truth(data)
            objective = training.setup.objective
            if not training.is_custom:
                objective.check(truth.y)
            offsets = self._offsets(data, training.fit.base_score)
            queries = _queries_for(objective, data)
            number = training.fit.watch(data.cached, truth.y, truth.weights, offset=offsets, qid=queries)
            training.watched[key] = (number, truth)
        return training.watched[key]

    # Evaluation.

    def _scores_in_training(self, data: Data) -> Array:
        """[row, output], with the rows' offsets."""
        if self._training is not None:
            return self._training.fit.raw_scores(self._watched(self._training, data)[0])
        model = self._model()
        return model.raw_scores(data.cached.table, self._offsets(data, model.base_score))

    def _evaluate(self, data: Data) -> list[tuple[Metric, float]]:
        training = self._training
        metrics = training.setup.metrics if training else self._metrics(data)
        number, truth = self._watched(training, data) if training else (None, self._truth(data))
        predictions = None
        results = []
        for metric in metrics:
            self._check_metric(metric)
            if training and number is not None and _is_the_loss(metric, training, data):
                results.append((metric, training.fit.loss(number) ** metric.power))
                continue
            if predictions is None:
                predictions = self._predictions(self._scores_in_training(data))
            results.append((metric, metric.measure(truth, predictions)))
        return results

    def _check_metric(self, metric: Metric) -> None:
        """Only as it is measured, since XGBoost takes any metric in a fit with no evaluation set."""
        n_classes = self._settings.get("num_class", 1)
        if metric.suits == "one score" and n_classes > 1:
            raise refusal(f"the metric {metric.name!r}, with {n_classes} classes. Use a multiclass metric.")
        if metric.suits == "multiclass" and n_classes <= 1:
            raise refusal(f"the metric {metric.name!r}. It needs a multiclass objective.")

    # The model.

    def _rounds(self) -> int:
        if self._training is not None:
            return self._training.fit.rounds
        return self._estimator.n_estimators_ if self._estimator else 0

    def _fitted(self) -> Any:
        if not self._rounds():
            raise ValueError("This Booster has no trees yet. Train it, or load a model.")
        if self._estimator is None:
            assert self._training is not None
            estimator = self._training.fit.estimator()
            # XGBoost and LightGBM both predict without an offset.
            self._estimator = with_model(estimator, needs_offset=False)
        return self._estimator

    def _model(self) -> Model:
        return self._fitted().model_

    def _with_rounds(self, rounds: range) -> Any:
        """The estimator. The latest is kept, with the layout that its first prediction has built."""
        if rounds == range(self._rounds()):
            return self._fitted()
        sliced = self._sliced
        if sliced is None or sliced[0] != rounds:
            if not rounds or rounds[0] < 0 or rounds[-1] >= self._rounds():
                raise ValueError(
                    f"The model has the rounds 0 to {self._rounds() - 1}, so it cannot use those from "
                    f"{rounds.start} up to {rounds.stop}."
                )
            estimator = copy.copy(self._fitted()).set_model(with_rounds(self._model(), rounds))
            sliced = self._sliced = (rounds, estimator)
        return sliced[1]

    def _predictions(self, scores: Array) -> Array:
        """From raw scores: values, the probability of class 1, or each class's."""
        link = self._training.fit.link if self._training else self._model().link
        predictions = link.inverse(scores)
        return predictions[:, 1] if link is LOGIT else predictions

    def _raw_scores(self, estimator: Any, X: Any, offsets: Array | None) -> Array:
        threads = self._settings.get(main_name(self._LIBRARY, "n_jobs"), 0)
        return estimator.model_.raw_scores(X, offsets, threads if threads > 0 else None)

    def _rename(self, names: Sequence[str] | None) -> None:
        schema = self._model().schema
        if names is not None:
            check_feature_names(names, schema.width)
        schema = dataclasses.replace(schema, names=None if names is None else list(names))
        info = self._model().info._replace(has_text_names=names is not None)
        self._adopt(with_model(self._fitted(), schema=schema, info=info))

    def _squeezed(self, scores: Array) -> Array:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _split_totals(self, kind: str, rounds: range) -> Array:
        model = self._with_rounds(rounds).model_
        return model.terms.split_totals(kind, model.schema.width)

    # Files.

    def _write(
        self, path: str | os.PathLike[str], rounds: range, original_format: Callable[[], bytes]
    ) -> None:
        if Path(path).suffix.lower() != ".sw":
            content = original_format()
            with replacing(path) as file:
                file.write(content)
            return
        estimator = self._standalone(self._with_rounds(rounds))
        kept = {
            "library": self._LIBRARY,
            "settings": self._objective_settings(),
            "attributes": self._attributes,
            "base_score": self._model().base_score.tolist(),
        }
        with_model(estimator, info=estimator.model_.info._replace(attributes=kept)).save(path)

    def _read(self, path: str | os.PathLike[str]) -> None:
        content = Path(path).read_bytes()
        if not is_model_file(content):
            self._adopt(self._read_original_format(content, str(path)))
            return
        estimator = load(path)
        kept = estimator.model_.info.attributes or {}
        if kept.get("library") != self._LIBRARY:
            raise ValueError(
                f"{path} was not saved by stagewise.compat.{self._LIBRARY}. Open it with stagewise.load."
            )
        self._attributes = kept["attributes"]
        # An older file has only the objective's name.
        self._restore_objective(kept.get("settings", {"objective": kept.get("objective")}))
        self._restore(estimator, np.array(kept.get("base_score", estimator.model_.base_score)))

    def _restore(self, estimator: Any, base_score: Array) -> None:
        """From an estimator that `_standalone` gave."""
        self._adopt(estimator)

    def _objective_settings(self) -> dict[str, Any]:
        names = [name for name in self._OBJECTIVE_SETTINGS if name in self._settings]
        return {name: np.asarray(self._settings[name]).tolist() for name in names}

    def _restore_objective(self, settings: Mapping[str, Any]) -> None:
        """A file's objective, in place of any earlier one."""
        for name in self._OBJECTIVE_SETTINGS:
            self._settings.pop(name, None)
        self._settings |= {name: value for name, value in settings.items() if value is not None}

    def _adopt(self, estimator: Any) -> None:
        self._training = self._sliced = None
        self._estimator = estimator
        if estimator.model_.link is SOFTMAX:
            self._settings["num_class"] = estimator.model_.n_outputs

    def _copy_model_of(self, other: "BaseBooster") -> None:
        self._attributes = dict(other._attributes)
        self._adopt(other._fitted())


def contributions(estimator: Any, X: Any) -> Array:
    """[row, output, column]: SHAP values, and then the base value."""
    explanation = estimator.explain(X)
    rows, width = explanation.values.shape[:2]
    outputs = estimator.model_.n_outputs
    values = explanation.values.reshape(rows, width, outputs).transpose(0, 2, 1)
    return np.concatenate([values, explanation.base_values.reshape(rows, outputs, 1)], axis=2)


def by_position(table: Table, names: list[str]) -> Table:
    """The table with the model's names in place of any that it has."""
    if table.width != len(names):
        raise ValueError(f"The data has {table.width} features, but the model was trained on {len(names)}.")
    return table.with_labels(names)


def read_original_model(library: str, content: bytes, name: str) -> Any:
    imported = read_foreign(name, io.BufferedReader(io.BytesIO(content)))
    if imported is None or imported.maker != library:
        raise ValueError(f"{name} is not a model of {library}'s.")
    return adopted(imported)


def _queries_for(objective: Objective, data: Data) -> Array | None:
    if objective.loss.task != "ranking":
        return None
    if data.group is None:
        raise ValueError("A ranking objective needs each row's query. Pass group or qid with the rows.")
    return data.queries()


def _is_the_loss(metric: Metric, training: _Training, data: Data) -> bool:
    """Training may weigh its own rows otherwise than the metric does."""
    is_reweighted = data is training.data and training.is_reweighted
    return metric.same_loss == training.setup.objective.loss.name and not is_reweighted
