"""Layers that forks of Caffe added for mobile and segmentation nets."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..proto.binary import Shape, describe
from .base import Layer, register_layer
from .convolution import Convolution
from .labels import Indexed
from .neuron import Neuron


@register_layer("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """yonghenglh6's: a Convolution, whose `group` is stated."""

    computes_as = Convolution


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """sp2823's: one filter for each channel, whatever `num_output` and `group` say."""

    computes_as = Convolution

    def outputs_and_group(self) -> tuple[int, int]:
        return self.channels, self.channels


@register_layer("ReLU6")
class ReLU6(Neuron):
    def forward(self, x: Tensor) -> Tensor:
        slope = self.param.relu6_param.negative_slope
        return F.leaky_relu(x, slope).clamp(max=6) if slope else F.relu6(x)


@register_layer("Axpy")
class Axpy(Layer):
    """SENet's a x + y, with one a for each item and channel."""

    bottoms = (3, 3)

    def forward(self, a: Tensor, x: Tensor, y: Tensor) -> Tensor:
        if x.ndim < 2 or x.shape != y.shape or a.shape[:2] != x.shape[:2] or set(a.shape[2:]) - {1}:
            shapes = ", ".join(describe(each.shape) for each in (a, x, y))
            raise self.error(f"its bottoms are {shapes}, not N x C and two of one shape")
        return torch.addcmul(y, a.reshape(*x.shape[:2], *[1] * (x.ndim - 2)), x)


@register_layer("ShuffleChannel")
class ShuffleChannel(Layer):
    def forward(self, x: Tensor) -> Tensor:
        group = self.param.shuffle_channel_param.group
        if x.ndim < 2 or not group or x.shape[1] % group:
            raise self.error(f"group {group} does not divide the channels of {describe(x.shape)}")
        return x.unflatten(1, (group, -1)).transpose(1, 2).flatten(1, 2)


@register_layer("Permute")
class Permute(Layer):
    """SSD's. Axes that `order` leaves out follow it, in their own order."""

    def forward(self, x: Tensor) -> Tensor:
        order = list(self.param.permute_param.order)
        if len(set(order)) < len(order) or max(order, default=0) >= x.ndim:
            raise self.error(f"order {order} does not fit {describe(x.shape)}", "permute_param")
        return x.permute(order + [axis for axis in range(x.ndim) if axis not in order])


@register_layer("Interp")
class Interp(Layer):
    """DeepLab's bilinear resizing, with corners aligned. Negative pads crop first.

    The size is a second bottom's, or `height` x `width`, or from the shrink and zoom factors.
    """

    bottoms = (1, 2)

    def forward(self, x: Tensor, *reference: Tensor) -> Tensor:
        options = self.param.interp_param
        factored = options.HasField("shrink_factor") or options.HasField("zoom_factor")
        sized = options.height > 0 and options.width > 0
        valid = (
            min(options.shrink_factor, options.zoom_factor) >= 1
            and max(options.pad_beg, options.pad_end) <= 0
        )
        if any(each.ndim != 4 for each in (x, *reference)):
            shapes = " and ".join(describe(each.shape) for each in (x, *reference))
            raise self.error(f"its bottoms must have four axes, not be {shapes}")
        if not valid or not (factored or sized or reference):
            cause = "it needs no positive pad, and a size, factors or a second bottom"
            raise self.error(cause, "interp_param")
        if options.pad_beg or options.pad_end:
            x = F.pad(x, (options.pad_beg, options.pad_end) * 2)
        if factored:
            size = [(n - 1) // options.shrink_factor * options.zoom_factor + 1 for n in x.shape[2:]]
        else:
            size = [options.height, options.width] if sized else list(reference[0].shape[2:])
        return F.interpolate(x, size, mode="bilinear", align_corners=True)


@register_layer("Upsample")
class Upsample(Indexed):
    """With a pooling mask as second bottom, SegNet's unpooling; without, YOLO's repeated pixels."""

    bottoms = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        stated = {field.name for field, _ in self.param.upsample_param.ListFields()}
        if len(shapes) == 1 and stated != {"scale"}:
            raise self.error(
                "without a mask, it takes a `scale` and nothing else", "upsample_param"
            )
        self.limit = 1

    def forward(self, x: Tensor, *mask: Tensor) -> Tensor:
        options = self.param.upsample_param
        if x.ndim != 4 or any(each.shape != x.shape for each in mask):
            shapes = " and ".join(describe(each.shape) for each in (x, *mask))
            raise self.error(f"it needs a bottom of four axes and any mask alike, not {shapes}")
        if not mask:
            return F.interpolate(x, [n * options.scale for n in x.shape[2:]], mode="nearest")
        height, width = (
            getattr(options, f"upsample_{side}")
            or n * (getattr(options, f"scale_{side}") or options.scale)
            - getattr(options, f"pad_out_{side}")
            for side, n in zip("hw", x.shape[2:], strict=True)
        )
        places = self.indices(mask[0], height * width).flatten(2)
        spread = x.new_zeros(*x.shape[:2], height * width).scatter(2, places, x.flatten(2))
        return spread.unflatten(2, (height, width))
