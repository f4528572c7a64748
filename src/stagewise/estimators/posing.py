"""From an estimator's parameters and the arguments of `fit` to a task and its encoded rows."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from stagewise.boosting.problem import Boundaries, Sample, Task, by_first_row
from stagewise.boosting.start import best_start, mean_curvature
from stagewise.data.cells import PLAIN
from stagewise.data.column import read_column
from stagewise.data.schema import Schema
from stagewise.data.targets import TargetScale, class_codes, finite_numbers, id_codes, relative_weights
from stagewise.estimators.constraints import monotone_positions, read_constraints
from stagewise.estimators.inputs import Inputs
from stagewise.estimators.resuming import check_same_kind
from stagewise.losses import Loss, Quantile
from stagewise.losses.base import Kind
from stagewise.metrics.named import Metric, named_metric, own_metric
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import mapped, rowwise, summed
from stagewise.runtime.sums import whole_units
from stagewise.runtime.team import Team


class Poser(BaseEstimator):
    _KIND: ClassVar[Kind]
    _Y_NAME: ClassVar[str] = "y"
    _TAKES_COLUMNS: ClassVar[bool] = False  # a 2-D y
    _SCORE_FACTOR: ClassVar[float] = 1.0  # from a binary model's score to `decision_function`
    categorical_features: Sequence[str | int] | None

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _learn_target(self, inputs: Inputs) -> tuple[Array | None, TargetScale]:
        """The classes, if there are any, and the target's scale."""
        raise NotImplementedError

    def _encode_target(self, inputs: Inputs, classes: Any, scale: TargetScale) -> Array:
        raise NotImplementedError

    def _keys(self, inputs: Inputs) -> Array | None:
        """What the loss compares rows by."""
        return None

    def _factor_for(self, outputs: int) -> float:
        return self._SCORE_FACTOR if outputs == 1 else 1.0

    def _pose(
        self,
        inputs: Inputs,
        held_out: Inputs | None,
        resumed: tuple[Model, TargetScale] | None,
        team: Team,
        ids: Collection[int] = (),
    ) -> tuple[Task, Sample, Sample | None, Boundaries]:
        """The samples are not binned yet. `ids` are as for `Schema.learn`."""
        previous = resumed and resumed[0]
        classes, scale = (resumed[0].classes, resumed[1]) if resumed else self._learn_target(inputs)
        loss, target = self._loss(), self._encode_target(inputs, classes, scale)
        loss.check_target(target, "y")
        loss, outputs = loss.suited_to(target, classes), _count_outputs(loss, target, classes)
        if classes is not None:
            _check_link(loss, target, outputs)
        class_weights = _class_weights(getattr(self, "class_weight", None), classes, target, inputs.weights)
        if previous:
            schema, matrix = previous.schema, previous.schema.encode(inputs.table, owner=type(self).__name__)
        else:
            monotone = monotone_positions(getattr(self, "monotone_constraints", None), inputs.table)
            schema, matrix = Schema.learn(inputs.table, self.categorical_features, ids, monotone)

        def sample(rows: Inputs, target: Array, matrix: Any) -> tuple[Sample, float]:
            weights, offset = rows.weights, rows.others.get("offset")
            if class_weights is not None:
                weights = mapped(np.take, class_weights, target) * (1 if weights is None else weights)
            if offset is not None:
                offset = read_offset(offset, outputs, loss.inverse_link(outputs), f"offset{rows.suffix}")
                offset = np.ldexp(offset, -scale.exponent)
            relative, median = relative_weights(weights, f"sample_weight{rows.suffix}")
            return Sample(None, target, relative, matrix, offset, self._keys(rows)), median

        (train, median_weight), validation = sample(inputs, target, matrix), None
        if held_out:
            loss.check_target(answers := self._encode_target(held_out, classes, scale), "y_val")
            validation = sample(held_out, answers, schema.encode(held_out.table, "X_val"))[0]
        task = Task(
            schema,
            loss,
            outputs,
            classes,
            scale,
            median_weight,
            curvature=mean_curvature(loss, train, outputs, team) if loss.has_curvature_units else 1.0,
            score_factor=self._factor_for(outputs),
            has_offset=train.offset is not None,
            previous=previous,
        )
        task = self._constrained(dataclasses.replace(task, metrics=self._metrics(task, train, team)))
        if previous:
            check_same_kind(previous, task, getattr(self, "estimator", None))
        queries = train.keys if "qid" in inputs.others else None
        assume_independent = bool(getattr(self, "assume_independent", False))
        return task, train, validation, read_boundaries(inputs.others, queries, assume_independent)

    def _constrained(self, task: Task) -> Task:
        monotone = getattr(self, "monotone_constraints", None)
        interactions = getattr(self, "interaction_constraints", None)
        constraints = read_constraints(monotone, interactions, task.schema)
        if constraints.signs and task.link == "softmax":
            raise ValueError(
                f"monotone_constraints needs two classes; y has {task.outputs}, whose probabilities cannot "
                "all move one way. Fit one model for each class that must be monotone."
            )
        return dataclasses.replace(task, constraints=constraints)

    def _metrics(self, task: Task, train: Sample, team: Team) -> tuple[Metric, ...]:
        wanted = getattr(self, "eval_metric", None)
        metrics = []
        for each in [wanted] if isinstance(wanted, str) or callable(wanted) else wanted or ():
            if not isinstance(each, str):
                constant = train.fit_at(best_start(task.loss, train, task.outputs, team)).scores
                metrics.append(own_metric(each, self._KIND, task.truth(train), task.predictions(constant)))
            elif task.link == "sorted":
                raise ValueError(
                    f"eval_metric {each!r} is for one prediction a row, not several. Pass a function."
                )
            else:
                metrics.append(named_metric(each, self._KIND))
        return tuple(metrics)


