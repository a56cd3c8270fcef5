"""SoftmaxWithLoss on rows of scores, in a third of the calls that its general form makes."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from ...graph.graph import Operation
from ...layers.base import Layer
from ...layers.loss import SoftmaxWithLoss
from ...ops.loss import MAX_LOG_LOSS
from ...ops.tensors import widen
from ..arena import Arena
from ..engine import Engine

_MEAN, _SUM = 1, 2  # torch's numbers for these reductions
_NO_LABEL = -1


def suits_row_loss(layer: Layer) -> bool:
    if type(layer) is not SoftmaxWithLoss:
        return False
    return layer.ignored is None and len(layer.param.top) < 2 and layer.class_axis == 1


def row_loss(layers: Sequence[Layer], engine: Engine, arena: Arena | None) -> Operation:
    return partial(_loss, cast(SoftmaxWithLoss, layers[0]))


def _loss(layer: SoftmaxWithLoss, x: Tensor, labels: Tensor) -> Any:
    if x.numel() != len(x) * layer.classes:  # as with a label for each pixel
        return layer(x, labels)
    layer.check_bottoms(x.shape, labels.shape)
    classes = layer.indices(labels.reshape(-1), layer.classes)
    reduction = _SUM if layer.normalizer(classes) == 1 else _MEAN
    return _RowLoss.apply(widen(x).reshape(len(x), -1), classes, reduction)


class _RowLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, classes: Tensor, reduction: int) -> Tensor:
        logs, ctx.options = x.log_softmax(1), (None, reduction, _NO_LABEL)
        floored = logs.clamp(min=-MAX_LOG_LOSS)
        loss, count = torch.ops.aten.nll_loss_forward(floored, classes, *ctx.options)
        ctx.save_for_backward(logs, classes, count)
        return loss

    @staticmethod
    def backward(ctx: Any, dloss: Tensor) -> tuple[Tensor, None, None]:
        logs, classes, count = ctx.saved_tensors
        dlogs = torch.ops.aten.nll_loss_backward(dloss, logs, classes, *ctx.options, count)
        return torch._log_softmax_backward_data(dlogs, logs, 1, logs.dtype), None, None
