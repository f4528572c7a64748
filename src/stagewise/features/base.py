"""What a feature transform must provide. `CONTRIBUTING.md` shows a new one."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stagewise.data.texts import Texts, normalized
from stagewise.runtime.jit import Array, inline, kernel_for, named_after, span
from stagewise.runtime.thread_pool import ThreadPool, parallel_for

BLOCK_ROWS = 1024
# Where one transform's parts are, among those that a kernel call evaluates.
STEP = np.dtype(
    [
        (name, np.int64)
        for name in ("first_parameter", "first_input", "stop_input", "first_output", "stop_output")
    ]
)
_GRADIENT_UNITS = 2.0**20
INNER_FOLDS = 16
NO_FOLD = INNER_FOLDS  # of a row that is not a training row
TRANSFORM_KINDS: dict[str, type["FeatureTransform"]] = {}

# formula(parameters, columns, table, out, start, stop) fills out[output, start:stop] from table[column, row].
Formula = Callable[[Array, Array, Array, Array, int, int], None]
Response = Callable[[Array], Array]  # from a derived feature's values to the model's [output, value] scores


class Tier(enum.IntEnum):
    """A candidate of the automatic fit sees the derived features up to some tier."""

    NONE = 0
    TEXT = 1
    BASIC = 2
    COMMON = 3
    ALL = 4
    INITIAL = 5  # a linear model or a neural network of all those, for a candidate to start from


class GradientPairs(NamedTuple):
    """Weighted, [output, row], each of mean size 1. Transforms are fitted to these, so any loss will do."""

    negative_gradients: Array
    hessians: Array

    def take(self, rows: Array) -> "GradientPairs":
        return GradientPairs(self.negative_gradients[:, rows], self.hessians[:, rows])

    def as_table(self) -> Array:
        """[row, statistic]: the negative gradients and then the Hessians, rounded so that sums are exact."""
        return (np.round(np.concatenate(self).T * _GRADIENT_UNITS) / _GRADIENT_UNITS).astype(np.float32)


class FitContext(NamedTuple):
    """What transforms are chosen and fitted by. Only `training_rows` may have a say."""

    X: Array
    category_counts: Array  # [column]; -1 for a number
    columns: list[int]  # those that may be used, from the most useful to the pilot model
    numeric_columns: list[int]  # in the same order
    date_columns: Mapping[int, str]  # with each one's time zone
    may_interact: bool  # whether a transform may read more than one column
    gradients: GradientPairs  # of the constant model
    folds: Array  # each row's inner fold, for cross-fitting
    are_rows_dependent: bool  # if so, leave out a row's whole fold, and not just the row
    training_rows: Array
    sample_rows: Array  # some of those, enough to choose by
    residuals: GradientPairs  # of the pilot model, on `sample_rows`
    importances: Array  # [column]: its share of the pilot model's gain


class TextContext(NamedTuple):
    """As `FitContext`, for the transforms that read text. They come first, and need no pilot model."""

    texts: Mapping[int, Texts]  # by column
    is_declared: bool  # the caller asked for them all
    has_classes: bool
    gradients: GradientPairs
    folds: Array
    training_rows: Array


class TargetRows(NamedTuple):
    """All the rows of a table, for a transform that needs only sums of them. The arrays may be `Sharded`."""

    inputs: tuple[Array, ...]  # the columns that it reads
    gradients: Array  # from `GradientPairs.as_table`
    folds: Array
    are_dependent: bool


class Proposal(NamedTuple):
    """A transform to be fitted to the training rows of each split."""

    n_outputs: int
    # From the table with the earlier proposals' features, and the training rows: the fitted transform, and
    # those rows' own [output, row] values. These must not depend on a row's own target.
    cross_fit: Callable[[Array, Array], tuple["FeatureTransform", Array]]
    tier: Tier = Tier.COMMON
    linear_outputs: int = 0  # so many of its first outputs suit a linear model
    network_outputs: int = 0  # and so many a neural network
    replaced_columns: Sequence[int] = ()  # a candidate that sees it does not see these
    columns: Sequence[int] = ()  # that it reads, so that a linear model can leave out their encodings
    # On a large table `cross_fit` gets only a sample. This fits it again, and gives [row, output] values.
    fit_to_sums: Callable[[TargetRows], tuple["FeatureTransform", Array]] | None = None


@dataclasses.dataclass(frozen=True)
class FeatureTransform:
    """Some columns in, and one or more features out. A subclass's fields are what the model file keeps."""

    columns: Sequence[int]  # the caller's, or earlier transforms' outputs

    kind: ClassVar[str]  # its name in the model file
    order: ClassVar[int] = 100  # the kinds are proposed, and evaluated, in rising order
    remembers_targets: ClassVar[bool] = False  # so a large table's sample keeps its cross-fitted values
    reads_derived: ClassVar[bool] = False  # if so, it is proposed after the others have been screened
    evaluator: ClassVar[Callable[..., None]]  # make it with `compiled(formula)`

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "kind"):
            TRANSFORM_KINDS[cls.kind] = cls

    @classmethod
    def propose(cls, context: FitContext, earlier: Sequence[Proposal]) -> list[Proposal]:
        """Those of this kind that are worth trying. Validation decides whether any is kept."""
        return []

    def describe(self, names: Sequence[str]) -> str:
        """For people, from the names of its columns."""
        raise NotImplementedError

    @property
    def n_outputs(self) -> int:
        return 1

    def parameters(self) -> Array:
        """The doubles that its formula takes."""
        return np.empty(0)

    def is_well_formed(self) -> bool:
        """Of one that was read from a file. Its formula trusts the sizes of its parts."""
        return len(self.columns) == 1

    def column_shares(self) -> Array:
        """[column, output]: how importance, and what `column_effects` leaves of a SHAP value, are divided."""
        return np.full((len(self.columns), self.n_outputs), 1 / len(self.columns))

    def column_effects(self, output: int, X: Array, response: Response) -> Iterable[Array]:
        """For each column, [model output, row]: how far its value moves the model from a typical value's."""
        return ()

    def response_to_input(self, position: int, output: int, response: Response) -> Response | None:
        """How the model moves, by way of this transform, with one of its columns that is itself derived."""
        return None

    def as_proposal(self, tier: Tier = Tier.COMMON) -> Proposal:
        """For a transform that needs no fitting."""
        return Proposal(
            self.n_outputs,
            lambda X, rows: (self, self.transform(X)[:, rows]),
            tier,
            network_outputs=self.n_outputs,
        )

    def transform(self, X: Array) -> Array:
        """[output, row], from a [row, column] table."""
        return self.transform_columns([X[:, column] for column in self.columns])

    def transform_columns(self, values: Sequence[ArrayLike]) -> Array:
        """The same, from the values of just its own columns."""
        n_inputs = len(values)
        table = np.empty((n_inputs + self.n_outputs, max(map(np.size, values))))
        for position, column in enumerate(values):
            table[position] = column
        steps = np.array([(0, 0, n_inputs, n_inputs, len(table))], STEP)
        type(self).evaluator(
            ThreadPool(1).job_queue, steps, np.arange(n_inputs), self.parameters(), False, table
        )
        return table[n_inputs:]


