"""From an estimator's parameters and the arguments of `fit` to a `Task` and its `Dataset`."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from stagewise.auto.folds import split_rows, strata
from stagewise.backends.cuda.access import check_gpu_loss
from stagewise.boosting.base_score import best_base_score
from stagewise.boosting.task import Task
from stagewise.data.cells import PLAIN
from stagewise.data.column import read_column
from stagewise.data.column_summaries import MAX_SUMMARIES, summarise
from stagewise.data.encodings import Categories
from stagewise.data.fingerprint import fingerprint
from stagewise.data.inference import learn_encoding
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.data.targets import (
    TargetScale,
    class_codes,
    finite_numbers,
    id_codes,
    label_indicators,
    learn_classes,
    read_events,
    read_times,
    relative_weights,
)
from stagewise.dataset import Dataset, by_first_row, is_large, largest_sample
from stagewise.estimators.arguments import FitArguments
from stagewise.estimators.fitted import FittedMethods
from stagewise.estimators.resuming import check_same_kind
from stagewise.estimators.text import (
    check_not_monotone,
    declared_text_positions,
    possible_texts,
    resumed_text_positions,
)
from stagewise.export.xgboost import category_dtypes
from stagewise.families import family_of
from stagewise.links import HALF_LOGIT, LOGIT, SEPARATE_LOGITS, SOFTMAX, SORTED, Link
from stagewise.losses.base import Loss, TargetError, TaskKind
from stagewise.losses.evaluation import GradientBuffers
from stagewise.metrics.distributions import distribution_metric
from stagewise.metrics.named import Metric, custom_metric, named_metric
from stagewise.model.estimators import EstimatorTerms
from stagewise.model.gates import WithinSpan
from stagewise.model.model import FitInfo, Model, read_offset
from stagewise.runtime.hashing import derive_seed
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded, gathered, mapped, summed, uniforms_for
from stagewise.runtime.sums import whole_units
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.diagnostics import Diagnostic, structure_diagnostics
from stagewise.structure.search import find_structure
from stagewise.tree.params import Constraints


class Target(NamedTuple):
    """What the training rows' `y` settles."""

    values: Array  # scaled, or class codes
    classes: Array | None
    scale: TargetScale
    loss: Loss
    n_outputs: int
    class_weights: Array | None


def prepare_dataset(
    estimator: FittedMethods,
    arguments: FitArguments,
    validation: FitArguments | None,
    init_model: Model | None,
    pool: ThreadPool,
    id_columns: Collection[int] = (),
    tries_text: bool = False,
) -> tuple[Task, Dataset]:
    """The arguments have been `read`. The dataset is not binned yet. For `id_columns`, see `Schema.learn`."""
    target = read_target(estimator, arguments, init_model)
    text_features = _setting(estimator, "text_features")
    declared_text = declared_text_positions(text_features, arguments.X)
    if init_model is not None:
        declared_text = resumed_text_positions(init_model, declared_text)
        schema = init_model.schema
        X = schema.encode(arguments.X, owner=type(estimator).__name__)
    else:
        monotone = monotone_positions(_setting(estimator, "monotone_constraints"), arguments.X)
        check_not_monotone(declared_text, monotone, arguments.X)
        schema, X = Schema.learn(
            arguments.X, estimator.categorical_features, id_columns, monotone, declared_text
        )
    task, dataset = task_and_dataset(estimator, arguments, target, schema, pool)

    texts = schema.read_texts(arguments.X, declared_text) if declared_text else {}
    # A fit that will not read text still looks for it, to warn; but not if that means more passes over files.
    looks_for_text = tries_text or not isinstance(X, Sharded)
    if text_features is None and not declared_text and looks_for_text:
        texts = possible_texts(arguments.X, schema, X, estimator.categorical_features)
    dataset = dataset._replace(
        X=X, texts=texts, has_declared_text=bool(declared_text), sparse_type=arguments.X.sparse_type
    )
    if validation is not None and validation.X is not None:
        held_out = validation_dataset(task, validation, target.class_weights)._replace(
            X=schema.encode(validation.X, "X_val"), texts=schema.read_texts(validation.X, texts)
        )
        dataset = dataset._replace(validation=held_out)

    metrics = _metrics(_setting(estimator, "eval_metric"), task, dataset, pool)
    task = dataclasses.replace(task, metrics=metrics, init_model=init_model)
    if init_model is not None:
        check_same_kind(init_model, task, _setting(estimator, "estimator"))
    assume_independent = bool(_setting(estimator, "assume_independent"))
    return task, _with_declared_structure(dataset, arguments.others, assume_independent)


