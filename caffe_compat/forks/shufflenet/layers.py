"""ShuffleNet's layer."""

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...ops import shaping
from ...proto.binary import Shape, describe


@register_layer("ShuffleChannel")
class ShuffleChannel(Layer):
    honours = ("shuffle_channel_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        group, x = self.param.shuffle_channel_param.group, shapes[0]
        if len(x) < 2 or not group or x[1] % group:
            raise self.error(f"group {group} does not divide the channels of {describe(x)}")

    def op(self) -> Op:
        return Op(shaping.shuffle_channels, self.param.shuffle_channel_param.group)
