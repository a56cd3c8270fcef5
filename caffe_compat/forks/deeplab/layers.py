"""DeepLab's layers."""

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...ops import shaping
from ...proto.binary import Shape, describe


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
