"""The words that moved a prediction: how far the raw score changes when each is taken out of its text."""

import collections
import re
import string
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from stagewise.data.encodings import Categories
from stagewise.data.texts import Texts, normalized
from stagewise.model.model import Model
from stagewise.runtime.jit import Array

_UNSPACED = "\u2e80-\u9fff"  # Chinese and Japanese, where each pair of characters stands for a word
_WORD = re.compile(
    rf"""
    (?=( [{_UNSPACED}]{{2}} | (?<![{_UNSPACED}])[{_UNSPACED}] ))  # pairs, which overlap; or one by itself
    | ( [^\s{_UNSPACED}{re.escape(string.punctuation)}]+ (?:['.,]\w+)* | [!?] )  # such as don't, or 1.5
    """,
    re.VERBOSE,
)


class TextRows(NamedTuple):
    """What an explanation keeps of its rows, to work out their words' effects when asked."""

    model: Model
    encoded: Array
    texts: Mapping[int, Texts]  # by column
    factors: Array  # [model's output, explanation's output]

    def take(self, rows: Array) -> Self:
        texts = {position: column.take(rows) for position, column in self.texts.items()}
        return self._replace(encoded=self.encoded[rows], texts=texts)

    def cells(self, position: int) -> Array:
        """As they were given, with None where missing."""
        cells, codes = self.texts[position]
        return np.array([cell or None for cell in cells], object)[codes]

    def word_effects(self, row: int, position: int) -> tuple[list[str], Array]:
        """A cell's distinct words, and [word, output]: the score with each, less the score without it."""
        cells, codes = self.texts[position]
        text = normalized(cells[codes[row]])
        spans = collections.defaultdict(list)
        for match in _WORD.finditer(text):
            group = match.lastindex or 0
            spans[match[group]].append(match.span(group))
        variants = [text, *(_without(text, word_spans) for word_spans in spans.values())]
        copies = self.take(np.full(len(variants), row))
        texts = {**copies.texts, position: Texts(variants, np.arange(len(variants)))}
        categories = self.model.schema.encodings[position]
        if isinstance(categories, Categories):  # a cell that loses a word is another category, or none
            copies.encoded[1:, position] = [categories.find(normalized(cell)) for cell in variants[1:]]
        scores = self.model.score_encoded(self.model.with_text(copies.encoded, texts), 1)
        return list(spans), (scores[0] - scores[1:]) @ self.factors


def word_table(text_rows: TextRows | None, output_names: list[Any] | None) -> Any:
    entries = []
    for row in range(len(text_rows.encoded) if text_rows else 0):
        assert text_rows is not None
        for position in text_rows.texts:
            name = text_rows.model.schema.name_of(position)
            words, effects = text_rows.word_effects(row, position)
            for output, label in enumerate(output_names or [None]):
                for index in np.argsort(-np.abs(effects[:, output]), kind="stable"):
                    entry = {"row": row, "column": name, "output": str(label), "word": words[index]}
                    entries.append(entry | {"effect": effects[index, output]})
    fields = {"row": pa.int64(), "column": pa.string(), "output": pa.string(), "word": pa.string()}
    table = pa.Table.from_pylist(entries, pa.schema(fields | {"effect": pa.float64()}))
    return table if output_names else table.drop_columns("output")


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    starts = [0, *(stop for _, stop in spans)]
    stops = [*(start for start, _ in spans), len(text)]
    return " ".join(text[start:stop] for start, stop in zip(starts, stops, strict=True))
