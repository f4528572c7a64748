"""`Rows` in shards. The tree, its frontier and the search stay in this process; the shards send sums."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from stagewise.cluster.arrays import ByOutput, Numbering
from stagewise.cluster.pilot import Pilot
from stagewise.cluster.rounding import flattens_most, rounding_for
from stagewise.cluster.shard import OUTBOX, PARTITIONS
from stagewise.cluster.shard_rows import Probe, ShardRows, packed
from stagewise.data.binning import Binning
from stagewise.losses import Loss
from stagewise.losses.evaluation import Fit
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.tree.bench import LocalBench
from stagewise.tree.frontier import Budget
from stagewise.tree.grower import Bench
from stagewise.tree.home import LocalHome
from stagewise.tree.nodes import NO_SLOT, Tree
from stagewise.tree.quantize import LARGEST, Units, curvature_scale, needs_two_planes
from stagewise.tree.rows import Rows
from stagewise.tree.sample import Sample
from stagewise.tree.settings import TreeSettings

_BUDGET = Budget(histogram_bytes=2**28, slots_per_split=4, largest_batch=256)  # a batch is a round trip
_MANTISSA_BITS = 52


@dataclasses.dataclass(frozen=True)
class ShardedHome(LocalHome):
    """Validation rows that are in this process's memory stay there."""

    def bin(self, binning: Binning, encoded: Any) -> Any:
        if isinstance(sharded := encoded, Sharded):
            return encoded.binned(binning, self.team)
        return super().bin(binning, sharded)

    def rows(self, binning: Binning, sample: Sample, start: Array) -> Rows:
        if not isinstance(sample.target, Sharded):
            return super().rows(binning, sample, start)
        if sample.encoded is None:  # the bins are all that is needed from here on
            sample.target.numbering.crew.forget(PARTITIONS)
        return ShardedRows(binning, sample, start, self.team)


