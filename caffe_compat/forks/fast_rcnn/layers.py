"""Fast R-CNN's layers."""

import math
from importlib import import_module

from torch import Tensor

from ...layers.base import Layer, register_layer
from ...layers.loss import PairLoss
from ...layers.op import Op
from ...ops import detection as ops
from ...ops.loss import smooth_l1_loss
from ...proto.binary import Shape, describe


@register_layer("ROIPooling")
class ROIPooling(Layer):
    """Max-pools each region, a row of image index and corners, to pooled_h x pooled_w."""

    honours = ("roi_pooling_param",)
    bottoms = (2, 2)
    shapes_vary = True  # checking the regions waits for the device

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        options, (cells, regions) = self.param.roi_pooling_param, shapes
        return [(regions[0], cells[1], options.pooled_h, options.pooled_w)]

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) != 4 or math.prod(shapes[1][1:]) != 5:
            given = " and ".join(map(describe, shapes))
            raise self.error(f"it needs a map and rows of five, not {given}")

    def op(self) -> Op:
        import_module("torchvision")  # for its kernels; it is slow to import
        options = self.param.roi_pooling_param
        return Op(ops.roi_pool, options.pooled_h, options.pooled_w, scale=options.spatial_scale)

    def forward(self, *bottoms: Tensor) -> Tensor:
        try:
            return super().forward(*bottoms)
        except IndexError as error:
            raise self.error(str(error)) from None


@register_layer("SmoothL1Loss")
class SmoothL1Loss(PairLoss):
    """Σ outer f(inner (a - b)) / N, f being quadratic within 1 / sigma². Weights are optional."""

    honours = ("smooth_l1_loss_param",)
    bottoms = (2, 4)

    def setup(self, *shapes: Shape) -> None:
        if not self.param.smooth_l1_loss_param.sigma > 0:
            raise self.error("sigma must be positive", "smooth_l1_loss_param", "sigma")

    def op(self) -> Op:
        return Op(smooth_l1_loss, sigma=self.param.smooth_l1_loss_param.sigma)
