"""BatchNorm and its kin."""

from typing import Any

import torch
from torch import Tensor

from .builder import Blob, Builder, operation, require
from .elementwise import multiply, power, subtract
from .permuting import permute
from .pooling import reduce


@operation("batch_norm")
def _batch_norm(
    net: Builder,
    x: Blob,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Blob:
    require(not training, "without running statistics")
    is_stored = isinstance(running_mean, Tensor) and isinstance(running_var, Tensor)
    require(is_stored, "with statistics that depend on the input")
    fraction = 1 - (momentum or 0.001)
    options = {"moving_average_fraction": fraction, "eps": eps}
    top = net.add("BatchNorm", x, batch_norm_param=options)
    # With the factor at its limit, further training moves the statistics as PyTorch would.
    factor = torch.tensor([1 / (1 - fraction) if momentum else 1.0])
    net.hold(running_mean * factor, running_var * factor, factor, owner=running_mean)
    return _affine(net, top, weight, bias)


@operation("group_norm")
def _group_norm(
    net: Builder,
    x: Blob,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Blob:
    size = x.shape[1] // num_groups
    groups = net.reshape(x, (x.shape[0], num_groups, size, *x.shape[2:]))
    return _affine(net, net.reshape(_standardize(net, groups, 2, eps), x.shape), weight, bias)


@operation("instance_norm")
def _instance_norm(net: Builder, x: Blob, use_input_stats: bool, **rest: Any) -> Blob:
    if not use_input_stats:
        return _batch_norm(net, x, **rest)
    return _affine(net, _standardize(net, x, 2, rest["eps"]), rest["weight"], rest["bias"])


@operation("layer_norm")
def _layer_norm(
    net: Builder,
    x: Blob,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Blob:
    axis = len(x.shape) - len(normalized_shape)
    if x.permuted and len(normalized_shape) == 1:
        image, order = x.permuted
        top = _standardize(net, image, order[-1], eps, order[-1] + 1)
        return permute(net, _affine(net, top, weight, bias, order[-1]), order)
    return _affine(net, _standardize(net, x, axis, eps), weight, bias, axis)


def _standardize(net: Builder, x: Blob, first_axis: int, eps: float, end: int = 0) -> Blob:
    """Not MVN, which adds its eps outside the root."""
    axes = range(first_axis, end or len(x.shape))
    x = subtract(net, x, reduce("MEAN", net, x, axes, keepdim=True))
    variance = reduce("MEAN", net, power(net, x, 2), axes, keepdim=True)
    return multiply(net, x, power(net, variance, -0.5, shift=eps))


def _affine(
    net: Builder, x: Blob, weight: Tensor | None, bias: Tensor | None, axis: int = 1
) -> Blob:
    if weight is None:
        require(bias is None, "with a bias but no weight")
        return x
    options: dict[str, Any] = {"bias_term": bias is not None}
    if (axis, len(weight.shape)) != (1, 1):
        options |= {"axis": axis, "num_axes": len(weight.shape)}
    top = net.add("Scale", x, scale_param=options)
    net.hold(weight, bias)
    return top
