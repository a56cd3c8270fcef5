"""Reduction and ArgMax."""

import math

from ..ops import arithmetic as ops
from ..proto.binary import Shape
from ..proto.schema import enum_name
from .base import Layer, register_layer
from .op import Op


@register_layer("Reduction")
class Reduction(Layer):
    """`coeff` times the SUM, ASUM, SUMSQ or MEAN over all axes from `axis` on."""

    def check_bottoms(self, *shapes: Shape) -> None:
        self.axis(self.param.reduction_param.axis, shapes[0])

    def op(self) -> Op:
        options = self.param.reduction_param
        operation = enum_name(options, "operation")
        return Op(ops.reduced, operation, axis=options.axis, coeff=options.coeff)


@register_layer("ArgMax")
class ArgMax(Layer):
    """The indices of the `top_k` largest values, of which equals rank by the highest index.

    With `axis`, `out_max_val` gives the values instead. Without, each item is flattened, and the
    top is (N, 1, top_k, 1...), or (N, 2, top_k, 1...) with the values after the indices.
    """

    def check_bottoms(self, *shapes: Shape) -> None:
        options, x = self.param.argmax_param, shapes[0]
        if not (x or options.HasField("axis")):
            raise self.error("its bottom is a single number, not a batch")
        size = x[self.axis(options.axis, x)] if options.HasField("axis") else math.prod(x[1:])
        if not 1 <= options.top_k <= size:
            raise self.error(f"top_k must be from 1 to {size}", "argmax_param", "top_k")

    def op(self) -> Op:
        options = self.param.argmax_param
        if options.HasField("axis"):
            return Op(ops.largest, k=options.top_k, axis=options.axis, values=options.out_max_val)
        return Op(ops.largest_of_items, k=options.top_k, with_values=options.out_max_val)
