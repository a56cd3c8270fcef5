"""Operations that move values without changing them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from ...graph.exposed import resized
from ...proto.binary import Shape
from .builder import Blob, Builder, operation, require
from .kernels import along, fixed, identity

_MOST_RUNS = 16  # of cells to slice and join; for more, a matrix is shorter


@operation("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten")
@operation("squeeze", "unsqueeze", "contiguous", "clone", "detach", "data")
@operation("to", "cpu", "float", "type_as", "as_tensor")
def _reshape(net: Builder, x: Blob, *_: Any, **__: Any) -> Blob:
    require(net.result.dtype == torch.float32, f"giving {net.result.dtype}")
    return net.reshape(x, net.result.shape)


def tile(net: Builder, x: Blob, shape: Shape) -> Blob:
    x = net.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis, size in enumerate(shape):
        if size == x.shape[axis]:
            continue
        whole, tiles = resized(x.shape, axis, size), size // x.shape[axis]
        if net.has("Tile"):
            x = net.add("Tile", x, shape=whole, tile_param={"axis": axis, "tiles": tiles})
        elif axis and tiles == size:
            x = along(net, x, axis, torch.ones(size, 1))
        else:
            x = net.add("Concat", *[x] * tiles, shape=whole, concat_param={"axis": axis})
    return x


@operation("expand", "expand_as", "broadcast_to")
def _expand(net: Builder, x: Blob, *_: Any, **__: Any) -> Blob:
    return replace(_repeat(net, x), expanded=x)


@operation("repeat", "tile")
def _repeat(net: Builder, x: Blob, *_: Any, **__: Any) -> Blob:
    return tile(net, x, tuple(net.result.shape))


@operation("cat", "concat", "concatenate")
def _concatenate(net: Builder, parts: Sequence[Blob | Tensor], dim: int = 0) -> Blob:
    blobs = [net.constant(part) for part in parts if math.prod(part.shape)]
    if len(blobs) == 1:
        return blobs[0]
    options = {"axis": dim % net.result.ndim}
    return net.add("Concat", *blobs, shape=net.result.shape, concat_param=options)


@operation("stack")
def _stack(net: Builder, parts: Sequence[Blob | Tensor], dim: int = 0) -> Blob:
    shape = net.result.narrow(dim, 0, 1).shape
    return _concatenate(net, [net.reshape(net.constant(part), shape) for part in parts], dim)


def _slice(net: Builder, x: Blob, axis: int, sizes: Sequence[int]) -> list[Blob]:
    if len(sizes) == 1:
        return [x]
    options = {"axis": axis, "slice_point": list(accumulate(sizes))[:-1]}
    name = net.add("Slice", x, slice_param=options).name
    tops = net.layers[-1].top
    tops[:] = [net.new_name(f"{name}.{i}") for i in range(len(sizes))]
    return [Blob(top, resized(x.shape, axis, size)) for top, size in zip(tops, sizes, strict=True)]


@operation("chunk", "split", "split_with_sizes")
def _split(net: Builder, x: Blob, chunks: Any = None, dim: int = 0, **_: Any) -> list[Blob]:
    return _slice(net, x, dim % len(x.shape), [part.shape[dim] for part in net.result])


@operation("unbind")
def _unbind(net: Builder, x: Blob, dim: int = 0) -> list[Blob]:
    parts = _slice(net, x, dim % len(x.shape), [1] * x.shape[dim])
    return [net.reshape(part, net.result[0].shape) for part in parts]


def gather(net: Builder, x: Blob, axis: int, cells: Sequence[int]) -> Blob:
    """These cells of an axis, in this order."""
    require(cells, "of nothing")
    breaks = [0, *(i for i in range(1, len(cells)) if cells[i] != cells[i - 1] + 1), len(cells)]
    if len(breaks) > _MOST_RUNS:
        return along(net, x, axis, identity(x.shape[axis])[list(cells)])
    runs = [range(cells[i], cells[j - 1] + 1) for i, j in pairwise(breaks)]
    cuts = sorted({0, x.shape[axis], *(end for run in runs for end in (run.start, run.stop))})
    pieces = _slice(net, x, axis, [end - start for start, end in pairwise(cuts)])
    parts = [part for run in runs for part in pieces[cuts.index(run.start) : cuts.index(run.stop)]]
    if len(parts) == 1:
        return parts[0]
    shape = resized(x.shape, axis, len(cells))
    return net.add("Concat", *parts, shape=shape, concat_param={"axis": axis})


@operation("index_select")
def _select(net: Builder, x: Blob, dim: int, index: Any) -> Blob:
    require(not isinstance(index, Blob), "by indices that depend on the input")
    return gather(net, x, dim % len(x.shape), torch.arange(x.shape[dim])[index].flatten().tolist())


@operation("narrow")
def _narrow(net: Builder, x: Blob, dim: int, start: int, length: int) -> Blob:
    return _select(net, x, dim, torch.arange(x.shape[dim]).narrow(0, start, length))


@operation("flip")
def _flip(net: Builder, x: Blob, dims: Any, *more: int) -> Blob:
    for axis in [dims, *more] if isinstance(dims, int) else dims:
        x = _select(net, x, axis, torch.arange(x.shape[axis]).flip(0))
    return x


@operation("getitem")
def _index(net: Builder, x: Blob, index: Any) -> Blob:
    entries = [e for e in (index if isinstance(index, tuple) else [index]) if e is not None]
    lists = [e for e in entries if not isinstance(e, int | slice) and e is not ...]
    is_one_list = len(lists) == 1 and not any(isinstance(e, int) for e in entries)
    require(isinstance(x, Blob) and not any(isinstance(e, Blob) for e in lists), "by a tensor")
    require(not lists or (is_one_list and _is_simple(lists[0])), "with a mask, or several lists")
    if ellipses := [i for i, entry in enumerate(entries) if entry is ...]:
        at = ellipses[0]
        entries[at : at + 1] = [slice(None)] * (len(x.shape) - len(entries) + 1)
    for axis, entry in enumerate(entries):
        if isinstance(entry, slice):
            x = _stepped(net, x, axis, range(x.shape[axis])[entry])
        else:
            x = _select(net, x, axis, entry)
    return net.reshape(x, net.result.shape)


def _is_simple(index: Any) -> bool:
    return torch.as_tensor(index).dtype in (torch.int32, torch.int64)


def _stepped(net: Builder, x: Blob, axis: int, cells: range) -> Blob:
    if cells.step == 1 or axis < 2 or len(x.shape) != 4:
        return gather(net, x, axis, cells)
    x = gather(net, x, axis, range(cells.start, cells.stop))
    shape, kernel = resized(x.shape, axis, len(cells)), torch.ones(x.shape[1], 1, 1, 1)
    stride = resized((1, 1), axis - 2, cells.step)
    return fixed(net, "Convolution", x, shape, kernel, x.shape[1], stride=stride)
