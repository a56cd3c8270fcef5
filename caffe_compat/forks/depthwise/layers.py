"""DepthwiseConvolution."""

from ...layers.base import register_layer
from ...layers.convolution import Convolution


@register_layer("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """A Convolution, whose `group` is stated."""

    computes_as = Convolution
