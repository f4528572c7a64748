"""Losses on the order within each query: sums over the pairs in which row i is more relevant than row j.

    LambdaMART      log(1 + exp(F_j - F_i)), times the change in NDCG if i and j swap    Burges, 2010
    RankNet         log(1 + exp(F_j - F_i))                                              Burges et al., 2005
    RankBoost       exp(F_j - F_i)                                                       Freund et al., 2003

`buffers.order` lists a query's rows by rising relevance.
"""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import GradientBuffers, Workspace
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline, kernel, named_after, span
from stagewise.runtime.sums import EXPONENTS, add_to_tally, tally_total
from stagewise.runtime.thread_pool import parallel_for

_QUERIES_PER_TASK = 16
_MAX_RELEVANCE = 31
_LN2 = math.log(2)
DEPTH_FACTOR = 3  # pairs are weighed by NDCG this many times deeper than reported, so low rows can rise


class _Query(NamedTuple):
    """One query's rows, copied together."""

    relevances: Array
    scores: Array
    gradients: Array
    hessians: Array
    odds: Array  # exp(score), relative to one row's
    discounts: Array  # of each row's present rank
    pair_gradients: Array  # of each row with one other
    pair_hessians: Array


@inline
def _list_best(scores: Array, best: Array) -> None:
    """The positions of the highest scores, falling. Of equal ones, the less relevant comes first."""
    listed = 0
    for position in range(len(scores)):
        rank = listed
        while rank and scores[best[rank - 1]] < scores[position]:
            if rank < len(best):
                best[rank] = best[rank - 1]
            rank -= 1
        if rank < len(best):
            best[rank] = position
        listed = min(listed + 1, len(best))


@inline
def _ideal_dcg(gains: Array, discounts: Array, depth: int) -> float:
    total = 0.0
    for rank in range(min(depth, len(gains))):
        total += gains[len(gains) - 1 - rank] * discounts[rank]
    return total


@inline
def lambdas(query: _Query, best: Array, discounts: Array) -> float:
    return _logistic_pairs(query, best, discounts, True)


@inline
def unweighted_lambdas(query: _Query, best: Array, discounts: Array) -> float:
    return _logistic_pairs(query, best, discounts, False)


@inline
def _logistic_pairs(query: _Query, best: Array, discounts: Array, weighs_by_ndcg: bool) -> float:
    """Each pair's logistic derivatives, perhaps weighted by what a swap would do to NDCG. Returns 1 - NDCG.

    Only pairs with a row near the top can change NDCG, so the cost is in proportion to the rows.
    """
    gains, scores, gradients, hessians, odds, row_discounts, pair_gradients, pair_hessians = query
    rows = len(gains)
    best = best[: min(rows, len(discounts))]
    cutoff = len(discounts) // DEPTH_FACTOR
    if gains[0] == gains[rows - 1]:
        return 0.0
    _list_best(scores, best)
    highest = scores[best[0]]
    scores_vary = False
    for row in span(0, rows):
        gains[row] = exp(gains[row] * _LN2) - 1
        odds[row] = exp(scores[row] - highest)
        row_discounts[row] = 0.0
        scores_vary |= scores[row] != highest
    dcg = 0.0
    for rank in range(len(best)):
        row_discounts[best[rank]] = discounts[rank]
        dcg += gains[best[rank]] * discounts[rank] * (rank < cutoff)

    normaliser = 1 / max(_ideal_dcg(gains, discounts, len(discounts)), 1e-300)
    total_gradient = 0.0
    for rank in range(len(best)):
        top = best[rank]
        top_gradient = 0.0
        top_hessian = 0.0
        top_gain = gains[top]
        top_score = scores[top]
        top_odds = odds[top]
        top_discount = row_discounts[top]
        for row in span(0, rows):
            delta_ndcg = (top_gain - gains[row]) * max(top_discount - row_discounts[row], 0.0) * normaliser
            if not weighs_by_ndcg:
                delta_ndcg = 1.0 * (delta_ndcg > 0) - 1.0 * (delta_ndcg < 0)
            # Close pairs are the ones that a small step can swap.
            delta_ndcg /= 0.01 + abs(top_score - scores[row]) if scores_vary else 1.0
            p_wrong = (odds[row] if delta_ndcg > 0 else top_odds) / (top_odds + odds[row])
            pair_gradients[row] = delta_ndcg * p_wrong
            pair_hessians[row] = abs(delta_ndcg) * p_wrong * (1 - p_wrong)
        # A loop that sums floats in order does not vectorise, so the divisions above are kept out of it.
        for row in span(0, rows):
            gradients[row] += pair_gradients[row]
            hessians[row] += pair_hessians[row]
            top_gradient -= pair_gradients[row]
            top_hessian += pair_hessians[row]
            total_gradient += abs(pair_gradients[row])
        gradients[top] += top_gradient
        hessians[top] += top_hessian
    # As in LightGBM, a query with large gradients is scaled down, so that it cannot dominate.
    damping = log(1 + 2 * total_gradient) / (2 * total_gradient * _LN2) if total_gradient > 1e-9 else 1 / _LN2
    for row in span(0, rows):
        gradients[row] *= damping
        hessians[row] *= damping
    return 1 - dcg / max(_ideal_dcg(gains, discounts, cutoff), 1e-300)


