"""Operations that move values without changing them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from ...graph.exposed import resized
from ...proto.binary import Shape
from .builder import Blob, Builder, operation, require


@operation("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten")
@operation("squeeze", "unsqueeze", "contiguous", "clone", "detach", "data")
@operation("to", "cpu", "float", "type_as")
def _reshape(net: Builder, x: Blob, *_: Any, **__: Any) -> Blob:
    require(net.result.dtype == torch.float32, f"giving {net.result.dtype}")
    return net.reshape(x, net.result.shape)


@operation("permute", "transpose", "t", "T")
def _permute(net: Builder, x: Blob, *_: Any, **__: Any) -> Blob:
    # At a batch of 1, moving the first axis would seem to leave the order alone.
    order_kept = net.result.is_contiguous() and net.result.shape[0] == x.shape[0]
    require(order_kept, "that changes the order of the values")
    return net.reshape(x, net.result.shape)


def tile(net: Builder, x: Blob, shape: Shape) -> Blob:
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            options = {"axis": axis, "tiles": size // x.shape[axis]}
            x = net.add("Tile", x, shape=resized(x.shape, axis, size), tile_param=options)
    return x


@operation("expand", "expand_as")
def _expand(net: Builder, x: Blob, *_: Any, **__: Any) -> Blob:
    top = _repeat(net, x)
    return Blob(top.name, top.shape, expanded=x)


@operation("repeat")
def _repeat(net: Builder, x: Blob, *_: Any) -> Blob:
    require(net.result.ndim == len(x.shape), "that adds axes")
    return tile(net, x, tuple(net.result.shape))


@operation("cat", "concat", "concatenate")
def _concatenate(net: Builder, parts: Sequence[Blob], dim: int = 0) -> Blob:
    if len(parts) == 1:
        return parts[0]
    options = {"axis": dim % net.result.ndim}
    return net.add("Concat", *parts, shape=net.result.shape, concat_param=options)


@operation("stack")
def _stack(net: Builder, parts: Sequence[Blob], dim: int = 0) -> Blob:
    require(all(isinstance(part, Blob) for part in parts), "on a constant")
    shape = net.result.narrow(dim, 0, 1).shape
    return _concatenate(net, [net.reshape(part, shape) for part in parts], dim)


def _slice(net: Builder, x: Blob, axis: int, sizes: Sequence[int]) -> list[Blob]:
    if len(sizes) == 1:
        return [x]
    options = {"axis": axis, "slice_point": list(accumulate(sizes))[:-1]}
    name = net.add("Slice", x, slice_param=options).name
    tops = net.layers[-1].top
    tops[:] = [net.new_name(f"{name}.{i}") for i in range(len(sizes))]
    return [Blob(top, resized(x.shape, axis, size)) for top, size in zip(tops, sizes, strict=True)]


@operation("chunk", "split")
def _split(net: Builder, x: Blob, chunks: Any = None, dim: int = 0, **_: Any) -> list[Blob]:
    return _slice(net, x, dim % len(x.shape), [part.shape[dim] for part in net.result])


@operation("getitem")
def _index(net: Builder, x: Blob, index: Any) -> Blob:
    entries = [e for e in (index if isinstance(index, tuple) else [index]) if e is not None]
    require(all(isinstance(e, int | slice) or e is ... for e in entries), "with a tensor or list")
    if ... in entries:
        at = entries.index(...)
        entries[at : at + 1] = [slice(None)] * (len(x.shape) - len(entries) + 1)
    for axis, entry in enumerate(entries):
        taken = range(x.shape[axis])[entry]
        taken = range(taken, taken + 1) if isinstance(taken, int) else taken
        require(taken and taken.step == 1, "with a step, or of nothing")
        sizes = taken.start, len(taken), x.shape[axis] - taken.stop
        x = _slice(net, x, axis, [size for size in sizes if size])[taken.start > 0]
    return net.reshape(x, net.result.shape)
