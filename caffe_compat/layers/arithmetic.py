"""Scale, Bias and Eltwise."""

from functools import reduce

import torch
from torch import Tensor

from ..proto.binary import Shape, describe
from ..proto.schema import FillerParameter, Message, enum_name
from .base import MANY, Layer, register_layer


class Broadcasting(Layer):
    """An operand, learned or a second bottom, that matches the first bottom from `axis` on."""

    bottoms = (1, 2)
    caffe_runs_in_place = True

    def operand_shape(self, options: Message, *shapes: Shape) -> Shape:
        self.first_axis: int = options.axis
        if len(shapes) == 2:
            return shapes[1]
        rest = shapes[0][self.axis(options.axis, shapes[0]) :] if options.num_axes else ()
        if not -1 <= options.num_axes <= len(rest):
            span = f"num_axes {options.num_axes} from axis {options.axis}"
            raise self.error(f"{span} does not fit its bottom, {describe(shapes[0])}")
        return rest if options.num_axes == -1 else rest[: options.num_axes]

    def aligned(self, operand: Tensor, x: Tensor) -> Tensor:
        if not operand.ndim:
            return operand
        rest = x.shape[self.axis(self.first_axis, x.shape) :]
        if operand.shape != rest[: operand.ndim]:
            where = f"its bottom, {describe(x.shape)}, at axis {self.first_axis}"
            raise self.error(f"its operand, {describe(operand.shape)}, does not match {where}")
        return operand[(..., *[None] * (len(rest) - operand.ndim))]


@register_layer("Scale")
class Scale(Broadcasting):
    """x * scale, plus a learned bias if `bias_term`."""

    def setup(self, *shapes: Shape) -> None:
        options = self.param.scale_param
        shape = self.operand_shape(options, *shapes)
        if len(shapes) == 1:
            filler = options.filler if options.HasField("filler") else FillerParameter(value=1)
            self.add_blob("weight", shape, filler)
        if options.bias_term:
            self.add_blob("bias", shape, options.bias_filler)

    def forward(self, x: Tensor, *second: Tensor) -> Tensor:
        scale, *bias = (self.aligned(operand, x) for operand in (*second, *self.blobs))
        return torch.addcmul(bias[0], x, scale) if bias else x * scale


@register_layer("Bias")
class Bias(Broadcasting):
    def setup(self, *shapes: Shape) -> None:
        shape = self.operand_shape(self.param.bias_param, *shapes)
        if len(shapes) == 1:
            self.add_blob("bias", shape, self.param.bias_param.filler)

    def forward(self, x: Tensor, *second: Tensor) -> Tensor:
        return x + self.aligned((*second, *self.blobs)[0], x)


@register_layer("Eltwise")
class Eltwise(Layer):
    """The weighted sum, the product or the maximum of bottoms of one shape."""

    bottoms = (2, MANY)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.eltwise_param
        self.operation = enum_name(options, "operation")
        self.caffe_backward_reads = "bottom" if self.operation == "PROD" else None
        self.coefficients = list(options.coeff) or [1.0] * len(shapes)
        if len(self.coefficients) != len(shapes):
            raise self.error("give one coeff for each bottom, or none", "eltwise_param", "coeff")
        if options.coeff and self.operation == "PROD":
            raise self.error("PROD takes no coeff", "eltwise_param", "coeff")

    def forward(self, *bottoms: Tensor) -> Tensor:
        first, second, *others = bottoms
        if any(x.shape != first.shape for x in bottoms):
            shapes = " and ".join(describe(x.shape) for x in bottoms)
            maps_fit = all(x.shape[2:] == first.shape[2:] for x in bottoms)
            fix = "num_output" if maps_fit else "stride and pad"
            raise self.error(f"its bottoms must have one shape, but are {shapes}; match {fix}")
        if self.operation == "PROD":
            return reduce(torch.mul, bottoms)
        if self.operation == "MAX":
            # In this order, a tie sends the gradient where Caffe does.
            return reduce(lambda best, x: torch.where(x > best, x, best), (second, first, *others))
        total = first if self.coefficients[0] == 1 else first * self.coefficients[0]
        for x, coefficient in zip(bottoms[1:], self.coefficients[1:], strict=True):
            total = total.add(x, alpha=coefficient)
        return total
