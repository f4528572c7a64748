"""The words that matter in each column of text."""

from collections.abc import Iterator

import numpy as np

from stagewise.explain.columns import number_for_people
from stagewise.explain.explanation import Explanation
from stagewise.report.blocks import Table
from stagewise.report.scored_data import largest

_MAX_OUTPUTS = 3
_MAX_WORDS = 6  # in each direction
_PRIOR_ROWS = 5  # with no effect, so that a word seen once does not lead
_MAX_WORK = 2**26  # in characters read: a text is read again for each of its words
_ROW_COST = 200  # that of scoring a row at all, as a length of text


def word_tables(explanation: Explanation) -> Iterator[Table]:
    """The words with the largest mean effects, upwards and downwards."""
    if explanation.text_rows is None:
        return
    texts = explanation.text_rows.texts
    lengths = sum(np.array(list(map(len, cells)))[codes] for cells, codes in texts.values())
    sample = explanation[: max(1, np.searchsorted(np.cumsum(np.square(lengths + _ROW_COST)), _MAX_WORK))]
    words = sample.words()
    keys = [name for name in ("column", "output", "word") if name in words.column_names]
    totals = words.group_by(keys, use_threads=False).aggregate([("effect", "sum"), ("effect", "count")])
    entries = sorted(
        totals.to_pylist(), key=lambda entry: -entry["effect_sum"] / (entry["effect_count"] + _PRIOR_ROWS)
    )

    labels = list(map(str, sample.output_names or [""]))
    spreads = np.atleast_1d(np.abs(sample.values).sum(axis=(0, 1)))
    note = f"The mean fall in the score without the word, in those of {len(sample):,} rows that have it."
    for name in map(sample.schema.name_of, texts):
        for label in (labels[output] for output in sorted(largest(spreads, _MAX_OUTPUTS))):
            falling = [
                entry for entry in entries if (entry["column"], entry.get("output", "")) == (name, label)
            ]
            raising = [entry for entry in falling[:_MAX_WORDS] if entry["effect_sum"] > 0]
            lowering = [entry for entry in falling[-_MAX_WORDS:] if entry["effect_sum"] < 0]
            rows = [
                [
                    entry["word"],
                    f"{entry['effect_count']:,}",
                    number_for_people(entry["effect_sum"] / entry["effect_count"]),
                ]
                for entry in raising + lowering
            ]
            if rows:
                yield Table(
                    f"Words in {name}" + f": {label}" * bool(label), note, ["word", "rows", "effect"], rows
                )
