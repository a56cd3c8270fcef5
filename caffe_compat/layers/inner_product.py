"""The fully connected layer."""

import math

import torch.nn.functional as F
from torch import Tensor

from ..proto.binary import Shape, describe
from .base import Layer, register_layer
from .window import positive


@register_layer("InnerProduct")
class InnerProduct(Layer):
    """x Wᵀ + b, with x flattened from `axis` on. W is (out, in), or (in, out) with `transpose`."""

    caffe_backward_reads = "bottom"

    def setup(self, *shapes: Shape) -> None:
        options = self.param.inner_product_param
        self.first_axis = self.axis(options.axis, shapes[0])
        self.inputs = math.prod(shapes[0][self.first_axis :])
        outputs = positive(self, "inner_product_param")
        self.transpose: bool = options.transpose
        shape = (self.inputs, outputs) if self.transpose else (outputs, self.inputs)
        self.add_blob("weight", shape, options.weight_filler)
        if options.bias_term:
            self.add_blob("bias", (outputs,), options.bias_filler)

    def flatten(self, x: Tensor) -> Tensor:
        if math.prod(x.shape[self.first_axis :]) != self.inputs:
            expected = f"{self.inputs} values from axis {self.first_axis} on"
            raise self.error(f"its bottom is {describe(x.shape)}, but its weights take {expected}")
        return x.flatten(self.first_axis)

    def forward(self, x: Tensor) -> Tensor:
        weight, *bias = self.blobs
        return F.linear(self.flatten(x), weight.T if self.transpose else weight, *bias)
