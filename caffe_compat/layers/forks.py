"""Layers that forks of Caffe added for mobile and segmentation nets."""

from typing import Any

from torch import Tensor, nn

from ..ops import arithmetic, neuron, shaping
from ..proto.binary import Shape, describe
from .base import Layer, register_layer
from .convolution import Convolution
from .labels import Indexed
from .neuron import Neuron
from .op import Op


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
    def op(self) -> Op:
        slope = self.param.relu6_param.negative_slope
        return Op(neuron.leaky_relu6, slope) if slope else Op(nn.ReLU6)


@register_layer("Axpy")
class Axpy(Layer):
    """SENet's a x + y, with one a for each item and channel."""

    bottoms = (3, 3)

    def check_bottoms(self, *shapes: Shape) -> None:
        a, x, y = shapes
        if len(x) < 2 or x != y or a[:2] != x[:2] or any(size != 1 for size in a[2:]):
            given = ", ".join(map(describe, shapes))
            raise self.error(f"its bottoms are {given}, not N x C and two of one shape")

    def op(self) -> Op:
        return Op(arithmetic.axpy)


@register_layer("ShuffleChannel")
class ShuffleChannel(Layer):
    def check_bottoms(self, *shapes: Shape) -> None:
        group, x = self.param.shuffle_channel_param.group, shapes[0]
        if len(x) < 2 or not group or x[1] % group:
            raise self.error(f"group {group} does not divide the channels of {describe(x)}")

    def op(self) -> Op:
        return Op(shaping.shuffle_channels, self.param.shuffle_channel_param.group)


@register_layer("Permute")
class Permute(Layer):
    """SSD's. Axes that `order` leaves out follow it, in their own order."""

    def check_bottoms(self, *shapes: Shape) -> None:
        order, x = list(self.param.permute_param.order), shapes[0]
        if len(set(order)) < len(order) or max(order, default=0) >= len(x):
            raise self.error(f"order {order} does not fit {describe(x)}", "permute_param")

    def op(self) -> Op:
        return Op(shaping.permute, tuple(self.param.permute_param.order))


@register_layer("Interp")
class Interp(Layer):
    """DeepLab's bilinear resizing, with corners aligned. Negative pads crop first.

    The size is a second bottom's, or `height` x `width`, or from the shrink and zoom factors.
    """

    bottoms = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        self.check_bottoms(*shapes)
        options = self.param.interp_param
        factored = options.HasField("shrink_factor") or options.HasField("zoom_factor")
        self.zoom = (options.zoom_factor, options.shrink_factor) if factored else None
        self.size = (
            (options.height, options.width) if min(options.height, options.width) > 0 else ()
        )
        self.pad = options.pad_beg, options.pad_end
        has_size = min(self.zoom) >= 1 if self.zoom else self.size or len(shapes) > 1
        if max(self.pad) > 0 or not has_size:
            cause = "it needs no positive pad, and a size, factors or a second bottom"
            raise self.error(cause, "interp_param")

    def check_bottoms(self, *shapes: Shape) -> None:
        if any(len(shape) != 4 for shape in shapes):
            given = " and ".join(map(describe, shapes))
            raise self.error(f"its bottoms must have four axes, not be {given}")

    def op(self) -> Op:
        return Op(shaping.resize, size=self.size, zoom=self.zoom, pad=self.pad)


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

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) != 4 or shapes[-1] != shapes[0]:
            given = " and ".join(map(describe, shapes))
            raise self.error(f"it needs a bottom of four axes and any mask alike, not {given}")

    def op(self) -> Op:
        options = self.param.upsample_param
        if len(self.param.bottom) == 1:
            return Op(nn.Upsample, scale_factor=options.scale)
        return Op(
            shaping.unpool,
            scale=(options.scale_h or options.scale, options.scale_w or options.scale),
            trim=(int(options.pad_out_h), int(options.pad_out_w)),
            size=(options.upsample_h, options.upsample_w),
        )

    def forward(self, *bottoms: Tensor) -> Any:
        return (Indexed if len(bottoms) > 1 else Layer).forward(self, *bottoms)
