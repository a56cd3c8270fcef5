"""Moving values without changing them, and resizing maps."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .tensors import Indices, as_indices


def concat(*parts: Tensor, dim: int) -> Tensor:
    return torch.cat(parts, dim)


def crop(x: Tensor, reference: Tensor, axis: int = 2, offsets: Sequence[int] = (0,)) -> Tensor:
    """x, cut from `axis` on to the reference's sizes. A single offset serves every axis."""
    for i, each in enumerate(range(axis % x.ndim, x.ndim)):
        x = x.narrow(each, offsets[i % len(offsets)], reference.shape[each])
    return x


def new_shape(old: Sequence[int], dims: Sequence[int], axis: int, num_axes: int) -> list[int]:
    start = axis if axis >= 0 else len(old) + axis + 1
    end = len(old) if num_axes == -1 else start + num_axes
    copied = [*old[start:], *[0] * len(dims)]
    return [*old[:start], *(size or copied[i] for i, size in enumerate(dims)), *old[end:]]


def reshape(x: Tensor, dims: Sequence[int], axis: int = 0, num_axes: int = -1) -> Tensor:
    """Replaces `num_axes` axes from `axis` on by `dims`: 0 copies a size, and -1 infers one."""
    return x.reshape(new_shape(x.shape, dims, axis, num_axes))


def equal_parts(x: Tensor, count: int, dim: int) -> tuple[Tensor, ...]:
    """Not `chunk`, which for a free size would need ONNX's sequences."""
    return x.split_with_sizes([x.shape[dim] // count] * count, dim)


def tile(x: Tensor, tiles: int, axis: int = 1) -> Tensor:
    return x.repeat([tiles if each == axis % x.ndim else 1 for each in range(x.ndim)])


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    """The axes that `order` leaves out follow it, in their own order."""
    return x.permute([*order, *(axis for axis in range(x.ndim) if axis not in order)]).contiguous()


def shuffle_channels(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def reindex(x: Tensor, order: Tensor, indices: Indices = as_indices) -> Tensor:
    return x.index_select(0, indices(order, x.shape[0]))


def filter_items(*batches: Tensor) -> Tensor | tuple[Tensor, ...]:
    """The items of each batch for which the last one is not zero."""
    chosen = batches[-1].reshape(-1).nonzero()[:, 0]
    kept = tuple(x.index_select(0, chosen) for x in batches[:-1])
    return kept if len(kept) > 1 else kept[0]


def resize(
    x: Tensor,
    like: Tensor | None = None,
    size: Sequence[int] = (),
    zoom: tuple[int, int] | None = None,
    pad: tuple[int, int] = (0, 0),
) -> Tensor:
    """Bilinear, with corners aligned, after the pad. `zoom` is a numerator and a denominator."""
    x = F.pad(x, pad * 2) if any(pad) else x
    if zoom:
        size = [(side - 1) // zoom[1] * zoom[0] + 1 for side in x.shape[2:]]
    elif like is not None and not size:
        size = like.shape[2:]
    return F.interpolate(x, list(size), mode="bilinear", align_corners=True)


def unpool(
    x: Tensor,
    mask: Tensor,
    scale: tuple[int, int] = (2, 2),
    trim: tuple[int, int] = (0, 0),
    size: tuple[int, int] = (0, 0),
    indices: Indices = as_indices,
) -> Tensor:
    """Zeros, with each value of x at the place that a pooling's mask gives.

    A side that `size` leaves 0 is that of x, times `scale`, less `trim`.
    """
    height, width = (size[i] or x.shape[2 + i] * scale[i] - trim[i] for i in range(2))
    places = indices(mask, height * width).flatten(2)
    spread = x.new_zeros(*x.shape[:2], height * width).scatter(2, places, x.flatten(2))
    return spread.unflatten(2, (height, width))
