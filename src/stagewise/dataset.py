"""The rows that a booster is trained on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from stagewise.data.binning import NO_BINS, Binning
from stagewise.data.matrix import EncodedTable
from stagewise.data.targets import UNWEIGHTED
from stagewise.data.texts import Texts
from stagewise.features.base import FeatureTransform
from stagewise.runtime.hashing import row_uniforms
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered, mapped, on_each, rowwise, uniforms_for
from stagewise.runtime.sums import order_free_sum

_SAMPLE_SEED = 0x617
_MAX_WEIGHT_SHARE = 0.05
_MIN_DECIDING_ROWS = 5
# From here the automatic fit needs only a sample of the rows and sums over them, so a cluster can match it.
LARGE_ROWS = 500_000


def is_large(n_rows: int) -> bool:
    return n_rows >= LARGE_ROWS


def largest_sample() -> int:
    """As many rows as a table that is not quite large has, so that a few more rows change little."""
    return LARGE_ROWS


class Bins(Protocol):
    """A binned table, in a back end's own layout."""

    def take(self, rows: Array) -> "Bins": ...


class InitialTerm(NamedTuple):
    """A linear model or a neural network that a booster starts from."""

    trees: Sequence[Any]  # that stand for it in the model
    base_score: Array  # that they were fitted on top of
    scores: Array  # [row, output]: what they add


class Dataset(NamedTuple):
    """Encoded features, their bins, and what goes with each row. Any of the arrays may be `Sharded`."""

    target: Array  # scaled values or class codes: [row], or [row, output]
    weights: Array = UNWEIGHTED  # relative to their median; empty if equal
    offset: Array | None = None  # [row, output], or [row, 1] for all the outputs; scaled like the target
    keys: Array | None = None  # for a loss that compares rows: each row's query, or the rank of its time
    groups: Array | None = None  # codes; a holdout never divides a group
    times: Array | None = None  # ranks; a holdout takes the latest
    X: EncodedTable | None = None  # dropped after binning, unless a learner or a derived feature needs it
    binned: Bins | None = None
    binning: Binning = NO_BINS
    transforms: Sequence[FeatureTransform] = ()  # they gave the features of X that follow the caller's
    validation: "Dataset | None" = None  # rows that are scored after each round, and never trained on
    has_declared_structure: bool = False  # the caller gave `groups` or `times`, or ruled them out
    texts: Mapping[int, Texts] = {}  # by column, those that may be read as text; dropped with X
    has_declared_text: bool = False  # the caller chose them
    initial_term: InitialTerm | None = None
    sparse_type: Any = None  # see `Table`

    @property
    def n_rows(self) -> int:
        return len(self.target)

    @property
    def has_dependent_rows(self) -> bool:
        return self.groups is not None or self.times is not None

    def weights_or_ones(self) -> Array:
        return self.weights.astype(np.float64) if len(self.weights) else np.ones(self.n_rows)

    def total_weight(self) -> float:
        return order_free_sum(self.weights) if len(self.weights) else self.n_rows

    def without_features(self) -> "Dataset":
        """Only what a loss reads."""
        return Dataset(self.target, self.weights, self.offset, self.keys)

    def without_table(self) -> "Dataset":
        """With the bins alone, so that the encoded table can be freed."""
        return self._replace(X=None, texts={}, validation=self.validation and self.validation.without_table())

    def take(self, rows: Array) -> "Dataset":
        """Some of the rows, to train or validate on. They are not divided again, so they have no groups."""
        return Dataset(
            target=self.target[rows],
            weights=self.weights[rows] if len(self.weights) else self.weights,
            offset=None if self.offset is None else self.offset[rows],
            keys=None if self.keys is None else self.keys[rows],
            X=None if self.X is None else self.X[rows],
            binned=None if self.binned is None else self.binned.take(rows),
            binning=self.binning,
            transforms=self.transforms,
            sparse_type=self.sparse_type,
            initial_term=self.initial_term
            and self.initial_term._replace(scores=self.initial_term.scores[rows]),
        )

    def split(self, training_rows: Array, validation_rows: Array) -> "Dataset":
        return self.take(training_rows)._replace(validation=self.take(validation_rows))

    def sample_mask(self, max_rows: int, units: Array | None) -> Array:
        """Of all the rows, or of about so many. Rows that have one code in `units` stay together."""
        share = max_rows / self.n_rows
        if units is None:
            return uniforms_for(self.target, _SAMPLE_SEED) < share
        uniforms = mapped(np.take, row_uniforms(_SAMPLE_SEED, int(units.max()) + 1), units)
        return (uniforms < share) | (uniforms == uniforms.min())

    def subsample(self, max_rows: int) -> tuple[Array, "Dataset"]:
        """All the rows, or about so many in whole queries: which they are, and a copy in this process."""
        rows = np.flatnonzero(self.sample_mask(max_rows, self.keys))
        return rows, self.gather(rows)

    def gather(self, rows: Array) -> "Dataset":
        """What a loss reads of these rows, in this process."""
        return Dataset(*map(gathered, self.without_features().take(rows)))

    def with_capped_weights(self) -> "Dataset":
        return self._replace(weights=capped_weights(self.weights))


def capped_weights(weights: Array) -> Array:
    """Validation weights, cut down just enough that no one row decides when to stop."""
    share = max(_MAX_WEIGHT_SHARE, _MIN_DECIDING_ROWS / max(1, len(weights)))
    if len(weights) == 0 or share >= 1:
        return weights
    rising = _heaviest(np.concatenate(on_each(_heaviest, weights))).astype(np.float64)
    others = order_free_sum(np.minimum(weights, np.float32(rising[0]))) - rising[0] * len(rising)
    totals_if_capped = others + np.cumsum(rising) + rising * np.arange(len(rising))[::-1]
    return np.minimum(weights, np.float32(rising[rising <= share * totals_if_capped][-1]))


def _heaviest(weights: Array) -> Array:
    """Rising; more of them than could each have the largest share."""
    return np.sort(weights)[-round(2 / _MAX_WEIGHT_SHARE) :]


@rowwise
def by_first_row(values: Array, queries: Array | None) -> Array:
    """For each row, the value of its query's first."""
    if queries is None:
        return values
    _, firsts, codes = np.unique(queries, return_index=True, return_inverse=True)
    return values[firsts[codes]]
