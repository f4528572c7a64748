"""The rows that the candidates are fitted to: each split's, and all of them, in each view of the columns."""

import dataclasses
from typing import NamedTuple

import numpy as np

from stagewise.auto.deriver import Deriver
from stagewise.boosting.plain import Job
from stagewise.boosting.problem import Problem
from stagewise.data.resident import to_host
from stagewise.model.derived import Derived, extended
from stagewise.runtime.jit import Array

Split = tuple[Array, Array]  # the training rows, and the held-out ones


class _Extended(NamedTuple):
    derived: list[Derived]
    table: Array


class Ground:
    """With `X_val`, the one split is all the rows against those."""

    def __init__(self, job: Job, splits: list[Split], derived_bins: int, keeps_table: bool) -> None:
        self._derived_bins, self._splits_keep_table = derived_bins, keeps_table
        self._job, self.splits = job, splits
        self.deriver: Deriver | None = None
        self._views: dict[tuple[tuple[str, ...], int | None], Problem] = {}
        self._tables: dict[int | None, _Extended] = {}

    def present(self, kinds: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(kind for kind in kinds if self.deriver and kind in self.deriver.kinds)

    def problem(self, kinds: tuple[str, ...], split: int | None) -> Problem:
        """One split's, or with None all the rows'. Candidates that see the same columns share their bins."""
        if (kinds, split) not in self._views:
            self._views[kinds, split] = (
                self._derived(kinds, split)
                if kinds
                else self.own(None if split is None else self.splits[split])
            )
        return self._views[kinds, split]

    def forget_splits(self) -> None:
        self._views, self._tables = ({}, {key: each for key, each in self._tables.items() if key is None})

    def own(self, split: Split | None) -> Problem:
        """In the caller's columns."""
        problem = self._job.problem
        if split is None:
            return problem
        everything = problem.train if self._splits_keep_table else problem.train._replace(encoded=None)
        train, held_out = (everything.take(rows) for rows in split)
        return dataclasses.replace(problem, train=train, validation=held_out)

    def _derived(self, kinds: tuple[str, ...], split: int | None) -> Problem:
        assert self.deriver is not None
        problem, schema = self._job.problem, self._job.problem.task.schema
        everything = problem.train._replace(binned=None, encoded=None)
        if split not in self._tables:
            rows = np.arange(len(everything.target)) if split is None else self.splits[split][0]
            self._tables[split] = _Extended(*self.deriver.derive(rows))
        derived, table = self._tables[split]
        if split is None:
            train, held_out = everything._replace(encoded=table), problem.validation
            held_out = held_out and held_out._replace(encoded=extended(to_host(held_out.encoded), derived))
        else:
            train, held_out = (everything._replace(encoded=table).take(rows) for rows in self.splits[split])

        # A category that has statistics is seen only through them; no levels at all hides a column.
        level_counts = np.append(
            schema.level_counts(), [-1 if kind in kinds else 0 for kind in self.deriver.kinds]
        )
        if "Lookup" in kinds:
            level_counts[self.deriver.summarised] = 0
        task = dataclasses.replace(problem.task, derived=derived)
        return Problem.prepare(
            task,
            train,
            held_out,
            problem.boundaries,
            self._derived_bins,
            problem.home,
            self._job.team.threads,
            False,
            level_counts,
        )
