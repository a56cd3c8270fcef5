"""The fully connected layer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..ops.arithmetic import TransposedLinear
from ..proto.binary import Shape, describe
from .base import Layer, register_layer
from .op import Op
from .window import positive


@register_layer("InnerProduct")
class InnerProduct(Layer):
    """x Wᵀ + b, with x flattened from `axis` on. W is (out, in), or (in, out) with `transpose`."""

    caffe_backward_reads = "bottom"

    def setup(self, *shapes: Shape) -> None:
        options = self.param.inner_product_param
        self.first_axis = self.axis(options.axis, shapes[0])
        self.inputs = math.prod(shapes[0][self.first_axis :])
        self.flattens = self.first_axis < len(shapes[0]) - 1
        self.outputs = outputs = positive(self, "inner_product_param")
        self.transpose = options.transpose
        shape = (self.inputs, outputs) if self.transpose else (outputs, self.inputs)
        self.add_blob("weight", shape, options.weight_filler)
        if options.bias_term:
            self.add_blob("bias", (outputs,), options.bias_filler)

    def op(self) -> Op:
        kind = TransposedLinear if self.transpose else nn.Linear
        op = Op(kind, self.inputs, self.outputs, bias=len(self.blob_specs) > 1)
        return op.after(Op(torch.flatten, self.first_axis)) if self.flattens else op

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return math.prod(tops[0]) * self.inputs

    def flatten(self, x: Tensor) -> Tensor:
        if math.prod(x.shape[self.first_axis :]) != self.inputs:
            expected = f"{self.inputs} values from axis {self.first_axis} on"
            raise self.error(f"its bottom is {describe(x.shape)}, but its weights take {expected}")
        return x.flatten(self.first_axis)

    def forward(self, x: Tensor) -> Tensor:
        return self.bound_op()(self.flatten(x))
