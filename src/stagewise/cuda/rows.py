"""`Rows` on a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.cuda import outputs
from stagewise.cuda.bench import DeviceBench, Planted
from stagewise.cuda.derivatives import (
    MOST_ROWS_PER_BLOCK,
    SUMMARY,
    evaluator,
    gather_scores,
    measure_largest,
    measure_sums,
    round_rows,
    summarise,
)
from stagewise.cuda.launch import resident_blocks
from stagewise.cuda.memory import empty, fetch, overwrite, to_device
from stagewise.cuda.partition import RUN_FIELDS, list_every_row, list_sampled_rows
from stagewise.cuda.walk import SUM_COPIES, Walk, add_tree, pack_tests, sum_curvatures
from stagewise.data.binning import Binning
from stagewise.losses import Loss
from stagewise.losses.evaluation import BLOCK_ROWS, Evaluation, Fit
from stagewise.runtime.jit import Array
from stagewise.runtime.sums import EXPONENTS, order_free_sum, tally_total
from stagewise.tree.grower import Bench
from stagewise.tree.nodes import Tree, new_tree
from stagewise.tree.quantize import FIELDS, Units, curvature_scale, needs_two_planes
from stagewise.tree.sample import Sample
from stagewise.tree.settings import TreeSettings

_NO_TALLY = np.zeros((1, EXPONENTS), np.int64)


class DeviceRows:
    def __init__(self, binning: Binning, sample: Sample, start: Array) -> None:
        self.binning, self.sample, self.count = binning, sample, len(sample.target)
        self.total_weight = order_free_sum(sample.weights) if len(sample.weights) else self.count
        fit = sample.fit_at(start)
        shape = len(start) + (len(start) > 1), self.count  # with room for a mixture of the outputs
        derivatives = {name: empty(shape, np.float32) for name in ("gradients", "hessians")}
        self._fit, self._tally = to_device(fit._replace(**derivatives)), to_device(_NO_TALLY)
        self._evaluators: dict[Evaluation, Callable[..., None]] = {}
        self._columns, self._tree_room = to_device(binning.columns), 0

    def differentiate(self, loss: Loss) -> float:
        evaluation, passes = loss.evaluation(len(self._fit.scores)), loss.passes(len(self._fit.scores))
        if evaluation not in self._evaluators:
            kernel = evaluator(evaluation)
            blocks = min(resident_blocks(kernel), -(-self.count // BLOCK_ROWS))
            blocks = max(blocks, -(-self.count // MOST_ROWS_PER_BLOCK))
            scratch = empty((blocks, 3, BLOCK_ROWS), np.float64)
            self._evaluators[evaluation] = kernel.on(blocks, self._fit, scratch, self._tally)
        overwrite(self._tally, _NO_TALLY)
        for setting in passes:
            self._evaluators[evaluation](setting)
        return tally_total(fetch(self._tally)) / len(passes) / self.total_weight

    def plant(self, output: int, share: float, sample_key: int, rounding_key: int, flatness: float) -> Units:
        self._sampling = float(share), sample_key
        return self._planter.plant((output, flatness), *self._sampling, rounding_key)

    def bench(self, settings: TreeSettings) -> Bench:
        planter = self._planter
        planted = Planted(self.sample.binned, planter.lists, planter.root_run, planter.words)
        return DeviceBench(planted, self.binning, settings)

    def curvatures(self, tree: Tree, output: int) -> Array:
        nodes, scale = self._upload(tree), curvature_scale(self.total_weight)
        overwrite(self._sums, np.zeros((nodes, SUM_COPIES), np.int64))
        self._sum_curvatures(output, scale, *self._sampling)
        return fetch(self._sums, nodes).sum(axis=1) / scale

    def add(self, tree: Tree, output: int) -> None:
        self._upload(tree)
        self._add_tree(output)

    def mix_outputs(self, mixture: Array) -> None:
        outputs.mix_outputs.over(self.count, self._fit, to_device(mixture))()

    def leaf_sums(self, tree: Tree) -> Array:
        sums = to_device(np.zeros((self._upload(tree), len(self._fit.scores), 2), np.int64))
        outputs.sum_outputs.over(self.count, self._walk, self._fit, sums)(
            scale := curvature_scale(self.total_weight)
        )
        return np.moveaxis(fetch(sums), 2, 0) / scale

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        self._upload(tree)
        outputs.add_vectors.over(self.count, self._walk, to_device(vectors), self._fit.scores)()

    def _upload(self, tree: Tree) -> int:
        if self._tree_room < (nodes := len(tree.nodes)):
            self._tree_room = room = max(2 * nodes, 2**10)
            self._tree = to_device(new_tree(self.binning.columns, room))
            self._sums = empty((room, SUM_COPIES), np.int64)
            self._walk = walk = Walk(self._tree, empty(room, np.int64), self._columns, self.sample.binned)
            self._pack = pack_tests.over(room, self._tree.nodes, self._columns, walk.tests)
            self._add_tree = add_tree.over(self.count, walk, self._fit.scores)
            self._sum_curvatures = sum_curvatures.over(self.count, walk, self._fit, self._sums)
        for copy, array in zip(self._tree, tree, strict=True):
            overwrite(copy, array)
        self._pack(nodes)
        return nodes

    def glimpse(self) -> Fit:
        fit, gather, scores = self._glimpsed
        gather()
        return fit._replace(scores=fetch(scores))

    def scores(self) -> Array:
        return fetch(self._fit.scores)

    def restore(self, scores: Array) -> None:
        overwrite(self._fit.scores, scores)

    @functools.cached_property
    def _glimpsed(self) -> tuple[Fit, Callable[[], None], Any]:
        rows, fit = self.sample.glimpsed()
        scores = empty((len(self._fit.scores), len(rows)), np.float64)
        return fit, gather_scores.over(len(rows), self._fit.scores, to_device(rows), scores), scores

    @functools.cached_property
    def _planter(self) -> "_Planter":
        return _Planter(self._fit, 2 if needs_two_planes(self.sample.weights, self.count) else 1)


class _Planter:
    """What only rows that trees are grown on need."""

    def __init__(self, fit: Fit, fewest_planes: int) -> None:
        self._rows = rows = fit.scores.shape[1]
        self._fewest_planes = fewest_planes
        self._words: dict[int, Any] = {}
        self.lists, self.root_run = empty((2, rows), np.uint32), empty(RUN_FIELDS, np.int64)
        self._shards = shards = min(resident_blocks(round_rows), -(-rows // round_rows.threads))
        self._totals, self._summary = empty((shards, FIELDS), np.int64), empty(1, SUMMARY)
        self._sharded = fit, to_device(np.arange(shards + 1) * rows // shards), self._totals
        self._measures = [kernel.on(shards, *self._sharded) for kernel in (measure_largest, measure_sums)]
        self._rounders: dict[int, tuple[Callable[..., None], Callable[[], None]]] = {}
        self._list_all = list_every_row.over(rows, self.lists)
        self._list_sample = list_sampled_rows.over(rows, self.lists, self.root_run)

    def words(self, planes: int) -> Any:
        if planes not in self._words:
            self._words[planes] = words = empty((planes, self._rows), np.int64)
            round_all = round_rows.on(self._shards, *self._sharded, words)
            self._rounders[planes] = round_all, summarise.on(1, self._totals, words, self._summary)
        return self._words[planes]

    def plant(self, of: tuple[int, float], share: float, sample_key: int, rounding_key: int) -> Units:
        overwrite(self.root_run, np.array([0, self._rows, 0, 0 if share < 1 else self._rows, 0]))
        for measure in self._measures:
            measure(of)
        if share < 1:
            self._list_sample(share, sample_key)
        else:
            self._list_all()
        for planes in range(self._fewest_planes, 3):
            self.words(planes)
            round_all, summarise_all = self._rounders[planes]
            round_all(of, share, (sample_key, rounding_key))
            summarise_all()
            *scales, first, last, is_too_coarse = fetch(self._summary)[0].tolist()
            if not is_too_coarse:
                break
        return Units.of(scales, planes, first, last)
