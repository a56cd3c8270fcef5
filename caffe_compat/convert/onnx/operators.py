"""The layers that ONNX has an operator for, and that tracing would take apart or tie to a size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...graph.affine import take_norm_and_scale
from ...graph.graph import Node, Operation
from ...graph.matching import Run, replace_runs
from ...graph.net import Net
from ...layers.base import Layer
from ...layers.inner_product import InnerProduct
from ...layers.normalization import LRN, BatchNorm
from ...layers.pooling import Pooling
from ...layers.shaping import Flatten
from ...proto.forks import import_from_forks
from ...proto.schema import enum_name

# A fork's `onnx` module adds these: from a layer and its bottoms' shapes, what to trace for it.
OPERATIONS: dict[type[Layer], Callable[..., Callable[..., Any]]] = {}


def onnx_steps(net: Net) -> list[Node]:
    """The nodes to trace, which are all but the Inputs."""
    import_from_forks("onnx")
    graph = replace_runs(net, _operation, _keeps_names, apart=True)
    return [replace(node, stops=()) for node in graph.nodes if node.type != "Input"]


def _keeps_names(last: Node | None, node: Node) -> bool:
    """Only a layer that works in place joins the one before it, so that no named blob is lost."""
    return last is None or node.definition.param.top == node.definition.param.bottom


def _operation(run: Run) -> Operation | None:
    layer = run.start.layer
    if isinstance(layer, BatchNorm) and layer.use_global_stats:
        _, scale = take_norm_and_scale(run)
        return _batch_normalization(layer, *(scale.blobs if scale else layer.blobs[3:]))
    if isinstance(layer, LRN) and _suits_lrn(layer):
        return partial(_lrn, layer)
    if isinstance(layer, Pooling) and _suits_pool(layer):
        return partial(_pool, layer)
    if _flattens_items(layer):
        return partial(_on_rows, layer)
    make = next((f for kind, f in OPERATIONS.items() if isinstance(layer, kind)), None)
    return make(layer, *(run.graph.shapes[value] for value in run.start.bottoms)) if make else None


def operator(
    name: str, x: Tensor, *more: Tensor, shape: Sequence[int] | None = None, **attributes: Any
) -> Tensor:
    return torch.onnx.ops.symbolic(
        name, (x, *more), attributes, dtype=x.dtype, shape=shape or x.shape
    )


def _batch_normalization(
    layer: BatchNorm, scale: Tensor | None = None, bias: Tensor | None = None
) -> Callable[[Tensor], Tensor]:
    mean, variance = layer.stored_statistics()
    scale = torch.ones_like(mean) if scale is None else scale
    bias = torch.zeros_like(mean) if bias is None else bias
    return lambda x: operator(
        "BatchNormalization", x, scale, bias, mean, variance, epsilon=layer.eps
    )


def _suits_lrn(layer: LRN) -> bool:
    options = layer.param.lrn_param
    across = enum_name(options, "norm_region") == "ACROSS_CHANNELS"
    return across and options.alpha > 0 and options.beta > 0  # ONNX Runtime takes no others


def _lrn(layer: LRN, x: Tensor) -> Tensor:
    options = layer.param.lrn_param
    return operator(
        "LRN", x, size=options.local_size, alpha=options.alpha, beta=options.beta, bias=options.k
    )


def _suits_pool(layer: Pooling) -> bool:
    if layer.method == "AVE":  # ONNX cannot average a window that holds no cell
        return not layer.may_miss_bottom
    return layer.method == "MAX" and not layer.with_mask


def _pool(layer: Pooling, x: Tensor) -> Tensor:
    """Runtimes disagree on ceil_mode. A longer pad at the end rounds up too, at any size."""
    kind = {"MAX": "MaxPool", "AVE": "AveragePool"}[layer.method]
    if layer.kernel is None:
        return operator(f"Global{kind}", x, shape=(*x.shape[:2], 1, 1))
    kernels, strides, pads = layer.kernel, layer.stride, layer.pad
    ends = [pad + (stride - 1) * layer.ceil for pad, stride in zip(pads, strides, strict=True)]
    if not layer.may_miss_bottom:
        ends = [min(end, kernel - 1) for end, kernel in zip(ends, kernels, strict=True)]
    counts = [
        (size + pad + end - kernel) // stride + 1
        for size, pad, end, kernel, stride in zip(
            x.shape[2:], pads, ends, kernels, strides, strict=True
        )
    ]
    pool = partial(
        operator, kind, shape=(*x.shape[:2], *counts), kernel_shape=kernels, strides=strides
    )
    if layer.may_miss_bottom:
        return pool(F.pad(x, (0, ends[1], 0, ends[0]), value=torch.finfo(x.dtype).min))
    if kind == "MaxPool" or not any(pads):
        return pool(x, pads=[*pads, *ends])
    if tuple(ends) == pads:
        return pool(x, pads=[*pads, *ends], count_include_pad=1)
    # An average counts the declared pad, but not the overhang beyond it.
    overhangs = [end - pad for end, pad in zip(ends, pads, strict=True)]
    return pool(F.pad(x, (pads[1], pads[1], pads[0], pads[0])), pads=[0, 0, *overhangs])


def _flattens_items(layer: Layer) -> bool:
    if isinstance(layer, Flatten):
        return (layer.param.flatten_param.axis, layer.param.flatten_param.end_axis) == (1, -1)
    return isinstance(layer, InnerProduct) and layer.first_axis == 1


def _on_rows(layer: Layer, x: Tensor) -> Tensor:
    rows = (x.shape[0], math.prod(x.shape[1:]))
    return layer(x if x.ndim == 2 else operator("Flatten", x, shape=rows))