def read_target(
    estimator: FittedMethods, arguments: FitArguments, init_model: Model | None, classes: Array | None = None
) -> Target:
    """The classes are the resumed model's, or those given, or else those in `y`."""
    scale = TargetScale()
    if classes is None:
        classes, scale = _learn_target(estimator, arguments.y, init_model)
    values = _encode_target(estimator.task, arguments, classes, scale)
    loss = estimator.get_loss()
    _check_target(loss, values, arguments)
    loss = loss.suited_to(values, classes)
    n_outputs = loss.n_outputs(values, classes)
    if classes is not None:
        _check_link(loss.get_link(n_outputs), values, n_outputs)
    if _setting(estimator, "device") == "cuda":
        check_gpu_loss(loss)  # what a Custom loss calls is known only now
    class_weight = _setting(estimator, "class_weight")
    class_weights = _class_weights(class_weight, classes, values, arguments.sample_weight)
    return Target(values, classes, scale, loss, n_outputs, class_weights)


def task_and_dataset(
    estimator: FittedMethods, arguments: FitArguments, target: Target, schema: Schema, pool: ThreadPool
) -> tuple[Task, Dataset]:
    """The dataset has no features yet."""
    monotone = _setting(estimator, "monotone_constraints")
    task = Task(
        kind=estimator.task,
        schema=schema,
        loss=target.loss,
        n_outputs=target.n_outputs,
        classes=target.classes,
        scale=target.scale,
        score_factor=estimator.binary_score_factor if target.n_outputs == 1 else 1.0,
        has_offset="offset" in arguments.others,
        constraints=read_constraints(monotone, _setting(estimator, "interaction_constraints"), schema),
    )
    if task.constraints.signs and task.is_multiclass:
        raise ValueError(
            f"monotone_constraints needs two classes; y has {task.n_outputs}, whose probabilities cannot "
            "all move one way. Fit one model for each class that must be monotone."
        )
    dataset, median_weight = _to_dataset(task, arguments, target.values, target.class_weights)
    return dataclasses.replace(task, median_weight=median_weight).with_hessian_units(dataset, pool), dataset


def validation_dataset(task: Task, rows: FitArguments, class_weights: Array | None) -> Dataset:
    """It has no features yet."""
    values = _encode_target(task.kind, rows, task.classes, task.scale)
    _check_target(task.loss, values, rows)
    return _to_dataset(task, rows, values, class_weights)[0]


def _check_target(loss: Loss, values: Array, rows: FitArguments) -> None:
    try:
        loss.check_target(values, f"y{rows.suffix}")
    except TargetError as error:
        # Rows of weight zero have been dropped.
        if rows.X.kept is not None and not isinstance(values, Sharded):
            error.row = int(rows.X.kept[error.row])
        raise


def _to_dataset(
    task: Task, rows: FitArguments, target: Array, class_weights: Array | None
) -> tuple[Dataset, float]:
    """And the median weight."""
    weights = rows.sample_weight
    if class_weights is not None:
        weights = mapped(np.take, class_weights, target) * (1 if weights is None else weights)
    offset = rows.others.get("offset")
    if offset is not None:
        offset = read_offset(offset, task.n_outputs, task.link, f"offset{rows.suffix}")
        offset = np.ldexp(offset, -task.scale.exponent)
    relative, median = relative_weights(weights, f"sample_weight{rows.suffix}")
    keys = _keys(task.kind, rows) if task.kind == "ranking" or task.loss.compares_rows else None
    return Dataset(target, relative, offset, keys), median


