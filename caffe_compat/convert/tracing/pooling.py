"""Pooling and reductions, and the normalisations that are made of them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ...proto.binary import Shape
from .builder import FIXED, OPERATIONS, Blob, Builder, operation, require
from .elementwise import maximum, multiply, ones_like, power, subtract

_LARGEST_MATRIX = 1 << 22


def per_axis(value: int | Sequence[int], axes: int) -> Shape:
    return (value,) * axes if isinstance(value, int) else (tuple(value) * axes)[:axes]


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
    # Caffe 1.0 can only round up, so cut off any extra window.
    axes = zip(x.shape[2:], *windows, strict=True)
    rounded_up = (*shape[:2], *(math.ceil((n + 2 * p - k) / s) + 1 for n, k, s, p in axes))
    top = net.add("Pooling", x, shape=rounded_up, pooling_param=options)
    if not net.follows:
        return net.crop(top, shape)
    kernel, stride, pad = windows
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
    require(method == "AVE" and before * after <= _LARGEST_MATRIX, "with uneven windows")
    shares = [F.adaptive_avg_pool1d(torch.eye(n), m).T.contiguous() for n, m in sides]
    options = {"num_output": after, "axis": 2, "bias_term": False}
    top = net.add(
        "InnerProduct", x, shape=(*shape[:2], after), param=[FIXED], inner_product_param=options
    )
    net.hold(torch.kron(*shares) if len(shares) > 1 else shares[0])
    return net.reshape(top, shape)


def _global_pool(net: Builder, x: Blob, method: str) -> Blob:
    options = {"pool": method, "global_pooling": True}
    return net.add("Pooling", x, shape=(*x.shape[:2], 1, 1), pooling_param=options)


def reduce(method: str, net: Builder, x: Blob, dim: Any = None, keepdim: bool = False) -> Blob:
    """The MEAN, SUM or MAX over axes that are next to one another."""
    rank = len(x.shape)
    axes = sorted(i % rank for i in ([dim] if isinstance(dim, int) else dim or range(rank)))
    first, end = axes[0], axes[-1] + 1
    require(len(axes) == end - first, "over axes that lie apart")
    before, size, after = x.shape[:first], math.prod(x.shape[first:end]), x.shape[end:]
    pool = "MAX" if method == "MAX" else "AVE"
    if (rank, axes) == (4, [2, 3]) and method != "SUM":
        top = _global_pool(net, x, pool)
    elif not after and method != "MAX":
        options = {"operation": method, "axis": first}
        top = net.add("Reduction", x, shape=before, reduction_param=options)
    else:
        require(first, "over the batch")
        n, planes, width = x.shape[0], math.prod(before[1:]), math.prod(after)
        columns = net.reshape(x, (n, planes, size, width))
        top = _pool(net, columns, pool, (n, planes, 1, width), (size, 1), (1, 1), (0, 0))
        top = power(net, top, scale=size if method == "SUM" else 1)
    return net.reshape(top, (*before, *[1] * len(axes) * keepdim, *after))


@operation("max")
def _max(net: Builder, x: Blob, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None or isinstance(dim, int):
        return reduce("MAX", net, x, dim, keepdim), None  # and no indices
    return maximum(net, x, dim)


def _axis(x: Blob, dim: int | None) -> int:
    """Without `dim`, torch takes the channels, guessing whether there is a batch."""
    return int(len(x.shape) not in (1, 3)) if dim is None else dim % len(x.shape)


@operation("softmax")
def _softmax(net: Builder, x: Blob, dim: int | None = None, **_: Any) -> Blob:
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
    squares = reduce("SUM", net, power(net, x, 2), dim, keepdim=True)
    return multiply(net, x, power(net, squares, -0.5, shift=eps**2))


@operation("local_response_norm")
def _local_response_norm(
    net: Builder, x: Blob, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1
) -> Blob:
    require(size % 2 and len(x.shape) == 4, "of an even size, or of anything but images")
    return net.add("LRN", x, lrn_param={"local_size": size, "alpha": alpha, "beta": beta, "k": k})


OPERATIONS |= {
    **{f"adaptive_avg_pool{n}d": partial(_adaptive_pool, "AVE") for n in (1, 2)},
    **{f"adaptive_max_pool{n}d": partial(_adaptive_pool, "MAX") for n in (1, 2)},
    "mean": partial(reduce, "MEAN"),
    "sum": partial(reduce, "SUM"),
    "amax": partial(reduce, "MAX"),
}
