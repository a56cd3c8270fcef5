"""Losses that are averaged over the places of a map."""

import math
from typing import Any

from ...layers import loss
from ...layers.base import register_layer
from ...layers.op import Op
from ...proto.binary import Shape, describe
from ...proto.definitions import LayerDefinition, NetDefinition
from ...proto.schema import LayerParameter
from ..fast_rcnn import layers as fast_rcnn
from . import ops


def averaging(param: LayerParameter) -> dict[str, Any]:
    """An op's options from a layer's. R-FCN's PRE_FIXED divides by a given number."""
    options = loss.counting_options(param.loss_param, "VALID") | {"tops": max(len(param.top), 1)}
    if options["normalization"] == "PRE_FIXED":
        divisor = max(param.loss_param.pre_fixed_normalizer, 1)
        options |= {"normalization": "NONE", "divisor": divisor}
    return options


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(loss.SoftmaxWithLoss):
    """A third bottom weighs each label's term, and the weights' sum is then the normalizer."""

    bottoms = (2, 3)
    second_bottom = "index"

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return len(layer.param.bottom) == 3

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        if math.prod(shapes[-1]) != math.prod(shapes[1]):
            given = f"{describe(shapes[1])}, and its weights {describe(shapes[2])}"
            raise self.error(f"it needs one weight for each label, but its labels are {given}")

    def op(self) -> Op:
        return Op(ops.place_softmax_loss, axis=self.class_axis, **averaging(self.param))


@register_layer("SmoothL1Loss")
class SmoothL1Loss(fast_rcnn.SmoothL1Loss):
    """Divided by N H W, not N. With `sigma` or four bottoms it can only be Fast R-CNN's."""

    has_judge = False

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return len(layer.param.bottom) < 4 and not layer.param.HasField("smooth_l1_loss_param")

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return True

    def op(self) -> Op:
        return smooth_l1_op(self.param) if self.fits(self.definition) else super().op()


def smooth_l1_op(param: LayerParameter) -> Op:
    options = averaging(param)
    del options["ignore_label"]
    return Op(ops.place_smooth_l1_loss, **options)
