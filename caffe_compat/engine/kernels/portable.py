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


# What the names that such functions use mean in a kernel. The last two are only annotations.
_NAMES = {"tl": tl, "sqrt": _sqrt, "Tensor": tl.tensor, "Constants": tl.tensor}


@cache
def device_function(function: Callable[..., Any]) -> Any:
    """The same source as a Triton function, along with the functions that it calls."""
    scope = _NAMES | {"__name__": function.__module__}
    for name in function.__code__.co_names:
        if isinstance(callee := function.__globals__.get(name), FunctionType):
            scope[name] = device_function(callee)
    return triton.jit(FunctionType(function.__code__, scope))