@inline
def exponential_pairs(query: _Query, best: Array, discounts: Array) -> float:
    """The mean of exp(worse score - better score) over pairs, which factorises into two running sums."""
    grades, scores, gradients, hessians, odds = query[:5]
    rows = len(grades)
    pairs = 0
    worse_sum = 0.0
    grade_sum = 0.0
    grade_start = 0
    loss = 0.0
    for row in range(rows):
        odds[row] = exp(max(-30.0, min(scores[row] - scores[0], 30.0)))
        if grades[row] != grades[grade_start]:
            worse_sum += grade_sum
            grade_sum = 0.0
            grade_start = row
        hessians[row] = worse_sum / odds[row]
        grade_sum += odds[row]
        pairs += grade_start
    better_sum = 0.0
    grade_sum = 0.0
    share = rows / max(pairs, 1)
    for row in range(rows - 1, -1, -1):
        if row < rows - 1 and grades[row] != grades[row + 1]:
            better_sum += grade_sum
            grade_sum = 0.0
        as_better = hessians[row]
        as_worse = better_sum * odds[row]
        grade_sum += 1 / odds[row]
        gradients[row] = share * (as_worse - as_better)
        hessians[row] = share * (as_worse + as_better)
        loss += as_better
    return loss / max(pairs, 1)


@functools.cache
def _by_query(on_query: Callable[..., float]) -> Callable[..., None]:
    """A kernel that stores every row's derivatives and every query's loss."""

    def task(index: int, thread: int, buffers: GradientBuffers, arrays: tuple[Array, ...]) -> None:
        scratch, best, discounts, losses = arrays
        work = scratch[thread]
        for number in range(index * _QUERIES_PER_TASK, min((index + 1) * _QUERIES_PER_TASK, len(losses))):
            rows = buffers.order[buffers.stops[number - 1] if number else 0 : buffers.stops[number]]
            n = len(rows)
            query = _Query(
                work[0, :n],
                work[1, :n],
                work[2, :n],
                work[3, :n],
                work[4, :n],
                work[5, :n],
                work[6, :n],
                work[7, :n],
            )
            for position in span(0, n):
                query.relevances[position] = buffers.target[rows[position]]
                query.scores[position] = buffers.raw_scores[0, rows[position]]
                query.gradients[position] = query.hessians[position] = 0.0
            losses[number] = on_query(query, best[thread], discounts)
            for position in span(0, n):
                buffers.gradients[0, rows[position]] = query.gradients[position]
                buffers.hessians[0, rows[position]] = query.hessians[position]

    def run(job_queue: Array, queries: int, buffers: GradientBuffers, arrays: tuple[Array, ...]) -> None:
        parallel_for(job_queue, -(-queries // _QUERIES_PER_TASK), compiled_task, (buffers, arrays))

    compiled_task = inline(named_after(on_query, task))
    return kernel(named_after(on_query, run))


@dataclasses.dataclass(frozen=True)
class _Ranking(Loss):
    task = "ranking"
    compares_rows = has_curvature_units = True
    longest_step = 4.0

    def total(self, tally: Array, n_outputs: int) -> float:
        """The mean over the queries, times the rows' total weight, which the caller divides by."""
        losses, queries, rows = map(tally_total, tally[:, None])
        return losses / (queries or 1) * rows

    def _tally_queries(
        self, on_query: Callable[..., float], depth: int, buffers: GradientBuffers, workspace: Workspace
    ) -> Array:
        sizes = np.diff(buffers.stops, prepend=0)
        threads = len(workspace.tallies)
        losses = np.empty(len(sizes))
        discounts = 1 / np.log2(np.arange(depth) + 2)
        scratch = np.empty((threads, len(_Query._fields), sizes.max() + 16))
        best = np.empty((threads, depth + 16), np.int64)
        _by_query(on_query)(workspace.job_queue, len(sizes), buffers, (scratch, best, discounts, losses))
        last_rows = buffers.order[buffers.stops - 1]
        weights = buffers.weights[last_rows].astype(float) if len(buffers.weights) else np.ones(len(sizes))
        tally = np.zeros((3, EXPONENTS), np.int64)
        for counters, values in zip(tally, (losses * weights, weights, sizes * weights), strict=True):
            add_to_tally(values, counters)
        return tally


@dataclasses.dataclass(frozen=True)
class LambdaMART(_Ranking):
    """Raises NDCG over each query's first `k` rows. A row of relevance r has the gain 2**r - 1."""

    k: int = 10

    name = "lambdamart"
    greater_is_better = True

    def __post_init__(self) -> None:
        if not (isinstance(self.k, numbers.Integral) and 1 <= self.k <= 10_000):
            raise ValueError(f"LambdaMART's k must be an integer from 1 to 10,000, not {self.k!r}.")

    @property
    def metric(self) -> str:  # type: ignore[override]
        return f"NDCG@{self.k}"

    def check_target(self, target: Array, argument: str) -> None:
        if not 0 <= target.min() <= target.max() <= _MAX_RELEVANCE:
            raise ValueError(
                f"loss={self.name!r} needs relevance from 0 to {_MAX_RELEVANCE}, but {argument} runs "
                f"from {target.min():g} to {target.max():g}. Grade it, or use loss='rankboost'."
            )

    def tally(self, buffers: GradientBuffers, workspace: Workspace) -> Array:
        return self._tally_queries(lambdas, DEPTH_FACTOR * int(self.k), buffers, workspace)

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        return 1 - mean_loss


@dataclasses.dataclass(frozen=True)
class RankNet(LambdaMART):
    """LambdaMART's pairs, all with the same weight."""

    name = "ranknet"

    def tally(self, buffers: GradientBuffers, workspace: Workspace) -> Array:
        return self._tally_queries(unweighted_lambdas, DEPTH_FACTOR * int(self.k), buffers, workspace)


@dataclasses.dataclass(frozen=True)
class RankBoost(_Ranking):
    """The exponential loss of every pair in a query. Only the order of the relevances matters."""

    name = "rankboost"
    metric = "pairwise exponential loss"

    def tally(self, buffers: GradientBuffers, workspace: Workspace) -> Array:
        return self._tally_queries(exponential_pairs, 1, buffers, workspace)
