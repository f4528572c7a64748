"""What a fit noticed and did, as the entries of `diagnostics_`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stagewise.boosting.task import Task
from stagewise.data.encodings import Ordered
from stagewise.data.schema import Schema
from stagewise.data.texts import MAX_CHARACTERS, Texts
from stagewise.dataset import Dataset
from stagewise.features.trend import Trend
from stagewise.model.forest import Forest
from stagewise.model.gates import Gate, KnownValues, features_of
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.warning import warn_caller
from stagewise.structure.found import Regime, Repeats, Structure, Times

Diagnostic = dict[str, Any]
_MAX_LISTED = 8
_MAX_COLUMNS = 1000  # a sparse matrix may have millions that are unused
_MIN_OVERSAMPLING = 1.5
_MIN_LOST_SHARE = 0.1
_OVERRIDE = "The arguments {} and assume_independent override this."


def structure_diagnostics(
    task: Task, target: Array, structure: Structure, regimes: list[Regime], has_validation: bool
) -> list[Diagnostic]:
    gates = [regime.gate for regime in regimes if regime.gate]
    diagnostics = [
        _repeats(task, target, repeats, regimes, has_validation)
        for repeats in (structure.copies, structure.entities)
        if repeats
    ]
    if structure.times and regimes[0].times is not None:
        diagnostics.append(_time_order(task.schema, structure.times, gates))
    for position, explained in structure.leaks.items():
        diagnostics.append(_possible_leak(task.schema, position, explained))
    return diagnostics


def numbers_in_text(schema: Schema) -> list[Diagnostic]:
    """An entry for each text column that was read as numbers or dates by more than the usual rules."""
    diagnostics = []
    for position, encoding in schema.encodings.items():
        if not isinstance(encoding, Ordered):
            continue
        notation = encoding.notation
        details = [f"{word!r} as missing" for word in notation.missing_words]
        if notation.decimal_mark == ",":
            details.append("a decimal comma")
        if notation.symbol == "%":
            details.append("1% as 0.01")
        if details:
            message = (
                f"The text in {_listed(schema, [position])} was read as {encoding.kind}s, with "
                f"{' and '.join(details)}. List it in categorical_features if it holds codes."
            )
            diagnostics.append(_diagnostic("values in text", schema, [position], message))
    return diagnostics


def unread_text(schema: Schema, dataset: Dataset, is_tried: bool) -> list[Diagnostic]:
    """An entry for each column of which a category would lose much. One of sentences also gets a warning."""
    if dataset.has_declared_text:
        return []
    diagnostics = []
    for position, texts in dataset.texts.items():
        lost_share = np.count_nonzero(texts.row_counts() == 1) / dataset.n_rows
        looks_like_ids = texts.differ_only_in_digits()
        if lost_share < _MIN_LOST_SHARE or (looks_like_ids and lost_share == 1):  # that one is just unused
            continue
        remedy = "To read it as text, list it in the text_features of a Boost estimator, or pass --text."
        if is_tried:
            remedy = f"The automatic fit did not choose its words or numbers. {remedy}"
        message = (
            f"{_listed(schema, [position])} was read as a category, so the {lost_share:.0%} of its cells "
            f"that occur only once count as missing. {remedy}"
        )
        diagnostics.append(_diagnostic("unread text", schema, [position], message))
        if not is_tried and lost_share > 0.5 and not looks_like_ids and texts.are_sentences():
            warn_caller(message)
    return diagnostics


def text_diagnostics(
    model: Model, texts: Mapping[int, Texts], unread: Sequence[Diagnostic]
) -> list[Diagnostic]:
    """What the model reads as text; and the entries from `unread_text` that still hold."""
    schema = model.schema
    positions = model.text_columns
    if not positions:
        return list(unread)
    message = (
        f"The model reads {_listed(schema, positions)} as text, and so holds words from it. "
        "text_features=[] turns that off."
    )
    if cut := [position for position in positions if max(map(len, texts[position].cells)) > MAX_CHARACTERS]:
        message += (
            f" Only the first {MAX_CHARACTERS:,} characters of a cell of {_listed(schema, cut)} are read."
        )
    read = _diagnostic("text", schema, positions, message)
    return [read, *(entry for entry in unread if entry["columns"][0] not in read["columns"])]


def trend_diagnostics(model: Model) -> list[Diagnostic]:
    """One entry, or none if the model follows no trend."""
    trend = next((transform for transform in model.transforms if isinstance(transform, Trend)), None)
    if trend is None:
        return []
    time, *groups = positions = trend.columns[: len(trend.curves)]
    for_each = f", overall and for each {_listed(model.schema, groups)}" if groups else ""
    message = f"The model follows a level and a damped trend in {_listed(model.schema, [time])}{for_each}."
    return [_diagnostic("trend", model.schema, positions, message)]


def unused_features(model: Model) -> list[Diagnostic]:
    """One entry, or none if every feature is used."""
    if not isinstance(model.terms, Forest):
        return []
    is_used = np.zeros(len(model.category_counts()), bool)
    is_used[model.terms.nodes["column"][model.terms.is_split]] = True
    for transform in model.transforms:
        is_used[list(transform.columns)] = True
    positions = np.flatnonzero(~is_used[: model.schema.width]).tolist()
    if not positions:
        return []
    message = f"The model does not use {_listed(model.schema, positions)}."
    return [_diagnostic("unused columns", model.schema, positions[:_MAX_COLUMNS], message)]


def _possible_leak(schema: Schema, position: int, explained: float) -> Diagnostic:
    message = (
        f"{_listed(schema, [position])} alone all but gives the target away: it explains {explained:.1%} of "
        "the variation. It was kept. If it is not known at the time of prediction, drop it and fit again."
    )
    return _diagnostic("possible leak", schema, [position], message)


def _repeats(
    task: Task, target: Array, repeats: Repeats, regimes: list[Regime], has_validation: bool
) -> Diagnostic:
    schema = task.schema
    rows = len(target)
    positions = [] if repeats.id_position is None else [repeats.id_position]
    if positions:
        found = f"Rows with the same {_listed(schema, positions)} are about one entity"
    else:
        found = f"Some rows are {repeats.kind} of others"
    sentences = [
        found + (f": the {rows:,} rows form {repeats.group_count:,} groups." if repeats.group_count else "."),
        *_oversampling(task, target, repeats),
    ]
    if has_validation:
        sentences.append(
            "The inner folds kept each group together. X_val was used as given, so it should have no copies."
        )
    elif any(regime.groups is repeats.groups for regime in regimes):
        sentences.append("Validation kept each group together.")
    else:
        sentences.append(
            "This fit could have only one set of trees. It was validated on known entities, not on new ones."
        )
    if repeats.gate and repeats.gate is regimes[0].gate:
        positions = features_of(repeats.gate)
        sentences.append(
            f"The model recognises a known entity by {_listed(schema, positions)}. It has one set of trees "
            "for those, and another that was validated on new entities."
        )
    elif isinstance(repeats.gate, KnownValues):
        sentences.append(
            "This fit predicts for a known entity as for a new one. A categorical id would let it do better."
        )
    sentences.append(_OVERRIDE.format("groups"))
    return _diagnostic(repeats.kind, schema, positions, " ".join(sentences))


def _oversampling(task: Task, target: Array, repeats: Repeats) -> list[str]:
    classes = task.classes
    if classes is None or target.ndim > 1 or repeats.group_count is None or repeats.id_position is not None:
        return []
    firsts = np.unique(repeats.groups, return_index=True)[1]
    shares = np.bincount(target, minlength=len(classes)) / len(target)
    original_shares = np.bincount(target[firsts], minlength=len(classes)) / len(firsts)
    code = int(np.argmax(shares / np.maximum(original_shares, 1 / len(firsts))))
    if shares[code] < _MIN_OVERSAMPLING * original_shares[code]:
        return []
    return [
        f"The copies raise class {str(classes[code])!r} from {original_shares[code]:.1%} of the rows to "
        f"{shares[code]:.1%}. They act as weights, so its predicted probabilities are raised too."
    ]


def _time_order(schema: Schema, times: Times, gates: list[Gate]) -> Diagnostic:
    positions = features_of(times.gate) if times.gate else []
    if positions:
        sentences = [f"The target changes with {_listed(schema, positions)}, which was taken for the time."]
    else:
        sentences = ["Neighbouring rows have alike targets, so the rows were taken to be in time order."]
    if times.gate in gates:
        sentences.append(
            "The model has one set of trees for dates within the training span, and another for later dates, "
            "which was validated on the latest rows."
        )
    else:
        sentences.append("Validation held out the latest rows.")
    sentences.append(_OVERRIDE.format("time_order"))
    return _diagnostic("time order", schema, positions, " ".join(sentences))


def _diagnostic(kind: str, schema: Schema, positions: Sequence[int], message: str) -> Diagnostic:
    return {"kind": kind, "columns": [schema.name_of(position) for position in positions], "message": message}


def _listed(schema: Schema, positions: Sequence[int]) -> str:
    shown = [repr(schema.name_of(position)) for position in positions[:_MAX_LISTED]]
    if len(positions) > _MAX_LISTED:
        shown.append(f"{len(positions) - _MAX_LISTED:,} more columns")
    return " and ".join([", ".join(shown[:-1]), shown[-1]]) if len(shown) > 1 else shown[0]
