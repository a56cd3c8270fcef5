"""A chain on the CPU: a hand-written backward pass, and in-place operations in both directions."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..activations import RELU
from ..chain import Chain

_LONGEST_ROW, _FEW_ROWS = 1024, 256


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


@lru_cache(1024)
def _rows_abreast(rows: int, channels: int) -> int:
    """How many rows to treat as one. torch adds rows one by one, so fewer and longer ones lose
    fewer digits, and fill its vectors whatever the number of channels."""
    most = max(min(_LONGEST_ROW // channels, rows // _FEW_ROWS), 1)
    return max(count for count in range(1, most + 1) if rows % count == 0)


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of each column."""
    abreast = _rows_abreast(*x.shape)
    wide = x.view(-1, abreast * x.shape[1])
    ignored = torch.zeros(wide.shape[1])  # given these, torch answers in float32 for any input
    mean, variance = torch.batch_norm_update_stats(wide, ignored, ignored.clone(), 0)
    if abreast == 1:
        return mean, variance
    means = mean.view(abreast, -1)
    mean = means.mean(0)
    return mean, (means - mean).square_().add_(variance.view(abreast, -1)).mean(0)


def _affine(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    if x.dtype == gain.dtype:
        return torch.addcmul(shift, x, gain)
    mean, variance = torch.zeros_like(gain), torch.ones_like(gain)
    return torch.native_batch_norm(x, gain, shift, mean, variance, False, 0, 0)[0]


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
        dtype, mean, inverse = x.dtype, torch.zeros(x.shape[1]), torch.ones(x.shape[1])
        if chain.norm:
            if chain.batch_statistics:
                mean, variance = _statistics(x)
                chain.norm.accumulate(mean, variance, len(x))
            else:
                mean, variance = chain.norm.stored_statistics()
            inverse = (variance + chain.norm.eps).rsqrt()
            if len(x) < _FEW_ROWS:  # their variance may be near 0, which would magnify rounding
                x = x - mean
                mean = x.mean(0) if chain.batch_statistics else torch.zeros_like(mean)
        activation, scale = chain.activation, chain.dropout.scale if chain.dropout else 1
        # Dropout's scale goes into the gain and shift, if it can pass through the activation.
        boost = scale if not activation or activation.scales else 1
        gain = inverse if gamma is None else inverse * gamma
        shift = -mean * gain if beta is None else torch.addcmul(beta, mean, gain, value=-1)
        if boost != 1:
            gain, shift = gain * boost, shift * boost
        y = _affine(x, gain, shift)
        if residual is not None:
            y.add_(residual, alpha=boost)
        z = y if activation else None
        if activation and activation.in_place and (keep is None or activation is RELU):
            activation.in_place(y)
        elif activation:
            y = activation.value(y, *activation.constants)
        if keep is not None:
            keep = keep.view(torch.uint8) if boost == scale else keep * scale
            y.mul_(keep)
        y = y.to(dtype)
        if activation is RELU:  # the top is positive just where ReLU and Dropout both let z through
            z, keep = y, None
        ctx.chain, ctx.boost = chain, boost
        ctx.save_for_backward(x, mean, inverse, gain, z, keep)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, mean, inverse, gain, z, keep), activation = ctx.saved_tensors, ctx.chain.activation
        needs_x, needs_gamma, needs_beta, needs_residual = ctx.needs_input_grad[:4]
        if activation is RELU:
            dz = torch.ops.aten.threshold_backward(dy, z, 0)
        else:
            dz = dy if keep is None else dy * keep
            dz = activation.gradient(dz, z, *activation.constants) if activation else dz
        dz = dz.to(x.dtype).contiguous()
        through_statistics = needs_x and ctx.chain.batch_statistics
        dx = dgamma = dbeta = None
        if through_statistics and x.dtype != gain.dtype:  # this kernel rounds to 16 bits only once
            dx, dgamma, dbeta = _norm_backward(dz, x, gain / inverse, mean, inverse, True)
        elif through_statistics or needs_gamma or needs_beta:
            _, dgamma, dbeta = _norm_backward(dz, x, gain, mean, inverse, False)
        if through_statistics and dx is None:
            share = gain / -len(x)
            slope = dgamma * inverse * share
            offset = torch.addcmul(dbeta * share, mean, slope, value=-1)
            spent = None if needs_residual or dz is dy else dz
            dx = torch.addcmul(offset, dz, gain, out=spent).addcmul_(x, slope)
        elif needs_x and dx is None:
            dx = _affine(dz, gain, torch.zeros_like(gain))
        dresidual = dz if needs_residual else None
        wanted = [dgamma if needs_gamma else None, dbeta if needs_beta else None, dresidual]
        if ctx.boost != 1:
            wanted = [each if each is None else each * ctx.boost for each in wanted]
        return dx, *wanted, None, None


def _norm_backward(
    dz: Tensor, x: Tensor, gamma: Tensor, mean: Tensor, inverse: Tensor, with_dx: bool
) -> tuple[Any, Tensor, Tensor]:
    """The gradients of x, if wanted, and of a scale and shift of (x - mean) * inverse."""
    return torch.ops.aten.native_batch_norm_backward.default(
        dz, x, gamma, None, None, mean, inverse, True, 0, [with_dx, True, True]
    )
