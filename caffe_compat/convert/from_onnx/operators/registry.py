"""The operators that may be applied to what comes from a model's input."""

from collections.abc import Callable
from typing import Any, TypeVar

_Operator = TypeVar("_Operator", bound=Callable[..., Any])

# Each takes the node's inputs in order and its attributes by name, and `opset` or the number of
# `outputs` if it has such a parameter. Floats come as tensors, and integers as ints or lists.
# The node has passed ONNX's checks, and gives floats.
OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(*names: str) -> Callable[[_Operator], _Operator]:
    def register(function: _Operator) -> _Operator:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register