@dataclasses.dataclass(frozen=True)
class TextTransform(FeatureTransform):
    """One that reads the cells of a text column. It has no formula, since an encoded table has no text."""

    @classmethod
    def propose_for(cls, context: TextContext, column: int) -> list[Proposal]:
        raise NotImplementedError

    def read(self, cells: Sequence[str]) -> Array:
        """[output, cell], from normalized cells."""
        raise NotImplementedError

    def read_rows(self, texts: Texts) -> Array:
        """[output, row], rounded as every feature is."""
        return self.read(list(map(normalized, texts.cells))).astype(np.float32)[:, texts.codes]


def compiled(formula: Formula) -> Callable[..., None]:
    """The kernel that evaluates several transforms of one kind, in place, on a [feature, row] table."""

    def evaluate_block(
        block: int, _: int, steps: Array, columns: Array, parameters: Array, is_rounded: bool, table: Array
    ) -> None:
        start = block * BLOCK_ROWS
        stop = min(start + BLOCK_ROWS, table.shape[1])
        for index in span(0, len(steps)):
            step = steps[index]
            out = table[step.first_output : step.stop_output]
            formula(
                parameters[step.first_parameter :],
                columns[step.first_input : step.stop_input],
                table,
                out,
                start,
                stop,
            )
            for output in span(0, len(out) if is_rounded else 0):
                for row in span(start, stop):
                    out[output, row] = np.float32(out[output, row])

    def evaluate(
        job_queue: Array, steps: Array, columns: Array, parameters: Array, is_rounded: bool, table: Array
    ) -> None:
        blocks = -(-table.shape[1] // BLOCK_ROWS)
        parallel_for(job_queue, blocks, task, (steps, columns, parameters, is_rounded, table))

    task = inline(named_after(formula, evaluate_block))
    return kernel_for(formula, evaluate)


@inline
def rank_among(rising: Array, value: float) -> int:
    """How many of the numbers are below the value, by halving with no branch on it."""
    low = 0
    count = len(rising)
    while count > 1:
        half = count >> 1
        low += half * (rising[np.uint64(low + half - 1)] < value)
        count -= half
    return low + (count > 0 and rising[np.uint64(low)] < value)
