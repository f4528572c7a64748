"""Finding the feature that says which customer, patient or shop a row is about."""

import math
from typing import Any

import numpy as np

from stagewise.features.target_encoding import TargetEncoding, combination_keys, digit_count
from stagewise.model.gates import Gate, KnownCategory, KnownValues
from stagewise.runtime.jit import Array
from stagewise.structure.copies import Evidence, share_their_targets
from stagewise.structure.sample import (
    RowSample,
    are_equal,
    equal_pairs,
    every_nth,
    feature_values,
    target_columns,
    target_distances,
)

MIN_ENTITIES = 30
_MAX_ENTITY_SHARE = 0.05  # of the rows
_MIN_REPEATS = 0.3  # other rows of its entity, for the average row
_MAX_PAIRS = 2000
_MIN_AGREEMENT = 0.9  # of pairs of rows; real attributes have a few corrections and blanks
_MIN_STANDARD_ERRORS = 3.0
_MAX_TARGET_DISTANCE = 0.96  # within an entity, as a share of that between entities
_MAX_EVEN_DISPERSION = 0.3  # of the entities' sizes; independent draws would give 1, or more
_MIN_CATEGORY_DISPERSION = 3
_MANY_REPEATS = 15
_MAX_CATEGORY_TARGET_DISTANCE = 0.1
_MAX_SERIAL_STEP = 30
_MIN_VON_NEUMANN_RATIO = 1.2  # it is about 2 for values in no order, and near 0 for a smooth curve
_MAX_KEY_FEATURES = 3
_MAX_COLLIDING_SHARE = 0.01
_RELATIVE_ROUNDING = 1e-6  # of a value that has been through float32
_MAX_ROUNDING = 0.25  # so that whole numbers stay apart


def with_serial_numbers_as_categories(sample: RowSample, candidates: Array) -> RowSample:
    """Ids are often whole numbers. Their order means nothing, and a new one must not be read by its size."""
    is_categorical = sample.is_categorical.copy()
    targets = target_columns(sample.target, sample.has_classes)[:, 0]
    for feature in np.flatnonzero(candidates & ~sample.is_categorical & ~sample.is_date):
        is_categorical[feature] = _is_serial_number(sample.values[:, feature], targets, sample.share)
    return sample._replace(is_categorical=is_categorical)


def _is_serial_number(values: Array, targets: Array, share: float) -> bool:
    """Nearly consecutive whole numbers, whose neighbours have no more alike targets than any others."""
    is_present = np.isfinite(values)
    values = values[is_present]
    if (values != np.floor(values)).any():
        return False
    numbers, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(numbers) < MIN_ENTITIES or np.ptp(numbers) > _MAX_SERIAL_STEP * len(numbers) / share:
        return False
    means = np.bincount(codes, targets[is_present]) / counts
    return bool(np.square(np.diff(means)).mean() > _MIN_VON_NEUMANN_RATIO * means.var())


def find_id(sample: RowSample) -> int | None:
    """Its index among the features of a sample with no equal rows. Categories come before numbers."""
    for feature in np.argsort(~sample.is_categorical, kind="stable").tolist():
        if not sample.is_date[feature] and _is_id(sample, feature):
            return feature
    return None


