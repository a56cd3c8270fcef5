"""Reduction and ArgMax."""

import torch
from torch import Tensor

from ..proto.schema import enum_name
from .base import Layer, register_layer, widen


@register_layer("Reduction")
class Reduction(Layer):
    """`coeff` times the SUM, ASUM, SUMSQ or MEAN over all axes from `axis` on."""

    def forward(self, x: Tensor) -> Tensor:
        options = self.param.reduction_param
        operation = enum_name(options, "operation")
        rows = widen(x).flatten(self.axis(options.axis, x.shape))
        terms = (
            rows.abs() if operation == "ASUM" else rows.square() if operation == "SUMSQ" else rows
        )
        return (terms.mean(-1) if operation == "MEAN" else terms.sum(-1)) * options.coeff


@register_layer("ArgMax")
class ArgMax(Layer):
    """The indices of the `top_k` largest values, of which equals rank by the highest index.

    With `axis`, `out_max_val` gives the values instead. Without, each item is flattened, and the
    top is (N, 1, top_k, 1...), or (N, 2, top_k, 1...) with the values after the indices.
    """

    def forward(self, x: Tensor) -> Tensor:
        options, scores = self.param.argmax_param, widen(x.detach())
        if options.HasField("axis"):
            values, indices = self._largest(scores, self.axis(options.axis, x.shape))
            return values if options.out_max_val else indices
        if not x.ndim:
            raise self.error("its bottom is a single number, not a batch")
        values, indices = self._largest(scores[..., None].flatten(1), 1)
        top = torch.stack([indices, values] if options.out_max_val else [indices], 1)
        return top[(..., *[None] * (x.ndim - 3))]

    def _largest(self, scores: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        count, size = self.param.argmax_param.top_k, scores.shape[axis]
        if not 1 <= count <= size:
            raise self.error(f"top_k must be from 1 to {size}", "argmax_param", "top_k")
        flipped = scores.flip(axis)
        if count == 1:
            values, places = flipped.max(axis, keepdim=True)
        else:
            ranked = flipped.sort(dim=axis, descending=True, stable=True)
            values, places = (each.narrow(axis, 0, count) for each in ranked)
        return values, (size - 1 - places).to(scores.dtype)
