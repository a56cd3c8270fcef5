"""R-FCN's layers."""

import math

from ...layers.base import Layer, register_layer
from ...layers.loss import PairLoss
from ...layers.op import Op
from ...proto.binary import Shape, describe
from ...proto.definitions import LayerDefinition
from ...proto.schema import enum_name
from ..fast_rcnn.layers import OfRegions
from ..faster_rcnn import layers as faster_rcnn
from . import ops

PRE_FIXED = ("loss_param.normalization", "loss_param.pre_fixed_normalizer")


@register_layer("PSROIPooling")
class PSROIPooling(OfRegions):
    """Averages each region to group_size x group_size bins, each from channels of its own."""

    honours = ("psroi_pooling_param",)

    def setup(self, *shapes: Shape) -> None:
        self.require_positive("psroi_pooling_param", "spatial_scale", "output_dim", "group_size")

    def check_bottoms(self, *shapes: Shape) -> None:
        super().check_bottoms(*shapes)
        options = self.param.psroi_pooling_param
        if shapes[0][1] != (needed := options.output_dim * options.group_size**2):
            cause = f"it needs output_dim x group_size² = {needed} channels, not {shapes[0][1]}"
            raise self.error(cause)

    def op(self) -> Op:
        options = self.param.psroi_pooling_param
        return Op(ops.ps_roi_pool, size=options.group_size, scale=options.spatial_scale)


@register_layer("BoxAnnotatorOHEM")
class BoxAnnotatorOHEM(Layer):
    """From regions, losses, labels and box weights: the last two, for the hardest regions only."""

    honours = ("box_annotator_ohem_param",)
    bottoms, tops = (4, 4), (2, 2)

    def setup(self, *shapes: Shape) -> None:
        if not self.param.box_annotator_ohem_param.roi_per_img:
            cause = "roi_per_img must be positive"
            raise self.error(cause, "box_annotator_ohem_param", "roi_per_img")

    def check_bottoms(self, *shapes: Shape) -> None:
        regions, losses, labels, weights = ((*x, 1, 1, 1, 1)[: max(len(x), 4)] for x in shapes)
        one_each = (regions[0], 1, *regions[2:])
        same_places = math.prod(weights) == weights[1] * math.prod(one_each)
        if regions[1] != 5 or losses != one_each or labels != one_each or not same_places:
            given = ", ".join(map(describe, shapes))
            cause = f"it needs rows of five, and a loss, a label and weights for each, not {given}"
            raise self.error(cause)

    def op(self) -> Op:
        options = self.param.box_annotator_ohem_param
        return Op(ops.hardest_regions, count=options.roi_per_img, ignore_label=options.ignore_label)


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(faster_rcnn.SoftmaxWithLoss):
    """A third top gives each label's loss."""

    honours = PRE_FIXED
    tops = (1, 3)
    has_judge = False

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        is_fixed = enum_name(layer.param.loss_param, "normalization") == "PRE_FIXED"
        return is_fixed or len(layer.param.top) == 3


@register_layer("SoftmaxWithLossOHEM")
class SoftmaxWithLossOHEM(SoftmaxWithLoss):
    """The name under which the ports to Python have R-FCN's SoftmaxWithLoss."""

    bottoms = (2, 2)
    has_judge = True


@register_layer("SmoothL1Loss")
class SmoothL1Loss(faster_rcnn.SmoothL1Loss):
    """A second top gives each place's loss."""

    honours = PRE_FIXED
    tops = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        super().setup(*shapes)
        is_rfcns = len(self.param.top) > 1 or self.param.loss_param.HasField("normalization")
        if is_rfcns and not self.fits(self.definition):
            raise self.error("with sigma or four bottoms, it has one top and no normalization")


@register_layer("SmoothL1LossOHEM")
class SmoothL1LossOHEM(PairLoss):
    """The name under which the ports to Python have R-FCN's SmoothL1Loss."""

    honours = PRE_FIXED
    bottoms, tops = (2, 3), (1, 2)

    def op(self) -> Op:
        return faster_rcnn.smooth_l1_op(self.param)
