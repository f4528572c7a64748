"""Working out the derived columns for a split of the rows, with no leak of any row's own target."""

import dataclasses

import numpy as np

from stagewise.auto import projection, statistics
from stagewise.auto.candidates import grows_stumps
from stagewise.auto.choice import choose
from stagewise.auto.folds import inner_folds
from stagewise.auto.leans import constant_leans, leans_at
from stagewise.auto.statistics import Grouping
from stagewise.boosting.monitor import Run
from stagewise.boosting.plain import Job
from stagewise.data.matrix import dense
from stagewise.data.resident import to_host
from stagewise.model.derived import Derived, fill, widened
from stagewise.runtime.jit import Array

_ROWS_TO_CHOOSE_BY, _MOST_PROJECTED_STATISTICS = 40_000, 128


class Deriver:
    """A first booster, the scout, says which columns are useful. Only its `train` rows have a say."""

    def __init__(self, job: Job, scout: Run, train: Array) -> None:
        problem, task = job.problem, job.problem.task
        self._table, self._leans = dense(to_host(problem.train.encoded)), constant_leans(job)
        self._folds = inner_folds(len(self._table), problem.boundaries, job.seed)
        # A statistic is judged without the row itself or, if rows depend on each other, without its fold.
        self._leaves_out_folds = problem.boundaries.groups is not None or problem.boundaries.times is not None

        # A quarter of the way, the scout has the plain effects but has not yet fitted the noise.
        early = dataclasses.replace(scout, stages=scout.stages[: -(-len(scout.stages) // 4)]).model(task)
        scores = task.scale.apply(early.scores(self._table, job.team.threads))
        scores += 0 if problem.train.offset is None else problem.train.offset
        rows, varying = train[:: -(-len(train) // _ROWS_TO_CHOOSE_BY)], problem.binning.columns["source"]
        ranked = varying[np.argsort(-early.importances()[varying], kind="stable")].tolist()
        residuals = leans_at(job, np.ascontiguousarray(scores.T)).take(rows)
        may_combine = not grows_stumps(scout.plan)
        self._fixed, keyed, numbers = choose(
            task,
            self._table[rows],
            ranked,
            self._leans.take(rows),
            residuals,
            self._folds_to_leave_out(rows),
            may_combine,
        )

        groupings, leans = (Grouping.of(self._table, cuts) for cuts in keyed), self._leans.take(train)
        folds = self._folds_to_leave_out(train)
        self._groupings = [
            each._replace(prior=statistics.assess(each.groups[train], leans, folds)[0]) for each in groupings
        ]
        alone = [column for cuts in keyed if len(cuts) == 1 for column in cuts]
        self.summarised = [column for column in alone if task.schema.level_counts()[column] >= 0]
        self.kinds, models = [type(each).__name__ for each in self._fixed], len(leans.pulls)
        steps: list[int] = []
        for cuts in keyed:
            steps += range(first := task.schema.width + len(self.kinds), first + models)
            self.kinds += ["Lookup" if len(cuts) == 1 else "Combination"] * (models + 1)
        self._projected = [] if numbers is None else numbers + steps[:_MOST_PROJECTED_STATISTICS]
        self.kinds += ["Projection"] * models * (len(self._projected) > 1)

    def _folds_to_leave_out(self, rows: Array) -> Array | None:
        return self._folds[rows] if self._leaves_out_folds else None

    def derive(self, train: Array) -> tuple[list[Derived], Array]:
        """What the `train` rows give, and the whole table with it. Their own values are cross-fitted."""
        table, derived, folds = widened(self._table, len(self.kinds)), list(self._fixed), self._folds[train]
        fill(table, self._table.shape[1], derived)
        others = np.setdiff1d(np.arange(len(table)), train, assume_unique=True)
        held_out = table[others]

        def add(each: Derived, own: Array) -> None:
            first = self._table.shape[1] + sum(earlier.width for earlier in derived)
            table[train, first : first + each.width] = own.T.astype(np.float32)
            fill(held_out, first, [each])
            derived.append(each)

        for grouping in self._groupings:
            add(*statistics.cross_fit(grouping, self._leans, train, folds, self._leaves_out_folds))
        if "Projection" in self.kinds:
            add(*projection.cross_fit(table, self._projected, self._leans, train, folds))
        table[others] = held_out
        return derived, table
