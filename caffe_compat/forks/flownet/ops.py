"""FlowNet's maths. In a true flow, NaN marks a pixel whose motion is unknown."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.tensors import widen


class ShiftChannels(nn.Module):
    """x * gain + shift, with the shifts repeated along the channels."""

    shifts: Tensor

    def __init__(self, shifts: Sequence[float], gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.register_buffer("shifts", torch.tensor(shifts).view(-1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return widen(x) * self.gain + self.shifts.repeat(x.shape[1] // len(self.shifts), 1, 1)


def correlate(
    first: Tensor,
    second: Tensor,
    kernel: int,
    reach: int,
    pad: int,
    stride: int,
    step: int,
    subtract: bool = False,
) -> Tensor:
    """A channel for each shift of `second`, by multiples of `step` up to `reach` on both axes.

    It holds the mean product, or absolute difference, over the channels and a window of `kernel`.
    """
    first = F.pad(first, [pad - reach] * 4)
    second = F.pad(second, [pad - reach % step] * 4)
    (height, width), rows = first.shape[2:], []
    for top in range(0, 2 * (reach - reach % step) + 1, step):
        shifted = second[:, :, top : top + height].unfold(3, width, step).transpose(2, 3)
        pairs = (first[:, :, None] - shifted).abs() if subtract else first[:, :, None] * shifted
        rows.append(pairs.mean(1))
    return F.avg_pool2d(torch.cat(rows, 1), kernel, stride)


def downsample_flow(x: Tensor, like: Tensor | None = None, size: Sequence[int] = ()) -> Tensor:
    """Triangular means of the known values, corners aligned. NaN where over a third is unknown."""
    x, size = x.detach(), size if like is None else like.shape[2:]
    if tuple(size) == x.shape[2:]:
        return x
    filters = []
    for old, new in zip(x.shape[2:], size, strict=True):
        centres = torch.arange(new, device=x.device) / (new - 1) * (old - 1)
        distances = (torch.arange(old, device=x.device) - centres[:, None]).abs()
        filters.append((1 - distances * ((new - 1) / (old - 1))).clamp(min=0))
    known, x = ~x.isnan(), widen(x)
    parts = x.where(known, 0), known.to(x), (~known).to(x)
    total, weight, unknown = (filters[0].to(x) @ part @ filters[1].to(x).T for part in parts)
    return (total / weight).where(2 * unknown <= weight, math.nan)


def resample(
    x: Tensor,
    like: Tensor | None = None,
    size: Sequence[int] = (),
    method: str = "LINEAR",
    antialias: bool = True,
) -> Tensor:
    x, size = x.detach(), size if like is None else like.shape[2:]
    ratios = [old / new for old, new in zip(x.shape[2:], size, strict=True)]
    for axis, ratio in enumerate(ratios):
        old = x.shape[2 + axis]
        # As in the fork, the half-pixel offset is that of the other axis.
        centres = torch.arange(size[axis], device=x.device) * ratio + ratios[1 - axis] / 2 - 0.5
        if method == "NEAREST":
            x = x.index_select(2 + axis, (centres + 0.5).floor().long().clamp(0, old - 1))
            continue
        d = (torch.arange(old, device=x.device) - centres[:, None]).abs()
        d = d / ratio if antialias and max(ratios) > 1 else d
        if method == "LINEAR":
            weights = (1 - d).clamp(min=0)
        else:
            near, far = d * d * (1.5 * d - 2.5) + 1, d * (d * (2.5 - 0.5 * d) - 4) + 2
            weights = near.where(d <= 1, far.where(d < 2, 0))
        total = weights.sum(1, keepdim=True)
        weights = (weights / total.where(total != 0, 1)).to(x)
        x = x @ weights.T if axis else weights @ x
    return x


def accumulate(
    *maps: Tensor, size: Sequence[int] = (0, 0), multiple: int = 0, has_reference: bool = False
) -> Tensor:
    """The channels of all the maps, each resized bilinearly with corners aligned."""
    if has_reference:
        maps, size = maps[:-1], maps[-1].shape[2:]
    else:
        largest = [max(x.shape[axis] for x in maps) for axis in (2, 3)]
        if multiple:
            size = [-(-side // multiple) * multiple for side in largest]
        if size[0] <= largest[0] or size[1] <= largest[1]:  # the fork grows both sides or neither
            size = largest
    return torch.cat([F.interpolate(x, size, mode="bilinear", align_corners=True) for x in maps], 1)


def channel_norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(widen(x), dim=1, keepdim=True)


def pixel_places(like: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's x, as a row, and its y, as a column."""
    y, x = (torch.arange(side, device=like.device).float() for side in like.shape[2:])
    return x, y[:, None]


