"""torch's operations that its exporter lacks, or writes in a form that a runtime fails on."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import torch
from onnxscript import opset18 as op

OPSET = op.version  # the oldest that torch writes, and so the most widely read


def _stable_sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    return op.TopK(x, op.Gather(op.Shape(x), [dim]), axis=dim, largest=descending)


def _split(x: Any, split_sizes: Any, dim: int = 0) -> Any:
    """Without ONNX's sequences, which OpenCV lacks."""
    ends = accumulate((op.Reshape(size, [1]) for size in (0, *split_sizes)), op.Add)
    return [op.Slice(x, start, end, [dim]) for start, end in pairwise(ends)]


def _log_sigmoid(x: Any) -> Any:
    """Without overflow."""
    return op.Neg(op.Add(op.Relu(op.Neg(x)), op.Softplus(op.Neg(op.Abs(x)))))


def _addcmul(x: Any, a: Any, b: Any, value: float = 1.0) -> Any:
    """Without a pass that multiplies by 1."""
    return op.Add(op.Mul(a if value == 1 else op.Mul(a, value), b), x)


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.sort.stable: _stable_sort,
    torch.ops.aten.split_with_sizes.default: _split,
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
    torch.ops.aten.addcmul.default: _addcmul,
}
