"""Shortcuts for the commonest operations on the meta device.

torch's own meta kernels import its compiler, which takes half as long again as importing torch.
These ask the CPU's kernels instead, about tensors too small to cost anything. Whatever they do
not cover, or the CPU refuses, goes to torch's.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Function = Callable[..., Any]


def _in_miniature(function: Function, *args: Any, **options: Any) -> Tensor | None:
    """For a function whose result has only sizes of its arguments: small ones stand for those."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    sizes = sorted({0, 1, *(size for tensor in tensors for size in tensor.shape)})
    if len(sizes) ** max(tensor.ndim for tensor in tensors) > 10**6:
        return None
    small = (
        torch.zeros([*map(sizes.index, arg.shape)], dtype=arg.dtype, device="cpu")
        if isinstance(arg, Tensor)
        else arg
        for arg in args
    )
    result = function(*small, **options)
    return _meta([sizes[size] for size in result.shape], result.dtype)


def _on_no_items(function: Function, x: Tensor, *args: Any, **options: Any) -> Tensor | None:
    """For a function of a batch: give it an empty one, and weights that take no room."""
    if x.ndim != 4:
        return None
    one = torch.zeros((), dtype=x.dtype, device="cpu")
    rest = (one.expand(arg.shape) if isinstance(arg, Tensor) else arg for arg in args)
    result = function(one.expand(0, *x.shape[1:]), *rest, **options)
    return _meta((len(x), *result.shape[1:]), result.dtype)


def _joined(function: Function, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    flat = function([x.new_empty(_with(x.shape, dim, 0), device="cpu") for x in parts], dim)
    return _meta(_with(flat.shape, dim, sum(x.shape[dim] for x in parts)), flat.dtype)


def _counted(function: Function, *args: Any, **options: Any) -> Tensor | None:
    plain = len(args) == 1 and type(args[0]) is int and options.keys() == {"device"}
    return _meta(args, torch.int64) if plain else None


def _with(shape: Sequence[int], axis: int, size: int) -> list[int]:
    changed = list(shape)
    changed[axis] = size
    return changed


def _meta(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


_KEEPING_SIZES = """
    abs add addcmul and any binary_cross_entropy_with_logits clamp div eq exp gather ge gt invert
    le lerp linear log log_softmax lt mean mul ne neg ones_like or pow rdiv relu rsqrt rsub sigmoid
    softmax sqrt square sub sum tanh trunc where zeros_like
""".split()  # noqa: SIM905
_SHORTCUTS: dict[str, Callable[..., Tensor | None]] = {
    **dict.fromkeys(_KEEPING_SIZES, _in_miniature),
    **dict.fromkeys(("avg_pool2d", "convolution", "max_pool2d"), _on_no_items),
    "arange": _counted,
    "cat": _joined,
}


class Shortcuts(TorchFunctionMode):
    """A context for running a layer on meta tensors."""

    def __torch_function__(
        self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        shortcut = _SHORTCUTS.get(function.__name__.strip("_"))
        if shortcut and _is_meta([*args, options.get("device")]):
            with suppress(RuntimeError, TypeError):
                if (result := shortcut(function, *args, **options)) is not None:
                    return result
        return function(*args, **options)


def _is_meta(arg: Any) -> bool:
    if isinstance(arg, list | tuple):
        return any(map(_is_meta, arg))
    device = arg.device if isinstance(arg, Tensor) else arg
    return isinstance(device, torch.device) and device.type == "meta"
