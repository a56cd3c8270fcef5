"""LRN across channels, with a hand-written backward pass."""

from typing import Any

import torch
from torch import Tensor

from ...layers.normalization import LRN
from ...ops.tensors import widen
from ...proto.schema import LRNParameter


def normalize(layer: LRN, x: Tensor) -> Tensor:
    return _Normalize.apply(widen(x), layer.param.lrn_param)


def _window_sums(x: Tensor, size: int) -> Tensor:
    sums = x.clone()
    for offset in range(1, size // 2 + 1):
        sums[:, offset:].add_(x[:, :-offset])
        sums[:, :-offset].add_(x[:, offset:])
    return sums


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, options: LRNParameter) -> Tensor:
        size = options.local_size
        base = _window_sums(x * x, size).mul_(options.alpha / size).add_(options.k)
        if options.beta == 0.75:  # as nearly every net has it; two roots beat one power
            factor = base.rsqrt().rsqrt_().div_(base)
        else:
            factor = base.pow(-options.beta)
        ctx.options = options
        ctx.save_for_backward(x, base, factor)
        return x * factor

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (x, base, factor), options = ctx.saved_tensors, ctx.options
        direct = dy * factor
        sums = _window_sums((direct * x).div_(base), options.local_size)
        weight = -2 * options.alpha * options.beta / options.local_size
        return direct.addcmul_(x, sums, value=weight), None
