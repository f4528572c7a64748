"""The automatic fit: race unlike boosters on held-out rows, blend the survivors, and refit on all rows."""

import math

import numpy as np
import scipy.sparse

from stagewise.auto.blend import Panel
from stagewise.auto.candidates import Candidate, Variant, is_vast
from stagewise.auto.conclusion import Entry, conclude
from stagewise.auto.deriver import Deriver
from stagewise.auto.folds import holdouts, strata
from stagewise.auto.ground import Ground, Split
from stagewise.boosting.booster import new_booster
from stagewise.boosting.monitor import Phase, Run, Scored, Stopping
from stagewise.boosting.plain import Job, Outcome, fit_plain
from stagewise.boosting.progress import Progress
from stagewise.boosting.recipe import Recipe
from stagewise.learners.base import random_key
from stagewise.losses import Quantile
from stagewise.model.baseline import SURVIVAL_LINKS
from stagewise.runtime.cache import working_clock
from stagewise.runtime.shards import gathered

_MOST_ROUNDS, _TOLERANCE = 5_000, 5e-4
_FEWEST_ROUNDS_TO_JUDGE, _FAR_BEHIND = 100, 0.15
_ROWS_FOR_ALL_BINS, _FEWER_BINS = 10_000, 64
_MOST_SPARSE_CELLS = 2**22  # deriving columns makes a sparse table dense
_SHORT_DISTANCE = 5.0  # by then, under 1% of a plain effect is left to learn
_SHORT_REWEIGHTED_DISTANCE = 15.0  # quantile and absolute losses approach a far level more slowly
_MOST_SCORED = 2**18
_ROWS_TO_SPARE = 300_000  # from here, the held-out rows would add too little to repay a refit


def fit_automatic(
    job: Job, candidates: list[Candidate], patience: int | None, max_bin: int | None
) -> Outcome:
    """`patience` and `max_bin` are the caller's, if any."""
    problem, rows = job.problem, len(job.problem.train.target)
    splits = (
        []
        if problem.validation
        else holdouts(
            problem.train.target, strata(problem.task, problem.train.target), problem.boundaries, job.seed
        )
    )
    if not splits and not problem.validation:  # one row, or one to a class: there is nothing to validate on
        return fit_plain(job, candidates[0].plan, Stopping(100))
    # Derived columns are many and alike, so each can do with fewer bins.
    derived_bins = problem.max_bin if max_bin or rows >= _ROWS_FOR_ALL_BINS else _FEWER_BINS
    with Progress(
        job.monitor.verbose, job.monitor.began, 2 * len(candidates), counts_rounds=False
    ) as progress:
        race = _Race(
            job, Ground(job, splits, derived_bins, not isinstance(candidates[0].plan, Recipe)), progress
        )
        entries = race.search(candidates, patience)
        if is_vast(rows) and len(candidates) == 1 and problem.task.link not in SURVIVAL_LINKS:
            splits = _thin_out(entries[0].search, splits)
        is_random = problem.validation is None and problem.boundaries.times is None
        panel = Panel(problem.task, entries[0].search.held_out, job.team, is_typical=is_random)
        scored = [each.search.held_out for each in entries]
        weights = panel.weigh(scored) if len(candidates) > 1 else np.ones((1, problem.task.outputs))
        entries = race.refit(
            [entry._replace(weights=own) for entry, own in zip(entries, weights, strict=True)]
        )
    return conclude(job, entries, panel, splits)


