"""BatchNormalization and its kin, and Softmax."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...tracing.builder import require
from .registry import OPERATORS, operator


@operator("BatchNormalization")
def _batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    shapes: Sequence[Any],
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    require(not training_mode and len(shapes) == 1, "in training mode")
    require(x.ndim > 1 and mean.ndim == 1, "of anything but channels")
    if scale.eq(1).all() and not bias.any():
        return F.batch_norm(x, mean, variance, momentum=0, eps=epsilon)
    return F.batch_norm(x, mean, variance, scale, bias, momentum=0, eps=epsilon)


@operator("InstanceNormalization")
def _instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5
) -> Tensor:
    return F.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@operator("GroupNormalization")
def _group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if len(scale) != x.shape[1]:  # before opset 21, they are by group
        scale, bias = (each.repeat_interleave(x.shape[1] // num_groups) for each in (scale, bias))
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization")
def _layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    shape = x.shape[axis:]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        return F.layer_norm(x, shape, scale, bias, epsilon)
    scaled = F.layer_norm(x, shape, eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


@operator("RMSNormalization")
def _rms_normalization(
    x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    axes = list(range(x.ndim)[axis:])
    return x * (x.square().mean(axes, True) + epsilon).rsqrt() * scale


@operator("LpNormalization")
def _lp_normalization(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    return F.normalize(x, p, axis)


@operator("LRN")
def _lrn(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    require(size % 2 and size < 2**10, "of an even or enormous size")
    return F.local_response_norm(x, size, alpha, beta, bias)


def _softmax(
    function: Callable[..., Tensor], x: Tensor, opset: int, axis: int | None = None
) -> Tensor:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = 1 if axis is None else axis  # it covers all the axes from there on
    if x.shape[axis:].numel() == x.shape[axis]:
        return function(x, axis)
    return function(x.flatten(axis), -1).reshape(x.shape)


OPERATORS["Softmax"] = partial(_softmax, F.softmax)
OPERATORS["LogSoftmax"] = partial(_softmax, F.log_softmax)
