"""The search for structure that the caller did not declare."""

from typing import Any

import numpy as np
import scipy

from stagewise.boosting.task import Task
from stagewise.data.fingerprint import row_hashes
from stagewise.data.matrix import to_host
from stagewise.dataset import Dataset, by_first_row, is_large
from stagewise.model.gates import within_span
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered, mapped, row_numbers
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.structure.copies import expected_equal_rows, has_exact_copies
from stagewise.structure.entities import (
    MIN_ENTITIES,
    attributes_of,
    categories_within_groups,
    entity_gate,
    find_id,
    with_serial_numbers_as_categories,
)
from stagewise.structure.found import Repeats, Structure, Times
from stagewise.structure.leaks import revealing_features
from stagewise.structure.near_copies import learn_copy_rule, link_near_copies
from stagewise.structure.neighbours import standardized
from stagewise.structure.sample import RowSample, feature_values, for_all_rows
from stagewise.structure.time_order import LATEST_SHARE, find_time_order, max_edges_of_rising_features

_MAX_GROUP_SHARE = 0.1  # of the rows; a larger group could not be held out whole
_MAX_LATEST_SHARE = 0.5  # equal times are held out together, and must leave enough to train on
_MAX_EQUAL_BY_CHANCE = 0.1  # for each row; where chance makes rows equal, it makes many more nearly so
_BUCKETS = 2**16


def find_structure(task: Task, dataset: Dataset, pool: ThreadPool) -> Structure:
    """The dataset must have its encoded table. Its groups, if they are not declared, are a ranker's queries.

    A large table may be in shards, so nothing is done to it that needs all its rows in one process.
    """
    search = _Search(task, dataset, pool)
    given = Dataset(
        dataset.target,
        groups=dataset.groups,
        times=dataset.times,
        has_declared_structure=dataset.has_declared_structure,
    )
    if given.has_declared_structure:
        return Structure(given, leaks=search.leaks(given.groups), max_edges=search.max_edges(given.times))
    copies = search.exact_copies()
    if dataset.validation is not None:
        # Nothing is held out, but the folds of a target encoding must not part copies either.
        return Structure(given, copies if given.groups is None else None, leaks=search.leaks(None))
    if given.groups is None:
        entities = search.entities()
    else:
        copies = search.whole_queries(search.near_copies() or copies, given.groups)
        entities = None
    repeats = entities or copies
    groups = given.groups if repeats is None else repeats.groups
    times = search.times(groups, given.groups)
    max_edges = search.max_edges(times.ranks if times else None)
    return Structure(given, copies, entities, times, search.leaks(groups), max_edges)


