"""A model as one SQL query: encodings, derived features, trees and the link."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from stagewise.export.sql_builder import (
    Operand,
    Query,
    Sql,
    as_sql,
    call,
    case,
    character_at,
    clipped,
    piecewise,
)
from stagewise.export.sql_features import Features
from stagewise.families import Family, family_of
from stagewise.features.target_encoding import TargetEncoding
from stagewise.links import HALF_LOGIT, IDENTITY, LOG, LOGIT, SEPARATE_LOGITS, SOFTMAX, SORTED, SURVIVAL_LINKS
from stagewise.model.curves import Basis, Curves
from stagewise.model.forest import EVERY_OUTPUT, Forest, TreeTerm
from stagewise.model.model import Model, read_offset
from stagewise.runtime.jit import Array

_MAX_LISTED_CATEGORIES = 5  # DuckDB turns a longer IN into a join
_MIN_CHARACTERS_PER_VALUE = 20
_MAX_EXPONENT = 300.0  # PostgreSQL raises an error where a double overflows or underflows


def sql_query(
    model: Model,
    table: str | Sequence[str],
    dialect: str,
    keep: Sequence[str],
    offset: str | Sequence[str] | None,
    output_names: Sequence[Any] | None,
) -> str:
    query = Query(dialect)
    parts = table.split(".") if isinstance(table, str) else list(table)
    if not (1 <= len(parts) <= 3 and all(parts)):
        raise ValueError(f"table must be a name of up to three parts, such as 'sales.orders', not {table!r}.")
    _check_exportable(model)

    terms: list[list[Sql]] = [[] for _ in range(model.n_outputs)]
    for output, expression in _term_expressions(query, model):
        terms[output].append(expression)
    offsets = _offsets(query, model, offset)
    scores = [
        query.total([*trees, as_sql(base_score).cast(), *offsets[output : output + 1]])
        for output, (trees, base_score) in enumerate(zip(terms, model.base_score.tolist(), strict=True))
    ]

    family = family_of(model.link)
    results = _distribution(query, family, scores) if family else _results(query, model, scores, output_names)
    kept = [keep] if isinstance(keep, str) else list(keep)
    if clashes := {name.lower() for name in kept} & {label.lower() for label, _ in results}:
        raise ValueError(f"keep lists {min(clashes)!r}, which is also the name of a result.")
    return query.finish(parts, [*((name, query.column(name)) for name in kept), *results])


def _check_exportable(model: Model) -> None:
    if not isinstance(model.terms, Forest | Curves):
        raise ValueError(
            "to_sql is for trees, lines and splines, but this model has none. Leave estimator unset."
        )
    if model.text_columns:
        names = ", ".join(repr(model.schema.name_of(position)) for position in model.text_columns)
        raise ValueError(f"SQL cannot hold the features of the text in {names}. Fit with text_features=[].")
    if model.median_weights is not None:
        raise ValueError("SQL cannot hold AdaBoost.R2's weighted median. Use to_onnx, or another estimator.")


def _term_expressions(query: Query, model: Model) -> Iterator[tuple[int, Sql]]:
    """Each with the output that it adds to."""
    features = Features(query, model)
    terms = model.terms
    if isinstance(terms, Curves):
        for (index, output), coefficients in terms.totals(range(len(terms))).items():
            basis = terms.bases[index]
            yield output, _curve(query, basis, coefficients, features.value(basis.column))
        return
    assert isinstance(terms, Forest)
    query.check_length(_MIN_CHARACTERS_PER_VALUE * _count_values(model, terms))
    for tree in terms.trees(model.category_counts(), model.n_outputs):
        yield from _tree_expressions(tree, model, features)


def _curve(query: Query, basis: Basis, coefficients: Array, column: Sql) -> Sql:
    curve = basis.polynomials(coefficients)
    low = float(basis.knots[0])
    high = float(basis.knots[-1])
    # A line goes on beyond the training range, so only infinity is replaced.
    lowest, highest = (-np.inf, np.inf) if basis.kind == "line" else (low, high)
    value = query.named(case([(column < lowest, low), (column > highest, high)], column))
    pieces = []
    for origin, (first, *others) in zip(curve.origins.tolist(), curve.coefficients.T.tolist(), strict=True):
        piece = as_sql(first).cast()
        for factor in others:  # Horner's rule
            piece = piece * ((value - origin) / curve.unit) + factor
        pieces.append(piece)
    return case([(value.is_null(), curve.of_missing)], piecewise(value, curve.edges.tolist(), pieces))


def _count_values(model: Model, forest: Forest) -> int:
    """Fewer than the query will have, so that a model that is far too large is refused at once."""
    keys = sum(len(transform.keys) for transform in model.transforms if isinstance(transform, TargetEncoding))
    return max(len(forest.nodes), 2 * len(forest.vectors)) + keys


def _tree_expressions(tree: TreeTerm, model: Model, features: Features) -> list[tuple[int, Sql]]:
    """With its output; a tree of vectors gives one for each.

    A split's deeper child continues the CASE, and only the other opens a new one. So the nesting grows with
    the logarithm of the number of leaves, whatever the depth.
    """
    nodes = tree.nodes
    lefts = nodes["left"].tolist()
    right_sets = dict(Forest.of([tree]).goes_right(model.category_counts()))
    nesting = [0] * len(nodes)
    branches = {}  # by split: its condition, the child that meets it, and the other child
    for node in np.flatnonzero(lefts)[::-1].tolist():
        shallow, deep = sorted((lefts[node], lefts[node] + 1), key=nesting.__getitem__)
        nesting[node] = max(nesting[shallow] + 1, nesting[deep])
        condition = _condition(nodes[node], right_sets.get(node), shallow != lefts[node], features)
        branches[node] = (condition, shallow, deep)

    def expression(node: int, values: list[float]) -> Operand:
        chain = []
        while node in branches:
            condition, shallow, node = branches[node]
            chain.append((condition, expression(shallow, values)))
        return case(chain, values[node]) if chain else values[node]

    if tree.output != EVERY_OUTPUT:
        return [(tree.output, as_sql(expression(0, nodes["value"].tolist())))]
    vectors = np.zeros((len(nodes), model.n_outputs))
    vectors[nodes["left"] == 0] = tree.vectors.reshape(-1, model.n_outputs)
    return [(output, as_sql(expression(0, values))) for output, values in enumerate(vectors.T.tolist())]


def _condition(split: Any, goes_right: Array | None, is_right: bool, features: Features) -> Sql:
    """That a row goes to the right child, or to the left."""
    feature = int(split["column"])
    if goes_right is not None:
        position = features.bit_position(feature)
        is_member = goes_right == is_right
        if 0 < is_member.sum() <= _MAX_LISTED_CATEGORIES:
            return position.is_in((np.flatnonzero(is_member) + 1).tolist())
        return character_at((is_member + ord("0")).astype(np.uint8).tobytes().decode(), position).equals("1")
    value = features.value(feature)
    threshold = float(split["threshold"])
    if threshold == np.inf:  # even an infinite value goes left
        condition = value > value if is_right else value <= value
    else:
        condition = value > threshold if is_right else value <= threshold
    return condition | value.is_null() if split["missing_left"] != is_right else condition


def _offsets(query: Query, model: Model, offset: str | Sequence[str] | None) -> list[Sql]:
    """For each output that has one. A model from the command knows its column."""
    roles = model.info.roles or {}
    repeats = 1 if model.link.offsets == "first output" else model.n_outputs  # of a lone column
    if offset is None and "exposure" in roles:
        return [query.named(call(exp.Ln, query.column(roles["exposure"]).cast()))] * repeats
    offset = roles.get("offset") if offset is None else offset
    if offset is None:
        if model.needs_offset:
            raise ValueError(
                "This model was fitted with an offset. Name the column that has it: offset='...'."
            )
        return []
    names = [offset] if isinstance(offset, str) else list(offset)
    if not names:
        raise ValueError("offset must name a column, or one for each output. For no offset, leave it out.")
    read_offset(np.zeros((1, len(names))), model.n_outputs, model.link, "offset")  # it checks their number
    columns = [query.named(query.column(name).cast()) for name in names]
    return columns if len(columns) > 1 else columns * repeats


def _exp(query: Query, value: Sql) -> Sql:
    return query.named(call(exp.Exp, clipped(query.named(value), -_MAX_EXPONENT, _MAX_EXPONENT)))


def _logistic(query: Query, score: Sql) -> Sql:
    return as_sql(1.0) / (_exp(query, score * -1.0) + 1.0)


def _sorted(query: Query, values: list[Sql]) -> list[Sql]:
    """By odd-even transposition."""
    values = list(values)
    for sweep in range(len(values)):
        for index in range(sweep % 2, len(values) - 1, 2):
            first, second = values[index : index + 2]
            values[index] = query.named(case([(first > second, second)], first))
            values[index + 1] = query.named(case([(first > second, first)], second))
    return values


def _linked(query: Query, model: Model, scores: list[Sql]) -> list[Sql]:
    link = model.link
    if link is LOG:
        return [_exp(query, score) for score in scores]
    if link is SORTED:
        return _sorted(query, scores)
    if link is SEPARATE_LOGITS:
        return [_logistic(query, score) for score in scores]
    if link in (LOGIT, HALF_LOGIT):
        factor = 1.0 if link is LOGIT else 2.0
        return [_logistic(query, scores[0] * -factor), _logistic(query, scores[0] * factor)]
    if link is SOFTMAX:
        largest = query.largest(scores)
        odds = [_exp(query, score - largest) for score in scores]
        total = query.total(odds)
        return [value / total for value in odds]
    if link not in (IDENTITY, *SURVIVAL_LINKS):
        raise ValueError(f"SQL export does not know the link {link.name!r}. Serve the model with stagewise.")
    return scores


def _results(
    query: Query, model: Model, scores: list[Sql], names: Sequence[Any] | None
) -> list[tuple[str, Sql]]:
    """The query's columns, with their names."""
    values = list(map(query.named, _linked(query, model, scores)))
    if model.floor is not None:
        values = [case([(value < model.floor, model.floor)], value) for value in values]
    labels = ["prediction"] if names is None else [f"prediction_{name}" for name in names]
    if model.classes is None:
        return list(zip(labels, values, strict=True))

    classes = [label if isinstance(label, int | float) else str(label) for label in _plain(model.classes)]
    if model.is_multilabel:
        predictions = [case([(score > 0.0, 1), (score <= 0.0, 0)], None) for score in scores]
    else:
        values = values if len(classes) > 1 else [as_sql(1.0).cast()]
        values = list(map(query.named, values))
        largest = query.largest(values)
        labels = ["prediction"]
        predictions = [case(zip(values, classes, strict=True), None, largest)]
    probabilities = ((f"probability_{label}", value) for label, value in zip(classes, values, strict=True))
    return list(itertools.chain(zip(labels, predictions, strict=True), probabilities))


def _distribution(query: Query, family: Family, scores: list[Sql]) -> list[tuple[str, Sql]]:
    """Its parameters, and last its mean."""
    values = {
        name: score if minimum is None else query.named(_exp(query, score) + minimum)
        for (name, minimum), score in zip(family.parameters, scores, strict=True)
    }
    location, spread, *_ = values.values()
    mean = _exp(query, location + spread * spread / 2.0) if family.is_of_logarithm else values.pop("mean")
    return [*values.items(), ("prediction", mean)]


def _plain(classes: Array) -> list[Any]:
    """NumPy would give a date as a number of nanoseconds."""
    return (classes.astype(str) if classes.dtype.kind in "mMS" else classes).tolist()
