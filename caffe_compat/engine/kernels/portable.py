"""Compiling into kernels the elementwise functions that are written for torch tensors."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import triton
import triton.language as tl


@triton.jit
def _sqrt(x):
    return tl.sqrt(x)


@triton.jit
def _where(condition, x, y):
    return tl.where(condition, x, y)


@triton.jit
def _clamp(x, low, high):
    """NaN passes, as it would not through Triton's own."""
    x = tl.where(x < low, low, x)
    return tl.where(x > high, high, x)


@triton.jit
def _leak(x, z, slope):
    return tl.where(z <= 0, x * slope, x)


@triton.jit
def _between(x, z, low, high):
    return tl.where((z > low) & (z < high), x, 0.0)


# What the names that such functions use mean in a kernel.
_NAMES = {"sqrt": _sqrt, "where": _where, "clamp": _clamp, "leak": _leak, "between": _between}
_ANNOTATIONS = {"Tensor": tl.tensor, "Constants": tl.tensor}


@cache
def device_function(function: Callable[..., Any]) -> Any:
    """The same source as a Triton function, along with the functions that it calls."""
    if function.__name__ in _NAMES:
        return _NAMES[function.__name__]
    scope = _NAMES | _ANNOTATIONS | {"tl": tl, "__name__": function.__module__}
    for name in function.__code__.co_names:
        if isinstance(callee := function.__globals__.get(name), FunctionType):
            scope[name] = device_function(callee)
    return triton.jit(FunctionType(function.__code__, scope))
