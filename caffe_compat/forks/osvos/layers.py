"""OSVOS's loss."""

from ...layers.base import register_layer
from ..hed import layers as hed


@register_layer("SigmoidCrossEntropyBalanceLoss")
class SigmoidCrossEntropyBalanceLoss(hed.SigmoidCrossEntropyLoss):
    """HED's."""
