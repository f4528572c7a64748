"""A fitted model: a base score plus a sum of terms, over a schema. It knows nothing of training."""

import dataclasses
import functools
import itertools
import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.matrix import EncodedTable, to_host
from stagewise.data.row import RowEncoder, as_table, only_row
from stagewise.data.schema import Schema
from stagewise.data.table import in_column_order, open_table
from stagewise.data.targets import finite_numbers, read_columns
from stagewise.data.texts import Texts
from stagewise.families import Family, family_of
from stagewise.features.base import FeatureTransform
from stagewise.features.pipeline import Pipeline, column_shares, count_outputs, with_derived_counts
from stagewise.links import SEPARATE_LOGITS, Link
from stagewise.model.baseline import Baseline
from stagewise.model.curves import Curves, CurveTerm
from stagewise.model.estimators import EstimatorTerm, EstimatorTerms
from stagewise.model.fast.batch import BatchPredictor
from stagewise.model.fast.one_row import RowPredictor
from stagewise.model.forest import Forest, TreeTerm
from stagewise.model.votes import weighted_median
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import rowwise
from stagewise.runtime.warning import warn_caller

Term = TreeTerm | CurveTerm | EstimatorTerm
Terms = Forest | Curves | EstimatorTerms
_VALUES_AT_ONCE = 2**22  # so that the copy with derived features stays small
_MIN_ROWS_AT_ONCE = 2048


class Gating(NamedTuple):
    """How many gates are at the top of how many of the first trees. Resuming adds trees with none."""

    gates: int
    trees: int
    baselines: Sequence[Baseline] = ()  # of a survival model: one for each booster, in the order of the nodes


class Rating(NamedTuple):
    """What an additive model's rating table shows besides its effects. Each tree is one of its tables."""

    exposures: Sequence[float]  # for each leaf
    standard_errors: Sequence[float]
    degrees_of_freedom: int  # of those


class FitInfo(NamedTuple):
    """What is known of the fit that made a model. The model file keeps it, under these names."""

    history: Mapping[str, list[float]] = {}
    metric: str = ""
    chosen_params: Mapping[str, Any] = {}
    has_text_names: bool = False  # scikit-learn shows names only if all are text
    target_name: str | None = None
    constant: Sequence[float] = ()  # the raw scores of the best constant model
    by_round: Mapping[str, list[float]] = {}  # whatever else the method reports
    scale: Sequence[Any] = ()  # the target's exponent and origin in training
    roles: dict[str, Any] | None = None  # the columns that the command read offsets, queries and so on from
    search: dict[str, Any] | None = None  # what an automatic fit tried and kept
    sparse: str | None = None  # if it was fitted on a sparse matrix: "full", or "with gaps" if that held NaN
    maker: str | None = None  # the library whose model this is, if it was imported
    fingerprint: dict[str, Any] | None = None  # of the latest fit's rows, so that a report can know them
    target_columns: list[str] | None = None  # if y was a table of several
    diagnostics: Sequence[dict[str, Any]] = ()
    category_dtypes: dict[str, str] | None = None  # by position, of integer categories, for `to_xgboost`
    summaries: Sequence[dict[str, Any]] = ()  # of the most important columns in the latest fit, to show drift
    attributes: dict[str, Any] | None = None  # what `stagewise.compat` keeps, such as the best iteration