def sample_at(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear, with zeros around the image. `x` and `y` are like one of its channels.

    `grid_sample` would round them to a scale of its own, and so choose either slope at a pixel.
    """
    (height, width), left, top = image.shape[2:], x.floor(), y.floor()
    corners = torch.arange(4, device=image.device).view(4, 1, 1)
    is_right, is_low = corners % 2 == 1, corners > 1
    column, row = left + is_right.float(), top + is_low.float()
    weights = (x - left).where(is_right, 1 - (x - left)) * (y - top).where(is_low, 1 - (y - top))
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    places = (row.long() * width + column.long()).where(inside, 0).flatten(1)[:, None]
    values = widen(image).flatten(2).gather(2, places.expand(-1, image.shape[1], -1))
    terms = values.unflatten(2, weights.shape[1:]) * weights[:, None]
    return terms.where(inside[:, None], 0).sum(2)


def warp(image: Tensor, flow: Tensor, fill: float = 0, overhang: bool = True) -> Tensor:
    """The image at each pixel's place plus its flow, or `fill` where that is outside it.

    With `overhang`, the last row and column reach one pixel further.
    """
    (height, width), (x, y) = image.shape[2:], pixel_places(flow)
    x, y = x + widen(flow[:, :1]), y + widen(flow[:, 1:])
    within = (x < width) & (y < height) if overhang else (x <= width - 1) & (y <= height - 1)
    inside = (x >= 0) & (y >= 0) & within
    x = x.where(inside & (x < width - 1), width - 1)
    y = y.where(inside & (y < height - 1), height - 1)
    return sample_at(image, x, y).where(inside, fill)


def centre_crop(image: Tensor, size: Sequence[int]) -> Tensor:
    """As in the fork, no sample is within 0.05 of the last row or column."""
    for axis, new in enumerate(size, 2):
        old = image.shape[axis]
        places = (torch.arange(new, device=image.device) + (old - new) / 2).clamp(max=old - 1.05)
        first = places.long()
        low, high = (image.index_select(axis, at.clamp(max=old - 1)) for at in (first, first + 1))
        image = low + (high - low) * (places - first).view(-1, *[1] * (3 - axis))
    return image


class Centring(nn.Module):
    """Crops the middle, and subtracts `values` or else the mean of its first `learning` passes.

    That mean, of each pixel or of each channel, includes the present pass.
    """

    passes: Tensor
    pixel_means: Tensor
    channel_means: Tensor

    def __init__(
        self,
        *shape: int,
        crop: bool = False,
        values: Sequence[float] = (),
        learning: int = 0,
        per_pixel: bool = True,
    ) -> None:
        super().__init__()
        self.size, self.values = shape[1:] if crop else (), values
        self.learning, self.per_pixel = learning, per_pixel
        self.register_buffer("passes", torch.zeros(1, 1, 1, 1))
        if learning:
            self.register_buffer("pixel_means", torch.zeros(1, *shape))
            self.register_buffer("channel_means", torch.zeros(1, shape[0], 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = centre_crop(widen(x.detach()), self.size)
        passes, keeps = self.passes + 1, self.training and not torch.compiler.is_exporting()
        if keeps:
            self.passes.copy_(passes)
        if not self.learning:
            shifted = [x[:, i : i + 1] - value for i, value in enumerate(self.values)]
            return torch.cat(shifted, 1) if shifted else x
        means = []
        for kept, axes in (self.pixel_means, [0]), (self.channel_means, [0, 2, 3]):
            moved = kept + (x.mean(axes, keepdim=True) - kept) / passes
            means.append(moved.where(passes <= self.learning, kept))
            if keeps:
                kept.copy_(means[-1])
        return x - means[0 if self.per_pixel else 1]


def flow_loss(
    x: Tensor,
    target: Tensor | None = None,
    per_pixel: bool = False,
    mean_of_channels: bool = False,
    by_known: bool = False,
    epsilon: float = 1e-2,
    plateau: float = 0,
) -> Tensor:
    """The sum of |error|, or `per_pixel` of sqrt(Σ error² + epsilon), over the batch's size.

    With `by_known` it is over the number of known pixels. Errors below `plateau` count as 0.
    """
    error = widen(x) if target is None else widen(x) - widen(target)
    known = ~error.isnan()
    error = error.where(known, 0)
    if per_pixel:
        squares = error.square().mean(1) if mean_of_channels else error.square().sum(1)
        total = (squares.where(squares >= plateau**2, 0) + epsilon).sqrt().sum()
    else:  # an error of 0 has a gradient of -1, as in the fork
        total = error.where(error > 0, -error).where(error.abs() >= plateau, 0).sum()
    return total / (known.sum() / x.shape[1] if by_known else x.shape[0])
