"""A model and the labelled rows that it is judged on."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.matrix import to_host
from stagewise.data.table import open_table
from stagewise.data.targets import read_weights
from stagewise.explain.contributions import why_not_additive
from stagewise.explain.explanation import Explanation
from stagewise.files.reading import LabelledRows
from stagewise.metrics.named import Score
from stagewise.model.forest import Forest
from stagewise.report.scores import score_rows
from stagewise.report.verdicts import Headline, brief
from stagewise.runtime.jit import Array

MAX_DOTS = 3000
_MIN_EXPLAINED_ROWS = 20
_MAX_EXPLAINED_ROWS = 2000
_MAX_VISITS = 2**32  # of a row to a node, which take some seconds
_MAX_VALUES = 2**24  # SHAP values, which take 128 MB


class RowError(NamedTuple):
    """A row that the model got badly wrong."""

    row: int
    actual: str
    predicted: str
    output: int = 0  # the raw score to explain
    against: int | None = None  # an output whose raw score is subtracted from it


@dataclasses.dataclass(frozen=True)
class ScoredData:
    estimator: Any
    rows: LabelledRows
    targets: list[str]  # their names

    def __len__(self) -> int:
        return len(self.rows.target)

    @functools.cached_property
    def scores(self) -> Array:
        """[row, output] raw scores."""
        return self.estimator.raw_scores(self.rows.features, self.rows.metadata.get("offset"))

    @functools.cached_property
    def predictions(self) -> Array:
        return self.estimator.model_.inverse_link(self.scores)

    @functools.cached_property
    def metrics(self) -> dict[str, Score]:
        scores = score_rows(self.estimator, self.rows, self.targets, self.scores)
        return {score.metric.name: score for score in scores}

    @functools.cached_property
    def weights(self) -> Array:
        weights = read_weights(self.rows.metadata.get("sample_weight"), "The weight column", len(self))
        return np.ones(len(self)) if weights is None else weights

    @property
    def is_weighted(self) -> bool:
        return "sample_weight" in self.rows.metadata

    @functools.cached_property
    def encoded(self) -> Any:
        return to_host(self.estimator.model_.encode(self.rows.features))

    @functools.cached_property
    def explained_rows(self) -> Array:
        """As many as can be explained in a few seconds."""
        model = self.estimator.model_
        visits = 1
        if isinstance(model.terms, Forest):
            visits = len(model.terms.nodes) + 2 * len(model.terms.vectors)
        rows = min(_MAX_VISITS // visits, _MAX_VALUES // (model.schema.width * model.n_outputs))
        return self.sample(int(np.clip(rows, _MIN_EXPLAINED_ROWS, _MAX_EXPLAINED_ROWS)))

    @functools.cached_property
    def explanation(self) -> Explanation | None:
        """Of `explained_rows`, if the model has SHAP values."""
        if why_not_additive(self.estimator.model_):
            return None
        return self.estimator.explain(*self.take(self.explained_rows))

    @functools.cached_property
    def importances(self) -> Array:
        """Each column's, by SHAP values or else by gain. They are equal if the learners cannot say."""
        if self.explanation is not None:
            return self.explanation.importances(self.weights[self.explained_rows])
        return getattr(self.estimator, "feature_importances_", np.ones(self.estimator.n_features_in_))

    def sample(self, most: int) -> Array:
        """Random positions in rising order, always the same ones."""
        return np.sort(np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False))

    def take(self, positions: Any) -> tuple[Any, Array | None]:
        """The features and the offset of those rows."""
        offset = self.rows.metadata.get("offset")
        features = open_table(self.rows.features).take(np.asarray(positions))
        return features, None if offset is None else offset[positions]

    def headline(self, name: str) -> Headline:
        score = self.metrics[name]
        return Headline(name, brief(score.model), f"baseline {brief(score.constant)}")


def largest(sizes: Array, most: int) -> list[int]:
    """The positions of the largest that are above zero."""
    return [int(position) for position in np.argsort(-sizes, kind="stable")[:most] if sizes[position] > 0]


def equal_groups(values: Array, count: int, weights: Array | None = None) -> Array:
    """Group numbers, rising with the values. Equal values stay together, so there may be fewer groups."""
    edges = np.quantile(values, np.arange(1, count) / count, method="inverted_cdf", weights=weights)
    return np.unique(edges.searchsorted(values), return_inverse=True)[1]


def group_means(groups: Array, values: Array, weights: Array) -> Array:
    return np.bincount(groups, values * weights) / np.bincount(groups, weights)
