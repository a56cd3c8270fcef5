"""Pooling and reductions, and the normalisations that are made of them."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import count
from operator import lt
from typing import Any

import torch
import torch.nn.functional as F

from ...ops.pooling import place_windows
from ...proto.binary import Shape
from ..target import ROUNDING_DOWN
from .builder import FIXED, OPERATIONS, Blob, Builder, Padded, operation, require
from .elementwise import maximum, minimum, multiply, ones_like, power, subtract
from .kernels import LARGEST_MATRIX, along, by_matrix, per_axis
from .permuting import permute

_BY_PIXEL: dict[str, Any] = {"across_spatial": False, "channel_shared": False}


def _pool(
    net: Builder, x: Blob, method: str, shape: Shape, *windows: Shape, ceil: bool = False
) -> Blob:
    """`windows` are the kernel, stride and pad of each axis after the channels."""
    if len(windows[0]) == 1:  # Caffe pools only images
        rows = [(default, *sizes) for default, sizes in zip((1, 1, 0), windows, strict=True)]
        x = net.reshape(x, (*x.shape[:-1], 1, x.shape[-1]))
        top = _pool(net, x, method, (*shape[:-1], 1, shape[-1]), *rows, ceil=ceil)
        return net.reshape(top, shape)
    require(len(x.shape) == 4, "of anything but a batch")
    options: dict[str, Any] = {"pool": method}
    for field, (h, w) in zip(("kernel_size", "stride", "pad"), windows, strict=True):
        stem = field.removesuffix("_size")
        options |= {f"{stem}_h": h, f"{stem}_w": w} if h != w else {field: h} if h else {}
    kernel, stride, pad = windows
    placed = place_windows(x.shape[2:], kernel, stride, pad, ceil=True)
    rounded_up = (*shape[:2], *(axis.number for axis in placed))
    if not ceil and (max(stride) > 1 if net.follows else rounded_up != tuple(shape)):
        for rounding in ROUNDING_DOWN:
            if net.has("Pooling", pooling_param=rounding):
                return net.add("Pooling", x, shape=shape, pooling_param=options | rounding)
    # Caffe 1.0 can only round up, so cut off any extra window.
    top = net.add("Pooling", x, shape=rounded_up, pooling_param=options)
    if not net.follows:
        return net.crop(top, shape)
    if ceil:  # without a pad, Caffe keeps a last window that starts outside
        spans = [max(k - s + 1, 1) for k, s in zip(kernel, stride, strict=True)]
        may_exceed = not any(pad) and any(s > k for k, s in zip(kernel, stride, strict=True))
    else:
        spans, may_exceed = [k - 2 * p for k, p in zip(kernel, pad, strict=True)], max(stride) > 1
    if not may_exceed:
        return Blob(top.name, tuple(shape))
    return net.add("Crop", top, net.window_count(x, spans, stride), shape=shape)


def _windows(x: Blob, kernel: Any, stride: Any, pad: Any) -> list[Shape]:
    return [per_axis(sizes, len(x.shape) - 2) for sizes in (kernel, stride or kernel, pad)]


def _with_own_pad(
    net: Builder, padded: Padded, method: str, windows: Sequence[Shape], ceil: bool
) -> Blob | None:
    """One layer for a padding and a pooling, if that has the same windows."""
    (kernel, stride, stated), pad, shape = windows, tuple(padded.starts), net.result.shape
    if any(stated) or not all(map(lt, pad, kernel)):
        return None
    placed = place_windows(padded.image.shape[2:], kernel, stride, pad, ceil)
    if shape[2:] != tuple(axis.number for axis in placed):
        return None
    return _pool(net, padded.image, method, shape, kernel, stride, pad, ceil=ceil)


@operation("max_pool1d", "max_pool2d")
def _max_pool(
    net: Builder,
    x: Blob,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Blob:
    require(set(per_axis(dilation, 2)) == {1}, "with dilation")
    windows = _windows(x, kernel_size, stride, padding)
    require(not return_indices, "with indices")
    if x.padded and x.padded.value == -math.inf:
        # Caffe's pad is at both ends, but rounding may make up for what differs at the far one.
        for ceil in False, True:
            if top := _with_own_pad(net, x.padded, "MAX", windows, ceil):
                return top
    return _pool(net, x, "MAX", net.result.shape, *windows, ceil=ceil_mode)


@operation("avg_pool1d", "avg_pool2d")
def _average_pool(
    net: Builder,
    x: Blob,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Blob:
    require(not divisor_override, "with divisor_override")
    windows = _windows(x, kernel_size, stride, padding)
    is_even = x.padded and not x.padded.value and x.padded.starts == x.padded.ends
    if x.padded and is_even and (top := _with_own_pad(net, x.padded, "AVE", windows, ceil_mode)):
        return top
    top = _pool(net, x, "AVE", net.result.shape, *windows, ceil=ceil_mode)
    if count_include_pad or not any(windows[2]):
        return top
    # Caffe counts the padding, so divide by the share of each window that is not padding.
    if net.follows:
        shares = _pool(net, ones_like(net, x), "AVE", top.shape, *windows, ceil=ceil_mode)
        return multiply(net, top, power(net, shares, -1))
    pool: Any = F.avg_pool2d if len(x.shape) == 4 else F.avg_pool1d
    return multiply(net, top, 1 / pool(torch.ones(1, *x.shape[2:]), *windows, ceil_mode))


def _adaptive_pool(
    method: str, net: Builder, x: Blob, output_size: Any, return_indices: bool = False
) -> Blob:
    shape = tuple(net.result.shape)
    if len(shape) == 4 and per_axis(output_size, 2) == (1, 1):
        return _global_pool(net, x, method)
    if len(shape) == 3 and shape[2] == 1:
        return net.reshape(_global_pool(net, net.reshape(x, (*x.shape, 1)), method), shape)
    if shape == x.shape:
        return x
    sides = list(zip(x.shape[2:], shape[2:], strict=True))
    kernel = tuple(n - (m - 1) * (n // m) for n, m in sides)
    if all(n >= m and n % m <= 1 for n, m in sides):  # then the windows are evenly spaced
        return _pool(net, x, method, shape, *_windows(x, kernel, [n // m for n, m in sides], 0))
    before, after = math.prod(x.shape[2:]), math.prod(shape[2:])
    require(method == "AVE" and before * after <= LARGEST_MATRIX, "with uneven windows")
    shares = [F.adaptive_avg_pool1d(torch.eye(n), m).T.contiguous() for n, m in sides]
    top = by_matrix(net, x, 2, torch.kron(*shares) if len(shares) > 1 else shares[0])
    return net.reshape(top, shape)


def _global_pool(net: Builder, x: Blob, method: str) -> Blob:
    options = {"pool": method, "global_pooling": True}
    return net.add("Pooling", x, shape=(*x.shape[:2], 1, 1), pooling_param=options)


def reduce(method: str, net: Builder, x: Blob, dim: Any = None, keepdim: bool = False) -> Blob:
    """The MEAN, SUM or MAX over some axes."""
    rank = len(x.shape)
    axes = sorted(i % rank for i in ([dim] if isinstance(dim, int) else dim or range(rank)))
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes]
    if x.permuted:
        image, order = x.permuted
        top = reduce(method, net, image, [order[i] for i in axes], keepdim=True)
        return net.reshape(permute(net, top, order), shape)
    for first in (i for i in reversed(axes) if i - 1 not in axes):
        end = next(i for i in count(first) if i not in axes)
        kept = (*x.shape[:first], *[1] * (end - first), *x.shape[end:])
        x = net.reshape(_reduce_run(method, net, x, first, end), kept)
    return net.reshape(x, shape)


def _reduce_run(method: str, net: Builder, x: Blob, first: int, end: int) -> Blob:
    before, size, after = x.shape[:first], math.prod(x.shape[first:end]), x.shape[end:]
    pool = "MAX" if method == "MAX" else "AVE"
    if (len(x.shape), first, end) == (4, 2, 4) and method != "SUM":
        return _global_pool(net, x, pool)
    if (len(x.shape), first, end) == (4, 1, 2) and method != "MAX":
        return along(net, x, 1, torch.full((1, size), 1 / size if method == "MEAN" else 1.0))
    if not after and method != "MAX" and net.has("Reduction"):
        options = {"operation": method, "axis": first}
        return net.add("Reduction", x, shape=before, reduction_param=options)
    n, planes, width = math.prod(before[:1]), math.prod(before[1:]), math.prod(after)
    columns = net.reshape(x, (n, planes, size, width))
    top = _pool(net, columns, pool, (n, planes, 1, width), (size, 1), (1, 1), (0, 0))
    return power(net, top, scale=size if method == "SUM" else 1)


def _least(net: Builder, x: Blob, dim: Any = None, keepdim: bool = False) -> Blob:
    return power(net, reduce("MAX", net, power(net, x, scale=-1), dim, keepdim), scale=-1)


def _extreme(
    over_axes: Any, of_two: Any, net: Builder, x: Blob, dim: Any = None, keepdim: bool = False
) -> Any:
    if dim is not None and not isinstance(dim, int):
        return of_two(net, x, dim)
    top = over_axes(net, x, dim, keepdim)
    return top if dim is None else (top, net.refuse("the indices of extremes", x, shape=top.shape))


@operation("norm")
def _norm(
    net: Builder, x: Blob, p: Any = "fro", dim: Any = None, keepdim: bool = False, **_: Any
) -> Blob:
    require(p in (2, "fro"), "other than the Euclidean")
    return power(net, reduce("SUM", net, power(net, x, 2), dim, keepdim), 0.5)


@operation("linalg_vector_norm")
def _vector_norm(
    net: Builder, x: Blob, ord: Any = 2, dim: Any = None, keepdim: bool = False
) -> Blob:
    return _norm(net, x, ord, dim, keepdim)


def _axis(x: Blob, dim: int | None) -> int:
    """Without `dim`, torch takes the channels, guessing whether there is a batch."""
    return int(len(x.shape) not in (1, 3)) if dim is None else dim % len(x.shape)


@operation("softmax")
def _softmax(net: Builder, x: Blob, dim: int | None = None, **_: Any) -> Blob:
    if x.permuted:
        image, order = x.permuted
        return permute(net, _softmax(net, image, order[_axis(x, dim)]), order)
    return net.add("Softmax", x, softmax_param={"axis": _axis(x, dim)})


@operation("log_softmax")
def _log_softmax(net: Builder, x: Blob, dim: int | None = None, **_: Any) -> Blob:
    """Not the Log of a Softmax, which is infinite for a class that is far behind."""
    x = subtract(net, x, reduce("MAX", net, x, _axis(x, dim), keepdim=True))
    total = reduce("SUM", net, net.add("Exp", x), _axis(x, dim), keepdim=True)
    return subtract(net, x, net.add("Log", total))


@operation("normalize")
def _normalize(
    net: Builder, x: Blob, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: None = None
) -> Blob:
    require(p == 2, "by any norm but the Euclidean")
    if len(x.shape) == 4 and dim in (1, -3) and net.has("Normalize", norm_param=_BY_PIXEL):
        top = net.add("Normalize", x, param=[FIXED], norm_param=_BY_PIXEL | {"eps": eps**2})
        net.hold(torch.ones(x.shape[1]))
        return top
    squares = reduce("SUM", net, power(net, x, 2), dim, keepdim=True)
    return multiply(net, x, power(net, squares, -0.5, shift=eps**2))


@operation("local_response_norm")
def _local_response_norm(
    net: Builder, x: Blob, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1
) -> Blob:
    require(size % 2 and len(x.shape) == 4, "of an even size, or of anything but images")
    options = {"local_size": size, "alpha": alpha, "beta": beta}
    if net.has("LRN", lrn_param={"k": k}) or k <= 0:
        return net.add("LRN", x, lrn_param=options | {"k": k})
    return power(net, net.add("LRN", x, lrn_param=options | {"alpha": alpha / k}), scale=k**-beta)


OPERATIONS |= {
    **{f"adaptive_avg_pool{n}d": partial(_adaptive_pool, "AVE") for n in (1, 2)},
    **{f"adaptive_max_pool{n}d": partial(_adaptive_pool, "MAX") for n in (1, 2)},
    "mean": partial(reduce, "MEAN"),
    "sum": partial(reduce, "SUM"),
    "amax": partial(reduce, "MAX"),
    "amin": _least,
    "max": partial(_extreme, partial(reduce, "MAX"), maximum),
    "min": partial(_extreme, _least, minimum),
}
