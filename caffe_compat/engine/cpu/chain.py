"""A chain on the CPU: a hand-written backward pass, and in-place operations in both directions."""

from typing import Any

import torch
from torch import Tensor

from ...ops.tensors import widen
from ..activations import RELU
from ..chain import Chain


def run_chain(chain: Chain, x: Tensor, residual: Tensor | None) -> Tensor:
    """The bias is in `x` already."""
    _, gamma, beta = chain.learned
    if residual is not None:
        chain.check_residual(x, residual)
        residual = _as_matrix(residual)
    keep = _as_matrix(chain.dropout.mask(x)) if chain.dropout else None
    y = _CpuChain.apply(_as_matrix(x), gamma, beta, residual, keep, chain)
    return y.view(x.movedim(1, -1).shape).movedim(-1, 1)


def _as_matrix(x: Tensor) -> Tensor:
    """A blob as (positions, channels), which is free if it is channels-last."""
    return x.movedim(1, -1).contiguous().view(-1, x.shape[1])


class _CpuChain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor | None,
        beta: Tensor | None,
        residual: Tensor | None,
        keep: Tensor | None,
        chain: Chain,
    ) -> Tensor:
        dtype, x = x.dtype, widen(x)
        centred, y = x, torch.empty_like(x)
        inverse = x.new_ones(x.shape[1])
        if chain.norm:
            if chain.batch_statistics:
                mean = x.mean(0)
                centred = x - mean
                variance = torch.mul(centred, centred, out=y).mean(0)
                chain.norm.accumulate(mean, variance, len(x))
            else:
                mean, variance = chain.norm.stored_statistics()
                centred = x - mean
            inverse = (variance + chain.norm.eps).rsqrt()
        activation, scale = chain.activation, chain.dropout.scale if chain.dropout else 1
        # Dropout's scale goes into the gain and shift, if it can pass through the activation.
        boost = scale if not activation or activation.scales else 1
        gain = (inverse if gamma is None else inverse * gamma) * boost
        torch.addcmul(x.new_zeros(()) if beta is None else beta * boost, centred, gain, out=y)
        if residual is not None:
            y.add_(residual, alpha=boost)
        z = y if activation else None
        if activation is RELU:
            y.relu_()
        elif activation:
            y = activation.value(y, *activation.constants)
        if keep is not None:
            keep = keep.view(torch.uint8) if boost == scale else keep.to(y.dtype).mul_(scale)
            y.mul_(keep)
        y = y.to(dtype)
        if activation is RELU:  # the top is positive just where ReLU and Dropout both let z through
            z, keep = y, None
        ctx.chain, ctx.boost = chain, boost
        ctx.save_for_backward(centred, inverse, gain, z, keep)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (centred, inverse, gain, z, keep), activation = ctx.saved_tensors, ctx.chain.activation
        if activation is RELU:
            dz = widen(torch.ops.aten.threshold_backward(dy, z, 0))
        else:
            dz = widen(dy) if keep is None else widen(dy) * keep
            dz = activation.gradient(dz, z, *activation.constants) if activation else dz
        spare = dz * centred  # once summed, its memory serves for dx
        total, moment = dz.sum(0), spare.sum(0)
        needs_x, needs_gamma, needs_beta, needs_residual = ctx.needs_input_grad[:4]
        dx = dresidual = None
        if needs_x and ctx.chain.batch_statistics:
            torch.addcmul(dz, centred, moment * inverse.square(), value=-1 / len(dz), out=spare)
            dx = torch.addcmul(total * gain / -len(dz), spare, gain, out=spare)
        elif needs_x:
            dx = torch.mul(dz, gain, out=spare)
        if needs_residual:
            dresidual = dz if ctx.boost == 1 else dz.mul_(ctx.boost)
        dgamma = moment * inverse * ctx.boost if needs_gamma else None
        return dx, dgamma, total * ctx.boost if needs_beta else None, dresidual, None, None
