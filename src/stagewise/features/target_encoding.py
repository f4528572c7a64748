"""Target encoding (Micci-Barreca, 2001) of a category, or of a combination of columns.

A value's encoding is a shrunk Newton step from the constant model, which suits any loss, weights and offset.
It is cross-fitted: a training row's own encoding comes from the other inner folds, so that no row sees its
own target (see Prokhorenkova et al., 2018). The last output is the number of training rows with the value.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.features.base import (
    NO_FOLD,
    FeatureTransform,
    FitContext,
    GradientPairs,
    Proposal,
    Response,
    TargetRows,
    Tier,
    compiled,
    rank_among,
)
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.shards import mapped, on_each, summed

_PRIORS = (1.0, 4.0, 16.0, 64.0, 256.0)  # in rows
_FEW_CATEGORIES = 4  # a column with so few needs no encoding
_MAX_CATEGORICAL_COLUMNS = 64
_NUMBERS_AS_CODES = 12
_MIN_ROWS_PER_CODE = 8
_MIN_Z_SCORE = 2.0
_COMBINED_COLUMNS = 9
_MAX_KEY_COLUMNS = 3
_MAX_KEY_VALUES = 40  # a number with more is binned
_COARSE_BINS = 20
_MIN_COMBINATIONS = 12
_MAX_COMBINATIONS = 64
_ROWS_PER_COMBINATION = 300
_MAX_STATISTICS = 2**19  # of one encoding; the rarest keys are left out
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # the top bits of a key's product with this are its bucket

# A categorical column's number of categories, or a number's rising edges.
ColumnBinning = int | Sequence[float]


def digit_count(cuts: ColumnBinning) -> int:
    """A *key* has a digit for each column. The highest is for a missing value."""
    return cuts + 1 if isinstance(cuts, int) else len(cuts) + 2


def _key_parameters(cuts: Sequence[ColumnBinning]) -> Array:
    """For each column: its number of digits, its number of edges or -1, and those edges."""
    parts = ([digit_count(part), *([-1] if isinstance(part, int) else [len(part), *part])] for part in cuts)
    return np.concatenate(list(parts), dtype=float)


@inline
def _fill_keys(parameters: Array, columns: Array, table: Array, keys: Array, start: int, stop: int) -> int:
    """Returns the number of parameters that it read."""
    for row in span(start, stop):
        keys[row] = 0
    position = 0
    for column in columns:
        digits = int(parameters[position])
        n_edges = int(parameters[position + 1])
        edges = parameters[position + 2 : position + 2 + max(n_edges, 0)]
        position += 2 + len(edges)
        for row in span(start, stop):
            value = table[column, row]
            digit = int(value) if n_edges < 0 else rank_among(edges, value)
            keys[row] = keys[row] * digits + (min(digit, digits - 1) if value == value else digits - 1)
    return position


_fill_keys_kernel = kernel(_fill_keys)


def combination_keys(X: Array, cuts: Mapping[int, ColumnBinning]) -> Array:
    return _keys_of(tuple(X[:, column] for column in cuts), cuts)


def _keys_of(inputs: tuple[Array, ...], cuts: Mapping[int, ColumnBinning]) -> Array:
    keys = np.empty(len(inputs[0]), np.int64)
    _fill_keys_kernel(
        _key_parameters([*cuts.values()]), np.arange(len(cuts)), np.array(inputs, float), keys, 0, len(keys)
    )
    return keys


@inline
def look_up(parameters: Array, columns: Array, table: Array, out: Array, start: int, stop: int) -> None:
    keys = out[0].view(np.int64)  # until the first output takes their place
    hash_table = parameters[_fill_keys(parameters, columns, table, keys, start, stop) :]
    integers = hash_table.view(np.int64)
    bits = integers[0]
    bucket_starts = integers[1 : 2 + (1 << bits)]
    known_keys = integers[1 + len(bucket_starts) :]
    statistics = hash_table[1 + len(bucket_starts) + bucket_starts[-1] :]
    for row in span(start, stop):
        key = keys[row]
        bucket = (np.uint64(key) * _SCATTER) >> np.uint64(64 - bits)
        found: Any = -1
        for entry in span(bucket_starts[bucket], bucket_starts[bucket + np.uint64(1)]):
            found = np.int64(entry) if known_keys[entry] == key else found
        keys[row] = found
    for output in range(len(out) - 1, -1, -1):  # a pass of its own, so that the loads overlap
        for row in span(start, stop):
            out[output, row] = statistics[np.uint64(keys[row] * len(out) + output)] if keys[row] >= 0 else 0


@dataclasses.dataclass(frozen=True)
class TargetEncoding(FeatureTransform):
    cuts: Sequence[ColumnBinning]
    keys: Sequence[int]  # of the combinations seen, rising
    statistics: Sequence[Sequence[float]]  # [output, key]; each is 0 for any other combination

    kind = "lookup"
    order = 2
    evaluator = compiled(look_up)

    @classmethod
    def propose(cls, context: FitContext, earlier: Sequence[Proposal]) -> list[Proposal]:
        counts = context.category_counts
        varied = [column for column in context.columns if counts[column] > _FEW_CATEGORIES]
        categories = [{column: int(counts[column])} for column in varied[:_MAX_CATEGORICAL_COLUMNS]]
        return [
            *(_proposal(context, cuts)._replace(replaced_columns=list(cuts)) for cuts in categories),
            *(_proposal(context, cuts) for cuts in (*_numeric_codes(context), *_combinations(context))),
        ]

    def describe(self, names: Sequence[str]) -> str:
        return f"target encoding of {' and '.join(names)}"

    @property
    def n_outputs(self) -> int:
        return len(self.statistics)

    def parameters(self) -> Array:
        """After those of the keys comes a hash table, in which most buckets are empty."""
        keys = np.array(self.keys, np.int64)
        bits = len(keys).bit_length() + 2
        buckets = ((keys.view(np.uint64) * _SCATTER) >> np.uint64(64 - bits)).astype(np.int64)
        order = np.argsort(buckets)
        bucket_starts = np.cumsum(np.bincount(buckets + 1, minlength=2**bits + 1))
        integers = np.concatenate([[bits], bucket_starts, keys[order]], dtype=np.int64)
        statistics = np.array(self.statistics, np.float32).T[order].ravel()
        return np.concatenate([_key_parameters(self.cuts), integers.view(float), statistics])

    def is_well_formed(self) -> bool:
        edges = [np.array(cuts, float) for cuts in self.cuts if not isinstance(cuts, int)]
        are_rising = all(
            part.ndim == 1 and (part[:-1] <= part[1:]).all() for part in (np.array(self.keys), *edges)
        )
        has_all_statistics = np.shape(self.statistics) == (max(1, self.n_outputs), len(self.keys))
        are_counts = all(cuts >= 0 for cuts in self.cuts if isinstance(cuts, int))
        return are_rising and are_counts and has_all_statistics and len(self.cuts) == len(self.columns)

    def column_effects(self, output: int, X: Array, response: Response) -> Iterable[Array]:
        """No combination is typical, so this compares those that share the row's value with them all."""
        digit_counts = [digit_count(cuts) for cuts in self.cuts]
        rows = np.array(self.statistics[-1])
        scores = response(np.array(self.statistics[output]))
        moves = (scores - np.average(scores, axis=1, weights=rows)[:, None]) * rows
        for position, count in enumerate(digit_counts):
            digits = np.array(self.keys, np.int64) // math.prod(digit_counts[position + 1 :]) % count
            sums = np.array([np.bincount(digits, move, count) for move in moves])
            means = sums / np.maximum(np.bincount(digits, rows, count), 1)
            yield means[:, combination_keys(X, {self.columns[position]: self.cuts[position]})]


