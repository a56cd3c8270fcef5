"""The maths of PSPNet's BN."""

import torch
from torch import Tensor, nn

from ...ops.segmentation import along_channels, centred_in_batch
from ...ops.tensors import widen


class MovingNorm(nn.Module):
    """Batch norm that keeps the biased variance, and `momentum` of its old statistics."""

    mean: Tensor
    variance: Tensor

    def __init__(
        self, *shape: int, momentum: float = 0.9, eps: float = 1e-5, frozen: bool = False
    ) -> None:
        super().__init__()
        self.momentum, self.eps, self.frozen = momentum, eps, frozen
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, float(frozen)))

    def forward(self, x: Tensor) -> Tensor:
        x, gain, shift = widen(x), along_channels(self.weight, x), along_channels(self.bias, x)
        if self.frozen:
            gain, shift = gain.detach(), shift.detach()
        if self.frozen or not self.training:
            centred, variance = x - along_channels(self.mean, x), along_channels(self.variance, x)
        else:
            centred, mean, variance = centred_in_batch(x)
            for kept, new in (self.mean, mean), (self.variance, variance):
                kept.detach().lerp_(new.detach().view(kept.shape), 1 - self.momentum)
        return centred * (gain * (variance + self.eps).rsqrt()) + shift