def read_boundaries(
    others: Mapping[str, Array], queries: Array | None, assume_independent: bool
) -> Boundaries:
    # A query is never divided, so it goes where its first row does.
    groups = times = None
    if "groups" in others:
        groups = by_first_row(id_codes(others["groups"], "groups"), queries)
    if "time_order" in others:
        times = by_first_row(_ranks(others["time_order"]), queries)
    if groups is not None or times is not None:
        return Boundaries(groups, times, is_declared=True)
    return Boundaries(queries, None, is_declared=assume_independent)


@rowwise
def read_offset(values: Array, outputs: int, link: str, argument: str) -> Array:
    """[row, output], or [row, 1] for all of them."""
    offset = finite_numbers(values, argument).reshape(len(values), values.shape[1] if values.ndim == 2 else 1)
    widths = {"softmax": [outputs], "sorted": [1]}.get(link, [1, outputs])
    if offset.shape[1] not in widths:
        raise ValueError(f"{argument} has {offset.shape[1]} values a row, but the model needs {widths[-1]}.")
    return offset


def _count_outputs(loss: Loss, target: Array, classes: Array | None) -> int:
    if isinstance(loss, Quantile) and loss.is_band:
        if target.ndim == 2:
            raise ValueError("Several quantiles need a 1-D y. Fit one model for each column of y.")
        return len(loss.levels)
    if target.ndim == 2:
        return target.shape[1]
    return len(classes) if classes is not None and len(classes) > 2 else 1


def _check_link(loss: Loss, target: Array, outputs: int) -> None:
    """A classifier's loss must give the kind of probabilities that y calls for."""
    if target.ndim == 2:
        wanted, links = "several labels a row", ["probabilities"]
    elif outputs > 1:
        wanted, links = f"{outputs} classes", ["softmax"]
    else:
        wanted, links = "two classes", ["logistic", "half_logistic"]
    if (link := loss.inverse_link(outputs)) not in links:
        raise ValueError(
            f"y has {wanted}, so the loss's inverse_link must be {links[0]!r}, not {link!r}. "
            "Use loss='log_loss', or a loss that is written for such a y."
        )


def _class_weights(wanted: Any, classes: Any, target: Array, weights: Array | None) -> Array | None:
    if wanted is None:
        return None
    if target.ndim == 2:
        raise ValueError("class_weight needs a 1-D y. With several labels a row, use sample_weight.")
    if not isinstance(wanted, Mapping):  # "balanced"
        units = 1 if weights is None else whole_units(weights)
        totals = summed(_class_totals, target, units, len(classes))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, totals.max())
    factors = np.ones(len(classes))
    if wanted:
        factors[class_codes(np.array(list(wanted), object), classes, "class_weight")] = list(wanted.values())
    return factors


def _class_totals(target: Array, units: Any, classes: int) -> Array:
    totals = np.zeros(classes, np.int64)
    np.add.at(totals, target, units)
    return totals


def _ranks(times: Array) -> Array:
    column = read_column(times, "time_order")
    if column.kind == "text":
        column, _ = column.parsed("date", PLAIN)
    if np.isnan(column.values).any():
        raise ValueError("time_order must be dates or numbers, with no gaps.")
    return np.unique(column.values, return_inverse=True)[1]