class ShardedRows:
    def __init__(self, binning: Binning, sample: Sample, start: Array, team: Team) -> None:
        self.binning, self.sample, self.count, self._team = binning, sample, len(sample.target), team
        self.total_weight = order_free_sum(sample.weights) if len(sample.weights) else self.count
        self._numbering: Numbering = sample.binned.numbering
        self._crew, self._outputs = self._numbering.crew, len(start)
        arguments = binning, sample._replace(encoded=None), start, self._numbering, team, OUTBOX
        self.kept = self._crew.keep(self._numbering.kept, ShardRows, *arguments)
        if self._crew.can_lose_shards:
            self._remember(ShardRows.check, self._numbering.ask_partitions(ShardRows.checksums, self))
        self._probes: dict[int, Probe] = {}  # each output's latest
        self._measured: Array | None = None  # output 0's totals, if they came with the loss

    def differentiate(self, loss: Loss) -> float:
        tallies, totals = zip(*self._ask(ShardRows.tally, loss, self._probes.get(0)), strict=True)
        self._remember(ShardRows.tally, loss, None, until="derivatives")
        self._measured = pooled_totals(totals) if 0 in self._probes else None
        return loss.total(np.sum(tallies, axis=0), self._outputs) / self.total_weight

    def plant(self, output: int, share: float, sample_key: int, rounding_key: int, flatness: float) -> Units:
        magnitudes = self._measure(output, flatness)
        for planes in range(self._fewest_planes, 3):
            how = rounding_for(magnitudes[None], self.count, planes, rounding_key)
            arguments = self._probes[output], how, planes, float(share), sample_key
            totals, *self._root = _added(self._ask(ShardRows.plant_root, *arguments))
            if not flattens_most(totals[None], self.count):
                break
        self._remember(ShardRows.plant_root, *arguments, until="root")
        return Units.of(how[:3], planes, int(totals[0]), int(totals[planes - 1]))

    def _measure(self, output: int, flatness: float) -> Array:
        """The sums' scale depends on the largest derivatives, which seldom leave their last power of two."""
        probe = self._probes.get(output, Probe(output, flatness, np.zeros(2, np.int64)))
        totals = self._measured if (output, flatness) == (0, probe.flatness) else None
        probe, self._measured = probe._replace(flatness=flatness), None
        while totals is None or ((totals[LARGEST] ^ probe.largest) >> _MANTISSA_BITS).any():
            probe = probe if totals is None else probe._replace(largest=totals[LARGEST])
            totals = pooled_totals(self._ask(ShardRows.measure, probe))
        self._probes[output] = probe
        return totals

    def bench(self, settings: TreeSettings) -> Bench:
        self._pilot = Pilot(self.binning, self.sample.binned.take(self._glimpsed[0]))
        self._fewest_planes = 2 if needs_two_planes(self.sample.weights, self.count) else 1
        return LocalBench(self._descend, self.count, self.binning, settings, self._team, 1, _BUDGET)

    def _descend(self, tree: Tree, first: int, stop: int, histograms: Array) -> None:
        new = tree.nodes[first:stop]
        if (new["slot"] == NO_SLOT).all():  # no search needs them, so the rows can follow later
            return
        self._pilot.choose_smaller(tree, first, stop)
        built = np.flatnonzero((new["slot"] != NO_SLOT) & (new["subtract"] == NO_SLOT))
        answers: Iterable[Any] = [self._root]
        if first > 0:
            sent = packed(Tree(tree.nodes[:stop], tree.right_sets[:stop]))
            answers = self._ask(ShardRows.build, sent, first, (first + built).tolist())
        slots = new["slot"][built].tolist()
        for index, (rows, own) in enumerate(answers):
            new["rows"] = new["rows"] + rows if index else rows
            for place, slot in enumerate(slots):
                if index:
                    histograms[:, slot] += own[:, place]
                else:
                    histograms[:, slot] = own[:, place]

    def curvatures(self, tree: Tree, output: int) -> Array:
        scale = curvature_scale(self.total_weight)
        return self._sum(ShardRows.sent_curvatures, packed(tree), output, scale) / scale

    def add(self, tree: Tree, output: int) -> None:
        self._change(ShardRows.add_sent, packed(tree), output)

    def mix_outputs(self, mixture: Array) -> None:
        self._change(ShardRows.mix_outputs, mixture, until="mixture")

    def leaf_sums(self, tree: Tree) -> Array:
        scale = curvature_scale(self.total_weight)
        return self._sum(ShardRows.sent_leaf_sums, packed(tree), scale) / scale

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        self._change(ShardRows.add_sent_vectors, packed(tree), vectors.copy())

    def glimpse(self) -> Fit:
        rows, fit = self._glimpsed
        scores = rows.numbering.ask_partitions(ShardRows.scores_of, self, rows, rows.numbering)
        return fit._replace(scores=np.concatenate(list(scores.values()), axis=1))

    @functools.cached_property
    def _glimpsed(self) -> tuple[Any, Fit]:
        return self.sample.glimpsed()

    def scores(self) -> Any:
        """They stay in the shards."""
        return ByOutput(self._numbering.map(ShardRows.scores_by_row, self))

    def restore(self, scores: Any) -> None:
        self._change(ShardRows.restore_by_row, scores.T)

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return self._numbering.ask(method, self, *arguments)

    def _sum(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return sum(self._ask(method, *arguments))

    def _change(self, method: Callable[..., Any], *arguments: Any, until: Hashable = None) -> None:
        self._crew.change(self._numbering.kept, method, self.kept, *arguments, until=until)

    def _remember(self, method: Callable[..., Any], *arguments: Any, until: Hashable = None) -> None:
        self._crew.remember(self._numbering.kept, method, self.kept, *arguments, until=until)


def pooled_totals(answers: Iterable[Array]) -> Array:
    every = np.array(list(answers))
    totals = every.sum(axis=0)
    totals[LARGEST] = every[:, LARGEST].max(axis=0)
    return totals


def _added(answers: Iterable[Any]) -> Any:
    """Each is read before the next is asked for, which may overwrite it."""
    return functools.reduce(lambda so_far, own: tuple(map(np.add, so_far, own)), answers, (0, 0, 0))
