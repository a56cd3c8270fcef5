"""Layers without blobs, for which torch has no one call."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def crop(x: Tensor, reference: Tensor, offsets: Sequence[int]) -> Tensor:
    """x with its last axes, one for each offset, cut to the sizes of the reference."""
    for axis, offset in enumerate(offsets, -len(offsets)):
        x = x.narrow(axis, offset, reference.shape[axis])
    return x


def require_size(x: Tensor, axis: int, size: int) -> None:
    """For an axis along which the net would cut off anything more."""
    if x.shape[axis] != size:
        raise ValueError(f"axis {axis} of the input must be {size}, not {x.shape[axis]}")


def eltwise_max(first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
    """Unlike torch.maximum, a tie sends the whole gradient one way."""
    best = second
    for x in first, *others:
        best = x.where(x > best, best)
    return best


def lrn_within_channel(x: Tensor, size: int, alpha: float, beta: float) -> Tensor:
    """Local response normalization over squares of size x size."""
    return x / (1 + alpha * F.avg_pool2d(x.square(), size, 1, size // 2)) ** beta


def standardize(x: Tensor, first_axis: int, eps: float) -> Tensor:
    """(x - mean) / (deviation + eps), over the axes from `first_axis` on."""
    centred = subtract_mean(x, first_axis).reshape(*x.shape[:first_axis], -1)
    variance = centred.square().mean(-1, keepdim=True)
    # Inside the root, eps keeps the gradient finite where all values are equal.
    padding = eps * (eps + 2 * variance.detach().sqrt())
    return (centred / (variance + padding).sqrt()).view_as(x)


def subtract_mean(x: Tensor, first_axis: int) -> Tensor:
    rows = x.reshape(*x.shape[:first_axis], -1)
    return (rows - rows.mean(-1, keepdim=True)).reshape_as(x)


def top_k(x: Tensor, k: int, axis: int) -> tuple[Tensor, Tensor]:
    """The indices and values of the k largest. Of equal values, the later comes first."""
    values, indices = x.detach().sort(dim=axis, stable=True)
    return indices.flip(axis).narrow(axis, 0, k).float(), values.flip(axis).narrow(axis, 0, k)


def item_top_k(x: Tensor, k: int, with_values: bool = False) -> Tensor:
    """Each item's top k, as (N, 1, k, 1...), or (N, 2, k, 1...) with values after the indices."""
    found = top_k(x.reshape(len(x), -1), k, 1)[: 1 + with_values]
    return torch.stack(found, 1)[(..., *[None] * (x.ndim - 3))]


def im2col(x: Tensor, windows: Sequence[tuple[int, int, int, int]]) -> Tensor:
    """F.unfold for any axes. `windows` has each one's kernel, stride, pad and dilation."""
    channel_axis = x.ndim - len(windows) - 1
    for axis, (kernel, stride, pad, dilation) in enumerate(windows, -len(windows)):
        line = F.pad(x.movedim(axis, -1), (pad, pad)).movedim(-1, axis)
        taps = line.unfold(axis, dilation * (kernel - 1) + 1, stride)[..., ::dilation]
        x = taps.movedim(-1, channel_axis + 1).flatten(channel_axis, channel_axis + 1)
    return x


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(x, list(size), mode="bilinear", align_corners=True)


def zoom(x: Tensor, factor: int = 1, shrink: int = 1) -> Tensor:
    """Scale the distance between the corners by factor / shrink."""
    return resize(x, [(side - 1) // shrink * factor + 1 for side in x.shape[2:]])


def unpool(x: Tensor, mask: Tensor, height: int, width: int) -> Tensor:
    """Zeros, with each value of x at the place that the pooling's mask gives."""
    spread = x.new_zeros(*x.shape[:2], height * width)
    return spread.scatter(2, mask.flatten(2).long(), x.flatten(2)).unflatten(2, (height, width))