def _thin_out(search: Run, splits: list[Split]) -> list[Split]:
    """Keep enough of the held-out rows to report on and calibrate by, in this process's memory."""
    thinned = []
    for index, each in enumerate(search.held_out):
        rows, sample = each.sample.drawn(_MOST_SCORED // len(search.held_out))
        search.held_out[index] = Scored(
            sample, each.start, np.ascontiguousarray(gathered(each.scores.T[rows]).T)
        )
        thinned += [(train, held_out[rows]) for train, held_out in splits[index : index + 1]]
    return thinned


def _distance(run: Run) -> float:
    """How far a booster went, in a unit that does not depend on its learning rate."""
    return len(run.stages) * run.plan.learning_rate


class _Race:
    def __init__(self, job: Job, ground: Ground, progress: Progress) -> None:
        self._job, self._ground, self._progress = job, ground, progress
        rows, splits = len(job.problem.train.target), ground.splits
        self._refits = bool(splits) and (rows < _ROWS_TO_SPARE or job.problem.boundaries.times is not None)
        self._growth = rows / len(splits[0][0]) if splits else 1.0
        # What a refit costs, beside the search that it follows.
        self._refit_cost = self._growth**2 / len(splits) if self._refits else 0.0
        self._least_distance = 0.0  # of a refit

    def search(self, candidates: list[Candidate], patience: int | None) -> list[Entry]:
        entries: list[Entry] = []
        for index, candidate in enumerate(candidates):
            if entries and (
                entries[-1].search.was_stopped or self._spare_seconds(entries) < entries[0].seconds / 2
            ):
                break
            if candidate.derived and self._ground.deriver is None:
                self._derive(entries[0].search)
            candidate = candidate._replace(derived=self._ground.present(candidate.derived))
            if entries:
                candidate = candidate.paced(
                    entries[0].candidate.plan.learning_rate, len(entries[0].search.stages)
                )
            if all(candidate[1:3] != entry.candidate[1:3] for entry in entries):
                entries.append(self._search_one(candidate, patience, entries))
            self._progress.finish_booster(2 * len(candidates) - index - 1)
        self._least_distance = self._distance_to_learn_the_latest(entries)
        if isinstance(self._job.problem.task.loss, Quantile):
            return [self._lengthened(entry) for entry in entries]
        return entries

    def refit(self, entries: list[Entry]) -> list[Entry]:
        """Give a final run to each entry that has any weight."""
        kept = [index for index, entry in enumerate(entries) if entry.weights.any()] or [0]
        self._ground.forget_splits()
        for done, index in enumerate(kept, 1):
            final = search = entries[index].search
            if self._refits:
                rounds = round(len(search.stages) * math.sqrt(self._growth))  # more rows bear more rounds
                rounds = max(rounds, round(self._least_distance / search.plan.learning_rate))
                refit = self._run(
                    entries[index].candidate, [None], "refit", Stopping(rounds, keeps_scores=True)
                )
                # A refit that was cut short has learnt less than the search did.
                final = refit if len(refit.stages) >= 0.9 * len(search.stages) else search
            entries[index] = entries[index]._replace(final=final)
            self._progress.finish_booster(len(kept) - done)
        return entries

    def _lengthened(self, entry: Entry) -> Entry:
        """A band is calibrated by the search's held-out scores, so the search must go as far as the refit."""
        if _distance(entry.search) >= self._least_distance:
            return entry
        stopping = Stopping(
            math.ceil(self._least_distance / entry.search.plan.learning_rate), keeps_scores=True
        )
        search = self._run(entry.candidate, [*range(len(self._ground.splits))], "search", stopping)
        return entry._replace(search=search)

    def _distance_to_learn_the_latest(self, entries: list[Entry]) -> float:
        """If the latest rows are unlike the rest, the search stops at once.

        The refit must still learn them, so a random holdout says whether a short run is worth having.
        """
        job, problem, scout = self._job, self._job.problem, entries[0].candidate
        shortest = min(_distance(each.search) for each in entries)
        short_distance = _SHORT_DISTANCE if problem.task.loss.has_newton_step else _SHORT_REWEIGHTED_DISTANCE
        if not self._refits or problem.boundaries.times is None or shortest >= short_distance:
            return 0.0
        splits = holdouts(
            problem.train.target,
            strata(problem.task, problem.train.target),
            problem.boundaries._replace(times=None),
            job.seed,
        )
        if not splits:
            return 0.0
        shuffled = self._ground.own(splits[0])
        rounds = min(math.ceil(short_distance / scout.plan.learning_rate), _MOST_ROUNDS)
        booster = new_booster(shuffled, scout.plan, job.seed, job.team, False)
        run = job.monitor.run([booster], problem.task, "search", Stopping(rounds, rounds), self._progress)
        return _distance(run)

    def _search_one(self, candidate: Candidate, patience: int | None, earlier: list[Entry]) -> Entry:
        patience = patience or max(20, min(math.ceil(3 / candidate.plan.learning_rate), 500))
        began = working_clock()
        deadline = began + self._spare_seconds(earlier) / (1 + self._refit_cost)
        splits: list[int | None] = [*range(len(self._ground.splits))] or [None]
        stopping = Stopping(
            _MOST_ROUNDS, patience, _TOLERANCE, deadline, True, self._cutoff(candidate, earlier)
        )
        run = self._run(candidate, splits, "search", stopping)
        return Entry(candidate, run, working_clock() - began)

    def _cutoff(self, candidate: Candidate, earlier: list[Entry]) -> tuple[float, float]:
        """A candidate is dropped if, having come as far as the leader did, it is still well behind."""
        if not earlier or self._job.problem.task.loss.greater_is_better:
            return math.inf, math.inf
        loss, leader = min(
            (min(entry.search.history["validation"]), index) for index, entry in enumerate(earlier)
        )
        rounds = _distance(earlier[leader].search) / candidate.plan.learning_rate
        return max(_FEWEST_ROUNDS_TO_JUDGE, rounds), loss + _FAR_BEHIND * abs(loss)

    def _run(self, candidate: Candidate, splits: list[int | None], phase: Phase, stopping: Stopping) -> Run:
        job, problems = self._job, [self._ground.problem(candidate.derived, split) for split in splits]
        trace = job.trace and splits == [None]
        seed = random_key(job.seed, candidate.name) if isinstance(candidate.plan, Variant) else job.seed
        boosters = [new_booster(each, candidate.plan, seed, job.team, trace) for each in problems]
        return job.monitor.run(boosters, problems[0].task, phase, stopping, self._progress)

    def _spare_seconds(self, entries: list[Entry]) -> float:
        """Until the time limit, once these are refitted."""
        return (
            self._job.monitor.deadline
            - working_clock()
            - self._refit_cost * sum(each.seconds for each in entries)
        )

    def _derive(self, scout: Run) -> None:
        problem, splits = self._job.problem, self._ground.splits
        table = problem.train.encoded
        is_dense_enough = not scipy.sparse.issparse(table) or math.prod(table.shape) <= _MOST_SPARSE_CELLS
        if is_dense_enough and problem.task.constraints.interactions is None:
            train = splits[0][0] if splits else np.arange(len(problem.train.target))
            self._ground.deriver = Deriver(self._job, scout, train)
