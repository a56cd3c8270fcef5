"""A small convolution as Caffe does it: a matrix of its windows, times its weights.

oneDNN takes longer to lay out its weights and start than such a product takes.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ...layers.base import Layer
from ...layers.convolution import Convolution
from ...ops.convolution import Geometry, zero_padded
from ...proto.binary import Shape

# Multiply-adds. The bound is lower without gradients, since oneDNN then keeps its weights packed.
_MOST_TRAINED, _MOST_INFERRED = 2_500_000, 500_000


def suits_columns(layer: Layer, bottom: Shape) -> bool:
    """For a Convolution with two spatial axes, in the pass that is under way."""
    if not isinstance(layer, Convolution) or layer.transposed:
        return False
    is_dense = layer.geometry.group == 1 and max(layer.geometry.dilation) == 1
    most = _MOST_TRAINED if torch.is_grad_enabled() else _MOST_INFERRED
    return is_dense and layer.multiply_adds([], [top_shape(layer, bottom)]) <= most


def top_shape(layer: Convolution, bottom: Shape) -> Shape:
    """As `layer.top_shapes` gives it, but cheap enough for a net whose input size varies."""
    layer.check_bottom(bottom)
    stride, pad, dilation, *_ = layer.geometry
    axes = zip(bottom[2:], layer.kernel, stride, pad, dilation, strict=True)
    sides = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)
    return bottom[0], layer.blob_specs[0].shape[0], *sides


def convolve_columns(layer: Convolution, x: Tensor) -> Tensor:
    layer.check_bottom(x.shape)
    weight, bias, *_ = *layer.storage, None
    return Columns.apply(x, weight, bias, layer.geometry)


def _windows(x: Tensor, kernel: Shape, geometry: Geometry) -> tuple[Tensor, Shape]:
    """A row for each window, in the order of channels-last weights; and the rows' own axes."""
    (down, across), pad = geometry.stride, geometry.pad
    padded = zero_padded(x, pad) if any(pad) else x
    windows = padded.unfold(2, kernel[0], down).unfold(3, kernel[1], across).movedim(1, -1)
    places, rows = windows.shape[:3], math.prod(windows.shape[:3])
    if x.shape[1] == 1:  # copying is quick along a row of the image, not along one of a window
        return windows.movedim((0, 1, 2), (3, 4, 5)).reshape(-1, rows).T, places
    return windows.reshape(rows, -1), places


class Columns(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Tensor:
        windows, places = _windows(x, weight.shape[2:], geometry)
        matrix = weight.movedim(1, -1).flatten(1).T
        y = windows @ matrix if bias is None else torch.addmm(bias, windows, matrix)
        ctx.geometry = geometry
        ctx.save_for_backward(x, weight, windows)
        # Detached, since autograd would not let an activation overwrite a view.
        return y.view(*places, -1).movedim(-1, 1).detach()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, windows), (stride, pad, *_) = ctx.saved_tensors, ctx.geometry
        needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
        dx = dweight = None
        rows = dy.movedim(1, -1).reshape(len(windows), -1)
        if needs_x:
            window, wanted = (weight.shape[2:], stride, pad), (True, False, False)
            dx, *_ = torch.ops.aten._slow_conv2d_backward(dy, x, weight, *window, wanted)
        if needs_weight:
            dweight = (rows.T @ windows).view(weight.movedim(1, -1).shape).movedim(-1, 1)
        return dx, dweight, rows.sum(0) if needs_bias else None, None
