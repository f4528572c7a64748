"""The automatic fit: race unlike boosters on held-out rows, blend the survivors, and refit on all rows."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from stagewise.auto.blend import Blender, Entry, combine, weighted_indices
from stagewise.auto.candidates import Candidate
from stagewise.auto.fold_datasets import FoldDatasets
from stagewise.auto.folds import holdouts, rows_of, split_rows, strata
from stagewise.auto.network import LARGE_NETWORKS, SMALL_NETWORK, NetworkParams
from stagewise.backends.base import Backend
from stagewise.boosting.monitor import Cutoff, Monitor, Phase, Progress
from stagewise.boosting.params import BoosterParams
from stagewise.boosting.result import ScoredRows, TrainResult
from stagewise.boosting.task import Task
from stagewise.boosting.train import train
from stagewise.dataset import Dataset, is_large
from stagewise.features.base import Tier
from stagewise.features.trend import Trend
from stagewise.losses.quantile import Quantile
from stagewise.runtime.cache import working_clock
from stagewise.runtime.hashing import derive_seed
from stagewise.runtime.shards import gathered

_MAX_ROUNDS = 5_000
_TOLERANCE = 5e-4
_MIN_PATIENCE = 12
_MAX_PATIENCE = 500
_MIN_ROUNDS_TO_JUDGE = 40
_FAR_BEHIND = 0.15
_MIN_DERIVED_BINS = 32
_MAX_SPARSE_CELLS = 2**22  # deriving features makes a sparse table dense
_SHORT_DISTANCE = 5.0  # by then, under 1% of a plain effect is left to learn
_SHORT_REWEIGHTED_DISTANCE = 15.0  # quantile and absolute losses approach a far level more slowly
_DISTANCE_POWER = 0.3  # of the rows over a sample's, by which a refit goes further than the sample's search
_MAX_SCORED_ROWS = 2**18
_MAX_ROW_RATIO_TO_SPARE = 1.02  # so few held-out rows would add too little to repay a refit


def fit_automatic(
    candidates: list[Candidate],
    task: Task,
    dataset: Dataset,
    backend: Backend,
    monitor: Monitor,
    is_max_bin_set: bool,
    is_thorough: bool,
    wanted_held_out_rows: int,
) -> TrainResult:
    pilot_params = candidates[0].params
    masks = (
        []
        if dataset.validation
        else holdouts(dataset, task, pilot_params.seed, is_thorough, wanted_held_out_rows)
    )
    if not masks and not dataset.validation:  # one row, or one to a class: there is nothing to validate on
        params = _for_rounds(candidates[0].for_refit().params, 100)
        return train(params, task, [dataset], backend, monitor)

    # Derived features are many and alike, so each can do with fewer bins.
    derived_bins = dataset.binning.params.max_bin
    if not is_max_bin_set:
        derived_bins = min(max(round(1.4 * math.sqrt(dataset.n_rows)), _MIN_DERIVED_BINS), derived_bins)
    folds = FoldDatasets(task, dataset, masks, pilot_params.seed, derived_bins, backend)
    with contextlib.closing(Progress(monitor, 2 * len(candidates), "boosters")) as progress:
        network_params = LARGE_NETWORKS if is_thorough else SMALL_NETWORK
        race = _Race(task, dataset, candidates, folds, network_params, backend, monitor, progress)
        entries = race.search()
        blender = Blender(task, dataset, entries[0].search.validation_scores, backend.pool)
        if len(candidates) > 1:
            entries = blender.weighed(entries)
        if race.searches_sample and not race.refits:
            entries = blender.weighed(race.search_all_rows(entries))
        entries = race.refit(entries)
    return combine(
        entries, blender, dataset, race.scored_splits, backend.pool, may_mix_outputs=not monitor.trace
    )


def fit_stopping_early(
    params_for: Callable[[Dataset], BoosterParams],
    task: Task,
    dataset: Dataset,
    backend: Backend,
    monitor: Monitor,
    share: float,
) -> TrainResult:
    """One booster that holds out a share of its own rows to know when to stop."""
    params = params_for(dataset)
    masks = split_rows(dataset, strata(task, dataset.target), share, derive_seed("holdout", params.seed))
    if not all(mask.any() for mask in masks):
        raise ValueError("validation_fraction cannot split so few rows. Change it, or pass X_val.")
    split = dataset.split(*rows_of(masks))
    # The latest rows matter most to a forecast, and the caller did not ask to leave them out.
    refits = dataset.times is not None and not dataset.has_declared_structure
    search = train(
        params_for(split), task, [split], backend, monitor.with_time_share(0.5) if refits else monitor
    )
    if search.was_stopped or not refits:
        return search
    refit = train(
        _for_rounds(params, task.first_round + len(search.rounds)), task, [dataset], backend, monitor
    )
    was_cut_short = len(refit.rounds) < len(search.rounds)
    return search if was_cut_short else dataclasses.replace(refit, history=search.history)


def _for_rounds(params: BoosterParams, rounds: int) -> BoosterParams:
    return dataclasses.replace(params, n_estimators=rounds, early_stopping_rounds=None)


def _stopping_early(params: BoosterParams) -> BoosterParams:
    patience = min(max(math.ceil(2 / params.learning_rate), _MIN_PATIENCE), _MAX_PATIENCE)
    patience = params.early_stopping_rounds or patience
    return dataclasses.replace(
        params, n_estimators=_MAX_ROUNDS, early_stopping_rounds=patience, tol=_TOLERANCE
    )


def _distance(result: TrainResult) -> float:
    """How far a booster went, in a unit that does not depend on its learning rate."""
    return len(result.rounds) * result.params.learning_rate


def _has_trend(entry: Entry) -> bool:
    return entry.candidate.has_initial_model and isinstance(entry.search.transforms[-1], Trend)


@dataclasses.dataclass
class _Race:
    task: Task
    dataset: Dataset
    candidates: list[Candidate]
    folds: FoldDatasets
    network_params: NetworkParams
    backend: Backend
    monitor: Monitor
    progress: Progress

    def __post_init__(self) -> None:
        self.splits = self.folds.splits  # none, if there is an `X_val`
        self.scored_splits = list(self.splits)  # with just the held-out rows whose scores are kept
        self.searches_sample = is_large(self.dataset.n_rows) and len(self.candidates) > 1
        # Both are all the rows over a search's training rows: without sampling, and as it is.
        split_ratio = self._rows_over_training_rows(on_sample=False)
        self.refits = split_ratio > _MAX_ROW_RATIO_TO_SPARE
        self._row_ratio = self._rows_over_training_rows(self.searches_sample)
        # More rows bear more rounds; but less so beyond a sample, whose trees are sized for all the rows.
        self._distance_ratio = split_ratio * (self._row_ratio / split_ratio) ** _DISTANCE_POWER
        self._min_distance = 0.0  # of a refit

    def search(self) -> list[Entry]:
        candidates = self.candidates
        if self.dataset.texts and (self.dataset.has_declared_text or len(candidates) > 1):
            self.folds.generator.propose_text()
        entries = self._pilots(candidates[0])
        pilot = entries[-1]
        self.progress.finish_booster(2 * len(candidates) - 1)
        for position, candidate in enumerate(candidates[1:], 2):
            if not self._may_go_on(entries):
                break
            if self._applies(candidate, pilot):
                candidate = self._with_features(candidate, pilot, entries).after_pilot(pilot.search)
                if not any(entry.candidate.is_like(candidate) for entry in entries):
                    entries.append(self._search_one(candidate, entries))
            self.progress.finish_booster(2 * len(candidates) - position)
        self._min_distance = self._distance_to_learn_the_latest(entries)
        return list(map(self._lengthened, entries)) if isinstance(self.task.loss, Quantile) else entries

    def search_all_rows(self, entries: list[Entry]) -> list[Entry]:
        """In place of a refit: those with any weight stop early again, with all but the few held-out rows."""
        # What their searches of the sample took says how to share out the time.
        remaining = sum(entry.seconds for entry in entries if entry.weights.any())
        searched: list[Entry] = []
        for entry in entries:
            if entry.weights.any() and not any(other.search.was_stopped for other in [*entries, *searched]):
                candidate = entry.candidate.for_refit(_distance(entry.search) * self._distance_ratio)
                deadline = self.monitor.with_time_share(entry.seconds / (remaining or 1)).deadline
                remaining -= entry.seconds
                search = self._train(
                    candidate, _stopping_early(candidate.params), "search", deadline=deadline
                )
                is_better = self._best_loss(search) < self._best_loss(entry.search)  # time may have run out
                entry = entry._replace(search=search) if is_better else entry
            searched.append(entry)
        return searched

    def refit(self, entries: list[Entry]) -> list[Entry]:
        """Give a final booster to each entry that has any weight."""
        kept = weighted_indices(entries)
        self.folds.forget_splits()
        for done, index in enumerate(kept, 1):
            final = search = entries[index].search
            if self.refits:
                distance = _distance(search) * self._distance_ratio
                if not _has_trend(entries[index]):  # which has the level of the latest rows already
                    distance = max(distance, self._min_distance)
                candidate = entries[index].candidate.for_refit(distance)
                rounds = round(distance / candidate.params.learning_rate)
                refit = self._train(candidate, _for_rounds(candidate.params, rounds), phase="refit")
                # A refit whose trees or network were cut short has learnt less than the search did.
                is_network_late = (
                    candidate.initial_model == "network" and working_clock() > self.monitor.deadline
                )
                if _distance(refit) >= 0.9 * _distance(search) and not is_network_late:
                    final = refit
            entries[index] = entries[index]._replace(final=final)
            self.progress.finish_booster(len(kept) - done)
        return entries

    def _rows_over_training_rows(self, on_sample: bool) -> float:
        splits = range(len(self.splits)) if self.splits else [None]
        rows = (self.folds.training_rows(split, on_sample) for split in splits)
        n_rows = self.dataset.n_rows
        return n_rows / statistics.fmean(n_rows if some is None else len(some) for some in rows)

    def _train(
        self,
        candidate: Candidate,
        params: BoosterParams,
        phase: Phase,
        on_sample: bool = False,
        **limits: Any,
    ) -> TrainResult:
        """A search is on every split, or on their samples, and a refit on all the rows."""
        is_on_all_rows = phase == "refit" or not self.splits
        splits = [None] if is_on_all_rows else range(len(self.splits))
        datasets = [self.folds.get(candidate, split, on_sample) for split in splits]
        if candidate.has_own_seed:
            params = dataclasses.replace(params, seed=derive_seed(params.seed, candidate.name))
        trace = self.monitor.trace and is_on_all_rows
        monitor = dataclasses.replace(
            self.monitor, phase=phase, trace=trace, progress=self.progress, **limits
        )
        result = train(params, self.task, datasets, self.backend, monitor)
        if is_large(self.dataset.n_rows) and self.task.kind != "survival":
            self._thin_out(result)
        return result

    def _thin_out(self, search: TrainResult) -> None:
        """Keep enough of the held-out rows to blend and calibrate by, in this process's memory.

        They are the same rows for every candidate.
        """
        for index, fold in enumerate(search.validation_scores):
            rows, dataset = fold.dataset.subsample(_MAX_SCORED_ROWS // len(search.validation_scores))
            scores = np.ascontiguousarray(gathered(fold.raw_scores.T[rows]).T)
            search.validation_scores[index] = ScoredRows(dataset, fold.base_score, scores)
            if self.splits:
                training_rows, held_out = self.splits[index]
                self.scored_splits[index] = (training_rows, held_out[rows])

    def _search_one(self, candidate: Candidate, earlier: list[Entry]) -> Entry:
        is_final = not (self.refits or self.searches_sample)
        params = _stopping_early((candidate.for_refit() if is_final else candidate).params)
        began = working_clock()
        deadline = began + self._spare_seconds(earlier) / (1 + self._refit_cost(candidate))
        search = self._train(
            candidate,
            params,
            "search",
            self.searches_sample,
            deadline=deadline,
            cutoff=self._cutoff(params, earlier),
        )
        return Entry(candidate, search, working_clock() - began, np.ones(self.task.n_outputs))

    def _cutoff(self, params: BoosterParams, earlier: list[Entry]) -> Cutoff:
        """A candidate is dropped if, having come as far as the leader did, it is still well behind."""
        if not earlier or self.task.loss.greater_is_better:
            return Cutoff()
        leader = min((entry.search for entry in earlier), key=self._best_loss)
        loss = self._best_loss(leader)
        return Cutoff(
            max(_MIN_ROUNDS_TO_JUDGE, _distance(leader) / params.learning_rate),
            loss + _FAR_BEHIND * abs(loss),
        )

    def _spare_seconds(self, entries: list[Entry]) -> float:
        """Until the time limit, once these are refitted."""
        return (
            self.monitor.deadline
            - working_clock()
            - sum(self._refit_cost(entry.candidate) * entry.seconds for entry in entries)
        )

    def _refit_cost(self, candidate: Candidate) -> float:
        """Beside the search that it follows."""
        if not (self.refits or self.searches_sample):
            return 0.0
        return candidate.rate_divisor * self._row_ratio * self._distance_ratio / max(1, len(self.splits))

    def _may_go_on(self, entries: list[Entry]) -> bool:
        return not entries[-1].search.was_stopped and self._spare_seconds(entries) >= entries[0].seconds / 2

    def _pilots(self, candidate: Candidate) -> list[Entry]:
        """The pilot model; and the same with text features, which are kept only if they make it better."""
        text_tier = self.folds.generator.tier_reached(Tier.TEXT) if self.dataset.texts else Tier.NONE
        entries = [self._search_one(candidate._replace(tier=min(candidate.tier, text_tier)), [])]
        if candidate.tier or not text_tier:
            return entries
        if self._may_go_on(entries):
            with_text = self._search_one(candidate._replace(name="with text", tier=Tier.TEXT), entries)
            if self._best_loss(with_text.search) < self._best_loss(entries[0].search):
                return [*entries, with_text]
        self.folds.forget_text()
        return entries

    def _applies(self, candidate: Candidate, pilot: Entry) -> bool:
        if candidate.has_initial_model:
            has_model = self._available(Tier.INITIAL, pilot) is Tier.INITIAL
            return has_model and self.folds.generator.has_network == (candidate.initial_model == "network")
        return self.dataset.times is not None or not candidate.favours_recent_rows

    def _with_features(self, candidate: Candidate, pilot: Entry, entries: list[Entry]) -> Candidate:
        """Once a trend has been seen to pay, a member without it would only hold the blend back."""
        follows_trend = self.dataset.times is not None and any(
            entry.candidate.has_initial_model
            and self._best_loss(entry.search) < self._best_loss(pilot.search)
            for entry in entries
        )
        if follows_trend:  # with the calendar, since the linear model has no days of the week
            candidate = candidate._replace(initial_model="linear", tier=max(candidate.tier, Tier.BASIC))
        return candidate._replace(tier=self._available(candidate.tier, pilot))

    def _best_loss(self, search: TrainResult) -> float:
        losses = np.array(search.history["validation"])
        return (-losses if self.task.loss.greater_is_better else losses).min()

    def _available(self, tier: Tier, pilot: Entry) -> Tier:
        """The highest tier of derived features, up to this one, that the table has."""
        X: Any = self.dataset.X
        is_too_sparse = scipy.sparse.issparse(X) and math.prod(X.shape) > _MAX_SPARSE_CELLS
        may_derive = not is_too_sparse and self.task.constraints.interactions is None
        if not (may_derive or self.dataset.texts):
            return Tier.NONE
        generator = self.folds.generator
        if tier > Tier.TEXT and may_derive and not generator.has_seen_pilot:
            split = 0 if self.splits else None
            generator.propose_after(
                pilot.search,
                lambda tier: self.folds.table(tier, split).table,
                self.network_params,
                self.monitor.deadline,
            )
        return generator.tier_reached(tier)

    def _lengthened(self, entry: Entry) -> Entry:
        """A band is calibrated by the search's held-out scores, so the search must go as far as the refit."""
        if _distance(entry.search) >= self._min_distance:
            return entry
        params = entry.search.params
        params = _for_rounds(params, math.ceil(self._min_distance / params.learning_rate))
        return entry._replace(search=self._train(entry.candidate, params, "search", self.searches_sample))

    def _distance_to_learn_the_latest(self, entries: list[Entry]) -> float:
        """If the latest rows are unlike the rest, the search stops at once.

        The refit must still learn them, so a random holdout says whether a short run is worth having.
        """
        shortest = min(_distance(entry.search) for entry in entries if not entry.candidate.has_initial_model)
        short_distance = _SHORT_DISTANCE if self.task.loss.has_newton_step else _SHORT_REWEIGHTED_DISTANCE
        if not self.refits or self.dataset.times is None or shortest >= short_distance:
            return 0.0
        params = entries[0].candidate.params
        splits = holdouts(self.dataset._replace(times=None), self.task, params.seed)
        if not splits:
            return 0.0
        rounds = min(math.ceil(short_distance / params.learning_rate), _MAX_ROUNDS)
        params = dataclasses.replace(params, n_estimators=rounds, early_stopping_rounds=rounds)
        dataset = self.dataset.without_table() if params.estimator is None else self.dataset
        monitor = dataclasses.replace(self.monitor, phase="search", trace=False, progress=self.progress)
        return _distance(
            train(params, self.task, [dataset.split(*rows_of(splits[0]))], self.backend, monitor)
        )
