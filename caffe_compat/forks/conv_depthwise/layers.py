"""ConvolutionDepthwise."""

from ...layers.base import register_layer
from ...layers.convolution import Convolution


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """One filter for each channel, whatever `num_output` and `group` say."""

    computes_as = Convolution

    def outputs_and_group(self) -> tuple[int, int]:
        return self.channels, self.channels
