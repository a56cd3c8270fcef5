"""Scale, Bias and Eltwise."""

import operator

from ..ops import arithmetic as ops
from ..proto.binary import Shape, describe
from ..proto.schema import BiasParameter, ScaleParameter, enum_name
from .base import MANY, Layer, filler_or, register_layer
from .op import Op


class Broadcasting(Layer):
    """An operand, learned or a second bottom, that matches the first bottom from `axis` on."""

    bottoms = (1, 2)
    caffe_runs_in_place = True

    def operand_shape(self, options: ScaleParameter | BiasParameter, *shapes: Shape) -> Shape:
        self.first_axis = options.axis
        if len(shapes) == 2:
            return shapes[1]
        rest = shapes[0][self.axis(options.axis, shapes[0]) :] if options.num_axes else ()
        if not -1 <= options.num_axes <= len(rest):
            span = f"num_axes {options.num_axes} from axis {options.axis}"
            raise self.error(f"{span} does not fit its bottom, {describe(shapes[0])}")
        return rest if options.num_axes == -1 else rest[: options.num_axes]

    def check_bottoms(self, *shapes: Shape) -> None:
        x = shapes[0]
        for operand in *shapes[1:], *(spec.shape for spec in self.blob_specs):
            if operand and operand != x[self.axis(self.first_axis, x) :][: len(operand)]:
                where = f"its bottom, {describe(x)}, at axis {self.first_axis}"
                raise self.error(f"its operand, {describe(operand)}, does not match {where}")


@register_layer("Scale")
class Scale(Broadcasting):
    """x * scale, plus a learned bias if `bias_term`."""

    def setup(self, *shapes: Shape) -> None:
        options = self.param.scale_param
        shape = self.operand_shape(options, *shapes)
        if len(shapes) == 1:
            self.add_blob("weight", shape, filler_or(options, "filler", 1))
        if options.bias_term:
            self.add_blob("bias", shape, options.bias_filler)

    def op(self) -> Op:
        if not (blobs := {spec.name: spec.shape for spec in self.blob_specs}):
            return Op(ops.scaled, axis=self.first_axis)
        shape, weight, bias = self.blob_specs[0].shape, "weight" in blobs, "bias" in blobs
        return Op(ops.Scale, *shape, axis=self.first_axis, weight=weight, bias=bias)


@register_layer("Bias")
class Bias(Broadcasting):
    def setup(self, *shapes: Shape) -> None:
        shape = self.operand_shape(self.param.bias_param, *shapes)
        if len(shapes) == 1:
            self.add_blob("bias", shape, self.param.bias_param.filler)

    def op(self) -> Op:
        if not self.blob_specs:
            return Op(ops.shifted, axis=self.first_axis)
        return Op(ops.Bias, *self.blob_specs[0].shape, axis=self.first_axis)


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

    def check_bottoms(self, *shapes: Shape) -> None:
        if any(shape != shapes[0] for shape in shapes[1:]):
            maps_fit = all(shape[2:] == shapes[0][2:] for shape in shapes)
            fix = "num_output" if maps_fit else "stride and pad"
            given = " and ".join(map(describe, shapes))
            raise self.error(f"its bottoms must have one shape, but are {given}; match {fix}")

    def op(self) -> Op:
        if self.operation == "MAX":
            return Op(ops.eltwise_max)
        if self.operation == "PROD":
            return Op(operator.mul if len(self.coefficients) == 2 else ops.eltwise_product)
        if self.coefficients == [1, 1]:
            return Op(operator.add)
        weighted = set(self.coefficients) != {1}
        return Op(ops.eltwise_sum, coefficients=self.coefficients if weighted else ())
