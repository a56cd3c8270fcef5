"""Pooling and SPP, with Caffe's output sizes and divisors."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..proto.binary import Shape, describe
from ..proto.schema import enum_name
from .base import Layer, register_layer, widen
from .window import SHRUNK, per_axis

_OPTIONS = "pooling_param"


@dataclass(frozen=True)
class Windows:
    """The windows along one axis. Window i starts at i * stride - pad."""

    size: int
    kernel: int
    stride: int
    pad: int
    count: int

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.count - 1) * self.stride - self.pad + self.kernel - self.size

    @property
    def last_is_empty(self) -> bool:
        return self.overhang >= self.kernel

    @property
    def suit_torch(self) -> bool:
        """torch refuses wide pads, and drops a last window that starts outside the input."""
        return 2 * self.pad <= self.kernel and not self.last_is_empty

    def divisors(self, device: torch.device) -> Tensor:
        """Each window's length, counting the declared pad but not the overhang beyond it."""
        starts = torch.arange(self.count, device=device) * self.stride - self.pad
        return (self.size + self.pad - starts).clamp(max=self.kernel)


class Pooler(Layer):
    method: str
    ceil, with_mask = True, False

    def place_windows(
        self, shape: Shape, kernels: Shape, strides: Shape, pads: Shape
    ) -> list[Windows]:
        if len(shape) != 4:
            raise self.error(f"its bottom must have four axes, not be {describe(shape)}")
        axes = []
        for size, kernel, stride, pad in zip(shape[2:], kernels, strides, pads, strict=True):
            count = (size + 2 * pad - kernel + (stride - 1) * self.ceil) // stride + 1
            if any(pads) and (count - 1) * stride >= size + pad:
                count -= 1
            if count < 1:
                cause = f"kernel {describe(kernels)} is too large for its bottom, {describe(shape)}"
                raise self.error(cause + SHRUNK)
            axes.append(Windows(size, kernel, stride, pad, count))
        return axes

    def pool(self, x: Tensor, down: Windows, across: Windows) -> Any:
        methods = {"MAX": self._max, "AVE": self._average, "STOCHASTIC": self._stochastic}
        return methods[self.method](x, down, across)

    def _max(self, x: Tensor, down: Windows, across: Windows) -> Tensor | tuple[Tensor, Tensor]:
        kernel, stride, pad = _sizes(down, across)
        if down.suit_torch and across.suit_torch and not self.with_mask:
            return F.max_pool2d(x, kernel, stride, pad, ceil_mode=self.ceil)
        padded = _pad(x, down, across, torch.finfo(x.dtype).min)
        y, chosen = F.max_pool2d(padded, kernel, stride, return_indices=True)
        if not self.with_mask:
            return y
        width = padded.shape[3]
        line = chosen.div(width, rounding_mode="trunc")
        row, column = line - down.pad, chosen - line * width - across.pad
        inside = (row < down.size) & (column < across.size)
        return y, torch.where(inside, row * across.size + column, -1).float()

    def _average(self, x: Tensor, down: Windows, across: Windows) -> Tensor:
        kernel, stride, pad = _sizes(down, across)
        if kernel == x.shape[2:] and not any(pad):
            return x.mean((2, 3), keepdim=True)
        if down.suit_torch and across.suit_torch and not any(pad):
            return F.avg_pool2d(x, kernel, stride, 0, self.ceil)
        # Given the pad itself, torch 2.11 has a wrong gradient for channels-last blobs on a GPU.
        means = F.avg_pool2d(_pad(x, down, across, 0), kernel, stride)
        if down.overhang <= down.pad and across.overhang <= across.pad:
            return means
        # Not divisor_override, which torch's ONNX exporter ignores.
        divisors = down.divisors(x.device)[:, None] * across.divisors(x.device)
        return means * (down.kernel * across.kernel / divisors.to(x.dtype))

    def _stochastic(self, x: Tensor, down: Windows, across: Windows) -> Tensor:
        """TRAIN picks a cell with probability x / Σx; TEST gives the expectation, Σx² / Σx."""
        rows = _pad(widen(x), down, across, 0).unfold(2, down.kernel, down.stride)
        cells = rows.unfold(3, across.kernel, across.stride).flatten(4)
        total = cells.sum(4)
        if x.is_meta or not self.training:
            return torch.where(total > 0, cells.square().sum(4) / total.where(total > 0, 1), 0)
        threshold = total * self.context.noise.uniform(total, self.context.index)
        first_to_reach = (cells.cumsum(4) >= threshold[..., None]).byte().argmax(4, keepdim=True)
        return cells.gather(4, first_to_reach).squeeze(4)


