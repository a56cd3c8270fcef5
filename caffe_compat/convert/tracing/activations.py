"""Activations: each as one layer if the target has it, and otherwise as the fewest that it has."""

import math
from typing import Any

from .builder import OPERATIONS, Blob, Builder, operation, require
from .elementwise import add, clamp, multiply, power, relu
from .permuting import pointwise

# erf(z) is tanh(z P(z ** 2)) within 6e-8, where P has this first coefficient, these roots and their
# conjugates. They are a minimax fit.
_ERF_FACTOR = 1.589761963e-7
_ERF_ROOTS = 20.05396757 + 8.197717997j, 5.013132257 + 15.3420196j, -6.240562378 + 4.370789104j


@operation("hardtanh")
def _hardtanh(
    net: Builder, x: Blob, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Blob:
    return clamp(net, x, min_val, max_val)


@operation("hardsigmoid")
@pointwise
def _hardsigmoid(net: Builder, x: Blob, inplace: bool = False) -> Blob:
    return clamp(net, power(net, x, scale=1 / 6, shift=0.5), 0, 1)


@operation("elu")
@pointwise
def _elu(net: Builder, x: Blob, alpha: float = 1, inplace: bool = False) -> Blob:
    if net.has("ELU", elu_param={"alpha": alpha}):
        return net.add("ELU", x, elu_param={"alpha": alpha})
    return add(net, power(net, relu(net, x), scale=1 - alpha), net.add("ELU", x), alpha=alpha)


@operation("softplus")
@pointwise
def _softplus(net: Builder, x: Blob, beta: float = 1, threshold: float = 20) -> Blob:
    return power(net, net.add("BNLL", power(net, x, scale=beta)), scale=1 / beta)


@operation("erf")
@pointwise
def _erf(net: Builder, x: Blob) -> Blob:
    return net.add("TanH", _erf_exponent(net, x, 1, 1))


@operation("gelu")
@pointwise
def _gelu(net: Builder, x: Blob, approximate: str = "none") -> Blob:
    """(1 + tanh(y)) / 2 is sigmoid(2 y)."""
    if approximate == "tanh":
        slope = 2 * math.sqrt(2 / math.pi)
        y = multiply(net, x, power(net, power(net, x, 2), scale=0.044715 * slope, shift=slope))
    else:
        y = _erf_exponent(net, x, math.sqrt(0.5), 2)
    return multiply(net, x, net.add("Sigmoid", y))


def _erf_exponent(net: Builder, x: Blob, scale: float, factor: float) -> Blob:
    """factor * atanh(erf(scale * x))"""
    square, factors = power(net, x, 2, scale), []
    share = (factor * scale * _ERF_FACTOR) ** (1 / len(_ERF_ROOTS))
    for root in _ERF_ROOTS:
        distance = power(net, square, 2, shift=-root.real)
        factors.append(power(net, distance, scale=share, shift=share * root.imag**2))
    return net.add("Eltwise", x, *factors, eltwise_param={"operation": "PROD"})


@operation("dropout", "dropout1d", "dropout2d", "dropout3d")
@pointwise
def _dropout(
    net: Builder, x: Blob, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Blob:
    require(not (training and p), "that stays on in eval mode (pass training=self.training)")
    return net.add("Dropout", x, dropout_param={"dropout_ratio": p}) if 0 < p < 1 else x


def _activation(function: Any) -> Any:
    return pointwise(lambda net, x, inplace=False: function(net, x))


def _selu(net: Builder, x: Blob) -> Blob:
    return power(net, _elu(net, x, 1.6732632423543772), scale=1.0507009873554805)


_WITHOUT_OPTIONS = {
    "abs": lambda net, x: net.add("AbsVal", x),
    "exp": lambda net, x: net.add("Exp", x),
    "log": lambda net, x: net.add("Log", x),
    "sigmoid": lambda net, x: net.add("Sigmoid", x),
    "tanh": lambda net, x: net.add("TanH", x),
    "relu6": lambda net, x: clamp(net, x, 0, 6),
    "selu": _selu,
    "silu": lambda net, x: multiply(net, x, net.add("Sigmoid", x)),
    "mish": lambda net, x: multiply(net, x, net.add("TanH", net.add("BNLL", x))),
    "hardswish": lambda net, x: multiply(net, x, _hardsigmoid(net, x)),
}
OPERATIONS |= {name: _activation(function) for name, function in _WITHOUT_OPTIONS.items()}
