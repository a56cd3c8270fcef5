"""Operations that put a tensor's axes, or parts of them, in another order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from ...proto.binary import Shape
from .builder import OPERATIONS, Blob, Builder, operation, require
from .kernels import LARGEST_MATRIX, along, fixed, identity

CHANNELS_LAST = 0, 2, 3, 1

_Operation = TypeVar("_Operation", bound=Callable[..., Blob])


def permute(net: Builder, x: Blob, order: Sequence[int]) -> Blob:
    if x.permuted:
        x, earlier = x.permuted
        order = [earlier[axis] for axis in order]
    if list(order) == sorted(order):
        return x
    top = net.reshape(_moved(net, x, order), [x.shape[axis] for axis in order])
    return replace(top, permuted=(x, tuple(order)))


def pointwise(convert: _Operation) -> _Operation:
    """Do the operation before its bottoms' permutation, which a later one may then undo."""

    @wraps(convert)
    def earlier(net: Builder, *operands: Any, **options: Any) -> Blob:
        given = [*operands, *options.values()]
        orders = {x.permuted and x.permuted[1] for x in given if isinstance(x, Blob)}
        order = orders.pop()
        if orders or not order or any(x.ndim > len(order) for x in given if isinstance(x, Tensor)):
            return convert(net, *operands, **options)
        options = {name: _unpermuted(value, order) for name, value in options.items()}
        top = convert(net, *(_unpermuted(x, order) for x in operands), **options)
        return permute(net, top, order)

    return cast(_Operation, earlier)


def _unpermuted(x: Any, order: Shape) -> Any:
    if isinstance(x, Tensor) and x.ndim:
        return x[(None,) * (len(order) - x.ndim)].movedim(tuple(range(len(order))), order)
    return x.permuted[0] if isinstance(x, Blob) and x.permuted else x


def _moved(net: Builder, x: Blob, order: Sequence[int]) -> Blob:
    """The values in their new order, in any shape."""
    sizes, blocks = _blocks(x.shape, order)
    if len(blocks) == 1:
        return x
    image = x.reshaped or x
    swaps_two = blocks in ([0, 2, 1], [0, 2, 1, 3]) and len(image.shape) == 4
    if swaps_two and image.shape[:2] == (sizes[0], sizes[1] * sizes[2]):  # they are its channels
        return _shuffle(net, image, sizes[1])
    swaps = _swaps(sizes, blocks)
    if net.has("Permute") or any(min(a, b) ** 2 > LARGEST_MATRIX for _, a, b, _ in swaps):
        shape = tuple(x.shape[axis] for axis in order)
        return net.add("Permute", x, shape=shape, permute_param={"order": order})
    for swap in swaps:
        x = _swap(net, x, *swap)
    return x


def _blocks(shape: Shape, order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The sizes of the runs of axes that stay together, and their new order."""
    axes = [axis for axis, size in enumerate(shape) if size > 1 or not axis]  # a batch may grow
    runs: list[list[int]] = []
    for i in (axes.index(axis) for axis in order if axis in axes):
        if runs and runs[-1][-1] == i - 1:
            runs[-1].append(i)
        else:
            runs.append([i])
    old = sorted(runs)
    return [math.prod(shape[axes[i]] for i in run) for run in old], list(map(old.index, runs))


def _swaps(sizes: Sequence[int], order: Sequence[int]) -> list[Shape]:
    """Shapes of four axes, such that swapping the middle two of each in turn gives this order."""
    now, swaps = sorted(order), []
    for place, block in enumerate(order):
        if (at := now.index(block)) != place:
            parts = now[:place], now[place:at], [block], now[at + 1 :]
            swaps.append(tuple(math.prod(sizes[i] for i in part) for part in parts))
            now.insert(place, now.pop(at))
    return swaps


def _swap(net: Builder, x: Blob, n: int, a: int, b: int, c: int) -> Blob:
    """From n x a x b x c to n x b x a x c, by a kernel that trades channels for columns."""
    if 1 in (a, b):
        return x
    if len(x.shape) == 4 and x.shape[:2] == (n, a) and c == 1 and a**2 <= LARGEST_MATRIX:
        shape, kernel = (n, 1, x.shape[2], x.shape[3] * a), identity(a).view(a, 1, 1, a)
        return fixed(net, "Deconvolution", x, shape, kernel, stride=(1, a))
    kernel = identity(min(a, b))[:, None, None]
    if a < b:
        x = net.reshape(x, (n, a, b, c))
        return fixed(net, "Deconvolution", x, (n, 1, b, a * c), kernel, dilation=(1, c))
    x = net.reshape(x, (n, 1, a, b * c))
    return fixed(net, "Convolution", x, (n, b, a, c), kernel, dilation=(1, c))


@operation("channel_shuffle", "native_channel_shuffle")
def _shuffle(net: Builder, x: Blob, groups: int) -> Blob:
    if groups in (1, channels := x.shape[1]):
        return x
    if len(x.shape) == 4 and (net.has("ShuffleChannel") or channels**2 > LARGEST_MATRIX):
        return net.add("ShuffleChannel", x, shuffle_channel_param={"group": groups})
    return along(net, x, 1, identity(channels)[torch.arange(channels).view(groups, -1).T.flatten()])


@operation("pixel_shuffle")
def _pixel_shuffle(net: Builder, x: Blob, upscale_factor: int) -> Blob:
    shape = tuple(net.result.shape)
    kernel = _cell_kernels(x, upscale_factor, shape[-3])
    return fixed(net, "Deconvolution", x, shape, kernel, shape[1], stride=upscale_factor)


@operation("pixel_unshuffle")
def _pixel_unshuffle(net: Builder, x: Blob, downscale_factor: int) -> Blob:
    shape, kernel = tuple(net.result.shape), _cell_kernels(x, downscale_factor, x.shape[-3])
    return fixed(net, "Convolution", x, shape, kernel, x.shape[1], stride=downscale_factor)


def _cell_kernels(x: Blob, side: int, planes: int) -> Tensor:
    """For each plane, a kernel for each cell of a square."""
    require(len(x.shape) == 4, "of anything but a batch of images")
    return identity(side**2).view(-1, 1, side, side).repeat(planes, 1, 1, 1)


def _reorder(method: str, net: Builder, x: Blob, *axes: Any, **named: Any) -> Blob:
    """torch shows the order, on a tensor whose sizes are the numbers of its axes."""
    moved = getattr(torch.empty(tuple(range(len(x.shape)))), method)
    return permute(net, x, (moved(*axes, **named) if callable(moved) else moved).shape)


_METHODS = "permute", "transpose", "swapaxes", "movedim", "moveaxis", "t", "T", "mT"
OPERATIONS |= {method: partial(_reorder, method) for method in _METHODS}