@register_layer("Pooling")
class Pooling(Pooler):
    """Sizes round up, unlike a convolution's. MAX may give each maximum's h * W + w as a top."""

    tops = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.pooling_param
        self.method = enum_name(options, "pool")
        self.ceil = enum_name(options, "round_mode") == "CEIL" and options.ceil_mode
        self.with_mask = len(self.param.top) == 2
        self.stride = per_axis(self, _OPTIONS, "stride", 2, 1)
        self.pad = per_axis(self, _OPTIONS, "pad", 2, 0)
        self.kernel: Shape | None = None
        if options.global_pooling:
            has_kernel = any(map(options.HasField, ("kernel_size", "kernel_h", "kernel_w")))
            if has_kernel or self.stride != (1, 1) or any(self.pad):
                raise self.error("global_pooling takes no kernel, stride or pad", _OPTIONS)
        else:
            self.kernel = per_axis(self, _OPTIONS, "kernel_size", 2, None)
            if any(pad >= kernel for pad, kernel in zip(self.pad, self.kernel, strict=True)):
                raise self.error("pad must be less than the kernel", _OPTIONS, "pad")
        if self.method == "STOCHASTIC" and any(self.pad):
            raise self.error("STOCHASTIC pooling takes no pad", _OPTIONS, "pad")
        if self.with_mask and self.method != "MAX":
            raise self.error("only MAX pooling has a second top", ("top", 1))

    @property
    def may_miss_bottom(self) -> bool:
        """Whether, at some sizes, the last window starts outside the bottom."""
        gaps = any(s > k for s, k in zip(self.stride, self.kernel or (), strict=False))
        return gaps and self.ceil and not any(self.pad)

    def windows(self, shape: Shape) -> list[Windows]:
        """The windows down and across a bottom of this shape."""
        return self.place_windows(shape, self.kernel or shape[2:], self.stride, self.pad)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return self.pool(x, *self.windows(x.shape))


@register_layer("SPP")
class SPP(Pooler):
    """Pools into 1, 2 x 2, 4 x 4, ... bins, and joins the flattened results."""

    def setup(self, *shapes: Shape) -> None:
        self.method = enum_name(self.param.spp_param, "pool")
        self.levels: int = self.param.spp_param.pyramid_height
        if not self.levels:
            raise self.error("pyramid_height must be positive", "spp_param", "pyramid_height")

    def forward(self, x: Tensor) -> Tensor:
        pooled = []
        for bins in (2**level for level in range(self.levels)):
            kernels = tuple(-(-size // bins) for size in x.shape[2:])
            pads = tuple((-size % bins + 1) // 2 for size in x.shape[2:])
            if any(pad >= kernel for pad, kernel in zip(pads, kernels, strict=True)):
                raise self.error(
                    f"its bottom, {describe(x.shape)}, is too small for {bins} x {bins} bins"
                )
            pooled.append(self.pool(x, *self.place_windows(x.shape, kernels, kernels, pads)))
        return torch.cat([each.flatten(1) for each in pooled], 1) if self.levels > 1 else pooled[0]


def _sizes(
    down: Windows, across: Windows
) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int]]:
    return (down.kernel, across.kernel), (down.stride, across.stride), (down.pad, across.pad)


def _pad(x: Tensor, down: Windows, across: Windows, value: float) -> Tensor:
    """Pad so that every window lies inside."""
    sides = across.pad, max(across.overhang, 0), down.pad, max(down.overhang, 0)
    return F.pad(x, sides, value=value)
