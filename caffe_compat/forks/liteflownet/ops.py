"""LiteFlowNet's maths."""

import math

import torch
from torch import Tensor

from ...ops.neuron import exponential
from ...ops.tensors import widen
from ..flownet.ops import pixel_places, sample_at


def pixel_grid(like: Tensor) -> Tensor:
    """Each pixel's x and y, as two channels."""
    return torch.stack(torch.broadcast_tensors(*pixel_places(like))).repeat(like.shape[0], 1, 1, 1)


def warp_to(image: Tensor, places: Tensor) -> Tensor:
    return sample_at(image, widen(places[:, :1]), widen(places[:, 1:]))


def negated_square(x: Tensor) -> Tensor:
    return -widen(x).square()


def exp_below_max(x: Tensor, base: float = math.e, scale: float = 1, shift: float = 0) -> Tensor:
    """Of x less its pixel's largest channel, which the gradient takes for a constant."""
    return exponential(x - x.detach().amax(1, keepdim=True), base, scale, shift)
