"""Padding and interpolation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...proto.binary import Shape
from .builder import Blob, Builder, Padded, operation
from .elementwise import multiply, ones_like, power
from .kernels import LARGEST_MATRIX, along, fixed, identity, per_axis
from .shaping import gather
from .weighted import grown

_LARGEST_FILL = 1e3  # adding and taking away more would cost the image its digits


@operation("pad")
def _pad(
    net: Builder, x: Blob, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Blob:
    sides = [*pad, *[0] * (2 * len(x.shape) - len(pad))]
    starts, ends = sides[-2::-2], sides[::-2]  # torch lists the last axis first
    if not any(sides):
        return x
    if mode != "constant":
        for axis, pair in enumerate(zip(starts, ends, strict=True)):
            cells = F.pad(torch.arange(x.shape[axis])[None].double(), pair, mode)
            x = gather(net, x, axis, cells[0].long().tolist())
        return x
    value = value or 0
    if abs(value) <= _LARGEST_FILL:
        top = power(net, _zeros_around(net, power(net, x, shift=-value), starts, ends), shift=value)
    else:  # a pooling may yet make it needless
        top = net.refuse(f"pad with the value {value:g}", x, shape=net.result.shape)
    is_border = min(sides) >= 0 and not any(starts[:2] + ends[:2])
    return replace(top, padded=Padded(x, starts[2:], ends[2:], value)) if is_border else top


def _zeros_around(net: Builder, x: Blob, starts: Sequence[int], ends: Sequence[int]) -> Blob:
    for axis, size in enumerate(x.shape[:2]):
        if starts[axis] or ends[axis]:
            x = along(net, x, axis, F.pad(identity(size), (0, 0, starts[axis], ends[axis])))
    sides = list(zip(starts[2:], ends[2:], strict=True))
    if not any(map(any, sides)):
        return x
    shape, (start, end) = grown(x.shape, list(map(sum, sides))), sides[0]
    if sides == [(start, end)] * 2 and start * end >= 0 and net.has("Padding"):
        return net.add("Padding", x, shape=shape, padding_param={"pad_beg": start, "pad_end": end})
    most = [max(*pair, 0) for pair in sides]
    whole, kernel = grown(x.shape, [2 * p for p in most]), _ones(x, 1)
    top = fixed(net, "Convolution", x, whole, kernel, x.shape[1], pad=most)
    return net.crop(top, shape, [p - start for p, start in zip(most, starts[2:], strict=True)])


def _ones(x: Blob, sizes: int | Sequence[int]) -> Tensor:
    return torch.ones(x.shape[1], 1, *per_axis(sizes, len(x.shape) - 2))


@operation("interpolate")
def _interpolate(
    net: Builder, x: Blob, mode: str, align_corners: bool | None, scale_factor: Any, **options: Any
) -> Blob:
    shape = tuple(net.result.shape)
    sides = list(zip(x.shape[2:], shape[2:], strict=True))
    scales = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(sides)
    factors = [m // n for n, m in sides]
    is_whole = all(m % n == 0 for n, m in sides) and not any(s and s % 1 for s in scales)
    if is_whole and shape == x.shape:
        return x
    if is_whole and (mode.startswith("nearest") or math.prod(x.shape[2:]) == 1):
        return _repeated(net, x, shape, factors)
    if mode == "bilinear" and not options["antialias"]:
        if align_corners and (net.has("Interp") or max(map(math.prod, sides)) > LARGEST_MATRIX):
            size = {"height": shape[2], "width": shape[3]}
            return net.add("Interp", x, shape=shape, interp_param=size)
        if is_whole and not align_corners and factors[0] == factors[1]:
            return _blended(net, x, shape, factors[0])
    options |= {"mode": mode, "align_corners": align_corners}
    for axis, ((old, new), scale) in enumerate(zip(sides, scales, strict=True), 2):
        # torch resizes each axis by itself, so it can show what it makes of each cell of one.
        others = [1] * (len(sides) - 1)
        options |= {"scale_factor": [*others, scale]} if scale else {"size": [*others, new]}
        matrix = F.interpolate(identity(old).view(1, old, *others, old), **options).view(old, new)
        if not matrix.equal(identity(old)):
            x = along(net, x, axis, matrix.T)
    return x


def _repeated(net: Builder, x: Blob, shape: Shape, factors: Sequence[int]) -> Blob:
    if factors == [factors[0]] * 2 and net.has("Upsample"):
        return net.add("Upsample", x, shape=shape, upsample_param={"scale": factors[0]})
    return fixed(net, "Deconvolution", x, shape, _ones(x, factors), x.shape[1], stride=factors)


def _blended(net: Builder, x: Blob, shape: Shape, factor: int) -> Blob:
    size, pad, channels = 2 * factor - factor % 2, factor // 2, x.shape[1]
    ramp = 1 - (torch.arange(size) - (size - 1) / 2).abs() / factor
    kernel = ramp.outer(ramp).expand(channels, 1, size, size)

    def spread(x: Blob) -> Blob:
        top = fixed(
            net, "Deconvolution", x, shape, kernel.clone(), channels, stride=factor, pad=pad
        )
        top.layer.convolution_param.weight_filler.type = "bilinear"
        return top

    # Towards the edges a Deconvolution fades to zero, where torch repeats the last pixel.
    if net.follows:
        return multiply(net, spread(x), power(net, spread(ones_like(net, x)), -1))
    faded = F.conv_transpose2d(torch.ones(1, *x.shape[2:]), kernel[:1], None, factor, pad)
    return multiply(net, spread(x), 1 / faded)
