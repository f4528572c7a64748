"""A text's score: a ridge regression on its TF-IDF, fitted to the constant model's gradients.

A tree can ask about a few words, and a linear model adds up the evidence of them all. The score is
cross-fitted, as a target encoding is. After the scores come the text's leading singular components, as in
latent semantic analysis. By those, trees can tell kinds of text apart. Last comes its number of words.
"""

import base64
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from stagewise.data.texts import Texts, normalized
from stagewise.features.base import (
    FeatureTransform,
    GradientPairs,
    Proposal,
    TextContext,
    TextTransform,
    Tier,
)
from stagewise.features.ngrams import HASH_BITS, Vocabulary
from stagewise.features.sparse_ridge import DIRECTIONS, MODELS, Prior, fit_ridges, leading_directions
from stagewise.features.target_encoding import left_out_steps, row_gains, z_score
from stagewise.runtime.hashing import derive_seed, row_uniforms
from stagewise.runtime.jit import Array

MAX_NGRAMS = 2**16  # of one column
_MAX_BYTES = 2**21  # of all the columns' n-grams
_MAX_CHARACTERS_TO_FIT = 2**25  # of a column's distinct cells; beyond that it is fitted to a sample
_FOLDS = MODELS - 1  # the last model is of all the rows
_PENALTIES = (9.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # in rows
_OUTPUTS_TO_CHOOSE_BY = 3
_MIN_Z_SCORE = 2.0
_LARGEST_WEIGHT = float(np.finfo(np.float16).max)


@dataclasses.dataclass(frozen=True)
class TextScore(TextTransform):
    """The arrays are in Base64, as lists of numbers would make the model file several times as large."""

    hashes: str  # uint32: each n-gram's, less the one before
    idf: str  # float16: each n-gram's
    weights: str  # float16: [n-gram, output]

    kind = "text score"
    remembers_targets = True

    @classmethod
    def propose_for(cls, context: TextContext, column: int) -> list[Proposal]:
        texts = context.texts[column]
        if texts.differ_only_in_digits() and not context.is_declared:
            return []
        fitter = _Fitter(context, column)
        if not len(fitter.vocabulary.hashes):
            return []
        steps = fitter.choose_penalty()
        if not (context.is_declared or _beats_the_category(context, texts, steps)):
            return []
        n_scores = len(context.gradients.hessians)
        return [Proposal(n_scores + DIRECTIONS + 1, fitter.cross_fit, Tier.TEXT, linear_outputs=n_scores)]

    def refitted(self, context: TextContext) -> tuple[FeatureTransform, Array]:
        """With scores that are cross-fitted to the training rows anew, and their [output, row] values.

        The vocabulary and the components stay, since a resumed model's trees split on those.
        """
        fitter = _Fitter(context, self.columns[0], self._vocabulary, self._weights[:, -DIRECTIONS:].T)
        fitter.choose_penalty()
        return fitter.cross_fit(np.empty(0), context.training_rows)

    def describe(self, names: Sequence[str]) -> str:
        return f"words of {names[0]}"

    @property
    def n_outputs(self) -> int:
        return self._weights.shape[1] + 1

    def is_well_formed(self) -> bool:
        hashes = self._hashes
        are_hashes = bool((np.diff(hashes) > 0).all() and hashes[-1] < 2**HASH_BITS)
        return len(self.columns) == 1 and are_hashes and len(_from_base64(self.idf, "<f2")) == len(hashes)

    def read(self, cells: Sequence[str]) -> Array:
        return self._vocabulary.products(cells, self._weights).T

    @functools.cached_property
    def _hashes(self) -> Array:
        return np.cumsum(_from_base64(self.hashes, "<u4"), dtype=np.int64)

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._hashes, _from_base64(self.idf, "<f2"))

    @functools.cached_property
    def _weights(self) -> Array:
        return _from_base64(self.weights, "<f2").astype(np.float32).reshape(len(self._hashes), -1)


