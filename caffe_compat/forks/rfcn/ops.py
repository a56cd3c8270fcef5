"""Position-sensitive pooling, and picking the hardest regions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.tensors import Indices, as_indices, widen


def ps_roi_pool(
    x: Tensor, regions: Tensor, size: int, scale: float, indices: Indices = as_indices
) -> Tensor:
    """Averages each of a region's size x size bins, from a channel of that bin's own.

    torchvision's rounds the corners after scaling them, and so has other bins.
    """
    regions = widen(regions.detach()).reshape(-1, 5)
    corners = (regions[:, 1:].abs() + 0.5).floor() * regions[:, 1:].sign()
    first, last = corners[:, :2] * scale, (corners[:, 2:] + 1) * scale
    steps = (last - first).clamp(min=0.1) / torch.full_like(first, size)
    edges = torch.arange(size + 1, device=x.device) * steps[..., None] + first[..., None]
    starts, ends = edges[..., :-1].floor(), edges[..., 1:].ceil()
    left, right = (e[:, 0, None, None, :].clamp(0, x.shape[3]).long() for e in (starts, ends))
    top, bottom = (e[:, 1, None, :, None].clamp(0, x.shape[2]).long() for e in (starts, ends))

    # A bin's sum is four entries of a table of running sums, which float32 would blur.
    table = F.pad(x, (1, 0, 1, 0)).double().cumsum(2).cumsum(3)
    channels = torch.arange(x.shape[1], device=x.device).view(-1, size, size)
    planes = indices(regions[:, 0], x.shape[0]).view(-1, 1, 1, 1) * x.shape[1] + channels

    def at(row: Tensor, column: Tensor) -> Tensor:
        return table.flatten()[(planes * table.shape[2] + row) * table.shape[3] + column]

    sums = (at(bottom, right) - at(bottom, left)) - (at(top, right) - at(top, left))
    return sums.to(regions.dtype) / ((bottom - top) * (right - left)).clamp(min=1)


def hardest_regions(
    regions: Tensor, losses: Tensor, labels: Tensor, weights: Tensor, count: int, ignore_label: int
) -> tuple[Tensor, Tensor]:
    """The labels and box weights of each image's `count` highest losses. The rest are ignored."""
    regions, weights = (
        x.detach().reshape(*x.shape, *[1] * (4 - x.ndim)) for x in (regions, weights)
    )
    images, losses = regions[:, :1].long(), losses.detach().flatten()
    places = torch.arange(losses.shape[0], device=losses.device)
    order = losses.sort(descending=True, stable=True).indices
    keys, regrouped = (images.flatten()[order] * losses.shape[0] + places).sort()
    # Now each image's regions are together, hardest first.
    owners = keys // losses.shape[0]
    is_early = (places < count) | (owners != owners[(places - count).clamp(min=0)])
    kept = torch.zeros_like(places).scatter(0, order[regrouped], is_early.long())
    is_kept = kept.view(images.shape) > 0
    labels = labels.detach().reshape(images.shape)
    return labels.where(is_kept, ignore_label), weights.where(is_kept, 0)
