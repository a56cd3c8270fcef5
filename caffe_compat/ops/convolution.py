"""Convolution over any number of spatial axes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Geometry(NamedTuple):
    """The arguments of torch.convolution that follow the bias."""

    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool
    output_pad: tuple[int, ...]
    group: int


class ConvNd(nn.Module):
    """A convolution with weights of this shape. The axes before `axis` are all batch axes."""

    def __init__(
        self, shape: Sequence[int], geometry: Geometry, axis: int = 1, bias: bool = True
    ) -> None:
        super().__init__()
        self.geometry, self.axis = geometry, axis
        self.weight = nn.Parameter(torch.zeros(shape))
        outputs = shape[1] * geometry.group if geometry.transposed else shape[0]
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        items = x.reshape(-1, *x.shape[self.axis :]).to(self.weight.dtype)
        y = convolve_padding_apart(items, self.weight, self.bias, self.geometry)
        return y.reshape(*x.shape[: self.axis], *y.shape[1:])


def zero_padded(x: Tensor, pads: Sequence[int]) -> Tensor:
    return F.pad(x, [side for pad in reversed(pads) for side in (pad, pad)])


def convolve_padding_apart(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
) -> Tensor:
    """Given a stride and a wide pad, oneDNN can crash or get the weights' gradient wrong."""
    pads, unpadded = geometry.pad, geometry._replace(pad=(0,) * len(geometry.pad))
    if not geometry.transposed:
        return convolve(zero_padded(x, pads), weight, bias, unpadded)
    return zero_padded(convolve(x, weight, bias, unpadded), [-pad for pad in pads])


def im2col(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    """F.unfold for any number of spatial axes, which it keeps apart."""
    first, end = x.ndim - len(kernel), x.ndim
    x = zero_padded(x, pad)
    for axis, k, s, d in zip(range(first, end), kernel, stride, dilation, strict=True):
        x = x.unfold(axis, d * (k - 1) + 1, s)[..., ::d]
    x = x.movedim(list(range(end, x.ndim)), list(range(first, end)))
    return x.flatten(first - 1, end - 1)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """torch.convolution, extended from its one to three spatial axes to any number."""
    if 3 <= x.ndim <= 5:
        return torch.convolution(x, weight, bias, *geometry)
    if x.ndim == 2:
        line = geometry._replace(stride=(1,), pad=(0,), dilation=(1,), output_pad=(0,))
        return convolve(x[..., None], weight[..., None], bias, line)[..., 0]
    y = convolve_by_taps(x, weight, geometry)
    return y if bias is None else y + bias.view(-1, *[1] * (y.ndim - 2))


def convolve_by_taps(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """Sum, over the kernel's last axis, convolutions in which that axis of x joins the batch."""
    strides, pads, dilations, transposed, output_pad, group = geometry
    inner = Geometry(strides[:-1], pads[:-1], dilations[:-1], transposed, output_pad[:-1], group)
    stride, pad, dilation = strides[-1], pads[-1], dilations[-1]
    reach = dilation * (weight.shape[-1] - 1)

    def tap(source: Tensor, k: int) -> Tensor:
        y = convolve(source.movedim(-1, 0).flatten(0, 1), weight[..., k], None, inner)
        return y.unflatten(0, (source.shape[-1], -1)).movedim(0, -1)

    terms = []
    for k, start in enumerate(range(0, reach + 1, dilation)):
        if transposed:
            spread = F.pad(tap(x, k)[..., None], (0, stride - 1)).flatten(-2)
            whole = F.pad(spread[..., : spread.shape[-1] - stride + 1], (start, reach - start))
            terms.append(whole[..., pad : whole.shape[-1] - pad])
        else:
            end = x.shape[-1] + 2 * pad - reach + start
            terms.append(tap(F.pad(x, (pad, pad))[..., start:end:stride], k))
    return torch.stack(terms).sum(0)