def _setting(estimator: FittedMethods, name: str) -> Any:
    return getattr(estimator, name, None)  # not every estimator has every parameter


def has_text_names(table: Table) -> bool:
    """Only then does scikit-learn set `feature_names_in_`."""
    return table.labels is not None and all(isinstance(label, str) for label in table.labels)


def with_table_info(info: FitInfo, table: Table, task: Task, dataset: Dataset, pool: ThreadPool) -> FitInfo:
    """What a model keeps of its training table."""
    sparse = None
    if scipy.sparse.issparse(table.numbers):
        sparse = "with gaps" if np.isnan(table.numbers.data).any() else "full"
    info = info._replace(
        has_text_names=has_text_names(table),
        sparse=sparse,
        category_dtypes=category_dtypes(table, task.schema),
        fingerprint=fingerprint(dataset.X, dataset.target, pool),
    )
    return with_text_fingerprint(info, task.init_model, dataset, pool) if task.init_model else info


def with_summaries(model: Model, sample: Any) -> Model:
    """The model, with summaries of its most important columns, or of the first if it cannot rank them."""
    columns = np.arange(model.schema.width)
    if len(columns) > MAX_SUMMARIES and not isinstance(model.terms, EstimatorTerms):
        columns = np.argsort(-model.importances(), kind="stable")
    kept = sorted(set(columns[:MAX_SUMMARIES].tolist()) - set(model.text_columns))
    return dataclasses.replace(
        model, info=model.info._replace(summaries=summarise(sample, model.schema, kept))
    )


def with_text_fingerprint(info: FitInfo, model: Model, dataset: Dataset, pool: ThreadPool) -> FitInfo:
    """Of the rows as `Model.encode` gives them. Without their text features, many would look the same."""
    if not model.text_columns:
        return info
    if is_large(dataset.n_rows) and not dataset.has_declared_text:  # its rows may be in shards
        return info
    X: Any = dataset.X
    return info._replace(fingerprint=fingerprint(model.with_text(X, dataset.texts), dataset.target, pool))


def scoring_split(
    estimator: Any, X: Any, y: Any, share: float, **others: Any
) -> tuple[Array, Array, list[Diagnostic]]:
    """Masks of training rows and of held-out rows, as an automatic fit would draw them, and the reasons.

    It is for scoring an estimator that holds out none by itself. `others` are as for its `fit`.
    """
    arguments = FitArguments(X, y, others.pop("sample_weight", None), others).read(estimator)
    with ThreadPool(1) as pool:
        task, dataset = prepare_dataset(estimator, arguments, None, None, pool)
        structure = find_structure(task, dataset, pool)
    # The estimator has no gates, so it is scored on the hardest kind of row.
    regime = structure.regimes(allows=lambda gate: not isinstance(gate, WithinSpan))[0]._replace(gate=None)
    diagnostics = structure_diagnostics(task, dataset.target, structure, [regime], has_validation=False)
    if regime.groups is not None and not regime.groups.any():  # the only group cannot be held out
        return np.ones(dataset.n_rows, bool), np.zeros(dataset.n_rows, bool), diagnostics
    dataset = dataset._replace(groups=regime.groups, times=regime.times)
    seed = derive_seed("score", estimator.random_state)
    return *split_rows(dataset, strata(task, dataset.target), share, seed), diagnostics


def _learn_target(estimator: Any, y: Array, init_model: Model | None) -> tuple[Array | None, TargetScale]:
    """The classes, if there are any, and the target's scale."""
    if init_model is not None:
        return init_model.classes, TargetScale(*init_model.info.scale)
    if estimator.task == "classification":
        return np.arange(y.shape[1]) if y.ndim == 2 else learn_classes(y), TargetScale()
    if estimator.task != "regression" or not estimator.get_loss().power:
        return None, TargetScale()
    scale = TargetScale.of(finite_numbers(y, "y"))
    return None, scale if estimator._may_shift_target() else TargetScale(scale.exponent)


