"""Columns of free text or dirty strings: which they are, and their cells as text features read them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from stagewise.data.cells import MISSING_TEXTS
from stagewise.data.column import Column
from stagewise.runtime.jit import Array
from stagewise.runtime.shards import gathered, summed

MAX_CHARACTERS = 10_000  # of a cell; the rest is not read
_MIN_DISTINCT = 20
ENOUGH_ROWS_PER_LEVEL = 20  # to learn each level by itself
_MIN_RARE_SHARE = 0.02
_SAMPLE_SIZE = 500
_CELLS_PER_PATTERN = 20
_DIGITS = re.compile(r"\d+")
_HEXADECIMAL = re.compile(r"[\da-f-]{8,}", re.IGNORECASE)


class Texts(NamedTuple):
    """One column. Each distinct cell is held, and read, once."""

    cells: Sequence[str]  # a missing one is empty
    codes: Array  # each row's position among them; they may be `Sharded`

    @classmethod
    def of(cls, column: Column) -> Self:
        cells, codes = column.levels()
        if "" in cells:  # it counts as missing
            codes = np.where(codes == cells.index(""), -1, codes)
        texts = cls(["", *cells], codes + 1)
        return texts.take(slice(None))  # drops the cells that no row has

    def take(self, rows: Array | slice) -> Self:
        used, codes = np.unique(gathered(self.codes[rows]), return_inverse=True)
        return type(self)([self.cells[code] for code in used.tolist()], codes)

    def in_order(self) -> Self:
        """With the cells sorted, so that their order does not depend on how the table was stored."""
        order = sorted(range(len(self.cells)), key=self.cells.__getitem__)
        return type(self)([self.cells[code] for code in order], np.argsort(order)[self.codes])

    def row_counts(self) -> Array:
        """For each cell; 0 for a missing one."""
        return summed(np.bincount, self.codes, None, len(self.cells)) * np.array(list(map(bool, self.cells)))

    def differ_only_in_digits(self) -> bool:
        """As ids and hashes do. Those often follow the order of the file, which may follow the target, and
        validation on the same file would not show the harm."""
        sample = self._sample()
        patterns = {_DIGITS.sub("0", _HEXADECIMAL.sub("0", cell[:MAX_CHARACTERS])) for cell in sample}
        return _CELLS_PER_PATTERN * len(patterns) <= len(sample)

    def are_sentences(self) -> bool:
        """Most cells have three words, or are in a script that may have no spaces."""
        sample = self._sample()
        return 2 * sum(cell.count(" ") >= 2 or not cell.isascii() for cell in sample) > len(sample)

    def _sample(self) -> list[str]:
        return list(filter(None, self.cells[:: max(1, len(self.cells) // _SAMPLE_SIZE)]))


def has_rare_levels(row_counts: Array, n_rows: int) -> bool:
    """Whether a column has anything to learn that a category could not."""
    rare_rows = row_counts[row_counts < ENOUGH_ROWS_PER_LEVEL].sum()
    return bool(np.count_nonzero(row_counts) >= _MIN_DISTINCT and rare_rows >= _MIN_RARE_SHARE * n_rows)


def normalized(cell: str) -> str:
    """In lower case, with one form of each letter and single spaces."""
    if cell.strip() in MISSING_TEXTS:
        return ""
    folded = unicodedata.normalize("NFKC", cell.lstrip()[:MAX_CHARACTERS]).casefold()
    return " ".join(folded.split())[:MAX_CHARACTERS]
