"""Arithmetic, with broadcasting, and activations."""

import math
from functools import partial
from typing import Any

from torch import Tensor

from .builder import FIXED, OPERATIONS, Blob, Builder, Unsupported, operation, require
from .shaping import tile

Operand = Blob | Tensor | float


def power(net: Builder, x: Blob, exponent: float = 1, scale: float = 1, shift: float = 0) -> Blob:
    """(scale * x + shift) ** exponent"""
    fields = ("power", exponent, 1), ("scale", scale, 1), ("shift", shift, 0)
    options = {field: value for field, value, default in fields if value != default}
    return net.add("Power", x, power_param=options) if options else x


def ones_like(net: Builder, x: Blob) -> Blob:
    return power(net, x, scale=0, shift=1)


@operation("add", "radd")
def add(net: Builder, x: Operand, other: Operand, *, alpha: float = 1) -> Blob:
    if alpha != 1:
        if isinstance(x, Blob) and isinstance(other, Blob) and x.shape == other.shape:
            return net.add("Eltwise", x, other, eltwise_param={"coeff": [1, alpha]})
        other = power(net, other, scale=alpha) if isinstance(other, Blob) else other * alpha
    return _combine(net, "SUM", x, other)


@operation("sub")
def subtract(net: Builder, x: Operand, other: Operand, *, alpha: float = 1) -> Blob:
    return add(net, x, other, alpha=-alpha)


@operation("mul", "rmul")
def multiply(net: Builder, x: Operand, other: Operand) -> Blob:
    return _combine(net, "PROD", x, other)


@operation("maximum")
def maximum(net: Builder, x: Operand, other: Operand) -> Blob:
    return _combine(net, "MAX", x, other)


@operation("div", "true_divide")
def _divide(net: Builder, x: Operand, other: Operand, *, rounding_mode: str | None = None) -> Blob:
    require(rounding_mode is None, "with rounding")
    return multiply(net, x, power(net, other, -1) if isinstance(other, Blob) else 1 / other)


def _combine(net: Builder, how: str, x: Operand, y: Operand) -> Blob:
    """Eltwise's SUM, PROD or MAX, broadcast as in torch."""
    if not isinstance(x, Blob):
        x, y = y, x
    assert isinstance(x, Blob)
    if not isinstance(y, Blob):
        return _with_constant(net, how, x, y)
    require(len(x.shape) == len(y.shape), "of tensors with different numbers of axes")
    shape = tuple(map(max, x.shape, y.shape))
    small, large = sorted((x.expanded or x, y.expanded or y), key=lambda z: math.prod(z.shape))
    leading = 1 + max((i for i, size in enumerate(small.shape) if size > 1), default=0)
    is_gate = small.shape != large.shape == shape and small.shape[:leading] == shape[:leading]
    if is_gate and how != "MAX":
        kind = "Scale" if how == "PROD" else "Bias"
        options: dict[str, Any] = {f"{kind.lower()}_param": {"axis": 0}}
        return net.add(kind, large, net.reshape(small, shape[:leading]), **options)
    bottoms = tile(net, x, shape), tile(net, y, shape)
    return net.add("Eltwise", *bottoms, eltwise_param={"operation": how})


def _with_constant(net: Builder, how: str, x: Blob, constant: Tensor | float) -> Blob:
    require(how != "MAX", "with a constant")
    if isinstance(constant, Tensor):
        if 0 in constant.stride():  # it was expanded, perhaps to the example's batch
            constant = constant[tuple(slice(None if step else 1) for step in constant.stride())]
        shape = (1,) * (len(x.shape) - constant.ndim) + constant.shape
        fits = len(shape) == len(x.shape) and tuple(map(max, shape, x.shape)) == x.shape
        require(fits, "with a larger constant")
        if constant.requires_grad or constant.min() < constant.max():
            return _with_blob(net, "Scale" if how == "PROD" else "Bias", x, constant, shape)
        constant = constant.max().item()
    return power(net, x, scale=constant) if how == "PROD" else power(net, x, shift=constant)


