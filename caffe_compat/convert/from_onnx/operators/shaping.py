"""Operators that move values without changing them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...tracing.builder import require
from ..values import Budget
from .registry import operator

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@operator("Identity", "Cast", "CastLike")
def _same(
    x: Tensor, like: Any = None, to: int = 0, saturate: int = 1, round_mode: str = ""
) -> Tensor:
    return x


@operator("Dropout")
def _dropout(x: Tensor, ratio: Any = 0.5, training_mode: Any = False, seed: int = 0) -> Tensor:
    require(not training_mode, "in training mode")
    return F.dropout(x, 0.5 if ratio is None else float(ratio), training=False)


@operator("Reshape")
def _reshape(x: Tensor, shape: Sequence[int], allowzero: int = 0) -> Tensor:
    return x.reshape([size or (0 if allowzero else x.shape[i]) for i, size in enumerate(shape)])


@operator("Flatten")
def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(x.shape[:axis].numel(), x.shape[axis:].numel())


@operator("Squeeze")
def _squeeze(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return x.squeeze(tuple(axes)) if axes else x.squeeze()


@operator("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    axes, shape = axes if isinstance(axes, list) else [axes], list(x.shape)
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return x.reshape(shape)


@operator("Transpose")
def _transpose(x: Tensor, perm: Sequence[int] = ()) -> Tensor:
    return x.permute(list(perm or reversed(range(x.ndim)))).contiguous()


@operator("Concat")
def _concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat([part for part in parts if part.numel()], axis)


@operator("Split")
def _split(
    x: Tensor, split: Sequence[int] = (), *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> Sequence[Tensor]:
    return x.split(split or math.ceil(x.shape[axis] / outputs), axis)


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
def _gather(x: Tensor, indices: Any, axis: int = 0) -> Tensor:
    axis, index = axis % x.ndim, torch.tensor(indices, dtype=torch.int64)
    places = [range(x.shape[axis])[i] for i in index.flatten().tolist()]
    taken = x.index_select(axis, torch.tensor(places))
    return taken.reshape(x.shape[:axis] + index.shape + x.shape[axis + 1 :])


@operator("Expand")
def _expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.expand(np.broadcast_shapes(x.shape, tuple(shape)))


def padded(
    x: Tensor, starts: Sequence[int], ends: Sequence[int], mode: str = "constant", value: float = 0
) -> Tensor:
    """`starts` and `ends` are for the last axes."""
    sides = [side for pair in zip(starts[::-1], ends[::-1], strict=True) for side in pair]
    while sides and not any(sides[-2:]):
        del sides[-2:]
    if not sides:
        return x
    most = 2 * max(sides)  # as Caffe's layers would pad it
    Budget.for_tensors().spend(4 * math.prod(n + most * (i > 1) for i, n in enumerate(x.shape)))
    if mode == "constant":
        return F.pad(x, sides, value=value)
    require(
        x.ndim > 2 and len(sides) <= 2 * x.ndim - 4,
        f"in the mode {mode}, other than around an image",
    )
    return F.pad(x, sides + [0] * (2 * x.ndim - 4 - len(sides)), _PAD_MODES[mode])


@operator("Pad")
def _pad(
    x: Tensor,
    pads: Sequence[int],
    value: Any = None,
    axes: Sequence[int] | None = None,
    mode: str = "constant",
) -> Tensor:
    starts, ends = [0] * x.ndim, [0] * x.ndim
    for i, axis in enumerate(axes or range(x.ndim)):
        starts[axis], ends[axis] = pads[i], pads[i + len(pads) // 2]
    return padded(x, starts, ends, mode, 0 if value is None else float(value))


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
