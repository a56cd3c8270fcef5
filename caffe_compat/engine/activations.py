"""The activations that a chain can hold.

Each is two elementwise functions of its input z and two constants: its value, and `dy` times its
slope. They run on tensors as they stand, and kernels/portable.py compiles them into kernels.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, clamp, where
from torch.nn.functional import leaky_relu_

from ..layers.base import Layer
from ..layers.neuron import Clip, ReLU
from ..proto.forks import import_from_forks
from ..proto.schema import LayerParameter


class Activation(NamedTuple):
    value: Callable[[Tensor, float, float], Tensor]
    gradient: Callable[[Tensor, Tensor, float, float], Tensor]
    constants: tuple[float, float] = (0.0, 0.0)
    # Whether max pooling may go first: the value never falls, and inputs whose values tie have
    # no gradient, so it does not matter which of them is chosen.
    pools_first: bool = False
    scales: bool = False  # whether f(k z) = k f(z) for k > 0, so that Dropout's scale may go first
    # `value` in place, if `gradient` may be given the value instead of z.
    in_place: Callable[[Tensor], Tensor] | None = None


# These two are one pass on a CPU, where a comparison and `where` take several times as long.
def leak(x: Tensor, z: Tensor, slope: float) -> Tensor:
    """x times the slope where z <= 0, and x elsewhere."""
    return torch.ops.aten.leaky_relu_backward(x, z, slope, False)


def between(x: Tensor, z: Tensor, low: float, high: float) -> Tensor:
    """x where low < z < high, and 0 elsewhere."""
    return torch.ops.aten.hardtanh_backward(x, z, low, high)


def relu(z: Tensor, a: float, b: float) -> Tensor:
    return where(z <= 0, 0.0, z)


def relu_gradient(dy: Tensor, z: Tensor, a: float, b: float) -> Tensor:
    return where(z <= 0, 0.0, dy)


def leaky(z: Tensor, slope: float, b: float) -> Tensor:
    return leak(z, z, slope)


def leaky_gradient(dy: Tensor, z: Tensor, slope: float, b: float) -> Tensor:
    return leak(dy, z, slope)


def clip(z: Tensor, low: float, high: float) -> Tensor:
    return clamp(z, low, high)


def clip_gradient(dy: Tensor, z: Tensor, low: float, high: float) -> Tensor:
    """Unlike ReLU6's, it passes at the bounds."""
    return where(clamp(z, low, high) == z, dy, 0.0)


RELU = Activation(relu, relu_gradient, pools_first=True, scales=True, in_place=torch.relu_)


def _relu(param: LayerParameter) -> Activation:
    if not (slope := param.relu_param.negative_slope):
        return RELU
    in_place = partial(leaky_relu_, negative_slope=slope) if slope > 0 else None
    return Activation(leaky, leaky_gradient, (slope, 0.0), slope > 0, True, in_place)


def _clip(param: LayerParameter) -> Activation:
    return Activation(clip, clip_gradient, (param.clip_param.min, param.clip_param.max))


# From a layer's options. None leaves that layer unfused. A fork's `engine` module may add to it.
ACTIVATIONS: dict[type[Layer], Callable[[LayerParameter], Activation | None]] = {
    ReLU: _relu,
    Clip: _clip,
}


def activation_of(layer: Layer) -> Activation | None:
    return ACTIVATIONS[layer.kind](layer.param) if layer.kind in ACTIVATIONS else None


import_from_forks("engine")
