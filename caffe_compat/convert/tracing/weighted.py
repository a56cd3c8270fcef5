"""Operations with weights."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...graph.exposed import resized
from ...proto.binary import Shape
from .builder import Blob, Builder, Padded, Unsupported, operation, require
from .kernels import along, convolution, per_axis
from .permuting import CHANNELS_LAST, permute

_COMPUTED = "with weights that depend on the input"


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
    require(isinstance(x, Blob) and isinstance(weight, Tensor), _COMPUTED)
    shape, kernel = tuple(net.result.shape), weight.shape[2:]
    steps, extra = per_axis(dilation, len(kernel)), [0] * len(kernel)
    if padding == "same":  # an odd amount goes mostly at the end
        reach = [d * (k - 1) for d, k in zip(steps, kernel, strict=True)]
        padding, extra = [(r + 1) // 2 for r in reach], [r % 2 for r in reach]
    pad = per_axis(0 if padding == "valid" else padding, len(kernel))
    if x.padded and (merged := _merged(x.padded, weight, pad, steps)):
        x, (weight, pad) = x.padded.image, merged
    geometry = {"stride": stride, "pad": pad, "dilation": dilation}
    top = convolution(
        net, "Convolution", x, grown(shape, extra), (weight, bias), groups, **geometry
    )
    return net.crop(top, shape, extra)


def _merged(
    padded: Padded, weight: Tensor, pad: Shape, steps: Shape
) -> tuple[Tensor, Shape] | None:
    """A kernel and pad that need no padding before them. Zeros fill the side that has too much."""
    zeros, pads = list[int](), []
    for start, end, own, step in zip(padded.starts, padded.ends, pad, steps, strict=True):
        if padded.value or (start - end) % step or abs(start - end) > step:
            return None
        zeros[:0] = [int(end > start), int(start > end)]  # torch lists the last axis first
        pads.append(own + max(start, end))
    return F.pad(weight, zeros) if any(zeros) else weight, tuple(pads)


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
    require(isinstance(x, Blob) and isinstance(weight, Tensor), _COMPUTED)
    # Caffe takes its pad off both ends, so take less, and crop what is left over at the start.
    shape, extra = tuple(net.result.shape), per_axis(output_padding, len(weight.shape) - 2)
    pad = [p - e for p, e in zip(per_axis(padding, len(extra)), extra, strict=True)]
    require(min(pad) >= 0, "with more output_padding than padding")
    geometry = {"stride": stride, "pad": pad, "dilation": dilation}
    whole = grown(shape, extra)
    top = convolution(net, "Deconvolution", x, whole, (weight, bias), groups, **geometry)
    return net.crop(top, shape, extra)


def grown(shape: Shape, extra: Sequence[int]) -> Shape:
    return (*shape[:2], *(size + more for size, more in zip(shape[2:], extra, strict=False)))


@operation("linear")
def _linear(net: Builder, x: Blob, weight: Tensor, bias: Tensor | None = None) -> Blob:
    require(isinstance(x, Blob) and isinstance(weight, Tensor), _COMPUTED)
    require(weight.ndim == 2, "by a vector")
    if x.permuted and x.permuted[1] == CHANNELS_LAST:
        image, weights = x.permuted[0], (weight[..., None, None], bias)
        top = convolution(net, "Convolution", image, resized(image.shape, 1, len(weight)), weights)
        return permute(net, top, CHANNELS_LAST)
    shape, whole = net.result.shape, x.reshaped or x
    if len(shape) == 2 and len(whole.shape) > 1 and whole.shape[0] == shape[0]:
        x = whole  # an InnerProduct flattens each item by itself
    options = {"num_output": shape[-1], "weight_filler": {"type": "xavier"}}
    if len(shape) != 2:
        options["axis"] = len(shape) - 1
    if bias is None:
        options["bias_term"] = False
    top = net.add("InnerProduct", x, shape=shape, inner_product_param=options)
    net.hold(weight, bias)
    return top


@operation("matmul", "mm")
def _product(net: Builder, x: Blob | Tensor, other: Blob | Tensor) -> Blob:
    if isinstance(x, Tensor) and x.ndim == 2 and isinstance(other, Blob) and len(other.shape) > 1:
        return along(net, other, len(other.shape) - 2, x)
    if not isinstance(x, Blob) or not isinstance(other, Tensor) or other.ndim != 2:
        raise Unsupported("by anything but a matrix of weights")
    return _linear(net, x, other.T)


@operation("prelu")
def _prelu(net: Builder, x: Blob, weight: Tensor) -> Blob:
    require(isinstance(weight, Tensor), _COMPUTED)
    shared = weight.numel() == 1 and net.has("PReLU", prelu_param={"channel_shared": True})
    top = net.add("PReLU", x, prelu_param={"channel_shared": shared})
    net.hold(weight.reshape(()) if shared else weight.expand(x.shape[1]), owner=weight)
    return top
