"""Sums and products: of blobs with each other, with weights, and along axes."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import widen


def aligned(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    """An operand that matches x from `axis` on, shaped to broadcast over the later axes."""
    if not operand.ndim:
        return operand
    rest = x.shape[axis:]
    if operand.shape != rest[: operand.ndim]:
        raise ValueError(f"{operand.shape} does not match {x.shape} at axis {axis}")
    return operand[(..., *[None] * (len(rest) - operand.ndim))]


def scaled(x: Tensor, factor: Tensor, bias: Tensor | None = None, axis: int = 1) -> Tensor:
    factor = aligned(factor, x, axis)
    return x * factor if bias is None else torch.addcmul(aligned(bias, x, axis), x, factor)


def shifted(x: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    return x + aligned(bias, x, axis)


class Scale(nn.Module):
    """x * weight + bias, which match x from `axis` on. Without a weight, a second input is it."""

    def __init__(self, *shape: int, axis: int = 1, weight: bool = True, bias: bool = True) -> None:
        super().__init__()
        self.axis = axis
        self.weight = nn.Parameter(torch.ones(shape)) if weight else None
        self.bias = nn.Parameter(torch.zeros(shape)) if bias else None

    def forward(self, x: Tensor, *factor: Tensor) -> Tensor:
        return scaled(x, factor[0] if self.weight is None else self.weight, self.bias, self.axis)


class Bias(nn.Module):
    """x + bias, which matches x from `axis` on."""

    def __init__(self, *shape: int, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis
        self.bias = nn.Parameter(torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        return shifted(x, self.bias, self.axis)


class TransposedLinear(nn.Module):
    """nn.Linear with weights of (inputs, outputs), which it can share with the opposite layer."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.T, self.bias)


class Embed(nn.Embedding):
    """nn.Embedding with a bias."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__(rows, width)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, indices: Tensor) -> Tensor:
        return super().forward(indices) + self.bias


class Stored(nn.Module):
    """Gives a copy of its weights, which the next update then leaves as it is."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self) -> Tensor:
        return self.weight.clone()


class Filled(nn.Module):
    """Gives a tensor of each shape, filled with its value, on the net's device."""

    like: Tensor

    def __init__(self, shapes: Sequence[Sequence[int]], values: Sequence[float]) -> None:
        super().__init__()
        self.shapes, self.values = shapes, values
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self) -> Tensor | tuple[Tensor, ...]:
        pairs = zip(self.shapes, self.values, strict=True)
        tops = tuple(self.like.new_full(shape, value) for shape, value in pairs)
        return tops if len(tops) > 1 else tops[0]


def eltwise_sum(*terms: Tensor, coefficients: Sequence[float] = ()) -> Tensor:
    first, *others = coefficients or [1] * len(terms)
    total = terms[0] if first == 1 else terms[0] * first
    for x, coefficient in zip(terms[1:], others, strict=True):
        total = total.add(x, alpha=coefficient)
    return total


def eltwise_product(*factors: Tensor) -> Tensor:
    return reduce(torch.mul, factors)


def eltwise_max(first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
    """Unlike torch.maximum, a tie sends the whole gradient one way, the way that Caffe does."""
    best = second
    for x in first, *others:
        best = torch.where(x > best, x, best)
    return best


def axpy(a: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """a x + y, with one a for each item and channel."""
    return torch.addcmul(y, a.reshape(*x.shape[:2], *[1] * (x.ndim - 2)), x)


def reduced(
    x: Tensor, operation: Literal["SUM", "ASUM", "SUMSQ", "MEAN"], axis: int, coeff: float = 1
) -> Tensor:
    """Over all the axes from `axis` on."""
    rows = widen(x).flatten(axis)
    terms = rows.abs() if operation == "ASUM" else rows.square() if operation == "SUMSQ" else rows
    return (terms.mean(-1) if operation == "MEAN" else terms.sum(-1)) * coeff


def largest(x: Tensor, k: int, axis: int, values: bool = False) -> Tensor:
    """The indices or the values of the k largest. Of equal values, the later comes first."""
    flipped = widen(x.detach()).flip(axis)
    if k == 1:
        best, places = flipped.max(axis, keepdim=True)
    else:
        ranked = flipped.sort(dim=axis, descending=True, stable=True)
        best, places = (each.narrow(axis, 0, k) for each in ranked)
    return best if values else (x.shape[axis] - 1 - places).to(best.dtype)


def largest_of_items(x: Tensor, k: int, with_values: bool = False) -> Tensor:
    """Each item's top k, as (N, 1, k, 1...), or (N, 2, k, 1...) with values after the indices."""
    rows = x[..., None].flatten(1)
    found = [largest(rows, k, 1, values) for values in (False, True)[: 1 + with_values]]
    return torch.stack(found, 1)[(..., *[None] * (x.ndim - 3))]
