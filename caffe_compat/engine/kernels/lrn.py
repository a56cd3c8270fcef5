"""LRN across channels, as one kernel each way over a channels-last blob."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...layers.normalization import LRN
from ...proto.schema import LRNParameter
from .launches import Kernel

_BLOCK = 1024


@triton.jit
def _neighbour(VALUES, offset, absent, count, channels, BLOCK: tl.constexpr):
    """For each of this program's elements, the one that is `offset` channels away."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    channel = i % channels + offset
    inside = (i < count) & (channel >= 0) & (channel < channels)
    return tl.load(VALUES + i + offset, inside, absent).to(tl.float32)


@Kernel
@triton.jit
def lrn_forward(
    X, BASE, Y, count, channels, k, alpha, beta, SIZE: tl.constexpr, BLOCK: tl.constexpr
):
    i, squares = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.float32)
    for cell in tl.static_range(SIZE):
        near = _neighbour(X, cell - SIZE // 2, 0.0, count, channels, BLOCK)
        squares += near * near
    base = k + alpha / SIZE * squares
    x = _neighbour(X, 0, 0.0, count, channels, BLOCK)
    tl.store(Y + i, x * tl.exp2(-beta * tl.log2(base)), i < count)
    if BASE is not None:
        tl.store(BASE + i, base, i < count)


@Kernel
@triton.jit
def lrn_backward(
    X, BASE, Y, DY, DX, count, channels, k, alpha, beta, SIZE: tl.constexpr, BLOCK: tl.constexpr
):
    i, sums = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.float32)
    for cell in tl.static_range(SIZE):
        sums += (
            _neighbour(DY, cell - SIZE // 2, 0.0, count, channels, BLOCK)
            * _neighbour(Y, cell - SIZE // 2, 0.0, count, channels, BLOCK)
            / _neighbour(BASE, cell - SIZE // 2, 1.0, count, channels, BLOCK)
        )
    x = _neighbour(X, 0, 0.0, count, channels, BLOCK)
    dy = _neighbour(DY, 0, 0.0, count, channels, BLOCK)
    factor = tl.exp2(-beta * tl.log2(_neighbour(BASE, 0, 1.0, count, channels, BLOCK)))
    tl.store(DX + i, dy * factor - 2 * alpha * beta / SIZE * x * sums, i < count)


def normalize(layer: LRN, x: Tensor) -> Tensor:
    return _Normalize.apply(x.movedim(1, -1).contiguous(), layer.param.lrn_param).movedim(-1, 1)


def _launch(kernel: Any, options: LRNParameter, x: Tensor, *others: Tensor | None) -> None:
    kernel[triton.cdiv(x.numel(), _BLOCK),](
        x, *others, x.numel(), x.shape[-1],
        options.k, options.alpha, options.beta, options.local_size, _BLOCK,
    )  # fmt: skip


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, options: LRNParameter) -> Tensor:
        base = torch.empty_like(x, dtype=torch.float32) if ctx.needs_input_grad[0] else None
        y, ctx.options = torch.empty_like(x), options
        _launch(lrn_forward, options, x, base, y)
        ctx.save_for_backward(x, base, y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        x, base, y = ctx.saved_tensors
        dx = torch.empty_like(x)
        _launch(lrn_backward, ctx.options, x, base, y, dy.contiguous(), dx)
        return dx, None
