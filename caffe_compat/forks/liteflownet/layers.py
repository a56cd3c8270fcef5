"""LiteFlowNet's layers."""

from ...layers.base import register_layer
from ...layers.neuron import Logarithmic, Neuron
from ...layers.op import Op
from ...proto.binary import Shape
from ...proto.definitions import NetDefinition
from ..flownet.layers import OnImages, Warping
from . import ops


@register_layer("Grid")
class Grid(OnImages):
    has_judge = True

    def op(self) -> Op:
        return Op(ops.pixel_grid)


@register_layer("Warp")
class Warp(Warping):
    """Its second bottom holds places: a flow plus a Grid."""

    has_judge = True

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return any(layer.param.type == "Grid" for layer in net.whole)

    def op(self) -> Op:
        return Op(ops.warp_to)


@register_layer("NegSquare")
class NegSquare(Neuron):
    has_judge = False
    caffe_backward_reads = "bottom"

    def op(self) -> Op:
        return Op(ops.negated_square)


@register_layer("ExpMax")
class ExpMax(Logarithmic):
    """The fork subtracts the maximum from a batch's first item alone. Here it is from each."""

    honours, has_judge = ("expmax_param",), False
    caffe_backward_reads = "top"

    def check_bottoms(self, *shapes: Shape) -> None:
        self.check_images(*shapes)

    def op(self) -> Op:
        return self.op_of(ops.exp_below_max)
