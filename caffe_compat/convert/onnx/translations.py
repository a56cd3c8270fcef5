"""torch's operations that its exporter lacks, or writes in a form that a runtime fails on."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset18

op: Any = opset18  # the oldest that torch writes, and so the most widely read
OPSET: int = op.version


def _stable_sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    return op.TopK(x, op.Gather(op.Shape(x), [dim]), axis=dim, largest=descending)


def _log_sigmoid(x: Any) -> Any:
    """Without overflow."""
    return op.Neg(op.Add(op.Relu(op.Neg(x)), op.Softplus(op.Neg(op.Abs(x)))))


def _addcmul(x: Any, a: Any, b: Any, value: float = 1.0) -> Any:
    """Without a pass that multiplies by 1."""
    return op.Add(op.Mul(a if value == 1 else op.Mul(a, value), b), x)


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.sort.stable: _stable_sort,
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
    torch.ops.aten.addcmul.default: _addcmul,
}
