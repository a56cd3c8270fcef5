"""The layers of AM-Softmax and NormFace."""

import math
from collections.abc import Sequence

import torch

from ...layers.base import Layer, register_layer
from ...layers.inner_product import InnerProduct
from ...layers.op import Op
from ...proto.binary import Shape, describe
from ...proto.definitions import LayerDefinition
from ..large_margin.layers import Annealed
from . import ops


@register_layer("Normalize")
class Normalize(Layer):
    """x over the norm of each pixel's channels, on four axes. A second top gives the norms."""

    honours = ("normalize_param",)
    difference = "That of amsoftmax has no learned scale"
    tops = (1, 2)

    @classmethod
    def fits_weights(cls, shapes: Sequence[Shape]) -> bool:
        return not shapes

    def setup(self, *shapes: Shape) -> None:
        if self.param.normalize_param.normalize_type not in ("L1", "L2"):
            cause = 'normalize_type must be "L1" or "L2"'
            raise self.error(cause, "normalize_param", "normalize_type")

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) > 4:
            raise self.error(f"its bottom, {describe(shapes[0])}, has more than four axes")

    def op(self) -> Op:
        options = self.param.normalize_param
        return Op(
            ops.unit_channels,
            p=int(options.normalize_type[1]),
            fix_gradient=options.fix_gradient,
            with_norm=len(self.param.top) > 1,
            bp_norm=options.bp_norm,
        )


@register_layer("InnerProduct")
class NormalizedInnerProduct(InnerProduct):
    """With `normalize`, each forward pass first rescales the stored rows to length 1."""

    honours = ("inner_product_param.normalize",)

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return bool(layer.param.inner_product_param.normalize)

    @property
    def kind(self) -> type[Layer]:
        return type(self) if self.fits(self.definition) else InnerProduct

    def op(self) -> Op:
        op = super().op()
        if self.fits(self.definition):
            if self.transpose:
                cause = "normalize cannot be used with transpose"
                raise self.error(cause, "inner_product_param", "normalize")
            op.kind = ops.UnitLinear
        return op


@register_layer("LabelSpecificAdd")
class LabelSpecificAdd(Annealed):
    """In TRAIN, adds a bias to the label's score, if the sum is above 0. A second top gives it."""

    honours = ("label_specific_add_param",)
    has_modes = caffe_runs_in_place = True

    def setup(self, *shapes: Shape) -> None:
        self.count_from(self.param.label_specific_add_param.iteration)

    def op(self) -> Op:
        options, with_bias = self.param.label_specific_add_param, len(self.param.top) > 1
        if not options.HasField("bias_base"):
            return Op(ops.AddAtLabel, options.bias, with_bias=with_bias)
        growth = {"gamma": options.bias_gamma, "power": options.bias_power}
        limits = {"low": options.bias_min, "high": options.bias_max}
        return Op(ops.AddAtLabel, options.bias_base, **growth, **limits, with_bias=with_bias)


@register_layer("ChannelScale")
class ChannelScale(Layer):
    """All the channels of each pixel, times that pixel's value in the second bottom."""

    honours = ("channel_scale_param",)
    bottoms = (2, 2)

    def setup(self, *shapes: Shape) -> None:
        if self.param.channel_scale_param.global_scale:
            raise self.error("global_scale is not supported", "channel_scale_param", "global_scale")

    def check_bottoms(self, *shapes: Shape) -> None:
        x, scales = shapes
        if len(x) < 2 or scales[:1] != x[:1] or math.prod(scales[1:]) != math.prod(x[2:]):
            given = f"{describe(x)} and {describe(scales)}"
            raise self.error(f"it needs one scale for each pixel, but its bottoms are {given}")

    def op(self) -> Op:
        options = self.param.channel_scale_param
        gradients = {"to_x": options.do_backward_feature, "to_scales": options.do_backward_scale}
        return Op(ops.channel_scale, forward=options.do_forward, **gradients)


@register_layer("Flip")
class Flip(Layer):
    """Mirrors the width, the height or both."""

    honours = ("flip_param",)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.flip_param
        axes = [2] * options.flip_height + [3] * options.flip_width
        self.axes = [axis for axis in axes if axis < len(shapes[0])]

    def op(self) -> Op:
        return Op(torch.flip, self.axes)
