"""A model's transforms, in order. Their outputs are numbered after the caller's columns.

Each may read the outputs of those before it. Values are rounded to float32, so that they do not depend on the
width of the table's floats.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stagewise.data.matrix import EncodedTable, dense
from stagewise.data.texts import Texts
from stagewise.features.base import BLOCK_ROWS, STEP, TRANSFORM_KINDS, FeatureTransform, TextTransform
from stagewise.runtime.jit import Array, unchecked
from stagewise.runtime.thread_pool import ThreadPool, thread_count

_CELLS_PER_THREAD = 2**17


def count_outputs(transforms: Sequence[FeatureTransform]) -> int:
    return sum(transform.n_outputs for transform in transforms)


def with_derived_counts(category_counts: Array, transforms: Sequence[FeatureTransform]) -> Array:
    """The columns' numbers of categories, and then -1 for each derived feature, as for any number."""
    return np.append(category_counts, [-1] * count_outputs(transforms)).astype(int)


def with_outputs(
    transforms: Sequence[FeatureTransform], n_columns: int
) -> Iterator[tuple[FeatureTransform, slice]]:
    """Each transform, and the positions of its outputs."""
    for transform in transforms:
        yield transform, slice(n_columns, n_columns + transform.n_outputs)
        n_columns += transform.n_outputs


class Pipeline:
    """The transforms, laid out for one kernel call for each run of one kind. Threads may share it."""

    def __init__(self, transforms: Sequence[FeatureTransform], n_columns: int) -> None:
        self.n_features = n_columns + count_outputs(transforms)
        self._n_columns = n_columns
        placed = list(with_outputs(transforms, n_columns))
        self._readers = [(reader, outputs) for reader, outputs in placed if isinstance(reader, TextTransform)]
        # For each text feature of an encoded table, its position among the features, and its column.
        self._text_features = [
            feature for _, part in self._readers for feature in range(part.start, part.stop)
        ]
        self._text_sources = [
            reader.columns[0] for reader, _ in self._readers for _ in range(reader.n_outputs)
        ]
        self.text_columns = sorted(set(self._text_sources))

        self._calls = []
        self._lone_job_queue = ThreadPool(1).job_queue
        formulas = (pair for pair in placed if not isinstance(pair[0], TextTransform))
        for kind, run in itertools.groupby(formulas, lambda pair: type(pair[0])):
            steps = []
            columns: list[int] = []
            parameters = [np.empty(0)]
            for transform, outputs in run:
                first_input = len(columns)
                columns += transform.columns
                steps.append(
                    (sum(map(len, parameters)), first_input, len(columns), outputs.start, outputs.stop)
                )
                parameters.append(transform.parameters())
            arguments = (np.array(steps, STEP), np.array(columns, np.int64), np.concatenate(parameters), True)
            evaluator = unchecked(kind.evaluator, self._lone_job_queue, *arguments, np.empty((0, 0)))
            self._calls.append((evaluator, arguments))

    def with_text(self, X: Array, texts: Mapping[int, Texts]) -> Array:
        """The caller's columns of X, followed by the text features. This is the table that `extend` takes."""
        if not self._readers:
            return X
        features = (reader.read_rows(texts[reader.columns[0]]) for reader, _ in self._readers)
        return np.concatenate([X[:, : self._n_columns].T, *features]).T

    def positions_of(self, column: int) -> list[int]:
        """In a table from `with_text`: a column of the caller's, and the text features that come from it."""
        sources = enumerate(self._text_sources, self._n_columns)
        return [column, *(position for position, source in sources if source == column)]

    def fill_text(self, values: Array, cells: Mapping[int, str]) -> None:
        """The text features of one row, from its normalized cells."""
        for reader, outputs in self._readers:
            values[outputs] = reader.read([cells[reader.columns[0]]])[:, 0].astype(np.float32)

    def fill(self, table: Array, job_queue: Array | None = None) -> None:
        """The derived features of a contiguous [feature, row] table of doubles."""
        job_queue = self._lone_job_queue if job_queue is None else job_queue
        for evaluator, arguments in self._calls:
            evaluator(job_queue, *arguments, table)

    def extend(self, X: EncodedTable, n_jobs: int | None = 1) -> EncodedTable:
        """The caller's columns, followed by all the derived features."""
        if not self._calls:
            return X
        n_rows = X.shape[0]
        table = np.empty((self.n_features, n_rows))
        columns = dense(X).T
        table[: self._n_columns] = columns[: self._n_columns]
        table[self._text_features] = columns[self._n_columns :]
        useful = min(table.size // _CELLS_PER_THREAD, math.ceil(n_rows / BLOCK_ROWS))
        with ThreadPool(thread_count(n_jobs, useful)) as pool:
            self.fill(table, pool.job_queue)
        return table.T


def column_shares(transforms: Sequence[FeatureTransform], n_columns: int) -> Array:
    """[derived feature, caller's column]: what share of each comes from each."""
    shares = np.zeros((count_outputs(transforms), n_columns))
    for transform, outputs in with_outputs(transforms, 0):
        for column, column_share in zip(transform.columns, transform.column_shares(), strict=True):
            if column < n_columns:
                shares[outputs, column] += column_share
            else:
                shares[outputs] += column_share[:, None] * shares[column - n_columns]
    return shares


def pruned(
    transforms: Sequence[FeatureTransform], n_columns: int, used: Array
) -> tuple[list[FeatureTransform], Array]:
    """Only the transforms that the `used` features need, and each old feature's new position."""
    placed = list(with_outputs(transforms, n_columns))
    is_kept = np.arange(n_columns + count_outputs(transforms)) < n_columns
    is_kept[used] = True
    for transform, outputs in reversed(placed):
        if is_kept[outputs].any():
            is_kept[outputs] = is_kept[list(transform.columns)] = True
    positions = np.cumsum(is_kept) - 1
    return renumbered(
        [transform for transform, outputs in placed if is_kept[outputs.start]], positions
    ), positions


def renumbered(transforms: Sequence[FeatureTransform], positions: Array) -> list[FeatureTransform]:
    return [
        dataclasses.replace(transform, columns=positions[list(transform.columns)].tolist())
        for transform in transforms
    ]


def describe_transforms(transforms: Sequence[FeatureTransform], column_names: Sequence[str]) -> list[str]:
    names = list(column_names)
    descriptions = []
    for transform in transforms:
        descriptions.append(transform.describe([names[column] for column in transform.columns]))
        names += descriptions[-1:] * transform.n_outputs
    return descriptions


def transform_to_json(transform: FeatureTransform) -> dict[str, Any]:
    fields = {field.name: getattr(transform, field.name) for field in dataclasses.fields(transform)}
    return {"kind": transform.kind, **fields}


def transforms_from_json(entries: list[dict[str, Any]], n_columns: int) -> list[FeatureTransform]:
    if unknown := {entry["kind"] for entry in entries} - TRANSFORM_KINDS.keys():
        raise ImportError(
            f"The model's feature transform {min(unknown)!r} is unknown; import the module that defines it."
        )
    transforms = [TRANSFORM_KINDS[entry.pop("kind")](**entry) for entry in entries]
    for transform, outputs in with_outputs(transforms, n_columns):
        if not all(type(column) is int and 0 <= column < outputs.start for column in transform.columns):
            raise ValueError("a derived feature reads one that is not there")
        if isinstance(transform, TextTransform) and max(transform.columns) >= n_columns:
            raise ValueError("a text feature reads a derived one")
        if not transform.is_well_formed() or transform.parameters().dtype != float:
            raise ValueError("the parts of a derived feature do not match")
    return transforms