def _to_base64(values: Array, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _from_base64(text: str, dtype: str) -> Array:
    return np.frombuffer(base64.b64decode(text), dtype)


def _beats_the_category(context: TextContext, texts: Texts, steps: Array) -> bool:
    """Whether the left-out steps, alone or averaged with a target encoding's, gain more than that does."""
    rows = context.training_rows
    gradients = GradientPairs(*(part[: len(steps), rows] for part in context.gradients))
    by_category = left_out_steps(texts.codes[rows], gradients, context.folds[rows] % _FOLDS)
    category_gains = row_gains(by_category, gradients)
    return any(
        z_score(row_gains(rival, gradients) - category_gains) > _MIN_Z_SCORE
        for rival in (steps, (steps + by_category) / 2)
    )


class _Fitter:
    """The TF-IDF of a column's distinct cells. The vocabulary owes nothing to the target."""

    def __init__(
        self,
        context: TextContext,
        column: int,
        vocabulary: Vocabulary | None = None,
        directions: Array | None = None,
    ) -> None:
        texts = context.texts[column]
        self._context = context
        self._column = column
        self._codes = texts.codes
        self._cells = list(map(normalized, texts.cells))
        share = _MAX_CHARACTERS_TO_FIT / (1 + sum(map(len, self._cells)))
        self._is_fitted = row_uniforms(derive_seed("texts"), len(self._cells)) < share
        fitted_cells = [self._cells[code] for code in np.flatnonzero(self._is_fitted)]

        bytes_per_ngram = 4 + 2 * (len(context.gradients.hessians) + DIRECTIONS)
        max_ngrams = min(MAX_NGRAMS, _MAX_BYTES // len(context.texts) // bytes_per_ngram)
        row_counts = texts.row_counts()[self._is_fitted]
        self.vocabulary = vocabulary or Vocabulary.learn(fitted_cells, row_counts, max_ngrams)
        self._given_directions = directions
        self._matrix = self.vocabulary.matrix(fitted_cells)
        self._penalty = _PENALTIES[0]

    def choose_penalty(self) -> Array:
        """Lower it while that gains. Returns the training rows' left-out steps, for a few of the outputs."""
        rows = self._context.training_rows
        gradients = GradientPairs(*(part[:_OUTPUTS_TO_CHOOSE_BY, rows] for part in self._context.gradients))
        best_steps = self._fit(rows, gradients, self._penalty)[1]
        for penalty in _PENALTIES[1:]:
            steps = self._fit(rows, gradients, penalty)[1]
            if row_gains(steps, gradients).sum() <= row_gains(best_steps, gradients).sum():
                break
            best_steps = steps
            self._penalty = penalty
        return best_steps

    def cross_fit(self, _: Array, rows: Array) -> tuple[TextScore, Array]:
        weights, steps = self._fit(rows, self._context.gradients.take(rows), self._penalty)
        weights = np.vstack([weights, self._directions]).T
        score = TextScore(
            [self._column],
            _to_base64(np.diff(self.vocabulary.hashes, prepend=0), "<u4"),
            _to_base64(self.vocabulary.idf, "<f2"),
            _to_base64(np.clip(weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT), "<f2"),
        )
        values = score.read(self._cells)[:, self._codes[rows]]
        # A cell that was not in the sample is as new to the whole model as to any fold's.
        values[: len(steps)] = np.where(self._is_fitted[self._codes[rows]], steps, values[: len(steps)])
        return score, values

    @functools.cached_property
    def _directions(self) -> Array:
        if self._given_directions is not None:
            return self._given_directions
        row_counts = np.bincount(self._codes, minlength=len(self._cells))[self._is_fitted]
        return leading_directions(self._matrix, len(self.vocabulary.hashes), row_counts)

    def _fit(self, rows: Array, gradients: GradientPairs, penalty: float) -> tuple[Array, Array]:
        """The [output, n-gram] weights of all the rows; and [output, row], each by the other folds."""
        is_fitted = self._is_fitted[self._codes[rows]]
        cells = (np.cumsum(self._is_fitted) - 1)[self._codes[rows]]
        folds = self._context.folds[rows] % _FOLDS
        n_cells = len(self._matrix.starts) - 1

        def by_model(values: Array) -> Array:
            """[cell, model]: the sum over the cell's rows that are not in the model's fold."""
            by_fold = np.bincount((cells * MODELS + folds)[is_fitted], values[is_fitted], n_cells * MODELS)
            return np.einsum("cf,fm->cm", by_fold.reshape(n_cells, MODELS), 1 - np.eye(MODELS))

        weights = []
        steps = []
        for negative_gradients, hessians in zip(*gradients, strict=True):
            coefficients, predictions = fit_ridges(
                self._matrix,
                len(self.vocabulary.hashes),
                by_model(negative_gradients),
                by_model(np.maximum(hessians, 0)),
                Prior(penalty, is_adaptive=self._context.has_classes),  # amounts are too noisy for that
            )
            weights.append(coefficients[:, -1].copy())
            steps.append(predictions[cells, folds] * is_fitted)
        return np.array(weights), np.array(steps, float)
