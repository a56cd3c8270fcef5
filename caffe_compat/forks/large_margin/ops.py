"""Inner products in which the labelled class's angle is multiplied."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.loss import with_gradient_of
from ...ops.tensors import Indices, as_indices, widen


def unit_rows(weight: Tensor, eps: float = 0) -> Tensor:
    """Rescales the stored rows to length 1. The gradient takes no account of that."""
    rows = weight.detach()
    rows = rows * (rows.square().sum(1, keepdim=True) + eps).rsqrt()
    if not torch.compiler.is_exporting():
        weight.data.copy_(rows)
    return with_gradient_of(rows, weight)


def multiplied_angle(cosines: Tensor, m: int) -> tuple[Tensor, Tensor]:
    """ψ(θ) = ±cos(mθ) - 2k, which keeps falling as θ passes k π / m; and its slope in cos θ."""
    k = torch.zeros_like(cosines)
    sign, value, ratio = k + 1, cosines, k + 1  # cos(jθ), and sin(jθ) / sin θ
    for j in range(1, m):
        is_past = cosines < math.cos(j * math.pi / m)
        k, sign = k + is_past.to(k), torch.where(is_past, -sign, sign)
        value, ratio = value * cosines - ratio * (1 - cosines.square()), ratio * cosines + value
    return sign * value - 2 * k, sign * m * ratio


class LargeMarginLinear(nn.Module):
    """x Wᵀ, but with |x| |w| (ψ(θ) + λ cos θ) / (1 + λ) for the label.

    At pass t of training, λ is base (1 + gamma t) ^ -power, and at least `lambda_min`.
    """

    passes: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        m: int,
        base: float = 1,
        gamma: float = 0,
        power: float = 1,
        lambda_min: float = 0,
        with_lambda: bool = False,
    ) -> None:
        super().__init__()
        self.m, self.with_lambda = m, with_lambda
        self.base, self.gamma, self.power, self.lambda_min = base, gamma, power, lambda_min
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / math.sqrt(inputs))
        self.register_buffer("passes", torch.zeros(1, dtype=torch.int64))

    def forward(self, x: Tensor, labels: Tensor, indices: Indices = as_indices) -> Any:
        decay = (1 + self.gamma * (self.passes + 1).float()) ** -self.power
        if self.training and not torch.compiler.is_exporting():
            self.passes.add_(1)
        blend = (self.base * decay).clamp(min=self.lambda_min)
        rows, weight = widen(x).flatten(1), self.class_rows()
        scores = widen(F.linear(rows, weight))
        if self.m > 1:
            classes = indices(labels, weight.shape[0]).reshape(-1, 1)
            margins = self.margins(rows, weight[classes[:, 0]]) / (1 + blend)
            scores = scores.scatter(1, classes, scores.gather(1, classes) + margins)
        return (scores, blend) if self.with_lambda else scores

    def class_rows(self) -> Tensor:
        return self.weight

    def margins(self, x: Tensor, w: Tensor) -> Tensor:
        """|x| |w| (ψ(θ) - cos θ), row by row."""
        products = (x * w).sum(1, keepdim=True)
        lengths = x.norm(dim=1, keepdim=True) * w.norm(dim=1, keepdim=True) + 1e-9
        return lengths * multiplied_angle(products / lengths, self.m)[0] - products