def _groups_of(X: Array, cuts: Mapping[int, ColumnBinning]) -> Array:
    """Each row's position among the distinct keys."""
    return np.unique(combination_keys(X, cuts), return_inverse=True)[1]


def _folds_to_leave_out(context: FitContext, rows: Array) -> Array | None:
    return context.folds[rows] if context.are_rows_dependent else None


def left_out_sums(groups: Array, values: Array, folds: Array | None) -> Array:
    """For each row, the sum over its group, without the row itself or, given folds, without its fold."""
    if folds is None:
        return np.bincount(groups, values)[groups] - values
    cells = groups * (int(folds.max()) + 1) + folds
    return np.bincount(groups, values)[groups] - np.bincount(cells, values)[cells]


def _left_out_pairs(groups: Array, gradients: GradientPairs, folds: Array | None) -> GradientPairs:
    return GradientPairs(
        *(np.array([left_out_sums(groups, output, folds) for output in part]) for part in gradients)
    )


def _newton_steps(sums: GradientPairs, prior: float) -> Array:
    return sums.negative_gradients / (sums.hessians + prior)


class _Assessment(NamedTuple):
    gain: float  # on rows that are left out
    prior: float
    z_score: float  # of that gain


def _assess(groups: Array, gradients: GradientPairs, folds: Array | None) -> _Assessment:
    """At the best prior."""
    sums = _left_out_pairs(groups, gradients, folds)
    best = _Assessment(0.0, _PRIORS[-1], 0.0)
    for prior in _PRIORS:
        gains = row_gains(_newton_steps(sums, prior), gradients)
        best = max(best, _Assessment(gains.sum(), prior, z_score(gains)))
    return best


