"""CenterLoss."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ...layers.base import register_layer
from ...layers.loss import RowLoss
from ...layers.op import Op
from ...layers.window import positive
from ...ops.loss import euclidean_loss
from ...ops.tensors import Indices, as_indices, widen
from ...proto.binary import Shape, describe


class PullCenters(torch.autograd.Function):
    """Each item's center. A center's gradient is Σ(center - x) / (1 + its items), come what may."""

    @staticmethod
    def forward(ctx: Any, centers: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        ctx.save_for_backward(centers, rows, classes)
        return centers[classes]

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, None, None]:
        centers, rows, classes = ctx.saved_tensors
        counts = (classes[:, None] == classes).sum(1, keepdim=True)
        pulls = (centers[classes] - rows) / (counts + 1)
        return torch.zeros_like(centers).index_put_((classes,), pulls, accumulate=True), None, None


class Centers(nn.Module):
    """Center loss, with a learned center for each class."""

    def __init__(self, classes: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(classes, features))

    def forward(self, x: Tensor, labels: Tensor, indices: Indices = as_indices) -> Tensor:
        rows, classes = widen(x).flatten(1), indices(labels, len(self.weight)).flatten()
        return euclidean_loss(rows, PullCenters.apply(self.weight, rows.detach(), classes))


@register_layer("CenterLoss")
class CenterLoss(RowLoss):
    """Σ|x - center[label]|² / 2N. The centers' gradient does not depend on the loss_weight."""

    honours = ("center_loss_param",)
    second_bottom = "index"
    is_loss = False  # as in the fork, it counts only if it is given a loss_weight
    follows_loss_scale = False

    def setup(self, *shapes: Shape) -> None:
        options = self.param.center_loss_param
        features = math.prod(shapes[0][self.axis(options.axis, shapes[0]) :])
        shape = positive(self, "center_loss_param"), features
        self.add_blob("weight", shape, options.center_filler)

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        if math.prod(shapes[0][1:]) != (features := self.blob_specs[0].shape[1]):
            given = describe(shapes[0])
            raise self.error(f"its bottom is {given}, but each center has {features} values")

    def op(self) -> Op:
        return Op(Centers, *self.blob_specs[0].shape)
