"""A chain over a (rows, channels) matrix, in two kernels each way: sums, then their use.

In the second kernel, the first program of each band of columns writes the per-channel results
while the others do the rows. Backward works out the activation's slope and Dropout's mask again,
so neither is stored. Pooling is done first, on x: the cell that would win after the activation is
the one with the greatest x * gamma. All but BatchNorm's sums and its final gradient then work on
the smaller matrix.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...rng import counter
from ..chain import Chain
from .launches import Kernel
from .pooling import choose, spread
from .portable import device_function
from .tiles import columns, layout, load_sums, per_channel, store_per_channel, store_sums, tile

random_words = device_function(counter.random_words)

_VARYING = ["rows", "count", "parts", "salt", "threshold"]


@triton.jit
def _drop(value, row, column, seed, tick, salt, threshold, boost, DROP: tl.constexpr):
    if DROP:
        kept = random_words(seed, tick, salt, row, column[None, :]) >= threshold
        value = tl.where(kept, value * boost, 0.0)
    return value


@Kernel
@triton.jit(do_not_specialize=_VARYING)
def sum_moments(
    X, SUMS, rows, channels, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STAGES: tl.constexpr
):
    # Measured from the first row, so that a large mean does not swamp the variance.
    pivot = per_channel(X, 0.0, channels, WIDTH)[None, :]
    first = tl.zeros((HEIGHT, WIDTH), tl.float32)
    second = tl.zeros((HEIGHT, WIDTH), tl.float32)
    tiles = tl.cdiv(rows, HEIGHT)
    for index in tl.range(tl.program_id(1), tiles, tl.num_programs(1), num_stages=STAGES):
        _, offset, mask = tile(index, rows, channels, HEIGHT, WIDTH)
        distance = tl.where(mask, tl.load(X + offset, mask).to(tl.float32) - pivot, 0.0)
        first += distance
        second += distance * distance
    store_sums(SUMS, first, second, channels, WIDTH)


@Kernel
@triton.jit(do_not_specialize=_VARYING)
def chain_forward(
    X, RESIDUAL, Y, SAVED, BIAS, GAMMA, BETA, MEAN, VARIANCE, FACTOR, eps, fraction,
    SUMS, PIVOT, parts, count, rows, channels, COUNTER, salt, threshold, boost,
    ACTIVATION: tl.constexpr, A: tl.constexpr, B: tl.constexpr, DROP: tl.constexpr,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """SUMS, if given, has `parts` sums over `count` rows in all. SAVED is for backward."""
    column, _ = columns(channels, WIDTH)
    bias = per_channel(BIAS, 0.0, channels, WIDTH)
    gamma = per_channel(GAMMA, 1.0, channels, WIDTH)
    shift = per_channel(BETA, 0.0, channels, WIDTH)[None, :]
    seed, tick = tl.load(COUNTER), tl.load(COUNTER + 1)
    if SUMS is not None:
        pivot = per_channel(PIVOT, 0.0, channels, WIDTH)
        first, second = load_sums(SUMS, parts, channels, WIDTH)
        distance = first / count
        centre, variance = pivot + distance, tl.maximum(second / count - distance * distance, 0.0)
        inverse = 1 / tl.sqrt(variance + eps)
    elif MEAN is not None:
        factor = tl.load(FACTOR)
        scale = tl.where(factor == 0, 0.0, 1 / tl.where(factor == 0, 1.0, factor))
        centre = per_channel(MEAN, 0.0, channels, WIDTH) * scale - bias
        inverse = 1 / tl.sqrt(per_channel(VARIANCE, 0.0, channels, WIDTH) * scale + eps)
    else:
        centre, inverse = -bias, tl.full((WIDTH,), 1.0, tl.float32)
    gain = gamma * inverse

    if tl.program_id(1) == 0:
        if SUMS is not None:
            # Under batch statistics the bias cancels, and shows only in the stored mean.
            means = per_channel(MEAN, 0.0, channels, WIDTH) * fraction + (centre + bias)
            unbiased = variance * count / tl.maximum(count - 1, 1)
            variances = per_channel(VARIANCE, 0.0, channels, WIDTH) * fraction + unbiased
            factors = per_channel(FACTOR, 0.0, 1, WIDTH) * fraction + 1
            tl.debug_barrier()  # every warp has read what one of them is about to write
            store_per_channel(MEAN, means, channels, WIDTH)
            store_per_channel(VARIANCE, variances, channels, WIDTH)
            store_per_channel(FACTOR, factors, 1, WIDTH)
        store_per_channel(SAVED, centre, channels, WIDTH)
        store_per_channel(SAVED + channels, gain, channels, WIDTH)
        store_per_channel(SAVED + 2 * channels, inverse, channels, WIDTH)
    else:
        # Last rows first: they are the likeliest to be still in cache.
        tiles, workers = tl.cdiv(rows, HEIGHT), tl.num_programs(1) - 1
        for index in tl.range(tl.program_id(1), tiles + 1, workers, num_stages=STAGES):
            row, offset, mask = tile(tiles - index, rows, channels, HEIGHT, WIDTH)
            z = (tl.load(X + offset, mask).to(tl.float32) - centre[None, :]) * gain[None, :] + shift
            if RESIDUAL is not None:
                z += tl.load(RESIDUAL + offset, mask).to(tl.float32)
            if ACTIVATION is not None:
                z = ACTIVATION(z, A, B)
            y = _drop(z, row, column, seed, tick, salt, threshold, boost, DROP)
            tl.store(Y + offset, y, mask)


@Kernel
@triton.jit(do_not_specialize=_VARYING)
def sum_gradients(
    X, RESIDUAL, DY, DX, DRESIDUAL,
    SUMS, SAVED, BETA, rows, channels, COUNTER, salt, threshold, boost,
    ACTIVATION: tl.constexpr, A: tl.constexpr, B: tl.constexpr, DROP: tl.constexpr,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """Also writes to DX, if given, the part of the gradient that does not depend on the sums."""
    column, _ = columns(channels, WIDTH)
    centre = per_channel(SAVED, 0.0, channels, WIDTH)[None, :]
    gain = per_channel(SAVED + channels, 0.0, channels, WIDTH)[None, :]
    shift = per_channel(BETA, 0.0, channels, WIDTH)[None, :]
    seed, tick = tl.load(COUNTER), tl.load(COUNTER + 1)
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    moment = tl.zeros((HEIGHT, WIDTH), tl.float32)
    tiles = tl.cdiv(rows, HEIGHT)
    for index in tl.range(tl.program_id(1), tiles, tl.num_programs(1), num_stages=STAGES):
        row, offset, mask = tile(index, rows, channels, HEIGHT, WIDTH)
        centred = tl.load(X + offset, mask, 0.0).to(tl.float32) - centre
        dy, z = tl.load(DY + offset, mask, 0.0).to(tl.float32), centred * gain + shift
        if RESIDUAL is not None:
            z += tl.load(RESIDUAL + offset, mask, 0.0).to(tl.float32)
        if ACTIVATION is not None:
            dy = ACTIVATION(dy, z, A, B)
        dz = _drop(dy, row, column, seed, tick, salt, threshold, boost, DROP)
        if DRESIDUAL is not None:
            tl.store(DRESIDUAL + offset, dz, mask)
        total += dz
        moment += dz * centred
        if DX is not None:
            tl.store(DX + offset, dz * gain, mask)
    if SUMS is not None:
        store_sums(SUMS, total, moment, channels, WIDTH)


@Kernel
@triton.jit(do_not_specialize=_VARYING)
def chain_backward(
    X, DY, DX, LINE, DBIAS, DGAMMA, DBETA, parts, count,
    SUMS, SAVED, BETA, rows, channels, COUNTER, salt, threshold, boost,
    ACTIVATION: tl.constexpr, A: tl.constexpr, B: tl.constexpr, DROP: tl.constexpr,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """Adds to the blobs' gradients. Batch statistics add to x's a straight line in x, for each
    channel: either DX gets the whole gradient, or LINE gets that line for pooling to add."""
    column, _ = columns(channels, WIDTH)
    centre = per_channel(SAVED, 0.0, channels, WIDTH)
    gain = per_channel(SAVED + channels, 0.0, channels, WIDTH)
    inverse = per_channel(SAVED + 2 * channels, 0.0, channels, WIDTH)
    shift = per_channel(BETA, 0.0, channels, WIDTH)[None, :]
    seed, tick = tl.load(COUNTER), tl.load(COUNTER + 1)
    total, moment = load_sums(SUMS, parts, channels, WIDTH)
    level, tilt = -gain * total / count, -gain * moment * inverse * inverse / count

    if tl.program_id(1) == 0:
        dbias = per_channel(DBIAS, 0.0, channels, WIDTH) + total * gain
        dgamma = per_channel(DGAMMA, 0.0, channels, WIDTH) + moment * inverse
        dbeta = per_channel(DBETA, 0.0, channels, WIDTH) + total
        tl.debug_barrier()
        store_per_channel(DBIAS, dbias, channels, WIDTH)
        store_per_channel(DGAMMA, dgamma, channels, WIDTH)
        store_per_channel(DBETA, dbeta, channels, WIDTH)
        if LINE is not None:
            store_per_channel(LINE, level, channels, WIDTH)
            store_per_channel(LINE + channels, tilt, channels, WIDTH)
            store_per_channel(LINE + 2 * channels, centre, channels, WIDTH)
    elif DX is not None:
        tiles, workers = tl.cdiv(rows, HEIGHT), tl.num_programs(1) - 1
        for index in tl.range(tl.program_id(1), tiles + 1, workers, num_stages=STAGES):
            row, offset, mask = tile(tiles - index, rows, channels, HEIGHT, WIDTH)
            centred = tl.load(X + offset, mask).to(tl.float32) - centre[None, :]
            dy, z = tl.load(DY + offset, mask).to(tl.float32), centred * gain[None, :] + shift
            if ACTIVATION is not None:
                dy = ACTIVATION(dy, z, A, B)
            dz = _drop(dy, row, column, seed, tick, salt, threshold, boost, DROP)
            dx = dz * gain[None, :] + (level[None, :] + tilt[None, :] * centred)
            tl.store(DX + offset, dx, mask)


def _gate_options(chain: Chain, spare: Tensor, backward: bool = False) -> dict[str, Any]:
    """The kernels' arguments for the activation and Dropout."""
    dropout, activation = chain.dropout, chain.activation
    function = activation and device_function(activation.gradient if backward else activation.value)
    a, b = activation.constants if activation else (0.0, 0.0)
    return {
        # Without Dropout nothing comes of reading the counter, and any memory will do.
        "COUNTER": dropout.context.noise.counter if dropout else spare,
        "salt": dropout.context.index if dropout else 0,
        "threshold": counter.drop_threshold(dropout.ratio) if dropout else 0,
        "boost": dropout.scale if dropout else 1.0,
        "ACTIVATION": function,
        "A": a,
        "B": b,
        "DROP": dropout is not None,
    }


