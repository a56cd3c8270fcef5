"""The layers of yjxiong's fork."""

from ...layers.base import register_layer
from ..pspnet import layers as pspnet
from . import segmentation, video  # noqa: F401


@register_layer("BN")
class BN(pspnet.BN):
    """As PSPNet's, with blobs of 1 x C."""

    trailing_axes = ()
