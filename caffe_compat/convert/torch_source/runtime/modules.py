"""Layers with blobs or modes, for which torch.nn has no equal."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....layers.convolution import Geometry, convolve


def run_as(module: nn.Module, x: Tensor, training: bool) -> Tensor:
    """Run a module in this mode, whichever the net is in."""
    before = module.training
    try:
        return module.train(training)(x)
    finally:
        module.train(before)


def aligned(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    """An operand that matches x from `axis` on, shaped to broadcast over the later axes."""
    return operand[(..., *[None] * (x.ndim - axis - operand.ndim))]


class Scale(nn.Module):
    """x * weight + bias, which match x from `axis` on."""

    def __init__(self, *shape: int, axis: int = 1, bias: bool = True) -> None:
        super().__init__()
        self.axis = axis
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        y = x * aligned(self.weight, x, self.axis)
        return y if self.bias is None else y + aligned(self.bias, x, self.axis)


class Bias(nn.Module):
    """x + bias, which matches x from `axis` on."""

    def __init__(self, *shape: int, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis
        self.bias = nn.Parameter(torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        return x + aligned(self.bias, x, self.axis)


class TransposedLinear(nn.Module):
    """nn.Linear with weights of (inputs, outputs), which it can share with the opposite layer."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.T, self.bias)


class ConvNd(nn.Module):
    """A convolution over any number of spatial axes, with weights of this shape."""

    def __init__(self, shape: Sequence[int], geometry: Geometry, bias: bool = True) -> None:
        super().__init__()
        self.geometry = geometry
        self.weight = nn.Parameter(torch.zeros(shape))
        outputs = shape[1] * geometry.group if geometry.transposed else shape[0]
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias, self.geometry)


def over_batch_axes(module: nn.Module, x: Tensor, axis: int) -> Tensor:
    """Run a module on an input whose channels are at `axis`."""
    y = module(x.reshape(-1, *x.shape[axis:]))
    return y.reshape(*x.shape[:axis], *y.shape[1:])


class Embed(nn.Embedding):
    """nn.Embedding with a bias."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__(rows, width)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, indices: Tensor) -> Tensor:
        return super().forward(indices) + self.bias


class Stored(nn.Module):
    """Gives its weights."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self) -> Tensor:
        return self.weight.clone()


class Blank(nn.Module):
    """Gives a new, unfilled tensor on the net's device."""

    like: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self) -> Tensor:
        return self.like.new_empty(self.shape)


class L2Normalize(nn.Module):
    """x / |x| times a learned scale. The norm is of each item if `across_spatial`, else pixel."""

    def __init__(self, *shape: int, across_spatial: bool, eps: float) -> None:
        super().__init__()
        self.across_spatial, self.eps = across_spatial, eps
        self.weight = nn.Parameter(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        axes = list(range(1, x.ndim)) if self.across_spatial else [1]
        norm = (x.square().sum(axes, keepdim=True) + self.eps).sqrt()
        return x / norm * aligned(self.weight, x, 1)
