"""HED's layers."""

import numpy as np

from ...layers.base import register_layer
from ...layers.op import Op
from ...ops.segmentation import balanced_sigmoid_loss
from ...proto.definitions import NetDefinition
from ..fcn import layers as fcn
from .edges import EdgeLoss, EdgeSource, is_later_than_hed


@register_layer("Crop")
class Crop(fcn.Crop):
    """FCN's."""


@register_layer("ImageLabelmapData")
class ImageLabelmapData(EdgeSource):
    """A pixel is an edge if it is nearer to white than to black."""

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return not is_later_than_hed(net)

    def targets(self, shares: np.ndarray) -> np.ndarray:
        return shares > 0.5


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(EdgeLoss):
    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return not is_later_than_hed(net)

    def op(self) -> Op:
        return Op(balanced_sigmoid_loss, learns_from_others=True)
