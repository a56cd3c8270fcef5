"""Arithmetic, with broadcasting."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...proto.binary import Shape
from .builder import FIXED, OPERATIONS, Blob, Builder, Unsupported, operation, require
from .permuting import pointwise
from .shaping import tile

Operand = Blob | Tensor | float


@pointwise
def power(net: Builder, x: Blob, exponent: float = 1, scale: float = 1, shift: float = 0) -> Blob:
    """(scale * x + shift) ** exponent"""
    inner = x.layer.power_param
    if (bottom := x.before("Power")) and inner.power == 1 and (exponent, scale, shift) != (1, 1, 0):
        x, scale, shift = bottom, scale * inner.scale, scale * inner.shift + shift
    fields = ("power", exponent, 1), ("scale", scale, 1), ("shift", shift, 0)
    options = {field: value for field, value, default in fields if value != default}
    return net.add("Power", x, power_param=options) if options else x


def ones_like(net: Builder, x: Blob) -> Blob:
    return power(net, x, scale=0, shift=1)


@operation("add", "radd")
@pointwise
def add(net: Builder, x: Operand, other: Operand, *, alpha: float = 1) -> Blob:
    if alpha == 1:
        return _combine(net, "SUM", x, other)
    if isinstance(x, Blob) and isinstance(other, Blob) and not _gated_axes(other, x.shape):
        return net.add("Eltwise", *_broadcast(net, x, other), eltwise_param={"coeff": [1, alpha]})
    return _combine(net, "SUM", x, _times(net, other, alpha))


def _times(net: Builder, x: Operand, factor: float) -> Operand:
    return power(net, x, scale=factor) if isinstance(x, Blob) else x * factor


@operation("sub")
def subtract(net: Builder, x: Operand, other: Operand, *, alpha: float = 1) -> Blob:
    return add(net, x, other, alpha=-alpha)


@operation("mul", "rmul")
def multiply(net: Builder, x: Operand, other: Operand) -> Blob:
    return _combine(net, "PROD", x, other)


@operation("maximum")
def maximum(net: Builder, x: Operand, other: Operand) -> Blob:
    return _combine(net, "MAX", x, other)


@operation("minimum")
def minimum(net: Builder, x: Operand, other: Operand) -> Blob:
    return power(net, maximum(net, _times(net, x, -1), _times(net, other, -1)), scale=-1)


@operation("div", "true_divide")
def _divide(net: Builder, x: Operand, other: Operand, *, rounding_mode: str | None = None) -> Blob:
    require(rounding_mode is None, "with rounding")
    return multiply(net, x, power(net, other, -1) if isinstance(other, Blob) else 1 / other)


@pointwise
def _combine(net: Builder, how: str, x: Operand, y: Operand) -> Blob:
    """Eltwise's SUM, PROD or MAX, broadcast as in torch."""
    if not isinstance(x, Blob):
        x, y = y, x
    assert isinstance(x, Blob)
    if not isinstance(y, Blob):
        return _with_constant(net, how, x, y)
    if top := _in_one_layer(net, how, x, y) or _in_one_layer(net, how, y, x):
        return top
    shape = np.broadcast_shapes(x.shape, y.shape)
    small, large = sorted((x.expanded or x, y.expanded or y), key=lambda z: math.prod(z.shape))
    axes, kind = _gated_axes(small, shape), {"PROD": "Scale", "SUM": "Bias"}.get(how)
    if axes and large.shape == shape and kind and net.has(kind):
        options: dict[str, Any] = {f"{kind.lower()}_param": {"axis": 0}}
        return net.add(kind, large, net.reshape(small, shape[:axes]), **options)
    return net.add("Eltwise", *_broadcast(net, x, y), eltwise_param={"operation": how})


def _gated_axes(gate: Blob, shape: Shape) -> int:
    """How many axes it shares with the start of a larger shape, if it has no others."""
    leading = 1 + max((i for i, size in enumerate(gate.shape) if size > 1), default=0)
    is_gate = gate.shape != shape and gate.shape[:leading] == shape[:leading]
    return leading if is_gate and len(gate.shape) == len(shape) else 0


def _broadcast(net: Builder, *blobs: Blob) -> list[Blob]:
    shape = np.broadcast_shapes(*(x.shape for x in blobs))
    return [tile(net, x, shape) for x in blobs]


def _in_one_layer(net: Builder, how: str, x: Blob, y: Blob) -> Blob | None:
    """With the layers that made y, if the target has a type for them all."""
    if how == "PROD":
        for kind, steps in ("Swish", ["Sigmoid"]), ("Mish", ["BNLL", "TanH"]):
            if y.before(*steps) == x and net.has(kind):
                return net.add(kind, x)
    if how == "SUM" and y.layer.type == "Scale" and x.shape == y.shape and len(x.shape) == 4:
        image, *gates = y.bottoms
        if [gate.shape for gate in gates] == [x.shape[:2]] and net.has("Axpy"):
            gate = net.reshape(gates[0], (*x.shape[:2], 1, 1))
            return net.add("Axpy", gate, image, x, shape=x.shape)
    return None


