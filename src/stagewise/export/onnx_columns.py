"""The graph's inputs, and the schema's encodings of them."""

from fractions import Fraction
from typing import Any

import numpy as np

from stagewise.data.cells import EXACT_IN_DOUBLE
from stagewise.data.encodings import NUMBER, Categories, Coded, Encoding, Ordered
from stagewise.data.numerals import number_text
from stagewise.data.schema import NEAR_ZERO, Schema
from stagewise.export.graph import Graph

_INT64 = np.iinfo(np.int64)  # its least value is a gap, as it is in NumPy's dates
_TYPES = (np.float64, np.int64, object)  # each can spell what those before it are needed for
_UNITS = {"boolean": "0 or 1", "date": "{} since 1970 in UTC", "duration": "{}"}


class Inputs:
    def __init__(self, graph: Graph, schema: Schema) -> None:
        self._graph, self._schema = graph, schema
        self.numbers = None  # the one input, if it has a double for each column
        if schema.names is None:
            own = [each for each in schema.encodings.values() if not isinstance(each, Coded)]
            self._matrix_type = max(map(_input_type, [NUMBER, *own]), key=_TYPES.index)
            self._names = [graph.input(graph.unused("X"), self._matrix_type, schema.width)]
            if self._matrix_type is np.float64 and not schema.habits.zero_is_gap:
                self.numbers = self._names[0]
            return
        self._names = []
        for position, name in enumerate(schema.names):
            dtype = _input_type(encoding := schema.encodings.get(position, NUMBER))
            unit = _UNITS.get(getattr(encoding, "source", encoding.kind), "")
            unit = unit.format("nanoseconds" if _has_steps(encoding) else "seconds")
            self._names.append(graph.input(name or graph.unused(name), dtype, 1, unit))

    def encoded(self, position: int) -> str:
        """[row, 1] doubles, with NaN for a gap."""
        op, schema = self._graph, self._schema
        dtype = _input_type(encoding := schema.encodings.get(position, NUMBER))
        if schema.names is None:
            cells = op.column(self._names[0], position)
            cells = (
                cells if dtype is self._matrix_type or isinstance(encoding, Coded) else op.cast(cells, dtype)
            )
        else:
            cells = self._names[position]
        if isinstance(encoding, Categories):
            if isinstance(encoding, Coded) and not (encoding.is_named and schema.names):
                return self._by_code(cells, encoding)
            return self._by_level(cells, encoding, position)
        if isinstance(encoding, Ordered) and encoding.steps:
            ticks = 1 if encoding.kind == "number" else 10**9
            steps = [(Fraction(value) + Fraction(rest)) * ticks for value, rest in encoding.steps]
            ranks = op.count_below(self._integers(list(map(round, steps)), position), cells)
            return op("Where", op("Equal", cells, _INT64.min), np.nan, op.cast(ranks, np.float64))
        if schema.habits.zero_is_gap:
            return op("Where", op("LessOrEqual", op("Abs", cells), NEAR_ZERO), np.nan, cells)
        return cells if isinstance(encoding, Ordered) else op("Mul", cells, np.nan)

    def _by_code(self, cells: str, encoding: Coded) -> str:
        op = self._graph
        codes = op("Where", op("Less", cells, 0.0), op("Ceil", cells), op("Floor", cells))
        positions = self._looked_up(codes, dict(zip(encoding.codes, range(len(encoding.codes)), strict=True)))
        return op("Where", op("IsNaN", cells), np.nan, op.filled(positions, len(encoding.codes)))

    def _by_level(self, cells: str, encoding: Categories, position: int) -> str:
        op, dtype = self._graph, _input_type(encoding)
        levels = encoding.levels[:-1] if isinstance(encoding, Coded) else encoding.levels
        if dtype is np.float64:  # a level's text stands for a double, and may for a float32 too
            with np.errstate(over="ignore"):
                spelt = [
                    (float(width(text)), at)
                    for at, text in enumerate(levels)
                    for width in (float, np.float32)
                ]
            return self._looked_up(
                cells, {value: at for value, at in spelt if number_text(value) == levels[at]}
            )
        if not levels:
            return op("Expand", np.nan, op("Shape", cells))
        keys = (
            np.array(levels, object) if dtype is object else self._integers(list(map(int, levels)), position)
        )
        found = op.mapped(cells, keys, np.arange(len(keys)), len(keys))
        return op("Gather", np.append(np.arange(len(keys)), np.nan), found)

    def _looked_up(self, values: str, positions: dict[Any, int]) -> str:
        """NaN for a value that is not a key."""
        op, keys = self._graph, np.array(sorted(positions), float)
        places = op.count_below(keys, values)
        is_known = op("Equal", op("Gather", np.append(keys, np.nan), places), values)
        found = op("Gather", np.array([*(positions[key] for key in keys), np.nan]), places)
        return op("Where", is_known, found, np.nan)

    def _integers(self, values: list[int], position: int) -> Any:
        if not all(_INT64.min < value <= _INT64.max for value in values):
            name = repr(self._schema.names[position]) if self._schema.names else position
            raise ValueError(
                f"Column {name} has values that neither a double nor an int64 holds exactly, so an ONNX "
                "graph cannot tell them apart. Convert it to floats or text, and fit again."
            )
        return np.array(values, np.int64)


def _has_steps(encoding: Encoding) -> bool:
    return isinstance(encoding, Ordered) and bool(encoding.steps)


def _input_type(encoding: Encoding) -> Any:
    if not isinstance(encoding, Categories):
        return np.int64 if _has_steps(encoding) else np.float64
    if encoding.source == "text":
        return object
    levels = encoding.levels[:-1] if isinstance(encoding, Coded) else encoding.levels
    is_whole = all(level.removeprefix("-").isdecimal() for level in levels)
    return np.int64 if is_whole and any(abs(int(level)) > EXACT_IN_DOUBLE for level in levels) else np.float64