def _encode_target(kind: TaskKind, rows: FitArguments, classes: Array | None, scale: TargetScale) -> Array:
    argument = f"y{rows.suffix}"
    if classes is not None:
        return (
            label_indicators(rows.y, argument) if rows.y.ndim == 2 else class_codes(rows.y, classes, argument)
        )
    if kind != "survival":
        return scale.apply(finite_numbers(rows.y, argument))
    times = read_times(rows.y, f"time{rows.suffix}")
    events = read_events(rows.others["event"], f"event{rows.suffix}")
    if not events.any():
        raise ValueError(
            f"event{rows.suffix} has no events: every row is censored, so there is nothing to learn "
            "from. It should be 1 where the event happened."
        )
    # A time of 0 has no sign and no logarithm, so it counts as half of the shortest other one.
    times = np.where(times > 0, times, times.min(where=times > 0, initial=times.max() or 2) / 2)
    return np.where(events, times, -times)


def _keys(kind: TaskKind, rows: FitArguments) -> Array | None:
    """What the loss compares rows by."""
    if kind == "survival":
        return np.unique(read_times(rows.y, "time"), return_inverse=True)[1]
    if kind != "ranking":
        return None
    queries = id_codes(rows.others["qid"], f"qid{rows.suffix}")
    if (
        rows.sample_weight is not None
        and (rows.sample_weight != by_first_row(rows.sample_weight, queries)).any()
    ):
        raise ValueError(
            f"sample_weight{rows.suffix} differs within a query. A ranker weighs whole queries, so "
            "give all of a query's rows the same weight."
        )
    if not rows.suffix and (rows.y == by_first_row(rows.y, queries)).all():
        raise ValueError(
            "No query has two rows of different relevance, so there is no order. Check qid and y."
        )
    return queries


def _with_declared_structure(
    dataset: Dataset, others: Mapping[str, Array], assume_independent: bool
) -> Dataset:
    # A query is never divided, so it goes where its first row does.
    queries = dataset.keys if "qid" in others else None
    groups = times = None
    if "groups" in others:
        groups = by_first_row(id_codes(others["groups"], "groups"), queries)
    if "time_order" in others:
        times = by_first_row(_time_ranks(others["time_order"]), queries)
    if groups is None and times is None:
        return dataset._replace(groups=queries, has_declared_structure=assume_independent)
    return dataset._replace(groups=groups, times=times, has_declared_structure=True)


def _time_ranks(times: Array) -> Array:
    """Among the times of a sample, which is every row unless the table is large. Near times may then tie."""
    rows = np.flatnonzero(uniforms_for(times, derive_seed("times")) < largest_sample() / len(times))
    sample = gathered(times[rows])
    column = read_column(sample, "time_order")
    notation = PLAIN
    if column.kind == "text":
        try:
            notation = getattr(learn_encoding(column, False, "time_order"), "notation", PLAIN)
        except (TypeError, ValueError) as error:
            raise ValueError("time_order has text that is not clearly dates. Convert it to dates.") from error
    values = mapped(_time_values, times, notation)
    if n_missing := np.isnan(values).sum():
        raise ValueError(
            f"time_order must be dates or numbers, with no missing values. It has {n_missing:,}."
        )
    return mapped(np.searchsorted, np.unique(gathered(values[rows]))[1:], values, "right")


def _time_values(times: Array, notation: Any) -> Array:
    column = read_column(times, "time_order")
    return (column.parsed("date", notation)[0] if column.kind == "text" else column).values


