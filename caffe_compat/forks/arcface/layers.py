"""ArcFace's layer."""

from ...layers.base import register_layer
from ...layers.op import Op
from ..large_margin.layers import Margin
from .ops import AddAngleAtLabel


@register_layer("CosinAddm")
class CosinAddm(Margin):
    honours = ("cosin_add_m_param",)
    has_modes = True

    def op(self) -> Op:
        return Op(AddAngleAtLabel, self.param.cosin_add_m_param.m)
