"""The ATen operators that a program may run. Others could touch files, or check nothing."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tracing.builder import OPERATIONS

_ARITHMETIC = "add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "le", "ge"
# Harmless, though Caffe has no counterpart. They may make constants.
_OTHERS = {"einsum", "eye", "linspace", "meshgrid", "ones", "scaled_dot_product_attention", "zeros"}
_OTHERS |= {"_weight_norm", "arange", "full"}
_OTHERS |= {"full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like", "roll"}


@cache
def function_of(target: str) -> Callable[..., Any] | None:
    if target.startswith("_operator."):
        name = target.removeprefix("_operator.")
        return getattr(operator, name) if name in _ARITHMETIC else None
    if not target.startswith("torch.ops.aten."):
        return None
    name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
    if name in _TRANSLATIONS:
        return _TRANSLATIONS[name]
    if (match := re.fullmatch(r"_?upsample_(\w+)\dd(_aa)?", name)) and overload == "vec":
        return partial(_upsample, mode=match[1].replace("_", "-"), antialias=bool(match[2]))
    packet: Any = getattr(torch.ops.aten, name, None)
    tags = getattr(getattr(packet, overload, None), "tags", None)
    if tags is None:
        return None
    is_known = name.removesuffix("_") in {*OPERATIONS, *_OTHERS}
    return packet if is_known or {torch.Tag.core, torch.Tag.pointwise} & {*tags} else None


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, training: bool, *rest: Any
) -> Tensor:
    if training and mean is not None:
        raise ValueError("it was exported in training mode; call the model's eval() first")
    return F.batch_norm(x, mean, var, weight, bias, training, *rest[:2])


def _convolution(x: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> Tensor:
    stride, pad, dilation, transposed, extra, groups = geometry
    if transposed:
        spread = getattr(F, f"conv_transpose{x.ndim - 2}d")
        return spread(x, weight, bias, stride, pad, extra, groups, dilation)
    return getattr(F, f"conv{x.ndim - 2}d")(x, weight, bias, stride, pad, dilation, groups)


def _upsample(x: Tensor, size: Any, *rest: Any, **options: Any) -> Tensor:
    scales, corners = rest[-1], rest[0] if len(rest) > 1 else None  # nearest has no corners
    return F.interpolate(x, size, scales, align_corners=corners, **options)


def _slice(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    return _at(x, dim, slice(start, end, step))


def _at(x: Tensor, dim: int, index: Any) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


def _index(x: Tensor, indices: Sequence[Any]) -> Tensor:
    return x[tuple(slice(None) if each is None else each for each in indices)]


def _layer_norm(
    x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    return F.layer_norm(x, shape, weight, bias, eps)


def _add_product(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x, weight.T, bias) if bias.shape == weight.shape[1:] else x @ weight + bias


# Those whose names or arguments differ from the functions' that the tracer knows.
_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": lambda *a: _batch_norm(*a[:5], False, *a[5:]),
    "instance_norm": lambda x, w, b, mean, var, *a: F.instance_norm(x, mean, var, w, b, *a[:3]),
    "group_norm": lambda *a: F.group_norm(*a[:5]),
    "native_group_norm": lambda x, w, b, _n, _c, _hw, n, eps: F.group_norm(x, n, w, b, eps),
    "layer_norm": _layer_norm,
    "native_layer_norm": _layer_norm,
    "convolution": _convolution,
    "addmm": _add_product,
    "max_pool2d_with_indices": torch.max_pool2d,
    "adaptive_max_pool1d": F.adaptive_max_pool1d,
    "adaptive_max_pool2d": F.adaptive_max_pool2d,
    "_softmax": lambda x, dim, _: x.softmax(dim),
    "_log_softmax": lambda x, dim, _: x.log_softmax(dim),
    "feature_dropout": F.dropout,
    "constant_pad_nd": lambda x, pad, value=0: F.pad(x, pad, value=value),
    "reflection_pad2d": partial(F.pad, mode="reflect"),
    "replication_pad2d": partial(F.pad, mode="replicate"),
    "slice": _slice,
    "select": _at,
    "index": _index,
    "numpy_T": lambda x: x.T,
    "_unsafe_view": torch.reshape,
    "_to_copy": lambda x, dtype=None, **_: x.to(dtype or x.dtype, copy=True),
    "alias": lambda x: x,
    "lift_fresh_copy": torch.clone,
    "sym_size": lambda x, dim: x.shape[dim],
    "_assert_tensor_metadata": lambda *_, **__: None,
    "_assert_scalar": lambda *_: None,
}
