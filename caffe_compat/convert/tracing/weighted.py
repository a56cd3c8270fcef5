"""Operations with weights."""

import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...graph.exposed import resized
from ...proto.binary import Shape
from .builder import Blob, Builder, Padded, operation, require
from .elementwise import multiply
from .kernels import along, convolution, per_axis
from .permuting import CHANNELS_LAST, permute
from .pooling import reduce
from .shaping import tile

_COMPUTED = "with weights that depend on the input"
_MOST_TERMS = 2**26  # each takes a float in two blobs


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
    shape, rank = tuple(net.result.shape), weight.ndim - 2
    ends = list(zip(per_axis(padding, rank), per_axis(output_padding, rank), strict=True))
    if any(p < e for p, e in ends):  # zeros after the kernel make the cells that it cannot reach
        require(max(per_axis(dilation, rank)) == 1, "with dilation, and output_padding beyond pad")
        weight = F.pad(weight, [side for p, e in ends[::-1] for side in (0, max(e - p, 0))])
    # Caffe takes its pad off both ends, so take less, and crop what is left over at the start.
    pad, extra = [max(p - e, 0) for p, e in ends], list(map(min, ends))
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


@operation("matmul", "mm", "bmm")
def _product(net: Builder, x: Any, other: Any) -> Blob:
    require(len(x.shape) > 1 or len(other.shape) == 2, "of a vector")
    require(len(other.shape) > 1, "by a vector")
    if isinstance(other, Tensor) and other.ndim == 2:
        return _linear(net, x, other.T)
    if isinstance(x, Tensor) and x.ndim == 2:
        return along(net, other, len(other.shape) - 2, x)
    # No layer multiplies two blobs as matrices, so make every term, and add them up.
    shape = (*net.result.shape[:-1], *other.shape[-2:])
    net.terms += math.prod(shape)
    require(net.terms <= _MOST_TERMS, f"of blobs, beyond {_MOST_TERMS:,} terms in the whole net")
    rows = net.reshape(net.constant(x), (*x.shape, 1))
    columns = net.reshape(net.constant(other), (*other.shape[:-2], 1, *other.shape[-2:]))
    return reduce("SUM", net, multiply(net, tile(net, columns, shape), rows), -2)


@operation("prelu")
def _prelu(net: Builder, x: Blob, weight: Tensor) -> Blob:
    require(isinstance(weight, Tensor), _COMPUTED)
    shared = weight.numel() == 1 and net.has("PReLU", prelu_param={"channel_shared": True})
    top = net.add("PReLU", x, prelu_param={"channel_shared": shared})
    net.hold(weight.reshape(()) if shared else weight.expand(x.shape[1]), owner=weight)
    return top
