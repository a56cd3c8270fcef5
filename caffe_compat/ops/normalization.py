"""Normalising by a batch's statistics, by neighbours, or by an item's own values."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import widen


def stored_statistics(blobs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and variance in a BatchNorm's blobs.

    Caffe's three are decaying sums of means, of variances and of ones. NVIDIA's five are finished
    averages, a blob that is not used, a scale and a shift.
    """
    mean, variance, factor, *affine = blobs
    if affine:
        return mean, variance
    scale = torch.where(factor == 0, 0, 1 / factor)
    return mean * scale, variance * scale


@torch.no_grad()
def add_statistics(
    blobs: Sequence[Tensor], mean: Tensor, variance: Tensor, count: int, fraction: float
) -> None:
    """Add those of a batch, taken over `count` values a channel, to a BatchNorm's blobs."""
    means, variances, factor, *affine = blobs
    if affine:
        share = torch.where(variances.any(), 1 - fraction, 1).to(means)
        means.lerp_(mean, share)
        variances.lerp_(variance, share)
        return
    means.mul_(fraction).add_(mean)
    variances.mul_(fraction).add_(variance, alpha=count / max(count - 1, 1))
    factor.mul_(fraction).add_(1)


def batch_norm(
    x: Tensor, blobs: Sequence[Tensor], training: bool, eps: float, fraction: float | None
) -> Tensor:
    """Without a fraction, training leaves the blobs as they are."""
    x, per_channel = widen(x), (x.shape[1], *[1] * (x.ndim - 2))
    if training:
        # torch's own batch_norm adds channels-last values one by one, and loses digits.
        others = [0, *range(2, x.ndim)]
        mean = x.mean(others)
        centred = x - mean.view(per_channel)
        variance = centred.square().mean(others)
        if fraction is not None:
            add_statistics(blobs, mean, variance, x.numel() // x.shape[1], fraction)
    else:
        mean, variance = stored_statistics(blobs)
        centred = x - mean.view(per_channel)
    y = centred * (variance + eps).rsqrt().view(per_channel)
    if len(blobs) == 3:
        return y
    return torch.addcmul(blobs[4].view(per_channel), y, blobs[3].view(per_channel))


class CaffeBatchNorm(nn.Module):
    """With the blobs of Caffe's layer or, if `scale_bias`, of NVIDIA's."""

    def __init__(
        self, channels: int, eps: float = 1e-5, fraction: float = 0.999, scale_bias: bool = False
    ) -> None:
        super().__init__()
        self.eps, self.fraction = eps, fraction
        for name, size in ("mean", channels), ("variance", channels), ("factor", 1):
            self.register_buffer(name, torch.zeros(size))
        self.weight = nn.Parameter(torch.ones(channels)) if scale_bias else None
        self.bias = nn.Parameter(torch.zeros(channels)) if scale_bias else None

    def forward(self, x: Tensor) -> Tensor:
        names = ["mean", "variance", "factor", "weight", "bias"][: 3 if self.bias is None else 5]
        blobs = [getattr(self, name) for name in names]
        return batch_norm(x, blobs, self.training, self.eps, self.fraction)


class FairAverages(nn.modules.batchnorm._BatchNorm):
    """torch's batch norm, with Caffe's statistics: a weighted mean of the batches so far.

    torch's own moving average forgets its first value slowly: at Caffe's usual momentum of 0.001,
    over thousands of batches. After those the two agree.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.track_running_stats and self.momentum):
            return super().forward(x)
        means, variances = self.get_buffer("running_mean"), self.get_buffer("running_var")
        mean, variance = torch.zeros_like(means), torch.zeros_like(variances)
        y = F.batch_norm(x, mean, variance, self.weight, self.bias, True, 1.0, self.eps)
        count = self.get_buffer("num_batches_tracked").add_(1)
        decay = math.log1p(-min(self.momentum, 1 - 1e-9))
        share = (-self.momentum / (count * decay).expm1()).to(means.dtype)
        means.lerp_(mean, share)
        variances.lerp_(variance, share)
        return y


class BatchNorm1d(FairAverages, nn.BatchNorm1d):
    pass


class BatchNorm2d(FairAverages, nn.BatchNorm2d):
    pass


class BatchNorm3d(FairAverages, nn.BatchNorm3d):
    pass


def lrn_across_channels(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    x, channels = widen(x), x.shape[1]
    reach = min(size // 2, channels - 1)
    squares = F.pad(x.square(), (0, 0, 0, 0, reach, reach))
    sums = sum(squares[:, i : i + channels] for i in range(2 * reach + 1))
    return x * (k + alpha / size * sums) ** -beta


def lrn_within_channel(x: Tensor, size: int, alpha: float, beta: float) -> Tensor:
    """Local response normalization over squares of size x size."""
    x = widen(x)
    # If avg_pool2d does the padding, torch 2.11 has a wrong channels-last gradient on a GPU.
    means = F.avg_pool2d(F.pad(x.square(), [size // 2] * 4), size, 1)
    return x * (1 + alpha * means) ** -beta


def standardize(x: Tensor, first_axis: int, eps: float | None = None) -> Tensor:
    """x - mean, over the axes from `first_axis` on. Given eps, divided by deviation + eps."""
    groups = widen(x).reshape(*x.shape[:first_axis], -1)
    centred = groups - groups.mean(-1, keepdim=True)
    if eps is None:
        return centred.view(x.shape)
    # Taking eps inside the root, as a constant, gives Caffe's gradient, which is finite at 0.
    variance = centred.square().mean(-1, keepdim=True)
    margin = eps * (2 * variance.detach().sqrt() + eps)
    return (centred / (variance + margin).sqrt()).view(x.shape)


class L2Normalize(nn.Module):
    """x / |x| times a learned scale. The norm is of each item if `across_spatial`, else pixel."""

    def __init__(self, *shape: int, across_spatial: bool, eps: float) -> None:
        super().__init__()
        self.across_spatial, self.eps = across_spatial, eps
        self.weight = nn.Parameter(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        x, axes = widen(x), list(range(1, x.ndim)) if self.across_spatial else [1]
        inverse = (x.square().sum(axes, keepdim=True) + self.eps).rsqrt()
        return x * inverse * self.weight.view(-1, *[1] * (x.ndim - 2))
