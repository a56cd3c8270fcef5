"""Operations with weights, and those that Caffe can do only with fixed weights."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...proto.binary import Shape
from .builder import FIXED, Blob, Builder, operation, require
from .elementwise import multiply, ones_like, power
from .pooling import per_axis


def _convolution(
    net: Builder,
    kind: str,
    x: Blob,
    shape: Shape,
    weights: Sequence[Any],
    groups: int,
    fixed_filler: dict[str, Any] | None = None,
    **geometry: Any,
) -> Blob:
    """`geometry` has the stride, pad and dilation."""
    weight, bias = weights
    require(len(x.shape) == len(weight.shape), "of anything but a batch")
    options: dict[str, Any] = {"num_output": shape[1], "weight_filler": {"type": "msra"}}
    for field, sizes in {"kernel_size": weight.shape[2:], **geometry}.items():
        sizes = per_axis(sizes, len(shape) - 2)
        if field == "kernel_size" or set(sizes) != {int(field != "pad")}:
            options[field] = sizes if len(set(sizes)) > 1 else sizes[:1]
    if groups > 1:
        options["group"] = groups
    if bias is None:
        options["bias_term"] = False
    if fixed_filler:
        options["weight_filler"] = fixed_filler
    elif len(shape) > 4:  # Caffe 1.0's msra aborts on five axes
        deviation = math.sqrt(2 / math.prod(weight.shape[1:]))
        options["weight_filler"] = {"type": "gaussian", "std": deviation}
    param = [FIXED] if fixed_filler else []
    top = net.add(kind, x, shape=shape, param=param, convolution_param=options)
    net.hold(weight, bias)
    return top


@operation("conv1d", "conv2d", "conv3d")
def _convolve(
    net: Builder,
    x: Blob,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Blob:
    shape, kernel = tuple(net.result.shape), weight.shape[2:]
    extra = [0] * len(kernel)
    if padding == "same":  # an odd amount goes mostly at the end
        reach = [d * (k - 1) for d, k in zip(per_axis(dilation, len(kernel)), kernel, strict=True)]
        padding, extra = [(r + 1) // 2 for r in reach], [r % 2 for r in reach]
    geometry = {"stride": stride, "pad": 0 if padding == "valid" else padding, "dilation": dilation}
    whole = _grown(shape, extra)
    top = _convolution(net, "Convolution", x, whole, (weight, bias), groups, **geometry)
    return net.crop(top, shape, extra)


@operation("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _deconvolve(
    net: Builder,
    x: Blob,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Blob:
    # Caffe takes its pad off both ends, so take less, and crop what is left over at the start.
    shape, extra = tuple(net.result.shape), per_axis(output_padding, len(weight.shape) - 2)
    pad = [p - e for p, e in zip(per_axis(padding, len(extra)), extra, strict=True)]
    require(min(pad) >= 0, "with more output_padding than padding")
    geometry = {"stride": stride, "pad": pad, "dilation": dilation}
    whole = _grown(shape, extra)
    top = _convolution(net, "Deconvolution", x, whole, (weight, bias), groups, **geometry)
    return net.crop(top, shape, extra)


def _grown(shape: Shape, extra: Sequence[int]) -> Shape:
    return (*shape[:2], *(size + more for size, more in zip(shape[2:], extra, strict=False)))


@operation("pad")
def _pad(
    net: Builder, x: Blob, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Blob:
    require(mode == "constant", f"with the mode {mode}")
    require(not value and len(pad) <= 2 * len(x.shape) - 4, "other than zeros around the image")
    sides = [*pad, *[0] * (2 * len(x.shape) - 4 - len(pad))]
    starts, ends = sides[-2::-2], sides[::-2]  # torch lists the last axis first
    most = [max(start, end, 0) for start, end in zip(starts, ends, strict=True)]
    if not any(sides):
        return x
    channels, whole = x.shape[1], _grown(x.shape, [2 * p for p in most])
    weights = torch.ones(channels, *[1] * (len(x.shape) - 1)), None
    top = _convolution(net, "Convolution", x, whole, weights, channels, {"value": 1}, pad=most)
    offsets = [p - start for p, start in zip(most, starts, strict=True)]
    return net.crop(top, tuple(net.result.shape), offsets)


@operation("interpolate")
def _enlarge(net: Builder, x: Blob, mode: str, align_corners: bool | None, **_: Any) -> Blob:
    shape, channels = tuple(net.result.shape), x.shape[1]
    if shape == x.shape:
        return x
    factor = shape[-1] // x.shape[-1]
    whole_factor = shape[2:] == tuple(factor * size for size in x.shape[2:])
    require(whole_factor, "other than enlarging by one whole factor")
    if mode in ("nearest", "nearest-exact"):
        weights = torch.ones(channels, 1, *[factor] * (len(shape) - 2)), None
        return _convolution(
            net, "Deconvolution", x, shape, weights, channels, {"value": 1}, stride=factor
        )
    require(mode == "bilinear" and not align_corners, f"with align_corners, or the mode {mode}")
    size, pad = 2 * factor - factor % 2, factor // 2
    ramp = 1 - (torch.arange(size) - (size - 1) / 2).abs() / factor
    kernel, filler = ramp.outer(ramp).expand(channels, 1, size, size), {"type": "bilinear"}
    spread = partial(_convolution, net, "Deconvolution", stride=factor, pad=pad)
    top = spread(x, shape, (kernel, None), channels, filler)
    # Towards the edges a Deconvolution fades to zero, where torch repeats the last pixel.
    if net.follows:
        shares = spread(ones_like(net, x), shape, (kernel.clone(), None), channels, filler)
        return multiply(net, top, power(net, shares, -1))
    faded = F.conv_transpose2d(torch.ones(1, *x.shape[2:]), kernel[:1], None, factor, pad)
    return multiply(net, top, 1 / faded)


@operation("linear")
def _linear(net: Builder, x: Blob, weight: Tensor, bias: Tensor | None = None) -> Blob:
    shape = net.result.shape
    options = {"num_output": shape[-1], "weight_filler": {"type": "xavier"}}
    if len(shape) != 2:
        options["axis"] = len(shape) - 1
    if bias is None:
        options["bias_term"] = False
    top = net.add("InnerProduct", x, shape=shape, inner_product_param=options)
    net.hold(weight, bias)
    return top


@operation("matmul", "mm")
def _product(net: Builder, x: Blob, other: Tensor) -> Blob:
    require(isinstance(other, Tensor) and other.ndim == 2, "by anything but a matrix of weights")
    return _linear(net, x, other.T)


@operation("prelu")
def _prelu(net: Builder, x: Blob, weight: Tensor) -> Blob:
    shared = weight.numel() == 1
    top = net.add("PReLU", x, prelu_param={"channel_shared": shared})
    net.hold(weight.reshape(()) if shared else weight, owner=weight)
    return top
