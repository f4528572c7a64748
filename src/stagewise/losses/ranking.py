"""Losses on the order of the rows within each query. `fit.order` lists a query's rows by rising relevance."""

import dataclasses
import math
import numbers
from collections.abc import Callable

import numpy as np

from stagewise.data.targets import TargetScale
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import Fit, Workspace, named_after
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.sums import EXPONENTS, add_to_tally, tally_total
from stagewise.runtime.team import spread

_QUERIES_PER_TASK, _MOST_RELEVANCE = 16, 31
_LN2 = math.log(2)
_DEPTH_FACTOR = 3  # pairs are weighed by NDCG this many times deeper than it is reported, to find risers


@inline
def _list_best(scores: Array, best: Array) -> None:
    """The positions of the highest scores, falling. Of equal ones, the less relevant comes first."""
    listed = 0
    for position in range(len(scores)):
        place = listed
        while place and scores[best[place - 1]] < scores[position]:
            if place < len(best):
                best[place] = best[place - 1]
            place -= 1
        if place < len(best):
            best[place] = position
        listed = min(listed + 1, len(best))


@inline
def _ideal_gain(gains: Array, discounts: Array, depth: int) -> float:
    total = 0.0
    for rank in range(min(depth, len(gains))):
        total += gains[len(gains) - 1 - rank] * discounts[rank]
    return total


@inline
def lambdas(work: Array, best: Array, discounts: Array) -> float:
    """Each pair's logistic derivatives, weighted by what swapping it would do to NDCG. Returns 1 - NDCG.

    Only pairs with a row near the top can change NDCG, so the cost is in proportion to the rows.
    """
    gains, scores, gradients, hessians, odds, places = work[0], work[1], work[2], work[3], work[4], work[5]
    rows, best, cutoff = len(gains), best[: min(len(gains), len(discounts))], len(discounts) // _DEPTH_FACTOR
    if gains[0] == gains[rows - 1]:
        return 0.0
    _list_best(scores, best)
    highest, spread_out = scores[best[0]], False
    for row in span(0, rows):
        gains[row], odds[row], places[row] = exp(gains[row] * _LN2) - 1, exp(scores[row] - highest), 0.0
        spread_out |= scores[row] != highest
    found = 0.0
    for rank in range(len(best)):
        places[best[rank]] = discounts[rank]
        found += gains[best[rank]] * discounts[rank] * (rank < cutoff)

    unit, pulled = 1 / max(_ideal_gain(gains, discounts, len(discounts)), 1e-300), 0.0
    for rank in range(len(best)):
        top, own_gradient, own_hessian = best[rank], 0.0, 0.0
        gain, score, own_odds, place = gains[top], scores[top], odds[top], places[top]
        for row in span(0, rows):
            change = (gain - gains[row]) * max(place - places[row], 0.0) * unit
            # Close pairs are the ones that a small step can swap.
            change /= 0.01 + abs(score - scores[row]) if spread_out else 1.0
            wrong = (odds[row] if change > 0 else own_odds) / (own_odds + odds[row])
            pull, curvature = change * wrong, abs(change) * wrong * (1 - wrong)
            gradients[row], hessians[row] = gradients[row] + pull, hessians[row] + curvature
            own_gradient = own_gradient - pull
            own_hessian = own_hessian + curvature
            pulled = pulled + abs(pull)
        gradients[top], hessians[top] = gradients[top] + own_gradient, hessians[top] + own_hessian
    damping = log(1 + 2 * pulled) / (2 * pulled * _LN2) if pulled > 1e-9 else 1 / _LN2  # of loud queries
    for row in span(0, rows):
        gradients[row], hessians[row] = gradients[row] * damping, hessians[row] * damping
    return 1 - found / max(_ideal_gain(gains, discounts, cutoff), 1e-300)


