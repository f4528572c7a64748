"""TF-IDF (Spärck Jones, 1972) of words, pairs of words and character n-grams.

An n-gram is known by a hash (Weinberger et al., 2009), and counts once in a text. The words and the character
n-grams are each scaled to the same length. Characters are classed by fixed ranges, and not by Python's
Unicode tables, so that a saved model reads a text in the same way on every version.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from stagewise.data.texts import MAX_CHARACTERS
from stagewise.runtime.jit import Array, inline, kernel, span
from stagewise.runtime.simd import count_bits

HASH_BITS = 22  # the lowest is 1 for a character n-gram
_SHORTEST_NGRAM = 2
_LONGEST_NGRAM = 4
_CHARACTERS_FOR_NGRAMS = 400  # only the first give character n-grams; a long text has words enough
_NGRAMS_PER_CHARACTER = 2 + _LONGEST_NGRAM - _SHORTEST_NGRAM + 1
_CHARACTERS_AT_ONCE = 2**18
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SPACE = ord(" ")
_END = ord("\n")


class SparseRows(NamedTuple):
    """A matrix of [text, n-gram], in compressed rows."""

    starts: Array
    ngrams: Array
    values: Array


class Vocabulary:
    """The n-grams that a model knows, as a bitset. A hash's position is the number of bits before its own."""

    def __init__(self, hashes: Array, idf: Array) -> None:
        """`hashes` are rising."""
        self.hashes = hashes
        self.idf = idf
        is_known = np.zeros(2**HASH_BITS, bool)
        is_known[hashes] = True
        bits = np.packbits(is_known, bitorder="little").view(np.int64)
        counts_before = hashes.searchsorted(np.arange(0, 2**HASH_BITS, 64)).astype(np.int32)
        self._arrays = (bits, counts_before, idf.astype(np.float32))

    @classmethod
    def learn(cls, texts: Sequence[str], row_counts: Array, max_size: int) -> Self:
        """The commonest n-grams, of those that several rows have."""
        frequencies = np.zeros(2**HASH_BITS, np.int32)
        for first, characters in _chunks(texts):
            _count_rows(characters, row_counts[first:], _scratch(characters), frequencies)
        hashes = np.flatnonzero(frequencies > 1)
        hashes = np.sort(hashes[np.argsort(-frequencies[hashes], kind="stable")[:max_size]])
        idf = 1 + np.log((1 + row_counts.sum()) / (1 + frequencies[hashes]))
        return cls(hashes, idf.astype(np.float16))

    def matrix(self, texts: Sequence[str]) -> SparseRows:
        """The TF-IDF of normalized texts."""
        starts = np.zeros(len(texts) + 1, np.int64)
        ngrams = []
        values = []
        for first, characters in _chunks(texts):
            room = _NGRAMS_PER_CHARACTER * len(characters)
            part = SparseRows(starts[first:], np.empty(room, np.int32), np.empty(room, np.float32))
            size = _fill_rows(characters, *self._arrays, _scratch(characters), *part)
            ngrams.append(part.ngrams[:size].copy())
            values.append(part.values[:size].copy())
        return SparseRows(starts, np.concatenate(ngrams).view(np.uint32), np.concatenate(values))

    def products(self, texts: Sequence[str], weights: Array) -> Array:
        """[text, output]: that matrix times [n-gram, output] weights; and last, the number of words."""
        products = np.zeros((len(texts), weights.shape[1] + 1))
        for first, characters in _chunks(texts):
            _multiply(characters, *self._arrays, _scratch(characters), weights, products[first:])
        return products


def _chunks(texts: Sequence[str]) -> Iterator[tuple[int, Array]]:
    """The position of a text, and the code points of it and the next few, each on a line between spaces."""
    first = size = 0
    for stop, text in enumerate(texts, 1):
        size += len(text) + 3
        if size >= _CHARACTERS_AT_ONCE or stop == len(texts):
            lines = " " + " \n ".join(texts[first:stop]) + " \n"
            yield first, np.frombuffer(lines.encode("utf-32-le", "surrogatepass"), np.uint32)
            first = stop
            size = 0


def _scratch(characters: Array) -> Array:
    """For one text: its hashes, and a hash table of those."""
    return np.empty((2, 4 * _NGRAMS_PER_CHARACTER * min(len(characters), MAX_CHARACTERS + 3)), np.int32)


@inline
def _is_letter(character: int) -> bool:
    """Or a digit. Any other character is a word by itself: a mark, an emoji, or Chinese or Japanese."""
    if character < 0x80:
        return ord("a") <= character <= ord("z") or ord("0") <= character <= ord("9")
    return 0xC0 <= character < 0x2000 or 0xAC00 <= character < 0xD7B0  # alphabets, and Korean


@inline
def _mixed(state: int, more: int) -> int:
    product = (np.uint64(state) + np.uint64(more) + np.uint64(1)) * _MULTIPLIER
    return np.int64(product ^ (product >> np.uint64(32)))  # type: ignore[return-value]


