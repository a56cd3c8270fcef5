"""YOLO's layers."""

from torch import nn

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...proto.binary import Shape, describe


@register_layer("Upsample")
class Upsample(Layer):
    """Repeats each pixel `scale` times on both axes."""

    honours = ("upsample_param",)

    def setup(self, *shapes: Shape) -> None:
        if not self.param.upsample_param.HasField("scale"):  # its default differs between ports
            raise self.error("without a mask, it needs a `scale`", "upsample_param")

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) != 4:
            raise self.error(f"it needs a bottom of four axes, not {describe(shapes[0])}")

    def op(self) -> Op:
        return Op(nn.Upsample, scale_factor=self.param.upsample_param.scale)
