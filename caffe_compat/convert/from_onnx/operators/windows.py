"""Convolution and pooling, whose pads may differ at the two ends of an axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...tracing.builder import require
from ..values import Budget
from .registry import OPERATORS, operator
from .shaping import padded

Ints = Sequence[int]


@dataclass(frozen=True)
class _Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    start: int = 0  # the pads
    end: int = 0

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def count(self, start: int, end: int, ceil: bool = False) -> int:
        """Of the windows, with these pads. None starts in the pad at the end."""
        room = self.size + start + end - self.reach + (self.stride - 1) * ceil
        count = room // self.stride + 1
        return count - (ceil and (count - 1) * self.stride >= self.size + start)


def _axes(x: Tensor, kernel: Ints, strides: Ints, dilations: Ints) -> list[_Axis]:
    require(3 <= x.ndim <= 5, "over more than three axes")
    ones = [1] * len(kernel)
    each = zip(x.shape[2:], kernel, strides or ones, dilations or ones, strict=True)
    return [_Axis(*fields) for fields in each]


def _pads(totals: Ints, auto_pad: str) -> list[int]:
    starts = [n // 2 if auto_pad == "SAME_UPPER" else n - n // 2 for n in totals]
    return [*starts, *(n - start for n, start in zip(totals, starts, strict=True))]


def _with_pads(axes: Sequence[_Axis], pads: Ints, auto_pad: str) -> list[_Axis]:
    if auto_pad.startswith("SAME"):
        pads = _pads([max(x.reach - (x.size - 1) % x.stride - 1, 0) for x in axes], auto_pad)
    if auto_pad == "VALID" or not pads:
        return list(axes)
    return [replace(x, start=pads[i], end=pads[i + len(axes)]) for i, x in enumerate(axes)]


def _part(y: Tensor, starts: Ints, counts: Ints) -> Tensor:
    spans = (slice(start, start + count) for start, count in zip(starts, counts, strict=True))
    return y[(slice(None), slice(None), *spans)]


@operator("Conv")
def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _with_pads(_axes(x, weight.shape[2:], strides, dilations), pads, auto_pad)
    starts, ends = [a.start for a in axes], [a.end for a in axes]
    if any(a.count(a.start, a.start) != a.count(a.start, a.end) for a in axes):
        x, starts = padded(x, starts, ends), [0] * len(axes)
    convolve = getattr(F, f"conv{len(axes)}d")
    return convolve(x, weight, bias, strides or 1, starts, dilations or 1, group)


@operator("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _axes(x, weight.shape[2:], strides, dilations)
    rank, extra = len(axes), output_padding or [0] * len(axes)
    whole = [(a.size - 1) * a.stride + a.reach + n for a, n in zip(axes, extra, strict=True)]
    if output_shape or auto_pad.startswith("SAME"):
        sizes = output_shape[-rank:] or [a.size * a.stride for a in axes]
        totals = [n - size for n, size in zip(whole, sizes, strict=True)]
        require(min(totals) >= 0, "with an output beyond its windows")
        pads = _pads(totals, auto_pad)
    starts, ends = pads[:rank] or [0] * rank, pads[rank:] or [0] * rank
    Budget.for_tensors().spend(4 * len(x) * group * weight.shape[1] * math.prod(whole))
    common = list(map(min, starts, ends))
    convolve = getattr(F, f"conv_transpose{rank}d")
    y = convolve(x, weight, bias, strides or 1, common, extra, group, dilations or 1)
    sizes = [n - start - end for n, start, end in zip(whole, starts, ends, strict=True)]
    return _part(y, [n - m for n, m in zip(starts, common, strict=True)], sizes)


def _pool(
    method: str,
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Tensor:
    axes = _with_pads(_axes(x, kernel_shape, strides, dilations), pads, auto_pad)
    require(all(a.dilation == 1 for a in axes), "with dilations")
    counts = [a.count(a.start, a.end, bool(ceil_mode)) for a in axes]
    is_wide = any(2 * a.start > a.kernel for a in axes)  # for torch's pad
    is_uneven = any(a.start != a.end for a in axes)
    if (count_include_pad and is_uneven) or (is_wide and (count_include_pad or method == "max")):
        value = -math.inf if method == "max" else 0
        x = padded(x, [a.start for a in axes], [a.end for a in axes], value=value)
        axes = _axes(x, kernel_shape, strides, ())
    pool: Any = partial(getattr(F, f"{method}_pool{len(axes)}d"), x, kernel_shape, strides or 1)
    if method == "avg":
        pool = partial(pool, count_include_pad=bool(count_include_pad))
    # A pad that no window reads does no harm, and a longer one at the end is a way to round up.
    rounds_up = bool(ceil_mode) or any(a.end > a.start for a in axes)
    for ceil in rounds_up, not rounds_up:
        if [a.count(a.start, a.start, ceil) for a in axes] == counts:
            starts = [a.start for a in axes]
            break
    else:  # pad whole strides more, and cut off the windows that this adds
        ceil, starts = True, [_enough(a, n) for a, n in zip(axes, counts, strict=True)]
    require(all(2 * n <= a.kernel for a, n in zip(axes, starts, strict=True)), "with such pads")
    skipped = [(n - a.start) // a.stride for a, n in zip(axes, starts, strict=True)]
    return _part(pool(starts, ceil_mode=ceil), skipped, counts)


def _enough(axis: _Axis, count: int) -> int:
    """The least pad, the same at both ends, that gives the axis's windows and perhaps more."""
    return axis.start + axis.stride * max(count - axis.count(axis.start, axis.start, True), 0)


def _global_pool(method: str, x: Tensor) -> Tensor:
    if x.ndim == 4:
        return getattr(F, f"adaptive_{method}_pool2d")(x, 1)
    return (x.mean if method == "avg" else x.amax)(list(range(2, x.ndim)), True)


OPERATORS |= {
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "avg"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "avg"),
}
