"""A ReLU that stops at 6."""

from torch import nn

from ...layers.base import register_layer
from ...layers.neuron import Neuron
from ...layers.op import Op
from ...ops import neuron


@register_layer("ReLU6")
class ReLU6(Neuron):
    honours = ("relu6_param",)

    def op(self) -> Op:
        slope = self.param.relu6_param.negative_slope
        return Op(neuron.leaky_relu6, slope) if slope else Op(nn.ReLU6)