def _is_id(sample: RowSample, feature: int) -> bool:
    ids = sample.values[:, feature]
    counts = np.unique(ids[~np.isnan(ids)], return_counts=True)[1]
    repeats = (counts * (counts - 1)).sum() / len(ids) / sample.share
    if np.count_nonzero(counts > 1) < MIN_ENTITIES or repeats < _MIN_REPEATS:
        return False
    if counts.max() > _MAX_ENTITY_SHARE * len(ids):
        return False
    pairs = every_nth(equal_pairs(ids), _MAX_PAIRS)
    # A category that was seen once is encoded as missing.
    all_counts = np.append(counts, np.ones(len(ids) - counts.sum()))
    is_even = all_counts.var() < _MAX_EVEN_DISPERSION * (all_counts.mean() - 1)
    is_balanced = sample.is_categorical[feature] and is_even
    if not (is_balanced or _has_telling_attributes(sample, feature, pairs)):
        return False
    rows, partners = pairs.T
    strangers = np.roll(partners, len(pairs) // 2)
    within, between = target_distances(sample.target, sample.has_classes, rows, [partners, strangers])
    # Categories such as towns are large and uneven, and their rows are independent.
    is_like_a_category = repeats > _MANY_REPEATS and counts.var() > _MIN_CATEGORY_DISPERSION * counts.mean()
    limit = _MAX_CATEGORY_TARGET_DISTANCE if is_like_a_category else _MAX_TARGET_DISTANCE
    return share_their_targets(within, between, Evidence(limit, _MIN_STANDARD_ERRORS))


def _has_telling_attributes(sample: RowSample, feature: int, pairs: Array) -> bool:
    """Whether a model could recognise an entity by other features that stay the same in all its rows."""
    is_constant = _constant_features(sample, pairs)
    is_constant[feature] = False
    if not is_constant.any():
        return False
    ids, firsts = np.unique(sample.values[pairs[:, 0], feature], return_index=True)
    attributes = sample.values[pairs[firsts, 0]][:, is_constant]
    # A number's logarithm, or the same length in inches, stays the same too, and is no attribute.
    is_monotone = (attributes[1:] >= attributes[:-1]).all(axis=0)
    is_monotone |= (attributes[1:] <= attributes[:-1]).all(axis=0)
    attributes = np.nan_to_num(attributes[:, ~is_monotone])
    needed = 1 if sample.is_categorical[feature] else 2
    if attributes.shape[1] < needed:
        return False
    return len(np.unique(attributes, axis=0)) >= max(MIN_ENTITIES, len(ids) / 2)


def attributes_of(sample: RowSample, feature: int) -> list[int]:
    """The positions of the features by which to know an entity whose id is missing, if there are any."""
    pairs = every_nth(equal_pairs(sample.values[:, feature]), _MAX_PAIRS)
    if not _has_telling_attributes(sample, feature, pairs):
        return []
    return np.setdiff1d(sample.features[_constant_features(sample, pairs)], sample.features[feature]).tolist()


def _constant_features(sample: RowSample, pairs: Array) -> Array:
    return are_equal(sample.values[pairs[:, 0]], sample.values[pairs[:, 1]]).mean(axis=0) >= _MIN_AGREEMENT


def categories_within_groups(sample: RowSample, groups: Array) -> list[int]:
    """The positions of the categorical features, such as ids and names, whose values no new group has."""
    positions = []
    for feature in np.flatnonzero(sample.is_categorical):
        pairs = equal_pairs(sample.values[:, feature])
        if len(pairs) and np.mean(groups[pairs[:, 0]] == groups[pairs[:, 1]]) >= _MIN_AGREEMENT:
            positions.append(int(sample.features[feature]))
    return positions


def entity_gate(
    sample: RowSample, groups: Array, id_features: list[int], encoded: Any, category_counts: Array
) -> Gate | None:
    """How to recognise an entity of the training table: by its id, or by features that never change for it.

    `groups` has the entity of each row of the sample. With no `encoded` table, only an id will do.
    """
    pairs = every_nth(equal_pairs(groups), _MAX_PAIRS)
    if len(pairs) == 0:
        return None
    is_constant = _constant_features(sample, pairs)
    ids = np.intersect1d(id_features, sample.features[is_constant])
    if len(ids):
        id_counts = [len(np.unique(sample.values[:, sample.features == position])) for position in ids]
        return KnownCategory(int(ids[np.argmax(id_counts)]))
    if encoded is None:
        return None
    entities = sample.values[np.unique(groups, return_index=True)[1]]
    distinct_counts = np.array([len(np.unique(column)) for column in entities.T]) * is_constant
    richest = np.argsort(-distinct_counts, kind="stable")[:_MAX_KEY_FEATURES]
    key = richest[distinct_counts[richest] > 1]
    if len(key) == 0:
        return None
    # A new entity with the values of a known one would get its prediction, so that must be rare.
    colliding_share = 1 - len(np.unique(np.nan_to_num(entities[:, key]), axis=0)) / len(entities)
    if colliding_share / sample.share > _MAX_COLLIDING_SHARE:
        return None
    return _known_values(encoded, sample.features[key].tolist(), category_counts)


def _known_values(encoded: Any, positions: list[int], category_counts: Array) -> KnownValues | None:
    values = feature_values(encoded, positions)
    edges = [
        int(category_counts[position]) if category_counts[position] >= 0 else _edges_around(column)
        for position, column in zip(positions, values.T, strict=True)
    ]
    if math.prod(map(digit_count, edges)) >= 2**62:
        return None
    keys, counts = np.unique(combination_keys(values, dict(enumerate(edges))), return_counts=True)
    return KnownValues(TargetEncoding(positions, edges, keys.tolist(), [counts.astype(float).tolist()]))


def _edges_around(column: Array) -> list[float]:
    values = np.unique(column[np.isfinite(column)])
    margins = np.clip(_RELATIVE_ROUNDING * np.abs(values), np.finfo(float).tiny, _MAX_ROUNDING)
    return np.unique([np.nextafter(values - margins, -np.inf), values + margins]).tolist()
