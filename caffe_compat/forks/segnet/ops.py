"""The maths of SegNet's BN."""

from typing import Any

import torch
from torch import Tensor, nn

from ...ops.segmentation import along_channels, centred_in_batch
from ...ops.tensors import widen


class SegNetNorm(nn.Module):
    """A scale and a shift. If it `normalizes`, that is by the batch's statistics, even in eval.

    Further tops are the batch's mean and variance.
    """

    def __init__(self, channels: int, normalizes: bool = True, tops: int = 1) -> None:
        super().__init__()
        self.normalizes, self.tops = normalizes, tops
        self.weight = nn.Parameter(torch.ones(1, channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, x: Tensor) -> Any:
        x, gain, shift = widen(x), along_channels(self.weight, x), along_channels(self.bias, x)
        if not self.normalizes:
            return x * gain + shift
        centred, mean, variance = centred_in_batch(x)
        y = centred * (gain * (variance + 1e-9).rsqrt()) + shift
        statistics = (each.detach().reshape(1, -1, 1, 1) for each in (mean, variance))
        return (y, *statistics)[: self.tops] if self.tops > 1 else y
