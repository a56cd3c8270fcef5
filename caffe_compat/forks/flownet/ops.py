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
    size = size if like is None else like.shape[2:]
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
    size = size if like is None else like.shape[2:]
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
