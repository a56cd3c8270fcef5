"""DeepLab's layers."""

import math
from collections.abc import Sequence

import torch.nn.functional as F

from ...layers.base import Layer, register_layer
from ...layers.convolution import Convolution
from ...layers.op import Op
from ...ops import shaping
from ...proto.binary import AnyBlob, Shape, blob_shape, describe
from ...proto.definitions import LayerDefinition
from ...proto.forks import fork_fields
from . import data, scores  # noqa: F401


@register_layer("Interp")
class Interp(Layer):
    """Bilinear resizing, with corners aligned. Negative pads crop first.

    The size is a second bottom's, or `height` x `width`, or from the shrink and zoom factors.
    """

    honours = ("interp_param",)
    bottoms = (1, 2)

    def setup(self, *shapes: Shape) -> None:
        self.check_bottoms(*shapes)
        options = self.param.interp_param
        factored = options.HasField("shrink_factor") or options.HasField("zoom_factor")
        self.zoom = (options.zoom_factor, options.shrink_factor) if factored else None
        size = options.height, options.width
        self.size = size if min(size) > 0 else ()
        self.pad = options.pad_beg, options.pad_end
        has_size = min(self.zoom) >= 1 if self.zoom else self.size or len(shapes) > 1
        if max(self.pad) > 0 or not has_size:
            cause = "it needs no positive pad, and a size, factors or a second bottom"
            raise self.error(cause, "interp_param")

    def check_bottoms(self, *shapes: Shape) -> None:
        self.check_images(*shapes)

    def op(self) -> Op:
        return Op(shaping.resize, size=self.size, zoom=self.zoom, pad=self.pad)


@register_layer("Convolution")
class HoleConvolution(Convolution):
    """`hole` is what Caffe later called dilation. Unless `strict_dim`, only sizes must match."""

    computes_as, has_judge = Convolution, False
    honours = ("strict_dim", *(f"convolution_param.hole{side}" for side in ("", "_h", "_w")))

    @classmethod
    def fits(cls, layer: LayerDefinition) -> bool:
        return any(field.is_honoured_by(cls) for field in fork_fields(layer.param))

    def setup(self, *shapes: Shape) -> None:
        options = self.param.convolution_param
        if holes := list(filter(options.HasField, ("hole", "hole_h", "hole_w"))):
            if options.dilation or holes not in (["hole"], ["hole_h", "hole_w"]):
                cause = "give just one of dilation, hole, and hole_h with hole_w"
                raise self.error(cause, "convolution_param")
            for name in holes:
                options.dilation.append(getattr(options, name))
                options.ClearField(name)
        super().setup(*shapes)

    def check_blobs(self, blobs: Sequence[AnyBlob], source: str) -> None:
        sizes = [math.prod(spec.shape) for spec in self.blob_specs]
        if self.param.strict_dim or sizes != [math.prod(blob_shape(blob)) for blob in blobs]:
            super().check_blobs(blobs, source)


@register_layer("Padding")
class Padding(Layer):
    """Zeros before and after each row and column. Negative pads crop."""

    honours = ("padding_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        options, shape = self.param.padding_param, shapes[0]
        if options.pad_beg * options.pad_end < 0:
            raise self.error("its pads must have one sign", "padding_param")
        if len(shape) != 4 or min(shape[2:]) + options.pad_beg + options.pad_end < 1:
            raise self.error(f"it needs four axes that outlast its pads, not {describe(shape)}")

    def op(self) -> Op:
        options = self.param.padding_param
        return Op(F.pad, (options.pad_beg, options.pad_end) * 2)
