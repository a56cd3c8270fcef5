"""Convolution and pooling of clips."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.convolution import Geometry, convolve_padding_apart
from ...ops.pooling import Windows
from ...ops.tensors import widen


class ClipConvolution(nn.Module):
    """A convolution whose bias has five axes, as C3D stores it."""

    def __init__(self, shape: Sequence[int], geometry: Geometry, bias: bool = True) -> None:
        super().__init__()
        self.geometry = geometry
        self.weight = nn.Parameter(torch.zeros(shape))
        outputs = shape[1] if geometry.transposed else shape[0]
        self.bias = nn.Parameter(torch.zeros(1, 1, 1, 1, outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.flatten()
        return convolve_padding_apart(x.to(self.weight.dtype), self.weight, bias, self.geometry)


def pool_clips(
    x: Tensor,
    method: str,
    kernel: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[int],
    keep_last: bool = False,
) -> Tensor:
    """Caffe's pooling on one to three axes. An empty kernel stands for the whole input.

    With `keep_last`, a last window that starts in the pad is kept, where Caffe drops it.
    """
    if not kernel:
        spatial = list(range(2, x.ndim))
        return x.amax(spatial, keepdim=True) if method == "MAX" else x.mean(spatial, keepdim=True)
    axes = []
    for size, k, s, p in zip(x.shape[2:], kernel, stride, pad, strict=True):
        number = (size + 2 * p - k + s - 1) // s + 1
        if p and not keep_last and (number - 1) * s >= size + p:
            number -= 1
        axes.append(Windows(size, k, s, p, number))
    margins = [side for axis in reversed(axes) for side in (axis.pad, max(axis.overhang, 0))]
    if any(margins):
        x = F.pad(x, margins, value=torch.finfo(x.dtype).min if method == "MAX" else 0)
    if method == "MAX":
        return getattr(F, f"max_pool{len(axes)}d")(x, kernel, stride)
    # On a CPU, torch cannot average three axes in 16 bits.
    means = getattr(F, f"avg_pool{len(axes)}d")(widen(x), kernel, stride)
    divisors = torch.ones((), device=x.device)
    for axis in axes:
        divisors = divisors[..., None] * axis.divisors(x.device)
    return means * (math.prod(kernel) / divisors)
