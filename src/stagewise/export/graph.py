"""Writing an ONNX graph as expressions. A tensor is its name; any other operand becomes a constant."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stagewise.runtime.jit import Array
from stagewise.version import __version__

ML = "ai.onnx.ml"
_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid(ML, 5)]


def _type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, reserved: Sequence[str]) -> None:
        """The `reserved` names are the caller's, which no name of ours may take."""
        self._graph = onnx.GraphProto(name="stagewise")
        self._taken = set(reserved)
        self._numbers = itertools.count()

    def unused(self, name: str) -> str:
        while not name or name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, width: int, described: str = "") -> str:
        info = helper.make_tensor_value_info(name, _type_of(dtype), ["rows", width], described)
        self._graph.input.append(info)
        return name

    def output(self, name: str, tensor: str, dtype: Any, widths: Sequence[int]) -> None:
        name = self.unused(name)
        self._graph.node.append(helper.make_node("Identity", [tensor], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _type_of(dtype), ["rows", *widths]))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.several(operator, operands, 1, attributes)[0]

    def several(
        self, operator: str, operands: Sequence[Any], count: int, attributes: dict[str, Any]
    ) -> list[str]:
        """An operator's `count` outputs."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        outputs = [self.unused(f"{operator}_{next(self._numbers)}") for _ in range(count)]
        fields = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        self._graph.node.append(helper.make_node(operator, inputs, outputs, **fields))
        return outputs

    def constant(self, value: Any) -> str:
        name = self.unused(f"constant_{next(self._numbers)}")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, tensor: str, dtype: Any) -> str:
        return self("Cast", tensor, to=_type_of(dtype))

    def column(self, matrix: str, position: int) -> str:
        return self("Gather", matrix, [position], axis=1)

    def side_by_side(self, matrices: Sequence[str]) -> str:
        return matrices[0] if len(matrices) == 1 else self("Concat", *matrices, axis=1)

    def total(self, tensors: Sequence[str]) -> str:
        """Added in order."""
        return functools.reduce(functools.partial(self, "Add"), tensors)

    def filled(self, values: str, filler: float) -> str:
        """With `filler` for NaN."""
        return self("Where", self("IsNaN", values), float(filler), values)

    def index_in(self, keys: Array, tensor: str) -> str:
        """Each text's or integer's position among `keys`, or else the number of keys."""
        pairs = {"keys_strings" if keys.dtype == object else "keys_int64s": keys.tolist()}
        pairs["values_int64s"] = list(range(len(keys)))
        return self("LabelEncoder", tensor, domain=ML, default_int64=len(keys), **pairs)

    def count_below(self, rising: Array, values: str) -> str:
        """How many of `rising` are below each value, by bisection. None is below NaN."""
        steps = max(1, len(rising).bit_length())
        padded = np.full(2**steps, np.inf if rising.dtype.kind == "f" else np.iinfo(np.int64).max)
        padded[1 : len(rising) + 1] = rising
        table = self.constant(padded)
        count = self.constant(0)
        for step in reversed(range(steps)):
            tried = self("Add", count, 2**step)
            count = self("Where", self("Less", self("Gather", table, tried), values), tried, count)
        return count

    def finish(self) -> bytes:
        if self._graph.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF - 1000:
            raise ValueError("An ONNX file holds at most 2 GB. Fit fewer or smaller trees.")
        model = helper.make_model_gen_version(
            self._graph, opset_imports=_OPSETS, producer_name="stagewise", producer_version=__version__
        )
        return model.SerializeToString()
