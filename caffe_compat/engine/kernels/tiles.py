"""Covering a (rows, channels) matrix with programs, and summing its columns across them.

Axis 0 of the grid picks a band of columns, and axis 1 a part of the rows. One kernel leaves each
program's column sums in a buffer; every program of the next adds these up for its own columns,
which needs neither atomics nor a kernel between the two.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

# The best of a sweep over SimpleNet's step on an H100. Narrow tiles keep the buffer of sums small.
_TILE, _SMALL_TILE, _WIDTH, _STAGES, _WARPS_PER_PROCESSOR = 2048, 512, 32, 5, 8


class Layout(NamedTuple):
    bands: int
    parts: int
    options: dict[str, Any]


def layout(x: Tensor) -> Layout:
    """A grid that just fills the GPU, for a tensor whose last axis is its channels."""
    rows, channels, warps = x.numel() // x.shape[-1], x.shape[-1], 2 * x.element_size()
    programs = _processors(x.device) * _WARPS_PER_PROCESSOR // warps
    # Triton vectorises only rows that it knows to be aligned, and is slow on big tiles otherwise.
    small = x.numel() < _TILE * programs or channels % 16
    width = _WIDTH if channels > 16 else 16
    bands, height = triton.cdiv(channels, width), (_SMALL_TILE if small else _TILE) // width
    parts = min(max(programs // bands, 1), triton.cdiv(rows, height))
    options = {"HEIGHT": height, "WIDTH": width, "STAGES": _STAGES, "num_warps": warps}
    return Layout(bands, parts, {"rows": rows, "channels": channels, **options})


@cache
def _processors(device: torch.device) -> int:
    on_gpu = device.type == "cuda"
    return torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 2


@triton.jit
def columns(channels, WIDTH: tl.constexpr):
    """This program's column numbers, and which of them exist."""
    column = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    return column, column < channels


@triton.jit
def tile(index, rows, channels, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    """The row numbers, offsets and mask of this program's columns in one tile of rows."""
    column, inside = columns(channels, WIDTH)
    row = (index * HEIGHT + tl.arange(0, HEIGHT))[:, None]
    return row, row * channels + column[None, :], (row < rows) & inside[None, :]


@triton.jit
def per_channel(VALUES, absent, channels, WIDTH: tl.constexpr):
    column, inside = columns(channels, WIDTH)
    if VALUES is None:
        values = tl.full((WIDTH,), absent, tl.float32)
    else:
        values = tl.load(VALUES + column, inside, absent).to(tl.float32)
    return values


@triton.jit
def store_per_channel(TARGET, values, channels, WIDTH: tl.constexpr):
    if TARGET is not None:
        column, inside = columns(channels, WIDTH)
        tl.store(TARGET + column, values, inside)


@triton.jit
def store_sums(SUMS, first, second, channels, WIDTH: tl.constexpr):
    part, parts = tl.program_id(1), tl.num_programs(1)
    store_per_channel(SUMS + part * channels, tl.sum(first, 0), channels, WIDTH)
    store_per_channel(SUMS + (parts + part) * channels, tl.sum(second, 0), channels, WIDTH)


@triton.jit
def load_sums(SUMS, parts, channels, WIDTH: tl.constexpr):
    HEIGHT: tl.constexpr = 2048 // WIDTH
    first = tl.zeros((HEIGHT, WIDTH), tl.float32)
    second = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for index in range(tl.cdiv(parts, HEIGHT)):
        _, offset, mask = tile(index, parts, channels, HEIGHT, WIDTH)
        first += tl.load(SUMS + offset, mask, 0.0)
        second += tl.load(SUMS + parts * channels + offset, mask, 0.0)
    return tl.sum(first, 0), tl.sum(second, 0)
