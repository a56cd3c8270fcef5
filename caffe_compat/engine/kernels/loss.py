"""SoftmaxWithLoss on a matrix of scores, as one kernel each way in place of some thirty."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...layers.loss import SoftmaxWithLoss
from ...ops.loss import MAX_LOG_LOSS
from .launches import Kernel

_TILE = 2048
_MAX_CLASSES = 16384  # a row must fit in a program's registers


def suits_softmax_loss(layer: SoftmaxWithLoss) -> bool:
    simple = layer.ignored is None and len(layer.param.top) < 2
    return simple and layer.class_axis == 1 and layer.classes <= _MAX_CLASSES


@Kernel
@triton.jit(do_not_specialize=["rows"])
def softmax_loss_kernel(
    X, LABELS, BAD_LABEL, LOSSES, DLOSS, DX, rows, classes, weight,
    CAP: tl.constexpr, ROWS: tl.constexpr, CLASSES: tl.constexpr,
):  # fmt: skip
    """Writes each program's part of the loss to LOSSES or, given DLOSS, the gradient to DX."""
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, CLASSES)[None, :]
    offset, present = row[:, None] * classes + column, row < rows
    mask = present[:, None] & (column < classes)
    x = tl.where(column < classes, tl.load(X + offset, mask, 0.0).to(tl.float32), -float("inf"))
    x -= tl.max(x, 1)[:, None]
    total = tl.sum(tl.exp(x), 1)
    label = tl.load(LABELS + row, present, 0.0).to(tl.float32)
    right = column == label.to(tl.int32)[:, None]
    if DLOSS is None:
        tl.store(BAD_LABEL + row * 0, label, ~((label > -1) & (label < classes)))
        terms = tl.log(total) - tl.sum(tl.where(right, x, 0.0), 1)
        terms = tl.where(present, tl.where(terms > CAP, CAP, terms), 0.0)
        tl.store(LOSSES + tl.program_id(0), tl.sum(terms, 0) * weight)
    else:
        error = tl.exp(x) / total[:, None] - right.to(tl.float32)
        tl.store(DX + offset, error * (tl.load(DLOSS) * weight), mask)


def softmax_loss(layer: SoftmaxWithLoss, x: Tensor, labels: Tensor) -> Any:
    if not len(x) or x.numel() != len(x) * layer.classes:  # as with a label for each pixel
        return layer(x, labels)
    layer.check_bottoms(x.shape, labels.shape)
    scores = x.reshape(len(x), -1).contiguous()
    return _SoftmaxLoss.apply(scores, labels.detach().reshape(-1).contiguous(), layer)


def _launch(layer: SoftmaxWithLoss, x: Tensor, labels: Tensor, dloss: Tensor | None) -> Tensor:
    rows, classes = x.shape
    tile_classes = triton.next_power_of_2(classes)
    tile_rows = max(_TILE // tile_classes, 1)
    programs = triton.cdiv(rows, tile_rows)
    result = x.new_empty(programs, dtype=torch.float32) if dloss is None else torch.empty_like(x)
    softmax_loss_kernel[programs,](
        x, labels, layer.extreme_indices, result, dloss, result,
        rows, classes, 1 / layer.normalizer(labels), MAX_LOG_LOSS, tile_rows, tile_classes,
        num_warps=8,
    )  # fmt: skip
    return result


class _SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, labels: Tensor, layer: SoftmaxWithLoss) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(x, labels)
        parts = _launch(layer, x, labels, None)
        return parts[0] if len(parts) == 1 else parts.sum()

    @staticmethod
    def backward(ctx: Any, dloss: Tensor) -> tuple[Tensor, None, None]:
        x, labels = ctx.saved_tensors
        return _launch(ctx.layer, x, labels, dloss), None, None
