"""Normalize and Permute. Importing this registers the rest of SSD's layers too."""

from ...layers.base import Layer, filler_or, register_layer
from ...layers.op import Op
from ...ops import shaping
from ...ops.normalization import L2Normalize
from ...proto.binary import Shape, describe
from . import data, evaluate, loss, output, priors  # noqa: F401


@register_layer("Normalize")
class Normalize(Layer):
    """x / |x| times a learned scale. The norm is of each item if `across_spatial`, else pixel."""

    honours = ("norm_param",)

    def setup(self, *shapes: Shape) -> None:
        options = self.param.norm_param
        if len(shapes[0]) < 2:
            raise self.error("its bottom has no channel axis")
        filler = filler_or(options, "scale_filler", 1)
        self.add_blob("weight", () if options.channel_shared else shapes[0][1:2], filler)

    def op(self) -> Op:
        options, shape = self.param.norm_param, self.blob_specs[0].shape
        return Op(L2Normalize, *shape, across_spatial=options.across_spatial, eps=options.eps)


@register_layer("Permute")
class Permute(Layer):
    """Axes that `order` leaves out follow it, in their own order."""

    honours = ("permute_param",)

    def check_bottoms(self, *shapes: Shape) -> None:
        order, x = list(self.param.permute_param.order), shapes[0]
        if len(set(order)) < len(order) or max(order, default=0) >= len(x):
            raise self.error(f"order {order} does not fit {describe(x)}", "permute_param")

    def op(self) -> Op:
        return Op(shaping.permute, tuple(self.param.permute_param.order))
