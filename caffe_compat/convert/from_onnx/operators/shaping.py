"""Operators that move values without changing them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....proto.binary import Shape
from ...tracing.builder import require
from ..values import Budget
from .registry import operator


@operator("Identity", "Cast", "CastLike")
def _same(
    x: Tensor, like: Any = None, to: int = 0, saturate: int = 1, round_mode: str = ""
) -> Tensor:
    return x


@operator("Dropout")
def _dropout(x: Tensor, ratio: Any = 0.5, training_mode: Any = False, seed: int = 0) -> Tensor:
    require(not training_mode, "in training mode")
    return F.dropout(x, 0.5 if ratio is None else float(ratio), training=False)


@operator("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(
    x: Tensor, *_: Any, shapes: Sequence[Shape], allowzero: int = 0, axis: int = 1, axes: Any = ()
) -> Tensor:
    return x.reshape(shapes[0])


@operator("Transpose")
def _transpose(x: Tensor, perm: Sequence[int] = ()) -> Tensor:
    return x.permute(list(perm or reversed(range(x.ndim)))).contiguous()


@operator("Concat")
def _concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat([part for part in parts if part.numel()], axis)


@operator("Split")
def _split(
    x: Tensor, split: Any = (), *, shapes: Sequence[Shape], axis: int = 0, num_outputs: int = 0
) -> Sequence[Tensor]:
    return x.split([shape[axis] for shape in shapes], axis)


@operator("Slice")
def _slice(
    x: Tensor,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, before = x.shape[axis], [slice(None)] * (axis % x.ndim)
        cells = range(size)[max(start, -size) : end : step]
        x = x[(*before, slice(cells[0], cells[-1] + 1, cells.step) if step > 0 else list(cells))]
    return x


@operator("Gather")
def _gather(x: Tensor, indices: Any, shapes: Sequence[Shape], axis: int = 0) -> Tensor:
    cells = torch.arange(x.shape[axis])[torch.tensor(indices).flatten()]
    return x.index_select(axis, cells).reshape(shapes[0])


@operator("Expand")
def _expand(x: Tensor, _: Any, shapes: Sequence[Shape]) -> Tensor:
    return x.expand(shapes[0])


def padded(x: Tensor, starts: Sequence[int], ends: Sequence[int], value: float = 0) -> Tensor:
    """`starts` and `ends` are for the last axes."""
    sides = [side for pair in zip(starts[::-1], ends[::-1], strict=True) for side in pair]
    most = 2 * max(sides, default=0)  # as Caffe's layers would pad it
    Budget.for_tensors().spend(4 * math.prod(n + most * (i > 1) for i, n in enumerate(x.shape)))
    return F.pad(x, sides, value=value)


@operator("Pad")
def _pad(
    x: Tensor,
    pads: Sequence[int],
    value: Any = None,
    axes: Sequence[int] | None = None,
    mode: Any = "constant",  # NumPy has the same names
) -> Tensor:
    starts, ends = [0] * x.ndim, [0] * x.ndim
    for i, axis in enumerate(axes or range(x.ndim)):
        starts[axis], ends[axis] = pads[i], pads[i + len(pads) // 2]
    if mode == "constant":
        return padded(x, starts, ends, 0 if value is None else float(value))
    for axis, (size, start, end) in enumerate(zip(x.shape, starts, ends, strict=True)):
        kept = np.arange(max(-start, 0), size + min(end, 0))
        cells = np.pad(kept, (max(start, 0), max(end, 0)), mode)
        x = x.index_select(axis, torch.from_numpy(cells))
    return x


@operator("DepthToSpace")
def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR" and x.shape[1] > blocksize**2:
        x = F.channel_shuffle(x, blocksize**2)
    return F.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth")
def _space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    y = F.pixel_unshuffle(x, blocksize)
    return F.channel_shuffle(y, x.shape[1]) if mode == "DCR" and x.shape[1] > 1 else y


@operator("Tile")
def _tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    return x.repeat(repeats)
