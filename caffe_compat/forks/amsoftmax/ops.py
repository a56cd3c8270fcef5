"""Features and weights of length 1, and a margin on their cosines."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.loss import by_item, with_gradient_of
from ...ops.tensors import Indices, as_indices, widen
from ..large_margin.ops import unit_rows


def unit_channels(
    x: Tensor,
    p: int = 2,
    fix_gradient: bool = False,
    with_norm: bool = False,
    bp_norm: bool = False,
) -> Any:
    """x over its channels' p-norm, on four axes. `fix_gradient` leaves the gradient undivided."""
    x = widen(x).reshape(*x.shape, *[1] * (4 - x.ndim))
    sums = (x.square() if p == 2 else x.abs()).sum(1, keepdim=True) + 1e-6
    norm = sums.sqrt() if p == 2 else sums
    y = x / norm
    if fix_gradient:
        y = with_gradient_of(y, y * norm.detach())
    return (y, norm if bp_norm else norm.detach()) if with_norm else y


def channel_scale(
    x: Tensor, scales: Tensor, forward: bool = True, to_x: bool = True, to_scales: bool = True
) -> Tensor:
    """All the channels of a pixel times its scale. Each flag turns off a part of that."""
    scales = scales.reshape(x.shape[0], 1, *x.shape[2:])
    if forward and to_x and to_scales:
        return x * scales
    passed = (x * scales.detach() if to_x else x) + (x.detach() * scales if to_scales else 0)
    return with_gradient_of(x * scales if forward else x, passed)


class UnitLinear(nn.Linear):
    """Each forward pass first rescales the stored rows to length 1."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, unit_rows(self.weight, 1e-6), self.bias)


class AddAtLabel(nn.Module):
    """In training, adds a bias to the label's score, if the sum is above 0.

    At pass t the bias is base + (1 + gamma t) ^ power - 1, held between `low` and `high`.
    """

    passes: Tensor

    def __init__(
        self,
        base: float,
        gamma: float = 0,
        power: float = 1,
        low: float = -math.inf,
        high: float = math.inf,
        with_bias: bool = False,
    ) -> None:
        super().__init__()
        self.base, self.gamma, self.power, self.with_bias = base, gamma, power, with_bias
        self.low, self.high = low, high
        self.register_buffer("passes", torch.zeros(1, dtype=torch.int64))

    def forward(self, x: Tensor, labels: Tensor, indices: Indices = as_indices) -> Any:
        bias = x.new_zeros(1)
        if self.training:
            growth = (1 + self.gamma * self.passes.float()) ** self.power - 1
            if not torch.compiler.is_exporting():
                self.passes.add_(1)
            bias = (self.base + growth).clamp(min=self.low).clamp(max=self.high)
            rows, classes = by_item(x, labels, indices)
            own = rows.gather(1, classes)
            x = rows.scatter(1, classes, own + bias * (own > -bias)).reshape(x.shape)
        return (x, bias) if self.with_bias else x