def left_out_steps(groups: Array, gradients: GradientPairs, folds: Array | None) -> Array:
    """Each row's target encoding by the other folds, at the best prior."""
    return _newton_steps(_left_out_pairs(groups, gradients, folds), _assess(groups, gradients, folds).prior)


def row_gains(steps: Array, gradients: GradientPairs) -> Array:
    """Twice the fall in each row's loss, to the second order, from [output, row] steps."""
    return (steps * (2 * gradients.negative_gradients - steps * gradients.hessians)).sum(axis=0)


def z_score(gains: Array) -> float:
    """How far their sum is above zero."""
    return gains.sum() / np.sqrt(np.square(gains).sum() + 1e-300)


def _proposal(context: FitContext, cuts: Mapping[int, ColumnBinning]) -> Proposal:
    rows = context.training_rows
    groups = _groups_of(context.X, cuts)[rows]
    prior = _assess(groups, context.gradients.take(rows), _folds_to_leave_out(context, rows)).prior
    fit_to_sums = functools.partial(_fit_to_sums, cuts, prior)

    def cross_fit(X: Array, rows: Array) -> tuple[FeatureTransform, Array]:
        inputs = tuple(X[:, column][rows] for column in cuts)
        gradients = context.gradients.take(rows).as_table()
        encoding, values = fit_to_sums(
            TargetRows(inputs, gradients, context.folds[rows], context.are_rows_dependent)
        )
        return encoding, values.T

    n_steps = len(context.gradients.hessians)
    return Proposal(
        n_steps + 1,
        cross_fit,
        Tier.BASIC if len(cuts) == 1 else Tier.ALL,
        linear_outputs=n_steps,
        network_outputs=n_steps,
        columns=list(cuts),
        fit_to_sums=fit_to_sums,
    )