@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """What `stagewise.serving.load` gives, and a fitted estimator's `model_`. Threads may share it."""

    schema: Schema
    base_score: Array  # for each output
    terms: Terms
    rounds: int
    link: Link
    classes: Array | None = None
    median_weights: Array | None = None  # AdaBoost.R2 takes a weighted median of its terms, not their sum
    needs_offset: bool = False
    baseline: Baseline | None = None
    transforms: Sequence[FeatureTransform] = ()  # their features follow the schema's columns
    gating: Gating | None = None
    rating: Rating | None = None
    floor: float | None = None  # no prediction is below it
    info: FitInfo = dataclasses.field(default_factory=FitInfo)

    def predict(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> Array:
        """A value or a class for each row of a table; a column for each output, if there are several."""
        return self.predict_from_scores(self.raw_scores(X, offset, n_jobs))

    def predict_proba(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> Array:
        """A column for each of `classes`."""
        return self._probabilities(self.raw_scores(X, offset, n_jobs))

    def predict_one(self, row: Any, offset: Any = None) -> Any:
        """`predict` for one row, in microseconds. It takes a dict, a list or a 1-D array."""
        return self.predict_from_scores(self.row_scores(row, offset))[0]

    def predict_proba_one(self, row: Any, offset: Any = None) -> Array:
        """`predict_proba` for one row."""
        return self._probabilities(self.row_scores(row, offset))[0]

    def predict_distribution(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> Any:
        """A frozen `scipy.stats` distribution, with a set of parameters for each row."""
        return self.family.distribution(self.raw_scores(X, offset, n_jobs))

    def raw_scores(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> Array:
        """[row, output], before the link."""
        if (scores := self.only_row_scores(X, offset)) is not None:
            return scores
        encoded = to_host(self.encode(X))
        offsets = self.read_offset(offset, encoded.shape[0])
        scores = self.score_encoded(encoded, n_jobs)
        return scores if offset is None else scores + offsets

    def row_scores(self, row: Any, offset: Any, owner: str = "the model") -> Array:
        """[1, output]. A row with an unusual cell, or a wrong one, is read as a table."""
        if (scores := self._plain_row_scores(row)) is None:
            scores = self.score_encoded(self.encode(as_table(row), owner, checks_names=False), 1)
        if (
            isinstance(offset, float | int)
            and math.isfinite(offset)
            and self.link.offsets in ("shared", "either")
        ):
            return scores + float(offset)
        if offset is None and not self.needs_offset:
            return scores
        return scores + self.read_offset(None if offset is None else [offset], 1)

    def only_row_scores(self, X: Any, offset: Any) -> Array | None:
        """`raw_scores` by the path for one row, if the table has just one and needs nothing more."""
        if offset is not None or self.needs_offset or (row := only_row(X, self.schema)) is None:
            return None
        is_frame = type(row) is dict
        if is_frame and (self.info.maker or any(self.schema.quirks)):  # its columns' types may matter
            return None
        if not is_frame and self.info.has_text_names:  # which `encode` warns of
            return None
        return self._plain_row_scores(row)

    def inverse_link(self, scores: Array) -> Array:
        """From raw scores to the target's value, or each class's probability."""
        predictions = self.link.inverse(scores)
        if self.classes is not None and len(self.classes) == 1:
            return np.ones((len(scores), 1))
        return predictions if self.floor is None else np.maximum(predictions, self.floor)

    def predict_from_scores(self, scores: Array) -> Array:
        """From raw scores to the target's value, or the likeliest class."""
        if self.classes is None:
            return self.inverse_link(scores)
        if self.is_multilabel:
            return (scores > 0).astype(int)
        return self.classes[self.inverse_link(scores).argmax(axis=1)]

    @property
    def start(self) -> Array:
        """The base score, under its name in the model file."""
        return self.base_score

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def family(self) -> Family:
        if (family := family_of(self.link)) is None:
            raise TypeError(
                "This model predicts no distribution. Fit it with loss=sw.losses.Distribution(family)."
            )
        return family

    @property
    def is_multilabel(self) -> bool:
        return self.classes is not None and self.link is SEPARATE_LOGITS

    def encode(self, X: Any, owner: str = "the model", checks_names: bool = True) -> EncodedTable:
        """A table as floats: its columns, and then any text features. `owner` is for messages."""
        table = open_table(X)
        encoded = self.schema.encode(table, owner=owner, on_unknown=self._warn_of_unknown)
        # Other libraries make up names for a model that was fitted to an array.
        if checks_names and table.labels is None and self.info.has_text_names and not self.info.maker:
            warn_caller(
                f"X does not have valid feature names, but {owner} was fitted with feature "
                "names. Its columns were matched by position."
            )
        if not self.text_columns:
            return encoded
        return self.with_text(encoded, self.schema.read_texts(table, self.text_columns))

    @property
    def text_columns(self) -> list[int]:
        """The positions of those that are read as text."""
        return self._pipeline.text_columns

    def with_text(self, encoded: Array, texts: Mapping[int, Texts]) -> Array:
        """Encoded rows, with the text features of these cells in place of any that they had."""
        return self._pipeline.with_text(encoded, texts)

    def encoded_positions(self, position: int) -> list[int]:
        """All that stand for one of the caller's columns in an encoded table."""
        return self._pipeline.positions_of(position)

    def score_encoded(self, encoded: EncodedTable, n_jobs: int | None) -> Array:
        """[row, output], with no offset."""
        step = max(_MIN_ROWS_AT_ONCE, _VALUES_AT_ONCE // self._pipeline.n_features)
        if self.transforms and encoded.shape[0] > step:
            parts = (encoded[first : first + step] for first in range(0, encoded.shape[0], step))
            return np.concatenate([self.score_encoded(part, n_jobs) for part in parts])
        return next(self.scores_after([self.rounds], encoded, n_jobs))

    def scores_after(
        self, stops: Sequence[int], encoded: EncodedTable, n_jobs: int | None
    ) -> Iterator[Array]:
        """After each of these rounds. The base score comes last, so that it cannot swallow small terms."""
        predictor = self._predictor
        features = predictor.prepare(self.with_derived(encoded, n_jobs))
        if self.median_weights is None:
            sums = np.zeros((encoded.shape[0], self.n_outputs))
            for first, stop in itertools.pairwise([0, *stops]):
                predictor.add(
                    features, range(self._round_starts[first], self._round_starts[stop]), sums, n_jobs
                )
                yield np.add(sums, self.base_score, out=sums if len(stops) == 1 else None)
            return
        by_term = np.zeros((self.rounds, encoded.shape[0], 1))
        for term in range(self.rounds):
            predictor.add(features, range(term, term + 1), by_term[term], n_jobs)
        for stop in stops:
            yield weighted_median(by_term[:stop, :, 0].T, self.median_weights[:stop]) + self.base_score

    def with_derived(self, encoded: EncodedTable, n_jobs: int | None = 1) -> EncodedTable:
        return self._pipeline.extend(encoded, n_jobs)

    def add_terms(self, encoded: EncodedTable, sums: Array, n_jobs: int | None = 1) -> None:
        """Add every term, in order, to [row, output] sums."""
        self._predictor.add(self._predictor.prepare(encoded), range(len(self.terms)), sums, n_jobs)

    def read_offset(self, offset: Any, n_rows: int) -> Array | float:
        """What to add to [row, output] scores."""
        if offset is None:
            if self.needs_offset:
                raise ValueError(
                    "This model was fitted with an offset, so it needs one to predict: pass offset=, on the "
                    "same scale (for a rate per unit of exposure, 0)."
                )
            return 0.0
        offset = in_column_order(offset, self.info.target_columns, "offset")
        values = read_columns(np.full(n_rows, offset) if np.isscalar(offset) else offset, "offset", n_rows)
        return read_offset(values, self.n_outputs, self.link, "offset")

    def category_counts(self) -> Array:
        """As the schema's, with the derived features."""
        return with_derived_counts(self.schema.category_counts(), self.transforms)

    def importances(self, kind: str = "gain") -> Array:
        """Each column's share of the gain of all terms, of the splits, or of their cover."""
        if kind not in ("gain", "split", "cover"):
            raise ValueError(f"kind must be 'gain', 'split' or 'cover', not {kind!r}.")
        width = self.schema.width
        n_features = width + count_outputs(self.transforms)
        if kind == "gain":
            totals = self.terms.gains(n_features)
        elif isinstance(self.terms, Forest):
            totals = self.terms.split_totals(kind, n_features)
        else:
            raise ValueError(
                f"Importance by {kind} needs stagewise's trees, and this model has other learners."
            )
        if self.transforms:
            totals = totals[:width] + (totals[width:, None] * column_shares(self.transforms, width)).sum(
                axis=0
            )
        return totals / (totals.sum() or 1)

    def _plain_row_scores(self, row: Any) -> Array | None:
        """[1, output]; or None, if the row or the model needs the path for tables."""
        if self._row_predictor is None:
            return None
        if (values := self._row_encoder.encode(row, self._pipeline.n_features)) is None:
            return None
        if text_columns := self._pipeline.text_columns:
            self._pipeline.fill_text(values, self._row_encoder.texts(row, text_columns))
        if self.transforms:
            self._pipeline.fill(values.reshape(-1, 1))
        return self._row_predictor.raw_scores(values)

    def _probabilities(self, scores: Array) -> Array:
        if self.classes is None:
            raise TypeError(
                "This model is not a classifier, so it has no probabilities. Use predict or predict_one."
            )
        return self.inverse_link(scores)

    def _warn_of_unknown(self, position: int, example: str) -> None:
        if position in self.text_columns:
            return
        # Another library's estimator may not say which columns it uses.
        if isinstance(self.terms, EstimatorTerms) or self.importances()[position] > 0:
            warn_caller(
                f"The model knows none of the values in column {self.schema.name_of(position)!r}, "
                f"such as {reprlib.repr(example)}, so all count as missing."
            )

    @functools.cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline(self.transforms, self.schema.width)

    @functools.cached_property
    def _predictor(self) -> BatchPredictor | Curves | EstimatorTerms:
        if isinstance(self.terms, Forest):
            return BatchPredictor(self.terms, self.category_counts(), self.schema.absent)
        return self.terms

    @functools.cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.schema)

    @functools.cached_property
    def _row_predictor(self) -> RowPredictor | None:
        if not isinstance(self.terms, Forest):
            return None
        return RowPredictor(self.terms, self.category_counts(), self.base_score, self.median_weights)

    @functools.cached_property
    def _round_starts(self) -> Sequence[int]:
        """Each round's first term, and then the number of terms."""
        if isinstance(self.terms, Forest):
            return self.terms.round_starts(self.n_outputs)
        return range(0, len(self.terms) + 1, len(self.terms) // self.rounds)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@rowwise
def read_offset(values: Array, n_outputs: int, link: Link, argument: str) -> Array:
    """[row, output], or [row, 1] for all of them."""
    offset = finite_numbers(values, argument).reshape(len(values), values.shape[1] if values.ndim == 2 else 1)
    widths = {
        "per output": [n_outputs],
        "shared": [1],
    }.get(link.offsets, [1, n_outputs])
    if offset.shape[1] not in widths:
        raise ValueError(f"{argument} has {offset.shape[1]} values a row, but the model needs {widths[-1]}.")
    return _padded(offset, n_outputs) if link.offsets == "first output" else offset


def _padded(offset: Array, n_outputs: int) -> Array:
    return np.pad(offset, ((0, 0), (0, n_outputs - offset.shape[1])))
