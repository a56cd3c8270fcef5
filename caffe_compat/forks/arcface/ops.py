"""A margin on the labelled class's angle."""

import math

import torch
from torch import Tensor, nn

from ...ops.loss import by_item
from ...ops.tensors import Indices, as_indices


class AddAngleAtLabel(nn.Module):
    """In training, the label's cos θ becomes cos(θ + m), or past π, cos θ - m sin m."""

    def __init__(self, m: float) -> None:
        super().__init__()
        self.m = m

    def forward(self, x: Tensor, labels: Tensor, indices: Indices = as_indices) -> Tensor:
        if not self.training:
            return x
        rows, classes = by_item(x, labels, indices)
        own = rows.gather(1, classes)
        is_past, is_exact = own <= math.cos(math.pi - self.m), own >= 1
        angles = own.masked_fill(is_past | is_exact, 0).acos()  # its slope is infinite at ±1
        new = torch.where(is_past, own - self.m * math.sin(self.m), (angles + self.m).cos())
        return rows.scatter(1, classes, own.where(is_exact, new)).reshape(x.shape)