def _fit_to_sums(
    cuts: Mapping[int, ColumnBinning], prior: float, rows: TargetRows
) -> tuple[FeatureTransform, Array]:
    """The encoding, and each row's [row, output] values by the other folds."""
    n_steps = rows.gradients.shape[1] // 2
    row_keys = mapped(_keys_of, rows.inputs, cuts)
    keys = _commonest(on_each(_count_keys, row_keys, rows.folds), _MAX_STATISTICS // (n_steps + 1))
    groups = mapped(_positions_among, keys, row_keys)
    by_fold = summed(_sums_by_fold, groups, rows.folds, rows.gradients, len(keys) + 1)
    by_fold[:, NO_FOLD] = by_fold[:, :, len(keys)] = 0
    # A row of no fold leaves nothing out, so that place gets the totals, which the model keeps.
    left_out = by_fold.sum(axis=1, keepdims=True) - by_fold
    steps = _newton_steps(GradientPairs(left_out[:n_steps], left_out[n_steps:-1]), prior)
    statistics = np.concatenate([steps, left_out[-1:]]).astype(np.float32)
    if not rows.are_dependent:  # the count then leaves out only the row itself
        statistics[-1, :NO_FOLD] = np.maximum(statistics[-1, NO_FOLD] - 1, 0)
    encoding = TargetEncoding(
        list(cuts), list(cuts.values()), keys.tolist(), statistics[:, NO_FOLD, :-1].tolist()
    )
    return encoding, mapped(_values_by_fold, statistics, rows.folds, groups)


def _count_keys(keys: Array, folds: Array) -> tuple[Array, Array]:
    return np.unique(keys[folds != NO_FOLD], return_counts=True)


def _commonest(counted: Sequence[tuple[Array, Array]], most: int) -> Array:
    """Rising, from each shard's keys and counts."""
    all_keys, all_counts = map(np.concatenate, zip(*counted, strict=True))
    keys, positions = np.unique(all_keys, return_inverse=True)
    return np.sort(keys[np.argsort(-np.bincount(positions, all_counts), kind="stable")[:most]])


def _positions_among(keys: Array, row_keys: Array) -> Array:
    """After the last, for a key that is not among them."""
    positions = keys[:-1].searchsorted(row_keys)
    return np.where(keys[positions] == row_keys, positions, len(keys))


def _sums_by_fold(groups: Array, folds: Array, gradients: Array, n_groups: int) -> Array:
    """[statistic, fold, group]. The last statistic is the number of rows."""
    cells = folds * n_groups + groups
    sums = [np.bincount(cells, values, (NO_FOLD + 1) * n_groups) for values in (*gradients.T, None)]
    return np.array(sums).reshape(len(sums), -1, n_groups)


def _values_by_fold(statistics: Array, folds: Array, groups: Array) -> Array:
    return statistics[:, folds, groups].T


def _numeric_codes(context: FitContext) -> Iterator[dict[int, ColumnBinning]]:
    """The numbers whose exact values recur and tell something, as those of prices and limits do."""
    X = context.X[context.sample_rows]
    folds = _folds_to_leave_out(context, context.sample_rows)
    for column in context.numeric_columns[: _NUMBERS_AS_CODES // len(context.gradients.hessians)]:
        values = np.unique(X[np.isfinite(X[:, column]), column]).astype(float)
        if _MAX_KEY_VALUES < len(values) < len(X) / _MIN_ROWS_PER_CODE:
            cuts = {column: values[:-1].tolist()}
            if _assess(_groups_of(X, cuts), context.residuals, folds).z_score > _MIN_Z_SCORE:
                yield cuts


def _combinations(context: FitContext) -> list[dict[int, ColumnBinning]]:
    """The pairs and triples that explain most of what the columns, each alone, leave."""
    rows = context.sample_rows
    wanted = min(_MAX_COMBINATIONS, len(rows) // _ROWS_PER_COMBINATION) // len(context.gradients.hessians)
    if wanted < _MIN_COMBINATIONS or not context.may_interact:
        return []
    X = context.X[rows]
    folds = _folds_to_leave_out(context, rows)
    cuts, binned_columns = _cuts_for_combining(context, X)
    columns = [column for column in context.columns if column in cuts][:_COMBINED_COLUMNS]

    def cuts_of(combination: tuple[int, ...]) -> dict[int, ColumnBinning]:
        return {column: cuts[column] for column in combination}

    def is_allowed(combination: tuple[int, ...]) -> bool:
        """One binned number may join a category. Trees combine numbers well enough by themselves."""
        has_category = any(isinstance(cuts[column], int) for column in combination)
        has_room = (
            len(combination) == 2 or math.prod(digit_count(cuts[column]) for column in combination) < 2**62
        )
        return len(binned_columns.intersection(combination)) <= has_category and has_room

    gradients = context.gradients.take(rows)
    for column in columns:
        steps = left_out_steps(_groups_of(X, cuts_of((column,))), gradients, folds)
        gradients = GradientPairs(
            gradients.negative_gradients - gradients.hessians * steps, gradients.hessians
        )

    worth: dict[tuple[int, ...], float] = {}
    untried: set[tuple[int, ...]] = set(itertools.combinations(sorted(columns), 2))
    for _ in range(_MAX_KEY_COLUMNS - 1):
        for combination in sorted(filter(is_allowed, untried)):
            worth[combination] = _assess(_groups_of(X, cuts_of(combination)), gradients, folds).z_score
        best = sorted(worth, key=lambda combination: -worth[combination])[:wanted]
        untried = {
            tuple(sorted({*combination, column})) for combination in best[:3] for column in columns
        } - worth.keys()
    return list(map(cuts_of, best))


def _cuts_for_combining(context: FitContext, X: Array) -> tuple[dict[int, ColumnBinning], set[int]]:
    """By column; and the numbers that have too many values, and so are binned."""
    counts = context.category_counts
    cuts: dict[int, ColumnBinning] = {
        column: int(counts[column]) for column in context.columns if counts[column] >= 0
    }
    binned_columns = set()
    for column in context.numeric_columns[:_COMBINED_COLUMNS]:
        values = np.sort(X[np.isfinite(X[:, column]), column]).astype(float)
        edges = np.unique(values)
        if len(edges) > _MAX_KEY_VALUES:
            edges = np.unique(values[np.arange(1, _COARSE_BINS + 1) * len(values) // _COARSE_BINS - 1])
            binned_columns.add(column)
        cuts[column] = edges[:-1].tolist()
    return cuts, binned_columns
