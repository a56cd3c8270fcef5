"""Channels-last max pooling that keeps one byte for each maximum, where torch keeps eight."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...layers.pooling import Pooling
from ...ops.pooling import Windows
from .launches import Kernel

_TILE = 2048
_MAX_KERNEL = 5  # the loops are unrolled
_SIZES = ["pixels", "height", "width", "pooled_height", "pooled_width"]


def suits_max_pool(layer: Pooling) -> bool:
    if layer.method != "MAX" or not layer.kernel:
        return False
    # A stride within the kernel leaves no window empty, whatever the bottom's size.
    return all(s <= k <= _MAX_KERNEL for s, k in zip(layer.stride, layer.kernel, strict=True))


@triton.jit
def _tile(pixels, channels, height, width, PIXELS: tl.constexpr, CHANNELS: tl.constexpr):
    """This program's offsets and mask, and the image, row, column and channel of each."""
    pixel = (tl.program_id(0) * PIXELS + tl.arange(0, PIXELS))[:, None]
    channel = (tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    mask, line = (pixel < pixels) & (channel < channels), pixel // width
    return pixel * channels + channel, mask, line // height, line % height, pixel % width, channel


@Kernel
@triton.jit(do_not_specialize=_SIZES)
def pool_forward(
    X, Y, CHOICE, GAMMA, pixels, channels, height, width, pooled_height, pooled_width,
    KERNEL_H: tl.constexpr, STRIDE_H: tl.constexpr, PAD_H: tl.constexpr,
    KERNEL_W: tl.constexpr, STRIDE_W: tl.constexpr, PAD_W: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    offset, mask, image, row, column, channel = _tile(
        pixels, channels, pooled_height, pooled_width, PIXELS, CHANNELS
    )
    sign = 1.0
    if GAMMA is not None:
        gamma = tl.load(GAMMA + channel, channel < channels)
        sign = tl.where(gamma > 0, 1.0, 0.0) - tl.where(gamma < 0, 1.0, 0.0)
    best = tl.full((PIXELS, CHANNELS), -float("inf"), tl.float32)
    choice = tl.zeros((PIXELS, CHANNELS), tl.int32)
    for cell in tl.static_range(KERNEL_H * KERNEL_W):
        h = row * STRIDE_H - PAD_H + cell // KERNEL_W
        w = column * STRIDE_W - PAD_W + cell % KERNEL_W
        inside = mask & ((h >= 0) & (h < height) & (w >= 0) & (w < width))
        source = ((image * height + h) * width + w) * channels + channel
        x = tl.load(X + source, inside, 0.0).to(tl.float32)
        better = inside & ((best == -float("inf")) | (x * sign > best * sign) | (x != x))
        best, choice = tl.where(better, x, best), tl.where(better, cell, choice)
    tl.store(Y + offset, best, mask)
    tl.store(CHOICE + offset, choice, mask)


@Kernel
@triton.jit(do_not_specialize=_SIZES)
def pool_backward(
    DX, DY, CHOICE, X, LINE, pixels, channels, height, width, pooled_height, pooled_width,
    KERNEL_H: tl.constexpr, STRIDE_H: tl.constexpr, PAD_H: tl.constexpr,
    KERNEL_W: tl.constexpr, STRIDE_W: tl.constexpr, PAD_W: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Each pixel gathers from the windows that hold it, so no atomics are needed."""
    offset, mask, image, h, w, channel = _tile(pixels, channels, height, width, PIXELS, CHANNELS)
    total = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for up in tl.static_range((KERNEL_H + STRIDE_H - 1) // STRIDE_H):
        for left in tl.static_range((KERNEL_W + STRIDE_W - 1) // STRIDE_W):
            row, column = (h + PAD_H) // STRIDE_H - up, (w + PAD_W) // STRIDE_W - left
            i, j = h + PAD_H - row * STRIDE_H, w + PAD_W - column * STRIDE_W
            exists = (row >= 0) & (row < pooled_height) & (column >= 0) & (column < pooled_width)
            holds = mask & (exists & (i < KERNEL_H) & (j < KERNEL_W))
            window = ((image * pooled_height + row) * pooled_width + column) * channels + channel
            chosen = tl.load(CHOICE + window, holds, -1) == i * KERNEL_W + j
            total += tl.where(chosen, tl.load(DY + window, holds, 0.0).to(tl.float32), 0.0)
    if LINE is not None:
        line, present = LINE + channel, channel < channels
        centred = tl.load(X + offset, mask).to(tl.float32) - tl.load(line + 2 * channels, present)
        total += tl.load(line, present) + tl.load(line + channels, present) * centred
    tl.store(DX + offset, total, mask)


def max_pool(layer: Pooling, x: Tensor) -> Tensor:
    return _MaxPool.apply(x.movedim(1, -1).contiguous(), layer.windows(x.shape)).movedim(-1, 1)


def choose(x: Tensor, windows: list[Windows], gamma: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each window's cell with the greatest x * gamma, and its place. Axes are N, H, W, C."""
    y = x.new_empty(len(x), windows[0].number, windows[1].number, x.shape[3])
    choice = torch.empty_like(y, dtype=torch.int8)
    _launch(pool_forward, y, [x, y, choice, gamma], *windows)
    return y, choice


def spread(
    dy: Tensor,
    choice: Tensor,
    windows: list[Windows],
    x: Tensor | None = None,
    line: Tensor | None = None,
) -> Tensor:
    """Send gradients back to the chosen cells, and add line[0] + line[1] * (x - line[2]) to all."""
    dx = dy.new_empty(len(dy), windows[0].size, windows[1].size, dy.shape[3])
    _launch(pool_backward, dx, [dx, dy, choice, x, line], *windows)
    return dx


def _launch(
    kernel: Any, covered: Tensor, tensors: list[Tensor | None], down: Windows, across: Windows
) -> None:
    channels = covered.shape[-1]
    pixels, tile_channels = covered.numel() // channels, min(triton.next_power_of_2(channels), 128)
    tile_pixels = _TILE // tile_channels
    kernel[triton.cdiv(pixels, tile_pixels), triton.cdiv(channels, tile_channels)](
        *tensors, pixels, channels, down.size, across.size, down.number, across.number,
        down.kernel, down.stride, down.pad, across.kernel, across.stride, across.pad,
        tile_pixels, tile_channels,
    )  # fmt: skip


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, windows: list[Windows]) -> Tensor:
        y, choice = choose(x, windows)
        ctx.windows = windows
        ctx.save_for_backward(choice)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return spread(dy.contiguous(), ctx.saved_tensors[0], ctx.windows), None