def _metrics(eval_metric: Any, task: Task, dataset: Dataset, pool: ThreadPool) -> tuple[Metric, ...]:
    metrics = []
    for metric in (
        [eval_metric] if isinstance(eval_metric, str) or callable(eval_metric) else eval_metric or ()
    ):
        if not isinstance(metric, str):
            base_score = best_base_score(task.loss, dataset, task.n_outputs, pool)
            constant = task.predictions(GradientBuffers.at_constant(dataset, base_score).raw_scores)
            metrics.append(custom_metric(metric, task.kind, task.truth(dataset), constant))
        elif (family := family_of(task.link)) and (found := distribution_metric(metric, family)):
            metrics.append(found)
        elif task.link is SORTED:
            raise ValueError(
                f"eval_metric {metric!r} is for one prediction a row, not several. Pass a function."
            )
        else:
            metrics.append(named_metric(metric, task.kind))
    return tuple(metrics)


def _check_link(link: Link, target: Array, n_outputs: int) -> None:
    """A classifier's loss must give the kind of probabilities that y calls for."""
    if target.ndim == 2:
        wanted = "several labels a row"
        links = [SEPARATE_LOGITS]
    elif n_outputs > 1:
        wanted = f"{n_outputs} classes"
        links = [SOFTMAX]
    else:
        wanted = "two classes"
        links = [LOGIT, HALF_LOGIT]
    if link not in links:
        raise ValueError(
            f"y has {wanted}, so the loss's inverse_link must be {links[0].name!r}, not {link.name!r}. "
            "Use loss='log_loss', or a loss that is written for such a y."
        )


def _class_weights(class_weight: Any, classes: Any, target: Array, weights: Array | None) -> Array | None:
    if class_weight is None:
        return None
    if target.ndim == 2:
        raise ValueError("class_weight needs a 1-D y. With several labels a row, use sample_weight.")
    if not isinstance(class_weight, Mapping):  # "balanced"
        totals = summed(_class_totals, target, 1 if weights is None else whole_units(weights), len(classes))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, totals.max())
    factors = np.ones(len(classes))
    if class_weight:
        codes = class_codes(np.array(list(class_weight), object), classes, "class_weight")
        factors[codes] = list(class_weight.values())
    return factors


def _class_totals(target: Array, units: Any, n_classes: int) -> Array:
    totals = np.zeros(n_classes, np.int64)
    np.add.at(totals, target, units)
    return totals


def read_constraints(monotone: Any, interactions: Any, schema: Schema) -> Constraints:
    signs = {} if monotone is None else _read_signs(monotone, schema)
    if interactions is None:
        return Constraints(signs)
    sets = [
        [position_for(column, "interaction_constraints", schema) for column in columns]
        for columns in interactions
    ]
    return Constraints(signs, sets)


def monotone_positions(monotone: Any, table: Table) -> list[int]:
    """The constrained columns, which must be known before the table's encodings are learnt."""
    return [] if monotone is None else list(_read_signs(monotone, Schema(table.width, table.names, {})))


def _read_signs(monotone: Any, schema: Schema) -> dict[int, int]:
    if isinstance(monotone, Mapping):
        signs = {
            position_for(column, "monotone_constraints", schema): sign for column, sign in monotone.items()
        }
    elif len(signs := dict(enumerate(monotone))) != schema.width:
        raise ValueError(
            f"monotone_constraints lists {len(signs)} signs, but X has {schema.width} columns. Give one for "
            "each, or a dict such as {'age': 1}."
        )
    for position, sign in signs.items():
        name = repr(schema.names[position] if schema.names else position)
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotone_constraints gives {name} the sign {sign!r}; it must be 1, -1 or 0.")
        encoding = schema.encodings.get(position)
        if sign and isinstance(encoding, Categories) and not encoding.is_ordered:
            raise ValueError(
                f"monotone_constraints names {name}, which is categorical, so its values have no order. "
                "Give that column as numbers or as an ordered categorical, or drop the constraint."
            )
    return {position: int(sign) for position, sign in signs.items() if sign}


def position_for(column: Any, parameter: str, schema: Schema) -> int:
    try:
        return schema.position_of(column)
    except ValueError as error:
        raise ValueError(f"In {parameter}, {error}".replace("of the model", "of X")) from None
