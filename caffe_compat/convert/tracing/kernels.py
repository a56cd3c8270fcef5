"""Convolutions, and the fixed linear maps that stand in for layers that Caffe lacks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...graph.exposed import resized
from ...proto.binary import Shape
from .builder import FIXED, Blob, Builder, briefly, require

LARGEST_MATRIX = 1 << 22


def per_axis(value: int | Sequence[int], axes: int) -> Shape:
    return (value,) * axes if isinstance(value, int) else (tuple(value) * axes)[:axes]


def convolution(
    net: Builder,
    kind: str,
    x: Blob,
    shape: Shape,
    weights: Sequence[Any],
    groups: int = 1,
    **geometry: Any,
) -> Blob:
    """`weights` are the kernel and any bias. `geometry` has the stride, pad and dilation."""
    weight, bias = weights
    require(len(x.shape) == len(weight.shape), "of anything but a batch")
    options: dict[str, Any] = {"num_output": shape[1], "weight_filler": {"type": "msra"}}
    for field, sizes in {"kernel_size": weight.shape[2:], **geometry}.items():
        sizes = per_axis(sizes, len(shape) - 2)
        if field == "kernel_size" or set(sizes) != {int(field != "pad")}:
            options[field] = briefly(sizes)
    if groups > 1:
        options["group"] = groups
    if bias is None:
        options["bias_term"] = False
    if len(shape) > 4:  # Caffe 1.0's msra aborts on five axes
        deviation = math.sqrt(2 / math.prod(weight.shape[1:]))
        options["weight_filler"] = {"type": "gaussian", "std": deviation}
    top = net.add(kind, x, shape=shape, convolution_param=options)
    net.hold(weight, bias)
    return top


def fixed(
    net: Builder, kind: str, x: Blob, shape: Shape, kernel: Tensor, groups: int = 1, **geometry: Any
) -> Blob:
    """A Convolution or Deconvolution that does not learn."""
    top = convolution(net, kind, x, shape, (kernel.contiguous(), None), groups, **geometry)
    top.layer.param.add(**FIXED)
    top.layer.convolution_param.ClearField("weight_filler")
    if kernel.min() == kernel.max():
        top.layer.convolution_param.weight_filler.value = kernel.max().item()
    return top


def identity(size: int) -> Tensor:
    require(size**2 <= LARGEST_MATRIX, f"along an axis of {size:,} cells")
    return torch.eye(size)


def by_matrix(net: Builder, x: Blob, axis: int, matrix: Tensor) -> Blob:
    """An InnerProduct that does not learn, over the axes from this one on."""
    shape = (*x.shape[:axis], len(matrix))
    options = {"num_output": len(matrix), "axis": axis, "bias_term": False}
    top = net.add("InnerProduct", x, shape=shape, param=[FIXED], inner_product_param=options)
    net.hold(matrix)
    return top


def along(net: Builder, x: Blob, axis: int, matrix: Tensor) -> Blob:
    """Multiply each line along this axis by a matrix of new by old cells."""
    require(matrix.numel() <= LARGEST_MATRIX, f"that needs more than {LARGEST_MATRIX:,} weights")
    shape = resized(x.shape, axis, len(matrix))
    if axis == len(shape) - 1:
        return by_matrix(net, x, axis, matrix)
    if (axis, len(shape)) != (1, 4):
        before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        x = net.reshape(x, (before, x.shape[axis], 1, after))
    top = fixed(net, "Convolution", x, resized(x.shape, 1, len(matrix)), matrix[..., None, None])
    return net.reshape(top, shape)
