"""The back end for rows on a GPU."""

import dataclasses
import functools

import numpy as np

from stagewise.backends.base import Gradients, TrainingState
from stagewise.backends.cuda import leaves
from stagewise.backends.cuda.binned import DeviceBinned, bin_on_device
from stagewise.backends.cuda.derivatives import MAX_ROWS_PER_BLOCK, Quantizer, evaluator, gather_scores
from stagewise.backends.cuda.grower import CudaGrower
from stagewise.backends.cuda.launch import Launch, resident_blocks
from stagewise.backends.cuda.memory import empty, fetch, overwrite, to_device
from stagewise.data.binning import Binning
from stagewise.data.matrix import EncodedTable
from stagewise.dataset import Bins, Dataset
from stagewise.losses import Loss
from stagewise.losses.evaluation import BLOCK_ROWS, Evaluation, GradientBuffers, residual_sample_of
from stagewise.runtime.jit import Array
from stagewise.runtime.sums import EXPONENTS
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree.gain import SplitParams
from stagewise.tree.nodes import Tree, new_tree
from stagewise.tree.params import TreeParams
from stagewise.tree.quantization import Quantization, leaf_sum_scale

_NO_TALLY = np.zeros((1, EXPONENTS), np.int64)


@dataclasses.dataclass(frozen=True)
class CudaBackend:
    pool: ThreadPool

    def bin(self, binning: Binning, X: EncodedTable) -> Bins:
        return bin_on_device(binning, X)

    def new_state(self, dataset: Dataset, base_score: Array) -> TrainingState:
        return CudaState(dataset, base_score)


class CudaState:
    """A `TrainingState` whose arrays are on the GPU."""

    def __init__(self, dataset: Dataset, base_score: Array) -> None:
        assert isinstance(dataset.binned, DeviceBinned)
        self.dataset = dataset
        self._binned = dataset.binned
        self._n_rows = dataset.n_rows
        self._n_outputs = n_outputs = len(base_score)
        self._total_weight = dataset.total_weight()
        self._grower: CudaGrower | None = None
        shape = (n_outputs + (n_outputs > 1), self._n_rows)  # with room for a mixture of the outputs
        derivatives = {name: empty(shape, np.float32) for name in ("gradients", "hessians")}
        self._buffers = to_device(GradientBuffers.at_constant(dataset, base_score)._replace(**derivatives))
        self._tally = to_device(_NO_TALLY)
        self._evaluators: dict[Evaluation, Launch] = {}
        self._tree_room = 0

    def compute_gradients(self, loss: Loss) -> float:
        evaluation = loss.evaluation(self._n_outputs)
        if evaluation not in self._evaluators:
            kernel = evaluator(evaluation)
            blocks = min(resident_blocks(kernel), -(-self._n_rows // BLOCK_ROWS))
            blocks = max(blocks, -(-self._n_rows // MAX_ROWS_PER_BLOCK))
            scratch = empty((blocks, 3, BLOCK_ROWS), np.float64)
            self._evaluators[evaluation] = kernel.on(blocks, self._buffers, scratch, self._tally)
        overwrite(self._tally, _NO_TALLY)
        for arguments in loss.passes(self._n_outputs):
            self._evaluators[evaluation](arguments)
        return loss.total(fetch(self._tally), self._n_outputs) / self._total_weight

    def quantize_gradients(
        self, gradients: Gradients, hessian_floor: float, words_per_bin: int
    ) -> Quantization:
        self._sampling = (float(gradients.subsample), gradients.sampling_seed)
        return self._quantizer.quantize(gradients, hessian_floor, words_per_bin)

    def grow_tree(
        self, params: TreeParams, quantization: Quantization, split_params: SplitParams, seed: int
    ) -> Tree:
        self._grower = self._grower or CudaGrower(self.dataset, self._quantizer, params)
        return self._grower.grow(quantization, split_params, seed)

    def leaf_hessians(self, tree: Tree, output: int) -> Array:
        self._upload(tree)
        scale = leaf_sum_scale(self._total_weight)
        overwrite(self._sums, np.zeros((len(tree.nodes), leaves.SUM_COPIES), np.int64))
        self._sum_hessians(output, scale, *self._sampling)
        return fetch(self._sums, len(tree.nodes)).sum(axis=1) / scale

    def add_tree(self, tree: Tree, output: int) -> None:
        self._upload(tree)
        self._add_tree(output)

    def mix_outputs(self, mixture: Array) -> None:
        leaves.mix_outputs.over(self._n_rows, self._buffers, to_device(mixture))()

    def leaf_sums(self, tree: Tree) -> Array:
        self._upload(tree)
        scale = leaf_sum_scale(self._total_weight)
        sums = to_device(np.zeros((len(tree.nodes), self._n_outputs, 2), np.int64))
        leaves.sum_outputs.over(self._n_rows, self._walk, self._buffers, sums)(scale)
        return np.moveaxis(fetch(sums), 2, 0) / scale

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        self._upload(tree)
        leaves.add_vectors.over(self._n_rows, self._walk, to_device(vectors), self._buffers.raw_scores)()

    def residual_sample(self) -> GradientBuffers:
        buffers, gather = self._residual_sample
        gather()
        return buffers._replace(raw_scores=fetch(buffers.raw_scores))

    def raw_scores(self) -> Array:
        return fetch(self._buffers.raw_scores)

    def set_raw_scores(self, scores: Array) -> None:
        overwrite(self._buffers.raw_scores, scores)

    @functools.cached_property
    def _residual_sample(self) -> tuple[GradientBuffers, Launch]:
        """Its buffers, whose raw scores are on the GPU, and what refreshes those."""
        rows, buffers = residual_sample_of(self.dataset)
        scores = empty((self._n_outputs, len(rows)), np.float64)
        gather = gather_scores.over(len(rows), self._buffers.raw_scores, to_device(rows), scores)
        return buffers._replace(raw_scores=scores), gather

    @functools.cached_property
    def _quantizer(self) -> Quantizer:
        """Validation rows never need one."""
        return Quantizer(self._buffers)

    def _upload(self, tree: Tree) -> None:
        n_nodes = len(tree.nodes)
        if self._tree_room < n_nodes:
            self._tree_room = room = max(2 * n_nodes, 2**10)
            features = self.dataset.binning.features
            copy = to_device(new_tree(features, room))
            self._walk = walk = leaves.Walk(copy, empty(room, np.int64), to_device(features), self._binned)
            self._sums = empty((room, leaves.SUM_COPIES), np.int64)
            self._pack_splits = leaves.pack_splits.over(room, walk)
            self._add_tree = leaves.add_tree.over(self._n_rows, walk, self._buffers.raw_scores)
            self._sum_hessians = leaves.sum_leaf_hessians.over(self._n_rows, walk, self._buffers, self._sums)
        for destination, array in zip(self._walk.tree, tree, strict=True):
            overwrite(destination, array)
        self._pack_splits(n_nodes)
