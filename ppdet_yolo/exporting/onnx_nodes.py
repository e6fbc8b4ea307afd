"""ONNX nodes, written as calls."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Nodes:
    """`g.Add(x, 1.0)` appends that node, and gives its output's name. Numbers become constants."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.names = (f"end_to_end.{number}" for number in itertools.count())

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return self.Constant(value=numpy_helper.from_array(array))

    def __getattr__(self, op: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int = 1, name: str = "", **attributes: Any) -> Any:
            given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            results = [name or next(self.names) for _ in range(outputs)]
            self.nodes.append(helper.make_node(op, given, results, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def floats(self, x: str) -> str:
        return self.Cast(x, to=TensorProto.FLOAT)
