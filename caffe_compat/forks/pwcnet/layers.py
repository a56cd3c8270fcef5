"""PWC-Net's Warp."""

from ...layers.base import register_layer
from ...layers.op import Op
from ..flownet.layers import Warping
from ..flownet.ops import warp


@register_layer("Warp")
class Warp(Warping):
    """FlowWarp, but 0 from just past the last row and column."""

    def op(self) -> Op:
        return Op(warp, overhang=False)
