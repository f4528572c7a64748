"""What a back end provides. The loop and the Newton trees see only sums, so they run on any of them."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from stagewise.data.binning import Binning, BinParams
from stagewise.data.matrix import EncodedTable, by_column
from stagewise.dataset import Bins, Dataset
from stagewise.losses.base import Loss
from stagewise.losses.evaluation import GradientBuffers
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.tree.gain import SplitParams
from stagewise.tree.nodes import Tree
from stagewise.tree.params import TreeParams
from stagewise.tree.quantization import Quantization


class Backend(Protocol):
    @property
    def pool(self) -> ThreadPool:
        """This process's threads."""

    def bin(self, binning: Binning, X: EncodedTable) -> Bins: ...

    def new_state(self, dataset: Dataset, base_score: Array) -> "TrainingState": ...


class TrainingState(Hashable, Protocol):
    """All that is as long as the data: each row's raw scores, gradients, Hessians and node."""

    dataset: Dataset

    def compute_gradients(self, loss: Loss) -> float:
        """Store the loss's gradients and Hessians at the current scores, and return its weighted mean."""

    def quantize_gradients(
        self, gradients: "Gradients", hessian_floor: float, words_per_bin: int
    ) -> Quantization:
        """Make them integers, and put the sampled rows in the root of a new tree."""

    def grow_tree(
        self, params: TreeParams, quantization: Quantization, split_params: SplitParams, seed: int
    ) -> Tree:
        """From the gradients just quantized. Valid until the next call, which must have the same shape."""

    def leaf_hessians(self, tree: Tree, output: int) -> Array:
        """For each leaf, the sum over its sampled rows, with no floor and no rounding; 0 for other nodes."""

    def add_tree(self, tree: Tree, output: int) -> None:
        """Add its values to the scores of all the rows, whether or not it was grown on them."""

    def mix_outputs(self, mixture: Array) -> None:
        """Make the derivatives along this direction those of one more output, after the last."""

    def leaf_sums(self, tree: Tree) -> Array:
        """[gradient or Hessian, node, output], over all the rows. Each derivative must be under 8."""

    def add_vectors(self, tree: Tree, vectors: Array) -> None:
        """As `add_tree`, with [node, output] values."""

    def residual_sample(self) -> GradientBuffers:
        """The rows of `residual_sample_of` at their current scores, in this process's memory."""

    def raw_scores(self) -> Array:
        """A copy, [output, row]."""

    def set_raw_scores(self, scores: Array) -> None: ...


class Gradients(NamedTuple):
    """What a base learner is fitted to: one output's gradients and Hessians, on one round's sample of rows.

    It is a handle, since the values may be on a GPU or a cluster.
    """

    state: TrainingState
    round_number: int
    output: int
    subsample: float
    seed: int
    sample_number: int = 0  # rounds with the same number use the same row sample
    resample: Array | None = None  # for AdaBoost.R2, how often each row was drawn; it replaces the weights
    count_mask: int = 0  # see `quantization.count_mask_for`

    @property
    def sampling_seed(self) -> int:
        return derive_seed("rows", self.seed, self.sample_number) if self.subsample < 1 else 0

    @property
    def rounding_seed(self) -> int:
        """It ignores the user's seed, so that without sampling the seed changes nothing."""
        return derive_seed(self.round_number, self.output)

    def sample_weights(self) -> Array:
        """For rows in memory. Zero for the rows that the round leaves out, unless that is all of them."""
        weights = self.state.dataset.weights_or_ones() if self.resample is None else self.resample
        if self.subsample == 1:
            return weights
        sampled = weights * (row_uniforms(self.sampling_seed, len(weights)) < self.subsample)
        return sampled if sampled.any() else weights


def bin_dataset(dataset: Dataset, category_counts: Array, params: BinParams, backend: Backend) -> Dataset:
    """Learn the bins from the training rows, and put those and the validation rows in them."""
    X = by_column(dataset.X)
    binning = Binning.learn(X, category_counts, params, backend.pool.threads)
    validation = dataset.validation
    if validation is not None:
        X_val = by_column(validation.X)
        validation = validation._replace(X=X_val, binned=backend.bin(binning, X_val), binning=binning)
    return dataset._replace(X=X, binned=backend.bin(binning, X), binning=binning, validation=validation)