def _with_constant(net: Builder, how: str, x: Blob, constant: Tensor | float) -> Blob:
    if isinstance(constant, Tensor):
        x = tile(net, x, np.broadcast_shapes(x.shape, constant.shape))
        if 0 in constant.stride():  # it was expanded, perhaps to the example's batch
            constant = constant[tuple(slice(None if step else 1) for step in constant.stride())]
        if constant.requires_grad or constant.min() != constant.max():
            if how == "MAX":
                return _combine(net, how, x, net.constant(constant))
            return _with_blob(net, "Scale" if how == "PROD" else "Bias", x, constant)
        constant = constant.max().item()
    if how == "MAX":
        return clamp(net, x, constant)
    return power(net, x, scale=constant) if how == "PROD" else power(net, x, shift=constant)


def _with_blob(net: Builder, kind: str, x: Blob, values: Tensor) -> Blob:
    shape = (1,) * (len(x.shape) - values.ndim) + values.shape
    axes = [i for i, size in enumerate(shape) if size > 1]
    first, end = (axes[0], axes[-1] + 1) if axes else (0, 0)
    if not axes and net.target.name == "opencv":  # which reads no blob without axes
        first, end = 1, 2
    blob = values.reshape(shape[first:end]).expand(x.shape[first:end])
    if kind == "Bias" and (top := _with_bias_term(net, x, first, blob)):
        return top
    options: dict[str, Any] = {"axis": first, "num_axes": end - first}
    param, blobs = [] if values.requires_grad else [FIXED], [blob]
    if not net.has(kind):
        kind, options["bias_term"] = "Scale", True
        param, blobs = [FIXED, *param], [torch.ones(blob.shape), blob]
    top = net.add(kind, x, param=param, **{f"{kind.lower()}_param": options})  # type: ignore[arg-type]
    net.hold(*blobs, owner=values)
    return top


def _with_bias_term(net: Builder, x: Blob, axis: int, bias: Tensor) -> Blob | None:
    """The layer that made x again, if it can add this bias itself."""
    weights, layer = net.weights(x), x.layer
    if len(weights) != 1 or weights[0].requires_grad != bias.requires_grad:
        return None
    if layer.type == "Scale":
        field, fits = "scale_param", (layer.scale_param.axis, tuple(weights[0].shape))
    elif layer.type == "InnerProduct":
        field, fits = "inner_product_param", (len(x.shape) - 1, x.shape[-1:])
    elif layer.type == "Convolution":
        field, fits = "convolution_param", (1, x.shape[1:2])
    else:
        return None
    if fits != (axis, bias.shape) or any(spec.name for spec in layer.param):
        return None
    fields: dict[str, Any] = {field: getattr(layer, field), "param": [*layer.param] * 2}
    top = net.add(layer.type, *x.bottoms, shape=x.shape, **fields)
    getattr(top.layer, field).bias_term = True
    net.hold(weights[0].clone(), bias)
    return top


@operation("pow")
def _pow(net: Builder, x: Operand, exponent: Operand) -> Blob:
    if not isinstance(x, Blob) or not isinstance(exponent, int | float):
        raise Unsupported("with a tensor as its exponent")
    return power(net, x, exponent)


@operation("relu")
@pointwise
def relu(net: Builder, x: Blob, negative_slope: float = 0, inplace: bool = False) -> Blob:
    options = {"negative_slope": negative_slope} if negative_slope else None
    return net.add("ReLU", x, relu_param=options)


@operation("clamp", "clip", "clamp_min")
@pointwise
def clamp(net: Builder, x: Blob, min: Any = None, max: Any = None) -> Blob:
    if not all(isinstance(bound, int | float | None) for bound in (min, max)):
        x = x if min is None else maximum(net, x, min)
        return x if max is None else minimum(net, x, max)
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    require(low < high, "to one value")
    if high == math.inf:
        return x if low == -math.inf else _above(net, x, low)
    if low == -math.inf:
        return power(net, _above(net, power(net, x, scale=-1), -high), scale=-1)
    if net.has("Clip") and not ((low, high) == (0, 6) and net.has("ReLU6")):
        return net.add("Clip", x, clip_param={"min": low, "max": high})
    if net.has("ReLU6") and not low:
        return power(net, net.add("ReLU6", power(net, x, scale=6 / high)), scale=high / 6)
    if (low, high) == (0, 1) and x.before("Power"):  # with which the first step merges
        room = relu(net, power(net, x, scale=-1, shift=1))
        return relu(net, power(net, room, scale=-1, shift=1))
    x = _above(net, x, low)
    return subtract(net, x, relu(net, power(net, x, shift=-high)))


def _above(net: Builder, x: Blob, low: float) -> Blob:
    if not low:
        return relu(net, x)
    bound = power(net, x, scale=0, shift=low)
    return net.add("Eltwise", x, bound, eltwise_param={"operation": "MAX"})


OPERATIONS |= {
    "rsub": lambda net, x, other: subtract(net, other, x),
    "rdiv": lambda net, x, other: _divide(net, other, x),
    "leaky_relu": lambda net, x, negative_slope=0.01, inplace=False: relu(net, x, negative_slope),
    "neg": lambda net, x: power(net, x, scale=-1),
    "square": lambda net, x: power(net, x, 2),
    "sqrt": lambda net, x: power(net, x, 0.5),
    "rsqrt": lambda net, x: power(net, x, -0.5),
    "reciprocal": lambda net, x: power(net, x, -1),
    "clamp_max": lambda net, x, max: clamp(net, x, max=max),
}
