"""Pooling with Caffe's output sizes and divisors. An empty kernel stands for the whole input."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import widen

Pair = tuple[int, ...]  # down, and across


class Windows(NamedTuple):
    """The windows along one axis. Window i starts at i * stride - pad."""

    size: int
    kernel: int
    stride: int
    pad: int
    number: int

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.number - 1) * self.stride - self.pad + self.kernel - self.size

    @property
    def suit_torch(self) -> bool:
        """torch refuses wide pads, and drops a last window that starts outside the input."""
        return 2 * self.pad <= self.kernel and self.overhang < self.kernel

    def divisors(self, device: torch.device) -> Tensor:
        """Each window's length, counting the declared pad but not the overhang beyond it."""
        starts = torch.arange(self.number, device=device) * self.stride - self.pad
        return (self.size + self.pad - starts).clamp(max=self.kernel)


def place_windows(sizes: Pair, kernel: Pair, stride: Pair, pad: Pair, ceil: bool) -> list[Windows]:
    axes = []
    for size, k, s, p in zip(sizes, kernel or sizes, stride, pad, strict=True):
        number = (size + 2 * p - k + (s - 1) * ceil) // s + 1
        if any(pad) and (number - 1) * s >= size + p:
            number -= 1
        axes.append(Windows(size, k, s, p, number))
    return axes


def with_margins(x: Tensor, down: Windows, across: Windows, value: float) -> Tensor:
    """Padded so that every window lies inside."""
    sides = across.pad, max(across.overhang, 0), down.pad, max(down.overhang, 0)
    return F.pad(x, sides, value=value)


def max_pool(
    x: Tensor, kernel: Pair = (), stride: Pair = (1, 1), pad: Pair = (0, 0), ceil: bool = True
) -> Tensor:
    down, across = place_windows(x.shape[2:], kernel, stride, pad, ceil)
    kernel = down.kernel, across.kernel
    if down.suit_torch and across.suit_torch:
        return F.max_pool2d(x, kernel, stride, pad, ceil_mode=ceil)
    return F.max_pool2d(with_margins(x, down, across, torch.finfo(x.dtype).min), kernel, stride)


def max_pool_with_mask(
    x: Tensor, kernel: Pair = (), stride: Pair = (1, 1), pad: Pair = (0, 0), ceil: bool = True
) -> tuple[Tensor, Tensor]:
    """The maxima, and the place of each as row * width + column."""
    down, across = place_windows(x.shape[2:], kernel, stride, pad, ceil)
    padded = with_margins(x, down, across, torch.finfo(x.dtype).min)
    y, chosen = F.max_pool2d(padded, (down.kernel, across.kernel), stride, return_indices=True)
    line = chosen.div(padded.shape[3], rounding_mode="trunc")
    row, column = line - down.pad, chosen - line * padded.shape[3] - across.pad
    inside = (row < down.size) & (column < across.size)
    return y, torch.where(inside, row * across.size + column, -1).float()


def average_pool(
    x: Tensor, kernel: Pair = (), stride: Pair = (1, 1), pad: Pair = (0, 0), ceil: bool = True
) -> Tensor:
    down, across = place_windows(x.shape[2:], kernel, stride, pad, ceil)
    if not kernel or (kernel == x.shape[2:] and not any(pad)):
        return x.mean((2, 3), keepdim=True)
    if down.suit_torch and across.suit_torch and not any(pad):
        return F.avg_pool2d(x, kernel, stride, 0, ceil)
    # If avg_pool2d does the padding, torch 2.11 has a wrong channels-last gradient on a GPU.
    means = F.avg_pool2d(with_margins(x, down, across, 0), kernel, stride)
    if down.overhang <= down.pad and across.overhang <= across.pad:
        return means
    # Not divisor_override, which torch's ONNX exporter ignores.
    divisors = down.divisors(x.device)[:, None] * across.divisors(x.device)
    return means * (down.kernel * across.kernel / divisors.to(x.dtype))


def pyramid_pool(x: Tensor, pool: Callable[..., Tensor], levels: int) -> Tensor:
    """Pools into 1, 2 x 2, 4 x 4, ... bins, and joins the flattened results."""
    pooled = []
    for bins in (2**level for level in range(levels)):
        kernel, pad = bin_window(x.shape[2:], bins)
        pooled.append(pool(x, kernel, kernel, pad))
    return torch.cat([each.flatten(1) for each in pooled], 1) if levels > 1 else pooled[0]


def bin_window(sizes: Pair, bins: int) -> tuple[Pair, Pair]:
    """The kernel, which is also the stride, and the pad that cut each axis into so many bins."""
    return tuple(-(-n // bins) for n in sizes), tuple((-n % bins + 1) // 2 for n in sizes)


class StochasticPool(nn.Module):
    """Training picks a cell with probability x / sum(x); testing gives the expectation.

    With `levels`, it pools into a pyramid.
    """

    def __init__(
        self, kernel: Pair = (), stride: Pair = (1, 1), ceil: bool = True, levels: int = 0
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.ceil, self.levels = kernel, stride, ceil, levels

    def forward(self, x: Tensor, uniform: Callable[[Tensor], Tensor] = torch.rand_like) -> Tensor:
        pool = partial(self.pool, uniform)
        if self.levels:
            return pyramid_pool(x, pool, self.levels)
        return pool(x, self.kernel, self.stride, (0, 0))

    def pool(
        self, uniform: Callable[[Tensor], Tensor], x: Tensor, kernel: Pair, stride: Pair, pad: Pair
    ) -> Tensor:
        down, across = place_windows(x.shape[2:], kernel, stride, pad, self.ceil)
        rows = with_margins(widen(x), down, across, 0).unfold(2, down.kernel, down.stride)
        cells = rows.unfold(3, across.kernel, across.stride).flatten(4)
        total = cells.sum(4)
        if x.is_meta or not self.training:
            return torch.where(total > 0, cells.square().sum(4) / total.where(total > 0, 1), 0)
        reached = cells.cumsum(4) >= (total * uniform(total))[..., None]
        return cells.gather(4, reached.byte().argmax(4, keepdim=True)).squeeze(4)
