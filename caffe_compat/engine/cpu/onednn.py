"""Products through oneDNN, which is up to twice as fast as torch's BLAS, and can keep its weights
packed. Its own ReLU is not used: it turns NaN into 0, which would hide divergence."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ...layers.convolution import Convolution
from ...layers.inner_product import InnerProduct

_NO_ACTIVATION: tuple[str, list[float], str] = "none", [], ""
_LEAST_PRODUCT = 1 << 20  # multiply-adds


def is_available() -> bool:
    vectors = torch.backends.cpu.get_cpu_capability()
    return torch.backends.mkldnn.is_available() and vectors in ("AVX2", "AVX512")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """torch's BLAS is quicker to start, and better where one of the factors is a vector."""
    sizes = *a.shape, b.shape[1]
    if min(sizes) == 1 or math.prod(sizes) < _LEAST_PRODUCT:
        return torch.mm(a, b)
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, *_NO_ACTIVATION)


def packed(
    layer: Convolution | InnerProduct, weight: Tensor, bias: Tensor | None, x: Tensor
) -> Callable[[Tensor], Tensor]:
    """The layer's product, packed for bottoms like `x`. `weight` has its outputs first."""
    ops = torch.ops.mkldnn
    if isinstance(layer, InnerProduct):
        # One item reads each weight once, so a second copy would gain nothing.
        weight = weight.contiguous()
        weight = ops._reorder_linear_weight(weight, len(x)) if len(x) > 1 else weight
        linear = ops._linear_pointwise.default
        return lambda x: linear(layer.flatten(x), weight, bias, *_NO_ACTIVATION)
    stride, pad, dilation, *_, group = layer.geometry
    geometry, convolve = (pad, stride, dilation, group), ops._convolution_pointwise.default
    weight = ops._reorder_convolution_weight(weight, *geometry, x.shape)
    return lambda x: convolve(x, weight, bias, *geometry, *_NO_ACTIVATION)
