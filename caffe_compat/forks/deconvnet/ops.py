"""The maths of DeconvNet's layers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...ops.loss import top_k_accuracy, with_gradient_of
from ...ops.tensors import Indices, as_indices


def spread_over_windows(
    x: Tensor,
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    shared_out: bool = False,
) -> Tensor:
    """Adds each value to every cell of its window or, if `shared_out`, an equal part of it."""
    members = []
    for i in range(2):
        starts = torch.arange(x.shape[2 + i], device=x.device)[:, None] * stride[i]
        places = torch.arange(size[i], device=x.device) - starts
        inside = ((places >= 0) & (places < kernel[i])).to(x.dtype)
        members.append(inside / inside.sum(1, keepdim=True).clamp(min=1) if shared_out else inside)
    return members[0].T @ x @ members[1]


def tile_over_windows(
    x: Tensor, size: Sequence[int], kernel: Sequence[int], stride: Sequence[int]
) -> Tensor:
    """As in its fork, the gradient is a window's mean rather than its sum."""
    shared = spread_over_windows(x, size, kernel, stride, shared_out=True)
    return with_gradient_of(spread_over_windows(x, size, kernel, stride), shared)


def pixel_accuracy(
    scores: Tensor,
    labels: Tensor,
    k: int = 1,
    ignore_label: int | None = None,
    indices: Indices = as_indices,
) -> Tensor:
    share: Tensor = top_k_accuracy(scores, labels, k, ignore_label=ignore_label, indices=indices)
    return share.view(1, 1, 1, 1)
