"""Functions of each element alone, where torch.nn has no equal."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import widen


def swish(x: Tensor, beta: float = 1) -> Tensor:
    return x * (beta * x).sigmoid()


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """The gradient passes at the bounds too, which torch's releases disagree on."""
    clipped = x.detach().clamp(low, high)
    return x.where(x == clipped, clipped)


def exceeds(x: Tensor, threshold: float = 0) -> Tensor:
    """1 where x is above the threshold, and 0 elsewhere."""
    return (x > threshold).to(x.dtype)


def leaky_relu6(x: Tensor, slope: float) -> Tensor:
    return F.leaky_relu(x, slope).clamp(max=6)


def power(x: Tensor, exponent: float = 1, scale: float = 1, shift: float = 0) -> Tensor:
    base = shift + scale * widen(x)
    return base if exponent == 1 else base**exponent


def exponential(x: Tensor, base: float = math.e, scale: float = 1, shift: float = 0) -> Tensor:
    return torch.exp((shift + scale * widen(x)) * math.log(base))


def logarithm(x: Tensor, base: float = math.e, scale: float = 1, shift: float = 0) -> Tensor:
    return (shift + scale * widen(x)).log() / math.log(base)


class UnscaledDropout(nn.Dropout):
    """Scales down when testing, instead of up when training."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * (1 - self.p)