@inline
def _finished(state: int, is_of_characters: int) -> int:
    top = (np.uint64(state) * _MULTIPLIER) >> np.uint64(65 - HASH_BITS)
    return 2 * np.int64(top) + is_of_characters  # type: ignore[return-value]


@inline
def _hash_words(text: Array, hashes: Array) -> int:
    """Each word, and then the pair that it ends. Returns the number of words."""
    count = word = previous = 0
    for position in range(len(text) - 1):
        character = text[position]
        if character == _SPACE:
            continue
        word = _mixed(word, character)
        if not (_is_letter(character) and _is_letter(text[position + 1])):
            hashes[2 * count] = _finished(word, 0)
            hashes[2 * count + 1] = _finished(_mixed(_mixed(previous, 0), word), 0)
            count += 1
            previous = word
            word = 0
    return count


@inline
def _hash_character_ngrams(text: Array, hashes: Array) -> int:
    """Returns the number of character n-grams."""
    count = 0
    for first in range(len(text)):
        state = 0
        for length in range(1, min(_LONGEST_NGRAM, len(text) - first) + 1):
            state = _mixed(state, text[first + length - 1])
            if length >= _SHORTEST_NGRAM:
                hashes[count] = _finished(state, 1)
                count += 1
    return count


@inline
def _drop_repeats(hashes: Array, table: Array) -> int:
    """Move the distinct hashes to the front, and return their number."""
    size = 1
    while size < 2 * len(hashes):
        size *= 2
    for slot in span(0, size):
        table[slot] = -1
    count = 0
    for index in span(0, len(hashes)):
        value = hashes[index]
        place = (value >> 1) & (size - 1)
        while table[place] >= 0 and table[place] != value:
            place = (place + 1) & (size - 1)
        hashes[count] = value
        count += table[place] < 0
        table[place] = value
    return count


@inline
def _hash_text(characters: Array, first: int, scratch: Array) -> tuple[int, int, int]:
    """Put the distinct hashes of the text at `first` in `scratch[0]`.

    Returns their number, the number of words, and where the next text begins.
    """
    stop = first
    while characters[stop] != _END:
        stop += 1
    text = characters[first:stop]
    hashes = scratch[0]
    words = _hash_words(text, hashes)
    character_ngrams = _hash_character_ngrams(text[:_CHARACTERS_FOR_NGRAMS], hashes[2 * words :])
    return _drop_repeats(hashes[: 2 * words + character_ngrams], scratch[1]), words, stop + 1


@kernel
def _count_rows(characters: Array, row_counts: Array, scratch: Array, frequencies: Array) -> None:
    first = text = 0
    while first < len(characters):
        count, _, first = _hash_text(characters, first, scratch)
        for index in span(0, count):
            frequencies[scratch[0, index]] += row_counts[text]
        text += 1


@inline
def _weigh(hashes: Array, bits: Array, counts_before: Array, idf: Array, ngrams: Array, values: Array) -> int:
    """The TF-IDF of one text's known n-grams. Returns their number. `ngrams` may be `hashes` itself."""
    size = word_entries = 0
    word_squares = character_squares = 0.0
    for index in span(0, len(hashes)):
        value = np.int64(hashes[index])
        word = bits[value >> 6]
        if not (word >> (value & 63)) & 1:
            continue
        ngrams[size] = counts_before[value >> 6] + count_bits(word & ((1 << (value & 63)) - 1))
        values[size] = idf[ngrams[size]]
        square = values[size] * values[size]
        size += 1
        if value & 1:
            character_squares += square
        else:
            word_squares += square
            word_entries = size
    word_factor = 1 / np.sqrt(2 * word_squares)
    character_factor = 1 / np.sqrt(2 * character_squares)
    for entry in range(size):
        values[entry] *= word_factor if entry < word_entries else character_factor
    return size


@kernel
def _fill_rows(
    characters: Array,
    bits: Array,
    counts_before: Array,
    idf: Array,
    scratch: Array,
    starts: Array,
    ngrams: Array,
    values: Array,
) -> int:
    """Returns the number of entries. `starts` goes on from its first value."""
    first = text = size = 0
    while first < len(characters):
        count, _, first = _hash_text(characters, first, scratch)
        size += _weigh(scratch[0, :count], bits, counts_before, idf, ngrams[size:], values[size:])
        text += 1
        starts[text] = starts[0] + size
    return size


@kernel
def _multiply(
    characters: Array,
    bits: Array,
    counts_before: Array,
    idf: Array,
    scratch: Array,
    weights: Array,
    out: Array,
) -> None:
    ngrams = scratch[0]
    values = scratch[1].view(np.float32)
    first = text = 0
    while first < len(characters):
        totals = out[text]
        count, totals[-1], first = _hash_text(characters, first, scratch)
        for entry in span(0, _weigh(ngrams[:count], bits, counts_before, idf, ngrams, values)):
            row = weights[np.uint32(ngrams[entry])]
            for output in span(0, len(row)):
                totals[output] += values[entry] * row[output]
        text += 1
