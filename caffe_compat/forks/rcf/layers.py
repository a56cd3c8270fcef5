"""RCF's layers."""

import numpy as np

from ...layers.base import register_layer
from ...layers.op import Op
from ...ops.segmentation import balanced_sigmoid_loss
from ...proto.definitions import NetDefinition
from ..fcn import layers as fcn
from ..hed.edges import EdgeLoss, EdgeSource, is_later_than_hed


@register_layer("AutoCrop")
class AutoCrop(fcn.Crop):
    """FCN's Crop."""


@register_layer("ImageLabelmapData")
class ImageLabelmapData(EdgeSource):
    """Pixels that at most half the annotators marked keep their share. The loss skips them."""

    has_judge = False

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return is_later_than_hed(net)

    def targets(self, shares: np.ndarray) -> np.ndarray:
        return np.where(shares > 0.5, 1, shares)


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(EdgeLoss):
    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return is_later_than_hed(net)

    def op(self) -> Op:
        return Op(balanced_sigmoid_loss, negative_weight=1.1)