def run_chain(chain: Chain, x: Tensor, residual: Tensor | None = None) -> Tensor:
    """Backward adds straight to the blobs' `.grad`, and must come before the net's next pass."""
    if residual is not None:
        chain.check_residual(x, residual)
        residual = residual.movedim(1, -1).contiguous()
    y = _Chain.apply(x.movedim(1, -1).contiguous(), residual, *chain.learned, chain)
    return y.movedim(-1, 1)


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, whole: Tensor, residual: Any, bias: Any, gamma: Any, beta: Any, chain: Chain
    ) -> Tensor:
        channels, norm = whole.shape[-1], chain.norm
        saved = whole.new_empty(3, channels, dtype=torch.float32)
        ctx.chain, ctx.count = chain, whole.numel() // channels
        sums, summed = None, layout(whole)
        if chain.batch_statistics:
            sums = saved.new_empty(2, summed.parts, channels)
            sum_moments[summed.bands, summed.parts](whole, sums, **summed.options)
        x, choice = whole, None
        if chain.pooling:
            ctx.windows = chain.pooling.windows(whole.movedim(-1, 1).shape)
            x, choice = choose(whole, ctx.windows, gamma)
        y, (bands, parts, options) = torch.empty_like(x), layout(x)
        statistics = (*norm.storage, norm.eps, norm.fraction) if norm else (None,) * 5
        chain_forward[bands, parts + 1](
            x, residual, y, saved, bias, gamma, beta, *statistics,
            sums, whole, summed.parts, ctx.count, **_gate_options(chain, saved), **options,
        )  # fmt: skip
        ctx.save_for_backward(x, residual, saved, choice, whole if chain.batch_statistics else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, residual, saved, choice, whole = ctx.saved_tensors
        chain, dy = ctx.chain, dy.contiguous()
        bands, parts, options = layout(x)
        dbias, dgamma, dbeta = (None if blob is None else blob.grad for blob in chain.learned)
        dx = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        early_dx, late_dx, line = dx, None, None
        if chain.batch_statistics:
            dbias = None
            if dx is not None and chain.pooling:
                line = torch.empty_like(saved)
            else:
                early_dx, late_dx = None, dx
        from_sums = late_dx, line, dbias, dgamma, dbeta
        needed = any(each is not None for each in from_sums)
        options |= _gate_options(chain, saved, backward=True)
        common = saved.new_empty(2, parts, x.shape[-1]) if needed else None, saved, chain.learned[2]
        dresidual = None if residual is None else torch.empty_like(x)
        sum_gradients[bands, parts](x, residual, dy, early_dx, dresidual, *common, **options)
        if dresidual is not None:  # it is dy after the activation and Dropout, so skip those
            dy = dresidual
            options.update(ACTIVATION=None, DROP=False)
        if late_dx is None:  # it does no rows, so one variant serves every tile and activation
            options.update(_gate_options(Chain(), saved), HEIGHT=1)
        if needed:
            grid = bands, 1 if late_dx is None else parts + 1
            chain_backward[grid](x, dy, *from_sums, parts, ctx.count, *common, **options)
        if dx is not None and chain.pooling:
            dx = spread(dx, choice, ctx.windows, whole, line)
        return dx, dresidual, None, None, None, None
