"""LIBSVM's sparse lines, through scikit-learn."""

import dataclasses
import io
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import scipy.sparse

from stagewise.files.reading import DataFile, Reading
from stagewise.files.records import in_batches
from stagewise.files.source import read_lines

LABEL = "label"
_CELLS_PER_LINE = 64
_LAST_INDEX = 2**25
_MAX_DENSE_CELLS = 2**28
_MAX_DENSE_COLUMNS = 2**17


def read_libsvm(text: TextIO, reading: Reading, cells: int | None) -> Iterator[DataFile]:
    from sklearn.datasets import load_svmlight_file  # a second that other formats need not wait

    lines = (line for line in read_lines(text, reading) if line.partition("#")[0].strip())
    for before, batch in in_batches(lines, cells and 1 + cells // _CELLS_PER_LINE):
        try:
            matrix, labels, queries = load_svmlight_file(
                io.BytesIO("".join(batch).encode()), zero_based=True, query_id=True
            )
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{reading.name} is not a readable LIBSVM file: {error}") from error
        if len(queries) not in (0, len(labels)):
            raise ValueError(f"Only some lines of {reading.name} have a qid. Give one to all or to none.")
        columns = {LABEL: pa.array(labels)} | ({"qid": pa.array(queries)} if len(queries) else {})
        yield DataFile(reading, columns, len(labels), False, before, scipy.sparse.csr_array(matrix))


def sparse_features(file: DataFile, width: int | None = None) -> Any:
    """The matrix from its first index on: whole, or as wide as a model. An absent entry stays absent."""
    reading = file.reading
    first = _first_index(file, width)
    if first and (file.matrix.indices == 0).any():
        raise ValueError(f"{file.path} has the index 0, but is to count from 1. Pass --first-index 0.")
    if width is None and file.matrix.shape[1] > _LAST_INDEX:
        raise ValueError(f"{file.path} has indices above {_LAST_INDEX:,}. Number its columns consecutively.")
    matrix = file.matrix[:, first:]
    if width is not None:
        if matrix.shape[1] > width:
            reading.warn("width", f"Left out indices above {width + first - 1}, which the model lacks.")
        matrix.resize((file.rows, width))
    return matrix


def _first_index(file: DataFile, width: int | None) -> int:
    reading = file.reading
    indices = file.matrix.indices
    first = reading.options.first_index
    if first is None:
        first = reading.found.get("first_index", reading.in_training.get("first_index"))
    if first is None and (indices == 0).any():
        first = 0
    if first is None and width is not None and not (indices == width).any():
        raise ValueError(
            f"Nothing shows whether index 0 or 1 of {file.path} is the model's first column. Pass "
            "--first-index 1 as LIBSVM and scikit-learn count, or --first-index 0 as XGBoost does."
        )
    reading.found["first_index"] = 1 if first is None else first
    return reading.found["first_index"]


def with_dense_features(file: DataFile, names: Sequence[str] | None = None) -> DataFile:
    """With a column for each index, or for each of these names, and 0 for an absent entry."""
    if file.matrix is None:
        return file
    if names is None:
        wanted: Sequence[int] = range(_first_index(file, None), file.matrix.shape[1])
    else:
        wanted = [int(name) for name in names if name.isdecimal()]
    if len(wanted) * file.rows > _MAX_DENSE_CELLS or len(wanted) > _MAX_DENSE_COLUMNS:
        raise ValueError(
            f"{file.path} has {file.rows:,} rows and {len(wanted):,} indices: too many for a dense table. "
            "Read it with sklearn.datasets.load_svmlight_file; `fit` takes the sparse matrix."
        )
    matrix = file.matrix.copy()
    matrix.resize((file.rows, max(wanted, default=0) + 1))
    dense = matrix[:, np.array(wanted, np.intp)].toarray(order="F")
    features = {str(index): pa.array(column) for index, column in zip(wanted, dense.T, strict=True)}
    return dataclasses.replace(file, columns=file.columns | features, matrix=None)
