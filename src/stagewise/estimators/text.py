"""The `text_features` parameter: which columns a fit may read as text, and a plain fit that does."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stagewise.auto.feature_generator import FeatureGenerator
from stagewise.boosting.task import Task
from stagewise.data.encodings import Categories
from stagewise.data.fingerprint import overlap, row_hashes
from stagewise.data.matrix import ShardedMatrix, dense
from stagewise.data.schema import Schema, declared_positions, read_text
from stagewise.data.table import Table
from stagewise.data.texts import Texts, has_rare_levels
from stagewise.dataset import Dataset
from stagewise.features.base import Tier
from stagewise.features.pipeline import Pipeline, with_outputs
from stagewise.features.text import TextScore
from stagewise.model.model import Model
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import Sharded
from stagewise.runtime.thread_pool import ThreadPool
from stagewise.runtime.warning import warn_caller

_MAX_CHOSEN = 16


def declared_text_positions(text_features: Sequence[Any] | None, table: Table) -> list[int]:
    positions = sorted(declared_positions(table, text_features, "text_features"))
    if positions and isinstance(table, Sharded):
        raise ValueError(
            "text_features needs the rows in one process, so it cannot be used with a table in partitions. "
            "Read the table into memory."
        )
    for position in positions:
        column = table.column(position)
        if column.kind != "text" and not column.is_empty():
            raise TypeError(
                f"text_features lists column {table.describe(position)}, which holds {column.kind}s."
            )
    return positions


def check_not_monotone(texts: Sequence[int], monotone: Sequence[int], table: Table) -> None:
    if both := set(texts) & set(monotone):
        raise ValueError(
            f"Column {table.describe(min(both))} is in both text_features and monotone_constraints, but a "
            "text's features cannot be held monotone. Leave it out of one."
        )


def resumed_text_positions(model: Model, declared: Sequence[int]) -> list[int]:
    """A resumed model reads the columns that it did before."""
    for position in sorted(set(declared) - set(model.text_columns)):
        warn_caller(
            f"The model does not read {model.schema.name_of(position)!r} as text, and a warm start cannot "
            "add that. Set warm_start=False for text_features to count."
        )
    return model.text_columns


def possible_texts(table: Table, schema: Schema, X: Any, categorical_features: Any) -> dict[int, Texts]:
    """The columns of strings that a category could not learn well, with the most distinct cells first."""
    if not isinstance(X, np.ndarray | ShardedMatrix):
        return {}
    codes = declared_positions(table, categorical_features, "categorical_features")
    strings = [
        position
        for position, encoding in schema.encodings.items()
        if isinstance(encoding, Categories)
        and encoding.source == "text"
        and not encoding.is_ordered
        and position not in codes
    ]
    texts = {}
    for position, counts in zip(strings, _code_counts(X, strings), strict=True):
        # A level with one row is encoded as missing. This first look spares reading most columns again.
        if has_rare_levels(np.append(counts[1:], np.ones(counts[0], int)), table.rows):
            column = read_text(table, position)
            if has_rare_levels(column.row_counts(), table.rows):
                texts[position] = column
    chosen = sorted(texts, key=lambda position: -len(texts[position].cells))[:_MAX_CHOSEN]
    return {position: texts[position] for position in sorted(chosen)}


def _code_counts(X: Any, columns: list[int]) -> Iterator[Array]:
    """For each categorical column: its missing values, and then the rows of each category."""
    counted = (
        X.distinct_values(columns)
        if isinstance(X, ShardedMatrix)
        else ((X[:, column], None) for column in columns)
    )
    for codes, repeats in counted:
        yield np.bincount(np.nan_to_num(codes, nan=-1).astype(np.intp) + 1, repeats).astype(np.intp)


def with_text_features(
    task: Task, dataset: Dataset, seed: int, pool: ThreadPool, has_resumed_rows: bool
) -> Dataset:
    """For a fit that holds out no rows. The dataset is not binned yet.

    A resumed model keeps its text features. But its scores have seen the targets of the rows that it was
    fitted to, so if any of those are here, the scores are fitted again.
    """
    X: Any = dataset.X
    # Copies share an inner fold, or each would show the text score the other's target.
    keys = np.column_stack([row_hashes(X).view(np.int64), *(texts.codes for texts in dataset.texts.values())])
    groups = dataset.groups
    if groups is None:
        groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()  # NumPy 2.0.0 gives a column
    generator = FeatureGenerator(task, dataset._replace(groups=groups), None, seed, pool)
    if task.init_model is None:
        generator.propose_text()
        transforms, table = generator.cross_fit(np.arange(dataset.n_rows), Tier.TEXT)
    else:
        transforms = list(task.init_model.transforms)
        table = task.init_model.with_text(X, dataset.texts)
        for index, (transform, outputs) in enumerate(with_outputs(transforms, task.schema.width)):
            if has_resumed_rows and isinstance(transform, TextScore):
                transforms[index], values = transform.refitted(generator.text_context())
                table[:, outputs] = values.T.astype(np.float32)
    validation = dataset.validation
    if validation is not None:
        X_val = Pipeline(transforms, task.schema.width).with_text(dense(validation.X), validation.texts)
        validation = validation._replace(X=X_val)
    return dataset._replace(X=table, transforms=transforms, validation=validation)


def shares_rows(model: Model | None, table: Table) -> bool:
    """Whether the model reads text, and was fitted to some of these rows."""
    if model is None or not model.text_columns or model.info.fingerprint is None:
        return False
    return overlap(model.info.fingerprint, model.encode(table, checks_names=False)).share > 0