def _with_blob(net: Builder, kind: str, x: Blob, values: Tensor, shape: tuple[int, ...]) -> Blob:
    axes = [i for i, size in enumerate(shape) if size > 1]
    first, end = (axes[0], axes[-1] + 1) if axes else (0, 0)
    fields: dict[str, Any] = {f"{kind.lower()}_param": {"axis": first, "num_axes": end - first}}
    top = net.add(kind, x, param=[] if values.requires_grad else [FIXED], **fields)
    net.hold(values.reshape(shape[first:end]).expand(x.shape[first:end]), owner=values)
    return top


@operation("pow")
def _pow(net: Builder, x: Operand, exponent: Operand) -> Blob:
    if not isinstance(x, Blob) or not isinstance(exponent, int | float):
        raise Unsupported("with a tensor as its exponent")
    return power(net, x, exponent)


@operation("relu", "leaky_relu")
def relu(net: Builder, x: Blob, negative_slope: float = 0, inplace: bool = False) -> Blob:
    options = {"negative_slope": negative_slope} if negative_slope else None
    return net.add("ReLU", x, relu_param=options)


@operation("clamp", "clip", "clamp_min")
def _clamp(net: Builder, x: Blob, min: Any = None, max: Any = None) -> Blob:
    """From ReLUs, since Caffe 1.0 has no Clip: what exceeds `max` is taken away again."""
    require(all(isinstance(bound, int | float | None) for bound in (min, max)), "between tensors")
    if min is not None:
        x = power(net, relu(net, power(net, x, shift=-min)), shift=min)
    return x if max is None else subtract(net, x, relu(net, power(net, x, shift=-max)))


@operation("hardtanh")
def _hardtanh(
    net: Builder, x: Blob, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Blob:
    return _clamp(net, x, min_val, max_val)


@operation("hardsigmoid")
def _hardsigmoid(net: Builder, x: Blob, inplace: bool = False) -> Blob:
    return _clamp(net, power(net, x, scale=1 / 6, shift=0.5), 0, 1)


@operation("elu")
def _elu(net: Builder, x: Blob, alpha: float = 1, inplace: bool = False) -> Blob:
    return net.add("ELU", x, elu_param={"alpha": alpha})


@operation("softplus")
def _softplus(net: Builder, x: Blob, beta: float = 1, threshold: float = 20) -> Blob:
    return power(net, net.add("BNLL", power(net, x, scale=beta)), scale=1 / beta)


@operation("dropout", "dropout1d", "dropout2d", "dropout3d")
def _dropout(
    net: Builder, x: Blob, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Blob:
    require(not (training and p), "that stays on in eval mode (pass training=self.training)")
    return net.add("Dropout", x, dropout_param={"dropout_ratio": p}) if 0 < p < 1 else x


def _unary(kind: str, net: Builder, x: Blob) -> Blob:
    return net.add(kind, x)


_LAYERS = {"abs": "AbsVal", "exp": "Exp", "log": "Log", "sigmoid": "Sigmoid", "tanh": "TanH"}
OPERATIONS |= {name: partial(_unary, kind) for name, kind in _LAYERS.items()}
OPERATIONS |= {
    "rsub": lambda net, x, other: subtract(net, other, x),
    "rdiv": lambda net, x, other: _divide(net, other, x),
    "neg": lambda net, x: power(net, x, scale=-1),
    "square": lambda net, x: power(net, x, 2),
    "sqrt": lambda net, x: power(net, x, 0.5),
    "rsqrt": lambda net, x: power(net, x, -0.5),
    "reciprocal": lambda net, x: power(net, x, -1),
    "relu6": lambda net, x, inplace=False: _clamp(net, x, 0, 6),
    "silu": lambda net, x, inplace=False: multiply(net, x, net.add("Sigmoid", x)),
    "mish": lambda net, x, inplace=False: multiply(net, x, net.add("TanH", net.add("BNLL", x))),
    "hardswish": lambda net, x, inplace=False: multiply(net, x, _hardsigmoid(net, x)),
}
