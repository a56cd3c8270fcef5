"""Arithmetic, activations, matrix products and reductions."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tracing.builder import require
from .registry import OPERATORS, operator

_LARGEST = torch.finfo(torch.float32).max


@operator("Pow")
def _pow(x: Tensor, exponent: Any) -> Tensor:
    exponent = torch.as_tensor(exponent)
    is_one_number = exponent.numel() == 1 and exponent.ndim <= x.ndim
    return x.pow(exponent.item() if is_one_number else exponent)


@operator("Clip")
def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (None if x is None or abs(float(x)) >= _LARGEST else float(x) for x in (min, max))
    if low is None and high is None:
        return x
    return x.clamp(low, high)


@operator("HardSigmoid")
def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return F.hardsigmoid(x)
    return (x * alpha + beta).clamp(0, 1)


@operator("PRelu")
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    shape = (1,) * (x.ndim - slope.ndim) + slope.shape
    if x.ndim > 1 and shape[1] == slope.numel():
        return F.prelu(x, slope.reshape(-1))
    return x.relu() - (-x).relu() * slope


@operator("Selu")
def _selu(x: Tensor, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return F.elu(x, alpha) * gamma


@operator("Swish")
def _swish(x: Tensor, alpha: float = 1) -> Tensor:
    return F.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()


@operator("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.ndim == 2, "of anything but a matrix, which ONNX Runtime cannot check")
    a, weight = a.T if transA else a, b if transB else b.T
    weight = weight if alpha == 1 else weight * alpha
    if c is None or not beta:
        return F.linear(a, weight)
    c = c if beta == 1 else c * beta
    if c.shape in ((len(weight),), (1, len(weight))):
        return F.linear(a, weight, c if c.ndim == 1 else c[0])
    return F.linear(a, weight) + c


def _over_axes(function: Callable[[Tensor, list[int], bool], Tensor]) -> Callable[..., Tensor]:
    def reduction(
        x: Tensor, axes: Sequence[int] = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not axes and (noop_with_empty_axes or not x.ndim):
            return function(x[..., None], [-1], False)
        return function(x, list(axes or range(x.ndim)), bool(keepdims))

    return reduction


def _log_sum_exp(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    largest = x.amax(axes, True)
    result = (x - largest).exp().sum(axes, True).log() + largest
    return result if keep else result.squeeze(tuple(axes))


_REDUCTIONS: dict[str, Callable[[Tensor, list[int], bool], Tensor]] = {
    "ReduceMean": lambda x, axes, keep: x.mean(axes, keep),
    "ReduceSum": lambda x, axes, keep: x.sum(axes, keep),
    "ReduceMax": lambda x, axes, keep: x.amax(axes, keep),
    "ReduceMin": lambda x, axes, keep: x.amin(axes, keep),
    "ReduceL1": lambda x, axes, keep: x.abs().sum(axes, keep),
    "ReduceL2": lambda x, axes, keep: x.square().sum(axes, keep).sqrt(),
    "ReduceSumSquare": lambda x, axes, keep: x.square().sum(axes, keep),
    "ReduceLogSum": lambda x, axes, keep: x.sum(axes, keep).log(),
    "ReduceLogSumExp": _log_sum_exp,
}
_PLAIN: dict[str, Any] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "MatMul": lambda a, b: a.matmul(b),
    "Sum": lambda *xs: reduce(torch.add, xs),
    "Mean": lambda *xs: reduce(torch.add, xs) / len(xs),
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "Abs": lambda x: x.abs(),
    "Erf": lambda x: x.erf(),
    "Exp": lambda x: x.exp(),
    "Log": lambda x: x.log(),
    "Neg": lambda x: -x,
    "Reciprocal": lambda x: x.reciprocal(),
    "Sqrt": lambda x: x.sqrt(),
    "Relu": lambda x: x.relu(),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Elu": lambda x, alpha=1: F.elu(x, alpha),
    "Celu": lambda x, alpha=1: F.elu(x / alpha) * alpha,
    "Sigmoid": lambda x: x.sigmoid(),
    "Tanh": lambda x: x.tanh(),
    "Softplus": lambda x: F.softplus(x),
    "Softsign": lambda x: x / (x.abs() + 1),
    "HardSwish": lambda x: F.hardswish(x),
    "Mish": lambda x: F.mish(x),
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
}
OPERATORS |= _PLAIN | {name: _over_axes(function) for name, function in _REDUCTIONS.items()}