class _Search:
    def __init__(self, task: Task, dataset: Dataset, pool: ThreadPool) -> None:
        self._encoded = to_host(dataset.X)
        self._target = dataset.target
        if task.kind == "survival":  # the sign of a time says whether it was censored
            self._target = np.abs(dataset.target)
        self._pool = pool
        self._monotone_features = list(task.constraints.signs)
        self._category_counts = task.schema.category_counts()
        self._sample = RowSample.draw(task, self._encoded, self._target)
        self._distinct = self._sample.take(np.sort(np.unique(self._sample.hashes, return_index=True)[1]))
        self._is_large = is_large(dataset.n_rows)

    def exact_copies(self) -> Repeats | None:
        if not has_exact_copies(self._sample, self._pool):
            return None
        return self._repeats("copies", self._codes(for_all_rows(row_hashes, self._encoded)))

    def entities(self) -> Repeats | None:
        sample = self._distinct
        if not self._is_large:  # its schema cannot be learnt again
            candidates = ~np.isin(sample.features, self._monotone_features)
            sample = with_serial_numbers_as_categories(sample, candidates)
        feature = find_id(sample)
        if feature is None:
            near_copies = self.near_copies()
            return self._with_gate(near_copies) if near_copies else None
        position = int(sample.features[feature])
        # From here on, the id counts as the category that the fit will make of it.
        self._sample.is_categorical[feature] = sample.is_categorical[feature]
        groups = self._codes(for_all_rows(_id_keys, self._encoded, position))
        entities = self._with_gate(self._repeats("entities", groups)._replace(id_position=position))
        ids = sample.values[:, feature]
        if sample.is_categorical[feature] and not np.isnan(ids).any():
            return entities
        # Rows may lack the id. And a number may be no id at all, but a measurement that most copies keep.
        attributes = attributes_of(sample, feature) if np.isnan(ids).any() and not self._is_large else []
        if attributes:
            groups = _joined(groups, self._codes(row_hashes(self._encoded[:, attributes])))
        if near_copies := self.near_copies():
            groups = _joined(groups, near_copies.groups)
        if groups is entities.groups or _has_huge_group(groups):
            return entities
        return entities._replace(groups=groups, group_count=int(groups.max()) + 1)

    def near_copies(self) -> Repeats | None:
        """The search needs every row in memory. One row stands for those that are equal to it."""
        if self._is_large or expected_equal_rows(self._sample) > _MAX_EQUAL_BY_CHANCE * self._sample.share:
            return None
        table = standardized(self._encoded, self._sample.features, self._sample)
        target = self._target
        distinct_rows = np.arange(len(target))
        if len(self._distinct.rows) < len(self._sample.rows):
            hashes = row_hashes(self._encoded, self._pool)
            _, firsts, distinct_rows = np.unique(hashes, return_index=True, return_inverse=True)
            table = table[firsts]
            target = target[firsts]
        rule = learn_copy_rule(table, target, self._sample.has_classes, self._pool)
        if rule is None:
            return None
        groups = self._codes(link_near_copies(table, target, rule)[distinct_rows])
        return self._repeats("near copies", groups) if groups.max() >= MIN_ENTITIES else None

    def whole_queries(self, repeats: Repeats | None, queries: Array) -> Repeats | None:
        """Queries that share a row go together, unless that ties most of them into one group."""
        if repeats is None or self._is_large:
            return None
        groups = _joined(queries, repeats.groups)
        if _has_huge_group(groups) or groups.max() == queries.max():
            return None
        return self._repeats(repeats.kind, groups)

    def times(self, groups: Array | None, queries: Array | None) -> Times | None:
        sample = self._sample
        order = find_time_order(sample, self._sampled(groups), self._category_counts, self._pool)
        if order is None:
            return None
        if order.feature is None:
            ranks = mapped(_ranks, row_numbers(self._target), sample.rows)
            gate = None
        else:
            position = int(sample.features[order.feature])
            dates = for_all_rows(_dates, self._encoded, position)
            sampled_dates = sample.values[:, order.feature]
            ranks = mapped(_ranks, dates, np.unique(sampled_dates[np.isfinite(sampled_dates)]))
            gate = within_span(position, dates.max())
        ranks = by_first_row(ranks, queries)
        sampled_ranks = self._sampled(ranks)
        latest = np.quantile(sampled_ranks, 1 - LATEST_SHARE, method="higher")
        if np.mean(sampled_ranks >= latest) > _MAX_LATEST_SHARE:
            return None
        return Times(ranks, gate, order.is_sorted)

    def max_edges(self, times: Array | None) -> dict[int, float]:
        return {} if times is None else max_edges_of_rising_features(self._sample, self._sampled(times))

    def leaks(self, groups: Array | None) -> dict[int, float]:
        return revealing_features(self._sample, self._sampled(groups))

    def _codes(self, keys: Array) -> Array:
        """Groups numbered from 0. In a large table many share a number, which spares a sort."""
        if self._is_large:
            return (keys % _BUCKETS).astype(np.intp)
        _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_too_large = counts[codes] > _MAX_GROUP_SHARE * len(keys)
        if is_too_large.any():
            return self._codes(np.where(is_too_large, len(counts) + np.arange(len(keys)), codes))
        return codes

    def _sampled(self, groups: Array | None) -> Array:
        """The groups or times of the sample's rows. With none, each row has its own."""
        sample = self._sample
        return np.arange(len(sample.rows)) if groups is None else gathered(groups[sample.selection])

    def _repeats(self, kind: str, groups: Array) -> Repeats:
        count = None if self._is_large else int(groups.max()) + 1
        return Repeats(kind, groups, count, categories_within_groups(self._sample, self._sampled(groups)))

    def _with_gate(self, repeats: Repeats) -> Repeats:
        table = None if self._is_large else self._encoded
        groups = self._sampled(repeats.groups)
        gate = entity_gate(self._sample, groups, repeats.id_features, table, self._category_counts)
        return repeats._replace(gate=gate)


def _has_huge_group(groups: Array) -> bool:
    return bool(np.bincount(groups).max() > _MAX_GROUP_SHARE * len(groups))


def _joined(first: Array, second: Array) -> Array:
    """The smallest groups that divide no group of either kind."""
    count = first.max() + 1
    size = count + second.max() + 1
    links = scipy.sparse.coo_array((np.ones(len(first)), (first, count + second)), (size, size))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1][first]


def _id_keys(table: Any, position: int) -> Array:
    """A row with no id is an entity of its own, with its copies."""
    ids = feature_values(table, [position])
    # A row's hash is of float32s, which would merge long ids, so the rest of each id is hashed too.
    with np.errstate(all="ignore"):
        remainders = ids - ids.astype(np.float32)
    id_hashes = row_hashes(np.hstack([ids, remainders]))
    return np.where(np.isnan(ids[:, 0]), row_hashes(table), id_hashes)


def _dates(table: Any, position: int) -> Array:
    """A missing date counts as the earliest, so its row is never held out."""
    dates = feature_values(table, [position])[:, 0]
    return np.where(np.isfinite(dates), dates, -np.inf)


def _ranks(values: Array, rising: Array) -> Array:
    return np.searchsorted(rising[1:], values, side="right")