@inline
def exponential_pairs(work: Array, best: Array, discounts: Array) -> float:
    """The mean of exp(worse score - better score) over pairs, which factorises into two running sums."""
    grades, scores, gradients, hessians, odds = work[0], work[1], work[2], work[3], work[4]
    rows, pairs, worse, waiting, grade_start, loss = len(grades), 0, 0.0, 0.0, 0, 0.0
    for row in range(rows):
        odds[row] = exp(max(-30.0, min(scores[row] - scores[0], 30.0)))
        if grades[row] != grades[grade_start]:
            worse, waiting, grade_start = worse + waiting, 0.0, row
        hessians[row], waiting, pairs = worse / odds[row], waiting + odds[row], pairs + grade_start
    better, waiting, share = 0.0, 0.0, rows / max(pairs, 1)
    for row in range(rows - 1, -1, -1):
        if row < rows - 1 and grades[row] != grades[row + 1]:
            better, waiting = better + waiting, 0.0
        as_better, as_worse, waiting = hessians[row], better * odds[row], waiting + 1 / odds[row]
        gradients[row], hessians[row] = share * (as_worse - as_better), share * (as_worse + as_better)
        loss += as_better
    return loss / max(pairs, 1)


def _by_query(on_query: Callable[..., float]) -> Callable[..., None]:
    def task(
        index: int, thread: int, fit: Fit, work: Array, best: Array, discounts: Array, losses: Array
    ) -> None:
        for query in range(index * _QUERIES_PER_TASK, min((index + 1) * _QUERIES_PER_TASK, len(losses))):
            rows = fit.order[fit.stops[query - 1] if query else 0 : fit.stops[query]]
            own = work[thread]
            for place in span(0, len(rows)):
                own[0, place], own[1, place] = fit.target[rows[place]], fit.scores[0, rows[place]]
                own[2, place] = own[3, place] = 0.0
            size = len(rows)
            parts = own[0, :size], own[1, :size], own[2, :size], own[3, :size], own[4, :size], own[5, :size]
            losses[query] = on_query(parts, best[thread], discounts)
            for place in span(0, len(rows)):
                fit.gradients[0, rows[place]], fit.hessians[0, rows[place]] = own[2, place], own[3, place]

    def run(board: Array, fit: Fit, work: Array, best: Array, discounts: Array, losses: Array) -> None:
        spread(
            board, -(-len(losses) // _QUERIES_PER_TASK), compiled_task, (fit, work, best, discounts, losses)
        )

    compiled_task = inline(named_after(on_query, task))
    return kernel(named_after(on_query, run))


_LAMBDAS, _EXPONENTIAL_PAIRS = _by_query(lambdas), _by_query(exponential_pairs)


@dataclasses.dataclass(frozen=True)
class _Ranking(Loss):
    task = "ranking"
    compares_rows = has_curvature_units = True

    @property
    def longest_step(self) -> float:
        return 4.0

    def total(self, tally: Array, outputs: int) -> float:
        """The mean over the queries, times the rows' total weight, which the caller divides by."""
        losses, queries, rows = map(tally_total, tally[:, None])
        return losses / (queries or 1) * rows

    def _tally_queries(self, run: Callable[..., None], depth: int, fit: Fit, space: Workspace) -> Array:
        sizes, threads = np.diff(fit.stops, prepend=0), len(space.tallies)
        losses, discounts = np.empty(len(sizes)), 1 / np.log2(np.arange(depth) + 2)
        work, best = np.empty((threads, 6, sizes.max() + 16)), np.empty((threads, depth + 16), np.int64)
        run(space.board, fit, work, best, discounts, losses)
        weights = (
            fit.weights[fit.order[fit.stops - 1]].astype(float) if len(fit.weights) else np.ones(len(sizes))
        )
        tally = np.zeros((3, EXPONENTS), np.int64)
        for own, values in zip(tally, (losses * weights, weights, sizes * weights), strict=True):
            add_to_tally(values, own)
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
        if not 0 <= target.min() <= target.max() <= _MOST_RELEVANCE:
            raise ValueError(
                f"loss='lambdamart' needs relevance from 0 to {_MOST_RELEVANCE}, but {argument} runs "
                f"from {target.min():g} to {target.max():g}. Grade it, or use loss='rankboost'."
            )

    def tally(self, fit: Fit, space: Workspace) -> Array:
        return self._tally_queries(_LAMBDAS, _DEPTH_FACTOR * int(self.k), fit, space)

    def report(self, mean_loss: float, scale: TargetScale) -> float:
        return 1 - mean_loss


@dataclasses.dataclass(frozen=True)
class RankBoost(_Ranking):
    """The exponential loss of every pair in a query. Only the order of the relevances matters."""

    name = "rankboost"
    metric = "pairwise exponential loss"

    def tally(self, fit: Fit, space: Workspace) -> Array:
        return self._tally_queries(_EXPONENTIAL_PAIRS, 1, fit, space)
